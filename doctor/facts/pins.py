"""The GPU packages that a project's dependency files ask for, set against the target."""

from typing import ClassVar, Literal

from msgspec import Struct

from gpudoctor.core.fact import Fact
from gpudoctor.core.findings import Edit
from gpudoctor.core.units import Version
from gpudoctor.facts.declarations import Declared, FileKind
from gpudoctor.facts.host import Host
from gpudoctor.facts.target import Target

Purpose = Literal["gpu", "main", "side", "elsewhere"]
"""By its name, a file or group is for a CUDA or GPU, the project itself, examples or another platform."""


class Unfit(Struct, frozen=True, kw_only=True):
    """The build that an installer would take, and why it cannot run. `id` is that of the check."""

    id: str
    build: str
    reason: str
    is_certain: bool = True
    """False where the requirement admits a build that runs, or may."""
    is_range: bool = False
    brought_by: str = ""
    """The declared package, if `build` is only its dependency."""
    cuda: Version = ()
    code: tuple[str, ...] = ()
    source: Literal["wheel", "build-scripts", "name"] = "name"
    """What the build is known from. `name` is its name, tag or index alone."""


class Move(Struct, frozen=True):
    """Requirements that run together. There are no edits where the file cannot be patched."""

    requirements: tuple[str, ...]
    edits: tuple[Edit, ...] = ()
    index: str = ""
    """The index that has them, if the file does not name it."""


class Pin(Struct, frozen=True, kw_only=True):
    """One requirement as `file` installs it. With neither `unfit` nor `doubt`, it runs."""

    file: str
    kind: FileKind
    declared: Declared
    family: str
    """The same for packages that take each other's place, as `cupy` for `cupy-cuda12x`."""
    file_purpose: Purpose = "main"
    group_purpose: Purpose = "main"
    unfit: Unfit | None = None
    doubt: str = ""
    """Why it is not verified."""
    is_optional: bool = False
    """True for a package whose GPU code a job may never run."""
    pythons: frozenset[int] = frozenset()
    """The minor versions of Python 3 that its marker admits."""
    usual_pythons: frozenset[int] = frozenset()
    """Those that the file may be installed under, and that the build has wheels for."""
    moves: tuple[Move, ...] = ()

    @property
    def is_for_elsewhere(self) -> bool:
        return "elsewhere" in (self.file_purpose, self.group_purpose)


class Pins(Fact, frozen=True, kw_only=True):
    key: ClassVar[str] = "pins"
    pins: tuple[Pin, ...] = ()
    unverified: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    target: Target = Target()
    host: Host = Host()
    table_date: str = ""
    folder: str = "."
    """The project's folder, as the user named it."""
