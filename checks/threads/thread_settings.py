"""Checks for invalid or conflicting thread-count variables, and for duplicate OpenMP runtimes."""

from collections.abc import Iterator

from gpudoctor.checks.threads import pool_sizes
from gpudoctor.core.declare import check
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.findings import EnvChange, Finding, Fix, Status, fail, finding, note, warn
from gpudoctor.core.settings import FRAMEWORKS, Settings
from gpudoctor.data.thread_variables import MKL, OMP, OPENBLAS, OPTIONAL, POSITIVE, count, is_invalid
from gpudoctor.facts.closures import PaddleInstall
from gpudoctor.facts.host import Environment
from gpudoctor.facts.pools import Pools
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.facts.threads import Cpus, ThreadCounts, ThreadedLibraries

_DUPLICATES_OK = "KMP_DUPLICATE_LIB_OK"
_CEILINGS = {OMP: "OMP_THREAD_LIMIT", "NUMEXPR_NUM_THREADS": "NUMEXPR_MAX_THREADS"}


def _unset(name: str) -> Fix:
    return Fix(f"Unset {name}", "safe", env=(EnvChange("unset", name),))


@check("thread-variable-invalid", topic="threads")
def thread_variable_invalid(environment: Environment, cpus: Cpus, pools: Pools) -> Iterator[Finding]:
    """A thread-count variable does not hold a count.

    An empty value, as an unset shell variable leaves, `0`, a fraction or `500m` from a Kubernetes
    limit: OpenMP prints `Invalid value for environment variable` and takes every CPU, others ignore it
    silently, and numexpr raises at import. `gpudoctor env` sets a count that suits this machine.
    """
    for name in (*POSITIVE, *OPTIONAL):
        if is_invalid(environment, name):
            size = pool_sizes.right_size(pools, cpus)

            fix = (
                pool_sizes.setting(pool_sizes.openmp_sizes(size, environment))
                if name == OMP
                else _unset(name)
            )
            yield warn(
                f"{name} is not a number of threads, so it does not limit them",
                evidence=[("set", f"{name}={environment.get(name)!r}")],
                fixes=[fix],
            )


@check(
    "thread-variables-conflict",
    topic="threads",
    caused_by=["thread-oversubscription", "thread-limit-exceeded"],
)
def thread_variables_conflict(
    environment: Environment, python: PythonEnvironment | None
) -> Iterator[Finding]:
    """One thread-count variable overrules another.

    `MKL_NUM_THREADS` and `OPENBLAS_NUM_THREADS` outrank `OMP_NUM_THREADS`, so a larger one escapes its
    cap. torch sizes its whole pool by `MKL_NUM_THREADS`, so a smaller one slows torch down.
    `OMP_THREAD_LIMIT` and `NUMEXPR_MAX_THREADS` are ceilings. A small `OPENBLAS_NUM_THREADS` beside
    a large `OMP_NUM_THREADS` is a valid choice, and is not reported.
    """

    def conflict(status: Status, summary: str, name: str, other: str, fix: Fix) -> Finding:
        evidence = [("set", f"{each}={environment.get(each)}") for each in (name, other)]
        return finding(status, summary, evidence=evidence, fixes=[fix])

    openmp, has_torch = count(environment, OMP), bool(python and python.module("torch"))
    for name, library in ((MKL, "torch" if has_torch else "MKL"), (OPENBLAS, "OpenBLAS")):
        own = count(environment, name)
        if openmp and own and (own > openmp or (own < openmp and name == MKL)):
            summary = f"{library} follows {name}={own}, not {OMP}={openmp}"
            if own > openmp or has_torch:
                yield conflict("warn", summary, name, OMP, _unset(name))
            else:
                yield conflict("note", summary, name, OMP, Fix(f"Unset {name} if that is not meant"))
    for name, ceiling in _CEILINGS.items():
        wanted, most = count(environment, name), count(environment, ceiling)
        if wanted and most and wanted > most:
            summary = f"{name} asks for more than {ceiling} allows"
            yield conflict("warn", summary, name, ceiling, pool_sizes.setting({name: most}))


