"""Finds the headers of a project that are certainly compiled: its sources include them, under no #if."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from gpudoctor.facts.build_context import COMPILED
from gpudoctor.facts.guards import GuardContext
from gpudoctor.facts.project import Project
from gpudoctor.project.guards import guard_at
from gpudoctor.project.source import Source, Unparsable
from gpudoctor.project.walk import read_source

_INCLUDE = re.compile(rb'#[ \t]*include[ \t]*[<"]([^>"\n]+)')
_MAX_FILES = 2000


def _included(project: Project, path: str) -> Iterator[str]:
    with suppress(OSError, Unparsable):
        source = Source(path, "cpp", read_source(f"{project.root}/{path}") or b"")
        for match in _INCLUDE.finditer(source.code):
            if GuardContext("version").reaches_by_default(guard_at(source, match.start())):
                yield match[1].decode(errors="surrogateescape")


def compiled_headers(project: Project) -> frozenset[str]:
    by_name = defaultdict(list)
    for path in project.sources:
        by_name[posixpath.basename(path)].append(path)
    waiting = sorted(path for path in project.sources if path.endswith(COMPILED))[:_MAX_FILES]
    found: set[str] = set()
    while waiting and len(found) < _MAX_FILES:
        path = waiting.pop()
        for name in _included(project, path):
            beside = posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
            others = (each for each in by_name[posixpath.basename(name)] if f"/{each}".endswith(f"/{name}"))
            headers = [beside] if beside in project.sources else list(others)
            if len(headers) == 1 and headers[0] not in found:
                found.add(headers[0])
                waiting += headers
    return frozenset(found)
