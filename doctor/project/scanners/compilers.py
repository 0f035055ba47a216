"""The host compilers that build files name by version or by absolute path."""

import re
from collections.abc import Iterator
from functools import lru_cache

from msgspec.structs import replace

from gpudoctor.facts.guards import AllOf, Guard, Not, Switch
from gpudoctor.facts.sites import NamedCompiler
from gpudoctor.project.compiler_variables import CCBIN, COMMAND, FOR_NVCC, LAUNCHER, STANDARD
from gpudoctor.project.guards import guard_at
from gpudoctor.project.overwrites import is_overwritten
from gpudoctor.project.scanners import Trigger, scanner
from gpudoctor.project.source import Source, limited
from gpudoctor.project.statements import is_prose, runs_elsewhere, statement_at

_DRIVER = rb"(?:\w+-linux-gnu-)?(?:g\+\+|gcc|clang\+\+|clang|c\+\+|cc)"
_VERSION = rb"-?\d{1,2}(?:\.\d{1,2}){0,2}"
_NAMED = re.compile(
    rb"(?:(?<![\w./+~)}$-])|(?<=:-))(?:(?:/[\w.+-]+){0,12}/bin/%s(?:%s)?|%s%s)(?![\w./+$*{%%-])"
    % (_DRIVER, _VERSION, _DRIVER, _VERSION)
)
_FOLDER = re.compile(CCBIN + rb"((?:/[\w.+-]+){0,12}/bin/?)(?![\w./+$-])")
_TRIGGERS: list[Trigger] = [
    b"ccbin",
    b"bindir",
    re.compile(rb"cc-?\d"),
    re.compile(rb"\+\+-?\d"),
    re.compile(rb"clang-?\d"),
    re.compile(rb"/bin/" + _DRIVER),
]

_AFTER_CCBIN = re.compile(CCBIN + rb"\Z")
_AS_COMMAND = re.compile(COMMAND + rb"\Z")
_ASSIGNED = re.compile(
    rb"""(?:(?i:set)\s*\(\s*(?:ENV\{)?(?P<set>\w+)\}?\s+"""
    rb"""|(?P<call>get|getenv|setdefault|putenv)\(\s*["'](?P<key>\w+)["'],\s*"""
    rb"""|(?:(?P<define>-D)|\b)(?P<name>\w+)(?::[A-Z]+)?(?:["']\])?[ \t]*(?P<sign>[:?]*)=[ \t]*"""
    rb"""(?:"?\$\{(?P<default>\w+):?[-=])?)["']?""" + LAUNCHER + rb"\Z"
)
_LOOK_BEHIND = 160

_LOOKS_FOR = re.compile(
    rb"(?m)(?:\b(?:which|command -v|type|hash|wildcard|exists|EXISTS|isfile|install|find_program)\b"
    rb"|\s-[efx]\s)[^\n;&|]*"
)
_PREPARES = rb"\b(?:module (?:load|add)|(?:conda|source) activate|spack load|scl enable|docker run)\b"
_OTHER_MACHINE = rb"(?i:set)\s*\(\s*CMAKE_SYSTEM_(?:NAME|PROCESSOR)"
_MAC_FOLDERS = (
    b"/opt/homebrew/",
    b"/usr/local/opt/",
    b"/usr/local/Cellar/",
    b"/opt/local/",
    b"/Applications/",
)
_CONDITION = re.compile(rb"(?m)^[ \t\r]*(?:(?:else ?)?(?i:if|elif)(?:n?eq)?\b[^\n]*|[\w*|\"-]+\)|else\b)")
_PATH = re.compile(rb"\bPATH\b[^\n=]{0,4}=([^\n]*)")
_OTHER_CASE = re.compile(rb"\W*(?:darwin|mingw|cygwin|msys|\w*bsd)\S*\)")
_BEFORE_COMMAND = re.compile(rb"""["']?[ \t]+[\w./\\]""")


@lru_cache(maxsize=1)
def _looked_for(source: Source) -> set[bytes]:
    """The programs and variables that the file tests for or installs."""
    words = (word for each in _LOOKS_FOR.findall(source.code) for word in re.findall(rb"[\w.+-]+", each))
    return set(words)


@lru_cache(maxsize=1)
def _added_to_path(source: Source) -> tuple[str, ...]:
    folders = (each for value in _PATH.findall(source.code) for each in re.findall(rb"/[\w./+-]+", value))
    return tuple(dict.fromkeys(each.decode() for each in folders))


