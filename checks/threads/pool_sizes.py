"""Computes sizes for a job's thread pools, with the evidence and fixes for findings."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from gpudoctor.core.findings import EnvChange, Fix
from gpudoctor.core.wording import listed, plural
from gpudoctor.data.thread_variables import MKL, OMP, OPENBLAS, count
from gpudoctor.facts.host import Environment
from gpudoctor.facts.pools import Pool, Pools
from gpudoctor.facts.threads import Cpus

IN_CODE = Fix("Set SessionOptions.intra_op_num_threads, which sizes onnxruntime's pool and stops its pinning")


def distinct(pools: Sequence[Pool]) -> list[Pool]:
    """The separate pools. OpenMP's is left out if an installed library's pool is that same pool."""
    users = [pool for pool in pools if pool.library in ("torch", "scikit-learn", "paddle", "MKL")]
    return [pool for pool in pools if pool.library != "OpenMP" or not users]


def tasks(pools: Iterable[Pool], ranks: int) -> int:
    """The number of processes and threads in the job."""
    return ranks * (1 + sum((pool.threads - 1) * pool.copies for pool in pools))


def mapped(pools: Iterable[Pool], cpus: Cpus) -> int:
    """The bytes that one rank's threads map."""
    return sum((pool.threads - 1) * pool.copies * (cpus.stack + pool.buffer) for pool in pools)


def right_size(pools: Pools, cpus: Cpus) -> int:
    """A rank's share of the CPUs, or less, so that half of each limit is left for the job's other needs."""
    if pools.ranks > 1 and any(pool.library == "paddle" for pool in pools.pools):
        return 1  # As Paddle asks for data-parallel work.
    room = min((limit.room for limit in cpus.task_limits), default=None)
    every = distinct([Pool("OpenMP", 1, OMP), *(pool for pool in pools.pools if pool.library != "OpenMP")])

    def fits(size: int) -> bool:
        sized = [replace(pool, threads=size) for pool in every]
        if room is not None and tasks(sized, pools.ranks) > room // 2:
            return False
        return cpus.address_space is None or mapped(sized, cpus) <= cpus.address_space // 2

    return next((size for size in range(pools.share, 1, -1) if fits(size)), 1)


def openmp_sizes(size: int, environment: Environment) -> dict[str, int]:
    """The variables to set so that OpenMP, MKL and OpenBLAS agree and use at most `size` threads."""
    openmp = count(environment, OMP)
    size = min(size, openmp or count(environment, MKL) or size)
    larger = [name for name in (MKL, OPENBLAS) if (count(environment, name) or 0) > size]
    return dict.fromkeys([OMP, *larger] if size != openmp else larger, size)


def setting(sizes: dict[str, int]) -> Fix:
    changes = tuple(EnvChange("set", name, str(size)) for name, size in sizes.items())
    return Fix(f"Set {listed(f'{name}={size}' for name, size in sizes.items())}", "safe", env=changes)


def capped(chosen: Sequence[Pool], size: int, environment: Environment) -> list[Fix]:
    """The fixes that limit the chosen pools to `size` threads."""
    over = [pool for pool in chosen if pool.threads > size]
    sizes = openmp_sizes(size, environment) if any(pool.library != "onnxruntime" for pool in over) else {}
    sizes |= {
        pool.variable: size for pool in over if pool.variable and pool.variable not in (OMP, MKL, OPENBLAS)
    }
    fixes = [setting(sizes)] if sizes else []
    return [*fixes, IN_CODE] if any(pool.library == "onnxruntime" for pool in over) else fixes


def cpus_text(cpus: Cpus) -> str:
    if cpus.quota and cpus.quota < cpus.affinity:
        return f"a quota of {cpus.quota:.3g} of {plural(cpus.online, 'CPU')}"
    if cpus.affinity < cpus.online:
        return f"{cpus.affinity} of {cpus.online} CPUs"
    return plural(cpus.online, "CPU")


def evidence(chosen: Iterable[Pool], pools: Pools) -> Iterator[tuple[str, str]]:
    for pool in chosen:
        source = f"from {pool.variable}" if pool.is_set else "its default"
        yield "pool", f"{pool}: {source}" + (", read back" if pool.measured else "")
    if pools.ranks > 1:
        yield "ranks", f"{pools.ranks} on this machine ({pools.ranks_variable}), each with pools of its own"
