"""Reads and lowers the project's files on demand, and tracks the work budget."""

import re
from collections import Counter
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from gpudoctor.core.units import MIB
from gpudoctor.facts.flow import shared_folders
from gpudoctor.project.flow import lower_cpp, lower_python
from gpudoctor.project.flow import syntax as s
from gpudoctor.project.languages import language_of
from gpudoctor.project.source import Source, Unparsable
from gpudoctor.project.walk import read_source

# A unit of work is one node visited. Parsing takes one for this many bytes.
_BYTES_PER_UNIT = 40
MAX_WORK = 100_000
MAX_WORK_PER_PROGRAM = 40_000
# Past either limit, functions without relevant keywords are skipped.
_THOROUGH_WORK = 20_000
_THOROUGH_WORK_PER_PROGRAM = 3_000
MAX_INDEXED_CPP = 4 * MIB

_CPP_DEFINITION = re.compile(
    rb"\b(?:(?:class|struct|define)\s+(?:[A-Z_]+[ \t]+(?=\w))?(\w++)(?!\s*;)"
    rb"|(\w++)\s*+\((?:[^;{}()]++|\([^;{}()]*+\))*+\)[\w\s]*+(?:[:{]|->))"
)
_ASSIGNED = {
    "python": re.compile(
        rb"^[ \t]*+(?:\w++\.)*+(\w++)(?:[ \t]*:[^=\n]++)?[ \t]*+[-+|&]?=(?!=)", re.MULTILINE
    ),
    "cpp": re.compile(rb"\b(\w++)\s*+(?:[-+|&]?=(?!=)|\+\+|\.store\(|[({](?:true|false|0|nullptr|NULL)[)}])"),
}


class BudgetExceeded(Exception):
    """The analysis has used up its work budget."""


def nearest_first(paths: Iterable[str], to: str) -> list[str]:
    return sorted(paths, key=lambda path: (-shared_folders(path, to), path.count("/"), path))


class Files:
    def __init__(self, root: Path, paths: Iterable[str]) -> None:
        self.root = root
        self.paths = sorted(paths)
        self.work = 0
        self._work_before_program = 0
        self._sources: dict[str, Source] = {}
        self._lowered: dict[str, list[s.Node]] = {}
        self._known = set(self.paths)
        self._named: dict[str, dict[str, list[s.Node]]] = {}
        self._assigned: dict[str, Counter[bytes]] = {}
        self._cpp_names: dict[str, list[str]] | None = None

    def begin_program(self, hops: int) -> bool:
        """Whether budget is left for another program. One more imports away from the keywords gets less."""
        self._work_before_program = self.work
        return self.work < MAX_WORK // (1 + hops)

    @property
    def over_budget(self) -> bool:
        return self.work > min(_THOROUGH_WORK, self._work_before_program + _THOROUGH_WORK_PER_PROGRAM)

    def spend(self, work: int = 1) -> None:
        self.work += work
        if self.work - self._work_before_program > MAX_WORK_PER_PROGRAM:
            raise BudgetExceeded

    def source(self, path: str) -> Source:
        if path not in self._sources:
            try:
                content = read_source(f"{self.root}/{path}") or b""
            except OSError:
                content = b""
            self._sources[path] = Source(path, language_of(path.rpartition("/")[2]) or "python", content)
        return self._sources[path]

    @cached_property
    def python(self) -> list[str]:
        return [path for path in self.paths if path.endswith(".py")]

    @cached_property
    def cpp(self) -> list[str]:
        return [path for path in self.paths if language_of(path.rpartition("/")[2]) == "cpp"]

    @cached_property
    def modules(self) -> dict[str, set[str]]:
        """For the last part of a module's or package's name, the paths without suffix that end in it."""
        modules: dict[str, set[str]] = {}
        for file in self.python:
            path = file.removesuffix(".py")
            while path:
                folder, _, name = path.rpartition("/")
                modules.setdefault(name, set()).add(path)
                path = folder
        return modules

    @cached_property
    def may_choose_start_method(self) -> bool:
        """Whether some file may decide, for functions that it calls, how child processes start."""
        return any(b"set_start_method" in self.source(path).content for path in self.python)

    def module_source(self, path: str) -> Source | None:
        for file in (f"{path}/__init__".lstrip("/"), path):
            if f"{file}.py" in self._known:
                return self.source(f"{file}.py")
        return None

    def statements(self, source: Source) -> list[s.Node]:
        """A file's top level. One that cannot be parsed has none; the scanners say so."""
        if source.path not in self._lowered:
            self.spend(min(len(source.content) // _BYTES_PER_UNIT, MAX_WORK_PER_PROGRAM + 1))
            try:
                is_cpp = source.language == "cpp"
                lowered = lower_cpp.definitions(source) if is_cpp else [lower_python.lower(source.tree)]
            except (Unparsable, RecursionError):
                lowered = []
            self._lowered[source.path] = lowered
        return self._lowered[source.path]

    def named(self, source: Source, name: str) -> list[s.Node]:
        """What a C++ file defines or declares under a name."""
        if source.path not in self._named:
            nodes = self.statements(source)
            index = self._named[source.path] = {}
            for node in nodes:
                index.setdefault(getattr(node, "name", ""), []).append(node)
        return self._named[source.path].get(name, [])

    def headers_of(self, source: Source) -> list[Source]:
        stem = source.path.rpartition(".")[0]
        return [self.source(stem + suffix) for suffix in (".h", ".hpp") if stem + suffix in self._known]

    def is_reassigned(self, name: str, source: Source) -> bool:
        """Whether a variable is set in several places, so that another thread may have changed it."""
        if source.path not in self._assigned:
            self._assigned[source.path] = Counter(_ASSIGNED[source.language].findall(source.content))
        return self._assigned[source.path][name.encode(errors="surrogateescape")] > 1

    def defining(self, name: str, near: Source) -> list[Source]:
        """The C++ files that seem to define a name. The index covers the files nearest the first lookup."""
        if self._cpp_names is None:
            self._cpp_names, size = {}, 0
            for path in nearest_first(self.cpp, near.path):
                if size > MAX_INDEXED_CPP:
                    break
                content = self.source(path).content
                size += len(content)
                for defined in {kind or function for kind, function in _CPP_DEFINITION.findall(content)}:
                    self._cpp_names.setdefault(defined.decode(), []).append(path)
        paths = [path for path in self._cpp_names.get(name, ()) if path != near.path]
        return [near, *map(self.source, nearest_first(paths, near.path))]
