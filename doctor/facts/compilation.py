"""What the compiler said of a project's sources, under `--compile`."""

from typing import ClassVar

from msgspec import Struct

from gpudoctor.core.fact import Fact
from gpudoctor.core.findings import Location
from gpudoctor.facts.job import Cause


class CompileError(Struct, frozen=True, kw_only=True):
    """The first error of one or more sources. `path` and `line` are the nearest place in the project."""

    path: str
    line: int
    message: str
    sources: tuple[str, ...]
    log: str = ""
    """The compiler's lines, from the error on."""
    within: str = ""
    """Where the compiler puts it, if that is outside the project."""
    is_of_flags: bool = False
    """True if the compiler refused its command line. The place is then in the build file."""
    doubt: str = ""
    """Why the real build may not meet this error; empty if it will."""
    guessed: bool = False
    """True if the real build may lack a flag that was given."""
    optional: bool = False
    """True if the default build compiles none of the sources."""
    causes: tuple[Cause, ...] = ()
    """What `explain` makes of it, the likeliest first."""

    @property
    def location(self) -> Location:
        return Location(self.path, self.line)


class CompilerRuns(Fact, frozen=True, kw_only=True):
    """The results before `explain` has seen them. Checks read `Compilation`."""

    key: ClassVar[str] = "compiler-runs"
    sources: int = 0
    compiled: tuple[str, ...] = ()
    errors: tuple[CompileError, ...] = ()
    unverified: tuple[str, ...] = ()


class Compilation(CompilerRuns, frozen=True, kw_only=True):
    """Errors have their causes, and those with a `doubt` are among `unverified` too."""

    key: ClassVar[str] = "compilation"
