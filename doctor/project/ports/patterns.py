"""Matches a rewrite's pattern against C++ tokens, so that macro bodies are reached like any other code.

`$x` stands for one argument, with its brackets balanced, and `$x...` for any number. Straight after a word,
`$x` is the rest of that word. A pattern may open with `$x.` or `$x->` for the object of a member, or with
`$x...` for the qualifiers and type of a declaration.
"""

import re
from collections.abc import Iterator
from functools import cache
from typing import Literal, NamedTuple

from gpudoctor.data.rewrites import HOLE
from gpudoctor.project.comments import blank

MAX_LENGTH = 4000
"""The bytes that one match may span."""
LOOK_BEHIND = 300

TOKEN = re.compile(rb"(?:\s|\\\r?\n)*+(\w+|::|->|==|\S)")
_PART = re.compile(rf"(\w+)\$([a-z]\w*)(?![\w.])(?=\()|{HOLE.pattern}|(\w+|::|->|==|\S)")
_OPENING = re.compile(r"\$([a-z]\w*)(\.\.\.|\.|->)")
_STRING = re.compile(rb'"(?:[^"\\\n]++|\\\r\n|\\.)*+"|\'(?:[^\'\\\n]|\\.)\'', re.DOTALL)
# A whole directive, or else the head of the macro that the search ends in.
_DIRECTIVE = re.compile(rb"#(?:[^\n\\]++|\\\r?\n|\\)*+\n|#[ \t]*(?:define[ \t]+\w+(?:\([^()]*\))?|\w*)")
_CLOSES = {b"(": b")", b"[": b"]", b"{": b"}"}
# These two read backwards.
_WORDS_BEFORE = re.compile(rb"(?:\s*+\w++)*+")
_LINK_BEFORE = re.compile(rb"\s*(?:\.|>-|::)\s*")
_GROUP_BEFORE = re.compile(rb"(?:\)(?:[^()]|\)[^()]*+\()*+\(|\](?:[^\[\]]|\][^\[\]]*+\[)*+\[)*+(?:>\w*<)?\w*")

Range = tuple[int, int]


class Part(NamedTuple):
    kind: Literal["token", "prefix", "one", "many"]
    text: bytes
    hole: str = ""


class Pattern(NamedTuple):
    opening: str
    """The hole before the first word, if any."""
    link: bytes
    """What follows that hole: `...`, `.` or `->`."""
    parts: tuple[Part, ...]

    @property
    def lead(self) -> bytes:
        """The name that it begins with, with any namespaces."""
        name = self.parts[0].text
        for scope, word in zip(self.parts[1::2], self.parts[2::2], strict=False):
            if scope.text != b"::" or word.kind != "token":
                break
            name += b"::" + word.text
        return name


class Match(NamedTuple):
    start: int
    end: int
    holes: dict[str, Range]


def without_strings(code: bytes) -> bytes:
    """The quotes stay, so that a string is still an argument."""
    return _STRING.sub(lambda string: string[0][:1] + blank(string[0][1:-1]) + string[0][:1], code)


@cache
def parse(text: str) -> Pattern:
    opening = _OPENING.match(text)
    parts = []
    for prefix, rest, hole, dots, token in _PART.findall(text[opening.end() if opening else 0 :]):
        if hole:
            parts.append(Part("many" if dots else "one", b"", hole))
        else:
            parts.append(Part("prefix", prefix.encode(), rest) if prefix else Part("token", token.encode()))
    return Pattern(opening[1] if opening else "", opening[2].encode() if opening else b"", tuple(parts))


def _extents(code: bytes, start: int, limit: int, part: Part, in_block: bool) -> Iterator[Range]:
    """What a hole may stand for, the shortest first."""
    first = TOKEN.match(code, start, limit)
    begin = first.start(1) if first else start
    if part.kind == "many":
        yield begin, begin
    waiting: list[bytes] = []
    while token := TOKEN.match(code, start, limit):
        text, start = token[1], token.end()
        if text in _CLOSES:
            waiting.append(_CLOSES[text])
        elif (text in b")]}" and (not waiting or waiting.pop() != text)) or (
            not waiting and ((text == b";" and not in_block) or (text == b"," and part.kind == "one"))
        ):
            return
        if not waiting:
            yield begin, start


def _forward(
    code: bytes, at: int, limit: int, parts: tuple[Part, ...], holes: dict[str, Range]
) -> int | None:
    for index, part in enumerate(parts):
        if part.kind in ("one", "many"):
            for extent in _extents(code, at, limit, part, code[at - 1 : at] == b"{"):
                if (end := _forward(code, extent[1], limit, parts[index + 1 :], holes)) is not None:
                    holes[part.hole] = extent
                    return end
            return None
        token = TOKEN.match(code, at, limit)
        if not token or not (token[1].startswith(part.text) if part.hole else token[1] == part.text):
            return None
        at = token.end()
        if part.hole:
            holes[part.hole] = token.start(1) + len(part.text), at
    return at


def words_before(code: bytes, offset: int) -> Range:
    """The words straight before a place, as `static inline int`. A directive's do not count."""
    start = max(offset - LOOK_BEHIND, 0)
    start = max((each.end() for each in _DIRECTIVE.finditer(code, start, offset)), default=start)
    words = _WORDS_BEFORE.match(code[start:offset][::-1])
    assert words
    return (
        (offset - words.end(), offset - len(words[0]) + len(words[0].lstrip()))
        if words[0]
        else (offset, offset)
    )


def _object_before(code: bytes, offset: int, link: bytes) -> Range | None:
    """The expression whose member is at `offset`, as `all[1].first`."""
    backwards = code[max(offset - LOOK_BEHIND, 0) : offset][::-1]
    step = _LINK_BEFORE.match(backwards)
    if not step or step[0].strip() != link[::-1]:
        return None
    end = at = step.end()
    while step and (group := _GROUP_BEFORE.match(backwards, step.end())) and group[0]:
        at = group.end()
        step = _LINK_BEFORE.match(backwards, at)
    return (offset - at, offset - end) if at > end else None


def match_at(pattern: Pattern, code: bytes, offset: int) -> Match | None:
    """`offset` is where the pattern's first word should be, in code without comments and strings."""
    holes: dict[str, Range] = {}
    if pattern.opening:
        is_member = pattern.link != b"..."
        before = _object_before(code, offset, pattern.link) if is_member else words_before(code, offset)
        if before is None:
            return None
        holes[pattern.opening] = before
    end = _forward(code, offset, offset + MAX_LENGTH, pattern.parts, holes)
    return (
        None if end is None else Match(holes[pattern.opening][0] if pattern.opening else offset, end, holes)
    )
