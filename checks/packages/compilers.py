"""What a package compiles with as it runs."""

from collections.abc import Iterator

from gpudoctor.checks.libraries.driver_version import driver_evidence
from gpudoctor.checks.per_package import package_check
from gpudoctor.checks.remedies import wheels
from gpudoctor.checks.remedies.driver_install import update_driver
from gpudoctor.checks.remedies.frameworks import suitable
from gpudoctor.checks.remedies.system_packages import system_install
from gpudoctor.checks.remedies.variables import environment_fix
from gpudoctor.checks.remedies.windows import install_build_tools
from gpudoctor.checks.rules import framework_rule, problem_rule
from gpudoctor.core.findings import Command, EnvChange, Finding, Fix, fail
from gpudoctor.core.paths import folder_of
from gpudoctor.core.units import format_version, parse_version
from gpudoctor.data import cuda
from gpudoctor.facts.frameworks import Framework
from gpudoctor.facts.job import Job
from gpudoctor.facts.packages import Assembler, Package, Problem


def _unset(variable: str) -> list[Fix]:
    return environment_fix(EnvChange("unset", variable)) if variable else []


@package_check("jit-needs-c-compiler", "no-compiler", "broken-compiler")
def needs_compiler(job: Job, package: Package, problem: Problem) -> Finding:
    """A package compiles as it runs, and finds no C compiler that works.

    Triton, and so `torch.compile`, builds a small C module before its first kernel, with CC or else gcc or
    clang. Runtime images have none. The compiler is asked to read a standard header. nvcc hands C++ to
    gcc, which cannot compile it without its g++: that fails a package that runs nvcc, and warns for torch,
    since most jobs build no extension.
    """
    commands = system_install(job.host, apt="build-essential", dnf="gcc-c++", zypper="gcc-c++", pacman="gcc")
    install = Fix(
        "Install a compiler, with the C library's headers",
        "safe" if commands else "manual",
        commands=commands,
    )
    if problem.kind == "broken-compiler":
        evidence = [("compiler", problem.wanted), ("result", problem.found)]
    elif problem.subject:
        evidence = [("set", f"{problem.subject}={problem.found}, which is not a program")]
    else:
        evidence = [("searched", f"PATH for {problem.wanted}")]
    return fail(
        f"{package} compiles as it runs, and has no C compiler that works",
        evidence=evidence,
        fixes=[*_unset(problem.subject), install_build_tools() if job.host.is_windows else install],
    )


@problem_rule("jit-needs-c-compiler", "no-cxx")
def _no_cxx(_: Job, package: Package, problem: Problem) -> Finding:
    advice = "Install the g++ that goes with it (conda's gxx), or put a gcc that has one first on PATH"
    return fail(
        f"{package} cannot build CUDA extensions: the gcc that nvcc runs cannot compile C++",
        evidence=[("compiler", problem.wanted), ("result", problem.found)],
        fixes=[*_unset(problem.subject), Fix(advice)],
    )


@package_check("jit-needs-python-headers", "no-python-headers")
def needs_headers(job: Job, package: Package, problem: Problem) -> Finding:
    """A package compiles as it runs, and Python's headers are not installed.

    Triton, and so `torch.compile`, includes Python.h, which Linux distributions put in a package of its own.
    Windows' embeddable Python, which ComfyUI ships, lacks both `include` and `libs`.
    """
    version = format_version(job.python.version[:2])
    is_systems = problem.subject.startswith("/usr/include/")
    commands = (
        system_install(job.host, apt=f"python{version}-dev", dnf=f"python{version}-devel")
        if is_systems
        else ()
    )
    advice = f"Install the headers of Python {version}"
    if job.host.is_windows:
        advice = (
            f"Copy the folders include and libs from a full Python {version} to {folder_of(problem.subject)}"
        )
    return fail(
        f"{package} compiles as it runs, and does not find {problem.wanted or 'Python.h'}",
        evidence=[("searched", problem.subject), ("result", problem.found)],
        fixes=[Fix(advice, "safe" if commands else "manual", commands=commands)],
    )


@package_check("jit-ptxas-unusable", "no-ptxas", "ptxas-too-new")
def ptxas_unusable(job: Job, package: Package, problem: Problem) -> Finding:
    """A package's assembler, ptxas, does not run, or does not suit the GPU or the driver.

    Triton brings its own, and takes another from TRITON_PTXAS_PATH. One that is older than the GPU says
    that its `gpu-name` is not defined. One of a newer major version than the driver's makes code that the
    driver refuses.
    """
    if problem.kind == "ptxas-too-new":
        text = f"{package} cannot use the ptxas of CUDA {problem.found} that {problem.subject} names"
        return fail(text, fixes=[*_unset(problem.subject), *wheels.upgrade(package, job.python)])
    commands = wheels.reinstall(job.python, f"{package.name}=={package.version}")
    return fail(
        f"{package} cannot run its ptxas",
        evidence=[("file", problem.subject), ("problem", problem.found)],
        fixes=[Fix(f"Reinstall {package.name}", "unsafe", commands=commands)],
    )


