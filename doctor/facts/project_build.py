"""A project's build, set against this machine's disk."""

from typing import ClassVar

from gpudoctor.core.fact import Fact
from gpudoctor.facts.guards import Circumstances, Concern, Numbers, Subject
from gpudoctor.facts.sites import LinkFlag
from gpudoctor.facts.toolchain import Toolkit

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
    """The named paths whose root clashes or is not here, each with its place in the toolkit."""
    unresolved: tuple[LinkFlag, ...] = ()
    resolved_once_moved: frozenset[LinkFlag] = frozenset()
    """Those of `unresolved` that the paths in `absent` are to blame for."""
    root_lacks_headers: bool = False
    """True for a toolkit, such as conda's, that keeps its headers elsewhere than in ROOT/include."""
    has_cudnn_header: bool = False
    """True if a folder that the project names holds cudnn.h."""

    def circumstances(self, concern: Concern = "version", cuda: Numbers | None = None) -> Circumstances:
        if cuda is None:
            cuda = self.toolkit.version if self.toolkit else ()
        values: dict[Subject, Numbers] = {"cuda": cuda, "cudnn": self.cudnn}
        return Circumstances(concern, values, self.switched_on)
