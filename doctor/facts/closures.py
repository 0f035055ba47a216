"""Libraries that specific binaries need but cannot load."""

from typing import ClassVar

from msgspec import Struct

from gpudoctor.core.fact import Fact
from gpudoctor.facts.dependency import Dependency


class MissingLibrary(Struct, frozen=True):
    """`library` is missing, broken or only assumed for the program or module at `root`."""

    root: str
    library: Dependency
    copies: tuple[str, ...] = ()
    """Usable files of that name nearby, which the search does not reach."""
    for_mklml: bool = False
    companions: tuple[str, ...] = ()
    """The files beside the first copy that it needs in turn."""


class PaddleInstall(Fact, frozen=True, kw_only=True):
    """The target interpreter's Paddle. `lacks` lists what is missing of MKLML and its dependencies."""

    key: ClassVar[str] = "paddle-install"
    uses_mklml: bool = False
    lacks: tuple[MissingLibrary, ...] = ()


class ProjectBinaries(Fact, frozen=True, kw_only=True):
    """What the programs and libraries under PATH lack. Paths are absolute."""

    key: ClassVar[str] = "project-binaries"
    root: str
    linux: tuple[MissingLibrary, ...] = ()
    windows: tuple[MissingLibrary, ...] = ()
    windows_is_visible: bool = False
    """Whether a Windows system folder and PATH were searched too."""
