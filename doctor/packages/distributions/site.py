"""The examined environment as a whole: what the reading of one package asks about the others."""

import os
import platform
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from gpudoctor.binaries.elf import Elf
from gpudoctor.core.specifiers import admits, canonical, parse_requirements, release_of
from gpudoctor.core.units import format_version, parse_version
from gpudoctor.data import table
from gpudoctor.data.windows import spelling
from gpudoctor.facts.frameworks import Framework, Frameworks
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.packages import installed, inventory, torch
from gpudoctor.packages.distributions import ahead
from gpudoctor.packages.distributions.binary import TORCH_LIBRARIES, Binary
from gpudoctor.packages.distributions.listing import Listing
from gpudoctor.packages.distributions.modules import Finder
from gpudoctor.packages.platforms import platform_of

if TYPE_CHECKING:
    from packaging.requirements import Requirement

_EXTRA = re.compile(r"""extra *== *["']([^"']+)""")
_BOUND_TO = ("torch", "pytorch", "jax", "paddle", "tensorflow")
_FOR_GPU = re.compile(r"gpu|cuda|cu1\d|nvidia|tensorrt")
_FOR_DEVELOPERS = re.compile(r"dev|test|doc|lint|bench|example|ci\b")
_REPLACED = re.compile(
    r"torch(vision|audio)?|numpy|jax|tensorflow|onnxruntime-gpu|cupy-cuda.*|paddlepaddle-gpu|nvidia-cudnn-cu.*"
)


def _dll(path: str) -> Binary:
    from gpudoctor.packages.windows.binary import Dll

    return Dll(path)


def _later_attributes(torch: Framework | None) -> set[str]:
    """Those that came after this release of torch."""
    own = release_of(torch.version)[:2] if torch else ()
    later = (names for since, names in table("torch_names").items() if own and own < parse_version(since))
    return {f"torch.{name}" for names in later for name in names}


