"""The GPU architectures that a build asks for."""

from collections.abc import Iterator

from gpudoctor.checks.project import base_images
from gpudoctor.checks.project.arch_findings import TOO_NEW, TOO_OLD, refused_findings
from gpudoctor.checks.project.sites import BUILD
from gpudoctor.checks.toolchain import machine_findings
from gpudoctor.core.declare import check
from gpudoctor.core.findings import Finding, Fix, fail
from gpudoctor.facts.build_context import BuildContext
from gpudoctor.facts.project import Project
from gpudoctor.facts.project_build import ProjectBuild
from gpudoctor.facts.sites import EmptyArchs
from gpudoctor.facts.target import Target


@check(TOO_OLD, topic="project", scope=BUILD)
def arch_too_old(
    context: BuildContext, project: Project | None, build: ProjectBuild | None
) -> Iterator[Finding]:
    """The build asks for a GPU architecture that the toolkit has dropped.

    nvcc stops with `Unsupported gpu architecture`. CUDA 11 dropped sm_30, CUDA 12 sm_35 and sm_37, and
    CUDA 13 everything before sm_75. The project's lists are read in every spelling, as are CUDAARCHS,
    TORCH_CUDA_ARCH_LIST and the GPU itself, and compared with what nvcc says it builds. In a Dockerfile
    the toolkit is the base image's.

    The fix keeps the valid entries, and adds the GPU's if none of them runs on it. If the GPU itself was
    dropped, only an older toolkit helps.
    """
    yield from machine_findings.archs_too_old(context)
    yield from base_images.images_that_dropped_gpu(project, context.target)
    if project and build:
        yield from refused_findings(TOO_OLD, project, build, context.target)


@check(TOO_NEW, topic="project", scope=BUILD)
def arch_too_new(
    context: BuildContext, project: Project | None, build: ProjectBuild | None
) -> Iterator[Finding]:
    """The build asks for a GPU architecture that the toolkit does not know yet.

    nvcc stops with `Unsupported gpu architecture`. The project's lists are read in every spelling, as
    are CUDAARCHS, TORCH_CUDA_ARCH_LIST and the GPU itself, and compared with what nvcc says it builds.
    A Dockerfile's base image is reported if its CUDA is older than the GPU.

    The fix drops the entry. If the GPU needs it, the fix builds PTX for the newest architecture that the
    toolkit has, which the driver compiles at first use. A newer toolkit is the better fix.
    """
    yield from machine_findings.archs_too_new(context)
    yield from base_images.images_older_than_gpu(project, context.target)
    if project and build:
        yield from refused_findings(TOO_NEW, project, build, context.target)


@check("cmake-cuda-architectures-empty", topic="project", scope=BUILD)
def cmake_cuda_architectures_empty(
    project: Project, build: ProjectBuild, target: Target
) -> Iterator[Finding]:
    """CMake has no CUDA architectures for a target.

    A CMake file sets CUDA_ARCHITECTURES to nothing. From version 3.18, CMake stops with `CUDA_ARCHITECTURES
    is empty for target`. The fix names the GPU's architecture; if no GPU is known, it writes OFF, which
    leaves the choice to nvcc.
    """
    toolkit = build.toolkit
    codes = [toolkit.code_for(sm) for sm in target.archs] if toolkit else []
    sms = [code.sm for code in codes if code] if toolkit else target.archs
    value = ";".join(map(str, dict.fromkeys(sms))) or "OFF"
    for site in project.all(EmptyArchs):
        if build.guard_context().can_reach(site.guard):
            yield fail(
                "CUDA_ARCHITECTURES is set to nothing, which CMake refuses",
                evidence=[("result", "CUDA_ARCHITECTURES is empty for target")],
                fixes=[Fix(f"Set it to {value}", "safe", edits=(site.at.replaced(f'"{value}"'),))],
                location=site.at.location,
            )
