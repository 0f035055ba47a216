"""Turns a match and its row's replacement into the least changes, so that rewrites can nest."""

import re
from typing import NamedTuple

from gpudoctor.data.rewrites import HOLE, Rewrite
from gpudoctor.project.ports.patterns import TOKEN, Match, Range
from gpudoctor.project.source import Source

_COMMENT = re.compile(rb"/\*.*?\*/|//[^\n]*\n", re.DOTALL)
_REST_OF_LINE = re.compile(rb"[ \t]*\r?\n")


class Change(NamedTuple):
    start: int
    end: int
    text: bytes


def with_line_ends(source: Source, text: bytes) -> bytes:
    first = source.content.find(b"\n")
    return text.replace(b"\n", b"\r\n") if source.content[first - 1 : first] == b"\r" and first > 0 else text


def macro_name(row: Rewrite) -> str:
    """The macro that a guarded row's uses become."""
    return row.macro or "compat_" + re.sub(r"\W+", "_", row.name)


def _segment(source: Source, start: int, end: int, new: bytes) -> list[Change]:
    """Leaves alone the tokens that both texts begin and end with, and keeps the comments between."""
    old, fresh = list(TOKEN.finditer(source.code, start, end)), list(TOKEN.finditer(new))
    if [each[1] for each in old] == [each[1] for each in fresh]:
        return []
    first, last = 0, len(new)
    while old and fresh and old[0][1] == fresh[0][1]:
        start, first = old.pop(0).end(), fresh.pop(0).end()
    while old and fresh and old[-1][1] == fresh[-1][1]:
        end, last = old.pop().start(1), fresh.pop().start(1)
    has_comments = source.content[start:end] != source.code[start:end]
    comments = b"".join(_COMMENT.findall(source.content, start, end)) if has_comments else b""
    return [Change(start, end, comments + with_line_ends(source, new[first:last]))]


def _whole_line(source: Source, change: Change) -> Change:
    """A deletion takes its line with it, if nothing else is there."""
    start, rest = source.line_start(change.start), _REST_OF_LINE.match(source.content, change.end)
    is_alone = rest and not change.text and not source.content[start : change.start].strip()
    return Change(start, rest.end(), b"") if rest and is_alone else change


def changes(source: Source, row: Rewrite, match: Match, name: Range) -> list[Change]:
    if row.replace is None:
        return []
    if row.guard:
        start = name[0] - len(b"::") * source.code.endswith(b"::", 0, name[0])
        return [Change(start, name[1], macro_name(row).encode())]
    made: list[Change] = []
    at, done, text = match.start, 0, b""
    for hole in HOLE.finditer(row.replace):
        start, end = match.holes[hole[1]]
        text, done = text + row.replace[done : hole.start()].encode(), hole.end()
        if at <= start <= end <= match.end:
            made += _segment(source, at, start, text)
            at, text = end, b""
        else:
            text += source.content[start:end].replace(b"\r\n", b"\n")
    made += _segment(source, at, match.end, text + row.replace[done:].encode())
    return made if row.replace else [_whole_line(source, each) for each in made]


def helper_text(name: str, text: str) -> str:
    mark = f"COMPAT_HAS_{name.upper()}"
    return f"#ifndef {mark}\n#define {mark}\n{text.strip()}\n#endif\n"


def include_changes(
    source: Source, row: Rewrite, include: re.Match[bytes], is_repeated: bool
) -> list[Change]:
    """A row with helpers keeps the include where the header exists. `is_repeated` is about its new name."""
    if row.helpers:
        end = include.end() + len(source.content[include.end() :].partition(b"\n")[0].removesuffix(b"\r"))
        test = b"#if __has_include(%s)\n" % source.code[include.start(1) - 1 : include.end()]
        otherwise = f"\n#else\n{''.join(helper_text(*each) for each in row.helpers)}#endif".encode()
        return [
            Change(at, at, with_line_ends(source, text))
            for at, text in ((include.start(), test), (end, otherwise))
        ]
    if row.replace and not is_repeated:
        return [Change(*include.span(1), row.replace.encode())]
    return [] if row.replace is None else [_whole_line(source, Change(*include.span(), b""))]
