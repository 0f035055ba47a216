"""Architectures as nvcc's flags: `-gencode arch=...,code=...` and `-arch=...`."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import chain

from gpudoctor.core.archs import Code
from gpudoctor.facts.sites import ArchEntry
from gpudoctor.project.source import Source
from gpudoctor.project.statements import ancestors, statement_at

_NAME = rb"(?:sm|compute|lto)_\d{2,3}[af]?\b"
_NAMES = _NAME + rb"(?:,[ ]?" + _NAME + rb")*"
_CODE = rb"(?:\\?\[" + _NAMES + rb"\\?\]|(?P<quote>(?:\\*[\"'])+)" + _NAMES + rb"(?P=quote)|" + _NAMES + rb")"
_GENCODE = re.compile(rb"arch=(?P<virtual>compute_\d{2,3}[af]?)\\?,[ ]?code=(?P<code>" + _CODE + rb")")
_GENCODE_REVERSED = re.compile(
    rb"code=(?P<code>" + _CODE + rb")\\?,[ ]?arch=(?P<virtual>compute_\d{2,3}[af]?)"
)
_BETWEEN = rb"""(?:=|;|(?:\s|\\\r?\n)+|["']\s*,?\s*["'])"""
_GENCODE_FLAG = re.compile(rb"--?(?:gencode|generate-code)" + _BETWEEN + rb"\Z")
_ARCH_FLAG = re.compile(
    rb"-(?:arch|gpu-arch(?:itecture)?)" + _BETWEEN + rb"[\"']?(?P<virtual>" + _NAME + rb")"
)
_CODE_FLAG = re.compile(rb"-(?<![a-z]-)-?(?:gpu-)?code" + _BETWEEN + rb"(?P<code>" + _CODE + rb")")
_FLAG_DISTANCE = 120
_CMAKE_LISTS = re.compile(rb"(?i)\s*(?:set|list|\w*_compile_options)\s*\(")
_NEXT_COMMAND = re.compile(rb"""&&|\|\||\sCOMMAND\s|[;&|]\s*[@"$({]*[\w/.$(){}-]{0,99}?(?i:nvcc)\b""")
_AFTER_SEMICOLON = re.compile(rb"""(?:"[^"\n]*+"|'[^'\n]*+'|\\.)|(;)""")


@lru_cache(maxsize=1)
def _command_starts(source: Source) -> list[int]:
    starts = [match.start() for match in _NEXT_COMMAND.finditer(source.code)]
    if source.language in ("shell", "make", "docker"):
        starts += [match.start() for match in _AFTER_SEMICOLON.finditer(source.code) if match[1]]
    return [0, *sorted(starts), len(source.code) + 1]


def command_at(source: Source, offset: int) -> tuple[int, int]:
    """The extent of a statement, or of one command where it chains several."""
    statement, starts = statement_at(source, offset), _command_starts(source)
    index = bisect_right(starts, offset)
    return max(statement.start, starts[index - 1]), min(statement.end, starts[index])


def _codes(text: bytes) -> tuple[Code, ...]:
    return tuple(filter(None, (Code.parse(name.decode()) for name in re.findall(_NAME, text))))


def _in_python_list(source: Source, start: int, end: int) -> bool:
    """Whether `start:end` is whole items of a list."""
    nodes = list(ancestors(source, start))
    around = next((node for node in nodes if node.type == "list"), None)
    items = around.named_children if around else []
    strings = [item for item in items if item.type == "string"]
    return any(each.start_byte == start for each in strings) and any(each.end_byte == end for each in strings)


def _extent(source: Source, start: int, end: int, is_split: bool) -> tuple[int, int, bytes | None]:
    """The start and end of a `-gencode` with its value, and the separator for such flags here."""
    code, language = source.code, source.language
    before, after = code[start - 1 : start] if start else b"", code[end : end + 1]
    quoted = bool(before and after) and before in b"\"'" and after in b"\"'"
    if quoted and language == "python" and _in_python_list(source, start - 1, end + 1):
        return start - 1, end + 1, b", "
    if quoted and language == "cmake" and _CMAKE_LISTS.match(statement_at(source, start).text):
        return start - 1, end + 1, b" "
    is_value = start >= 2 and code[start - 2 : start - 1] == b"=" and language != "python"
    if is_split or (quoted and not is_value):
        return start, end, None
    return start, end, b";" if b";" in code[start:end] else b" "


def _gencodes(source: Source) -> Iterator[ArchEntry]:
    for match in chain(_GENCODE.finditer(source.code), _GENCODE_REVERSED.finditer(source.code)):
        at = source.span(*match.span())
        codes = _codes(match["code"])
        virtual = _codes(match["virtual"])[0]
        # nvcc rejects compute_50 with sm_75 because of compute_50, even though its PTX is not kept.
        if all(code.sm != virtual.sm for code in codes):
            codes += (Code("cubin", virtual.sm, virtual.variant),)
        flag = _GENCODE_FLAG.search(source.code, max(match.start() - _FLAG_DISTANCE, 0), match.start())
        if not flag:
            yield ArchEntry(at, at, codes, "gencode", None)
            continue
        start, end, joiner = _extent(source, flag.start(), match.end(), flag[0].endswith((b'"', b"'")))
        comma = (
            re.match(rb"\s*,[ ]?", source.content[end : end + _FLAG_DISTANCE]) if joiner == b", " else None
        )
        whole = source.span(start, end)
        yield ArchEntry(at, whole, codes, "gencode", joiner, comma=len(comma[0]) if comma else 0)


def _code_flags(source: Source, arch: re.Match[bytes]) -> list[re.Match[bytes]]:
    """The `-code` flags that go with an `-arch`: all in its command, or else those before the next."""
    first, last = command_at(source, arch.start())
    start, end = max(first, arch.start() - _FLAG_DISTANCE), min(last, arch.end() + _FLAG_DISTANCE)
    if following := _ARCH_FLAG.search(source.code, arch.end(), end):
        end = following.start()
    if following or _ARCH_FLAG.search(source.code, start, arch.start()):
        start = arch.end()
    flags = _CODE_FLAG.finditer(source.code, start, min(last, end + _FLAG_DISTANCE))
    return [flag for flag in flags if flag.start() < end]


def _arch_flags(source: Source) -> Iterator[ArchEntry]:
    for match in _ARCH_FLAG.finditer(source.code):
        flags = _code_flags(source, match)
        spans = [match.span("virtual"), *(flag.span("code") for flag in flags)]
        at = source.span(min(spans)[0], max(spans)[1])
        if codes := _codes(match["virtual"]):
            named = tuple(code for flag in flags for code in _codes(flag["code"]))
            if not flags:
                codes = tuple(dict.fromkeys((*codes, Code("ptx", codes[0].sm, codes[0].variant))))
            else:
                codes = named if codes[0] in named else (*named, Code("cubin", codes[0].sm, codes[0].variant))
            yield ArchEntry(at, at, codes, "flag", None)


def flag_entries(source: Source) -> Iterator[ArchEntry]:
    yield from _gencodes(source)
    yield from _arch_flags(source)