def _unless_set(guard: Guard, variable: str) -> bool:
    return isinstance(guard, AllOf) and Not(Switch(variable)) in guard.parts


def _is_too_late(source: Source, variable: str, offset: int) -> bool:
    """CMake keeps the compiler that it has cached."""
    text = statement_at(source, offset).text
    is_default = variable in STANDARD and b"CACHE" in text and b"FORCE" not in text
    stage = rb"(?i)find_package\s*\(\s*CUDA\b" if variable == "CUDA_HOST_COMPILER" else rb"(?i)\bproject\s*\("
    return is_default and re.compile(stage).search(source.code, 0, offset) is not None


def _assigned(source: Source, site: NamedCompiler, how: re.Match[bytes]) -> NamedCompiler | None:
    variable = (how["set"] or how["key"] or how["name"]).decode()
    statement = statement_at(source, site.at.start)
    # make has defaults of its own for these two, so `?=` does nothing.
    has_no_effect = how["sign"] == b"?" and variable in ("CC", "CXX")
    if (
        has_no_effect
        or variable.encode() in _looked_for(source)
        or _is_too_late(source, variable, site.at.start)
    ):
        return None
    if statement.variable and is_overwritten(source, statement):
        return None
    if source.language == "python" and statement.variable and how["call"] in (b"get", b"getenv"):
        return replace(site, variable=statement.variable, default_of=variable)
    is_default = (
        how["sign"] == b"?" or how["call"] not in (None, b"putenv") or _unless_set(site.guard, variable)
    )
    default_of = how["default"].decode() if how["default"] else variable if is_default else ""
    if source.language == "python":
        is_passed = bool(how["define"] or how["call"]) or b"environ" in statement.text
    else:
        rest = source.code[site.at.end : min(statement.end, site.at.end + _LOOK_BEHIND)]
        is_argument = statement.variable != variable or _BEFORE_COMMAND.match(rest)
        is_passed = source.language == "cmake" or bool(
            how["define"] or (source.language == "shell" and is_argument)
        )
    if is_passed and variable in STANDARD:
        for_torch = variable in ("CC", "CXX") and source.mentions(b"CUDAExtension")
        return replace(site, for_nvcc=variable in FOR_NVCC or for_torch, default_of=default_of)
    return replace(site, variable=variable, default_of=default_of)


def _site(source: Source, start: int, end: int) -> NamedCompiler | None:
    statement = statement_at(source, start)
    before = source.code[max(statement.start, start - _LOOK_BEHIND) : start]
    conditions = _CONDITION.findall(source.code, max(start - 3 * _LOOK_BEHIND, 0), start)
    condition = conditions[-1].lower() if conditions else b""
    is_elsewhere = source.code.startswith(_MAC_FOLDERS, start) or _OTHER_CASE.match(condition)
    if (
        is_elsewhere
        or source.code[start:end].rpartition(b"/")[2] in _looked_for(source)
        or is_prose(source, start)
    ):
        return None
    site = NamedCompiler(
        source.span(start, end),
        guard_at(source, start),
        folders=_added_to_path(source),
        on_linux=b"linux" in condition or b"unix" in condition,
        forced=source.mentions(b"allow-unsupported-compiler"),
    )
    if _AFTER_CCBIN.search(before):
        if statement.variable and is_overwritten(source, statement):
            return None
        return replace(site, for_nvcc=True, in_flags=statement.variable if source.language == "make" else "")
    if how := _ASSIGNED.search(before):
        return _assigned(source, site, how)
    is_run = source.language != "python" and _AS_COMMAND.search(before)
    return site if is_run and not source.code.startswith((b":", b")"), end) else None


def _named(source: Source) -> Iterator[NamedCompiler]:
    if runs_elsewhere(source) or source.mentions(_OTHER_MACHINE) or source.mentions(_PREPARES):
        return
    spans = [each.span() for each in limited(_NAMED.finditer(source.code))]
    spans += [each.span(1) for each in limited(_FOLDER.finditer(source.code))]
    yield from filter(None, (_site(source, *span) for span in sorted(spans)))


@scanner("make", "cmake", "shell", triggers=_TRIGGERS)
def in_build_files(source: Source) -> Iterator[NamedCompiler]:
    return _named(source)


@scanner("python", triggers=[b"Extension"])
def in_setup_scripts(source: Source) -> Iterator[NamedCompiler]:
    if re.search(r"setup|build|compile", source.name):
        yield from _named(source)
