"""Checks the number of threads that a job will start against its CPUs and limits."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.checks.threads import pool_sizes
from gpudoctor.core.declare import check, summary
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.findings import Finding, Fix, fail, finding, warn
from gpudoctor.core.units import GIB, format_size, format_version
from gpudoctor.core.wording import plural
from gpudoctor.facts.host import Environment, Host
from gpudoctor.facts.pools import Pool, Pools
from gpudoctor.facts.threads import Cpus, TaskLimit

_TOLERATED_LOAD = 1.25
_FIRST_GLIBC_WITH_CLONE3 = (2, 34)
_LEAST_TASKS = 2  # The process, and a thread: CUDA does not start without one.
_OWN_TASKS = 128
_PLAUSIBLE_STACK = GIB


@summary("threads")
def threads_summary(cpus: Cpus, pools: Pools) -> str:
    ranks = f" for {pools.ranks} ranks" if pools.ranks > 1 else ""
    sizes = ", ".join(f"{pool.library} {pool.threads}" for pool in pools.pools)
    read_back = " (read back)" if any(pool.measured for pool in pools.pools) else ""
    return f"{pool_sizes.cpus_text(cpus)}{ranks}" + (f"; pools: {sizes}{read_back}" if sizes else "")


def _is_blocked(cpus: Cpus) -> bool:
    return cpus.thread_error not in ("", "EAGAIN", "ENOMEM")


@check("seccomp-blocks-threads", topic="threads")
def seccomp_blocks_threads(cpus: Cpus, host: Host | None) -> Iterator[Finding]:
    """A seccomp filter forbids starting threads.

    From 2.34, glibc starts a thread with `clone3`, and falls back to `clone` only if the kernel answers
    that it has no such call. The default profile of Docker before 20.10.10 answers EPERM instead, so
    every thread fails in an image as new as Ubuntu 22.04. OpenBLAS says so first:
    `pthread_create failed ... Operation not permitted`.

    The check starts one thread. Update Docker and runc on the host, or use an older image.
    """
    if not _is_blocked(cpus):
        return
    evidence = [("result", f"pthread_create failed with {cpus.thread_error}")]
    evidence.append(("seccomp", "a filter is in force" if cpus.seccomp else "no filter shows in /proc"))
    if host and host.glibc >= _FIRST_GLIBC_WITH_CLONE3:
        evidence.append(("glibc", f"{format_version(host.glibc)}, which starts threads with clone3"))
    yield fail(
        "No thread can start: the sandbox refuses the system call",
        evidence=evidence,
        fixes=[
            Fix("Update the host to Docker 20.10.10 or later, or have its profile answer clone3 with ENOSYS"),
            Fix("To confirm it, start the container once with --security-opt seccomp=unconfined"),
        ],
    )


def _raise_limit_fix(limit: TaskLimit) -> Fix:
    if limit.kind == "pids.max":
        return Fix(
            "Raise the limit: docker run --pids-limit, the kubelet's podPidsLimit or systemd's TasksMax"
        )
    if limit.hard is None or limit.hard > limit.limit:
        return Fix(f"Raise the limit: ulimit -u {limit.hard or 'unlimited'}")
    return Fix("Have nproc raised in /etc/security/limits.conf, or with docker run --ulimit nproc=N")


def _largest_only(pools: list[Pool]) -> list[Pool]:
    """One copy of the largest pool: the minimum that almost every job starts."""
    return [replace(pool, copies=1) for pool in sorted(pools, key=lambda pool: pool.threads)[-1:]]


def _over_tasks(limit: TaskLimit, pools: Pools, fixes: list[Fix]) -> Iterator[Finding]:
    every = pool_sizes.distinct(pools.pools)
    wanted = max(pool_sizes.tasks(every, pools.ranks), _LEAST_TASKS * pools.ranks)
    if wanted <= limit.room:
        return
    has_no_room = limit.room < _LEAST_TASKS * pools.ranks
    yield finding(
        "fail" if has_no_room or pool_sizes.tasks(_largest_only(every), pools.ranks) > limit.room else "warn",
        f"The job wants {wanted} threads, but {limit.kind} leaves room for {limit.room}",
        evidence=[
            ("limit", f"{limit.kind} is {limit.limit}, with {limit.used} in use"),
            *pool_sizes.evidence(every, pools),
        ],
        fixes=[_raise_limit_fix(limit), *fixes] if has_no_room else [*fixes, _raise_limit_fix(limit)],
    )


def _over_address_space(cpus: Cpus, pools: Pools, fixes: list[Fix]) -> Iterator[Finding]:
    every = pool_sizes.distinct(pools.pools)
    wanted = pool_sizes.mapped(every, cpus)
    if cpus.address_space is not None and wanted > cpus.address_space:
        limit = f"RLIMIT_AS is {format_size(cpus.address_space)}; a stack is {format_size(cpus.stack)}"
        yield finding(
            "fail" if pool_sizes.mapped(_largest_only(every), cpus) > cpus.address_space else "warn",
            f"The threads' stacks and buffers need {format_size(wanted)} of address space, over the limit",
            evidence=[("limit", limit), *pool_sizes.evidence(every, pools)],
            fixes=[*fixes, Fix("Raise the limit: ulimit -v unlimited")],
        )


@check("thread-limit-exceeded", topic="threads", caused_by=["seccomp-blocks-threads"])
def thread_limit_exceeded(cpus: Cpus, pools: Pools, environment: Environment) -> Iterator[Finding]:
    """The job will start more threads than its limits allow.

    Each library sizes its pool by the CPUs that it sees, each copy of OpenBLAS has one, and so does
    each rank. Threads count against `ulimit -u` and the cgroup's `pids.max`, and their stacks against
    `ulimit -v`. Past a limit, `pthread_create` fails with "Resource temporarily unavailable".

    It fails if the largest pool alone does not fit, and warns if all of them together do not.
    `gpudoctor env` sets sizes that leave half of the room for data loaders and CUDA.
    """
    fixes = pool_sizes.capped(pools.pools, pool_sizes.right_size(pools, cpus), environment)
    tightest = sorted(cpus.task_limits, key=lambda limit: limit.room)[:1]
    found = [each for limit in tightest for each in _over_tasks(limit, pools, fixes)]
    found += _over_address_space(cpus, pools, fixes)
    yield from sorted(found, key=lambda each: each.status != "fail")[:1]
    # Under a tight limit, it may have been gpudoctor's own threads that left no room for one more.
    is_crowded = cpus.address_space is not None or any(limit.room < _OWN_TASKS for limit in tightest)
    is_oversized = cpus.stack > min(_PLAUSIBLE_STACK, (cpus.address_space or math.inf) / 2)
    if not found and cpus.thread_error and not _is_blocked(cpus) and (is_oversized or not is_crowded):
        if is_oversized:
            advice = "Lower each thread's stack: ulimit -s 8192"
        else:
            advice = (
                "End some processes, or raise kernel.threads-max, kernel.pid_max or the container's limit"
            )
        result = f"pthread_create failed with {cpus.thread_error}"
        evidence = [("result", result), ("stack", format_size(cpus.stack))]
        yield fail("No thread can start", evidence=evidence, fixes=[Fix(advice)])


def _is_pinned_outside(pool: Pool, cpus: Cpus) -> bool:
    pins_threads = pool.library == "onnxruntime" and not pool.is_set and pool.threads > 1
    return pins_threads and cpus.affinity < cpus.online


@check("thread-oversubscription", topic="threads", caused_by=["thread-limit-exceeded"])
def thread_oversubscription(cpus: Cpus, pools: Pools, environment: Environment) -> Iterator[Finding]:
    """Thread pools are larger than the CPUs that the job may use.

    Libraries count the CPUs that they see. They do not know that other ranks share them, and most do
    not see a container's CPU quota. The surplus threads spin and are throttled, and the GPU waits.

    The budget is the lesser of the affinity mask and the cgroup's quota. It warns when a pool, times
    the ranks on this machine, is over 1.25 times that. `gpudoctor env` sets each rank's share.
    """
    crowded = [
        pool
        for pool in pools.pools
        if pool.threads > pools.share
        and pool.threads * pools.ranks > pools.budget * _TOLERATED_LOAD
        and not _is_pinned_outside(pool, cpus)
    ]
    if crowded:
        most = max(pool.threads for pool in crowded) * pools.ranks
        yield warn(
            f"{most} threads will compete for {plural(pools.budget, 'CPU')}",
            evidence=[("budget", pool_sizes.cpus_text(cpus)), *pool_sizes.evidence(crowded, pools)],
            fixes=pool_sizes.capped(crowded, pool_sizes.right_size(pools, cpus), environment),
        )


@check("ort-affinity-outside-cpuset", topic="threads")
def ort_affinity_outside_cpuset(cpus: Cpus, pools: Pools, environment: Environment) -> Iterator[Finding]:
    """ONNX Runtime will pin threads to CPUs that this job may not use.

    By default, it starts a thread for each core of the whole machine and pins it there. Under a
    cpuset (Slurm, `docker --cpuset-cpus`, LXC) that fails with `pthread_setaffinity_np failed`, which
    old releases throw and newer ones log. Under `taskset`, the threads leave the mask.

    An explicit thread count turns the pinning off: `SessionOptions.intra_op_num_threads` or, from
    1.29, `ORT_INTRA_OP_NUM_THREADS`. It is a warning, since the program may already set the former.
    """
    pool = next((pool for pool in pools.pools if pool.library == "onnxruntime"), None)
    if pool is None:
        raise Unavailable("onnxruntime is not installed")
    if _is_pinned_outside(pool, cpus):
        is_confined = cpus.cpuset is not None and cpus.cpuset < cpus.online
        bound = "the cgroup" if is_confined else "the affinity mask"
        result = "pthread_setaffinity_np fails" if is_confined else "its threads run outside the mask"
        size = min(pool_sizes.right_size(pools, cpus), pool.threads - 1)
        yield warn(
            f"onnxruntime spreads its threads over all {cpus.online} CPUs, but this job has {cpus.affinity}",
            evidence=[
                ("allowed", f"{plural(cpus.affinity, 'CPU')}, by {bound}"),
                *pool_sizes.evidence([pool], pools),
                ("result", result),
            ],
            fixes=pool_sizes.capped([pool], size, environment),
        )
