"""A Linux binary's dependencies: what the loader maps, and then what is opened at run time."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpudoctor.binaries.elf import Elf
from gpudoctor.binaries.loader import Library, Load, Process
from gpudoctor.binaries.runtime import opened_by
from gpudoctor.binaries.search import tidy
from gpudoctor.facts.dependency import MKLML_LINUX, Dependency, Skipped, When


class _Step(NamedTuple):
    load: Load
    when: When = "start"
    optional: bool = False
    caller: str | None = None


def dependencies(process: Process, load: Load, *roots: Elf, copies: bool = True) -> list[Dependency]:
    """The libraries of `load`, and those that they or `roots` go on to open in `process`.

    `copies=False` is faster: it looks for other copies only of libraries that have a problem.
    """
    found: dict[tuple[str, str | None], Dependency] = {}
    for step in _steps(process, load, roots):
        for library in step.load.libraries:
            key = (library.name, library.path)
            problem = library.problem or _version_problem(step.load, library)
            if key not in found or (problem and not found[key].problem):
                found[key] = _dependency(library, problem, step, copies or bool(problem))
    return list(found.values())


def _steps(process: Process, load: Load, roots: Iterable[Elf]) -> Iterator[_Step]:
    yield _Step(load)
    queue = deque(dict.fromkeys([*roots, *_files(load)]))
    seen = set(queue)
    while queue:
        caller = queue.popleft()
        for name, optional in opened_by(caller):
            later = _open(process, name, caller)
            yield _Step(later, "run time", optional, caller.path)
            queue.extend(file for file in _files(later) if file not in seen)
            seen.update(queue)


def _files(load: Load) -> list[Elf]:
    return [library.elf for library in load.libraries if library.elf]


def _open(process: Process, name: str, caller: Elf) -> Load:
    """Paddle first tries the folder that its flag names."""
    folder = process.environment.get("FLAGS_mklml_dir") if name == MKLML_LINUX else None
    if folder and (load := process.dlopen(os.path.join(folder, name), caller.path)).ok:
        return load
    return process.dlopen(name, caller.path)


def _version_problem(load: Load, library: Library) -> str | None:
    missing = [each for each in load.missing_versions if each.path == library.path]
    if not missing:
        return None
    versions = ", ".join(dict.fromkeys(each.version for each in missing))
    users = ", ".join(dict.fromkeys(os.path.basename(each.needed_by) for each in missing))
    return f"it lacks version {versions}, needed by {users}"


def _dependency(library: Library, problem: str | None, step: _Step, copies: bool) -> Dependency:
    needed_by = library.needed_by or step.caller
    shadowed, skipped = (library.shadowed, library.skipped) if copies else ([], [])
    return Dependency(
        library.name,
        library.path and tidy(library.path),
        library.via.kind if library.via else None,
        tuple(tidy(each.path) for each in shadowed),
        tuple(Skipped(tidy(each.path), each.problem or "") for each in skipped),
        problem,
        needed_by and tidy(needed_by),
        f"{library.via or ''}{', already loaded' if library.already_loaded and shadowed else ''}",
        step.when,
        step.optional,
    )
