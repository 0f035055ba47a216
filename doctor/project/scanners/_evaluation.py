"""Tells a setting for testing or validation from one for training, by what it stands in."""

import re
from collections.abc import Iterator

from gpudoctor.project.source import Source
from gpudoctor.project.statements import statement_at

_LOOK_BEHIND = 4000
_EVALUATES = re.compile(
    rb"(?i)(?<![a-z])(?:test(?:ing)?|val(?:id(?:at[a-z]+)?)?|eval(?:uat[a-z]+)?)(?:set|loader)?(?![a-z])"
)
_TRAINS = re.compile(rb"(?i)train(?!er|\s*=\s*False)")
_PHASE = re.compile(rb"phase:\s*TEST")
_LAYER = re.compile(rb"\blayers?\s*\{")
_SCRIPT = re.compile(rb"([\w-]+)\.(?:py|sh)\b")
_SECTION = re.compile(rb"(?m)^\[+([^\]\n]*)")
_CLOSED = re.compile(rb"\([^()]*\)|\[[^\[\]]*\]|\{[^{}]*\}")
_SIBLING = re.compile(rb"""(?<![\w"'])[\w"']++\s*[:=][^,(\[{]*,""")
_OPENS = re.compile(rb"""[\s-]*(?:def\s+)?["']?([\w.-]+)["']?\s*[:=(]""")


def _owners(source: Source, offset: int) -> Iterator[bytes]:
    """The texts that name what a setting belongs to, from the nearest outwards."""
    before = source.code[max(offset - _LOOK_BEHIND, 0) : offset]
    if source.language in ("shell", "make"):
        command = before[max(statement_at(source, offset).start - offset, -len(before)) :]
        yield from _SCRIPT.findall(command)[-1:]
        return
    *above, line = before.split(b"\n")
    yield _SIBLING.sub(b"", _CLOSED.sub(b"", line))
    if source.language == "toml":
        yield from _SECTION.findall(before)[-1:]
        return
    depth = len(line) - len(line.lstrip(b" \t-"))
    for outer in reversed(above):
        if not depth:
            return
        if outer.strip() and (indent := len(outer) - len(outer.lstrip(b" \t-"))) < depth:
            depth = indent
            if opens := _OPENS.match(outer):
                yield opens[1]


def is_for_evaluation(source: Source, offset: int) -> bool:
    if source.language == "prototxt":
        start, following = source.code.rfind(b"layer", 0, offset), _LAYER.search(source.code, offset)
        end = following.start() if following else len(source.code)
        return _PHASE.search(source.code, max(start, 0), end) is not None
    for owner in _owners(source, offset):
        if _TRAINS.search(owner):
            return False
        if _EVALUATES.search(owner):
            return True
    return False
