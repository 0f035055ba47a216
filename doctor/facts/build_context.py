"""The build that the user plans to run, and everything that affects it."""

from typing import ClassVar, Literal

from gpudoctor.core.fact import Fact
from gpudoctor.core.findings import Location
from gpudoctor.facts.host import Environment, Host
from gpudoctor.facts.project import Site
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.facts.target import Target
from gpudoctor.facts.toolchain import Toolchain, Toolkit, TorchExtensions, TrialBuild

COMPILED = (".cu", ".c", ".cc", ".cpp", ".cxx")
ATEN_CONTEXT = "ATen/cuda/CUDAContext.h"
ATEN_INCLUDES = ("cublas_v2.h", "cusparse.h", "cusolverDn.h")

NeedKind = Literal["system", "header", "optional-header", "shared-link", "variable", "default", "setting"]


class Need(Site, frozen=True):
    """Something that a project's build requires of the machine.

    A `system` is `make`, `nvcc` (run by that bare name), `cmake` (with CUDA as a language) or
    `torch`. A `header` is included unconditionally, and an `optional-header` under an #if. A
    `shared-link` is a driver library in a build file that makes a shared library. A `setting` is one
    that the project makes itself: `host-compiler`, `torch-archs` or `requires-torch`. A `variable` is
    one that a makefile finds nvcc under; it may also have a `default`, or be a `setting`.
    """

    kind: NeedKind
    name: str


class BuildContext(Fact, frozen=True, kw_only=True):
    """Derived from other facts, and always present."""

    key: ClassVar[str] = "build-context"
    wanted: bool = False
    """True under `--for build`, and when the project has CUDA sources."""
    toolchain: Toolchain | None = None
    """None when the build is not for this machine's toolchain: under `--cuda` and `--for project`."""
    toolkit: Toolkit | None = None
    """The working toolkit that a build gets, or the one that `--cuda` describes."""
    host: Host = Host()
    environment: Environment = Environment()
    target: Target = Target()
    sees_gpu: bool = False
    """Whether a GPU is visible during the build, whatever the target machine is."""
    python: PythonEnvironment | None = None
    torch: TorchExtensions | None = None
    """None unless the build may be a torch extension."""
    trial: TrialBuild | None = None
    cuda_sources: int | None = None
    """The number of CUDA source files; None when no project is given."""
    has_one_build: bool = False
    """True if the project's build files are all in one folder, so that all its sources are likely built."""
    caffe: bool = False
    needs: tuple[Need, ...] = ()
    compiled_headers: frozenset[str] = frozenset()
    """The project's headers that its sources include. Known only if one needs what the toolkit lacks."""

    def place(self, kind: NeedKind, name: str) -> Location | None:
        """Where the project first shows this need."""
        return next((need.at.location for need in self.needs if (need.kind, need.name) == (kind, name)), None)

    def included(self, header: str) -> Location | None:
        return self.place("header", header)

    def surely_includes(self, header: str) -> bool:
        """Whether a file that the project's one build compiles includes it, under no #if."""
        paths = (need.at.path for need in self.needs if (need.kind, need.name) == ("header", header))
        return self.has_one_build and any(
            path.endswith(COMPILED) or path in self.compiled_headers for path in paths
        )

    def builds(self, system: str) -> bool:
        return self.place("system", system) is not None

    def sets(self, setting: str) -> bool:
        return self.place("setting", setting) is not None

    def overrides(self, variable: str) -> bool:
        """Whether a makefile's `variable ?= ...` is known to be overridden. The project chose the name."""
        return bool(self.environment.variables.get(variable))

    def takes_from_environment(self, variable: str) -> Location | None:
        """Where a makefile runs `$(variable)/bin/nvcc`, if the environment decides its value."""
        defaulted = self.place("default", variable) and not self.environment.get(variable)
        return None if self.sets(variable) or defaulted else self.place("variable", variable)

    def may_build(self, system: str) -> bool:
        """With no project given, any kind of build may follow."""
        return self.cuda_sources is None or self.builds(system)
