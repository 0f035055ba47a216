"""Parses CMake's language into commands and the blocks that they open."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

_TOKEN = re.compile(
    r"#\[(=*+)\[.*?(?:\]\1\]|\Z)|#[^\n]*+|(?P<paren>[()])"
    r"|\[(=*+)\[\n?(?P<bracket>.*?)(?:\]\3\]|\Z)"
    r'|"(?P<quoted>(?:[^"\\]++|\\.)*+)"?'
    r'|(?P<bare>(?:[^\s()#"\\$]++|\\.|\$\(\w++\)|\$|"(?:[^"\\\n]++|\\.)*+")++)',
    re.DOTALL,
)
_BLOCKS = ("if", "foreach", "while", "macro", "function", "block")


class Argument(NamedTuple):
    text: str
    kind: str
    """`bare`, `quoted` or `bracket`."""


@dataclass
class Call:
    name: str
    arguments: list[Argument]
    path: str
    line: int
    body: list["Call"] = field(default_factory=list)
    others: list["Call"] = field(default_factory=list)
    """An `if`'s `elseif` and `else`."""


def _calls(text: str, path: str) -> Iterator[Call]:
    call, depth, line, done = Call("", [], path, 1), 0, 1, 0
    for token in _TOKEN.finditer(text):
        kind = next(
            (name for name in ("bare", "quoted", "bracket", "paren") if token[name] is not None), None
        )
        if kind == "paren":
            was_inside, depth = depth, max(depth + (1 if token[0] == "(" else -1), 0)
            if was_inside and depth:
                call.arguments.append(Argument(token[0], "bare"))
            elif was_inside:
                yield call
                call = Call("", [], path, line)
        elif kind and depth:
            call.arguments.append(Argument(token[kind], kind))
        elif kind:
            line, done = line + text.count("\n", done, token.start()), token.start()
            call = Call(token[0].lower(), [], path, line)


def parse(text: str, path: str) -> list[Call]:
    """A block that is not closed ends with the file."""
    top: list[Call] = []
    opened: list[Call] = []
    for call in _calls(text, path):
        if opened and call.name == f"end{opened[-1].name}":
            opened.pop()
        elif opened and opened[-1].name == "if" and call.name in ("elseif", "else"):
            opened[-1].others.append(call)
        else:
            ((opened[-1].others or opened)[-1].body if opened else top).append(call)
            opened += [call] if call.name in _BLOCKS else []
    return top


def items(value: str) -> list[str]:
    """The elements of a list, less the empty ones."""
    return [each.replace("\\;", ";") for each in re.split(r"(?<!\\);", value) if each]


def sections(words: list[str], *keywords: str) -> dict[str, list[str]]:
    """The words after each keyword that is there. Those before the first are under the empty one."""
    found: dict[str, list[str]] = {"": []}
    current = found[""]
    for word in words:
        if word in keywords:
            current = found.setdefault(word, [])
        else:
            current.append(word)
    return found
