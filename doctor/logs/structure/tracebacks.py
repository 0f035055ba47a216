"""Reads Python's tracebacks: plain, chained, from several ranks, and as IPython and pytest print them."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gpudoctor.logs.excerpts import Line

_FRAMES = (
    re.compile(r"""File ["']?([^"'\n]{1,400}?)["']?, line (\d{1,9})(?:,? in (\S+))?"""),
    re.compile(r"^ *+(?:File )?(\S{1,400}\.pyx?):(\d{1,9})(?:[,:] in ([\w.<>]+)|$)"),
    re.compile(r"^ *+(\S{1,400}\.pyx?)() in ([\w.<>]+)"),
)
_RAISED = re.compile(
    r"(?<![\w.])([A-Za-z_][\w.]{5,150}+)(?:(?<=Error)|(?<=Exception)|(?<=Failed)|(?<=StopIteration))(?::|$)"
)
# Programs also print an exception's message without its type.
_BARE = re.compile(
    r"(?=No module named |cannot import name |DLL load failed|module '[\w.]+' has no attribute|"
    r"name '?\w+' is not defined)"
)
_SOURCE = re.compile(r"\b(?:raise|except|class|import) $|^ *+(?:except|raise) ")
_ENDS_A_MESSAGE = re.compile(r"Traceback \(most|During handling of|The above exception")
_INSTALLED = re.compile(r"(?:site|dist)-packages[/\\]++(\w+)")
_MESSAGE_LINES = 6
_MOST_FRAMES = 200


class Frame(NamedTuple):
    path: str
    line: int
    function: str

    @property
    def module(self) -> str:
        return module_of(self.path)


class Raised(NamedTuple):
    """An exception. `frames` has the innermost last, and `message` has its first few lines."""

    at: Line
    type: str
    message: str
    frames: tuple[Frame, ...]

    @property
    def modules(self) -> list[str]:
        """The installed packages that it passed through, the innermost first."""
        return list(dict.fromkeys(filter(None, (frame.module for frame in reversed(self.frames)))))

    @property
    def is_in_an_import(self) -> bool:
        inner = self.frames[1:] if self.frames and not self.frames[0].module else self.frames
        return self.type == "ImportError" or any(frame.function == "<module>" for frame in inner)


def module_of(path: str) -> str:
    """The top-level package that holds an installed file; empty for any other file."""
    found: list[str] = _INSTALLED.findall(path)
    return found[-1] if found else ""


def _frame(text: str) -> Frame | None:
    match = next(filter(None, (pattern.search(text) for pattern in _FRAMES)), None)
    return match and Frame(match[1], int(match[2] or 0), match[3] or "")


def _exception(text: str) -> re.Match[str] | None:
    match = _RAISED.search(text) or _BARE.search(text)
    return match if match and not _SOURCE.search(text[: match.start()]) else None


def _rest_of_message(following: Sequence[Line], row: int) -> list[str]:
    rest = []
    for line in following:
        ended = _ENDS_A_MESSAGE.search(line.text) or _frame(line.text) or _exception(line.text)
        if ended or line.row > row + 2 * _MESSAGE_LINES:
            break
        rest.append(line.text.strip())
    return rest


def read(lines: Sequence[Line]) -> list[Raised]:
    """Each distinct exception once, however many ranks raised it. In a chain, the first is the root."""
    found: dict[tuple[str, str], Raised] = {}
    frames: list[Frame] = []
    for index, line in enumerate(lines):
        if frame := _frame(line.text):
            frames.append(frame)
        if match := _exception(line.text):
            first = line.text[match.end() :].strip()
            rest = _rest_of_message(lines[index + 1 : index + 1 + _MESSAGE_LINES], line.row)
            message = "\n".join(filter(None, (first, *rest)))
            raised = Raised(
                line, match[0].rstrip(":").rpartition(".")[2], message, tuple(frames[-_MOST_FRAMES:])
            )
            key = raised.type, re.sub(r"\d+", "", first)
            if key not in found or (frames and not found[key].frames):
                found[key] = raised
            frames = []
    return sorted(found.values(), key=lambda each: each.at.row)
