"""Settings whose value is a number or a list of numbers, in whatever way a language writes them."""

import re
import string
from collections.abc import Iterator
from typing import NamedTuple

from gpudoctor.project.source import Source

_WORD_BYTES = (string.ascii_letters + string.digits + "_-").encode()
_WORD_END = re.compile(rb"""[\w-]{0,60}+(?=["'\\]|[ \t]*[:?=\d"'$])""")
_NUMBERS = rb"\d{1,6}(?:\s*,\s*\d{1,6}){0,63}"
_ENDS = rb"(?=[ \t]*(?:[\r\n,;)\]}\\]|\Z))"
_VALUE = re.compile(
    rb"(?:\$\{\w+:?[-=])?(?:"
    + rb"""(?P<quote>\\?["'])(?:\$\{\w+:?-)?(?P<text>""" + _NUMBERS + rb")\}?(?P=quote)(?![ \t]*[*%+])"
    + rb"""|(?:str)?[\[(]\s*["']?(?P<list>\d{1,6}(?:["']?\s*,\s*["']?\d{1,6}){0,63})["']?\s*,?\s*[\])]"""
    + rb"(?![ \t]*[*+\[])"
    + rb"|(?P<bare>\d{1,6})" + _ENDS + rb")"
)  # fmt: skip
# In a command or a makefile, a comma does not end the value and a space does.
_WORD_VALUE = re.compile(
    rb"""(?:\$\{\w+:?[-=])?(?P<bare>\d{1,6}(?:,\d{1,6}|[ ]\d{1,2}(?![^\s;])){0,63})(?![^\s;&|)}\\"'\]])"""
)
_BLOCK_LIST = re.compile(
    rb"[ \t]*\r?\n[ \t]*- +(?P<list>\d{1,2}(?:[ \t]*\r?\n[ \t]*- +\d{1,2}){0,63})" + _ENDS
)
ANNOTATION = rb"(?i:int|str|list|tuple|sequence|optional)\b(?:\[[\w\[\], .]{0,30}\]| \| None)?[ \t]*=[ \t]*"
# In a trigger, which sees a file before YAML's anchors and tags are blanked out.
ANCHORS = rb"""(?:(?<=[ \t])[&!][\w!/.:-]{1,60}+[\s"'\[-]{1,40}+){0,2}"""
FIELD = rb"(?:field\(default(?:=|_factory=lambda: ?))?"
_ASSIGNS = re.compile(
    rb"""(?:\\?["']\]?)?[ \t]*(?::[ \t]*""" + ANNOTATION + FIELD + rb"|[:?]?=(?!=)|:(?!-))[ \t]*"
)
_FLAG_VALUE = re.compile(rb"""=|[ \t]+|["']\s*,\s*""")
_ARGUMENT_DEFAULT = re.compile(rb"""["'](?:[^()]|\([^()]{0,200}\)){0,400}?\bdefault\s*=\s*""")
_SECOND_ARGUMENT = re.compile(rb"""["']\s*,\s*""")
_DECLARES = re.compile(rb"""(?:add_argument|add_option|option)\(\s*(?:["']-[\w-]+["']\s*,\s*)?["']\Z""")
_HAS_DEFAULT = re.compile(rb"""(?:DEFINE_(?:integer|string)|environ\.setdefault)\(\s*["']\Z""")
_READS = re.compile(rb"""(?:getenv|environ\.get)\(\s*["']\Z""")
_STRING = re.compile(rb"'[^']*'|" + rb'"[^"]*"')
_END_OF_SIGNATURE = re.compile(rb"\)\s*(?::|->)")
_SIGNATURE = 2000
_LOOK_BEHIND = 80
_TEST_FILE = re.compile(r"(?:^|/)tests?/(?:.*/)?test_[^/]*\.(?:py|c\w*)$")
_TEST_FRAMEWORK = rb"(?:import|from) (?:pytest|unittest)\b|gtest/gtest"


