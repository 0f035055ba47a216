"""Finds the first error in a compiler's output, and the line of the project that leads to it."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from gpudoctor.core.findings import Location
from gpudoctor.project.compiling.command_line import STEM

_LONGEST_LINE, _LINES_KEPT = 2000, 12
_AT_A_LINE = re.compile(
    r"(?P<path>\S.*?)(?::(?P<line>[0-9]{1,9})(?::[0-9]+)?|\((?P<other>[0-9]{1,9})\)): "
    r"(?:fatal |catastrophic |internal )?[eE]rror(?: #\S+)?: (?P<message>.*)"
)
_IN_PTX = re.compile(r"ptxas (?P<path>\S+), line (?P<line>[0-9]{1,9}); (?:error|fatal) *: (?P<message>.*)")
_ELSEWHERE = re.compile(r"(?P<tool>[^\s:]+):? (?:fatal error|error|fatal) *: (?P<message>.*)")
_OF_FLAGS = re.compile(r"(?i)option|argument|command.line|unsupported gpu|bad value|is not defined for")
_INCLUDED_FROM = re.compile(r"(?:In file included| +) from (.+?):([0-9]{1,9})(?::[0-9]+)?[,:]")
_REQUIRED_FROM = re.compile(r"(\S.*?):([0-9]{1,9}):[0-9]+: +(?:required |recursively |in )")
_NOTE = re.compile(r"(\S.*?):([0-9]{1,9}):[0-9]+: note: (?:in |expanded from)")
_INSTANTIATED = re.compile(r" at line ([0-9]{1,9})(?: of (.+))?\Z")
_LINE_MARK = re.compile(r'# ([0-9]+) "(.*)"( [12])?')

Place = tuple[str, int]


class Diagnostic(NamedTuple):
    message: str
    log: str
    place: Location | None
    within: str = ""
    is_of_flags: bool = False


def _kept_lines(path: Path) -> Iterator[str]:
    try:
        with path.open(encoding="utf-8", errors="surrogateescape") as file:
            yield from file
    except OSError:
        return


def _including(scratch: Path, header: str) -> list[Place]:
    """The #include lines that lead to a header, innermost first, from nvcc's preprocessed files."""
    for file in sorted(scratch.glob("*.ii")):
        stack: list[Place] = []
        path, line = "", 0
        for text in _kept_lines(file):
            if not (mark := _LINE_MARK.match(text)):
                line += 1
                continue
            if mark[3] == " 1":
                stack.append((path, line))
            elif mark[3]:
                del stack[-1:]
            path, line = mark[2], int(mark[1])
            if path == header:
                return stack[::-1]
    return []


def _behind_ptx(file: Path, line: int) -> list[Place]:
    """The source lines before an instruction, the nearest first. An inlined call's caller is among them."""
    files, places = {}, []
    for number, text in enumerate(_kept_lines(file), 1):
        if named := re.match(r'\s*\.file\s+([0-9]+) "(.*?)"', text):
            files[named[1]] = named[2]
        elif number < line and text.lstrip().startswith(".loc"):
            places += re.findall(r"(?:\.loc|inlined_at)\s+([0-9]+) ([0-9]+)", text)[::-1]
    return [(files.get(index, ""), int(at)) for index, at in reversed(places) if int(at)]


def _leading_to(lines: list[str], index: int, path: str, scratch: Path) -> Iterator[Place]:
    """The places that the compiler names around an error, innermost first."""
    for text in lines[index + 1 :]:
        if _AT_A_LINE.match(text) or ": warning" in text:
            break
        if note := _NOTE.match(text):
            yield note[1], int(note[2])
        elif at := _INSTANTIATED.search(text):
            yield at[2] or path, int(at[1])
    required: list[Place] = []
    included: list[Place] = []
    for text in lines[:index]:
        if text.startswith("In file included") or ": warning" in text:
            required, included = [], included if ": warning" in text else []
        for pattern, found in ((_REQUIRED_FROM, required), (_INCLUDED_FROM, included)):
            found += [(match[1], int(match[2]))] if (match := pattern.match(text)) else []
    yield from required
    yield from _including(scratch, path) or included


def _first_in_project(places: Iterable[Place], scratch: Path, root: str) -> Location | None:
    for path, line in places:
        real = os.path.realpath(scratch / path.replace("\0", ""))
        inner = real.removeprefix(os.path.join(root, ""))
        if (
            inner != real
            and not re.search(rf"(?:site|dist)-packages/|{STEM}", inner)
            and os.path.isfile(real)
        ):
            return Location(inner, max(line, 1))
    return None


def first_error(output: str, scratch: Path, root: str) -> Diagnostic | None:
    # An instantiation's place comes after its arguments, at the end of what may be a very long line.
    cut = (
        each if len(each) <= _LONGEST_LINE else f"{each[:1500]}…{each[-499:]}" for each in output.split("\n")
    )
    lines = [each.rstrip("\r") for each in cut]
    for index, text in enumerate(lines):
        log = "\n".join(lines[index : index + _LINES_KEPT])
        if match := _IN_PTX.match(text):
            places = _behind_ptx(scratch / match["path"], int(match["line"]))
            return Diagnostic(match["message"], log, _first_in_project(places, scratch, root))
        if match := _AT_A_LINE.match(text):
            path, line = match["path"], int(match["line"] or match["other"])
            if place := _first_in_project([(path, line)], scratch, root):
                return Diagnostic(match["message"], log, place)
            place = _first_in_project(_leading_to(lines, index, path, scratch), scratch, root)
            if os.path.basename(path) in (STEM + suffix for suffix in (".c", ".cpp", ".cu")):
                return Diagnostic(match["message"], log, None, is_of_flags=True)
            return Diagnostic(match["message"], log, place, f"{os.path.normpath(path)}:{line}")
        if match := _ELSEWHERE.match(text):
            return Diagnostic(match["message"], log, None, is_of_flags=bool(_OF_FLAGS.search(text)))
    return None
