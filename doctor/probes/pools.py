"""Works out each library's pool size from its own rule, unless --deep has measured it."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.core.declare import probe
from gpudoctor.core.units import MIB, parse_version
from gpudoctor.data.thread_variables import MKL, OMP, OPENBLAS, ORT, count, first_set
from gpudoctor.facts.host import Environment
from gpudoctor.facts.pools import Pool, Pools
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.facts.threads import Cpus, ThreadCounts, ThreadedLibraries

_OPENBLAS_MOST_THREADS = 64  # As numpy's and scipy's wheels are built.
_OPENBLAS_BUFFER = 32 * MIB
_ORT_READS_VARIABLE = (1, 29)
_UNBOUND_RANKS = "LOCAL_WORLD_SIZE"
# These launchers usually bind each rank to CPUs of its own.
_BOUND_RANKS = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "SLURM_NTASKS_PER_NODE")


def _sized(
    library: str, environment: Environment, variables: tuple[str, ...], default: int, most: int | None = None
) -> Pool:
    """The first of `variables` that is set gives the size. With none, OMP_NUM_THREADS would."""
    name, threads = first_set(environment, *variables) or (OMP, 0)
    return Pool(library, min(threads or default, most or threads or default), name, is_set=bool(threads))


def _onnxruntime(python: PythonEnvironment, cpus: Cpus, environment: Environment) -> Pool:
    """It counts the machine's cores, whatever the affinity mask and the cgroup allow."""
    wheel = next((each for each in python.distributions if each.name.startswith("onnxruntime")), None)
    variable = ORT if wheel and wheel.release >= _ORT_READS_VARIABLE else None
    threads = count(environment, variable) if variable else None
    return Pool("onnxruntime", threads or cpus.cores, variable, is_set=bool(threads))


def _predicted(
    cpus: Cpus,
    environment: Environment,
    python: PythonEnvironment | None,
    libraries: ThreadedLibraries | None,
) -> Iterator[Pool]:
    is_dynamic = (environment.get("MKL_DYNAMIC") or "").lower() not in ("false", "0")
    mkl_most = cpus.affinity_cores if is_dynamic else None
    if count(environment, OMP):
        yield _sized("OpenMP", environment, (OMP,), cpus.affinity, count(environment, "OMP_THREAD_LIMIT"))
    if libraries and libraries.openblas:
        most = min(cpus.affinity, _OPENBLAS_MOST_THREADS)
        pool = _sized("OpenBLAS", environment, (OPENBLAS, "GOTO_NUM_THREADS", OMP), most, most)
        yield replace(pool, copies=len(libraries.openblas), buffer=_OPENBLAS_BUFFER)
    if libraries and libraries.mkl:
        yield _sized("MKL", environment, (MKL, OMP), cpus.affinity_cores, mkl_most)
    if python is None:
        return
    if python.module("torch"):
        yield _sized("torch", environment, (MKL, OMP), cpus.affinity_cores, mkl_most)
    if python.module("sklearn"):  # It alone minds the cgroup's quota.
        yield _sized(
            "scikit-learn",
            environment,
            (OMP,),
            min(cpus.affinity_cores, math.ceil(cpus.quota or cpus.affinity)),
        )
    if python.module("onnxruntime"):
        yield _onnxruntime(python, cpus, environment)
    if python.module("paddle"):
        yield _sized("paddle", environment, (OMP,), 1)


def _ranks(environment: Environment) -> tuple[str, int]:
    for name in (_UNBOUND_RANKS, *_BOUND_RANKS):
        # Slurm writes "4(x2)" for four ranks on each of two nodes.
        if (number := next(iter(parse_version(environment.get(name) or "")), 0)) > 1:
            return name, number
    return "", 1


@probe("each library's rule for its pool", reads="facts")
def pools(
    cpus: Cpus,
    environment: Environment,
    python: PythonEnvironment | None,
    libraries: ThreadedLibraries | None,
    counts: ThreadCounts | None,
) -> Pools:
    measured = {each.library: each.threads for each in counts.counts if each.threads} if counts else {}
    variable, ranks = _ranks(environment)
    is_bound = variable in _BOUND_RANKS and cpus.affinity < cpus.online
    usable = min(cpus.affinity * ranks, cpus.online) if is_bound else cpus.affinity
    return Pools(
        pools=tuple(
            replace(pool, threads=measured[pool.library], measured=True) if pool.library in measured else pool
            for pool in _predicted(cpus, environment, python, libraries)
        ),
        ranks=ranks,
        ranks_variable=variable,
        budget=min(usable, math.ceil(cpus.quota)) if cpus.quota else usable,
    )