@check("paddle-omp-num-threads", topic="threads")
def paddle_omp_num_threads(
    environment: Environment, python: PythonEnvironment, paddle: PaddleInstall | None, pools: Pools
) -> Iterator[Finding]:
    """Paddle is installed, and `OMP_NUM_THREADS` is above 1.

    Paddle then prints `OMP_NUM_THREADS set to N, not 1` at import. In one process of a build with MKL,
    as the x86 wheels are, that is harmless, and a note. It is a warning in the two cases that Paddle
    names: a build on OpenBLAS, which may fail, and data-parallel ranks, which slow each other down.
    """
    if not python.module("paddle"):
        raise Unavailable("Paddle is not installed")
    threads = count(environment, OMP) or 1
    if threads == 1:
        return
    evidence = [("set", f"{OMP}={threads}")]
    single = [pool_sizes.setting(pool_sizes.openmp_sizes(1, environment))]
    if paddle and not paddle.uses_mklml:
        summary = "Paddle is built without MKL, and may fail with several threads"
        yield warn(summary, evidence=evidence, fixes=single)
    elif pools.ranks > 1:
        summary = f"Paddle's {pools.ranks} ranks each start {threads} threads"
        yield warn(summary, evidence=evidence, fixes=single)
    else:
        summary = f"Paddle will print a warning about {OMP}, which is harmless here"
        yield note(summary, evidence=evidence, fixes=[Fix(f"Set {OMP} to 1 for data-parallel training")])


@check("duplicate-openmp-runtime", topic="threads")
def duplicate_openmp_runtime(
    environment: Environment, libraries: ThreadedLibraries | None
) -> Iterator[Finding]:
    """Several copies of Intel's or LLVM's OpenMP runtime are installed.

    When a second one starts in a process, it aborts with `OMP: Error #15`. `KMP_DUPLICATE_LIB_OK`
    hides the abort, and leaves the risk of hangs and wrong results. It is a risk only, since both must
    be loaded into one process.

    Copies of one soname are a note, as the first to be loaded serves all. Copies of GNU's `libgomp`,
    which torch's and scikit-learn's wheels each carry, can share a process and are not reported.
    """
    copies = libraries.openmp if libraries else ()
    is_silenced = (environment.get(_DUPLICATES_OK) or "").strip().lower() in ("true", "1", "yes", "on")
    evidence = [("copy", copy.path) for copy in copies if copies[1:]]
    if is_silenced:
        evidence.append(("set", f"{_DUPLICATES_OK}={environment.get(_DUPLICATES_OK)}"))
    keep_one = Fix("Take the packages that bring them from one source, so that they share a runtime")
    if len({copy.soname for copy in copies}) > 1:
        result = "may hang or miscompute" if is_silenced else "aborts"
        summary = f"{len(copies)} OpenMP runtimes are installed, and a process that starts two {result}"
        yield warn(summary, evidence=evidence, fixes=[keep_one])
    elif copies[1:]:
        summary = f"{copies[0].soname} is installed {len(copies)} times; the first loaded serves all"
        yield note(summary, evidence=evidence)
    elif is_silenced:
        summary = f"{_DUPLICATES_OK} would hide a clash of OpenMP runtimes, though none was found"
        yield note(summary, evidence=evidence, fixes=[Fix(f"Unset {_DUPLICATES_OK}")])


@check(
    "thread-count-call-failed",
    topic="threads",
    caused_by=[
        "paddle-mklml-missing",
        "seccomp-blocks-threads",
        "thread-limit-exceeded",
        "ort-affinity-outside-cpuset",
    ],
)
def thread_count_call_failed(counts: ThreadCounts, settings: Settings) -> Iterator[Finding]:
    """A library's call to set its thread count throws, crashes or has no effect.

    Under `--deep`, each installed library is imported in a child of the target interpreter, where its
    pool's size is read, set, and read back. The call is often the first to need a library or a thread,
    and so the first to show that one is missing.
    """
    for each in counts.counts:
        if each.error:
            is_optional = bool(settings.require) and each.library in set(FRAMEWORKS) - set(settings.require)
            yield (warn if is_optional else fail)(
                f"{each.call} failed",
                evidence=[("error", each.error)],
                fixes=[Fix("Pass the whole message to: gpudoctor explain -")],
            )