def _unsuited(job: Job, ptxas: Assembler, sm: int) -> str:
    first, driver = cuda.sm_range(sm)[0], job.target.driver_cuda
    if first > ptxas.version or cuda.dropped([sm], ptxas.version):
        return f"cannot assemble for this GPU, sm_{sm}"
    return (
        "makes code that this driver cannot run"
        if driver and not cuda.driver_runs(driver, ptxas.version)
        else ""
    )


@framework_rule("jit-ptxas-unusable", topic="packages")
def _ptxas_against_gpu(job: Job, package: Framework) -> Iterator[Finding]:
    if not isinstance(package, Package):
        return
    for sm in job.target.archs:
        ptxas = max(
            (each for each in package.assemblers if each.first_sm <= sm),
            key=lambda each: each.first_sm,
            default=None,
        )
        if ptxas and (why := _unsuited(job, ptxas, sm)):
            yield fail(
                f"{package} uses a ptxas of CUDA {format_version(ptxas.version)}, which {why}",
                evidence=[("file", ptxas.path)],
                fixes=_unset(ptxas.variable) or suitable(job, "torch"),
            )


@framework_rule("ptx-newer-than-driver", topic="frameworks")
def _nvrtc_against_driver(job: Job, package: Framework) -> Iterator[Finding]:
    driver, nvrtc = job.target.driver_cuda, package.nvrtc if isinstance(package, Package) else None
    if driver and nvrtc and nvrtc.version[:2] > driver[:2]:
        wanted = f"{cuda.wheel('nvrtc', nvrtc.version[0])}=={format_version(driver[:2])}.*"
        older = Fix(f"Install {wanted}", "unsafe", commands=wheels.install(job.python, wanted))
        yield fail(
            f"{package} makes PTX with NVRTC {format_version(nvrtc.version[:2])}, too new for this driver",
            evidence=[("picked", nvrtc.path), driver_evidence(job.target)],
            fixes=[
                *([older] if nvrtc.version[0] == driver[0] else []),
                update_driver(cuda.paired_driver(nvrtc.version), nvrtc.version[:2], job.target, job.host),
            ],
        )


@problem_rule("ld-missing-libcuda", "no-libcuda", topic="project")
def _cannot_link(_: Job, package: Package, problem: Problem) -> Finding:
    link = Command(("ln", "-sf", "libcuda.so.1", f"{problem.found}/libcuda.so"), root=True)
    return fail(
        f"{package} compiles as it runs, and the linker does not find {problem.wanted}",
        evidence=[("searched", f"{problem.found} and the linker's own folders")],
        fixes=_unset(problem.subject) or [Fix("Give the driver's library that name too", commands=(link,))],
    )


@problem_rule("ld-missing-libcuda", "no-ldconfig", topic="project")
def _no_ldconfig(_: Job, package: Package, problem: Problem) -> Finding:
    return fail(
        f"{package} looks for the driver with {problem.subject}, which this system lacks",
        fixes=environment_fix(EnvChange("set", problem.wanted, problem.found))
        if problem.found
        else [Fix(f"Set {problem.wanted} to the folder that holds libcuda.so.1")],
    )


@problem_rule("toolkit-dev-headers-missing", "no-runtime-headers", topic="toolchain")
def _no_runtime_headers(job: Job, package: Package, problem: Problem) -> Finding:
    wheel = cuda.wheel("cudart", parse_version(problem.wanted)[0])
    return fail(
        f"{package} compiles its kernels as it runs, and does not find CUDA's headers",
        evidence=[("searched", f"NVIDIA's wheels, conda, CUDA_PATH and the toolkit for {problem.subject}")],
        fixes=[
            wheels.require(job, f"{wheel}=={problem.wanted}.*"),
            Fix(f"Set CUDA_PATH to a whole toolkit of CUDA {problem.wanted}"),
        ],
    )


