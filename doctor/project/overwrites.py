"""Detects assignments that are overwritten before they can be read."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import lru_cache

from gpudoctor.facts.guards import Truth
from gpudoctor.project.guards import guard_at
from gpudoctor.project.source import Source
from gpudoctor.project.statements import Statement, mentions_of, statement_at

_MAX_STATEMENTS = 200
_NOT_BLANK = re.compile(rb"\S")
# An assignment that runs nothing, and that always takes effect.
_PLAIN = {
    "cmake": re.compile(rb"(?s)(?!.*\b(?:CACHE|PARENT_SCOPE)\b).*"),
    "make": re.compile(rb"(?s)(?![\r ]*(?:\t|override))[^=?]*=.*"),
    "shell": re.compile(
        rb"""\s*(?:export +)?\w+\+?=(?:"(?:[^"`$]|\$(?!\())*+"|'[^']*+'|[^\s"'`(;&|])*+\s*"""
    ),
    "python": re.compile(rb"[^(]*"),
}
_BRANCHES = re.compile(rb"(?i)\s*(?:if(?:n?eq|n?def)?|elif|elseif|else|endif|fi)\b")
_READS_NOTHING = {
    "cmake": re.compile(rb"(?i)\s*(?:if|elseif|else|endif|message|option|set|cmake_policy)\s*\("),
    "make": re.compile(rb"(?!\s*(?:-?include|define|endef)\b)"),
    "shell": re.compile(rb"\s*(?:fi\s*\Z|echo\b[^;&|`(]*\Z)"),
}


def _following(source: Source, statement: Statement) -> Iterator[tuple[int, Statement]]:
    offset = statement.end
    for _ in range(_MAX_STATEMENTS):
        if not (word := _NOT_BLANK.search(source.code, offset)):
            return
        statement = statement_at(source, word.start())
        yield word.start(), statement
        offset = max(statement.end, word.end())


def _target(source: Source, statement: Statement) -> object:
    """In Python, the indentation tells the scope, and the subscript which item is set."""
    if source.language != "python":
        return statement.variable
    line = source.code[source.line_start(statement.start) : statement.end]
    return line.partition(b"=")[0].strip(b"\r").rstrip()


@lru_cache(maxsize=1)
def _replacing(source: Source) -> dict[str, list[int]]:
    """For each variable asked about, where it is assigned without its old value."""
    return {}


def _is_replaced_later(source: Source, statement: Statement) -> bool:
    name, known = statement.variable, _replacing(source)
    if name not in known:
        others = (statement_at(source, offset) for offset in mentions_of(source, name))
        known[name] = [each.start for each in others if each.variable == name and not each.appends]
    return bisect_left(known[name], statement.end) < len(known[name])


@lru_cache(maxsize=1)
def is_overwritten(source: Source, statement: Statement) -> bool:
    plain, harmless = _PLAIN.get(source.language), _READS_NOTHING.get(source.language)
    # A default value can be overwritten like any other.
    as_plain = statement.text.replace(b"?=", b"=").replace(b"CACHE", b"")
    if not (statement.variable and plain and plain.fullmatch(as_plain)):
        return False
    if not _is_replaced_later(source, statement):
        return False
    name = re.compile(rb"\b%s(?!\w)" % re.escape(statement.variable.encode()))
    is_same_block = True
    for offset, other in _following(source, statement):
        is_assignment = bool(other.variable and plain.fullmatch(other.text))
        mentions = len(name.findall(other.text))
        if is_assignment and _target(source, other) == _target(source, statement):
            is_sure = is_same_block or guard_at(source, offset) == Truth.YES
            if is_sure and mentions == 1 and not other.appends:
                return True
        elif source.language == "make" and other.text.startswith(b"\t") and not other.variable:
            continue  # A recipe sees the last value in the file.
        elif mentions or not (is_assignment or (harmless and harmless.match(other.text))):
            return False
        is_same_block = is_same_block and not _BRANCHES.match(other.text)
    return False
