"""A toolkit whose wheels are of releases that do not work together."""

from collections.abc import Iterator

from gpudoctor.checks.per_package import with_packages
from gpudoctor.checks.remedies import wheels
from gpudoctor.checks.rules import problem_rule
from gpudoctor.core.declare import check
from gpudoctor.core.findings import Finding, Fix, fail, finding
from gpudoctor.core.settings import Settings
from gpudoctor.core.units import Version, format_version, parse_version
from gpudoctor.data import build_plan as plan
from gpudoctor.facts.build_context import BuildContext
from gpudoctor.facts.job import Job
from gpudoctor.facts.packages import Package, Problem
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.facts.toolchain import CCCL_HEADERS, COMPILER_WHEELS, MixedWheels

ID = "toolkit-parts-mixed"


def _effect(mixed: MixedWheels) -> str:
    return "nvcc compiles no kernel" if mixed.stops_all else "nvcc compiles nothing that uses Thrust or CUB"


def _evidence(root: str, mixed: MixedWheels) -> list[tuple[str, str]]:
    named = (f"{name} {release}" for name, release in zip(COMPILER_WHEELS, mixed.releases, strict=True))
    return [("toolkit", root), ("wheels", ", ".join(named)), ("result", _effect(mixed))]


def _align(root: str, mixed: MixedWheels, python: PythonEnvironment | None, torch: Version) -> Fix:
    """To torch's release, which pins the runtime; else to the oldest, which the most drivers run."""
    oldest = min(map(parse_version, mixed.releases))
    release = format_version(torch[:2] if torch[:1] == oldest[:1] else oldest)
    pins = [f"{name}=={release}.*" for name in COMPILER_WHEELS]
    if python and root.startswith(python.prefix):
        return Fix(f"Install all four for CUDA {release}", "unsafe", commands=wheels.install(python, *pins))
    return Fix(f"Install {' '.join(pins)} in the toolkit's environment")


@problem_rule(ID, "mixed-wheels", "mixed-headers", topic="toolchain")
def _of_package(job: Job, package: Package, problem: Problem) -> Finding:
    mixed = MixedWheels(tuple(problem.found.split()), stops_all=problem.kind == "mixed-wheels")
    torch = job.framework("torch")
    return fail(
        f"{package} compiles as it runs, with an nvcc whose wheels are of different CUDA releases",
        evidence=_evidence(problem.subject, mixed),
        fixes=[_align(problem.subject, mixed, job.python, torch.cuda if torch else ())],
    )


@check(ID, topic="toolchain", scope=("build", "run"), caused_by=["nvcc-broken"])
def toolkit_parts_mixed(context: BuildContext, job: Job | None, settings: Settings) -> Iterator[Finding]:
    """The toolkit's compiler and headers are of different CUDA releases.

    The wheel nvidia-cuda-nvcc pins neither nvidia-nvvm, nvidia-cuda-crt nor nvidia-cuda-runtime, so pip gives
    the newest of each that nothing else pins. A newer NVVM stops every kernel with "Unsupported .version".
    If only one of nvidia-nvvm and nvidia-cuda-crt is older than 13.1, the error is in `__cudaLaunch`.

    With the runtime's headers of another release, CCCL says "CUDA compiler and CUDA toolkit headers are
    incompatible". That fails a torch extension, a project that includes Thrust or CUB, and a package that
    compiles with them, such as FlashInfer. For other builds it warns.
    """
    return with_packages(ID, job, settings, lambda: _in_build(context))


def _in_build(context: BuildContext) -> Iterator[Finding]:
    _, toolkit = plan.working(context)
    if context.wanted and (mixed := plan.mixed_wheels(toolkit)):
        uses_cccl = context.builds("torch") or any(map(context.surely_includes, CCCL_HEADERS))
        align = _align(toolkit.root, mixed, context.python, context.torch.cuda if context.torch else ())
        yield finding(
            "fail" if mixed.stops_all or uses_cccl else "warn",
            "The toolkit's wheels are of different CUDA releases",
            evidence=_evidence(toolkit.root, mixed),
            fixes=[*plan.switch_toolkit(context), align],
        )
