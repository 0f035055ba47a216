"""Checks of the whole build: environment variables, memory use and a trial build."""

from collections.abc import Iterator

from gpudoctor.checks.toolchain.toolkit_files import parts_from_wheels
from gpudoctor.core.declare import check, summary
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.findings import Finding, Fix, Status, fail, finding, note, warn
from gpudoctor.core.units import format_size, format_version
from gpudoctor.core.wording import listed
from gpudoctor.data import arch_lists
from gpudoctor.data import build_plan as plan
from gpudoctor.facts.build_context import BuildContext
from gpudoctor.facts.toolchain import VISUAL_STUDIO, TrialBuild

_CMAKE_KEYWORDS = ("all", "all-major", "native", "OFF")
_PREDICTED = (
    "nvcc-broken", "toolkit-parts-mixed",
    "host-compiler-not-found", "host-gcc-too-new", "host-clang-unsupported",
    "nvcc-gcc11-parameter-packs", "glibc-cuda-header-conflict", "toolkit-dev-headers-missing",
    "ld-missing-cudart", "host-msvc-unsupported",
)  # fmt: skip


@summary("toolchain")
def toolchain_line(context: BuildContext) -> str:
    toolchain, toolkit = context.toolchain, context.toolkit
    if toolchain is None:
        raise Unavailable(f"{plan.release(toolkit)}, as described" if toolkit else "not examined")
    if toolkit is None:
        raise Unavailable("no working CUDA toolkit" + ("" if context.wanted else "; only builds need one"))
    parts = [f"{plan.release(toolkit)} in {toolkit.root}"]
    compilers = filter(None, map(toolchain.compiler_via, ("nvcc", VISUAL_STUDIO)))
    if compiler := next((each for each in compilers if not each.problem), None):
        parts.append(plan.describe(compiler))
    if cudnn := next((each for each in toolchain.cudnn if each.searched and each.version), None):
        parts.append(f"cuDNN {format_version(cudnn.version[:2])}")
    if context.trial and not context.trial.problem:
        parts.append("compiles and links")
    return ", ".join(parts) + ("" if context.wanted else "; --for build examines it")


@check("cudaarchs-invalid", topic="toolchain", scope=("build",))
def cudaarchs_invalid(context: BuildContext) -> Iterator[Finding]:
    """CMake cannot use the value of CUDAARCHS.

    It takes numbers separated by semicolons, each with an optional `-real` or `-virtual`, as in `80;90`,
    or one of `all`, `all-major` and `native`. `8.6`, `sm_86` and commas are not understood, and
    `native` needs a GPU to be visible.
    """
    _, toolkit = plan.working(context)
    entries = arch_lists.entries_of(arch_lists.CMAKE, context)
    wrong = [entry for entry, codes in entries.items() if not codes]
    is_keyword = len(entries) == 1 and wrong and wrong[0] in _CMAKE_KEYWORDS
    if is_keyword and (wrong != ["native"] or context.sees_gpu):
        return
    if wrong and context.may_build("cmake"):
        reason = "needs a visible GPU" if wrong == ["native"] else "CMake does not take for an architecture"
        changes = plan.arch_changes(context, plan.best_toolkit(context) or toolkit, arch_lists.CMAKE)
        yield fail(
            f"{arch_lists.CMAKE} has {listed(map(repr, wrong))}, which {reason}",
            fixes=plan.env_fix(f"Set {arch_lists.CMAKE} as CMake spells it", changes),
        )


