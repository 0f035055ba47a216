"""DLLs that a project's Windows programs and modules will not find. The files can be read on any host."""

import os
from collections.abc import Iterator
from typing import Literal

from gpudoctor.checks.libraries.missing_libraries import (
    by_root,
    copy_beside,
    evidence,
    names,
    place,
    unsearched_folders,
)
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


def _kind(item: MissingLibrary) -> str:
    name = item.library.name.lower()
    if item.for_mklml:
        return "mklml"
    if name == "zlibwapi.dll":
        return "zlib"
    if name.startswith("libomp140"):
        return "llvm openmp"
    return who if (who := supplier(name)) in ("redistributable", "visual studio") else "other"


def _groups(binaries: ProjectBinaries, *kinds: str) -> list[list[MissingLibrary]]:
    return by_root(item for item in binaries.windows if _kind(item) in kinds)


def _summary(group: list[MissingLibrary]) -> str:
    return f"{os.path.basename(group[0].root)} cannot load {names(group)}"


@check("windows-zlibwapi-missing", topic="libraries", scope=_SCOPE)
def windows_zlibwapi_missing(binaries: ProjectBinaries) -> Iterator[Finding]:
    """cuDNN 8 for Windows needs `zlibwapi.dll`, which it does not ship.

    From 8.3, some of cuDNN's parts import zlib, until late 8.9 releases build it in. The parts are
    opened at the first convolution, and error 126 then names `cudnn_cnn_infer64_8.dll`, which is
    there, and not zlib, which is not. A 32-bit `zlibwapi.dll` gives error 193 instead.

    The check reads the imports of the cuDNN parts that a program under PATH would open. Put a 64-bit
    `zlibwapi.dll` beside the program, or update cuDNN.
    """
    for group in _groups(binaries, "zlib"):
        fixes = copy_beside(group) or [Fix("Put a zlibwapi.dll of the program's architecture beside it")]
        if "cudnn" in os.path.basename(group[0].library.needed_by or "").lower():
            fixes.append(Fix("Update to cuDNN 8.9.5 or later, which has zlib built in"))
        yield fail(
            _summary(group),
            evidence=[*evidence(group), *unsearched_folders(binaries)],
            fixes=fixes,
            location=place(binaries, group[0]),
        )


@check("windows-msvc-runtime-missing", topic="libraries", scope=_SCOPE)
def windows_msvc_runtime_missing(binaries: ProjectBinaries) -> Iterator[Finding]:
    """A Visual C++ runtime DLL is missing or too old.

    A Windows binary needs a part of Microsoft's C++ runtime that is not there. Error 126 names the DLL
    being loaded, not the missing one. `vcruntime140.dll`, `msvcp140.dll` and `vcomp140.dll` come with
    the Visual C++ Redistributable. `libomp140.x86_64.dll`, which torch 2.4.0 imports, and the debug
    runtimes come only with Visual Studio.

    The check walks the imports of the binaries under PATH. Where Windows' system folder cannot be
    seen, the Redistributable is assumed to be installed, and a debug runtime is a note.
    """
    fix_by_kind = {
        "redistributable": _REDISTRIBUTABLE,
        "visual studio": _RELEASE_BUILD,
        "llvm openmp": _OTHER_BUILD,
    }
    for group in _groups(binaries, *fix_by_kind):
        where = place(binaries, group[0])
        if missing := [item for item in group if not item.library.assumed]:
            yield fail(
                _summary(missing),
                evidence=[*evidence(missing), *unsearched_folders(binaries)],
                fixes=[*copy_beside(missing), *dict.fromkeys(fix_by_kind[_kind(item)] for item in missing)],
                location=where,
            )
        elif debug := [item for item in group if _kind(item) == "visual studio"]:
            summary = f"{os.path.basename(group[0].root)} runs only where Visual Studio is installed"
            yield note(summary, evidence=evidence(debug), fixes=[_RELEASE_BUILD], location=where)


@check("windows-dll-missing", topic="libraries", scope=_SCOPE)
def windows_dll_missing(binaries: ProjectBinaries) -> Iterator[Finding]:
    """A Windows program needs a DLL that is not in its folder, or is damaged.

    The check follows Windows' search for each import, each delay load, and the parts that cuDNN opens
    at run time. A damaged DLL fails. A missing one warns if the machine's own folders were searched
    too, or if it is a part of a cuDNN in the project. Otherwise it is a note, since the machine's PATH
    may supply it, as it usually does CUDA's. `gpudoctor libs FILE` shows the whole search.
    """
    for group in _groups(binaries, "other"):
        libraries = [item.library for item in group]
        suspect = any(each.when == "run time" or each.skipped for each in libraries)
        likely = binaries.windows_is_visible or suspect
        status: Status = "fail" if any(each.path for each in libraries) else "warn" if likely else "note"
        needs = f"{os.path.basename(group[0].root)} needs {names(group)} from the machine that it runs on"
        yield finding(
            status,
            needs if status == "note" else _summary(group),
            evidence=evidence(group),
            fixes=[Fix("Put each beside the program, or its folder on PATH")],
            location=place(binaries, group[0]),
        )
