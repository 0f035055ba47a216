"""Which files each distribution installed: by its RECORD, by conda's list, or by its folders."""

import csv
import os
import posixpath
import re
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

import msgspec

from gpudoctor.core.specifiers import canonical
from gpudoctor.core.units import KIB
from gpudoctor.data import table
from gpudoctor.facts.python import Distribution, PythonEnvironment
from gpudoctor.packages import installed
from gpudoctor.packages.platforms import LINUX, Platform, platform_of
from gpudoctor.system import text_files

FOLDERS_WALKED = 2000
"""For a distribution that does not list its files, such as an editable one."""
NOT_ITS_JOB = re.compile(r"(?:^|/)(?:_?test\w*|examples?|samples|benchmarks?|docs?|scripts|setup|conftest)\b")
"""Files and folders that a package ships, and that its users do without."""
_EDITABLE_ROWS = 16 * KIB
"""An editable install's RECORD lists little but its metadata."""
_SAMPLED, _FEWEST_USES = 40, 4
_PACKAGE_FOLDER = re.compile(r"[\w/]+")
_REQUIRES = re.compile(r"\nRequires-Dist: *(([\w.-]+) *(?:\[([^\]\n]*)\])?.*)")
_NOT_THE_PACKAGE = {"test", "tests", "example", "examples", "benchmark", "benchmarks", "docs", "build"}


class _CondaPackage(msgspec.Struct):
    files: list[str] = []


