"""Every copy of libcuda and libnvidia-ml, and the one that the job's interpreter would get."""

import glob
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.binaries.elf import read_elf
from gpudoctor.binaries.loader import Process
from gpudoctor.binaries.reader import BinaryError
from gpudoctor.binaries.search import Via
from gpudoctor.binaries.stubs import is_stub
from gpudoctor.core.declare import probe
from gpudoctor.core.paths import resolved
from gpudoctor.core.settings import Settings
from gpudoctor.facts.driver import DriverCopy, DriverLibraries, Lookup
from gpudoctor.system.interpreter import (
    examined_interpreter,
)

# Where drivers, and their look-alikes, are installed whether or not the loader looks there.
_FOLDERS = (
    "/usr/local/nvidia/lib64",
    "/usr/lib/wsl/lib",
    "/usr/lib/*-linux-gnu",
    "/usr/lib/*-linux-gnu/nvidia",
    "/usr/lib/*-linux-gnu/nvidia/current",
    "/usr/lib/*-linux-gnu/tegra",
    "/usr/lib64",
    "/usr/lib32",
    "/usr/lib",
    "/run/opengl-driver/lib",
    "/run/nvidia/driver/usr/lib*",
    "/run/nvidia/driver/usr/lib/*-linux-gnu",
    "/.singularity.d/libs",
    "/usr/local/cuda*/compat",
    "/usr/local/cuda*/lib64/stubs",
)


def _copy(path: str, via: Via | None, process: Process) -> DriverCopy:
    real = resolved(path)
    version = re.search(r"\.so\.(\d{3,}\.[\d.]+)$", real)
    found = DriverCopy(
        path=path,
        target=real if os.path.islink(path) else "",
        version=version[1] if version else None,
        via=str(via) if via else None,
        way=via.kind if via else None,
        entry=via.entry if via and via.kind in ("LD_LIBRARY_PATH", "LD_PRELOAD") else None,
    )
    try:
        elf = read_elf(real)
        if elf.kind != process.elf.kind:
            return replace(found, kind="foreign", problem=f"it is {elf.kind}")
        if is_stub(path):
            return replace(found, kind="stub")
    except (BinaryError, OSError) as error:
        return replace(found, kind="broken", problem=str(error))
    folders = Path(path).parts[-3:-1] + Path(real).parts[-3:-1]
    is_compat = any(re.fullmatch(r"(cuda-)?compat(_orin)?", folder) for folder in folders)
    return replace(found, kind="compat") if is_compat else found


def _lookup(name: str, process: Process, folders: list[str]) -> Lookup:
    library = process.find(name)
    met = [(each.path, each.via) for each in library.met]
    unreached = [(path, None) for folder in folders if os.path.lexists(path := f"{folder}/{name}")]
    seen = {resolved(library.path)} if library.path else set()

    def others() -> Iterator[DriverCopy]:
        for path, via in (*met, *unreached):
            real = resolved(path)
            # A second entry that reaches the same file is kept, since a fix must take that off too.
            if real not in seen or (via and via.kind == "LD_LIBRARY_PATH" and via != library.via):
                seen.add(real)
                yield _copy(path, via, process)

    return Lookup(_copy(library.path, library.via, process) if library.path else None, tuple(others()))


def _process(settings: Settings) -> Process:
    # The file that is picked gets loaded, so a project's own interpreter must have no say through its RPATH.
    python = examined_interpreter(settings)
    try:
        return Process(python.path if python and python.may_start else sys.executable, os.environ)
    except BinaryError:  # A shim or a wrapper script.
        return Process(sys.executable, os.environ)


@probe("our model of the loader's search, and the usual driver folders")
def driver_libraries(settings: Settings) -> DriverLibraries:
    process = _process(settings)
    folders = [folder for pattern in _FOLDERS for folder in sorted(glob.glob(pattern))]
    return DriverLibraries(
        cuda=_lookup("libcuda.so.1", process, folders),
        unversioned_cuda=_lookup("libcuda.so", process, folders),
        nvml=_lookup("libnvidia-ml.so.1", process, folders),
    )
