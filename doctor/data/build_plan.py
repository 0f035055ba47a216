"""One consistent choice of toolkit, compiler and variables for a build, shared by all fixes."""

import re

from gpudoctor.core.errors import NotRecorded, Unavailable
from gpudoctor.core.findings import EnvChange, Fix
from gpudoctor.core.paths import file_name, folder_of
from gpudoctor.core.units import GIB, format_version
from gpudoctor.data import arch_lists, cuda, toolkits
from gpudoctor.facts.build_context import BuildContext
from gpudoctor.facts.toolchain import VISUAL_STUDIO, Compiler, MixedWheels, Toolchain, Toolkit

Changes = tuple[EnvChange, ...]

FIRST_WITH_FLAG_VARIABLES = (11, 5)
DEVELOPER_PROMPT = "VSCMD_ARG_TGT_ARCH"
"""Is set where Visual Studio's environment is active."""
_FIRST_WITH_GCC11_FIX = (11, 6, 124)
_NINJA_EXTRA_JOBS = 2
_CCBIN = r"(?:-ccbin|--compiler-bindir)[= ]+\S+ *"


def machine(context: BuildContext) -> Toolchain:
    """This machine's toolchain, for a check that affects only local builds."""
    if not context.wanted:
        raise Unavailable("no build to check: this needs --for build, or a project with CUDA sources")
    if context.toolchain is None:
        raise Unavailable("this machine's toolchain is not the one that builds, or was not read")
    return context.toolchain


def working(context: BuildContext) -> tuple[Toolchain, Toolkit]:
    toolchain = machine(context)
    if context.toolkit is None:
        raise Unavailable("there is no working CUDA toolkit")
    return toolchain, context.toolkit


def release(toolkit: Toolkit) -> str:
    return f"CUDA {format_version(toolkit.version[:2])}"


def describe(compiler: Compiler) -> str:
    name = file_name(compiler.path) if compiler.family == "other" else compiler.family
    name = name.replace("msvc", "MSVC")
    return f"{name} {format_version(compiler.version[:2])}".strip()


def newest_accepted(toolkit: Toolkit, compiler: Compiler) -> int | None:
    """The toolkit's own limit for this family of compilers, else the table's."""
    if compiler.family not in ("gcc", "clang"):
        return None
    own = toolkit.max_gcc if compiler.family == "gcc" else toolkit.max_clang
    return own or toolkits.newest_compiler(toolkit.version, compiler.family)


def too_new(toolkit: Toolkit, compiler: Compiler) -> bool:
    limit = newest_accepted(toolkit, compiler)
    return limit is not None and compiler.version[:1] > (limit,)


def has_parameter_pack_bug(toolkit: Toolkit, compiler: Compiler) -> bool:
    """Before CUDA 11.6 Update 2, nvcc mangles std::function from the library of gcc 11.2 and later."""
    old = (11, 4) <= toolkit.version < _FIRST_WITH_GCC11_FIX
    return old and compiler.family == "gcc" and (11, 2) <= compiler.version < (12,)


def _is_in_msvc_range(toolkit: Toolkit, compiler: Compiler) -> bool:
    return not toolkit.msvc_range or toolkit.msvc_range[0] <= compiler.msc_ver <= toolkit.msvc_range[1]


def msvc_refusal(toolkit: Toolkit, compiler: Compiler) -> str:
    """Which of the two refuses the other, in words; empty if neither does."""
    if compiler.family != "msvc":
        return ""
    if not _is_in_msvc_range(toolkit, compiler):
        first, last = (f"{each // 100}.{each % 100:02}" for each in toolkit.msvc_range)
        return f"{release(toolkit)} takes MSVC {first} to {last}, and gets {describe(compiler)}"
    if toolkit.version < compiler.oldest_cuda:
        needed = f"CUDA {format_version(compiler.oldest_cuda)} or later"
        return f"The C++ library of {describe(compiler)} needs {needed}, and gets {release(toolkit)}"
    return ""


def msvc_overrides(toolkit: Toolkit, compiler: Compiler) -> list[str]:
    """The flags that silence those refusals."""
    needed = {
        "-allow-unsupported-compiler": not _is_in_msvc_range(toolkit, compiler),
        "-D_ALLOW_COMPILER_AND_STL_VERSION_MISMATCH": toolkit.version < compiler.oldest_cuda,
    }
    return [flag for flag, is_needed in needed.items() if is_needed]


