"""The statement around a place in a build file or a script, and what it does with its text."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

from gpudoctor.project.source import Source

if TYPE_CHECKING:
    from tree_sitter import Node

_LINE_END = re.compile(rb"\n(?<!\\\n)(?<!\\\r\n)")
_CMAKE_TOKEN = re.compile(rb'\\.|"(?:[^"\\]++|\\.)*+"|[()]', re.DOTALL)
_CMAKE_HEAD = re.compile(rb"\s*(\w+)\s*\(\s*(APPEND\s+|PREPEND\s+)?\"?([\w${}]*)")
_ASSIGNMENT = re.compile(
    rb"\s*(?:(?:export|override|local|declare|readonly|ENV|ARG)[ \t]+)*([\w.]+)[ \t]*([+?:]*)=(?!=)"
)
_PYTHON_HEAD = re.compile(rb"([\w.]+)(?:\[[^\]\n]*\])*\s*(?:(\+?)=(?!=)|(\.)(?:append|extend|insert)\()")
_PROSE = {
    "python": re.compile(
        rb"raise\b|assert\b|(?:print|[\w.]*(?:warn|warning|info|debug|error|exit|skip|stderr\.write))\b[ (]"
    ),
    "cmake": re.compile(rb"(?i)\s*(?:message|option|if|elseif|else|endif|string\s*\(\s*RE(?:GEX|PLACE))\b"),
    "cpp": re.compile(rb"\s*(?:#\s*(?:error|warning)|f?printf|(?:std::)?c(?:out|err)|LOG)"),
}
# Includes commands that only test or rewrite text, since those do not set anything either.
_SHELL_PROSE = re.compile(
    rb"""[\s@-]*(?:RUN\s+)?(?:echo|printf|sed|grep|LABEL|help|description|usage|ifn?eq|if\s+\[|\$\((?:info|warning|error))(?![\w=])(?!\s*[:+?]=|\s+=)"""
)
_CI_FILES = re.compile(
    r"(?:^|/)\.(?:github|gitlab|circleci|travis|buildkite|ci|vscode|devcontainer)\b|(?:^|/)(?:travis|ci|CI)/"
)
_HELP_TEXT = re.compile(rb"help|description|epilog|usage|choices\s*=|_?(?:USAGE|HELP|EPILOG)\w*\s*=")
_WORD = re.compile(rb"\w+")
_REFERENCE = re.compile(rb"\$[({]?(\w+)")
_MAX_HEAD = 400


class Statement(NamedTuple):
    start: int
    end: int
    text: bytes
    variable: str = ""
    """The one that it assigns to, if any."""
    appends: bool = False


def runs_elsewhere(source: Source) -> bool:
    """Files for a CI service, an editor or a cluster's scheduler do not apply to this machine."""
    return bool(_CI_FILES.search(source.path)) or (
        source.language == "shell" and b"#SBATCH" in source.content
    )


@lru_cache(maxsize=1)
def _starts(source: Source) -> list[int]:
    if source.language != "cmake":
        return [0, *(match.end() for match in _LINE_END.finditer(source.code)), len(source.code) + 1]
    starts, depth = [0], 0
    for token in _CMAKE_TOKEN.finditer(source.code):
        depth = max(depth + (token[0] == b"(") - (token[0] == b")"), 0)
        if token[0] == b")" and not depth:
            starts.append(token.end())
    return [*starts, len(source.code) + 1]


def ancestors(source: Source, offset: int) -> Iterator["Node"]:
    """The nodes that hold a byte, from the innermost to its statement."""
    node = source.tree.descendant_for_byte_range(offset, offset + 1)
    while node and node.type not in ("block", "module"):
        yield node
        node = node.parent


def _python_statement(source: Source, offset: int) -> Statement:
    nodes = list(ancestors(source, offset)) or [source.tree]
    start, end = nodes[-1].start_byte, nodes[-1].end_byte
    text = source.code[start:end]
    if match := _PYTHON_HEAD.match(text):
        return Statement(start, end, text, match[1].decode(), bool(match[2] or match[3]))
    return Statement(start, end, text)


def _statement(source: Source, start: int, end: int) -> Statement:
    text = source.code[start:end]
    if source.language == "cmake":
        match = _CMAKE_HEAD.match(text)
        if not match or not (match[2] or match[1].lower() == b"set"):
            return Statement(start, end, text)
        name, appends = match[3], bool(match[2])
    elif match := _ASSIGNMENT.match(text):
        name, appends = match[1], match[2] == b"+"
    else:
        return Statement(start, end, text)
    return Statement(start, end, text, name.decode(), appends or refers_to(text, name.decode()))


@lru_cache(maxsize=1)
def _statements(source: Source) -> dict[int, Statement]:
    """Those that have been asked for, by their index in `_starts`."""
    return {}


def statement_at(source: Source, offset: int) -> Statement:
    """A Python statement, a CMake command, or else a line with its continuations."""
    if source.language == "python":
        return _python_statement(source, offset)
    starts, known = _starts(source), _statements(source)
    index = bisect_right(starts, offset)
    if index not in known:
        known[index] = _statement(source, starts[index - 1], starts[index])
    return known[index]


def statements_with(source: Source, pattern: re.Pattern[bytes]) -> list[Statement]:
    """The statements in which a pattern matches, each once."""
    return list(dict.fromkeys(statement_at(source, match.start()) for match in pattern.finditer(source.code)))


@lru_cache(maxsize=1)
def _words(source: Source) -> dict[bytes, list[int]]:
    offsets: dict[bytes, list[int]] = {}
    for word in _WORD.finditer(source.code):
        offsets.setdefault(word[0], []).append(word.start())
    return offsets


def mentions_of(source: Source, variable: str) -> list[int]:
    """Where a variable's name stands as a whole word, in order."""
    name, words = variable.encode(), _words(source)
    if name not in words and not _WORD.fullmatch(name):
        rarest = min(_WORD.finditer(name), key=lambda part: len(words.get(part[0], ())), default=None)
        starts = [each - rarest.start() for each in words.get(rarest[0], ())] if rarest else []
        words[name] = [start for start in starts if source.code.startswith(name, start)]
    return words.get(name, [])


def variables_in(text: bytes) -> set[str]:
    """The variables that a piece of a build file or a shell script expands."""
    return {name.decode() for name in _REFERENCE.findall(text)}


def refers_to(text: bytes, variable: str) -> bool:
    return re.search(rb"\$[({]?" + re.escape(variable.encode()) + rb"\b", text) is not None


def _is_python_prose(source: Source, statement: Statement, offset: int) -> bool:
    nodes = list(ancestors(source, offset))
    calls = sum(node.type == "argument_list" for node in nodes)
    return (calls <= 1 and _PROSE["python"].match(statement.text) is not None) or any(
        node.type == "comparison_operator" or _HELP_TEXT.match(source.code, node.start_byte) for node in nodes
    )


def is_prose(source: Source, offset: int) -> bool:
    """True in a message, a help text or a comparison, where a setting is only mentioned."""
    statement = statement_at(source, offset)
    if source.language == "python":
        return _is_python_prose(source, statement, offset)
    if _PROSE.get(source.language, _SHELL_PROSE).match(statement.text[:_MAX_HEAD]):
        commands = source.code[max(statement.start, offset - _MAX_HEAD) : offset]
        unquoted = re.sub(rb"""\"[^"]*(?:"|$)|'[^']*(?:'|$)""", b"", commands)
        chained = re.split(rb"&&|;|\|\|", unquoted)
        return source.language in _PROSE or len(chained) == 1 or bool(_SHELL_PROSE.match(chained[-1]))
    if source.language == "shell":
        node = source.tree.descendant_for_byte_range(offset, offset + 1)
        return node is not None and node.type.startswith("heredoc")
    if source.language == "make":
        before = source.code[max(statement.start, offset - _MAX_HEAD) : offset]
        return re.search(rb"\$\((?:filter|filter-out|subst|patsubst|findstring) [^)]*$", before) is not None
    return False
