"""What the scanners found in a project's files."""

from typing import ClassVar, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from gpudoctor.core.fact import Fact
from gpudoctor.core.findings import Edit, Finding, Location

EVERY_ID = "*"


class Span(Struct, frozen=True):
    """Bytes `start:end` of a project file, which are `raw` and begin on `line`."""

    path: str
    sha256: str
    start: int
    end: int
    line: int
    raw: bytes

    @property
    def location(self) -> Location:
        return Location(self.path, self.line)

    @property
    def text(self) -> str:
        """For people to read: on one line, with undecodable bytes replaced."""
        return " ".join(word for word in self.raw.decode(errors="replace").split() if word != "\\")

    def replaced(self, replacement: bytes | str) -> Edit:
        new = replacement.encode(errors="surrogateescape") if isinstance(replacement, str) else replacement
        return Edit(self.path, self.sha256, self.start, self.end, new)

    def preceded_by(self, text: bytes | str) -> Edit:
        return replace(self.replaced(text), end=self.start)

    def followed_by(self, text: bytes | str) -> Edit:
        return replace(self.replaced(text), start=self.end)


class Site(Struct, frozen=True):
    """A place that a scanner found, independent of the machine. Checks examine its subclasses."""

    at: Span


SomeSite = TypeVar("SomeSite", bound=Site)


class Skipped(Struct, frozen=True):
    path: str
    reason: str


class Project(Fact, frozen=True):
    """Paths are POSIX and relative to `root`, the absolute folder: PATH, or the parent of a file."""

    key: ClassVar[str] = "project"
    root: str
    has_cuda_sources: bool = False
    ignored: dict[tuple[str, int], frozenset[str]] = {}
    """For a path and a line, the ids that a comment silences."""
    sites: dict[type[Site], list[Site]] = {}
    sources: frozenset[str] = frozenset()
    """The files that were scanned."""
    binaries: tuple[str, ...] = ()
    """Executables and shared libraries, ELF or Windows, git-ignored build output included."""
    skipped: tuple[Skipped, ...] = ()

    def all(self, kind: type[SomeSite]) -> list[SomeSite]:
        """The sites of one class, by file and then in the order that their scanner yielded them."""
        return [site for site in self.sites.get(kind, ()) if isinstance(site, kind)]

    def ignores(self, id: str, place: Location | None) -> bool:
        ids = self.ignored.get((place.path, place.line), ()) if place else ()
        return id in ids or EVERY_ID in ids

    def silences(self, finding: Finding) -> bool:
        return self.ignores(finding.id, finding.location)
