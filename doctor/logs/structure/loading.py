"""Reads what a loader or a linker did not find: a library, or a symbol."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from gpudoctor.logs.excerpts import Line

_LIBRARY = re.compile(
    r"(?<![\w.+-])(?:lib[\w+-]{1,80}+\.so(?:\.\d{1,9}){0,4}+|\w[\w+-]{0,80}+\.dll)(?!\w)", re.I
)
_FILE = re.compile(r"""(?<![^\s'"(\[=])[^\s'"(\[=]{1,400}?\.(?:so(?:\.\d{1,9}){0,4}|pyd|dll)(?![\w.])""")
# What else dlerror() says of a file. Whatever remains, in any language, is that it was not found.
_IS_THERE = re.compile(
    r"""['"]?: (?:undefined|symbol|version|no version|file too|invalid ELF|wrong ELF|ELF |failed to map|"""
    r"cannot (?:enable|allocate|read|change|restore|apply|make)|file exists|error adding|file not recog|"
    r"[^:]{0,60}: (?:Too many open|Permission denied|Cannot allocate))"
)
_DLERROR = re.compile(r"""['"]?: (?:cannot open|[^:]{0,80}[^\x00-\x7f]|[^:]{10,80}: \w)""")
_SAID_AFTER = re.compile(
    r"""(?:\.\*\[0-9\])?['")\]]{0,2}[:,]? (?:=> |is |was |which is |library |file )?"""
    r"(?:not (?:be )?found|missing|(?:can ?not|could not|couldn't) be (?:found|loaded|opened)|No such file)",
    re.I,
)
_SAID_BEFORE = re.compile(
    r"(?:(?:could ?n[o']t|can ?not|can't|unable to|failed to|failure|failed|error) "
    r"(?:load|find|open|locate|dlopen)(?:ing)?|third-party dynamic library|找不到|无法加载|未找到)"
    r"(?:[ :]++(?:the|a|any|of|dynamic|shared|CUDA|library|module|DLL|file|required)\b)*+[ :'\"({\[]*+$",
    re.I,
)
_OF_A_LINKER = re.compile(r"needed by|skipping incompatible|No rule to make|nvidia-container-cli|\bld: ")
_SYMBOL = re.compile(
    r"undefined symbol:? ['\"`]?([\w.$]{2,600})|: symbol ([\w.$]{2,600}),? version|"
    r"undefined reference to ['\"`]([^'\"\n]{2,600})|(?<=\.so): [^:\x00-\x7f][^:]{0,30}: (_Z\w{2,600})"
)
_ABSENT = re.compile(r"(?:\.so[.\d]{0,20}|\.dll)['\":]{0,2} (?:cannot open shared|(?:is |was )?not found)")
_NARROWEST = 60
_PART = re.compile(r"(\d{1,3})|St|[CD]\d")


class Unloaded(NamedTuple):
    """`user` is the file that needs it, where the log says."""

    at: Line
    name: str
    user: str = ""


class Undefined(NamedTuple):
    at: Line
    symbol: str
    user: str = ""
    in_a_link: bool = False

    @property
    def readable(self) -> str:
        return demangled(self.symbol)


def demangled(symbol: str) -> str:
    """The qualified name in a C++ symbol, without template arguments or parameters."""
    start = re.match(r"_Z(?:T[IVS]|GV)?(N[KVRO]*)?", symbol)
    if not start:
        return symbol
    names: list[str] = []
    at = start.end()
    while part := _PART.match(symbol, at):
        at = part.end() + int(part[1] or 0)
        own = "~" * part[0].startswith("D") + "".join(names[-1:])
        names.append(symbol[part.end() : at] if part[1] else "std" if part[0] == "St" else own)
        if not start[1] and part[1]:
            break
    return "::".join(names) or symbol


def _user(text: str, before: int) -> str:
    files = [each for each in _FILE.findall(text[:before]) if re.search(r"[/\\]", each)]
    program = re.search(r"(?<!\S)(\S{1,400}): error while loading", text)
    return str(files[0]) if files else program[1] if program else ""


def _unloaded(line: Line) -> Unloaded | None:
    text = line.text
    names = list(_LIBRARY.finditer(text))
    if not names or _OF_A_LINKER.search(text) or any(_IS_THERE.match(text, each.end()) for each in names):
        return None
    after = [
        each for each in names if _DLERROR.match(text, each.end()) or _SAID_AFTER.match(text, each.end())
    ]
    before = (each for each in names if _SAID_BEFORE.search(text[max(each.start() - 100, 0) : each.start()]))
    # A loader names the file that it was asked for, and then the one that this needs.
    match = after[-1] if after else next(before, None)
    if match is None:
        return None
    user = _user(text, match.start())
    return Unloaded(line, match[0], "" if user.endswith(match[0]) else user)


def _wrapped(line: Line, following: Line) -> Unloaded | None:
    """A terminal breaks a long line anywhere, and a space at the break is lost."""
    if len(line.text) < _NARROWEST or following.row != line.row + 1 or following.harmless:
        return None
    joined = (line._replace(text=line.text + gap + following.text) for gap in ("", " "))
    found = next(filter(None, (_unloaded(each) for each in joined if _ABSENT.search(each.text))), None)
    return None if found is None or _unloaded(following) else found


def libraries(lines: Sequence[Line]) -> list[Unloaded]:
    pairs = (pair for pair in itertools.pairwise((*lines, Line(0, 0, ""))) if not pair[0].harmless)
    return [each for line, following in pairs if (each := _unloaded(line) or _wrapped(line, following))]


def symbols(lines: Sequence[Line]) -> list[Undefined]:
    found = []
    for line in lines:
        if not line.harmless and (match := _SYMBOL.search(line.text)):
            files = _FILE.findall(line.text[: match.start() + 1])
            in_a_link = bool(match[3]) or "error: undefined symbol" in line.text
            found.append(Undefined(line, match[match.lastindex or 0], files[-1] if files else "", in_a_link))
    return found
