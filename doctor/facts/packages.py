"""The GPU packages: distributions that need CUDA's libraries or torch's, hold GPU code, or compile it."""

from typing import ClassVar

from msgspec import Struct

from gpudoctor.core.fact import Fact
from gpudoctor.core.units import Version
from gpudoctor.facts.frameworks import Framework, Picked


class Problem(Struct, frozen=True, kw_only=True):
    """Something wrong with a package, other than a library that does not load.

    `kind` is a code such as `torch-symbols` or `no-compiler`. `subject` is the file, requirement, tool or
    variable that it is about, `wanted` what the package needs of that, and `found` what is there.
    """

    kind: str
    subject: str
    wanted: str = ""
    found: str = ""
    certain: bool = True
    """False where the package is not known to load or use the subject."""
    feature: str = ""
    """The optional feature that alone it stops: another package's name, or this package's own."""


class Assembler(Struct, frozen=True):
    """A ptxas that a package runs, for the GPUs from `first_sm` on."""

    path: str
    version: Version
    first_sm: int = 0
    variable: str = ""
    """The variable that names it, if it is not the package's own."""


class Package(Framework, frozen=True, kw_only=True):
    """`name` is the distribution's, and `location` the entry of the import path that holds it."""

    installer: str = ""
    aliases: tuple[str, ...] = ()
    """The other names that `--require` knows it by."""
    part_of: str = ""
    """The framework that it is a distribution of, whose reader judges its libraries and its code."""
    modules: tuple[str, ...] = ()
    trial: str = ""
    tries_a_feature: bool = False
    """True where the trial is of something that many of its users do without."""
    optional: bool = False
    """True for a feature, such as Triton, that is installed only because others require it."""
    for_several_ranks: bool = False
    """True for an optional feature that a job of several ranks needs."""
    on_request: bool = False
    """True where the package is mostly used on the CPU, so that nothing shows that its GPU part is wanted."""
    needs: tuple[str, ...] = ()
    """The optional features that it cannot work without."""
    builds_extensions: bool = False
    """True where it has torch compile its CUDA source as it runs."""
    least_sm: int = 0
    assemblers: tuple[Assembler, ...] = ()
    nvrtc: Picked | None = None
    """The NVRTC that it gets, if it has that make PTX for the driver to compile."""
    problems: tuple[Problem, ...] = ()

    @property
    def names(self) -> set[str]:
        return {self.name, *self.aliases, *filter(None, [self.part_of])}


class Packages(Fact, frozen=True):
    """Read from their files: none is imported."""

    key: ClassVar[str] = "packages"
    installed: tuple[Package, ...] = ()
    brings: dict[str, tuple[str, ...]] = {}
    """For each GPU package and each required distribution, the GPU packages and frameworks that it needs."""
    pins: dict[str, dict[str, str]] = {}
    """For each framework, numpy and cuDNN, the distributions that require it, with their specifiers."""
    bystanders: tuple[str, ...] = ()
    """The frameworks that came with an extra of some dependency, and that nothing is seen to use."""

    def called(self, name: str) -> list[Package]:
        return [each for each in self.installed if name in each.names]

    def built_on(self, framework: str) -> tuple[str, ...]:
        """The packages with GPU code of their own that need it, and so may not survive its replacement."""
        return tuple(
            each.name for each in self.installed if each.code and framework in self.brings.get(each.name, ())
        )

    def covered_by(self, required: tuple[str, ...]) -> set[str]:
        """The names of these packages and of all that they require, and those of their frameworks."""
        named = {*required, *(each.name for name in required for each in self.called(name))}
        named |= {other for name in named for other in self.brings.get(name, ())}
        return named | {each.part_of for each in self.installed if each.name in named and each.part_of}
