"""The folders and libraries in a project's build files, looked up on this machine."""

from typing import ClassVar

from gpudoctor.core.fact import Fact
from gpudoctor.facts.guards import Concern, GuardContext, Numbers, Subject
from gpudoctor.facts.sites import LinkFlag, NamedCompiler
from gpudoctor.facts.toolchain import Compiler, Toolkit

DRIVER_LIBRARIES = ("cuda", "nvidia-ml")


class ProjectBuild(Fact, frozen=True, kw_only=True):
    """Present with a project. Under `--for project` and `--cuda` it knows no folders and no libraries."""

    key: ClassVar[str] = "project-build"
    toolkit: Toolkit | None = None
    """The one that the build files name, if it is here; else the one in use."""
    cudnn: tuple[int, ...] = ()
    """The version of the headers, or else the oldest that exists for the toolkit."""
    switched_on: frozenset[str] = frozenset()
    clashing: dict[str, tuple[int, ...]] = {}
    """The roots, with their versions, of other toolkits whose folders cannot be mixed with this one."""
    absent: dict[str, str | None] = {}
    """Maps each path whose root is missing or clashing to its equivalent in the toolkit, if any."""
    unresolved: tuple[LinkFlag, ...] = ()
    fixed_by_new_paths: frozenset[LinkFlag] = frozenset()
    """The flags in `unresolved` that resolve once the paths in `absent` are replaced."""
    root_lacks_headers: bool = False
    """True for a toolkit, such as conda's, that keeps its headers elsewhere than in ROOT/include."""
    has_cudnn_header: bool = False
    """True if a folder that the project names holds cudnn.h."""
    compilers: tuple[tuple[NamedCompiler, Compiler], ...] = ()
    """The host compilers that the build names and uses. `via` is `nvcc` for those that nvcc gets."""

    def guard_context(self, concern: Concern = "version", cuda: Numbers | None = None) -> GuardContext:
        if cuda is None:
            cuda = self.toolkit.version if self.toolkit else ()
        values: dict[Subject, Numbers] = {"cuda": cuda, "cudnn": self.cudnn}
        return GuardContext(concern, values, self.switched_on)


class Cmake(Fact, frozen=True):
    """The cmake on PATH. It is asked only for a project that needs old policies."""

    key: ClassVar[str] = "cmake"
    version: tuple[int, ...]
