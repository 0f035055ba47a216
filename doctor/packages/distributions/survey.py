"""Finds the GPU packages among an environment's distributions, and reads each."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from gpudoctor.data import package_records
from gpudoctor.data.package_records import Entry, Jit
from gpudoctor.facts.frameworks import Companion, CudaLibraries, Frameworks
from gpudoctor.facts.packages import Package, Packages, Problem
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.packages.distributions import requirements
from gpudoctor.packages.distributions.candidate import Candidate
from gpudoctor.packages.distributions.files import GROUPS_LINKED, Files, unsuited
from gpudoctor.packages.distributions.jit import Tools
from gpudoctor.packages.distributions.linking import Linker
from gpudoctor.packages.distributions.site import Site
from gpudoctor.system.children import Deadline

_CUDA_IN_NAME = re.compile(r"-cu(?:da)?(1\d)x?(?=-|$)")
_EXTENSION_BUILDER = Jit(
    compilers=("c++",), compiler_variable="CXX", python_headers=True, nvcc=True, optional=True
)
"""What torch's `cpp_extension.load` needs."""


class Survey:
    def __init__(
        self, site: Site, records: Sequence[Entry], known: CudaLibraries, deadline: Deadline
    ) -> None:
        self._site, self._deadline, self._linker = site, deadline, Linker(site, known)
        self._record_of = partial(package_records.find, records)
        every = [
            Candidate(each, self._record_of(name, each.distribution.version), site)
            for name, each in site.listings.items()
        ]
        self._compilers = {
            each.listing.name: each for each in every if each.record.jit and each.record.optional
        }
        self._frameworks = {each.listing.name: each.record.name for each in every if each.record.framework}
        self.found = {each.listing.name: each for each in every if self._is_gpu_package(each)}
        for name in list(self._for_other_cuda()):
            del self.found[name]

    def _has_cuda(self, framework: str) -> bool:
        found = self._site.frameworks.get(framework)
        return found is not None and found.build == "cuda"

    def _is_gpu_package(self, candidate: Candidate) -> bool:
        record = candidate.record
        if record.framework or record.inside:
            return self._has_cuda(record.inside or record.name)
        if candidate.has_record:
            return "*" not in record.unused
        if candidate.is_cuda_runtime:
            return False
        return (
            bool(candidate.gpu_groups or self._compiles_with(candidate))
            or self._builds_extensions(candidate)
            or candidate.is_unreadable
            or self._was_overwritten(candidate)
            or self._seems_unbuilt(candidate)
        )

    def _compiles_with(self, candidate: Candidate) -> list[str]:
        """The compilers, such as Triton, that it requires."""
        return [name for name in self._site.required_by(candidate.listing.name) if name in self._compilers]

    def _builds_extensions(self, candidate: Candidate) -> bool:
        required = self._site.required_by(candidate.listing.name)
        return (
            {"torch", "ninja"} <= required and not candidate.gpu_groups and candidate.listing.has_cuda_source
        )

    def _was_overwritten(self, candidate: Candidate) -> bool:
        """Then its name is all that is left to show what it was."""
        return bool(re.search(r"-(cu|cuda|gpu)", candidate.listing.name)) and any(
            requirements.overwritten(candidate, set())
        )

    def _seems_unbuilt(self, candidate: Candidate) -> bool:
        """Whether it was installed from source for torch, and lacks the extension that it should have."""
        listing = candidate.listing
        if listing.libraries or not (
            listing.is_from_source or "ninja" in self._site.required_by(listing.name)
        ):
            return False
        return self._site.torch is not None and (
            listing.has_cuda_setup
            or any(each.kind == "not-built" for each in requirements.unimportable(candidate))
        )

    def _may_be_for_cpu(self, candidate: Candidate) -> bool:
        """Whether it is listed only because its files cannot be asked, and nothing else speaks of a GPU."""
        if candidate.has_record or candidate.gpu_groups or all(each.elf for each in candidate.binaries):
            return False
        return not (
            candidate.speaks_of_gpu
            or "torch" in self._site.required_by(candidate.listing.name)
            or any(each.remains_name_gpu for each in candidate.binaries)
        )

    def _for_other_cuda(self) -> Iterator[str]:
        """Of distributions that differ only in their CUDA, all but torch's, or else the newest."""
        families: dict[str, dict[int, str]] = {}
        for name, each in self.found.items():
            if (match := _CUDA_IN_NAME.search(name)) and not each.record.framework:
                families.setdefault(_CUDA_IN_NAME.sub("", name), {})[int(match[1])] = name
        torch = self._site.torch
        for family in families.values():
            kept = torch.cuda[0] if torch and torch.cuda and torch.cuda[0] in family else max(family)
            yield from (name for major, name in family.items() if major != kept)

    def _companion(self, name: str) -> Companion | None:
        every = (each for framework in self._site.frameworks.values() for each in framework.companions)
        return next((each for each in every if each.name == name and each.mismatch), None)

    def _unmet(self, candidate: Candidate) -> list[Problem]:
        """Less what a framework's reader reports, as a mismatch with a companion."""
        found = requirements.unmet(candidate, set(self.found), lambda name: self._record_of(name, ""))
        is_told = self._companion(candidate.listing.name) is not None
        return [
            each
            for each in found
            if not self._companion(each.subject)
            and not (is_told and (each.subject in self._site.frameworks or each.subject in self._frameworks))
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
            or self._may_be_for_cpu(candidate),
            for_several_ranks=record.for_several_ranks,
            on_request=record.on_request,
            tries_a_feature=record.on_request or bool(record.jit and record.jit.optional),
        )
        if record.framework:
            return replace(
                package, aliases=(), part_of=record.name, problems=tuple(self._of_framework(candidate))
            )
        runs = self._has_cuda("torch") or "import torch" not in record.trial
        package = replace(package, modules=candidate.modules, trial=record.trial if runs else "")
        if record.inside:
            return replace(package, optional=record.optional)
        companion = self._companion(listing.name)
        return package if companion and companion.fatal else self._judged(package, candidate)

    def _of_framework(self, candidate: Candidate) -> Iterator[Problem]:
        """Its reader has loaded its libraries."""
        unmet = self._unmet(candidate)
        yield from unmet
        if any(each.kind == "no-requirement" and not each.feature for each in unmet):
            yield from (each for each in requirements.unimportable(candidate) if each.kind == "no-module")
        roots = [
            root for group in candidate.groups[:GROUPS_LINKED] for root in group if ".so." not in root.name
        ]
        for root in roots:
            for each in unsuited(candidate, root):
                yield replace(each, certain=each.certain and candidate.is_loaded((root,)))

    def _judged(self, package: Package, candidate: Candidate) -> Package:
        listing, record, site = candidate.listing, candidate.record, self._site
        files = Files(candidate, self._linker)
        problems = [*_damaged_metadata(candidate), *files.problems(), *requirements.unimportable(candidate)]
        problems += [
            *self._unmet(candidate),
            *requirements.overwritten(candidate, set(self.found)),
            *_refused_variables(candidate),
        ]
        if self._companion(listing.name):
            problems = [each for each in problems if each.kind != "no-cuda"]
        jit = record.jit or (_EXTENSION_BUILDER if self._builds_extensions(candidate) else Jit())
        is_replaced = any(name in site.listings for name in jit.unless)
        is_for_cpu = site.torch is not None and not self._has_cuda("torch")
        tools = Tools(candidate, Jit() if is_replaced or is_for_cpu else jit, self._deadline)
        problems += tools.problems()
        problems, faults = requirements.behind(files.faults, problems)
        compilers = (self._compilers[name] for name in self._compiles_with(candidate))
        imported = [each.record.name for each in compilers if candidate.imports.modules.keys() & each.modules]
        return replace(
            package,
            cuda=files.cuda,
            code=files.kernels.code,
            ptx_cuda=files.kernels.ptx_cuda,
            faults=faults,
            cure=files.cure,
            gpu_by_choice=not record.on_request and not self._is_brought(candidate),
            needs=tuple(dict.fromkeys((*record.needs, *imported))),
            least_sm=record.least_sm,
            assemblers=tuple(tools.assemblers),
            problems=tuple(dict.fromkeys(problems)),
        )

    def brings(self, name: str) -> tuple[str, ...]:
        required = self._site.brings(name)
        own = self.found.get(name)
        if own and ("import torch" in own.record.trial or any(each.needs_torch for each in own.binaries)):
            required |= {"torch"} - {name}
        frameworks = {self._frameworks[each] for each in (name, *required) if each in self._frameworks}
        return tuple(sorted((required & self.found.keys() | frameworks) - {name}))

    def _is_brought(self, candidate: Candidate) -> bool:
        """Engines require kernels for many GPUs, and use those that suit the one that they find."""
        name = candidate.listing.name
        return not candidate.has_record and any(
            name in self._site.required_by(each) for each in self.found if self.found[each].has_record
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


def _refused_variables(candidate: Candidate) -> Iterator[Problem]:
    for name, pattern in candidate.record.variables.items():
        if name in os.environ and not re.fullmatch(pattern, os.environ[name]):
            yield Problem(kind="variable", subject=name, wanted=pattern.removeprefix("(?i)"))


def survey(
    python: PythonEnvironment,
    frameworks: Frameworks,
    known: CudaLibraries,
    records: Sequence[Entry],
    required: Sequence[str],
    deadline: Deadline,
) -> Packages:
    site = Site(python, frameworks)
    reader = Survey(site, records, known, deadline)
    names = dict.fromkeys((*reader.found, *(name for name in required if name in site.listings)))
    packages = _with_conflicts_moved(list(map(reader.read, reader.found.values())))
    return Packages(tuple(packages), {name: reader.brings(name) for name in names})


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
