"""Turns a solution into pins, and into the commands that install them."""

from collections.abc import Iterator, Mapping

from packaging.requirements import Requirement

from gpudoctor.core.specifiers import canonical, is_same_version
from gpudoctor.data import builds, installers
from gpudoctor.data.builds import Build
from gpudoctor.data.installers import Commands, Installer
from gpudoctor.planning.indexes import Indexes
from gpudoctor.planning.installed import Installed
from gpudoctor.planning.ranges import without_login
from gpudoctor.planning.reading import NO_WHEEL
from gpudoctor.planning.resolver import Resolved
from gpudoctor.planning.search import Solution


class Steps:
    """`wanted` is the resolution, less a build for the CPU that would overwrite one for the GPU."""

    def __init__(self, solution: Solution, installed: Installed) -> None:
        self._solution, self._installed = solution, installed
        resolved, found = solution.found.resolved, solution.found
        for_gpu = [name for name in found.vital if (build := found.build(name)) and build.for_gpu]
        self.left_out = {other for name in for_gpu for other in installers.rivals(name, resolved)} - {
            *for_gpu
        }
        self.wanted: Mapping[str, Resolved] = {
            name: each for name, each in resolved.items() if name not in self.left_out
        }
        self._asked = {canonical(each.name): each for each in map(Requirement, solution.state.requirements)}

    @property
    def pins(self) -> list[str]:
        return [self._pin(each) for each in self.wanted.values()]

    def _pin(self, each: Resolved, extras: str = "", operator: str = "==") -> str:
        asked = self._asked.get(each.name)
        if asked and asked.url:
            return f"{each.name}{extras} @ {without_login(asked.url)}"
        return f"{each.name}{extras}{operator}{each.version}" if each.version else each.name

    def is_new(self, name: str) -> bool:
        version = self._installed.version(name)
        return (
            not version
            or not is_same_version(version, self.wanted[name].version)
            or self._is_other_build(name)
        )

    def _is_other_build(self, name: str) -> bool:
        """Whether it is installed in this version, but in a build that does not work."""
        same = is_same_version(self._installed.version(name) or "", self.wanted[name].version)
        return same and name in self._installed.broken and name in self._solution.found.vital

    def _lacking_extras(self, name: str) -> set[str]:
        """Those that were asked for to bring CUDA's libraries, and that this release does not have."""
        build, asked = self._solution.found.build(name), self._asked.get(name)
        if not (build and asked and self._solution.found.readings[name].in_table):
            return set()
        return {each for each in map(canonical, asked.extras) if builds.is_about_cuda(each)} - {*build.extras}

    def is_without_libraries(self, build: Build) -> bool:
        """Whether it was asked for without an extra that it has, or with one that it lacks."""
        asked = self._asked.get(build.name)
        is_plain = asked is not None and bool(build.extras) and not asked.extras
        return bool(self._lacking_extras(build.name)) or (
            is_plain and build.name not in self._solution.state.parts
        )

    @property
    def named(self) -> list[str]:
        """What decides the rest: what was asked for or constrained, the frameworks, and what links torch."""
        found, state = self._solution.found, self._solution.state
        decisive = [name for name in found.vital if found.build(name) and name in found.records]
        names = (*state.asked_for, *decisive, *(each.name for each in state.constraints))
        return [name for name in dict.fromkeys(names) if name in self.wanted]

    @property
    def _extensions(self) -> list[str]:
        """Those that are compiled against torch as they are installed, and so must come after it."""
        found = self._solution.found
        users = found.resolved["torch"].required_by if "torch" in found.resolved else ()
        compiled = (name for name in users if name in found.records and found.records[name].main)
        return [name for name in compiled if found.readings[name].gap == NO_WHEEL]

    def _words(self) -> Iterator[str]:
        for name in [each for each in self.named if each not in self._extensions]:
            each, present = self.wanted[name], self._installed.version(name) or ""
            extras = (
                sorted(self._asked[name].extras - self._lacking_extras(name)) if name in self._asked else []
            )
            # `==2.8.0` would be met by an installed 2.8.0+cpu.
            is_tagged = present.startswith(f"{each.version}+")
            yield self._pin(each, f"[{','.join(extras)}]" if extras else "", "===" if is_tagged else "==")

    @property
    def removed(self) -> list[str]:
        present = (*self._installed.distributions, *self.left_out)
        new = [name for name in self.wanted if self.is_new(name) or name in self._solution.found.vital]
        return sorted(
            {each for name in new for each in installers.rivals(name, present)} - self.wanted.keys()
        )

    def indexes(self, given: Indexes) -> Indexes:
        """With the pages of PyTorch's index that it takes wheels from."""
        state = self._solution.state
        tagged = [name for name, each in self.wanted.items() if each.version.endswith(f"+{state.torch_tag}")]
        pages = [page for page in state.torch_pages if page.split("/")[-2] in tagged]
        return given.then(Indexes(find_links=tuple(pages)))

    def _as_asked(self, name: str) -> str:
        """For what was left out of the resolution: with the constraints on it."""
        asked = Requirement(str(self._asked.get(name, name)))
        for each in self._solution.state.constraints:
            if each.name == name and not asked.url:
                asked.specifier &= Requirement(each.requirement).specifier
        return without_login(str(asked))

    def commands(self, installer: Installer, indexes: Indexes, file: str = "") -> Commands:
        """`file` has all the pins. None if everything is installed already."""
        removed, unbuilt = self.removed, self._solution.state.unbuilt
        if not (removed or unbuilt or any(map(self.is_new, self.wanted))):
            return ()
        restore = [
            self._pin(each)
            for name, each in self.wanted.items()
            if self._is_other_build(name)
            or (installers.shares_folder(name) and installers.rivals(name, removed))
        ]
        options, words = self.indexes(indexes).options(installer.tool), list(self._words())
        if file and not self._extensions:
            words = ["-r", file, *(each for each in words if "===" in each)]
        sources = {self._as_asked(name): needs_torch for name, needs_torch in unbuilt.items()}
        words += [line for line, needs_torch in sources.items() if not needs_torch]
        built = [line for line, needs_torch in sources.items() if needs_torch]
        built += [self._pin(self.wanted[name]) for name in self._extensions]
        commands = installer.replace(words, removed, restore, options) if words else ()
        after = installer.install("--no-build-isolation", *built, *options) if built else ()
        return tuple(dict.fromkeys((*commands, *after)))
