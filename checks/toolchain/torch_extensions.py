"""Checks torch's requirements for building a CUDA extension."""

from collections.abc import Iterator

from gpudoctor.checks.per_package import with_packages
from gpudoctor.checks.remedies.toolkit import install_toolkit
from gpudoctor.core.declare import check
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.findings import Finding, Fix, fail, finding, note
from gpudoctor.core.settings import Settings
from gpudoctor.core.units import format_version
from gpudoctor.core.wording import listed
from gpudoctor.data import arch_lists
from gpudoctor.data import build_plan as plan
from gpudoctor.facts.build_context import BuildContext
from gpudoctor.facts.job import Job
from gpudoctor.facts.toolchain import TorchExtensions


def _torch(context: BuildContext) -> TorchExtensions:
    plan.machine(context)
    if context.torch is None:
        raise Unavailable("no CUDA extension for torch is being built")
    return context.torch


def _set_archs(context: BuildContext) -> list[Fix]:
    if not (toolkit := plan.best_toolkit(context)):
        return [Fix(f"Set {arch_lists.TORCH} to the GPUs' compute capabilities, as in 8.0;9.0+PTX")]
    changes = plan.arch_changes(context, toolkit, arch_lists.TORCH)
    return plan.env_fix(f"Set {arch_lists.TORCH} to {changes[0].value if changes else ''}", changes)


@check(
    "torch-cuda-version-mismatch", topic="toolchain", scope=("build", "run"), caused_by=["cuda-home-not-set"]
)
def torch_cuda_version_mismatch(
    context: BuildContext, job: Job | None, settings: Settings
) -> Iterator[Finding]:
    """The toolkit is not the CUDA that torch was built with.

    torch compares the nvcc under CUDA_HOME with its own CUDA before it builds an extension. With
    another major version it stops: "The detected CUDA version mismatches the version that was used to
    compile PyTorch". Another minor version works. Running torch needs no toolkit at all, but DeepSpeed
    makes the same comparison before it builds its operations.
    """
    return with_packages("torch-cuda-version-mismatch", job, settings, lambda: _other_toolkit(context))


def _other_toolkit(context: BuildContext) -> Iterator[Finding]:
    torch = _torch(context)
    toolkit = plan.machine(context).toolkit_for("torch")
    if toolkit is None or not toolkit.version or toolkit.version[:2] == torch.cuda[:2]:
        return
    summary = f"torch is for CUDA {format_version(torch.cuda)}, and extensions get {plan.release(toolkit)}"
    evidence = [("torch", torch.version), ("toolkit", f"{toolkit.nvcc} ({listed(toolkit.via)})")]
    if toolkit.version[0] == torch.cuda[0]:
        yield note(f"{summary}, which it allows", evidence=evidence)
        return
    fixes = [install_toolkit(context), Fix(f"Install a torch that was built with CUDA {toolkit.version[0]}")]
    if (best := plan.best_toolkit(context)) and best.version[0] == torch.cuda[0]:
        changes = plan.toolkit_changes(context, best)
        fixes[:0] = plan.env_fix(f"Build with {plan.release(best)} in {best.root}", changes)
    yield fail(summary, evidence=evidence, fixes=fixes)


@check("torch-unknown-cuda-arch", topic="toolchain", scope=("build",))
def torch_unknown_cuda_arch(context: BuildContext) -> Iterator[Finding]:
    """This torch does not know the GPU architecture that it is asked to build for.

    torch stops with "Unknown CUDA arch" if TORCH_CUDA_ARCH_LIST has an architecture newer than torch, or
    any other spelling than `8.6` or `8.6+PTX`, separated by single semicolons or spaces. The accepted
    entries are read from its own cpp_extension.py.
    """
    torch = _torch(context)
    entries = arch_lists.entries_of(arch_lists.TORCH, context)
    if list(entries) == ["native"] and torch.takes_native:
        return
    if unknown := [entry for entry in entries if not arch_lists.torch_knows(entry, torch)]:
        given = context.environment.get(arch_lists.TORCH) or ""
        yield fail(
            f"torch {torch.version} does not know {listed(map(repr, unknown))} in {arch_lists.TORCH}",
            evidence=[("set", given), ("known", " ".join(torch.archs))],
            fixes=_set_archs(context),
        )


@check("torch-arch-list-empty", topic="toolchain", scope=("build",))
def torch_arch_list_empty(context: BuildContext) -> Iterator[Finding]:
    """torch has no architecture to build an extension for.

    Without TORCH_CUDA_ARCH_LIST, torch builds for the GPUs that it sees. Under `docker build` or on a
    login node it sees none, and stops with "IndexError: list index out of range" in
    _get_cuda_arch_flags. Give `--arch` to have the list set for the target machine alone.
    """
    _torch(context)
    given = context.environment.get(arch_lists.TORCH) not in (None, "", "native")
    if not given and not context.sees_gpu and not context.sets("torch-archs"):
        yield finding(
            "fail" if context.builds("torch") else "warn",
            f"No GPU is visible and {arch_lists.TORCH} names none, so torch cannot build an extension",
            fixes=_set_archs(context),
            location=context.place("system", "torch"),
        )
