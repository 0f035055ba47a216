"""Reads each GPU package of an environment."""

import os
import re
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpudoctor.data.package_records import Entry, Jit, Place
from gpudoctor.facts.frameworks import Companion, CudaLibraries, Frameworks
from gpudoctor.facts.packages import Package, Packages, Problem
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.packages.distributions import lookups, requirements, runtime_headers, variables
from gpudoctor.packages.distributions.candidate import Candidate
from gpudoctor.packages.distributions.files import MOST_FILES, Files, built_for_numpy_1, unsuited
from gpudoctor.packages.distributions.hidden import hidden_by
from gpudoctor.packages.distributions.jit import Tools
from gpudoctor.packages.distributions.linking import Linker
from gpudoctor.packages.distributions.lost import lost_modules
from gpudoctor.packages.distributions.selection import Selection
from gpudoctor.packages.distributions.site import Site
from gpudoctor.packages.distributions.uses import Uses
from gpudoctor.packages.platforms import LINUX
from gpudoctor.system.children import Deadline

_EXTENSION_BUILDER = Jit(
    compilers=("c++",),
    compiler_variable="CXX",
    programs=("ninja",),
    python_headers=True,
    nvcc=True,
    cccl=True,
    caches=(
        Place(
            {"TORCH_EXTENSIONS_DIR": "", "XDG_CACHE_HOME": "torch_extensions"}, "~/.cache/torch_extensions"
        ),
    ),
    optional=True,
)
"""What torch's `cpp_extension.load` needs."""


def _tools(site: Site) -> type[Tools]:
    if site.platform is LINUX:
        return Tools
    from gpudoctor.packages.windows.jit import WindowsTools

    return WindowsTools


class _Reader:
    def __init__(self, site: Site, selection: Selection, known: CudaLibraries, deadline: Deadline) -> None:
        self._site, self._selection, self._known, self._deadline = site, selection, known, deadline
        self._linker, self.uses = Linker(site, known), Uses(site, selection)
        self._unimportable: set[str] = set()

    def _companion(self, name: str) -> Companion | None:
        every = (each for framework in self._site.frameworks.values() for each in framework.companions)
        return next((each for each in every if each.name == name and each.mismatch), None)

    def _unmet(self, candidate: Candidate) -> list[Problem]:
        """Less what a framework's reader reports, as a mismatch with a companion."""
        found = requirements.unmet(candidate, set(self._selection.found), self._selection.record_of)
        is_told = self._companion(candidate.listing.name) is not None
        return [
            each
            for each in found
            if not self._companion(each.subject)
            and not (
                is_told
                and (each.subject in self._site.frameworks or each.subject in self._selection.frameworks)
            )
        ]

    def read(self, candidate: Candidate) -> Package:
        listing, record = candidate.listing, candidate.record
        distribution = listing.distribution
        package = Package(
            name=listing.name,
            version=distribution.version,
            location=distribution.location,
            installer=distribution.installer,
            aliases=(record.name,) if record.name not in ("", listing.name) else (),
            optional=(record.optional and listing.name in self._site.dependencies)
            or self._selection.may_be_for_cpu(candidate),
            for_several_ranks=record.for_several_ranks,
            on_request=record.on_request,
            tries_a_feature=record.on_request or bool(record.jit and record.jit.optional),
        )
        if record.framework:
            return replace(
                package, aliases=(), part_of=record.name, problems=tuple(self._of_framework(candidate))
            )
        runs = self._selection.has_cuda("torch") or "import torch" not in record.trial
        modules = (*candidate.modules, *candidate.used_modules)
        package = replace(package, modules=modules, trial=record.trial if runs else "")
        if record.inside:
            return replace(package, optional=record.optional)
        if candidate.is_required and listing.is_namesake:
            return replace(package, modules=(), problems=(Problem(kind="namesake", subject=listing.name),))
        if other := hidden_by(candidate):
            return replace(package, problems=(Problem(kind="hidden", subject=other),))
        companion = self._companion(listing.name)
        return package if companion and companion.fatal else self._judged(package, candidate)

    def needed_by(self, name: str) -> tuple[str, ...]:
        """Once all are read: what it brings, and the broken packages that stop its import."""
        return tuple(sorted({*self.uses.brings(name), *self.uses.stopped_by(name, self._unimportable)}))

    def _of_framework(self, candidate: Candidate) -> Iterator[Problem]:
        """Its reader has loaded its libraries."""
        unmet = self._unmet(candidate)
        yield from unmet
        yield from variables.problems(candidate)
        record = candidate.record
        if record.jit and record.jit.runtime_headers:
            yield from runtime_headers.problems(self._site.frameworks[record.name], self._site.python)
        if candidate.listing.name == "torch" and self._site.platform is LINUX:
            # Most jobs build no extension.
            tools = Tools(candidate, _EXTENSION_BUILDER, self._deadline)
            yield from (replace(each, certain=False) for each in tools.host_compiler())
        if any(each.kind == "no-requirement" and not each.feature for each in unmet):
            yield from (each for each in requirements.unimportable(candidate) if each.kind == "no-module")
        roots = [
            root
            for group in candidate.groups[:MOST_FILES]
            for root in group
            if ".so." not in root.name and not root.name.endswith(".dll")
        ]
        for root in roots:
            for each in unsuited(candidate, root):
                yield replace(each, certain=each.certain and candidate.is_loaded((root,)))

    def _looked_up(self, candidate: Candidate) -> dict[str, bool]:
        """Its source is searched only if it is required, and shows no other way to the GPU."""
        if self._site.platform is not LINUX:
            return {}
        if candidate.has_record or not candidate.is_required or candidate.gpu_groups:
            return dict.fromkeys(candidate.record.finds, True)
        return {} if self.uses.brings(candidate.listing.name) else lookups.named_in_source(candidate)

    def _judged(self, package: Package, candidate: Candidate) -> Package:
        listing, record, site = candidate.listing, candidate.record, self._site
        files = Files(candidate, self._linker)
        lacking = list(requirements.unimportable(candidate))
        if lacking or files.stops_import:
            self._unimportable.add(listing.name)
        problems = [*_damaged_metadata(candidate), *files.problems(), *lacking]
        problems += [
            *self._unmet(candidate),
            *requirements.overwritten(candidate, set(self._selection.found)),
            *variables.problems(candidate),
            *lookups.problems(candidate, self._looked_up(candidate), self._known),
            *self._linker.unnumbered(candidate),
            *self._linker.stub_driver(candidate),
            *(one for other in self.uses.numpy_users(candidate) for one in _for_numpy_1(other, candidate)),
        ]
        if not any(
            each.certain and each.kind in ("damaged", "own-module", "overwritten") for each in problems
        ):
            problems += lost_modules(candidate)
        problems += self.uses.lacking_back_end(candidate)
        if self._companion(listing.name):
            problems = [each for each in problems if each.kind != "no-cuda"]
        jit = record.jit or (_EXTENSION_BUILDER if self._selection.builds_extensions(candidate) else Jit())
        is_replaced = any(name in site.listings for name in jit.unless)
        is_for_cpu = site.torch is not None and not self._selection.has_cuda("torch")
        tools = _tools(site)(candidate, Jit() if is_replaced or is_for_cpu else jit, self._deadline)
        problems += tools.problems()
        problems, faults = requirements.behind(files.faults, problems)
        # What replaces its compiling has the same trial.
        trial = "" if is_replaced and not candidate.is_required else package.trial
        imported = [
            each.record.name for each in (*self.uses.compilers(candidate), *self.uses.features(candidate))
        ]
        return replace(
            package,
            trial=trial,
            cuda=files.cuda,
            code=files.kernels.code,
            ptx_cuda=files.kernels.ptx_cuda,
            faults=faults,
            cure=files.cure,
            gpu_by_choice=not record.on_request and not self.uses.is_brought(candidate),
            needs=tuple(dict.fromkeys((*record.needs, *imported))),
            builds_extensions=jit is _EXTENSION_BUILDER,
            nvrtc=files.nvrtc,
            least_sm=record.least_sm,
            assemblers=tuple(tools.assemblers),
            problems=tuple(dict.fromkeys(problems)),
        )


