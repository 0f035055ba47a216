"""DLLs that a project's Windows programs and modules will not find. The files can be read on any host."""

import os
from collections.abc import Iterator
from typing import Literal

from gpudoctor.checks.libraries import missing_libraries
from gpudoctor.core.declare import check
from gpudoctor.core.findings import Finding, Fix, Status, fail, finding, note
from gpudoctor.data.windows import supplier
from gpudoctor.facts.closures import MissingLibrary, ProjectBinaries

_SCOPE: tuple[Literal["run"], Literal["project"]] = ("run", "project")
_REDISTRIBUTABLE = Fix(
    "Install Microsoft's Visual C++ Redistributable: https://aka.ms/vs/17/release/vc_redist.x64.exe"
)
_RELEASE_BUILD = Fix("Ship a Release build: the debug runtime comes only with Visual Studio")
_OTHER_BUILD = Fix(
    "Use a build that does not need it (torch 2.4.1, not 2.4.0), or install Visual Studio's C++ build tools; "
    "never take it from a DLL download site"
)


def _kind(lack: MissingLibrary) -> str:
    name = lack.library.name.lower()
    if lack.for_mklml:
        return "mklml"
    if name == "zlibwapi.dll":
        return "zlib"
    if name.startswith("libomp140"):
        return "llvm openmp"
    return who if (who := supplier(name)) in ("redistributable", "visual studio") else "other"


def _groups(binaries: ProjectBinaries, *kinds: str) -> list[list[MissingLibrary]]:
    return missing_libraries.by_root(lack for lack in binaries.windows if _kind(lack) in kinds)


def _summary(lacks: list[MissingLibrary]) -> str:
    return f"{os.path.basename(lacks[0].root)} cannot load {missing_libraries.names(lacks)}"


@check("windows-zlibwapi-missing", topic="libraries", scope=_SCOPE)
def windows_zlibwapi_missing(binaries: ProjectBinaries) -> Iterator[Finding]:
    """cuDNN 8 for Windows needs `zlibwapi.dll`, which it does not ship.

    From 8.3, some of cuDNN's parts import zlib, until late 8.9 releases build it in. The parts are
    opened at the first convolution, and error 126 then names `cudnn_cnn_infer64_8.dll`, which is
    there, and not zlib, which is not. A 32-bit `zlibwapi.dll` gives error 193 instead.

    The check reads the imports of the cuDNN parts that a program under PATH would open. Put a 64-bit
    `zlibwapi.dll` beside the program, or update cuDNN.
    """
    for lacks in _groups(binaries, "zlib"):
        fixes = missing_libraries.copy_beside(lacks) or [
            Fix("Put a zlibwapi.dll of the program's architecture beside it")
        ]
        if "cudnn" in os.path.basename(lacks[0].library.needed_by or "").lower():
            fixes.append(Fix("Update to cuDNN 8.9.5 or later, which has zlib built in"))
        yield fail(
            _summary(lacks),
            evidence=[*missing_libraries.evidence(lacks), *missing_libraries.unseen_path(binaries)],
            fixes=fixes,
            location=missing_libraries.place(binaries, lacks[0]),
        )


@check("windows-msvc-runtime-missing", topic="libraries", scope=_SCOPE)
def windows_msvc_runtime_missing(binaries: ProjectBinaries) -> Iterator[Finding]:
    """A Visual C++ runtime DLL is missing or too old.

    A Windows binary needs a part of Microsoft's C++ runtime that is not there. Error 126 names the DLL
    being loaded, not the one that it lacks. `vcruntime140.dll`, `msvcp140.dll` and `vcomp140.dll` come with
    the Visual C++ Redistributable. `libomp140.x86_64.dll`, which torch 2.4.0 imports, and the debug
    runtimes come only with Visual Studio.

    The check walks the imports of the binaries under PATH. Where Windows' system folder cannot be
    seen, the Redistributable is taken to be installed, and a debug runtime is a note.
    """
    cures = {
        "redistributable": _REDISTRIBUTABLE,
        "visual studio": _RELEASE_BUILD,
        "llvm openmp": _OTHER_BUILD,
    }
    for lacks in _groups(binaries, *cures):
        where = missing_libraries.place(binaries, lacks[0])
        if missing := [lack for lack in lacks if not lack.library.assumed]:
            yield fail(
                _summary(missing),
                evidence=[*missing_libraries.evidence(missing), *missing_libraries.unseen_path(binaries)],
                fixes=[
                    *missing_libraries.copy_beside(missing),
                    *dict.fromkeys(cures[_kind(lack)] for lack in missing),
                ],
                location=where,
            )
        elif debug := [lack for lack in lacks if _kind(lack) == "visual studio"]:
            summary = f"{os.path.basename(lacks[0].root)} runs only where Visual Studio is installed"
            yield note(
                summary, evidence=missing_libraries.evidence(debug), fixes=[_RELEASE_BUILD], location=where
            )


@check("windows-dll-missing", topic="libraries", scope=_SCOPE)
def windows_dll_missing(binaries: ProjectBinaries) -> Iterator[Finding]:
    """A Windows program needs a DLL that is not in its folder, or is damaged.

    The check follows Windows' search for each import, each delay load, and the parts that cuDNN opens
    at run time. A damaged DLL fails. A missing one warns if the machine's own folders were searched
    too, or if it is a part of a cuDNN that lies here. Otherwise it is a note, since the machine's PATH
    may supply it, as it usually does CUDA's. `gpudoctor libs FILE` shows the whole search.
    """
    for lacks in _groups(binaries, "other"):
        libraries = [lack.library for lack in lacks]
        likely = binaries.windows_is_visible or any(
            each.when == "run time" or each.skipped for each in libraries
        )
        status: Status = "fail" if any(each.path for each in libraries) else "warn" if likely else "note"
        names = missing_libraries.names(lacks)
        needs = f"{os.path.basename(lacks[0].root)} needs {names} from the machine that it runs on"
        yield finding(
            status,
            needs if status == "note" else _summary(lacks),
            evidence=missing_libraries.evidence(lacks),
            fixes=[Fix("Put each beside the program, or its folder on PATH")],
            location=missing_libraries.place(binaries, lacks[0]),
        )