@check("compiler-oom-killed", topic="toolchain", scope=("build",))
def compiler_oom_killed(context: BuildContext) -> Iterator[Finding]:
    """The build starts more compilers than the memory holds.

    ninja starts two more jobs than there are CPUs, whatever the memory, and a container often sees
    all of its host's CPUs. The kernel then kills one: "cc1plus: Killed", "cicc died due to signal 9".
    This warns below 1 GiB a job, or 2 GiB for a torch extension; template-heavy kernels need more.
    MAX_JOBS limits torch's builds, and CMAKE_BUILD_PARALLEL_LEVEL limits CMake's.
    """
    plan.machine(context)
    if (room := context.host.memory_available) is None:
        raise Unavailable("the free memory is not known")
    for name, system in (("MAX_JOBS", "torch"), ("CMAKE_BUILD_PARALLEL_LEVEL", "cmake")):
        given = context.environment.get(name)
        # With neither variable set, only torch's builds are parallel by default.
        parallel = context.may_build(system) if given else system == "torch" and context.torch is not None
        jobs = plan.parallel_jobs(context, name)
        if parallel and not plan.fits_memory(context, jobs):
            yield warn(
                f"{jobs} compilers at once may not fit in {format_size(room)} of free memory",
                evidence=[
                    ("jobs", f"{name}={given}" if given else f"ninja's default for {context.host.cpus} CPUs"),
                    ("needs", f"about {format_size(plan.memory_per_job(context))} each, or more"),
                ],
                fixes=plan.env_fix(f"Lower {name}", plan.job_changes(context)),
            )


@check("trial-build-failed", topic="toolchain", scope=("build",), caused_by=_PREDICTED)
def trial_build_failed(trial: TrialBuild, context: BuildContext) -> Iterator[Finding]:
    """nvcc could not compile and link a small program.

    `--deep` builds a ten-line CUDA program with nvcc's defaults, in a temporary folder, and does not
    run it. The compiler's first errors are shown. If no build is planned, this is only a note.
    """
    if trial.problem:
        overridden = context.sets("host-compiler") or context.environment.get("CUDAHOSTCXX")
        status: Status = "warn" if trial.timed_out or overridden else "fail"
        yield finding(
            status if context.wanted and context.toolchain else "note",
            f"Building a small CUDA program, nvcc {trial.problem}",
            evidence=[("nvcc", trial.nvcc), *(("said", line) for line in trial.errors)],
            fixes=[Fix("Allow it longer with --timeout")] if trial.timed_out else [],
        )


@check("build-environment", topic="toolchain", scope=("build",))
def build_environment(context: BuildContext) -> Iterator[Finding]:
    """The variables that make make, CMake and torch agree on one toolkit, compiler and GPU.

    This is not a problem. `eval "$(gpudoctor env --for build)"` sets CUDA_HOME, CUDACXX, CUDAHOSTCXX,
    CUDAARCHS, TORCH_CUDA_ARCH_LIST, LIBRARY_PATH and MAX_JOBS, and puts nvcc on PATH. The toolkit's
    stubs go on LIBRARY_PATH, which only the linker reads, and never on LD_LIBRARY_PATH. On Windows,
    `gpudoctor env --for build | Invoke-Expression` sets CUDA_PATH too, and puts cl.exe on PATH.

    With no project given, the parts that the toolkit lacks and NVIDIA's wheels have go on CPATH and
    LIBRARY_PATH. Some need links, which `fix.sh` offers.
    """
    plan.machine(context)
    if not (toolkit := plan.best_toolkit(context)):
        raise Unavailable("there is no working CUDA toolkit")
    borrowed = parts_from_wheels(context, toolkit) if context.cuda_sources is None else []
    # No program is known to need them yet, so what programs load stays as it is.
    added = (each for fix in borrowed for each in fix.env if each.name != "LD_LIBRARY_PATH")
    changes = (*added, *plan.all_changes(context, toolkit))
    links = tuple(command for fix in borrowed for command in fix.commands)
    yield note(
        f"A build can be set up for {plan.release(toolkit)} in {toolkit.root}",
        fixes=[
            *plan.env_fix(f"Set {listed(dict.fromkeys(each.name for each in changes))}", changes),
            *(
                [Fix("Link the parts that only NVIDIA's wheels have", "safe", commands=links)]
                if links
                else []
            ),
        ],
    )
