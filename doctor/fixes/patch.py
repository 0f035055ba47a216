"""Unified diffs, as bytes, that `git apply` and `patch -p1` take.

They have no `diff --git` line: with one, `git apply` run in a folder below the top of a repository
silently skips every file.
"""

import bisect
import io
import itertools
import os
from collections.abc import Iterator, Sequence

from msgspec import Struct

from gpudoctor.fixes.changes import Change, Hunk

CONTEXT = 3
_NO_NEWLINE = b"\n\\ No newline at end of file\n"
_PLAIN = frozenset(range(0x20, 0x7F)) - frozenset(b'"\\')


class Block(Struct, frozen=True):
    """Lines `first:last` of the old content, counted from 0, become `lines`."""

    first: int
    last: int
    lines: list[bytes]


def split_lines(content: bytes) -> list[bytes]:
    """Only LF ends a line, as in git; a CR stays part of it."""
    return io.BytesIO(content).readlines()


def _runs(lines: Sequence[bytes], hunks: Sequence[Hunk]) -> Iterator[tuple[int, int, list[Hunk]]]:
    """Groups hunks that share a line. Each group has its range of lines, and offsets from the first."""
    starts = list(itertools.accumulate(map(len, lines[:-1]), initial=0))
    first = last = 0
    run: list[Hunk] = []
    for hunk in hunks:
        line = bisect.bisect_right(starts, hunk.offset) - 1
        if run and line >= last:
            yield first, last, run
            run = []
        first = first if run else line
        # The line after a removed line end is included, since it may be joined to this one.
        last = min(bisect.bisect_right(starts, hunk.end), len(lines))
        run.append(Hunk(hunk.offset - starts[first], hunk.old, hunk.new))
    if run:
        yield first, last, run


def _common(one: Sequence[bytes], other: Sequence[bytes]) -> int:
    return sum(1 for _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False)))


def blocks(lines: Sequence[bytes], change: Change) -> Iterator[Block]:
    """Worked out from the hunks, so that the time does not grow with the square of a file's size."""
    for first, last, run in _runs(lines, change.hunks):
        old = lines[first:last]
        new = split_lines(Change("", "", "", tuple(run)).applied_to(b"".join(old)))
        head = _common(old, new)
        tail = _common(old[head:][::-1], new[head:][::-1])
        if old != new:
            yield Block(first + head, last - tail, new[head : len(new) - tail])


def _marked(mark: bytes, lines: Sequence[bytes]) -> bytes:
    return b"".join(mark + line + (b"" if line.endswith(b"\n") else _NO_NEWLINE) for line in lines)


def _range(start: int, count: int) -> bytes:
    return b"%d,%d" % (start + 1 if count else start, count)


def _name(side: bytes, path: str) -> bytes:
    """Quoted as git quotes. A tab ends a name, so that it may hold spaces."""
    name = side + os.fsencode(path)
    if not _PLAIN.issuperset(name):
        return b'"%s"' % b"".join(bytes([byte]) if byte in _PLAIN else b"\\%03o" % byte for byte in name)
    return name + b"\t" if b" " in name else name


def unified(change: Change, content: bytes) -> bytes:
    lines = split_lines(content)
    groups: list[list[Block]] = []
    for block in blocks(lines, change):
        if not groups or block.first - groups[-1][-1].last > 2 * CONTEXT:
            groups.append([])
        groups[-1].append(block)
    parts = [b"--- %s\n+++ %s\n" % (_name(b"a/", change.path), _name(b"b/", change.path))]
    shift = 0
    for group in groups:
        start, end = max(0, group[0].first - CONTEXT), min(len(lines), group[-1].last + CONTEXT)
        growth = sum(len(block.lines) - (block.last - block.first) for block in group)
        old, new = _range(start, end - start), _range(start + shift, end - start + growth)
        parts.append(b"@@ -%s +%s @@\n" % (old, new))
        for block in group:
            parts.append(_marked(b" ", lines[start : block.first]))
            parts.append(_marked(b"-", lines[block.first : block.last]))
            parts.append(_marked(b"+", block.lines))
            start = block.last
        parts.append(_marked(b" ", lines[start:end]))
        shift += growth
    return b"".join(parts)
