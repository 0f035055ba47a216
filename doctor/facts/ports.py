"""What a project's sources use that their libraries no longer offer."""

from typing import ClassVar

from gpudoctor.core.fact import Fact
from gpudoctor.core.findings import Edit
from gpudoctor.facts.project import Site, Skipped


class Port(Site, frozen=True, kw_only=True):
    """A use of something that is gone. `id` is the finding's."""

    id: str
    title: str
    library: str
    since: str
    """The release that removed it, if that is known."""
    from_sm: int
    """If not 0, what matters is the GPU's architecture, from this one on."""
    is_clash: bool
    """True for a definition of the project's own that the library now has too."""
    advice: str
    unsafe: str
    """How the ported program may differ."""
    edits: tuple[Edit, ...]
    has_port: bool
    """True even without `edits`, where they could break a build that leaves the use out."""
    doubt: str
    """Why the build may still pass."""


class Ports(Fact, frozen=True):
    key: ClassVar[str] = "ports"
    uses: tuple[Port, ...] = ()
    versions: dict[str, tuple[int, ...]] = {}
    """Of CUDA, cuDNN and torch; empty where not known."""
    skipped: tuple[Skipped, ...] = ()


class LostInclude(Site, frozen=True):
    """The first name in a file that needs `header`, which nothing includes before it."""

    header: str
    edits: tuple[Edit, ...]
    doubt: str = ""


class LostIncludes(Fact, frozen=True):
    key: ClassVar[str] = "lost-includes"
    uses: tuple[LostInclude, ...] = ()


class Standards(Fact, frozen=True):
    """The oldest C++ standard, as 17, that each library's headers take; 0 if not known."""

    key: ClassVar[str] = "cxx-standards"
    torch: int = 0
    cccl: int = 0