def _suits(toolkit: Toolkit, compiler: Compiler) -> bool:
    if compiler.family == "msvc":
        return not (compiler.problem or msvc_refusal(toolkit, compiler))
    # A compiler known only by its name's major version is assumed to be its last release.
    known = compiler
    if len(compiler.version) < 2:
        known = Compiler(path="", family=compiler.family, version=(*compiler.version, 9))
    return not (compiler.problem or too_new(toolkit, compiler) or has_parameter_pack_bug(toolkit, known))


def is_newer_than_driver(context: BuildContext, toolkit: Toolkit) -> bool:
    driver = context.target.driver_cuda
    return bool(driver) and not cuda.driver_runs(driver, toolkit.version)


def mixed_wheels(toolkit: Toolkit) -> MixedWheels | None:
    try:
        return toolkit.mixed_wheels
    except NotRecorded:  # An older snapshot keeps its verdict.
        return None


def best_toolkit(context: BuildContext) -> Toolkit | None:
    """The one in use, unless another installed one is better. `faults` lists the worst problem first."""
    torch, gpus = context.torch, context.target.archs
    compilers = context.toolchain.compilers if context.toolchain else ()
    msvc = next((each for each in compilers if each.family == "msvc" and each.via), None)

    def faults(toolkit: Toolkit) -> tuple[bool, ...]:
        return (
            bool(toolkit.missing_programs) or "cuda_runtime.h" not in toolkit.headers,
            bool(toolkit.math_conflicts or mixed_wheels(toolkit)),
            not all(map(toolkit.code_for, gpus)),
            is_newer_than_driver(context, toolkit),
            torch is not None and toolkit.version[:1] != torch.cuda[:1],
            msvc is not None and bool(msvc_refusal(toolkit, msvc)),
        )

    found = context.toolchain.toolkits if context.toolchain else ()
    runnable = sorted((each for each in found if not each.problem), key=lambda each: each != context.toolkit)
    return min(runnable, key=faults, default=None)


def best_compiler(toolchain: Toolchain, toolkit: Toolkit) -> Compiler | None:
    """The first that the environment names and the toolkit accepts; else the newest such gcc or clang."""
    suitable = [each for each in toolchain.compilers if each.cxx and _suits(toolkit, each)]
    named = [
        each
        for way in ("CUDAHOSTCXX", "nvcc", "CXX", "CC", VISUAL_STUDIO)
        for each in suitable
        if way in each.via
    ]
    rest = sorted(suitable, key=lambda each: (each.family == "gcc", each.version), reverse=True)
    return next(iter(named + rest), None)


def program(toolkit: Toolkit) -> str:
    """The nvcc to name to a build. A distribution's is meant to be run through its wrapper."""
    return f"{toolkit.root}/bin/nvcc" if toolkit.layout == "distro" else toolkit.nvcc


def toolkit_changes(context: BuildContext, toolkit: Toolkit) -> Changes:
    changes = [EnvChange("set", "CUDA_HOME", toolkit.root)]
    is_windows = context.host.is_windows
    if is_windows or context.environment.get("CUDA_PATH") or context.takes_from_environment("CUDA_PATH"):
        changes.append(EnvChange("set", "CUDA_PATH", toolkit.root))
    changes.append(EnvChange("set", "CUDACXX", program(toolkit)))
    if "PATH" not in toolkit.via or toolkit.stray_link:
        changes.append(EnvChange("prepend", "PATH", folder_of(program(toolkit))))
    if not toolkit.usual_folders and toolkit.layout != "distro" and not is_windows:
        changes += [EnvChange("prepend", "CPATH", folder) for folder in toolkit.include_dirs[:1]]
    return tuple(changes)


def library_changes(context: BuildContext, toolkit: Toolkit) -> Changes:
    """The stubs go on LIBRARY_PATH, which only the linker reads, and behind the real libraries."""
    if context.host.is_windows:
        unusual = () if toolkit.usual_folders else toolkit.library_dirs
        return tuple(EnvChange("prepend", "LIB", folder) for folder in unusual)
    # CMake finds the real ones itself, and would leave a folder on LIBRARY_PATH out of the RUNPATH.
    cmake_alone = context.builds("cmake") and not context.builds("make") and not context.builds("torch")
    real = () if cmake_alone and toolkit.nvcc_link_dirs else toolkit.library_dirs[:1]
    folders = (*toolkit.stub_dirs[:1], *real)
    return tuple(EnvChange("prepend", "LIBRARY_PATH", folder) for folder in folders)


