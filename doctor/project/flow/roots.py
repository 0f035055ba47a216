"""Chooses the entry files: those that, with their imports, have all the keywords of a problem."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from gpudoctor.facts.flow import Mention, Subject
from gpudoctor.project.flow.files import Files

_MAX_HOPS = 3
# C++ needs no include to call into another file, so in a project this small every start is tried.
_FEW_CPP_FILES = 40
_PYTHON_IMPORTS = (re.compile(rb"import (\([^)]*|.*)"), re.compile(rb"from ([\w.]+) import"))
_CPP_INCLUDE = re.compile(rb"include\s*[\"<](?:[^\">\n]*/)?(\w+)")
_WORD = re.compile(rb"\w+")

Patterns = tuple[bytes, ...]
"""Regular expressions that each begin with a literal, since those are searched for quickly."""

_PYTHON_THREADS = (
    rb"Thread(?:\b|Pool)", rb"threading\.Timer", rb"_thread\b", rb"dummy", rb"run_in_",
    rb"rospy\.", rb"Flask\(", rb"uvicorn", rb"waitress", rb"Threading", rb"joblib",
)  # fmt: skip
_FORKS = (rb"multiprocess", rb"fork\(", rb"ProcessPool")
_MAIN = re.compile(rb"main\s*\(")


class _Topic(NamedTuple):
    subject: Subject
    python: Patterns | None
    """Patterns that some file must also match; None if the topic does not apply to Python."""
    cpp: tuple[Subject, ...] | None
    """The same, as the subjects that the scan noted."""
    entry_words: bytes
    """Keywords of the functions in which the problem can start."""
    relevant: bytes
    """Keywords of the other functions that are relevant to the problem."""


_STARTS_THREAD = rb"[tT]hread|[pP]ool\b|[eE]xecutor|async|def run\b|rospy|omp parallel|submit|\.start\("
_STARTS_PROCESS = rb"Process|Pool\b|fork|DataLoader|\.start\("
_ON_GPU = rb"cuda|CUDA|cupy|\bcp\.|\.to\(|[dD]evice|start_method|<<<"
_USES_CAFFE = rb"affe|[fF]orward|set_mode|[dD]evice|predict|[sS]olve"
# In order of priority, in case the budget runs out.
_TOPICS = (
    _Topic("caffe", _PYTHON_THREADS, ("threads",), _STARTS_THREAD, _USES_CAFFE),
    _Topic("onnxruntime", (), None, rb"rovider|InferenceSession", rb"[tT]hread|_options|preload"),
    _Topic("visible devices", (), (), rb"CUDA_VISIBLE_DEVICES", _ON_GPU + rb"|subprocess|Process"),
    _Topic("device", _PYTHON_THREADS, ("threads",), _STARTS_THREAD, _ON_GPU),
    _Topic("cuda", _FORKS, ("fork",), _STARTS_PROCESS, _ON_GPU),
    _Topic("dataset", (rb"num_workers",), None, _STARTS_PROCESS, _ON_GPU),
)


@dataclass
class Root:
    path: str
    hops: int
    """The number of imports between this file and the files with the keywords."""
    topics: list[_Topic] = field(default_factory=list)

    @property
    def entry_words(self) -> re.Pattern[bytes]:
        return re.compile(b"|".join(topic.entry_words for topic in self.topics))

    @property
    def relevant(self) -> re.Pattern[bytes]:
        patterns = (words for topic in self.topics for words in (topic.entry_words, topic.relevant))
        return re.compile(b"|".join(patterns))


def _stem(path: str) -> bytes:
    name = path.removesuffix("/__init__.py").rpartition("/")[2]
    return name.partition(".")[0].encode(errors="surrogateescape")


class _Graph:
    """The files of one language, and who imports whom, going by the last part of each name."""

    def __init__(self, files: Files, paths: list[str]) -> None:
        self.files, self.paths = files, paths
        self._holding: dict[Patterns, dict[str, int]] = {}

    @cached_property
    def _contents(self) -> list[tuple[str, bytes]]:
        return [(path, self.files.source(path).content) for path in self.paths]

    @cached_property
    def _importers(self) -> dict[bytes, list[str]]:
        importers = defaultdict(list)
        for path in self.paths:
            source = self.files.source(path)
            if source.language == "cpp":
                names = _CPP_INCLUDE.findall(source.content)
            else:
                lines = [line for pattern in _PYTHON_IMPORTS for line in pattern.findall(source.content)]
                names = _WORD.findall(b" ".join(lines))
            for name in set(names):
                importers[name].append(path)
        return importers

    def reaching(self, paths: list[str]) -> dict[str, int]:
        """These files and those that import them, with the number of imports between."""
        distances = dict.fromkeys(paths, 0)
        for hops in range(1, _MAX_HOPS + 1):
            stems = dict.fromkeys(map(_stem, paths))
            importers = (path for stem in stems for path in self._importers.get(stem, ()))
            paths = [path for path in importers if path not in distances]
            distances.update(dict.fromkeys(paths, hops))
        return distances

    def reaching_words(self, patterns: Patterns) -> dict[str, int]:
        if patterns not in self._holding:
            found: set[str] = set()
            for search in (re.compile(pattern).search for pattern in patterns):
                found |= {path for path, content in self._contents if path not in found and search(content)}
            self._holding[patterns] = self.reaching([path for path in self.paths if path in found])
        return self._holding[patterns]

    def python_roots(self, paths: list[str], patterns: Patterns) -> Iterator[tuple[str, int]]:
        second = self.reaching_words(patterns) if patterns else None
        if second == {}:
            return
        for path, hops in self.reaching(paths).items():
            if second is None or path in second:
                yield path, hops + (second[path] if second else 0)

    def cpp_roots(self, paths: list[str], others: list[str] | None) -> Iterator[tuple[str, int]]:
        """Headers are included everywhere, so an entry file must itself be in `others`, or have `main`."""
        second = dict.fromkeys(paths, 0) if others is None else self.reaching(others)
        first = self.reaching(paths) if second else {}
        if second and len(self.paths) <= _FEW_CPP_FILES:
            first, second = ({**dict.fromkeys(self.paths, 1), **each} for each in (first, second))
        for path, hops in first.items():
            if path in second and (second[path] == 0 or _MAIN.search(self.files.source(path).content)):
                yield path, hops + second[path]


def roots(files: Files, mentions: list[Mention]) -> list[Root]:
    """The files to start from, the likeliest first."""
    if not mentions:
        return []
    in_cpp = set(files.cpp)
    scripts = sorted({each.at.path for each in mentions} - in_cpp - set(files.python))
    python, cpp = _Graph(files, files.python + scripts), _Graph(files, files.cpp)
    ranked = []
    for rank, topic in enumerate(_TOPICS):
        paths = [each.at.path for each in mentions if each.subject == topic.subject]
        if topic.python is not None and (ours := [path for path in paths if path not in in_cpp]):
            ranked += [(hops, rank, path) for path, hops in python.python_roots(ours, topic.python)]
        if topic.cpp is not None and (ours := [path for path in paths if path in in_cpp]):
            others = [each.at.path for each in mentions if each.subject in topic.cpp] if topic.cpp else None
            ranked += [(hops, rank, path) for path, hops in cpp.cpp_roots(ours, others)]
    chosen: dict[str, Root] = {}
    for hops, rank, path in sorted(ranked):
        chosen.setdefault(path, Root(path, hops)).topics.append(_TOPICS[rank])
    return list(chosen.values())
