"""The trials of `--deep`, and all that a framework or a GPU package is judged by."""

from typing import ClassVar

from msgspec import Struct

from gpudoctor.core.fact import Fact
from gpudoctor.core.findings import EnvChange
from gpudoctor.facts.flow import Preload
from gpudoctor.facts.frameworks import CudaLibraries, Framework, Frameworks
from gpudoctor.facts.host import Environment, Host
from gpudoctor.facts.packages import Package, Packages
from gpudoctor.facts.python import Distribution, PythonEnvironment
from gpudoctor.facts.target import Target

IMPORT = "the import"
"""The first stage of every trial."""
COMPLAINED = "starting on the GPU"
"""The stage of an import that passed, but printed that it does without the GPU or its kernels."""
# These stop a package's work on this GPU, and not its import.
ABOUT_THE_GPU = (
    "driver-too-old",
    "gpu-arch-not-in-build",
    "ptx-newer-than-driver",
    "ptx-jit-setting",
    "gpu-lacks-feature",
)
MISFIT_IDS = {
    "conflict": "package-version-conflict",
    "hidden": "framework-shadowed",
    "absent": "package-dependency-missing",
    "unbuilt": "extension-built-without-cuda",
}
"""The check that reports each kind of `Misfit`."""


class Misfit(Struct, frozen=True):
    """Where a trial failed.

    `kind` is `conflict` where `user` asked `other` for what that lacks or refuses, `hidden` where `other`
    was imported in the place of `requirement`, `absent` for a module that no distribution has, and `unbuilt`
    for a compiled module of `user`'s own.
    """

    kind: str
    user: Distribution
    other: Distribution | None = None
    name: str = ""
    """What `user` asked for, if that is known."""
    requirement: str = ""
    """One that is not met, and that bears on it."""


class Trial(Struct, frozen=True, kw_only=True):
    """A real operation in one framework or package. With an `error`, `stage` is the step that failed."""

    framework: str
    stage: str = ""
    error: str = ""
    device: str = ""
    """Empty where the trial was only an import."""
    timed_out: bool = False
    log: str = ""
    """The end of what a failed trial printed."""
    cure: tuple[EnvChange, ...] = ()
    """The changes with which a failed trial got past its error."""
    misfit: Misfit | None = None


class Trials(Fact, frozen=True):
    """Run under `--deep` alone."""

    key: ClassVar[str] = "framework-trials"
    trials: tuple[Trial, ...] = ()


class Cause(Struct, frozen=True):
    """What `explain` takes for a cause of a message."""

    id: str
    title: str
    fix: str
    cure: tuple[EnvChange, ...] = ()


class TrialCauses(Fact, frozen=True):
    """By the name of the framework or package whose trial failed, the likeliest first."""

    key: ClassVar[str] = "trial-causes"
    causes: dict[str, tuple[Cause, ...]] = {}


class Job(Fact, frozen=True, kw_only=True):
    """Gathered from other facts."""

    key: ClassVar[str] = "job"
    python: PythonEnvironment
    frameworks: Frameworks
    packages: Packages = Packages()
    libraries: CudaLibraries = CudaLibraries()
    target: Target = Target()
    environment: Environment = Environment()
    host: Host = Host()
    trials: Trials = Trials()
    causes: TrialCauses = TrialCauses()
    required: tuple[str, ...] = ()
    select: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    for_build: bool = False
    preloads: tuple[tuple[Preload, ...], ...] = ()
    """For each of the project's ONNX Runtime sessions, what loads CUDA's libraries before it."""

    @property
    def judged(self) -> tuple[Framework, ...]:
        return (*self.frameworks.installed, *self.packages.installed)

    def requires(self, name: str) -> bool:
        """Whether `--require` names it, or something that needs it."""
        return bool(self.required) and name in self.packages.covered_by(self.required)

    def framework(self, name: str) -> Framework | None:
        return next((each for each in self.frameworks.installed if each.name == name), None)

    def trial(self, framework: Framework) -> Trial | None:
        if isinstance(framework, Package) and framework.part_of:
            return None
        return next((each for each in self.trials.trials if each.framework == framework.name), None)

    def ran(self, name: str) -> bool:
        """Whether a trial ran its code on the GPU."""
        return any(each.framework == name and each.device for each in self.trials.trials)
