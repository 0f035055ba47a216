"""Gives each fault of a framework's libraries one cause, and words the finding."""

from collections.abc import Iterator, Sequence

from gpudoctor.checks.remedies import wheels
from gpudoctor.checks.remedies.frameworks import suitable
from gpudoctor.checks.remedies.variables import environment_fix
from gpudoctor.core.findings import EnvChange, Finding, Fix, Grade, finding
from gpudoctor.core.paths import file_in, file_name, folder_of
from gpudoctor.core.specifiers import release_of
from gpudoctor.core.units import format_version
from gpudoctor.core.wording import listed
from gpudoctor.data import cuda, installers
from gpudoctor.data.windows import supplier
from gpudoctor.facts.frameworks import Fault, Framework, LibraryFolder
from gpudoctor.facts.job import Job
from gpudoctor.facts.packages import Package

_CORE = ("cudart", "cublas", "cublasLt", "nvrtc")
_MKLML = ("libmklml_intel.so", "libiomp5.so", "mklml.dll", "libiomp5md.dll")
_LACKING = ("symbols", "versions")
_SHOWN = 3
_FIRST_ORT_WITH_PRELOAD = (1, 21)
# Built for CUDA 13, it looks for the libraries where CUDA 12's wheels put them.
_PRELOAD_IS_BROKEN = (1, 27)


def _is_of_visual_cpp(name: str) -> bool:
    return name.endswith(".dll") and (
        supplier(name) in ("redistributable", "visual studio") or name.startswith("libomp140")
    )


def cause(job: Job, framework: Framework, fault: Fault) -> str:
    """The id of the check that reports this fault."""
    library = cuda.library_of(fault.library)
    if fault.closed:
        return "library-unusable"
    if fault.library == "zlibwapi.dll":
        return "windows-zlibwapi-missing"
    if _is_of_visual_cpp(fault.library):
        return "windows-msvc-runtime-missing"
    if fault.kind == "missing":
        return _why_missing(job, framework, fault)
    if fault.kind in ("stub", "unusable"):
        return "stub-library-loaded" if fault.kind == "stub" else "library-unusable"
    if library == "cudnn":
        is_part = fault.library.startswith(("libcudnn_", "cudnn_"))
        mixed = fault.kind == "mixed" or (fault.kind != "older" and is_part)
        return "cudnn-mixed-copies" if mixed else "cudnn-older-than-build"
    return {"nvJitLink": "nvjitlink-mismatch", "stdc++": "libstdcxx-too-old"}.get(library, "library-too-old")


def _why_missing(job: Job, framework: Framework, fault: Fault) -> str:
    library = cuda.library_of(fault.library)
    missing = [each.library for each in framework.faults if each.kind == "missing"]
    absent = [name for name in missing if cuda.library_of(name) in _CORE and not job.libraries.holding(name)]
    # Some names serve several major versions, so that a copy proves little while the core is absent.
    holders = job.libraries.holding(fault.library) if library in _CORE or not absent else []
    if holders:
        return (
            "pip-cuda-libs-not-on-loader-path"
            if _in_wheels(job, fault.library)
            else "cuda-libs-not-on-loader-path"
        )
    if library == "cudnn" and not job.libraries.holding(fault.library):
        return "cudnn-major-missing"
    if not cuda.has_wheel(fault.library):
        return "library-missing"
    # A framework that brings its own wheels has lost one, whatever toolkit the system has.
    is_own = bool(_pins_for(job, framework, [fault]))
    others = (folder for name in absent or [fault.library] for folder, _ in other_majors(job, name))
    if any(folder.origin == "pip" or not is_own for folder in others):
        return "cuda-major-mismatch"
    return "cuda-runtime-not-installed" if absent else "library-missing"


def _in_wheels(job: Job, soname: str) -> bool:
    return any(folder.origin == "pip" for folder in job.libraries.holding(soname))


def other_majors(job: Job, soname: str) -> list[tuple[LibraryFolder, str]]:
    """The copies of a library that have another soname."""
    stem = cuda.split_name(soname)[0]
    return [
        (folder, name)
        for folder in job.libraries.folders
        for name in folder.libraries
        if cuda.split_name(name)[0] == stem and name != soname
    ]


