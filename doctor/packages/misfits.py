"""Finds the two distributions that a failed trial shows not to go together."""

import os
import re
import sys
from functools import cached_property

from msgspec import Struct, convert

from gpudoctor.core.settings import FRAMEWORKS
from gpudoctor.core.specifiers import canonical
from gpudoctor.core.units import format_version
from gpudoctor.facts.frameworks import Frameworks
from gpudoctor.facts.job import Misfit
from gpudoctor.facts.python import Distribution, PythonEnvironment
from gpudoctor.packages.distributions.imports import COMPILED_NAME
from gpudoctor.packages.distributions.listing import Listing
from gpudoctor.packages.distributions.site import Site

_OF_THE_MACHINE = re.compile(
    r"(?i)\b(cuda|cudnn|cublas|nccl|nvcc|nvrtc|ptx|gpu|driver|device|memory)|\.so\b|\bDLL\b|\bsm_\d"
)
_OF_VERSIONS = re.compile(r"(?i)\d\.\d|version|compatib|(up|down)grad|deprecat|removed|no longer|too old")
_OF_AN_EXTRA = re.compile(r"(?i)\binstall|not (be )?found|not available")
_FOUND_RELEASE = re.compile(r"(?i)compatib|(up|down)grad|\b(found|have|got|detected)\b[^\n.]{0,40}\d\.\d")
_WORD = re.compile(r"(?<![\w./-])[A-Za-z][\w-]{2,60}")
# What these refuse of a class or a function has changed from Python to Python.
_OF_THE_LANGUAGE = re.compile(r"[/\\](dataclasses|typing|enum|abc)\.py$")


class Blame(Struct):
    """What `workers/blame.py` says."""

    type: str
    message: str
    of_system: bool
    frames: list[tuple[str, str]]
    name: str
    module: str
    file: str


def _is_unbuilt(blame: Blame) -> bool:
    """A function may be named like a compiled module, and a framework's modules change their names."""
    top, last = blame.name.partition(".")[0], blame.name.rpartition(".")[2]
    is_module = blame.type == "ModuleNotFoundError" or last.startswith(("_C", "_ext"))
    return is_module and top not in (*FRAMEWORKS, "jaxlib") and bool(COMPILED_NAME.fullmatch(last))


class Misfits:
    def __init__(self, python: PythonEnvironment, frameworks: Frameworks) -> None:
        self._python, self._frameworks = python, frameworks
        self._language = Distribution("Python", format_version(python.version[:2]), "")
        self._owners: dict[str, Distribution | None] = {}

    @cached_property
    def _site(self) -> Site:
        return Site(self._python, self._frameworks, ())

    @property
    def _listings(self) -> dict[str, Listing]:
        return self._site.listings

    @cached_property
    def _rows(self) -> dict[str, str]:
        return {name: f"\n{each.rows()}" for name, each in self._listings.items()}

    def _holds(self, listing: Listing, path: str) -> bool:
        folders = (each.replace(os.sep, "/") for each in listing.folders.values())
        name = path.removeprefix(f"{listing.distribution.location.replace(os.sep, '/')}/")
        return f"\n{name}," in self._rows[listing.name] or any(path.startswith(f"{one}/") for one in folders)

    def _owner(self, path: str) -> Distribution | None:
        if path not in self._owners:
            holders = (
                each for each in self._listings.values() if self._holds(each, path.replace(os.sep, "/"))
            )
            self._owners[path] = next((each.distribution for each in holders), None)
        return self._owners[path]

    def _named(self, message: str) -> list[Distribution]:
        """The installed distributions that a message about versions names."""
        words = _WORD.findall(message) if _OF_VERSIONS.search(message) else []
        names = dict.fromkeys("torch" if each == "PyTorch" else canonical(each) for each in words)
        return [self._listings[each].distribution for each in names if each in self._listings]

    def _asked(self, blame: Blame) -> Distribution | None:
        """The distribution that lacks the name, or whose function was called in another way."""
        if blame.module.partition(".")[0] in sys.stdlib_module_names:
            return self._language
        return self._owner(blame.file) if blame.file else None

    def _pair(self, blame: Blame, users: list[Distribution]) -> tuple[Distribution, Distribution] | None:
        # A module's own `__getattr__` raises for what it lacks.
        askers = (self._owner(path) for path, function in blame.frames if function != "__getattr__")
        asker, asked = next(filter(None, askers), None), self._asked(blame)
        if asker and asked and asker != asked:
            return asker, asked
        if blame.name or blame.of_system or _OF_THE_MACHINE.search(blame.message):
            return None
        if _OF_AN_EXTRA.search(blame.message) and not _FOUND_RELEASE.search(blame.message):
            return None
        if named := [each for each in self._named(blame.message) if each != users[0]]:
            return users[0], named[0]
        if _OF_THE_LANGUAGE.search(blame.frames[0][0]) and not self._owner(blame.frames[0][0]):
            return users[0], self._language
        # What fails in its own import was not failed by its caller.
        entered = [function for path, function in blame.frames if self._owner(path) == users[0]][-1]
        return (users[1], users[0]) if users[1:] and entered != "<module>" else None

    def _unmet(self, user: Distribution, other: Distribution) -> str:
        """What `user` requires of `other`, if that is not met."""
        if (listing := self._listings.get(user.name)) is None:
            return ""
        declared = (*self._site.requirements(listing), *self._site.for_extras(listing, {other.name}))
        lines = (f"{other.name}{each.specifier}" for each in declared if canonical(each.name) == other.name)
        return next(filter(self._site.refused_by, lines), "")

    def _hidden(self, user: Distribution, blame: Blame) -> str:
        """Its requirement that has the module which it asked, in other files than it got."""
        top, path = blame.module.partition(".")[0], blame.file.replace(os.sep, "/")
        required = (self._listings[name] for name in sorted(self._site.required_by(user.name)))
        holders = [each for each in required if top in each.modules]
        is_got = any(self._holds(each, path) for each in holders)
        owner = self._owner(blame.file)
        is_part = owner is not None and owner.name in self._site.brings(user.name)
        return holders[0].name if holders and not is_got and not is_part else ""

    def of(self, said: object) -> Misfit | None:
        """`said` is a worker's record of a `Blame`, or None."""
        if said is None:
            return None
        blame = convert(said, Blame)
        users = list(dict.fromkeys(filter(None, (self._owner(path) for path, _ in blame.frames))))
        if not users:
            return None
        if blame.name and not blame.module:
            wanted = self._site.requirement_for(self._listings[users[0].name], blame.name)
            holder = self._site.refused_by(wanted)
            other = holder.distribution if holder else None
            return Misfit("conflict" if other else "absent", users[0], other, blame.name, wanted)
        if _is_unbuilt(blame) and (owner := self._owner(blame.file)):
            return Misfit("unbuilt", owner, name=blame.name)
        if not (pair := self._pair(blame, users)):
            return None
        if blame.file and (hidden := self._hidden(pair[0], blame)):
            return Misfit("hidden", *pair, blame.name, hidden)
        return Misfit("conflict", *pair, blame.name, self._unmet(*pair) or self._unmet(*pair[::-1]))