class Setting(NamedTuple):
    name: str
    """In lower case, with underscores."""
    written: str
    start: int
    end: int
    """The numbers, without quotes or brackets."""
    is_list: bool
    is_quoted: bool
    is_flag: bool
    """Passed on a command line, as `--gpu 1`."""
    is_parameter: bool
    """The default of a function's parameter, which callers mostly override."""


def is_test(source: Source) -> bool:
    """A project's own tests name devices and batches that they never use, or skip when they cannot."""
    return "test" in source.path and (
        bool(_TEST_FILE.search(source.path)) or source.mentions(_TEST_FRAMEWORK)
    )


def _value_start(source: Source, start: int, end: int) -> re.Match[bytes] | None:
    code = source.code
    before = code[max(start - _LOOK_BEHIND, 0) : start]
    if _DECLARES.search(before):
        return _ARGUMENT_DEFAULT.match(code, end)
    if _HAS_DEFAULT.search(before) or (_READS.search(before) and b"VISIBLE" not in code[start:end]):
        return _SECOND_ARGUMENT.match(code, end)
    if code.startswith(b"-", start) or before.endswith(b"ENV "):
        return _FLAG_VALUE.match(code, end)
    is_read = before.endswith((b"$", b"/", b"${")) and not code.startswith(b":=", end)
    return None if is_read else _ASSIGNS.match(code, end)


def _value(source: Source, offset: int, in_words: bool) -> re.Match[bytes] | None:
    value = _WORD_VALUE.match(source.code, offset) if in_words else None
    value = value or _VALUE.match(source.code, offset)
    return value or (_BLOCK_LIST.match(source.code, offset) if source.language == "yaml" else None)


def _place_in_python(code: bytes, offset: int) -> str:
    """Returns `string`, `parameter` or `code`. Avoids parsing, which is slow and rarely needed here."""
    line = code[max(code.rfind(b"\n", 0, offset), offset - _SIGNATURE, 0) : offset]
    opened = re.search(rb"""["']""", _STRING.sub(b"", line))
    if opened or code.count(b'"""', 0, offset) % 2:
        return "string"
    signature = code.rfind(b"def ", max(offset - _SIGNATURE, 0), offset)
    is_open = signature >= 0 and not _END_OF_SIGNATURE.search(code, signature, offset)
    return "parameter" if is_open else "code"


def _names(code: bytes, keyword: re.Pattern[bytes]) -> Iterator[tuple[int, int]]:
    """The words that hold `keyword` and are followed by what may lead to a number."""
    end = 0
    for found in keyword.finditer(code.lower()):
        if found.start() >= end and (tail := _WORD_END.match(code, found.end())):
            head = code[max(found.start() - _LOOK_BEHIND, 0) : found.start()]
            end = tail.end()
            yield found.start() - (len(head) - len(head.rstrip(_WORD_BYTES))), end


def literal_settings(source: Source, keyword: re.Pattern[bytes]) -> Iterator[Setting]:
    """The settings whose name, in lower case, holds `keyword`."""
    code = source.code
    for start, end in _names(code, keyword):
        written = code[start:end].decode()
        is_flag = written.startswith("-")
        if not (assigns := _value_start(source, start, end)):
            continue
        is_declared = b"default" in assigns[0]
        in_words = is_flag or source.language in ("shell", "make", "docker", "yaml") or "VISIBLE" in written
        if not (value := _value(source, assigns.end(), in_words and not is_declared)):
            continue
        group = next(name for name in ("text", "list", "bare") if value.groupdict().get(name))
        place = _place_in_python(code, start) if source.language == "python" else "code"
        if place == "string" and not (is_flag or "VISIBLE" in written or code[end : end + 1] in b"\"'\\"):
            continue  # Words in a sentence.
        yield Setting(
            name=written.lower().lstrip("-").replace("-", "_"),
            written=written,
            start=value.start(group),
            end=value.end(group),
            is_list=group == "list" or not value[group].isdigit(),
            is_quoted=group == "text",
            is_flag=is_flag and not (is_declared and b"bool" in assigns[0]),
            is_parameter=place == "parameter",
        )
