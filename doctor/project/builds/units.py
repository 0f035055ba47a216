"""What the readers of build files give, and what they may know of the machine."""

import os
import re
from collections.abc import Mapping
from typing import Literal, NamedTuple

from gpudoctor.core.findings import Location
from gpudoctor.core.units import Version

UNKNOWN = "\ufffc"
"""Stands in a text for a part that only running something would tell."""
GUESSED = "a condition in the build file could not be decided"

Driver = Literal["nvcc", "c", "c++"]

_DRIVERS: dict[str, Driver] = {
    ".cu": "nvcc", ".c": "c", ".cc": "c++", ".cpp": "c++", ".cxx": "c++", ".c++": "c++", ".C": "c++",
}  # fmt: skip
_GPU_OPTION = re.compile(
    r"(?i)(?!(?:.*_)?(?:no|not|without|disable|skip|debug|multi|old|legacy|static|clang)_?)"
    r"\w*(?:cuda|gpu)(?:_support|_enabled?|_ext)?"
)


class Unit(NamedTuple):
    """One source file with the command that compiles it. Paths are absolute."""

    source: str
    driver: Driver
    flags: tuple[str, ...]
    folder: str
    """Where the compiler runs."""
    origin: Location
    doubt: str = ""
    """Why flags may be missing, beyond those that hold `UNKNOWN`; empty if none is."""
    guessed: bool = False
    """True if a condition was guessed, so that the build may not use a flag that is here."""
    optional: bool = False
    """True if the default build does not compile it."""


class Torch(NamedTuple):
    """What the installed torch adds to an extension's commands."""

    version: str
    cuda: str
    includes: tuple[str, ...]
    nvcc_flags: tuple[str, ...]
    standard: str


class Machine(NamedTuple):
    """The answers to what build files ask about their surroundings."""

    cuda_root: str = UNKNOWN
    cuda: Version = ()
    cuda_includes: tuple[str, ...] = ()
    compiler: str = "gcc"
    compiler_version: Version = ()
    processor: str = "x86_64"
    variables: Mapping[str, str] = {}
    python: Version = ()
    python_includes: tuple[str, ...] = ()
    torch: Torch | None = None
    has_ninja: bool = False

    @property
    def nvcc(self) -> str:
        return f"{self.cuda_root}/bin/nvcc"

    @property
    def environment(self) -> dict[str, str]:
        """As `env --for build` leaves it."""
        return {"CUDA_HOME": self.cuda_root, "CUDA_PATH": self.cuda_root, **self.variables}


def driver_for(path: str) -> Driver | None:
    """The compiler that a source's suffix calls for; None if it is no source."""
    return _DRIVERS.get(os.path.splitext(path)[1])


def turns_gpu_on(option: str) -> bool:
    """Whoever runs gpudoctor wants the GPU build, whatever the default of such an option."""
    return len(option) < 100 and _GPU_OPTION.fullmatch(option) is not None


def joined(folder: str, path: str) -> str:
    """An absolute path. One that begins with an unknown part may be absolute already."""
    return path if path.startswith(UNKNOWN) else os.path.normpath(os.path.join(folder, path))
