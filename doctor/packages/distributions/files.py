"""A package's binaries: which of its alternatives it takes, and whether those load and hold GPU code."""

import os
import re
from collections.abc import Iterator
from functools import cached_property

from msgspec.structs import replace

from gpudoctor.core.archs import Code
from gpudoctor.core.findings import EnvChange
from gpudoctor.core.specifiers import canonical, release_of
from gpudoctor.core.units import Version, format_version
from gpudoctor.data import cuda
from gpudoctor.facts.frameworks import Fault, Picked
from gpudoctor.facts.packages import Problem
from gpudoctor.packages import inventory
from gpudoctor.packages.contents import Kernels
from gpudoctor.packages.distributions.binary import Binary, cuda_major, plain_name
from gpudoctor.packages.distributions.candidate import Candidate, Group
from gpudoctor.packages.distributions.linking import Linked, Linker
from gpudoctor.packages.package import built_for_python

MOST_FILES = 16
"""Of a package's files, or of alternatives, that are read for one question."""
_FOR_CPU = re.compile(r"-cpu |\+(?:\w*\d)?cpu$")
_ASKS_FOR_CUDA = re.compile(r"(?i)\.(?:has|\w*with)_cuda\b|\.cuda_(?:enabled|support)")
_OTHER_BUILD = (
    "Install a build of {} for CUDA, which may have another name, or build it from source with CUDA"
)


def _bare(name: str) -> str:
    return re.sub(r"^(lib|py-?)|-python$", "", canonical(name))


def _cuda_of(digits: str) -> Version:
    return (int(digits[:-1]), int(digits[-1]))


