"""One distribution's binaries: which it loads itself, which are alternatives, and which do its main job."""

import os
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from gpudoctor.binaries.pe import NOT_PE
from gpudoctor.core.specifiers import canonical
from gpudoctor.core.units import MIB
from gpudoctor.data.package_records import Record
from gpudoctor.data.windows import spelling
from gpudoctor.packages import inventory
from gpudoctor.packages.distributions import usage
from gpudoctor.packages.distributions.binary import Binary, plain_name
from gpudoctor.packages.distributions.imports import Imports, stem
from gpudoctor.packages.distributions.listing import NOT_ITS_JOB, Listing
from gpudoctor.packages.distributions.site import Site
from gpudoctor.packages.package import built_for_python, other_platform
from gpudoctor.system import text_files


class Effort(NamedTuple):
    """How many source files are followed, breadth first, and how many binaries are loaded."""

    sources: int
    binaries: int
    borrowed_symbols: bool
    """Whether other symbols than torch's and CUDA's are looked up."""


# An engine brings dozens of packages, and the files of one package were built together.
_IN_FULL, _FOR_A_DEPENDENCY = Effort(100, 16, True), Effort(12, 3, False)
_MOST_SOURCES = 600
_WITHOUT_A_RECORD = _IN_FULL._replace(sources=_MOST_SOURCES)
"""For a required package without a record, of which nothing but its source tells."""
_BUILDS = re.compile(r"cpp_extension(?:\.load| import(?: \([^)]*|[^\n]*)(?:load|jit))")
_COMPILES = re.compile(_BUILDS.pattern + r"|nvrtc|Raw(?:Kernel|Module)|build\.ninja")
_OWN_EXTENSION = re.compile(r"""\(["']\.?(_ext|_C)["']|\n *from (\w*)[\w.]* import (_ext|_C)\b""")
_SMALL = MIB
_CUDA_SUFFIX = re.compile(r"_cu(da)?\d+")
_SIGN_OF_GPU = re.compile("cuda|nvidia|gpu")

Group = tuple[Binary, ...]
"""Files of which the package loads one: they differ only in the numbers in their paths."""


