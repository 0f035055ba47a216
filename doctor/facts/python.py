"""The target interpreter, where it imports from, and what is installed there."""

from typing import ClassVar

from msgspec import Struct

from gpudoctor.core.fact import Fact
from gpudoctor.core.specifiers import release_of
from gpudoctor.core.units import Version


class Distribution(Struct, frozen=True):
    """An installed package. `name` is in lower case, with hyphens."""

    name: str
    version: str
    location: str
    """The entry of the import path that holds it."""
    info: str = ""
    """The path of its .dist-info or .egg-info; empty for a conda package that has neither."""
    installer: str = ""

    @property
    def release(self) -> Version:
        return release_of(self.version)

    def __str__(self) -> str:
        return f"{self.name} {self.version}".strip()


class PythonEnvironment(Fact, frozen=True, kw_only=True):
    """Absent where there is no Python. Only what affects GPU work and thread pools is listed."""

    key: ClassVar[str] = "python"
    executable: str
    """What the user runs, which may be a link or a shim."""
    binary: str = ""
    """The program that the kernel runs in the end."""
    version: Version = ()
    prefix: str = ""
    kind: str = "system"
    """`venv`, `conda` or `system`."""
    installer: str = "pip"
    """`pip`, `uv` or `conda`."""
    has_pip: bool = True
    externally_managed: bool = False
    """True where pip refuses to install, as in a distribution's own Python."""
    path: tuple[str, ...] = ()
    """The folders of sys.path in order, without the script's own and the standard library's."""
    site_packages: str = ""
    """The folder that installs go to."""
    user_site: str = ""
    """The user's own site folder, if it is on the path."""
    distributions: tuple[Distribution, ...] = ()
    """In the order of the path, so that one which is hidden follows the one that hides it."""
    modules: dict[str, tuple[str, ...]] = {}
    """Every copy of a top-level package (a folder) or module (a file). The first is imported."""
    problem: str = ""
    """Why the interpreter cannot start, if so."""
    may_start: bool = True
    """False for a project's own environment, which is only read."""
    stdlib: str = ""

    def distribution(self, *names: str) -> Distribution | None:
        """The first distribution on the path that has one of these names."""
        return next((each for each in self.distributions if each.name in names), None)

    def module(self, name: str) -> str | None:
        """The folder or file that `import name` takes."""
        return next(iter(self.modules.get(name, ())), None)
