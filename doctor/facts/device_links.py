"""Commands in which nvcc links relocatable device code, and is given no architecture."""

from typing import ClassVar

from msgspec import Struct

from gpudoctor.core.archs import Code
from gpudoctor.core.fact import Fact
from gpudoctor.core.findings import Location
from gpudoctor.facts.project import Site, Span


class RelocatableFlag(Site, frozen=True):
    """A Makefile or script mentions -dlink, -dc or -rdc, and so is worth evaluating."""


class DeviceLink(Struct, frozen=True, kw_only=True):
    place: Location
    compiled_at: Location
    codes: tuple[Code, ...]
    """What the objects hold. Empty for `-arch=native` and `-arch=all`."""
    flags: str
    """The objects' architecture flags, as nvcc gets them."""
    files: frozenset[str]
    """The build files from which those may come."""
    is_certain: bool
    """False if only another goal, or a guessed condition, leads here."""
    compiler: Span | None = None
    """The word that starts nvcc, if `words` can follow it."""
    words: tuple[Span, ...] = ()
    """The parts of the compile command that carry the architectures."""
    unwanted: tuple[str, ...] = ()
    """Flags that they carry too, and that a link must not get."""


class DeviceLinks(Fact, frozen=True):
    key: ClassVar[str] = "device-links"
    links: tuple[DeviceLink, ...] = ()