class Candidate:
    def __init__(self, listing: Listing, record: Record | None, site: Site) -> None:
        self.listing, self.site = listing, site
        self.record = record or Record()
        self.has_record = bool(self.record.name) and not self.record.back_end
        """Whether a record makes it a GPU package. One that names a back end leaves that to its files."""
        self.is_required = listing.name in site.required
        self._also_imported: tuple[str, ...] = ()
        """Those of its modules that a required package imports."""
        self._closures: dict[Binary, list[Binary]] = {}

    def imported_as(self, modules: Sequence[str]) -> "Candidate":
        other = Candidate(self.listing, self.record, self.site)
        other._also_imported = tuple(modules)
        return other

    def matches(self, path: str, patterns: tuple[str, ...]) -> bool:
        return any(fnmatchcase(name, each) for each in patterns for name in self.names_of(path))

    def names_of(self, path: str) -> list[str]:
        """What a record may call the file."""
        return self.site.platform.aliases(self.listing.relative(path))

    @cached_property
    def libraries(self) -> list[str]:
        return [path for path in self.listing.libraries if not self.matches(path, self.record.unused)]

    @cached_property
    def binaries(self) -> list[Binary]:
        """Those that are meant for this Python and this processor."""
        version, machine = self.site.python.version[:2], self.site.machine
        found = [self.site.binary(path) for path in self.libraries if built_for_python(path) in ((), version)]
        native = [each for each in found if each.problem or each.machine == machine]
        return [each for each in native if not each.problem or self._should_be_binary(each)]

    def _should_be_binary(self, file: Binary) -> bool:
        """Packages also ship linker scripts and other systems' files under such names."""
        size = self.listing.libraries[file.path]
        is_other = file.problem.startswith(("not an ELF file", NOT_PE)) and not re.search(
            "empty|LFS", file.problem
        )
        is_changed = is_other and size not in ("", str(os.path.getsize(file.path)))
        return not is_other or is_changed or file.is_module

    @property
    def is_unreadable(self) -> bool:
        """Whether it has a damaged binary, or GPU code that is all for another Python or platform."""
        if self.binaries:
            return any(each.problem for each in self.binaries)
        paths = (*filter(built_for_python, self.listing.libraries), *self.for_other_platform)
        others = map(self.site.binary, paths)
        return any(each.needs_cuda or each.needs_torch or each.has_kernels for each in others)

    @cached_property
    def for_other_platform(self) -> dict[str, str]:
        """If it has no binary for this Python: the files that are for another platform, each with that.

        A wheel for any platform may do without them, unless it has a record, as bitsandbytes did before 0.43.
        """
        if self.binaries:
            return {}
        is_asked = self.listing.foreign and (self.has_record or not self.listing.claims_any_platform)
        foreign = (
            path
            for path in (self.listing.foreign if is_asked else ())
            if not self.matches(path, self.record.unused)
        )
        files = (*self.libraries, *foreign)
        return {path: other for path in files if (other := self._other_platform(path))}

    def _other_platform(self, path: str) -> str:
        is_own = path in self.listing.libraries
        return "" if is_own and not path.endswith(".pyd") else other_platform(path, self.site.python)

    @cached_property
    def is_cuda_runtime(self) -> bool:
        """Whether it is one of CUDA's own libraries, which are judged through the packages that load them."""
        wanted = ("nvidia-", "libcu", "cuda-", "cudnn", "nccl", "libnv")
        has_library = any(
            inventory.is_cuda_library(os.path.basename(each)) for each in self.listing.libraries
        )
        return has_library and self.listing.name.startswith(wanted)

    @cached_property
    def _by_name(self) -> dict[str, Binary]:
        sonames = {each.soname: each for each in self.binaries if each.soname}
        return sonames | {spelling(each.name): each for each in self.binaries}

    def closure(self, root: Binary) -> list[Binary]:
        """The file and all of the package's own that it needs. Copies of CUDA's libraries are not its own."""
        if root not in self._closures:
            found = self._closures[root] = [root]
            for each in found:
                names = (name for name in each.needed if not inventory.is_cuda_library(plain_name(name)))
                found += {
                    own: None for name in names if (own := self._by_name.get(name)) and own not in found
                }
        return self._closures[root]

    def borrowed(self, root: Binary) -> list[Binary]:
        """Other distributions' libraries that it needs, less CUDA's own."""
        names = {name for each in self.closure(root) for name in each.needed} - self._by_name.keys()
        others = (name for name in sorted(names) if not inventory.is_cuda_library(name))
        return [self.site.binary(path) for name in others for path in self.site.provider(name)]

    def is_for_gpu(self, root: Binary) -> bool:
        """Also through another distribution's library, as a binding is."""
        files = self.closure(root)
        return (
            any(each.needs_cuda or each.has_kernels or each.needs_torch for each in files)
            or any(each.needs_cuda or each.has_kernels for each in self.borrowed(root))
            or any(map(self._opens_cuda, files))
        )

    @cached_property
    def speaks_of_gpu(self) -> bool:
        fields = re.findall(r"\n(?:Name|Summary|Keywords|Classifier):.*", f"\n{self.listing.header}")
        return bool(_SIGN_OF_GPU.search("".join(fields).lower()))

    def _opens_cuda(self, file: Binary) -> bool:
        """Searching every large library would take too long, and video codecs name the driver's too."""
        if self.speaks_of_gpu:
            return bool(file.opens or file.opens_driver)
        return file.constants_size <= _SMALL and bool(file.opens)

    def has_kernels(self, group: Group) -> bool:
        return any(each.has_kernels for root in group for each in self.closure(root))

    def _pattern(self, file: Binary) -> str:
        """What alternatives share. An `ops.so` for CUDA is one more beside `ops_cu12.so`."""
        path = re.sub(r"\d+(\.\d+)*", "#", self.listing.relative(file.path))
        plain = self._by_name.get(_CUDA_SUFFIX.sub("", file.name))
        return re.sub(r"_cu(da)?#", "", path) if plain and plain.needs_cuda else path

    @cached_property
    def groups(self) -> list[Group]:
        """The files that no other needs, or that the record names."""
        needed = {self._by_name.get(name) for each in self.binaries for name in each.needed}
        sonames = {each.soname for each in needed if each and each.soname}
        groups: dict[str, list[Binary]] = {}
        for each in self.binaries:
            is_needed = each in needed or each.soname in sonames
            is_copied = plain_name(each.name) != each.name or inventory.is_cuda_library(each.name)
            if self.matches(each.path, self.record.main) or not (is_needed or is_copied):
                groups.setdefault(self._pattern(each), []).append(each)
        return [tuple(each) for each in groups.values()]

    @cached_property
    def gpu_groups(self) -> list[Group]:
        return [group for group in self.groups if any(map(self.is_for_gpu, group))]

    @cached_property
    def named_main(self) -> list[Group]:
        return [group for group in self.groups if self.matches(group[0].path, self.record.main)]

    @cached_property
    def main(self) -> list[Group]:
        """The groups that do its work on the GPU. It can do none of that if all of them are broken."""
        unreadable = [group for group in self.groups if all(each.problem for each in group)]
        groups = self._for_installed_frameworks(self.gpu_groups)
        return self.named_main or list(filter(self.has_kernels, groups)) or groups or unreadable

    def _for_installed_frameworks(self, groups: list[Group]) -> list[Group]:
        """Of a package with a back end for each of several frameworks, those that can be in use."""
        needs = {
            group: {name for each in self.closure(group[0]) for name in each.frameworks} for group in groups
        }
        every = set().union(*needs.values())
        present = every & self.site.frameworks.keys()
        if not present or present == every:
            return groups
        return [group for group, names in needs.items() if names and names <= present] or groups

    @cached_property
    def modules(self) -> tuple[str, ...]:
        return self.listing.modules if self.record.modules is None else self.record.modules

    @cached_property
    def used_modules(self) -> tuple[str, ...]:
        """If it is required, and has no trial: what its users import besides."""
        if not self.is_required or self.record.trial or self.record.framework:
            return ()
        return usage.modules(self.listing, self.modules, self.site, _MOST_SOURCES)

    @property
    def _entries(self) -> tuple[str, ...]:
        return (*self.modules, *self.used_modules, *self._also_imported)

    @cached_property
    def imports(self) -> Imports:
        return Imports(self.site.finder, self._entries, self.effort.sources)

    @cached_property
    def all_imports(self) -> Imports:
        """Slow, so only for a package that already shows a fault."""
        if self.effort.sources == _MOST_SOURCES:
            return self.imports
        return Imports(self.site.finder, self._entries, _MOST_SOURCES)

    @cached_property
    def conditional_imports(self) -> Imports:
        return Imports(self.site.finder, self.modules, self.effort.sources, under_if=True)

    def sources(self) -> Iterator[str]:
        """The texts of its first Python files, imported or not."""
        return islice(self.listing.sources(), _MOST_SOURCES)

    @cached_property
    def unbuilt_module(self) -> str:
        """The compiled module that its source names, where it ships CUDA source and nothing compiles that."""
        if self.listing.libraries or not self.listing.has_cuda_source:
            return ""
        named, tops = "", [each.partition(".")[0] for each in self.modules]
        for source in self.sources():
            if _COMPILES.search(source):
                return ""
            found = () if named else _OWN_EXTENSION.findall(source)
            named = next((loaded or taken for loaded, top, taken in found if top in ("", *tops)), named)
        return named

    @cached_property
    def builder_source(self) -> str:
        """The text of the file in which it has torch compile an extension."""
        return next(filter(_BUILDS.search, self.sources()), "")

    def owner_of(self, top: str) -> Listing | None:
        """The distribution of a top-level module that it imports."""
        site = self.site
        if named := site.listings.get(canonical(top)):
            return named
        start = f"{canonical(top)}-"
        alike = (name for name in site.listings if name.startswith(start))
        likely = (site.listings[name] for name in (*alike, *sorted(site.brings(self.listing.name))))
        return next((each for each in likely if top in each.modules), None)

    @cached_property
    def imported_from(self) -> dict[str, list[str]]:
        """The other distributions that it imports, each with those modules."""
        by_top: dict[str, list[str]] = {}
        for module in self.imports.foreign:
            by_top.setdefault(module.partition(".")[0], []).append(module)
        owners = ((self.owner_of(top), modules) for top, modules in by_top.items())
        return {owner.name: modules for owner, modules in owners if owner and owner is not self.listing}

    def imported_by_parts(self, other: "Candidate") -> list[str]:
        """The modules of another that its subpackages import. Slow, so only for one that shows a fault."""
        finder = self.site.finder
        packages = ((top, module) for top in self.modules if (module := finder.find(top)))
        parts = [
            f"{top}.{name}"
            for top, module in packages
            for folder in module.folders
            for name in text_files.names(folder)
            if name.isidentifier() and not NOT_ITS_JOB.search(name)
        ]
        imported = Imports(finder, parts, _MOST_SOURCES).foreign
        return [each for each in imported if each.partition(".")[0] in other.modules]

    @property
    def always_imported(self) -> set[str]:
        """Those of them that it imports without first asking if they are installed."""
        return {name for name, modules in self.imported_from.items() if not self.imports.asks_for(modules)}

    @property
    def is_followed(self) -> bool:
        """Whether it is judged because a required package imports it."""
        return bool(self._also_imported)

    @property
    def is_asked_for(self) -> bool:
        return self.is_required or self.is_followed

    @property
    def is_only_a_dependency(self) -> bool:
        return self.listing.name in self.site.dependencies and not self.is_asked_for

    @property
    def effort(self) -> Effort:
        if self.is_required and not self.has_record:
            return _WITHOUT_A_RECORD
        return _FOR_A_DEPENDENCY if self.is_only_a_dependency else _IN_FULL

    def is_imported(self, group: Group) -> bool:
        return any(stem(each.path) in self.imports.compiled for each in group)

    def is_loaded(self, group: Group) -> bool:
        """Whether it is known to load one of these files."""
        return group in self.named_main or any(self.imports.loads(each.path) for each in group)

    def picks_among(self, group: Group) -> bool:
        """Whether its import builds the name of one of these alternatives, and insists on that file."""
        start = re.split(r"\d", group[0].name)[0]
        if not group[1:] or len(start) <= len("lib") or self.is_only_a_dependency:
            return False
        return self._possible_imports.names_file(start)

    @cached_property
    def _possible_imports(self) -> Imports:
        return Imports(self.site.finder, self.modules, _MOST_SOURCES, under_if=True)

    @cached_property
    def may_be_for_numpy_1(self) -> bool:
        return not re.search(r"^Requires-Dist: numpy[^;\n]*>=2[^;\n]*$", self.listing.header, re.MULTILINE)
