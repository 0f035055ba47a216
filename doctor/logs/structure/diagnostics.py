"""Reads the errors of gcc, clang, nvcc, MSVC and CMake: the file, the line, and the name at fault."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gpudoctor.logs.excerpts import Line

_ERROR = r"(?:(?:fatal |catastrophic )?error|错误|致命错误|錯誤|エラー|Fehler|erreur|errore|erro|ошибка|오류)"
_PLACE = re.compile(rf"(?:\((\d{{1,9}})(?:,\d+)?\) ?|:(\d{{1,9}})(?::\d+)?): {_ERROR}(?: #?[\w-]{{1,9}})? ?:")
_WITHOUT_A_PLACE = re.compile(r"(?:^ *+|: )error(?: C\d{4})? ?: ")
_OF_A_COMPILER = re.compile(
    r"identifier|declared|member|name a type|no matching|no instance|no suitable|no operator|__device__|"
    r"__host__|__global__|cannot convert|incomplete type|static assertion|namespace"
)
_CMAKE = re.compile(r"CMake Error at (.{1,400}?):(\d{1,9}) \(")
_NAME = r"""['"`]?((?:\w++::)*+\w++)['"]?"""
_UNKNOWN_NAME = tuple(
    re.compile(each)
    for each in (
        rf"identifier {_NAME} is undefined",
        rf"(?:undeclared identifier|unknown type name|declaration of function|no template named) {_NAME}",
        rf"(?<![\w:]){_NAME} (?:was not declared|has not been declared|does not name a type|undeclared)",
        rf"(?<![\w:]){_NAME}: (?:undeclared identifier|identifier not found)",
        rf"(?<![\w:]){_NAME} is not a template",
    )
)
_SCOPE = r"""['"](?:(?:const|struct|class) )*+([^'"]{1,200})['"]"""
_MEMBER_AFTER = re.compile(rf"{_SCOPE}(?: \{{aka [^}}]{{1,200}}\}})? has no member (?:named )?{_NAME}")
_MEMBER_BEFORE = (
    re.compile(rf"(?<![\w:]){_NAME}:? is not a member of {_SCOPE}"),
    re.compile(rf"(?<![\w:]){_NAME} in namespace {_SCOPE} does not name"),
    re.compile(rf"no (?:member|type|template) named {_NAME} in (?:namespace )?{_SCOPE}"),
)
_QUOTED = re.compile(r"""['"]((?:\w++::)*+\w++)['"]""")
_SOURCE_FILE = re.compile(r"\.(?:cuh?|c|cc|cpp|cxx|h|hh|hpp|inl|tcc|inc)$|[/\\]include[/\\]")


class Diagnostic(NamedTuple):
    """`name` is one that the compiler does not know, and `scope` where it looked for it."""

    at: Line
    path: str
    line: int
    message: str
    name: str = ""
    scope: str = ""
    by_nvcc: bool = False


def _unknown(message: str) -> tuple[str, str]:
    if match := _MEMBER_AFTER.search(message):
        return match[2], match[1]
    if match := next(filter(None, (each.search(message) for each in _MEMBER_BEFORE)), None):
        return match[1], match[2]
    match = next(filter(None, (each.search(message) for each in _UNKNOWN_NAME)), None)
    # A translated message still quotes the name.
    match = match or (None if message.isascii() else _QUOTED.search(message))
    scope, _, name = match[1].rpartition("::") if match else ("", "", "")
    return name, scope


def _diagnostic(line: Line) -> Diagnostic | None:
    if match := _CMAKE.search(line.text):
        return Diagnostic(line, match[1], int(match[2]), "")
    if match := _PLACE.search(line.text):
        path, message = line.text[: match.start()].strip(), line.text[match.end() :].strip()
        # OpenCV words its run-time errors like a compiler's.
        if _SOURCE_FILE.search(path) and not message.startswith("(-"):
            by_nvcc = bool(match[1]) and not re.search(r"C\d{4}", match[0])
            return Diagnostic(line, path, int(match[1] or match[2]), message, *_unknown(message), by_nvcc)
    if (match := _WITHOUT_A_PLACE.search(line.text)) and _OF_A_COMPILER.search(line.text, match.end()):
        message = line.text[match.end() :]
        return Diagnostic(line, "", 0, message, *_unknown(message))
    return None


def read(lines: Sequence[Line]) -> list[Diagnostic]:
    return [each for line in lines if not line.harmless and (each := _diagnostic(line))]
