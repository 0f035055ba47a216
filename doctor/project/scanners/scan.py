"""Runs every scanner over a project, a few files in memory at a time."""

from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path

from gpudoctor.facts.declarations import Declarations
from gpudoctor.facts.project import Project, Site, Skipped
from gpudoctor.project.dependencies.kinds import declares_dependencies
from gpudoctor.project.scanners import triggered_by
from gpudoctor.project.silence import silenced
from gpudoctor.project.source import Source, Unparsable
from gpudoctor.project.statements import runs_elsewhere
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


def _dependencies_in(root: Path, source: Source) -> tuple[list[Declarations], list[Source], str | None]:
    """What it declares and the files that it includes, or the reason why it cannot be read."""
    from gpudoctor.project.dependencies.files import Malformed, read_source

    try:
        declarations, included = read_source(root, source)
    except Malformed as error:
        return [], [], error.reason_for(source)
    return [declarations], included, None


def scan(path: Path, exclude: Iterable[str] = ()) -> Project:
    walk = Walk(path, exclude)
    sites: dict[type[Site], list[Site]] = {}
    ignored: dict[tuple[str, int], frozenset[str]] = {}
    paths = []
    constraints: set[str] = set()
    for source in _read_ahead(walk.sources()):
        paths.append(source.path)
        found, reason = sites_in(source) if source.encoding == "utf-8" else ([], None)
        included: list[Source] = []
        if not reason and declares_dependencies(source) and not runs_elsewhere(source):
            declarations, included, reason = _dependencies_in(walk.root, source)
            found += declarations
        constraints.update(each.path for each in included if "constraint" in each.name.lower())
        for site in found:
            sites.setdefault(type(site), []).append(site)
        if reason:
            walk.skipped.append(Skipped(source.path, reason))
        for each in (source, *included):
            for line, ids in silenced(each):
                ignored[each.path, line] = ids.union(ignored.get((each.path, line), ()))
    if constraints:  # They are judged with the files that they constrain.
        sites[Declarations] = [each for each in sites[Declarations] if each.at.path not in constraints]
    return Project(
        root=str(walk.root),
        has_cuda_sources=any(path.endswith(".cu") for path in paths),
        ignored=ignored,
        sites=sites,
        sources=frozenset(paths),
        binaries=tuple(walk.binaries),
        skipped=tuple(sorted(walk.skipped, key=lambda each: each.path)),
    )
