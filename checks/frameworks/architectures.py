"""Whether each framework's build suits these GPUs."""

from collections.abc import Iterator, Sequence

from gpudoctor.checks.libraries.driver_version import driver_evidence
from gpudoctor.checks.per_package import findings, framework_check
from gpudoctor.checks.project import arch_findings
from gpudoctor.checks.project.pins import pin_findings, with_pins
from gpudoctor.checks.remedies.driver_install import update_driver
from gpudoctor.checks.remedies.frameworks import suitable
from gpudoctor.checks.remedies.variables import environment_fix
from gpudoctor.checks.rules import framework_rule, problem_rule
from gpudoctor.core.archs import Code, serves
from gpudoctor.core.declare import check
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.findings import EnvChange, Finding, Fix, fail, finding, note
from gpudoctor.core.settings import Settings
from gpudoctor.core.units import format_version
from gpudoctor.core.wording import listed
from gpudoctor.data import arch_lists, builds, cuda
from gpudoctor.facts.frameworks import Framework
from gpudoctor.facts.job import Job
from gpudoctor.facts.packages import Package, Problem
from gpudoctor.facts.pins import Pins
from gpudoctor.facts.project import Project
from gpudoctor.facts.project_build import ProjectBuild
from gpudoctor.facts.target import Target

_CUDNN = "nvidia-cudnn-cu12"


def codes(framework: Framework, kind: str | None = None) -> list[Code]:
    return [code for code in map(Code.parse, framework.code) if code and kind in (None, code.kind)]


def compiled_at_start(job: Job, framework: Framework) -> list[int]:
    """The GPUs for which the driver must compile the framework's PTX."""
    cubins, ptx = codes(framework, "cubin"), codes(framework, "ptx")
    return [sm for sm in job.target.archs if not serves(cubins, sm, framework.cuda) and serves(ptx, sm)]


def gpus(archs: list[int]) -> str:
    return listed(f"sm_{sm}" for sm in archs)


def _unsupported_by_its_cuda(framework: Framework, archs: Sequence[int]) -> list[int]:
    """Where no kernels can be read. torch's wheels carry no PTX that would reach a later generation."""
    beyond = cuda.dropped(archs, framework.cuda)
    if framework.name == "torch" and "+cu" in framework.version:
        beyond += [sm for sm in archs if cuda.sm_range(sm - sm % 10)[0] > framework.cuda[:2]]
    return beyond


@framework_rule("gpu-arch-not-in-build", topic="frameworks")
def without_code(job: Job, framework: Framework) -> Iterator[Finding]:
    if framework.build != "cuda":
        return
    archs, own = job.target.archs, codes(framework)
    cudnn = next((each.version for each in framework.libraries if each.name.startswith("libcudnn")), ())
    unsupported = (
        [sm for sm in archs if not serves(own, sm, framework.cuda)]
        if own
        else _unsupported_by_its_cuda(framework, archs)
    )
    if unsupported:
        holds = " ".join(framework.code) or f"what CUDA {format_version(framework.cuda)} can build"
        yield fail(
            f"{framework} has no code for this GPU, {gpus(unsupported)}",
            evidence=[("holds", holds), ("result", "the GPU is listed, and kernels fail: no kernel image")],
            fixes=suitable(job, framework.name),
        )
    elif cudnn and (
        old := [sm for sm in archs if sm < builds.least_sm_of_library(_CUDNN, format_version(cudnn))]
    ):
        yield fail(
            f"The cuDNN that {framework} gets, {format_version(cudnn)}, has no code for {gpus(old)}",
            fixes=suitable(job, framework.name),
        )


@problem_rule("gpu-arch-not-in-build", "arch-list", topic="frameworks")
def _own_list(job: Job, package: Package, problem: Problem) -> Finding | None:
    if not (left := arch_lists.left_out(problem.found, job.target.archs)):
        return None
    return fail(
        f"{package} compiles its kernels for {problem.subject}, which lacks {gpus(left)}",
        evidence=[("set", f"{problem.subject}={problem.found}")],
        fixes=environment_fix(EnvChange("unset", problem.subject)),
    )


