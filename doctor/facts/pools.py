"""The thread pools that a job will start, and the CPUs that it has for them."""

from typing import ClassVar

from msgspec import Struct

from gpudoctor.core.fact import Fact


class Pool(Struct, frozen=True):
    """`threads` counts the caller's own. `variable` is the one that sets the size, if any does."""

    library: str
    threads: int
    variable: str | None
    is_set: bool = False
    """Whether the size comes from `variable`, and not from the number of CPUs."""
    copies: int = 1
    buffer: int = 0
    """Bytes that each thread maps, besides its stack."""
    measured: bool = False

    def __str__(self) -> str:
        return f"{self.library} {self.threads}" + (f" ({self.copies} copies)" if self.copies > 1 else "")


class Pools(Fact, frozen=True, kw_only=True):
    """Derived from other facts."""

    key: ClassVar[str] = "pools"
    pools: tuple[Pool, ...] = ()
    ranks: int = 1
    ranks_variable: str = ""
    budget: int = 1
    """Whole CPUs for all the ranks together."""

    @property
    def share(self) -> int:
        return max(1, self.budget // self.ranks)
