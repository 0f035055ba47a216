"""Names that a file uses without their header, where no other header brings it any more.

Each source is followed through the project's own headers up to the first such name. The preprocessor then
says what the library headers seen until there bring. It is given only their names, and none of the project.
"""

import re
import string
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from gpudoctor.core.units import Version
from gpudoctor.data import table
from gpudoctor.facts.build_context import COMPILED
from gpudoctor.facts.compilation import CompileError
from gpudoctor.facts.guards import GuardContext
from gpudoctor.facts.ports import LostInclude
from gpudoctor.project.c_files import CFiles, Included
from gpudoctor.project.guards import guard_at
from gpudoctor.project.ports.names import is_definition
from gpudoctor.project.ports.patterns import without_strings
from gpudoctor.project.ports.preamble import Preamble
from gpudoctor.project.ports.reach import Reach
from gpudoctor.project.source import Source, Unparsable
from gpudoctor.system.children import Deadline, run_command
from gpudoctor.system.text_files import read
from gpudoctor.system.threads import parallel_map

MAX_QUESTIONS = 12
MAX_SOURCES = 500
_SEARCHES = [re.compile(each) for each in (rb"_(?:t|MAX|MIN|EPSILON)\b", rb"std::\w+", rb"thrust::\w+")]
_IN_NAMES = frozenset(f"{string.ascii_letters}{string.digits}_:".encode())
_LONGEST_START = 20
# These bring most of the standard library, and are slow to preprocess.
_BRING_STANDARD = ("torch/", "ATen/", "c10/", "THC/", "TH/", "pybind11/")
_HEADER_NAME = re.compile(r"\w[\w/+-]*(?:\.\w+)?", re.ASCII)


class _Name(NamedTuple):
    offset: int
    text: str
    header: str


class _Question(NamedTuple):
    is_cuda: bool
    headers: tuple[str, ...]


@lru_cache(1024)
def _header_of(name: str) -> str | None:
    scope, _, word = name.rpartition("::")
    rows: dict[str, str] = table("lost_includes").get(scope or "plain") or {}
    return next((header for header, names in rows.items() if re.fullmatch(names, word)), None)


def _names(code: bytes) -> Iterator[_Name]:
    """Each search begins with a literal, so a plain name is found by its ending."""
    for search in _SEARCHES:
        for found in search.finditer(code):
            start = found.start()
            while start and code[start - 1] in _IN_NAMES and found.start() - start < _LONGEST_START:
                start -= 1
            if header := _header_of(text := code[start : found.end()].decode()):
                yield _Name(start, text, header)


def _first_names(source: Source, now: GuardContext) -> tuple[list[_Name], set[str]]:
    """The first name that needs each header, and the names that the file defines."""
    first: dict[str, _Name] = {}
    defined = set()
    code = without_strings(source.code)
    for name in _names(code):
        if name.header in first:
            continue
        if "::" not in name.text and is_definition(code, name.offset, name.offset + len(name.text)):
            defined.add(name.text)
        elif now.reaches_by_default(guard_at(source, name.offset)):
            first[name.header] = name
    return list(first.values()), defined


def _spellings(header: str) -> set[str]:
    """`cstdint` and `stdint.h` serve for each other."""
    return {header, f"c{header.removesuffix('.h')}", f"{header.removeprefix('c')}.h"}


class _Suspects:
    def __init__(self, files: CFiles, now: GuardContext) -> None:
        self._files, self._now = files, now
        self._steps: dict[str, list[_Name | Included]] = {}
        self.defined: set[str] = set()
        self.found: dict[_Question, dict[tuple[str, _Name], None]] = {}

    def _steps_in(self, path: str) -> Iterator[_Name | Included]:
        if path not in self._steps:
            names, defined = _first_names(self._files.read(path), self._now)
            self.defined |= defined
            self._steps[path] = sorted([*names, *self._files.includes(path)], key=lambda each: each.offset)
        return iter(self._steps[path])

    def follow(self, unit: str) -> None:
        headers: dict[str, None] = {}
        seen, stack = {unit}, [(unit, self._steps_in(unit))]
        has_standard = False
        while stack:
            path, steps = stack[-1]
            if (step := next(steps, None)) is None:
                stack.pop()
            elif isinstance(step, _Name):
                is_there = not _spellings(step.header).isdisjoint(headers)
                if not is_there and (step.header.startswith("thrust/") or not has_standard):
                    question = _Question(unit.endswith(".cu"), tuple(headers))
                    self.found.setdefault(question, {})[path, step] = None
            elif new := [each for each in step.paths if each not in seen]:
                seen.update(new)
                stack += [(each, self._steps_in(each)) for each in new]
            elif not step.paths:
                headers[step.name] = None
                has_standard |= step.name.startswith(_BRING_STANDARD)


