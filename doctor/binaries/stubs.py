"""Tells the toolkit's link-time stubs from real libraries, wherever they were copied."""

import contextlib
import os

from gpudoctor.binaries import symbols
from gpudoctor.binaries.elf import read_elf
from gpudoctor.binaries.reader import BinaryError, opened
from gpudoctor.core.paths import resolved
from gpudoctor.core.units import MIB

_LARGEST = MIB
_MESSAGES = (b"stub version of", b"is a stub library")
# libcuda's stub has no message. It exports the whole API from a hundredth of the driver's size.
_RARE_FUNCTION = "cuGraphicsUnmapResources"
# These drivers' libraries are real, and as small.
_SMALL_DRIVERS = ("/wsl/", "/tegra/")


def is_stub(path: str) -> bool:
    real = resolved(path)
    if os.path.basename(os.path.dirname(real)) == "stubs":
        return True
    with contextlib.suppress(BinaryError), opened(real) as reader:
        if reader.size <= _LARGEST and not any(folder in real for folder in _SMALL_DRIVERS):
            content = reader.at_most(0, reader.size)
            return any(each in content for each in _MESSAGES) or symbols.defines(
                read_elf(real), _RARE_FUNCTION
            )
    return False
