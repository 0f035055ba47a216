"""The torch extensions whose include folders ninja will not find."""

from typing import ClassVar

from msgspec import Struct

from gpudoctor.core.fact import Fact
from gpudoctor.facts.project import Site


class BuildCommand(Site, frozen=True):
    """The `BuildExtension` in the `cmdclass` of a setup.py that names include folders."""


class RelativeInclude(Struct, frozen=True):
    command: BuildCommand
    header: str
    folder: str


class RelativeIncludes(Fact, frozen=True):
    key: ClassVar[str] = "relative-includes"
    found: tuple[RelativeInclude, ...] = ()