class Preprocessor(NamedTuple):
    """The host compiler, which for CUDA is told what nvcc would tell it. That takes half of nvcc's time."""

    command: Sequence[str]
    cuda: Version
    deadline: Deadline

    def text_of(self, question: _Question) -> str | None:
        """None if a header is not found, or the preprocessor fails."""
        if not all(_HEADER_NAME.fullmatch(name) for name in question.headers):
            return None
        with tempfile.TemporaryDirectory(prefix="gpudoctor-", ignore_cleanup_errors=True) as folder:
            Path(folder, "in.cpp").write_text("".join(f"#include <{each}>\n" for each in question.headers))
            argv = [*self.command, "-E", "-dD", "in.cpp", "-o", "out"]
            if question.is_cuda:
                parts = zip(("MAJOR", "MINOR", "BUILD"), (*self.cuda, 0, 0), strict=False)
                argv += [f"-D__CUDACC_VER_{name}__={number}" for name, number in parts]
                argv += [
                    "-D__CUDACC__",
                    "-D__NVCC__",
                    "-D__CUDA_ARCH_LIST__=750",
                    "-include",
                    "cuda_runtime.h",
                ]
            outcome = run_command(argv, self.deadline, env={"TMPDIR": folder}, cwd=Path(folder))
            return None if outcome.problem else read(Path(folder, "out"))


def _is_declared(name: _Name, text: str) -> bool:
    if name.header.startswith("thrust/"):
        return f'/{name.header}"' in text
    word = name.text.rpartition("::")[2]
    return re.search(rf"{word}\b(?<!\w{word})", text) is not None


def _ask(suspects: _Suspects, preprocessor: Preprocessor, jobs: int) -> Iterator[tuple[str, _Name]]:
    """Short lists of headers are asked about first: what they bring, longer ones bring too."""
    brought: dict[str, list[_Question]] = {}

    def is_open(question: _Question, name: _Name) -> bool:
        return name.text not in suspects.defined and not any(
            known.is_cuda <= question.is_cuda and set(known.headers) <= set(question.headers)
            for known in brought.get(name.text, ())
        )

    waiting = sorted(suspects.found, key=lambda question: len(question.headers))
    every = {name.text: name for found in suspects.found.values() for _, name in found}
    open_ones = (each for each in waiting if any(is_open(each, name) for _, name in suspects.found[each]))
    asked = islice(open_ones, MAX_QUESTIONS)
    while texts := parallel_map(preprocessor.text_of, list(islice(asked, jobs))):
        for question, text in texts.items():
            declared = {each for each, name in every.items() if text and _is_declared(name, text)}
            for each in declared:
                brought.setdefault(each, []).append(question)
            yield from (each for each in suspects.found[question] if text and is_open(question, each[1]))


def _named_in(error: CompileError, files: CFiles) -> Iterator[tuple[str, _Name]]:
    """The name on an error's line that the compiler does not know, if `explain` blames a lost include."""
    if error.causes and error.causes[0].id == "std-header-not-included" and error.path in files.paths:
        source, words = files.read(error.path), set(re.findall(r"\w+", error.message))
        for name in _names(without_strings(source.code)):
            if source.line_of(name.offset) == error.line and name.text.rpartition("::")[2] in words:
                yield error.path, name


def lost_includes(
    files: CFiles, now: GuardContext, preprocessor: Preprocessor, jobs: int, errors: Sequence[CompileError]
) -> Iterator[LostInclude]:
    suspects, reach = _Suspects(files, now), Reach(files)
    units = [path for path in files.paths if path.endswith(COMPILED) and not path.endswith(".c")]
    for unit in sorted(units, key=lambda path: not path.endswith(".cu"))[:MAX_SOURCES]:
        with suppress(Unparsable):
            suspects.follow(unit)
    lost = [
        *_ask(suspects, preprocessor, jobs),
        *(each for error in errors for each in _named_in(error, files)),
    ]
    first = {(path, name.header): (path, name) for path, name in sorted(lost, reverse=True)}
    for path, name in sorted(first.values()):
        source = files.read(path)
        if edits := Preamble(source, [name.offset], {}).includes([name.header]):
            at = source.span(name.offset, name.offset + len(name.text))
            yield LostInclude(at, name.header, tuple(edits), reach.doubt(source, name.offset))


def asks_for_cxx20(files: CFiles) -> bool:
    return any(re.search(rb"(?:\+\+|_STANDARD\s+|_std_)2[0-9a-c]", code) for code in Reach(files).build_files)