@problem_rule("cuda-home-not-set", "no-nvcc", topic="toolchain")
def _no_nvcc(job: Job, package: Package, problem: Problem) -> Finding:
    torch = job.framework("torch")
    release = f" {format_version(torch.cuda)}" if torch and torch.cuda else ""
    where = (
        f"{problem.subject}, which leads to no {problem.found}"
        if problem.subject
        else f"CUDA_HOME, PATH and {problem.found}"
    )
    return fail(
        f"{package} compiles its GPU operations as it runs, and finds no nvcc",
        evidence=[("searched", where)],
        fixes=[Fix(f"Set CUDA_HOME to a CUDA{release} toolkit; install one if there is none")],
    )


@problem_rule("cuda-home-not-set", "no-libdevice", topic="toolchain")
def _no_libdevice(_: Job, package: Package, problem: Problem) -> Finding:
    return fail(
        f"{package} compiles with the toolkit that {problem.subject} names, and that has no libdevice",
        evidence=[("searched", problem.found)],
        fixes=[Fix(f"Set {problem.subject} to a whole CUDA toolkit, or unset it")],
    )


@problem_rule("nvcc-not-on-path", "nvcc-off-path", topic="toolchain")
def _nvcc_off_path(_: Job, package: Package, problem: Problem) -> Finding:
    return fail(
        f"{package} compiles its GPU operations as it runs, and nvcc is not on PATH",
        evidence=[("found", f"{problem.subject}/nvcc")],
        fixes=environment_fix(EnvChange("prepend", "PATH", problem.subject)),
    )


@problem_rule("torch-cuda-version-mismatch", "other-nvcc", topic="toolchain")
def _other_nvcc(_: Job, package: Package, problem: Problem) -> Finding:
    return fail(
        f"{package} builds with nvcc {problem.found}, and torch is for CUDA {problem.wanted}",
        evidence=[("nvcc", problem.subject)],
        fixes=[Fix(f"Set CUDA_HOME to a CUDA {problem.wanted} toolkit, or install a torch for that nvcc")],
    )


@problem_rule("cuda-runtime-not-installed", "no-nvvm", topic="libraries")
def _no_nvvm(job: Job, package: Package, problem: Problem) -> Finding:
    wanted = f"numba-cuda[cu{wheels.cuda_major(job) or 12}]"
    return fail(
        f"{package} compiles its kernels with NVVM, which is not installed",
        evidence=[("searched", f"NVIDIA's wheels and {problem.found}")],
        fixes=[Fix(f"Install {wanted}", "unsafe", commands=wheels.install(job.python, wanted))],
    )


@problem_rule("nvjitlink-mismatch", "nvvm-too-new", topic="libraries")
def _nvvm_too_new(job: Job, package: Package, problem: Problem) -> Finding:
    return fail(
        f"{package} compiles with NVVM {problem.found}, whose output nvJitLink {problem.wanted} cannot read",
        fixes=[wheels.require(job, f"{problem.subject}=={problem.wanted}.*")],
    )


@problem_rule("cuda-runtime-not-installed", "no-cuda-library", topic="libraries")
def _no_library(_: Job, package: Package, problem: Problem) -> Finding:
    return fail(
        f"{package} opens {problem.subject} to use the GPU, and that is not installed",
        evidence=[("searched", "the loader's cache, LD_LIBRARY_PATH, the toolkits and NVIDIA's wheels")],
        fixes=[Fix("Install a whole CUDA toolkit, and put its libraries on the loader's path")],
    )


@problem_rule("kernel-cache-unwritable", "cache", topic="frameworks")
def _cache_unusable(_: Job, package: Package, problem: Problem) -> Finding:
    return fail(
        f"{package} cannot use its kernel cache, {problem.subject}",
        evidence=[("problem", problem.found)],
        fixes=[Fix(f"Set {problem.wanted or 'its place'} to a folder that you can write")],
    )


@package_check("kernel-cache-damaged", "cut-cache-entry", "stale-lock")
def cache_damaged(_: Job, package: Package, problem: Problem) -> Finding:
    """A job that was killed, or a full disk, left a file in a kernel cache that stops later jobs.

    Triton raises on an entry that is cut short, but only when that kernel is used, so this warns. Its 200
    newest entries are read. Older releases of torch wait for ever on the lock file of an extension's build.
    One that is over an hour old fails the package whose extension it is.
    """
    if problem.kind == "stale-lock":
        return fail(
            f"{package} will wait for ever on the lock of a build that was stopped",
            evidence=[("file", problem.subject)],
            fixes=[Fix(f"Delete {problem.subject}")],
        )
    return fail(
        f"{package} has a damaged entry in its kernel cache",
        evidence=[("file", f"{problem.subject} is empty or cut short")],
        fixes=[Fix(f"Delete {problem.found}; its kernels are compiled again as they are needed")],
    )
