"""What a package runs on: the framework that its settings choose, or GPU packages that it tries to import."""

import ast
import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple

import msgspec

from gpudoctor.packages import caches
from gpudoctor.packages.distributions.candidate import Candidate
from gpudoctor.packages.distributions.listing import Listing
from gpudoctor.packages.distributions.modules import Finder, top_level
from gpudoctor.packages.distributions.statements import statements
from gpudoctor.system import text_files


class BackEnd(NamedTuple):
    owner: Listing
    lacking: str
    """The module or name that stops its import; empty if there is none."""


class _Settings(msgspec.Struct):
    backend: str = ""


def chosen(candidate: Candidate) -> str:
    """The module of the framework; empty if its record tells of no choice."""
    if not (choice := candidate.record.back_end):
        return ""
    saved = ""
    with suppress(msgspec.DecodeError):
        saved = msgspec.json.decode(text_files.read(caches.path_of(choice.file)), type=_Settings).backend
    name = os.environ.get(choice.variable) or saved or choice.default
    return choice.aliases.get(name, name)


def _imports(nodes: list[ast.stmt]) -> list[tuple[str, list[str]]]:
    found = (one for each in nodes for one in ast.walk(each) if isinstance(one, ast.Import | ast.ImportFrom))
    return list(statements("".join(f"\n{ast.unparse(each)}" for each in found), ""))


def _lacking(finder: Finder, module: str, names: list[str]) -> str:
    if not finder.find(module):
        parent, _, last = module.rpartition(".")
        return "" if finder.may_define(parent, last) else module
    return next((f"{module}.{each}" for each in names if not finder.may_define(module, each)), "")


def tried(candidate: Candidate, owners: Mapping[str, Listing]) -> Iterator[BackEnd]:
    """`owners` has the installed GPU packages by top-level module. A handler may try another spelling."""
    sources = (each for each in candidate.imports.sources.values() if "\ntry:" in each)
    for block in (each for source in sources for each in top_level(source) if isinstance(each, ast.Try)):
        for body in (block.body, *(each.body for each in block.handlers)):
            lacking: dict[str, str] = {}
            for module, names in _imports(body):
                if (top := module.partition(".")[0]) in owners:
                    lacking[top] = lacking.get(top) or _lacking(candidate.site.finder, module, names)
            yield from (BackEnd(owners[top], name) for top, name in lacking.items())