def of(id: str, job: Job, framework: Framework) -> list[Fault]:
    """The faults that the check `id` reports, those that stop everything first."""
    faults = [fault for fault in framework.faults if cause(job, framework, fault) == id]
    return sorted(faults, key=lambda fault: bool(fault.only_for))


def can_preload(framework: Framework) -> bool:
    """Whether `onnxruntime.preload_dlls()` is there, and finds NVIDIA's wheels."""
    version = release_of(framework.version)[:2]
    return framework.name == "onnxruntime" and _PRELOAD_IS_BROKEN != version >= _FIRST_ORT_WITH_PRELOAD


def loaded_by_project(job: Job, framework: Framework) -> bool:
    """Whether the project, before each session, loads what ONNX Runtime does not find in pip's folders."""
    unreached = {fault.library for fault in of("pip-cuda-libs-not-on-loader-path", job, framework)}
    torch = {one.name for each in job.frameworks.installed if each.name == "torch" for one in each.libraries}
    works = {"preload_dlls": can_preload(framework), "torch": unreached <= torch, "ctypes": True}
    every_session = all(any(works[way] for way in ways) for ways in job.preloads)
    return framework.name == "onnxruntime" and bool(unreached and job.preloads) and every_session


def names(faults: Sequence[Fault]) -> str:
    distinct = list(dict.fromkeys(fault.library for fault in faults))
    return listed([*distinct[:_SHOWN], *([f"{len(distinct) - _SHOWN} more"] if distinct[_SHOWN:] else [])])


def _evidence(job: Job, faults: Sequence[Fault]) -> Iterator[tuple[str, str]]:
    for fault in faults[:_SHOWN]:
        user = file_name(fault.needed_by)
        if fault.picked:
            remarks = "; ".join(filter(None, (format_version(fault.picked.version), fault.picked.via)))
            yield "picked", fault.picked.path + (f"   ({remarks})" if remarks else "")
            yield "problem", fault.detail + (f", which {user} needs" if fault.kind in _LACKING else "")
            yield from (("hides", path) for path in fault.hides[:_SHOWN])
        else:
            yield (
                "needed" if fault.closed else "missing",
                fault.library + (f", needed by {user}" if user else ""),
            )
            if fault.detail:
                yield "skipped", fault.detail
    for fault in faults[:_SHOWN]:
        if fault.kind == "missing":
            holders = [(folder, fault.library) for folder in job.libraries.holding(fault.library)]
            if copies := holders or other_majors(job, fault.library):
                yield from (("found", file_in(folder.path, name)) for folder, name in copies[:_SHOWN])
                break


def _result(framework: Framework, faults: Sequence[Fault]) -> str:
    if faults[0].only_for:
        uses = listed(dict.fromkeys(fault.only_for for fault in faults))
        return f"{framework.name} runs on the GPU, but may fail in {uses}"
    if all(cuda.library_of(fault.library) == "cudnn" and fault.kind != "missing" for fault in faults):
        return f"{framework.name} may list the GPU, but fails in operations that use cuDNN"
    if isinstance(framework, Package) or framework.build == "cpu" or _is_of_visual_cpp(faults[0].library):
        return f"{framework.name} fails in its import, or at its first use"
    falls_back = framework.name in ("onnxruntime", "tensorflow")
    return f"{framework.name} " + (
        "logs an error and runs on the CPU" if falls_back else "cannot use the GPU"
    )


def report(job: Job, framework: Framework, faults: Sequence[Fault], summary: str, *fixes: Fix) -> Finding:
    return finding(
        "warn" if faults[0].only_for else "fail",
        summary,
        evidence=[*dict.fromkeys(_evidence(job, faults)), ("result", _result(framework, faults))],
        fixes=[*environment_fix(*framework.cure), *fixes],
        caused_by="paddle-mklml-missing"
        if framework.name == "paddle" and faults[0].library in _MKLML
        else None,
    )


def _wheel_major(job: Job, framework: Framework) -> int:
    return framework.cuda[0] if framework.cuda else wheels.cuda_major(job) or 12


