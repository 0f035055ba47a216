"""The includes of cuDNN, and of the libraries in CCCL."""

import re
from collections.abc import Iterator

from gpudoctor.facts.sites import Include
from gpudoctor.project.guards import guard_at
from gpudoctor.project.scanners import scanner
from gpudoctor.project.source import Source

# Cooperative groups include libcu++, whose headers have no suffix, unlike those in a project's cuda folder.
_INCLUDE = re.compile(
    rb'include[ \t]*[<"](?:(?P<cccl>thrust/|cub/|cuda/std/|cuda/\w+[>"]|cooperative_groups[./])|cudnn\.h)'
)


@scanner("cpp", triggers=[_INCLUDE])
def includes(source: Source) -> Iterator[Include]:
    for match in _INCLUDE.finditer(source.code):
        at = source.span(match.start(), source.code.find(b"\n", match.end()) % (len(source.code) + 1))
        yield Include(at, guard_at(source, match.start()), "cccl" if match["cccl"] else "cudnn")
