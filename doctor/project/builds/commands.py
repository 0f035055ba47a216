"""Recognises a compiler's command line, and takes it apart."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from gpudoctor.core.findings import Location
from gpudoctor.project.builds.flags import Option, options
from gpudoctor.project.builds.units import UNKNOWN, Driver, Unit, driver_for, joined

_LAUNCHERS = {"ccache", "sccache", "distcc", "env", "nice", "time", "sudo"}
_HOST = re.compile(r"(?:[\w.-]+-)?(?:(g\+\+|c\+\+|clang\+\+)|gcc|cc|clang)(?:-[0-9.]+)?")
_WRAPPER = re.compile(r"(?:mpi|h5p?)(?:(c\+\+|cxx|CC)|cc)|(icpc|icpx|nvc\+\+)|icc|icx")
_NO_COMPILING = {"-E", "-M", "-MM", "--preprocess", "--generate-dependencies", "--version"}


class Command(NamedTuple):
    """A program that a build starts."""

    argv: Sequence[str]
    folder: str
    origin: Location
    doubt: str = ""
    guessed: bool = False
    optional: bool = False
    expand: Callable[[str], list[str]] | None = None
    """The arguments that words of the build file would become, if they were written in this command."""


class Compiling(NamedTuple):
    driver: Driver
    options: list[Option]
    inputs: list[str]
    doubt: str

    def value(self, *names: str) -> str | None:
        return next((each.value for each in reversed(self.options) if each.name in names), None)

    def has(self, *names: str) -> bool:
        return self.value(*names) is not None


def _driver(program: str, arguments: Sequence[str]) -> tuple[Driver | None, str]:
    name = os.path.basename(program)[-100:]
    if name == "nvcc":
        return "nvcc", ""
    if match := _HOST.fullmatch(name):
        return "c++" if match[1] else "c", f"the build uses {name}" if "clang" in name else ""
    if match := _WRAPPER.fullmatch(name):
        return "c++" if match.lastindex else "c", f"the build uses {name}"
    if UNKNOWN in name and ("-c" in arguments or "-o" in arguments):
        kinds = set(map(driver_for, arguments))
        return "nvcc" if "nvcc" in kinds else "c++" if "c++" in kinds else "c", "its compiler is not known"
    return None, ""


def compiling(argv: Sequence[str]) -> Compiling | None:
    """None unless the program is a compiler."""
    passed = (
        at for at, word in enumerate(argv) if os.path.basename(word) not in _LAUNCHERS and "=" not in word
    )
    if (first := next(passed, None)) is None:
        return None
    driver, doubt = _driver(argv[first], argv[first + 1 :])
    if driver is None:
        return None
    found = list(options(argv[first + 1 :], driver == "nvcc"))
    inputs = [each.value for each in found if not each.name]
    return Compiling(driver, [each for each in found if each.name], inputs, doubt)


def units_of(command: Command) -> Iterator[Unit]:
    line = compiling(command.argv)
    if not line or line.has(*_NO_COMPILING):
        return
    sources = [each for each in line.inputs if driver_for(each) and UNKNOWN not in each]
    flags = [word for each in line.options for word in each.words]
    flags += [each for each in line.inputs if each.startswith("@") or each.strip(UNKNOWN) == ""]
    shared, doubt = tuple(filter(None, flags)), command.doubt or line.doubt
    for source in sources:
        driver = "c++" if line.driver == "c" and driver_for(source) != "c" else line.driver
        if driver == "nvcc" or driver_for(source) != "nvcc" or line.value("-x") in ("c", "c++"):
            path = joined(command.folder, source)
            yield Unit(path, driver, shared, command.folder, command.origin, doubt, *command[4:6])
