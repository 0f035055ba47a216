"""DLLs that a project's Windows programs and modules will not find. The files can be read on any host."""

from collections.abc import Iterator
from typing import Literal

from gpudoctor.checks.libraries import library_faults as library
from gpudoctor.checks.libraries.missing_libraries import (
    by_root,
    copy_beside,
    evidence,
    names,
    place,
    unsearched_folders,
)
from gpudoctor.checks.per_package import findings
from gpudoctor.checks.remedies.system_packages import conda_install
from gpudoctor.checks.remedies.windows import install_visual_cpp_runtime
from gpudoctor.checks.rules import framework_rule
from gpudoctor.core.declare import check
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.findings import Finding, Fix, Status, fail, finding, note
from gpudoctor.core.paths import file_name, folder_of
from gpudoctor.data.windows import supplier
from gpudoctor.facts.closures import MissingLibrary, ProjectBinaries
from gpudoctor.facts.frameworks import Fault, Framework
from gpudoctor.facts.job import Job

_SCOPE: tuple[Literal["run"], Literal["project"]] = ("run", "project")
_NEWER_CUDNN = Fix("Update to cuDNN 8.9.5 or later, which has zlib built in")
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


def _in_python(id: str, job: Job | None, binaries: ProjectBinaries | None) -> list[Finding]:
    if binaries is None and not (job and job.host.is_windows):
        raise Unavailable("this is not Windows, and there are no programs or libraries to read")
    return findings(job, id) if job else []


def supply(job: Job, framework: Framework, fault: Fault) -> list[Fix]:
    """For a missing DLL that is none of CUDA's; nothing where no more is known than its name."""
    if supplier(fault.library) == "system":
        return [Fix(f"Update Windows, which has {fault.library}; N editions need the Media Feature Pack")]
    if fault.ignores_path and "PATH" in fault.detail:
        return [Fix(f"Call os.add_dll_directory with its folder before importing {framework.name}")]
    return []


@framework_rule("windows-zlibwapi-missing", topic="libraries")
def _lacks_zlib(job: Job, framework: Framework) -> Iterator[Finding]:
    if faults := library.of("windows-zlibwapi-missing", job, framework):
        fixes = [Fix("Put a 64-bit zlibwapi.dll in a folder on PATH"), _NEWER_CUDNN]
        text = f"{framework} cannot load zlibwapi.dll, which {file_name(faults[0].needed_by)} needs"
        yield library.report(job, framework, faults, text, *fixes)


def _runtime_fix(job: Job, fault: Fault) -> Fix:
    if fault.library.startswith("libomp140"):
        return _OTHER_BUILD
    if supplier(fault.library) == "visual studio":
        return _RELEASE_BUILD
    if "140" not in fault.library:
        return Fix(f"Install the older Visual C++ Redistributable that has {fault.library}, from Microsoft")
    if not fault.picked or fault.picked.via == "system":
        return install_visual_cpp_runtime()
    if job.python.kind == "conda" and folder_of(fault.picked.path).startswith(job.python.prefix):
        return Fix(
            "Update conda's runtime",
            "unsafe",
            commands=conda_install(job.python.prefix, "vc14_runtime>=14.44"),
        )
    return Fix(
        f"Replace {fault.picked.path}, which hides the system's copy, with the latest Redistributable's"
    )


@framework_rule("windows-msvc-runtime-missing", topic="libraries")
def _lacks_runtime(job: Job, framework: Framework) -> Iterator[Finding]:
    if faults := library.of("windows-msvc-runtime-missing", job, framework):
        names = library.names([each for each in faults if each.kind == faults[0].kind])
        text = {"missing": "needs {}, which Windows does not find", "unusable": "gets a damaged {}"}.get(
            faults[0].kind, "gets a Visual C++ runtime that is too old: {}"
        )
        fixes = dict.fromkeys(_runtime_fix(job, each) for each in faults)
        yield library.report(job, framework, faults, f"{framework} {text.format(names)}", *fixes)


def _summary(group: list[MissingLibrary]) -> str:
    return f"{file_name(group[0].root)} cannot load {names(group)}"


@check("windows-zlibwapi-missing", topic="libraries", scope=_SCOPE)
def windows_zlibwapi_missing(binaries: ProjectBinaries | None, job: Job | None) -> Iterator[Finding]:
    """cuDNN 8 for Windows needs `zlibwapi.dll`, which it does not ship.

    From 8.3, some of cuDNN's parts import zlib, until late 8.9 releases build it in. The parts are
    opened at the first convolution, and error 126 then names `cudnn_cnn_infer64_8.dll`, which is
    there, and not zlib, which is not. A 32-bit `zlibwapi.dll` gives error 193 instead.

    The check reads the imports of the cuDNN parts that a framework, or a program under PATH, would open.
    Put a 64-bit `zlibwapi.dll` beside the program or on PATH, or update cuDNN.
    """
    yield from _in_python("windows-zlibwapi-missing", job, binaries)
    if binaries is None:
        return
    for group in _groups(binaries, "zlib"):
        fixes = copy_beside(group) or [Fix("Put a zlibwapi.dll of the program's architecture beside it")]
        if "cudnn" in file_name(group[0].library.needed_by or "").lower():
            fixes.append(_NEWER_CUDNN)
        yield fail(
            _summary(group),
            evidence=[*evidence(group), *unsearched_folders(binaries)],
            fixes=fixes,
            location=place(binaries, group[0]),
        )


@check("windows-msvc-runtime-missing", topic="libraries", scope=_SCOPE)
def windows_msvc_runtime_missing(binaries: ProjectBinaries | None, job: Job | None) -> Iterator[Finding]:
    """A Visual C++ runtime DLL is missing or too old.

    A Windows binary needs a part of Microsoft's C++ runtime that is not there. Error 126 names the DLL
    being loaded, not the missing one. `vcruntime140.dll`, `msvcp140.dll` and `vcomp140.dll` come with
    the Visual C++ Redistributable. `libomp140.x86_64.dll`, which torch 2.4.0 imports, and the debug
    runtimes come only with Visual Studio.

    A runtime that is older than a binary's compiler may lack a function (error 127). One older than 14.38
    crashes on the `std::mutex` of compilers from 14.40 (error 1114), as with torch 2.9. A copy beside
    python.exe hides the system's.

    The check walks the imports of the frameworks, the GPU packages and the binaries under PATH. Where
    Windows' system folder cannot be seen, the Redistributable is assumed to be installed, and a debug runtime
    is a note.
    """
    yield from _in_python("windows-msvc-runtime-missing", job, binaries)
    if binaries is None:
        return
    fix_by_kind = {
        "redistributable": install_visual_cpp_runtime(),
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
            summary = f"{file_name(group[0].root)} runs only where Visual Studio is installed"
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
        needs = f"{file_name(group[0].root)} needs {names(group)} from the machine that it runs on"
        yield finding(
            status,
            needs if status == "note" else _summary(group),
            evidence=evidence(group),
            fixes=[Fix("Put each beside the program, or its folder on PATH")],
            location=place(binaries, group[0]),
        )
