"""The facts that plugins get in place of our own, which are free to change. Both are derived from others."""

from typing import ClassVar

from msgspec import Struct

from gpudoctor.core.errors import NotRecorded
from gpudoctor.core.fact import Fact
from gpudoctor.core.specifiers import canonical


class Gpu(Struct, frozen=True, kw_only=True):
    """A GPU as CUDA numbers it. `sm` is 90 for compute capability 9.0, and sizes are bytes."""

    ordinal: int = 0
    name: str = ""
    uuid: str = ""
    sm: int = 0
    memory: int = 0
    free_memory: int | None = None
    works: bool = True
    """Whether the test kernel ran on it."""


class Gpus(Fact, frozen=True):
    """The GPUs that a job sees; none where CUDA does not start."""

    key: ClassVar[str] = "gpus"
    devices: tuple[Gpu, ...] = ()


class Distribution(Struct, frozen=True):
    """An installed package. `name` is normalised, and `location` is the folder that holds it."""

    name: str
    version: str
    location: str = ""


class Python(Fact, frozen=True, kw_only=True):
    """The examined environment."""

    key: ClassVar[str] = "examined-python"
    executable: str = ""
    version: tuple[int, ...] = ()
    prefix: str = ""
    distributions: tuple[Distribution, ...] = ()
    """In the order of the import path."""
    lists_all: bool = True
    """False for a snapshot, which names only the packages that affect GPU work."""
    may_start: bool = True
    """False for a snapshot's, and for a project's own that the user did not name."""

    def distribution(self, name: str) -> Distribution | None:
        """None if it is not installed. Where a snapshot cannot tell, the check is skipped."""
        found = next((each for each in self.distributions if each.name == canonical(name)), None)
        if found is None and not self.lists_all:
            raise NotRecorded(f"the snapshot does not record whether {name} is installed")
        return found
