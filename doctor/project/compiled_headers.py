"""Finds the headers of a project that are certainly compiled: its sources include them, under no #if."""

from contextlib import suppress

from gpudoctor.facts.build_context import COMPILED
from gpudoctor.facts.guards import GuardContext
from gpudoctor.facts.project import Project
from gpudoctor.project.c_files import CFiles
from gpudoctor.project.guards import guard_at
from gpudoctor.project.source import Unparsable

_MAX_FILES = 2000


def compiled_headers(project: Project) -> frozenset[str]:
    files = CFiles(project)
    waiting = [path for path in files.paths if path.endswith(COMPILED)][:_MAX_FILES]
    found: set[str] = set()
    while waiting and len(found) < _MAX_FILES:
        path = waiting.pop()
        with suppress(Unparsable):
            for offset, _, headers in files.includes(path):
                is_new = len(headers) == 1 and headers[0] not in found
                if is_new and GuardContext("version").reaches_by_default(guard_at(files.read(path), offset)):
                    found.add(headers[0])
                    waiting += headers
    return frozenset(found)