def _pins_for(job: Job, framework: Framework, faults: Sequence[Fault]) -> list[str]:
    """Its requirements on the wheels that hold these libraries."""
    holders = {cuda.wheel(cuda.library_of(fault.library), _wheel_major(job, framework)) for fault in faults}
    return [each for each in framework.pins if each.partition("=")[0].rstrip("<>~") in holders]


def install_wheels(job: Job, framework: Framework, faults: Sequence[Fault]) -> list[Fix]:
    """Installs NVIDIA's wheels for missing libraries, or reinstalls those that lost their files."""
    major = _wheel_major(job, framework)
    if job.target.driver_cuda and not cuda.driver_runs(job.target.driver_cuda, (major, 0)):
        return []
    absent = [each for each in faults if each.kind != "missing" or not _in_wheels(job, each.library)]
    libraries = {cuda.library_of(fault.library): fault.library for fault in absent}
    present = {each: job.python.distribution(cuda.wheel(each, major) or "") for each in libraries}
    series = cuda.split_name(libraries.get("cudnn", ""))[1] or framework.cudnn or (9,)
    if (cudnn := present.get("cudnn")) and cudnn.release[:1] != series[:1]:
        present["cudnn"] = None
    lost = sorted({f"{each.name}=={each.version}" for each in present.values() if each})
    lacking = [name for name, each in present.items() if not each]
    wanted = wheels.for_these_gpus(job, installers.cuda_wheels(lacking, major, series[0]))
    commands = wheels.install(job.python, *wanted) if wanted else ()
    commands += wheels.reinstall(job.python, *lost) if lost else ()
    verb = "Install" if wanted else "Reinstall"
    # The frameworks other than ONNX Runtime look in NVIDIA's wheels themselves.
    is_blind = framework.name == "onnxruntime" or isinstance(framework, Package)
    env = wheels.reach(job, libraries, major) if is_blind and wanted else ()
    grade: Grade = "manual" if job.python.externally_managed else "safe"
    return [Fix(f"{verb} {' '.join(wanted + lost)}", grade, env=env, commands=commands)] if commands else []


def restore(job: Job, framework: Framework, faults: Sequence[Fault]) -> list[Fix]:
    """Brings back the libraries that the framework was released with, where no variable is at fault."""
    if closed := [fault.closed for fault in faults if fault.closed]:
        return [wheels.make_readable(folder) for folder in dict.fromkeys(map(folder_of, closed))]
    if framework.cure:
        return []
    if any(
        fault.kind == "unusable"
        and "/nvidia/" in (fault.picked.path.replace("\\", "/") if fault.picked else "")
        for fault in faults
    ):
        return install_wheels(job, framework, faults)
    if pins := _pins_for(job, framework, faults):
        commands = wheels.reinstall(job.python, *wheels.for_these_gpus(job, pins))
        return [Fix(f"Install {' '.join(pins)}, which {framework} asks for", "unsafe", commands=commands)]
    own = any(fault.picked and fault.picked.path.startswith(f"{framework.location}\\") for fault in faults)
    return suitable(job, framework.name, force=own)


def reach(job: Job, framework: Framework, faults: Sequence[Fault]) -> list[Fix]:
    """Puts the folders that hold these libraries on the path, where that alone fixes only a part."""
    folders = dict.fromkeys(job.libraries.holding(fault.library)[0].path for fault in faults)
    if framework.cure:
        return []
    if any(fault.library.endswith(".dll") and fault.ignores_path for fault in faults):
        return [_without_path(job, framework, list(folders))]
    variable = "PATH" if job.host.is_windows else "LD_LIBRARY_PATH"
    return environment_fix(*(EnvChange("prepend", variable, folder) for folder in folders))


def _without_path(job: Job, framework: Framework, folders: list[str]) -> Fix:
    if "windowsapps" in job.python.binary.lower():
        return Fix("Use a Python from python.org: the Microsoft Store's does not search PATH for DLLs")
    calls = listed(f"os.add_dll_directory({each!r})" for each in folders)
    return Fix(f"Call {calls} before importing {framework.name}: Python does not search PATH for its DLLs")