def _damaged_metadata(candidate: Candidate) -> Iterator[Problem]:
    listing = candidate.listing
    info = listing.distribution.info
    if listing.record_is_damaged:
        yield Problem(kind="metadata", subject=f"{info}/RECORD", feature=listing.name)
    elif (
        info
        and not re.search(r"^Name: ", listing.header.removeprefix("\ufeff"), re.MULTILINE)
        and os.path.isdir(info)
    ):
        yield Problem(kind="metadata", subject=f"{info}/METADATA", feature=listing.name)


def _for_numpy_1(other: Candidate, user: Candidate) -> Iterator[Problem]:
    """One module tells, since all of a wheel's were built with the same numpy."""
    roots = (group[0] for group in other.groups[:MOST_FILES] if group[0].is_module)
    for root in roots:
        if found := built_for_numpy_1(other, root):
            is_loaded = bool(other.all_imports.compiled) and any(map(user.imports.is_certain, other.modules))
            yield replace(found, wanted=other.listing.name, certain=found.certain and is_loaded)
            return


def survey(
    python: PythonEnvironment,
    frameworks: Frameworks,
    known: CudaLibraries,
    records: Sequence[Entry],
    required: Sequence[str],
    deadline: Deadline,
) -> Packages:
    site = Site(python, frameworks, required)
    selection = Selection(site, records)
    reader = _Reader(site, selection, known, deadline)
    names = dict.fromkeys((*selection.found, *(name for name in required if name in site.listings)))
    packages = _with_conflicts_moved(list(map(reader.read, selection.judged.values())))
    brings = {name: reader.needed_by(name) for name in names}
    found = Packages(tuple(packages), brings, site.pins, tuple(reader.uses.bystanders.values()))
    return site.platform.with_native_paths(found)


def _with_conflicts_moved(packages: list[Package]) -> Iterator[Package]:
    """An optional feature at a release that its user does not accept is what fails, and not its user."""
    names = {each.name for each in packages}
    moved = [
        (each, one)
        for each in packages
        for one in each.problems
        if one.kind == "conflict" and one.feature and one.subject in names
    ]
    for each in packages:
        kept = [one for one in each.problems if (each, one) not in moved]
        kept += [
            Problem(kind="unaccepted", subject=str(user), wanted=one.wanted, certain=one.certain)
            for user, one in moved
            if one.subject == each.name
        ]
        yield replace(each, problems=tuple(kept))