class Site:
    def __init__(self, python: PythonEnvironment, frameworks: Frameworks, required: Sequence[str]) -> None:
        self.required, self.platform = required, platform_of(python)
        self.machine = self.platform.machine(python)
        self.python, self.frameworks = python, {each.name: each for each in frameworks.installed}
        self.listings, self._binaries = ahead.contents(python)
        mapped = {name: place for each in self.listings.values() for name, place in each.folders.items()}
        self.finder = Finder(python.path, mapped, self.platform, _later_attributes(self.torch))
        self._edges: dict[tuple[str, str], list[tuple[str, str]]] = {}

    @cached_property
    def torch(self) -> Framework | None:
        """One that does not say what build it is, such as a source checkout, still has its symbols."""
        folder = self.python.module("torch")
        unknown = Framework(name="torch", location=folder, build="other-gpu") if folder else None
        return self.frameworks.get("torch", unknown)

    @cached_property
    def torch_libraries(self) -> list[Elf]:
        paths = (
            [f"{self.torch.location}/lib/{name}" for name in TORCH_LIBRARIES if ".so" in name]
            if self.torch
            else []
        )
        return [elf for path in paths if (elf := self.binary(path).elf)]

    def binary(self, path: str) -> Binary:
        if path not in self._binaries:
            self._binaries[path] = _dll(path) if inventory.is_for_windows(path) else Binary(path)
        return self._binaries[path]

    def of_torch(self, name: str) -> str | None:
        """The path of one of `TORCH_LIBRARIES`, if the installed torch has it."""
        stem = name.removeprefix("lib").partition(".")[0]
        path = torch.library(self.torch.location, stem, self.python) if self.torch else ""
        return path if os.path.exists(path) else None

    @cached_property
    def holders(self) -> dict[str, list[tuple[Listing, str]]]:
        """For each file name, the distributions that have such a library, with its path."""
        found: dict[str, list[tuple[Listing, str]]] = {}
        for listing in self.listings.values():
            for path in listing.libraries:
                found.setdefault(spelling(os.path.basename(path)), []).append((listing, path))
        return found

    @cached_property
    def conda_for_cpu(self) -> list[str]:
        """conda's packages whose build string says so."""
        return [name for name, _, build in installed.conda_packages(self.python.prefix) if "cpu" in build]

    def provider(self, name: str) -> list[str]:
        """The first library of this name in the environment, if there is one."""
        paths = [path for _, path in self.holders.get(name, ())]
        path = f"{self.python.prefix}/{self.platform.conda_folders[0]}/{name}"
        if self.python.kind == "conda" and os.path.exists(path):
            paths.append(path)
        return paths[:1]

    @cached_property
    def _markers(self) -> dict[str, str]:
        version = self.python.version
        return {
            "python_version": format_version(version[:2]),
            "python_full_version": format_version((*version, 0, 0, 0)[:3]),
            "platform_release": platform.release().partition("-")[0],
            "extra": "",
            **self.platform.markers,
        }

    def applicable(self, lines: Iterable[str]) -> "Iterator[Requirement]":
        """The requirements that hold for this Python."""
        for each in parse_requirements(lines):
            with suppress(ValueError, LookupError):
                if each.marker is None or each.marker.evaluate(self._markers):
                    yield each

    def requirements(self, listing: Listing) -> "list[Requirement]":
        """Without those of its extras."""
        lines = (line for line, _, _ in listing.requirements)
        return list(self.applicable(line for line in lines if not _EXTRA.search(line)))

    def requirement_for(self, listing: Listing, module: str) -> str:
        """What brings a module that it imports. A name is not guessed: anyone may own it."""
        known = next(parse_requirements([table("modules").get(module, "")]), None)
        name = canonical(known.name if known else module)
        alike = [
            each for each in (known, *self.requirements(listing)) if each and canonical(each.name) == name
        ]
        return name + ",".join(filter(None, (str(each.specifier) for each in alike))) if alike else ""

    def refused_by(self, requirement: str) -> Listing | None:
        """The distribution that it names, if that is installed in a release which it does not admit."""
        wanted = next(parse_requirements([requirement]), None)
        other = self.listings.get(canonical(wanted.name)) if wanted else None
        return (
            other
            if wanted and other and not admits(str(wanted.specifier), other.distribution.version)
            else None
        )

    def for_extras(self, listing: Listing, names: set[str]) -> "list[Requirement]":
        """What its extras ask of these distributions, less the extras for working on the package itself."""
        lines = (
            line.partition(";")[0]
            for line, name, _ in listing.requirements
            if canonical(name) in names
            and any(not _FOR_DEVELOPERS.search(each) for each in _EXTRA.findall(line))
        )
        return list(parse_requirements(lines))

    def is_of_an_extra(self, listing: Listing, module: str) -> bool:
        """Whether only its extras name something like the distribution of this top-level module."""
        known = next(parse_requirements([table("modules").get(module, "")]), None)
        word = canonical(known.name if known else module).replace("-", "")
        names = ((line, canonical(name).replace("-", "")) for line, name, _ in listing.requirements)
        alike = [line for line, name in names if word in name or name in word]
        return bool(alike) and all(map(_EXTRA.search, alike))

    def has_extra_with(self, listing: Listing, name: str) -> bool:
        """Whether all is installed of some extra that names this distribution and others."""
        extras: dict[str, set[str]] = {}
        for line, other, _ in listing.requirements:
            for extra in _EXTRA.findall(line):
                extras.setdefault(extra, set()).add(canonical(other))
        return any({name} < each <= self.listings.keys() for each in extras.values())

    def _required(self, name: str, extra: str) -> list[tuple[str, str]]:
        """The installed distributions and their extras that one extra asks for; `*` is every extra."""
        if (name, extra) not in self._edges:
            edges = self._edges[name, extra] = []
            for line, other, extras in self.listings[name].requirements:
                if (other := canonical(other)) not in self.listings:
                    continue
                asked = [canonical(each) for each in _EXTRA.findall(line)] if "extra" in line else []
                if extra == "*" or extra in (asked or [""]):
                    edges += [(other, canonical(each.strip())) for each in {"", *extras.split(",")}]
        return self._edges[name, extra]

    def required_by(self, name: str, extra: str = "") -> set[str]:
        """The installed distributions that it requires itself, or that an extra does."""
        return {other for other, _ in self._required(name, extra)} - {name}

    def gpu_extras(self, name: str) -> list[str]:
        """Its extras for the GPU."""
        lines = "\n".join(line for line, _, _ in self.listings[name].requirements)
        return list(dict.fromkeys(filter(_FOR_GPU.search, map(canonical, _EXTRA.findall(lines)))))

    def bindings(self, name: str) -> dict[str, str]:
        """By extra, the distributions that join it to a framework, as `NAME-torch` does."""
        return {
            canonical(extra): canonical(other)
            for line, other, _ in self.listings[name].requirements
            for extra in _EXTRA.findall(line)
            if canonical(other).removeprefix(f"{name}-") in _BOUND_TO and canonical(other) not in _BOUND_TO
        }

    def brings(self, name: str, *, extras: bool = False) -> set[str]:
        """The installed distributions that it requires, at any depth."""
        seen: set[tuple[str, str]] = set()
        left = [(name, "*" if extras else "")]
        while left:
            new = set(self._required(*left.pop())) - seen
            seen |= new
            left += new
        return {other for other, _ in seen} - {name}

    @cached_property
    def dependencies(self) -> set[str]:
        """The distributions that some other requires."""
        return {other for name in self.listings for other in self.required_by(name)}

    def is_only_for_an_extra(self, name: str) -> bool:
        """Whether it is here only for an extra that another asks of a dependency, and that names no GPU."""
        if name in self.dependencies:
            return False
        asked = {edge for each in self.listings for edge in self._required(each, "") if edge[1]}
        extras = [extra for other, extra in asked if name in self.required_by(other, extra)]
        return bool(extras) and not any(_FOR_GPU.search(each) or each in name for each in extras)

    @property
    def pins(self) -> dict[str, dict[str, str]]:
        """What the distributions require of those that install advice may replace."""
        found: dict[str, dict[str, str]] = {}
        for listing in self.listings.values():
            lines = (line for line, name, _ in listing.requirements if _REPLACED.fullmatch(canonical(name)))
            for each in self.applicable(line for line in lines if not _EXTRA.search(line)):
                if each.specifier:
                    found.setdefault(canonical(each.name), {})[listing.name] = str(each.specifier)
        return found