class Listing:
    """`libraries` maps the path of each shared object to its recorded size, where there is one."""

    def __init__(self, distribution: Distribution, python: PythonEnvironment) -> None:
        self.distribution, self.name, self._python = distribution, distribution.name, python
        self.libraries: dict[str, str] = {}
        self.foreign: list[str] = []
        """If it has no libraries: those that it has for another operating system."""
        self.folders: dict[str, str] = {}
        """Where no list of files tells: the folder or file of each top-level module."""
        self.record_is_damaged = self.has_cuda_source = False
        self.is_from_source = False
        """True for what came from a folder, a repository or a file, and from no index."""

    def __str__(self) -> str:
        return str(self.distribution)

    def relative(self, path: str) -> str:
        """The path as it would be below site-packages, also for an editable install."""
        for name, folder in self.folders.items():
            if path.startswith(f"{folder}/"):
                return name + path.removeprefix(folder)
        return path.removeprefix(f"{self.distribution.location}/")

    def rows(self) -> str:
        """The RECORD. It is read again on each use, since all of them together take many megabytes."""
        return text_files.read(f"{self.distribution.info}/RECORD").removeprefix("\ufeff")

    def _metadata(self) -> str:
        info = self.distribution.info
        return text_files.read(f"{info}/METADATA") or text_files.read(f"{info}/PKG-INFO") if info else ""

    @cached_property
    def header(self) -> str:
        """The fields of its METADATA."""
        return self._metadata().partition("\n\n")[0]

    def entry_points(self) -> str:
        return text_files.read(f"{self.distribution.info}/entry_points.txt")

    def readme(self) -> str:
        return self._metadata().partition("\n\n")[2]

    @cached_property
    def requirements(self) -> list[tuple[str, str, str]]:
        """Each one's whole text, its name and its extras."""
        return _REQUIRES.findall(self.header)

    def source_paths(self) -> list[str]:
        return re.findall(r"^([^,\n]+\.py),", self.rows(), re.MULTILINE)

    def sources(self, most: int = 0) -> Iterator[str]:
        """The text of each Python file that its RECORD lists, or of about `most`, evenly spread."""
        paths = self.source_paths()
        for path in paths[:: max(1, len(paths) // most) if most else 1]:
            yield text_files.read(f"{self.distribution.location}/{path}")

    def is_written_in(self, module: str) -> bool:
        """Whether a third of its files import it, as those of a library of Triton kernels do."""
        uses = [bool(re.search(rf"(?m)^(?:import|from) {module}\b", each)) for each in self.sources(_SAMPLED)]
        return sum(uses) >= _FEWEST_USES and 3 * sum(uses) >= len(uses)

    @property
    def is_mostly_kernels(self) -> bool:
        """Whether it has a .cu file for every ten .py files, so that its kernels are no mere option."""
        rows = self.rows()
        return rows.count(".cu,") * 10 >= rows.count(".py,")

    @property
    def is_published(self) -> bool:
        """Whether its makers built the wheel. One that pip builds from source is not tagged manylinux."""
        if platform_of(self._python) is not LINUX:
            return not self.is_from_source
        return "manylinux" in text_files.read(f"{self.distribution.info}/WHEEL")

    @property
    def claims_any_platform(self) -> bool:
        return "-any" in text_files.read(f"{self.distribution.info}/WHEEL")

    @property
    def is_placeholder(self) -> bool:
        """Whether it only holds a name on PyPI, for a package that is on another index."""
        return self.distribution.version == "0.0.0" and not self.is_from_source and not self.modules

    @property
    def is_namesake(self) -> bool:
        """Whether it is an unrelated project, with the name by which a GPU project is known."""
        known = table("namesakes").get(self.name)
        return bool(known and re.search(rf"\nSummary: .*{known['says']}", self.header))

    @cached_property
    def has_cuda_setup(self) -> bool:
        """For an editable install: whether the setup.py beside it builds an extension for CUDA."""
        roots = {f"{folder}/{up}" for folder in self.folders.values() for up in ("..", "../..")}
        return any("CUDAExtension" in text_files.read(f"{root}/setup.py") for root in roots)

    @cached_property
    def modules(self) -> tuple[str, ...]:
        """What a user imports: its outermost packages, those that are named like it if there are any."""
        plain = self.name.replace("-", "_")
        if os.path.isfile(f"{self.distribution.location}/{plain}/__init__.py"):
            return (plain,)
        found = list(self.folders) or self._outermost()
        found = [each for each in found if each not in _NOT_THE_PACKAGE]
        alike = [each for each in found if plain.startswith(each.lower().replace(".", "_"))]
        holders = [
            each
            for each in found
            if any(f"/{each.replace('.', '/')}{end}" in path for path in self.libraries for end in "/.")
        ]
        return tuple(alike or holders or found)[:3]

    def _outermost(self) -> list[str]:
        location, rows = self.distribution.location, "\n" + self.rows()
        inner = [
            each.removeprefix(location)[1:].replace(os.sep, "/") + "/"
            for each in self._python.path
            if location + os.sep in each
        ]
        names = set()
        starts = (each[each.rfind("\n") + 1 :] for each in rows.split("/__init__.py,")[:-1])
        for path in filter(_PACKAGE_FOLDER.fullmatch, starts):
            path = next((path.removeprefix(each) for each in inner if path.startswith(each)), path)
            names.add(path.replace("/", "."))
        names.discard("nvidia")  # Some of NVIDIA's wheels share an empty one.
        depth = min((each.count(".") for each in names), default=0)
        single = (
            []
            if names
            else re.findall(
                r"\n([A-Za-z]\w*)(?:\.py|(?:\.cpython-[\w-]+|\.abi3)\.so|(?:\.cp[\w-]+)?\.pyd),", rows
            )
        )
        return sorted({*single, *(each for each in names if each.count(".") == depth)})


def _libraries_in(rows: str, location: str, ending: re.Pattern[str]) -> Iterator[tuple[str, str]]:
    """Below `location`, paths keep the `/` that RECORD has on every system."""
    for match in ending.finditer(rows):
        end = rows.find("\n", match.end())
        line = rows[rows.rfind("\n", 0, match.start()) + 1 : None if end < 0 else end]
        try:
            row = next(csv.reader([line]))
        except csv.Error:
            continue
        if len(row) >= 3 and "\0" not in row[0] and ending.search(f"{row[0]},"):
            path = posixpath.normpath(row[0])
            yield (
                os.path.normpath(os.path.join(location, path))
                if path.startswith(("..", "/"))
                else f"{location}/{path}",
                row[2],
            )


def libraries_below(top: str, platform: Platform) -> Iterator[str]:
    if platform.library.search(top):
        yield top
    for folder, inner, names in islice(os.walk(top), FOLDERS_WALKED):
        inner[:] = sorted(each for each in inner if not each.startswith((".", "__pycache__")))
        below = top + folder.removeprefix(top).replace(os.sep, "/")
        yield from (f"{below}/{name}" for name in sorted(names) if platform.library.search(name))


def _places(listing: Listing, python: PythonEnvironment, rows: str) -> Iterator[tuple[str, str]]:
    """Each top-level module and where it lies, from what an editable install or an egg leaves."""
    distribution = listing.distribution
    roots = [distribution.location]
    for name in re.findall(r"^([^,/\n]+(?:\.pth|_finder\.py)),", rows, re.MULTILINE):
        text = text_files.read(f"{distribution.location}/{name}")
        yield from installed.mapped_by_finder(text)
        roots += [line for line in text.splitlines() if line in python.path]
    tops = text_files.read(f"{distribution.info}/top_level.txt").split()
    for root in roots:
        for top in tops or [listing.name.replace("-", "_")]:
            if os.path.isdir(f"{root}/{top}"):
                yield top, f"{root}/{top}"
            else:
                files = (name for name in text_files.names(root) if name.startswith(f"{top}."))
                yield from (
                    (top, f"{root}/{name}")
                    for name in files
                    if name.endswith(platform_of(python).module_ending)
                )


def _of_python(distribution: Distribution, python: PythonEnvironment) -> Listing:
    listing, platform = Listing(distribution, python), platform_of(python)
    rows = listing.rows()
    is_wheel = distribution.info.endswith(".dist-info") and distribution.installer in ("pip", "uv")
    is_listed = "," in rows and "\0" not in rows
    listing.record_is_damaged = is_wheel and not is_listed
    listing.has_cuda_source = ".cu," in rows
    origin = text_files.read(f"{distribution.info}/direct_url.json")
    listing.is_from_source = not is_listed or bool(origin)
    listing.libraries = dict(_libraries_in(rows, distribution.location, platform.library_row))
    if distribution.installer == "conda":  # It may split a wheel, whose RECORD still lists every part.
        listing.libraries = {path: size for path, size in listing.libraries.items() if os.path.lexists(path)}
    if not is_listed or re.search(r'"editable": *true', origin) or "__editable__" in rows[:_EDITABLE_ROWS]:
        listing.folders = dict(reversed(list(_places(listing, python, rows))))
        for folder in listing.folders.values():
            listing.libraries |= dict.fromkeys(libraries_below(folder, platform), "")
    if not listing.libraries:
        listing.foreign = [
            path for path, _ in _libraries_in(rows, distribution.location, platform.foreign_row)
        ]
    return listing


def _of_conda(python: PythonEnvironment, known: set[str]) -> Iterator[Listing]:
    """The builds for CUDA that are no Python package, as libxgboost is. Their build string says so."""
    for name, version, build in installed.conda_packages(python.prefix):
        if re.search("cuda|gpu", build) and canonical(name) not in known:
            listing = Listing(
                Distribution(canonical(name), version, python.prefix, installer="conda"), python
            )
            try:
                text = text_files.read(f"{python.prefix}/conda-meta/{name}-{version}-{build}")
                files = msgspec.json.decode(text, type=_CondaPackage).files
            except msgspec.DecodeError:
                continue
            paths = (f"{python.prefix}/{each}" for each in files if platform_of(python).library.search(each))
            if not any("/site-packages/" in each for each in files):
                listing.libraries = {path: "" for path in paths if not os.path.islink(path)}
                yield listing


def _unclaimed(python: PythonEnvironment, claimed: set[str], known: set[str]) -> Iterator[Listing]:
    """Compiled modules on the import path that no distribution lists, as a build in place leaves them."""
    ending = platform_of(python).module_ending
    for entry in python.path:
        for name in text_files.names(entry):
            path = f"{entry}/{name}"
            if canonical(name) in known:
                continue
            if name.endswith(ending):
                files = [path]
            elif name.isidentifier() and "__init__.py" in (inner := text_files.names(path)):
                files = [f"{path}/{each}" for each in inner if each.endswith(ending)]
            else:
                continue
            if files and claimed.isdisjoint(files):
                module = name.partition(".")[0]
                listing = Listing(Distribution(canonical(module), "", entry), python)
                listing.libraries, listing.folders = dict.fromkeys(files, ""), {module: path}
                yield listing


def listings(python: PythonEnvironment) -> dict[str, Listing]:
    """By name. Of two with one name, it is the one that comes first on the import path."""
    found: dict[str, Listing] = {}
    claimed: set[str] = set()
    for each in installed.on_path(python.path, installed.conda_packages(python.prefix)):
        listing = _of_python(each, python)
        claimed |= listing.libraries.keys()
        found.setdefault(each.name, listing)
    for listing in (*_of_conda(python, set(found)), *_unclaimed(python, claimed, set(found))):
        found.setdefault(listing.name, listing)
    return found
