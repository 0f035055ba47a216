"""Finds a project's builds, and chooses one command for each source file."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from gpudoctor.facts.project import Project
from gpudoctor.project.builds import cmake_script, database, make_goals, python_script
from gpudoctor.project.builds.extensions import NO_TORCH, torch_flags
from gpudoctor.project.builds.flags import allowed
from gpudoctor.project.builds.reading import MAX_STEPS, Reading
from gpudoctor.project.builds.units import Machine, Unit, driver_for
from gpudoctor.project.c_files import CFiles
from gpudoctor.system.text_files import names, read

READERS: dict[str, Callable[[Reading], object]] = {
    python_script.NAME: python_script.read_setup,
    **dict.fromkeys(make_goals.NAMES, lambda reading: make_goals.Make(reading).read()),
    cmake_script.NAME: cmake_script.read_cmake,
    database.NAME: database.read_database,
}
_STEPS_IN_ALL = 5 * MAX_STEPS
_USES_TORCH = re.compile(r'include[ \t]*[<"](?:torch|ATen|c10|THC)/')


@dataclass
class Survey:
    units: list[Unit] = field(default_factory=list)
    generated: set[str] = field(default_factory=set)
    """The names of files that a build writes."""
    unread: list[str] = field(default_factory=list)
    """Build files that could not be read to their end."""
    unbuilt: list[str] = field(default_factory=list)
    """CUDA sources that no build is seen to compile."""
    absent: list[str] = field(default_factory=list)
    """Sources that a build names, and that are not there."""


def _databases(root: str) -> Iterator[str]:
    """At the top, or in a build folder such as `build` or `out/release`, which git may ignore."""
    folders = [root, *(os.path.join(root, name) for name in names(root) if not name.startswith("."))]
    builds = (each for each in folders[1:] if re.search("(?i)build|^out$", os.path.basename(each)))
    folders += [os.path.join(each, name) for each in builds for name in names(each)]
    return filter(os.path.isfile, (os.path.join(each, database.NAME) for each in folders))


def build_files(project: Project) -> list[str]:
    """The shallowest first, since they may lead to the others."""
    order = list(READERS)
    found = [path for path in project.sources if os.path.basename(path) in order[:-1]]
    found.sort(key=lambda path: (path.count("/"), order.index(os.path.basename(path)), path))
    return [os.path.join(project.root, path) for path in found]


def _has_cuda(units: list[Unit]) -> bool:
    return any(each.driver == "nvcc" for each in units)


def _as_side_build(reading: Reading) -> list[Unit]:
    """The units of a build that lies inside another, which does not lead to it."""
    name = os.path.basename(reading.path)
    doubt = "" if name == python_script.NAME else f"the main build is not seen to use its {name}"
    return [each._replace(optional=True, doubt=each.doubt or doubt) for each in reading.units]


def _readings(project: Project, machine: Machine, paths: list[str]) -> Iterator[Reading]:
    """Of each build file that no earlier one leads to."""
    seen: set[str] = set()
    steps = _STEPS_IN_ALL
    for path in (each for each in paths if each not in seen):
        reading = Reading(project.root, path, machine, given := min(steps, MAX_STEPS))
        with reading.within_limits():
            READERS[os.path.basename(path)](reading)
        steps -= given - reading.steps_left
        seen |= reading.files
        yield reading


def _units(readings: list[Reading]) -> Iterator[Unit]:
    """Beside a build with CUDA sources, one without any is optional. Inside it, it is left out."""
    with_cuda = {Path(each.path).parent for each in readings if _has_cuda(each.units)}
    for reading in readings:
        path = Path(reading.path)
        if path.name == database.NAME:
            yield from reading.units
        elif not with_cuda.isdisjoint(path.parent.parents):
            yield from _as_side_build(reading) if _has_cuda(reading.units) else ()
        elif with_cuda and not _has_cuda(reading.units) and path.name != python_script.NAME:
            yield from (each._replace(optional=True) for each in reading.units)
        else:
            yield from reading.units


def _by_default_flags(project: Project, machine: Machine, path: str) -> Unit:
    source = os.path.join(project.root, path)
    folders = (os.path.dirname(source), project.root, f"{project.root}/include", *machine.cuda_includes)
    flags, driver = [f"-I{each}" for each in folders], driver_for(path) or "nvcc"
    doubt = "no build file gives its flags"
    if _USES_TORCH.search(read(source)):
        flags, doubt = (
            torch_flags(machine, "extension", flags, driver == "nvcc"),
            doubt if machine.torch else NO_TORCH,
        )
    origin = Reading(project.root, source, machine).place(source, 1)
    return Unit(source, driver, tuple(flags), project.root, origin, doubt, guessed=True)


def _rank(unit: Unit) -> tuple[bool, bool]:
    return unit.optional, bool(unit.doubt or allowed(unit.flags, unit.driver == "nvcc").doubt)


def survey_builds(project: Project, machine: Machine, is_one_file: bool) -> Survey:
    survey, root = Survey(), os.path.join(project.root, "")
    paths = [*([] if is_one_file else _databases(project.root)), *build_files(project)]
    chosen: dict[str, Unit] = {}
    absent = set()
    readings = list(_readings(project, machine, paths))
    survey.generated = {name for each in readings for name in each.generated}
    survey.unread = [each.place(each.path, 1).path for each in readings if not each.is_whole]
    for unit in _units(readings):
        source = os.path.realpath(unit.source)
        path = source.removeprefix(root)
        if path in project.sources or (is_one_file and source.startswith(root) and os.path.isfile(source)):
            old = chosen.get(path)
            if not old or (not old.origin.path.endswith(database.NAME) and _rank(unit) < _rank(old)):
                chosen[path] = unit._replace(source=source)
        elif source.startswith(root) and not unit.optional and not os.path.exists(source):
            absent.add(path)
    survey.absent = sorted(absent)
    left = sorted(path for path in project.sources - chosen.keys() if path.endswith(".cu") or is_one_file)
    files = CFiles(project)
    survey.unbuilt = [path for path in left if driver_for(path) and not files.is_fragment(path)]
    survey.units = [chosen[path] for path in sorted(chosen)]
    if not _has_cuda(survey.units):
        survey.units += [_by_default_flags(project, machine, path) for path in survey.unbuilt]
        survey.unbuilt = []
    return survey
