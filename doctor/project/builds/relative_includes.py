"""Headers that a torch extension reaches only through a relative folder, which ninja does not start from."""

import os
from collections.abc import Iterator

from gpudoctor.facts.project import Project
from gpudoctor.facts.relative_includes import BuildCommand, RelativeInclude
from gpudoctor.project.builds.extensions import NINJA_FOLDER
from gpudoctor.project.builds.flags import allowed
from gpudoctor.project.builds.python_script import read_setup
from gpudoctor.project.builds.reading import MAX_STEPS, Reading
from gpudoctor.project.builds.units import Machine, Unit, joined
from gpudoctor.project.c_files import CFiles
from gpudoctor.toolchain.dev_files import find_header


def _unreached(unit: Unit, files: CFiles) -> Iterator[tuple[str, str]]:
    """Each such header, with its folder as setup.py gives it."""
    root, top = files.project.root, unit.folder.removesuffix(NINJA_FOLDER)
    given = [value for _, value in allowed(unit.flags, unit.driver == "nvcc").folders]
    searched = [joined(unit.folder, each) for each in given]
    relative = [each for each in given if not os.path.isabs(each)]
    start = os.path.relpath(unit.source, root)
    for path in files.closure([start]) if relative and start in files.project.sources else ():
        for include in files.includes(path):
            if not find_header(include.name, [os.path.dirname(f"{root}/{path}"), *searched]):
                yield from (
                    (include.name, each)
                    for each in relative
                    if find_header(include.name, [joined(top, each)])
                )


def relative_includes(project: Project, machine: Machine) -> Iterator[RelativeInclude]:
    files, steps = CFiles(project), MAX_STEPS
    for command in project.all(BuildCommand):
        reading = Reading(project.root, os.path.join(project.root, command.at.path), machine, steps)
        with reading.within_limits():
            read_setup(reading)
        steps = reading.steps_left
        units = (each for each in reading.units if each.folder.endswith(NINJA_FOLDER) and not each.guessed)
        if found := next((each for unit in units for each in _unreached(unit, files)), None):
            yield RelativeInclude(command, *found)
