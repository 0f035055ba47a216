"""The CPUs and threads that a job may use, and the libraries that will want them."""

from typing import ClassVar, Literal

from msgspec import Struct

from gpudoctor.core.fact import Fact


class TaskLimit(Struct, frozen=True):
    """A cap on processes and threads together. `used` counts others' tasks, not gpudoctor's own."""

    kind: Literal["RLIMIT_NPROC", "pids.max"]
    limit: int
    used: int = 0
    hard: int | None = None
    """What the user may raise it to; None is no bound, or a cgroup's limit."""

    @property
    def room(self) -> int:
        return max(0, self.limit - self.used)


class Cpus(Fact, frozen=True, kw_only=True):
    """Counts are of logical CPUs unless they say cores. Sizes are bytes; None is no limit."""

    key: ClassVar[str] = "cpus"
    online: int = 1
    cores: int = 1
    affinity: int = 1
    affinity_cores: int = 1
    cpuset: int | None = None
    quota: float | None = None
    """CPUs' worth of time that the tightest cgroup grants."""
    task_limits: tuple[TaskLimit, ...] = ()
    address_space: int | None = None
    stack: int = 8 << 20
    thread_error: str = ""
    """The error's name, such as EPERM, if a thread could not be started."""
    seccomp: bool = False


class OpenmpRuntime(Struct, frozen=True):
    """A copy of Intel's or LLVM's runtime. GNU's copies can share a process, and are not listed."""

    path: str
    soname: str


class ThreadedLibraries(Fact, frozen=True, kw_only=True):
    """The threading libraries bundled with the target interpreter's packages."""

    key: ClassVar[str] = "threaded-libraries"
    openblas: tuple[str, ...] = ()
    """For each copy of OpenBLAS, which starts a pool of its own, the package that has it."""
    mkl: bool = False
    openmp: tuple[OpenmpRuntime, ...] = ()


class ThreadCount(Struct, frozen=True):
    """The size of a library's pool as it reported it, or how its thread-count call failed."""

    library: str
    threads: int | None = None
    call: str = ""
    error: str = ""


class ThreadCounts(Fact, frozen=True):
    key: ClassVar[str] = "thread-counts"
    counts: tuple[ThreadCount, ...] = ()