@framework_rule("gpu-arch-not-in-build", topic="frameworks")
def _compiles_for_other_gpus(job: Job, framework: Framework) -> Iterator[Finding]:
    """For what torch's `cpp_extension` compiles as the job runs."""
    is_builder = isinstance(framework, Package) and framework.builds_extensions
    if not is_builder and (framework.name, framework.build) != ("torch", "cuda"):
        return
    value = job.environment.variables.get(arch_lists.TORCH, "")
    if (left := arch_lists.left_out(value, job.target.archs)) and not job.for_build:
        yield finding(
            "fail" if is_builder and framework.name in job.required else "warn",
            f"{framework} compiles extensions for {arch_lists.TORCH}, which lacks {gpus(left)}",
            evidence=[("set", f"{arch_lists.TORCH}={value}")],
            fixes=[
                Fix(
                    f"Unset {arch_lists.TORCH}, unless you build for other machines",
                    "unsafe",
                    env=(EnvChange("unset", arch_lists.TORCH),),
                )
            ],
        )


@check("gpu-arch-not-in-build", topic="frameworks", scope=("run", "build", "project"))
def arch_not_in_build(
    job: Job | None,
    project: Project | None,
    build: ProjectBuild | None,
    target: Target,
    pins: Pins | None,
    settings: Settings,
) -> Iterator[Finding]:
    """A build holds no code that this GPU can run.

    Machine code runs only within its own GPU generation, and PTX only on the same or a later one. A GPU
    may be too new for a build, or too old. It still counts as available, and the first kernel fails with
    "no kernel image is available". The architectures are read from the fatbins of the framework's library.
    A project's are read from its build files, binaries and dependency files.
    """
    if not target.archs:
        raise Unavailable("no GPU is known; describe one with --arch")
    if job and (settings.purpose != "build" or settings.require):
        yield from findings(job, "gpu-arch-not-in-build")
    yield from arch_findings.missing_code_findings(project, build, target)
    if settings.purpose != "build":
        yield from pin_findings(pins, "gpu-arch-not-in-build")


@with_pins
@framework_check("ptx-newer-than-driver", topic="frameworks", follows=("driver-too-old",))
def ptx_newer_than_driver(job: Job, framework: Framework) -> Iterator[Finding]:
    """The program's PTX comes from a newer toolkit than the driver or assembler can read.

    A framework has only PTX for this GPU, and the driver is too old to compile it. Machine code from a
    newer minor version of CUDA runs on an older driver, but PTX does not: the first kernel fails with "the
    provided PTX was compiled with an unsupported toolchain".
    """
    archs, driver = compiled_at_start(job, framework), job.target.driver_cuda
    if archs and driver and framework.ptx_cuda[:2] > driver[:2]:
        yield fail(
            f"{framework} has only PTX for {gpus(archs)}, from CUDA {format_version(framework.ptx_cuda)}",
            evidence=[("holds", " ".join(framework.code)), driver_evidence(job.target)],
            fixes=[
                update_driver(
                    cuda.paired_driver(framework.ptx_cuda), framework.ptx_cuda, job.target, job.host
                ),
                *suitable(job, framework.name),
            ],
        )


@framework_check("ptx-compiled-at-start", topic="frameworks")
def ptx_at_start(job: Job, framework: Framework) -> Iterator[Finding]:
    """A framework has no machine code for this GPU, so that the driver compiles its kernels from PTX.

    It runs, but the first use of each kernel is slow: minutes in all. The driver keeps the results in
    ~/.nv/ComputeCache, which a container loses when it ends.
    """
    archs, driver = compiled_at_start(job, framework), job.target.driver_cuda
    if archs and framework in job.frameworks.installed and framework.ptx_cuda[:2] <= driver[:2]:
        yield note(
            f"{framework} has only PTX for {gpus(archs)}, which the driver compiles at first use",
            evidence=[("holds", " ".join(framework.code))],
            fixes=[Fix(f"For a quick start, install a build of {framework.name} that has code for this GPU")],
        )