def _msvc_changes(context: BuildContext, compiler: Compiler) -> Changes:
    """nvcc runs the vcvars64.bat of the cl.exe on PATH. A developer prompt has chosen its headers already."""
    toolchain, changes = machine(context), []
    if context.environment.get(DEVELOPER_PROMPT):
        return ()
    if "nvcc" not in compiler.via:
        changes.append(EnvChange("prepend", "PATH", folder_of(compiler.cxx)))
    if toolchain.compiler_via("CUDAHOSTCXX") and "CUDAHOSTCXX" not in compiler.via:
        changes.append(EnvChange("set", "CUDAHOSTCXX", compiler.cxx))
    own, usual = compiler.toolset, (toolchain.compiler_via(VISUAL_STUDIO) or compiler).toolset
    if own and usual and own[0] == usual[0] and own != usual:
        changes.append(EnvChange("set", "VCToolsVersion", own[1]))
    return tuple(changes)


def compiler_changes(context: BuildContext, toolkit: Toolkit) -> Changes:
    toolchain = machine(context)
    if not (compiler := best_compiler(toolchain, toolkit)):
        return ()
    if context.host.is_windows:
        return _msvc_changes(context, compiler)
    unsuitable = {way for each in toolchain.compilers if not _suits(toolkit, each) for way in each.via}
    changes = [EnvChange("set", "CUDAHOSTCXX", compiler.cxx)]
    if "nvcc" in unsuitable and toolkit.version >= FIRST_WITH_FLAG_VARIABLES:
        others = re.sub(_CCBIN, "", context.environment.get("NVCC_PREPEND_FLAGS") or "")
        changes.append(EnvChange("set", "NVCC_PREPEND_FLAGS", f"-ccbin {compiler.cxx} {others}".strip()))
    if "nvcc" in unsuitable or (unsuitable and context.torch):
        # torch gives CC to nvcc and checks CXX against nvcc's limits; many Makefiles give it CXX.
        changes.append(EnvChange("set", "CC", compiler.cc or compiler.cxx))
        changes.append(EnvChange("set", "CXX", compiler.cxx))
    return tuple(changes)


def arch_changes(context: BuildContext, toolkit: Toolkit, *names: str) -> Changes:
    changes = []
    for name in names or (arch_lists.CMAKE, arch_lists.TORCH):
        if value := arch_lists.best_value(name, context, toolkit):
            changes.append(EnvChange("set", name, value))
        elif context.environment.get(name):
            changes.append(EnvChange("unset", name))
    return tuple(changes)


def memory_per_job(context: BuildContext) -> int:
    """The minimum memory for one compiler process. torch's headers alone take gigabytes."""
    return 2 * GIB if context.builds("torch") else GIB


def parallel_jobs(context: BuildContext, name: str = "MAX_JOBS") -> int:
    """What the variable says, or else what ninja would start."""
    value = context.environment.get(name) or ""
    return int(value) if re.fullmatch("[1-9][0-9]{0,8}", value) else context.host.cpus + _NINJA_EXTRA_JOBS


def fits_memory(context: BuildContext, jobs: int) -> bool:
    available = context.host.memory_available
    jobs = min(jobs, context.cuda_sources or jobs)
    return available is None or jobs == 1 or jobs * memory_per_job(context) <= available


def job_changes(context: BuildContext) -> Changes:
    available = context.host.memory_available or 0
    safe_jobs = max(1, min(context.host.cpus, available // (2 * memory_per_job(context))))
    changes = []
    for name in ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"):
        given = context.environment.get(name)
        if given and fits_memory(context, jobs := parallel_jobs(context, name)):
            changes.append(EnvChange("set", name, str(jobs)))
        elif given or name == "MAX_JOBS":
            changes.append(EnvChange("set", name, str(safe_jobs if available else context.host.cpus)))
    return tuple(changes)


def all_changes(context: BuildContext, toolkit: Toolkit) -> Changes:
    parts = (toolkit_changes, compiler_changes, arch_changes, library_changes)
    return (*(change for part in parts for change in part(context, toolkit)), *job_changes(context))


def env_fix(summary: str, changes: Changes) -> list[Fix]:
    return [Fix(summary, "safe", env=changes)] if changes else []


def switch_toolkit(context: BuildContext) -> list[Fix]:
    """The fix that moves the build to a better toolkit, if this machine has one."""
    best = best_toolkit(context)
    if best is None or best == context.toolkit:
        return []
    return env_fix(f"Build with {release(best)} in {best.root}", toolkit_changes(context, best))
