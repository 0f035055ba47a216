"""What the code around a name says of it: whether it is being defined, and how a variable was declared."""

import re
from collections.abc import Iterable

from gpudoctor.project.ports.patterns import LOOK_BEHIND, words_before

_STATEMENTS = {b"return", b"else", b"do", b"case", b"throw", b"new", b"and", b"or", b"not"}
_DEFINES = re.compile(
    rb"(?:#\s*(?:define|undef|ifn?def)\s+|\bdefined[\s(]+|\b(?:struct|class|using)\s+|\btcu\w+\s+\*)\Z"
)
_DEFINES_ENUM = re.compile(rb"\benum\b[^;{}()]*(?:\{(?:[^{};]*,)?|\{[^{};]*\}|\s)\s*\Z|\btypedef[\w\s]+\Z")
_NEXT = re.compile(rb"\s*(.?)", re.DOTALL)
_ENUM_LENGTH = 1000
_BRACKETED = re.compile(rb"\[[^\[\]]*\]|\([^()]*\)")
# It reads backwards: over any earlier variables of the statement, then `*`, `&` and `const`, to the type.
_TYPE_BEFORE = re.compile(
    rb"((?:[\s*&]*+,\s*+(?:\]\w*\[)?\w++)*+)(?:[\s*&]|tsnoc\b)*+(\w+|>[^;{}()]{1,80}?<\w+)"
)
_ENDS_STATEMENT = re.compile(rb"[^;(){}]{0,200};")
_AFTER_DECLARED = re.compile(rb"\s*(?:=(?!=)[^;]{0,200}|(?=[;,)\[({:]))")


def is_definition(code: bytes, start: int, end: int) -> bool:
    """Whether the name at `start:end` is defined, declared or tested for there, and not used."""
    if _DEFINES.search(code, max(start - LOOK_BEHIND, 0), start):
        return True
    following = _NEXT.match(code, end)
    assert following
    if following[1] == b"(":
        words = code[slice(*words_before(code, start))].split()
        return bool(words) and _STATEMENTS.isdisjoint(words)
    return following[1] in b",={};" and bool(_DEFINES_ENUM.search(code, max(start - _ENUM_LENGTH, 0), start))


def _declarations(code: bytes, name: bytes) -> Iterable[tuple[int, bytes]]:
    for found in re.finditer(rb"%s\b(?<!\w%s)" % (name, name), code):
        rest = _AFTER_DECLARED.match(code, found.end())
        backwards = code[max(found.start() - LOOK_BEHIND, 0) : found.start()][::-1]
        kind = rest and not backwards.startswith(b">-") and _TYPE_BEFORE.match(backwards)
        if not (rest and kind) or kind[2][::-1] in _STATEMENTS:
            continue
        if not kind[1] or _ENDS_STATEMENT.match(code, found.end()):
            yield found.start(), b" ".join((kind[2][::-1], name, *rest[0].split()))


class Declarations:
    """Those of one file, without comments and strings."""

    def __init__(self, code: bytes) -> None:
        self._code = code
        self._found: dict[bytes, list[tuple[int, bytes]]] = {}

    def of(self, expression: bytes, offset: int = 0) -> bytes:
        """The type, name and first value of the variable or member that an expression ends in.

        It is the nearest declaration before `offset`, or else the first.
        """
        names = re.findall(rb"[A-Za-z_]\w*", _BRACKETED.sub(b"", expression) or expression)
        if not names:
            return b""
        if names[-1] not in self._found:
            self._found[names[-1]] = list(_declarations(self._code, names[-1]))
        found = self._found[names[-1]]
        return next((text for at, text in reversed(found) if at <= offset), found[0][1] if found else b"")