class Files:
    def __init__(self, candidate: Candidate, linker: Linker) -> None:
        self._candidate, self._linker, self._torch = candidate, linker, candidate.site.torch
        self._record = candidate.record

    @cached_property
    def _per_cuda(self) -> dict[Version, Binary]:
        pattern = re.escape(self._record.per_cuda).replace(r"\{\}", r"(\d{2,3})")
        paths = (
            (name, each) for each in self._candidate.binaries for name in self._candidate.names_of(each.path)
        )
        return {_cuda_of(match[1]): each for path, each in paths if (match := re.fullmatch(pattern, path))}

    @cached_property
    def _wanted_cuda(self) -> Version:
        """Of a package that has a file for each CUDA, the one that it looks for."""
        if not (self._record.per_cuda and self._torch and self._torch.cuda):
            return ()
        digits = os.environ.get(self._record.cuda_variable, "")
        return _cuda_of(digits) if re.fullmatch("[0-9]{2,3}", digits) else self._torch.cuda[:2]

    @cached_property
    def main(self) -> list[Group]:
        if not self._record.per_cuda:
            return self._candidate.main[:MOST_FILES]
        wanted, have = self._wanted_cuda, sorted(self._per_cuda)
        if (
            wanted not in have
            and self._record.nearest_cuda
            and not os.environ.get(self._record.cuda_variable)
        ):
            same = [each for each in have if each[:1] == wanted[:1]]
            wanted = max((each for each in same if each < wanted), default=next(iter(same), wanted))
        return [(self._per_cuda[wanted],)] if wanted in have else []

    def _likeliest_first(self, group: Group) -> list[Binary]:
        """Those that are numbered like torch or its CUDA, and then the newest."""
        torch = self._torch
        versions = (torch.cuda[:2], torch.cuda[:1], release_of(torch.version)[:2]) if torch else ()
        own = {"".join(map(str, each)) for each in versions}

        def fit(file: Binary) -> tuple[int, list[int]]:
            path = self._candidate.listing.relative(file.path)
            numbers = [each.replace(".", "") for each in re.findall(r"\d+(?:\.\d+)*", path)]
            return len(own.intersection(numbers)), [int(each[:18]) for each in numbers]

        return sorted(group, key=fit, reverse=True)

    def _link(self, group: Group) -> Linked:
        tried: list[Linked] = []
        for file in self._likeliest_first(group)[:MOST_FILES]:
            if tried and self._linker.lacks_other_library(file):
                continue
            tried.append(self._linker.link(self._candidate, file))
            if tried[-1].loads:
                return tried[-1]
        majors = {self._major(each) for each in group}
        lacks_cuda = all(
            any(inventory.is_cuda_library(fault.library) for fault in each.faults) for each in tried
        )
        ours = self._torch.cuda[:1] if self._torch else ()
        if lacks_cuda and len(majors) > 1 and ours and ours not in majors:
            have = " ".join(format_version(each) for each in sorted(majors) if each)
            problem = Problem(kind="no-binary", subject="", wanted=format_version(ours), found=have)
            return Linked(tried[0].root, problems=(problem,))
        # One that finds all its libraries is the one for this machine.
        return min(tried, key=lambda each: any(fault.kind == "missing" for fault in each.faults))

    @cached_property
    def _linked(self) -> dict[Group, Linked]:
        candidate = self._candidate
        unreadable = [
            group for group in candidate.groups if self._is_damaged(group) and not self._record.per_cuda
        ]
        others = [] if self._record.per_cuda else candidate.gpu_groups
        imported = [group for group in candidate.groups[:MOST_FILES] if candidate.is_imported(group)]
        groups = list(dict.fromkeys((*self.main[:1], *unreadable, *self.main, *imported, *others)))[
            : candidate.effort.binaries
        ]
        return {group: self._link(group) for group in groups}

    def _is_damaged(self, group: Group) -> bool:
        return any(each.problem for root in group for each in self._candidate.closure(root))

    def _is_vital(self, group: Group) -> bool:
        """Whether the package loads one of these files, or can do nothing on the GPU without one."""
        if self._candidate.is_loaded(group) or self._candidate.picks_among(group):
            return True
        others = (
            self._linked[each].loads or self._candidate.is_loaded(each)
            for each in self.main
            if each in self._linked and each != group
        )
        modules = [each for each in self.main if each[0].is_module]
        return group in (modules or self.main) and not any(others)

    @cached_property
    def faults(self) -> tuple[Fault, ...]:
        found: dict[tuple[str, str], Fault] = {}
        for group, linked in self._linked.items():
            use = "" if not linked.faults or self._is_vital(group) else f"what uses {linked.root.name}"
            for fault in linked.faults:
                key = fault.kind, fault.library
                if key not in found or found[key].only_for:
                    found[key] = replace(fault, only_for=fault.only_for or use)
        return tuple(found.values())

    @property
    def stops_import(self) -> bool:
        return any(
            self._candidate.is_imported(group) and not each.loads for group, each in self._linked.items()
        )

    @property
    def cure(self) -> tuple[EnvChange, ...]:
        broken = (each for group, each in self._linked.items() if each.faults and self._is_vital(group))
        first = next(broken, None)
        return self._linker.cure(self._candidate, first) if first else ()

    @property
    def nvrtc(self) -> Picked | None:
        return next(
            (each.nvrtc for group, each in self._linked.items() if each.nvrtc and group in self.main), None
        )

    def problems(self) -> Iterator[Problem]:
        for path, other in self._candidate.for_other_platform.items():
            yield Problem(kind="other-platform", subject=path, wanted=other)
            return
        if self._wanted_cuda and self._candidate.listing.libraries and not self.main:
            wanted, variable = self._wanted_cuda, self._record.cuda_variable
            name = os.path.basename(self._record.per_cuda).format("".join(map(str, wanted)))
            ending = os.path.splitext(self._candidate.site.platform.file(name))[1]
            yield Problem(
                kind="no-binary-for-variable" if os.environ.get(variable) else "no-binary",
                subject=variable if os.environ.get(variable) else name.removesuffix(".so") + ending,
                wanted=format_version(wanted),
                found=" ".join(map(format_version, sorted(self._per_cuda))),
            )
        yield from self._for_other_python()
        for group, linked in self._linked.items():
            found = [*linked.problems, *unsuited(self._candidate, linked.root)]
            if found and not self._is_vital(group):  # It may be a plugin for a torch that is not used here.
                found = [each for each in found if each.kind not in ("no-module", "cpu-torch")]
            yield from (replace(each, certain=each.certain and self._is_vital(group)) for each in found)
        yield from self._without_cuda()

    def _for_other_python(self) -> Iterator[Problem]:
        built = {built_for_python(path): path for path in self._candidate.libraries}
        built.pop((), None)
        own = self._candidate.site.python.version[:2]
        candidate = self._candidate
        if (
            built
            and own not in built
            and (not candidate.gpu_groups or any(map(self._is_way_in, built.values())))
        ):
            version, path = max(built.items())
            yield Problem(
                kind="other-python", subject=path, wanted=format_version(version), found=format_version(own)
            )

    def _is_way_in(self, module: str) -> bool:
        """Whether the package imports this compiled module, or has no other that reaches the GPU."""
        candidate = self._candidate
        has_other = any(group[0].is_module for group in candidate.gpu_groups)
        is_binding = not has_other and candidate.is_for_gpu(candidate.site.binary(module))
        return is_binding or candidate.imports.loads(module)

    def _named_for_cpu(self) -> str:
        """Itself, or the conda package that holds its libraries, as llama.cpp does for llama-cpp-python."""
        candidate, name = self._candidate, self._candidate.listing.name
        if candidate.is_required and not candidate.has_record and _FOR_CPU.search(str(candidate.listing)):
            return name
        if not (candidate.is_required or self._record.cpu_build) or candidate.gpu_groups:
            return ""
        alike = (each for each in candidate.site.conda_for_cpu if _bare(each) == _bare(name))
        return next(alike, "")

    def _without_cuda(self) -> Iterator[Problem]:
        candidate, name = self._candidate, self._candidate.listing.name
        stems = [re.split(r"[.*?]", os.path.basename(each))[0] for each in self._record.main]
        if not candidate.listing.libraries and stems and stems[0] and candidate.imports.mentions(stems[0]):
            yield Problem(kind="not-built", subject=stems[0])
        elif not candidate.listing.libraries and candidate.listing.has_cuda_setup:
            yield Problem(kind="not-built", subject="that its setup.py builds", feature=name)
        elif not candidate.has_record and self._torch and candidate.unbuilt_module:
            is_loaded = candidate.imports.names_file(candidate.unbuilt_module)
            full = name.removesuffix("-lite")
            yield Problem(
                kind="not-built",
                subject=candidate.unbuilt_module,
                wanted="" if full == name else f"Uninstall {name}, and install {full}, which has that module",
                feature="" if is_loaded else name,
            )
        if for_cpu := self._named_for_cpu():
            yield Problem(kind="for-cpu", subject=for_cpu, feature=name)
            return
        if not candidate.binaries or any(
            each.has_kernels or each.needs_cuda or each.problem for each in candidate.binaries
        ):
            return
        if self._record.cpu_build:
            yield Problem(
                kind="no-cuda",
                subject=candidate.binaries[0].path,
                wanted=self._record.cpu_build,
                feature=name,
            )
        elif candidate.is_required and not candidate.gpu_groups:
            own = [each for each in candidate.binaries if plain_name(each.name) == each.name]
            if refusing := next((each for each in own[:MOST_FILES] if each.refuses_gpu), None):
                yield Problem(
                    kind="no-cuda", subject=refusing.path, wanted=_OTHER_BUILD.format(name), feature=name
                )
        elif self._torch and self._torch.cuda:
            yield from self._extension_without_cuda()

    def _extension_without_cuda(self) -> Iterator[Problem]:
        """For a package none of whose binaries holds kernels."""
        candidate, listing = self._candidate, self._candidate.listing
        extensions = [each for each in candidate.binaries if each.needs_torch][:MOST_FILES]
        if refusing := next((each for each in extensions if each.refuses_gpu), None):
            yield Problem(kind="no-cuda", subject=refusing.path)
        elif extensions and not listing.is_published:
            problem = Problem(kind="no-cuda", subject=extensions[0].path, feature=listing.name)
            if listing.has_cuda_source:
                yield problem if listing.is_mostly_kernels else replace(problem, certain=False, feature="")
            elif candidate.is_required and self._asks_for_cuda(extensions):
                yield problem

    def _asks_for_cuda(self, extensions: list[Binary]) -> bool:
        """Whether its source asks one of them if that was built with CUDA."""
        candidate = self._candidate
        names = [each.name.partition(".")[0] for each in extensions if candidate.is_imported((each,))]
        sources = (each for each in candidate.imports.sources.values() if any(name in each for name in names))
        return any(map(_ASKS_FOR_CUDA.search, sources))

    def _with_kernels(self, root: Binary) -> list[Binary]:
        """Its own files, or else those of the library that it is a binding of."""
        own = self._candidate.closure(root)
        return [each for each in own if each.has_kernels] or [
            each
            for each in self._candidate.borrowed(root)
            if each.has_kernels and each.name not in _OF_FRAMEWORKS
        ]

    def _major(self, root: Binary) -> Version:
        files = self._candidate.closure(root)
        linked = [major for each in files for name in each.needed if (major := cuda_major(name))]
        if linked:
            return (max(linked),)
        opened = [
            major
            for each in files
            for names in each.opens.values()
            for name in names
            if (major := cuda_major(name))
        ]
        compiled = [major for each in files if (major := each.compiled_by)]
        majors = compiled or opened
        return (min(majors),) if majors else ()

    @property
    def cuda(self) -> Version:
        """The oldest major version that one of its main files can do with."""
        majors = [major for group in self.main for each in group if (major := self._major(each))]
        return min(majors, default=cuda.named_in(self._candidate.listing.name))

    @cached_property
    def kernels(self) -> Kernels:
        """Of all its main files together, since each may be for GPUs of its own."""
        files = {
            each: None
            for group in self.main
            for root in group[:MOST_FILES]
            for each in self._with_kernels(root)
        }
        codes = sorted(filter(None, {Code.parse(code) for each in files for code in each.kernels.code}))
        ptx = [each.kernels.ptx_cuda for each in files if each.kernels.ptx_cuda]
        return Kernels(tuple(map(str, codes)), min(ptx, default=()))


_OF_FRAMEWORKS = ("libtorch_cuda.so", "torch_cuda.dll")


def built_for_numpy_1(candidate: Candidate, file: Binary) -> Problem | None:
    numpy = candidate.site.listings.get("numpy")
    if numpy and candidate.may_be_for_numpy_1 and numpy.distribution.release >= (2,) and file.numpy_1_use:
        if candidate.record.optional and not candidate.is_required and file.numpy_1_use == "later":
            return None  # Triton takes arrays only in its interpreter.
        return Problem(
            kind="numpy-1", subject=file.path, found=str(numpy), certain=file.numpy_1_use == "import"
        )
    return None


def unsuited(candidate: Candidate, root: Binary) -> Iterator[Problem]:
    """What in a file, or in those of the package's own that it needs, may not suit this numpy or glibc."""
    for file in candidate.closure(root):
        if file.wants_executable_stack:
            yield Problem(kind="executable-stack", subject=file.path)
        if (file is root or "python" in file.name) and (found := built_for_numpy_1(candidate, file)):
            yield replace(found, certain=found.certain and file is root)
