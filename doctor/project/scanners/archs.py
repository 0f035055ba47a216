"""The GPU architectures that build files and scripts ask for."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple

from msgspec.structs import replace

from gpudoctor.facts.guards import AllOf, Guard, Not, Truth
from gpudoctor.facts.project import Site
from gpudoctor.facts.sites import ArchEntry, ArchList, ComputedArchs, EmptyArchs
from gpudoctor.project.guards import guard_at
from gpudoctor.project.overwrites import is_overwritten
from gpudoctor.project.scanners import scanner
from gpudoctor.project.scanners._arch_flags import command_at, flag_entries
from gpudoctor.project.scanners._arch_values import GENERATION, value_lists
from gpudoctor.project.scanners.images import cuda_at
from gpudoctor.project.source import Source, limited
from gpudoctor.project.statements import Statement, is_prose, mentions_of, runs_elsewhere, statement_at

_SEPARATOR = re.compile(rb"(?:[\s,;]|\\\r?\n)*")
_COMPUTED = re.compile(rb"""(?:sm|compute)_(?:[${%]|["']\s*\+)|-arch[= ][${%]""")
_AUTOMATIC = re.compile(
    rb"""(?:-arch|ARCHITECTURES|ARCHS|ARCH_LIST)[\s="']+(?:native|all|Auto|All)"""
    rb"""|(?i:select_nvcc_arch)(?!\w*\s*\(\s*\w+\s(?:[\d.;"\s]|\+PTX)+\))"""
)
_EMPTY = re.compile(rb'(?:(?i:set)\s*\(\s*CMAKE_CUDA_ARCHITECTURES|\sCUDA_ARCHITECTURES)\s+("")(?!\s*CACHE)')
_TRIGGERS = [
    re.compile(rb"""arch(?:itecture)?[="', ]{1,4}(?:sm|compute)_"""),
    re.compile(rb"CUDA(?:_?ARCH|_COMPUTE_CAP)"),
]
# Every architecture is written with a number, or as the name of its generation.
_SOME_ARCH = re.compile(rb"\d\.?\d|" + GENERATION)
_ABOUT_VERSION = re.compile("'(?:cuda|version)'")
_ENABLES_CUDA = re.compile(rb"(?i:project|enable_language)\s*\([^()]{0,999}?\bCUDA\b")
_MAX_MENTIONS = 40
_SHELL_LIKE = ("make", "shell", "cmake")


class _Mentions(NamedTuple):
    replacements: list[tuple[int, Guard]]
    """Where a test of a version gives the variable another value, and that test."""
    used_if: Guard | None
    """Set if every use is under a test of a version."""


@lru_cache(maxsize=16)
def _mentions(source: Source, variable: str) -> _Mentions:
    replacements, uses = [], []
    for offset in mentions_of(source, variable)[:_MAX_MENTIONS]:
        other, guard = statement_at(source, offset), guard_at(source, offset)
        if other.variable != variable:
            uses.append(Truth.YES if is_prose(source, offset) else guard)
        elif _tests_version(guard) and _replaces(other):
            replacements.append((other.start, guard))
    is_tested = uses and all(map(_tests_version, uses))
    return _Mentions(replacements, Not(AllOf(tuple(map(Not, uses)))) if is_tested else None)


def _guard(source: Source, start: int, statement: Statement) -> Guard:
    """The list's guard. Includes version tests that replace its variable or guard every use of it."""
    if is_overwritten(source, statement):
        return Truth.NO
    own = guard_at(source, start)
    if not statement.variable:
        return own
    replacements, used_if = _mentions(source, statement.variable)
    parts: list[Guard] = [Not(guard) for offset, guard in replacements if offset > start and guard != own]
    if used_if is not None and not statement.appends:
        parts.append(used_if)
    return AllOf((own, *parts)) if parts else own


def _tests_version(guard: Guard) -> bool:
    return _ABOUT_VERSION.search(repr(guard)) is not None


def _replaces(statement: Statement) -> bool:
    if b"filter-out" in statement.text:
        return True
    return not statement.appends and b"?=" not in statement.text and b"CACHE" not in statement.text


@lru_cache(maxsize=1)
def _enables_cuda(source: Source) -> re.Match[bytes] | None:
    return _ENABLES_CUDA.search(source.code)


def _yields_to_cudaarchs(source: Source, offset: int) -> bool:
    """CMake reads CUDAARCHS as it enables CUDA. Before policy CMP0126, that replaces an earlier value."""
    if (enabled := _enables_cuda(source)) and enabled.start() < offset:
        return "'CMAKE_CUDA_ARCHITECTURES'" in repr(guard_at(source, offset))
    return source.mentions(
        rb"(?i:cmake_minimum_required)\s*\(\s*VERSION\s+3\.(?:1[89]|20|\d)\b(?![.\d]*\.\.\.)"
    )


def _list(source: Source, entries: list[ArchEntry], variable: str | None = None) -> ArchList:
    start = entries[0].at.start
    statement = statement_at(source, start)
    is_flags = variable is None
    variable = statement.variable if variable is None else variable
    appends = statement.appends and statement.variable == variable
    return ArchList(
        at=entries[0].at,
        guard=_guard(source, start, statement),
        entries=tuple(entries),
        variable=variable,
        appends=appends,
        may_be_empty=(appends and source.language in _SHELL_LIKE) or (is_flags and bool(variable)),
        yields_to_cudaarchs=variable == "CMAKE_CUDA_ARCHITECTURES" and _yields_to_cudaarchs(source, start),
        cuda=cuda_at(source, start) if source.language == "docker" else None,
    )


def _flag_lists(source: Source) -> Iterator[ArchList]:
    def place(entry: ArchEntry) -> object:
        return command_at(source, entry.at.start), guard_at(source, entry.at.start)

    found = sorted(limited(flag_entries(source)), key=lambda entry: entry.at.start)
    for _, group in groupby((entry for entry in found if not is_prose(source, entry.at.start)), place):
        entries = list(group)
        for index, (one, other) in enumerate(pairwise(entries)):
            gap = source.content[one.whole.end : other.whole.start]
            touches = one.joiner == other.joiner and _SEPARATOR.fullmatch(gap) is not None
            entries[index] = replace(one, touches_next=touches)
        yield _list(source, entries)


def _architectures(source: Source) -> Iterator[Site]:
    if not _SOME_ARCH.search(source.content) or runs_elsewhere(source):
        return
    values = limited(value_lists(source))
    bare = [
        _list(source, entries, name) for name, entries in values if not is_prose(source, entries[0].at.start)
    ]
    lists = sorted([*_flag_lists(source), *bare], key=lambda each: each.at.start)
    yield from lists
    if lists and _builds_more(source, bare):
        yield ComputedArchs(lists[0].at)


def _builds_more(source: Source, bare: list[ArchList]) -> bool:
    """Whether the build may make code that its lists do not show."""
    if _AUTOMATIC.search(source.code):
        return True
    if any(each.entries[0].spelling == "number" for each in bare):
        # Bare numbers stand for machine code alone only if the file is seen to make them so.
        return not source.mentions(rb"code=sm_[${%]") or source.mentions(rb"code=\S{0,40}compute_[${%]")
    return not bare and _COMPUTED.search(source.code) is not None


@scanner(
    "make", "cmake", "shell", "docker", triggers=[b"arch", b"sm_", b"sms", b"compute_cap"], ignore_case=True
)
def in_build_files(source: Source) -> Iterator[Site]:
    return _architectures(source)


@scanner("python", "yaml", "json", "toml", triggers=_TRIGGERS)
def in_scripts_and_settings(source: Source) -> Iterator[Site]:
    return _architectures(source)


@scanner("cmake", triggers=[b"CUDA_ARCHITECTURES"])
def emptied(source: Source) -> Iterator[EmptyArchs]:
    for match in _EMPTY.finditer(source.code):
        if source.code.find(b"CUDA_ARCHITECTURES", match.end()) < 0:
            yield EmptyArchs(source.span(*match.span(1)), guard_at(source, match.start(1)))
