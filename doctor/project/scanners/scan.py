"""Runs every scanner over a project, a few files in memory at a time."""

from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpudoctor.facts.project import Project, Site, Skipped
from gpudoctor.project.scanners import triggered_by
from gpudoctor.project.silence import silenced
from gpudoctor.project.source import Source, Unparsable
from gpudoctor.project.walk import Walk

_READ_AHEAD_BYTES = 256 * 1024


def _read_ahead(sources: Iterable[Source]) -> Iterator[Source]:
    """Reading files in batches before scanning them is about 10% faster than alternating."""
    waiting: deque[Source] = deque()
    size = 0
    for source in sources:
        waiting.append(source)
        size += len(source.content)
        if size >= _READ_AHEAD_BYTES:
            size = 0
            while waiting:
                yield waiting.popleft()
    while waiting:
        yield waiting.popleft()


def sites_in(source: Source) -> tuple[list[Site], str | None]:
    """What the scanners find, and the reason if one of them could not read the file."""
    sites: list[Site] = []
    reason = None
    for scanner in triggered_by(source):
        try:
            sites += list(scanner.function(source))
        except Unparsable as error:
            reason = str(error)
        except RecursionError:
            reason = "its code is nested too deeply"
    return sites, reason


def scan(path: Path, exclude: Iterable[str] = ()) -> Project:
    walk = Walk(path, exclude)
    sites: dict[type[Site], list[Site]] = {}
    ignored: dict[tuple[str, int], frozenset[str]] = {}
    paths = []
    for source in _read_ahead(walk.sources()):
        paths.append(source.path)
        found, reason = sites_in(source)
        for site in found:
            sites.setdefault(type(site), []).append(site)
        if reason:
            walk.skipped.append(Skipped(source.path, reason))
        for line, ids in silenced(source):
            ignored[source.path, line] = ids.union(ignored.get((source.path, line), ()))
    return Project(
        root=str(walk.root),
        has_cuda_sources=any(path.endswith(".cu") for path in paths),
        ignored=ignored,
        sites=sites,
        sources=frozenset(paths),
        binaries=tuple(walk.binaries),
        skipped=tuple(sorted(walk.skipped, key=lambda each: each.path)),
    )
