"""The GPUs that the job is meant for: this machine's, or those that flags describe."""

from typing import ClassVar

from gpudoctor.core.fact import Fact


class Target(Fact, frozen=True, kw_only=True):
    """Derived from other facts, and always present. What is not known is None or empty."""

    key: ClassVar[str] = "target"
    archs: tuple[int, ...] = ()
    """The distinct SM numbers of the GPUs that a job sees, ascending."""
    visible: int | None = None
    """How many GPUs a job sees; None where none is usable, which the driver's checks report."""
    installed: int | None = None
    """How many the machine has, whatever CUDA_VISIBLE_DEVICES says."""
    memory: int | None = None
    """Bytes on the smallest visible GPU."""
    free_memory: int | None = None
    driver: tuple[int, ...] = ()
    """The driver's version, as (580, 178, 4)."""
    driver_cuda: tuple[int, ...] = ()
    """The newest CUDA that the driver library in use supports, as (13, 0)."""
    described: bool = False
    """True when `--arch`, `--driver` or `--gpus` describes another machine."""
