"""What the readers of all frameworks share."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from gpudoctor.binaries.pe import read_pe
from gpudoctor.binaries.reader import BinaryError
from gpudoctor.core.units import Version, format_version
from gpudoctor.core.wording import plural
from gpudoctor.data import cuda
from gpudoctor.facts.frameworks import Framework
from gpudoctor.facts.python import Distribution, PythonEnvironment
from gpudoctor.packages import contents, metadata
from gpudoctor.packages.platforms import platform_of
from gpudoctor.packages.session import Session, picked
from gpudoctor.system import text_files

Simulate = Callable[[Framework, PythonEnvironment, Session], None]
_PYTHON_TAG = re.compile(r"\.(?:cpython-|cp)(\d)(\d+)")
_PYTHON_DLL = re.compile(r"(?i)python(\d)(\d+)t?\.dll")


class Reader(NamedTuple):
    """How one framework is read."""

    distributions: tuple[str, ...]
    """The names that it is published under."""
    identify: Callable[[str, PythonEnvironment], Framework | None]
    """Reads a copy's folder cheaply; None if that is not the framework."""
    examine: Callable[[Framework, PythonEnvironment], Framework]
    """Adds what takes longer to read, for the copy that is imported."""
    simulate: Simulate
    """Loads what its import and its first operations on the GPU load."""


def bare_folder(name: str, python: PythonEnvironment, distributions: tuple[str, ...]) -> str | None:
    """Where a package lies that has no `__init__.py`, or that only its metadata tells of."""
    folders = (f"{entry}/{name}" for entry in python.path)
    versioned = next((each for each in folders if os.path.isfile(f"{each}/version.py")), None)
    listed = (each for each in python.distributions if each.name in distributions and each.info)
    return versioned or next((f"{each.location}/{name}" for each in listed), None)


def extensions(folder: str, stem: str) -> list[str]:
    """The files of a compiled module, for whichever Python and system."""
    names = text_files.names(folder)
    return [
        f"{folder}/{name}" for name in names if name.startswith(f"{stem}.") and name.endswith((".so", ".pyd"))
    ]


def built_for_python(path: str) -> Version:
    """By its name, or else by the Python that a .pyd imports. Empty if any will do."""
    match = _PYTHON_TAG.search(path, path.rfind("/") + 1)
    if not match and path.endswith(".pyd"):
        with suppress(BinaryError):
            match = next(filter(None, map(_PYTHON_DLL.fullmatch, read_pe(path).imports)), None)
    return (int(match[1]), int(match[2])) if match else ()


def other_platform(path: str, python: PythonEnvironment) -> str:
    """The system or processor that a compiled module is for, if not this Python's."""
    platform = platform_of(python)
    if not path.endswith(platform.module_ending):
        return "Windows" if path.endswith(".pyd") else "macOS" if "-darwin" in path else "Linux"
    with suppress(BinaryError):
        if path.endswith(".pyd") and (kind := read_pe(path).kind).machine != platform.machine(python):
            return f"{kind} Windows"
    return ""


def extension(folder: str, stem: str, python: PythonEnvironment) -> str | None:
    """The file of a compiled module that this Python imports."""
    files = (path for path in extensions(folder, stem) if built_for_python(path) in ((), python.version[:2]))
    return next((path for path in files if not other_platform(path, python)), None)


def load_present(session: Session, *paths: str | None, only_for: str = "") -> None:
    """Loads those of a framework's own files that this build has."""
    for path in paths:
        if path and os.path.lexists(path):
            session.load(path, only_for=only_for)


def open_nvrtc_builtins(session: Session, framework: Framework, only_for: str = "") -> None:
    """NVRTC opens the other half of its own release at the first compilation."""
    nvrtc = session.libraries.get(cuda.soname("nvrtc", framework.cuda[0])) if framework.cuda else None
    if nvrtc and nvrtc.path and (version := picked(nvrtc).version)[1:]:
        name = f"libnvrtc-builtins.so.{format_version(version[:2])}"
        beside = f"{os.path.dirname(nvrtc.path)}/{name}"
        with suppress(BinaryError):
            is_found = session.process.find(name, nvrtc).path
            if not is_found and (os.path.exists(beside) or contents.strings_in(nvrtc.path, [name])):
                session.preload(beside)
                session.load(name, nvrtc, only_for=only_for)


def with_damage(
    framework: Framework,
    folder: str,
    stem: str,
    python: PythonEnvironment,
    wheel: Distribution | None,
    *vital: str,
) -> Framework:
    """Marks a package that cannot be imported. Its compiled module is `stem` in `folder`."""
    if extension(folder, stem, python) and all(map(os.path.exists, vital)):
        return framework
    if not extension(folder, stem, python) and (others := extensions(folder, stem)):
        built, own = format_version(built_for_python(others[0])), format_version(python.version[:2])
        problem = f"it was built for {other_platform(others[0], python) or f'Python {built}, not {own}'}"
        return replace(framework, build="damaged", problem=problem, problem_code="other-python")
    return with_lost_files(framework, wheel)


def with_lost_files(framework: Framework, wheel: Distribution | None) -> Framework:
    if not (lost := metadata.lost_libraries(wheel)):
        return framework
    more = f" and {plural(len(lost) - 1, 'other file')}" if lost[1:] else ""
    return replace(
        framework, build="damaged", problem=f"it has lost {lost[0]}{more}", problem_code="files-lost"
    )
