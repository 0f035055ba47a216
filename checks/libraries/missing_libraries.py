"""The words, places and fixes shared by findings about a library that a binary will not get."""

import os
from collections.abc import Iterable, Iterator

from gpudoctor.core.findings import Command, Fix, Location
from gpudoctor.core.wording import listed
from gpudoctor.facts.closures import MissingLibrary, ProjectBinaries

_WHEN = {
    "start": "imports it",
    "first call": "loads it at the first call",
    "run time": "opens it at run time",
}


def by_root(lacks: Iterable[MissingLibrary]) -> list[list[MissingLibrary]]:
    """One group for each program, except that programs which lack the same in one folder share one."""
    roots: dict[str, list[MissingLibrary]] = {}
    for lack in lacks:
        roots.setdefault(lack.root, []).append(lack)
    groups: dict[object, list[MissingLibrary]] = {}
    for root, group in roots.items():
        groups.setdefault((os.path.dirname(root), frozenset(each.library.name for each in group)), group)
    return list(groups.values())


def names(lacks: Iterable[MissingLibrary]) -> str:
    return listed(dict.fromkeys(os.path.basename(lack.library.name) for lack in lacks))


def place(binaries: ProjectBinaries, lack: MissingLibrary) -> Location:
    return Location(os.path.relpath(lack.root, binaries.root).replace(os.sep, "/"), 1)


def evidence(lacks: Iterable[MissingLibrary]) -> Iterator[tuple[str, str]]:
    for lack in lacks:
        library = lack.library
        user = f"{os.path.basename(library.needed_by or lack.root)} {_WHEN[library.when]}"
        if library.path and library.problem:
            yield "broken", f"{library.path}: {library.problem} ({user})"
        else:
            yield "needs" if library.assumed else "missing", f"{library.name} ({user})"
        yield from (("skipped", f"{each.path}: {each.problem}") for each in library.skipped)
        yield from (("unused", f"{path}, which the search does not reach") for path in lack.copies)


def copy_beside(lacks: list[MissingLibrary]) -> list[Fix]:
    """For Windows, where the program's own folder is searched first."""
    if not all(lack.copies for lack in lacks):
        return []
    folder = os.path.dirname(lacks[0].root)
    files = list(dict.fromkeys(path for lack in lacks for path in (lack.copies[0], *lack.companions)))
    command = Command(("cp", "--", *files, folder))
    summary = f"Copy {listed(map(os.path.basename, files))} beside {os.path.basename(lacks[0].root)}"
    return [Fix(summary, "safe", commands=(command,))]


def unseen_path(binaries: ProjectBinaries) -> list[tuple[str, str]]:
    if binaries.windows_is_visible:
        return []
    return [("unseen", "the Windows machine's system folder and PATH, either of which could supply it")]
