"""Reads small builds, and asks the real tools what they would run."""

import os
import subprocess

from gpudoctor.core.findings import Location
from gpudoctor.project.builds.commands import Command, units_of
from gpudoctor.project.builds.flags import allowed
from gpudoctor.project.builds.reading import Reading
from gpudoctor.project.builds.shell import Shell
from gpudoctor.project.builds.survey import READERS
from gpudoctor.project.builds.units import Machine, Torch, joined
from support.edits import write
from support.tools import program

TORCH = Torch("2.5.1", "12.4", ("/torch/include",), ("--expt-relaxed-constexpr",), "c++17")
MACHINE = Machine(
    "/cuda", (12, 4, 131), ("/cuda/include",), python=(3, 11, 7), python_includes=("/python",), torch=TORCH
)


def read(root, files, machine=MACHINE, **limits):
    """The reading of the first file."""
    root, name = str(write(root, files)), next(iter(files))
    reading = Reading(root, os.path.join(root, name), machine, **limits)
    with reading.within_limits():
        READERS[os.path.basename(name)](reading)
    return reading


def by_name(reading):
    return {os.path.relpath(unit.source, reading.root): unit for unit in reversed(reading.units)}


def doubt(unit):
    return unit.doubt or allowed(unit.flags, unit.driver == "nvcc").doubt


def meaning(unit):
    """What decides how a unit compiles, whatever the order and spelling of its flags."""
    flags = allowed(unit.flags, unit.driver == "nvcc")
    folders = {os.path.realpath(joined(unit.folder, path)) for _, path in flags.folders}
    return unit.driver, folders, set(flags.macros), {*flags.plain, *flags.for_host}


def as_make_prints(root, *arguments):
    """The units in the output of a real `make -n`."""
    argv = [program("make"), "--always-make", "--dry-run", "--print-directory", *arguments]
    env = {"PATH": os.environ["PATH"], "LC_ALL": "C"}
    done = subprocess.run(argv, cwd=root, env=env, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    reading, folders = Reading(str(root), "", MACHINE), []

    def start(shell, argv, _):
        reading.units += units_of(Command(argv, shell.folder, Location("", 1)))

    for line in done.stdout.replace("\\\n", " ").splitlines():
        if "Entering directory" in line:
            folders.append(line.split("'")[1])
        elif "Leaving directory" in line:
            folders.pop()
        else:
            Shell(reading, folders[-1], {}, start).run(line)
    return by_name(reading)
