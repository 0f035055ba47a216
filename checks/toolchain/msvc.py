"""Checks Microsoft's compiler, which is the only one that nvcc takes on Windows."""

from collections.abc import Iterator

from gpudoctor.checks.remedies.toolkit import install_toolkit
from gpudoctor.checks.remedies.windows import install_build_tools
from gpudoctor.core.declare import check
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.findings import Command, EnvChange, Finding, Fix, Status, finding
from gpudoctor.core.units import format_version
from gpudoctor.data import build_plan as plan
from gpudoctor.data import toolkits
from gpudoctor.facts.build_context import BuildContext
from gpudoctor.facts.toolchain import VISUAL_STUDIO, Compiler, Toolchain, Toolkit

_USE_SDK = "DISTUTILS_USE_SDK"
_CHOOSERS = {"nvcc": "nvcc's default", VISUAL_STUDIO: "Visual Studio's default, for CMake and setuptools"}
_LAST_OF_2022 = 1944


def _on_windows(context: BuildContext) -> tuple[Toolchain, Toolkit]:
    if not context.host.is_windows:
        raise Unavailable("this is about Windows alone")
    return plan.working(context)


def _in_use(context: BuildContext) -> Iterator[tuple[Compiler, str]]:
    """Each compiler that a build would run, and what chooses it."""
    toolchain, _ = plan.working(context)
    default = toolchain.compiler_via("nvcc")
    has_default = bool(default and default.cxx)
    # setuptools runs vcvarsall.bat, whatever is on PATH, unless it is told not to.
    by_setuptools = context.builds("torch") and not context.environment.get(_USE_SDK)
    is_replaced = context.sets("host-compiler") or (by_setuptools and _finds_its_own(context))
    counts = {
        "nvcc": not (is_replaced and toolchain.compiler_via(VISUAL_STUDIO)),
        "CUDAHOSTCXX": context.may_build("cmake"),
        VISUAL_STUDIO: by_setuptools or not has_default,
    }
    seen = set()
    for way in filter(counts.get, counts):
        if (compiler := toolchain.compiler_via(way)) and compiler.path.lower() not in seen:
            seen.add(compiler.path.lower())
            yield compiler, _CHOOSERS.get(way, way)


def _finds_its_own(context: BuildContext) -> bool:
    """Whether the project's build looks for Visual Studio by itself."""
    direct = context.builds("make") or context.builds("nvcc")
    return (context.builds("cmake") or context.builds("torch")) and not direct


def _a_pair_that_is_here(context: BuildContext) -> list[Fix]:
    toolchain, in_use = plan.working(context)
    toolkit = plan.best_toolkit(context) or in_use
    if not (best := plan.best_compiler(toolchain, toolkit)):
        return []
    moved = plan.toolkit_changes(context, toolkit) if toolkit != in_use else ()
    changes = (*moved, *plan.compiler_changes(context, toolkit))
    fixes = plan.env_fix(f"Build with {plan.release(toolkit)} and {best.cxx}", changes)
    if place := best.toolset:
        setup = f'"{place[0]}\\VC\\Auxiliary\\Build\\vcvarsall.bat" x64 -vcvars_ver={place[1]}'
        fixes.append(Fix(f"In a new cmd, run `{setup}`, set {_USE_SDK} to 1, and build there"))
    return fixes


def _install_compiler(toolkit: Toolkit) -> Fix:
    is_old = toolkit.version < toolkits.first_accepting_msvc(_LAST_OF_2022)
    return install_build_tools(2019 if is_old else 2022)


def not_found(context: BuildContext) -> Iterator[Finding]:
    """`host-compiler-not-found`, on Windows."""
    toolchain, toolkit = plan.working(context)
    studio = toolchain.compiler_via(VISUAL_STUDIO)
    for compiler, chooser in _in_use(context):
        is_off_path = compiler.path == "cl.exe" and studio is not None
        if not compiler.problem or (is_off_path and _finds_its_own(context)):
            continue
        status: Status = "warn" if is_off_path and not context.builds("nvcc") else "fail"
        summary = f"The host compiler {compiler.path} {compiler.problem}"
        seen = (
            ("found", studio.path) if studio and is_off_path else ("picked", f"{compiler.path} ({chooser})")
        )
        yield finding(
            status,
            "cl.exe is not on PATH, so only CMake and setuptools find it" if is_off_path else summary,
            evidence=[seen],
            fixes=_a_pair_that_is_here(context) or [_install_compiler(toolkit)],
        )


def _toolkit_for(context: BuildContext, compiler: Compiler) -> list[Fix]:
    """torch must keep its major version of CUDA."""
    _, toolkit = plan.working(context)
    least = max(toolkits.first_accepting_msvc(compiler.msc_ver), compiler.oldest_cuda)
    if least <= toolkit.version or (context.torch and least[0] > context.torch.cuda[0]):
        return []
    wanted = max(least, context.torch.cuda[:2]) if context.torch else least
    return [install_toolkit(context, wanted)]


@check("host-msvc-unsupported", topic="toolchain", scope=("build",), caused_by=["nvcc-broken"])
def host_msvc_unsupported(context: BuildContext) -> Iterator[Finding]:
    """nvcc does not support this version of Visual Studio.

    The build stops with "unsupported Microsoft Visual Studio version", or with error STL1002. Each side
    has a limit: the toolkit's is read from its crt/host_config.h, and Visual Studio's from its
    yvals_core.h. An update of Visual Studio can pass either: from 17.10 it needs CUDA 12.4. Use a newer
    toolkit, or add an older toolset in the Visual Studio Installer.
    """
    _, toolkit = _on_windows(context)
    for compiler, chooser in _in_use(context):
        if compiler.problem or not (refusal := plan.msvc_refusal(toolkit, compiler)):
            continue
        overrides = plan.msvc_overrides(toolkit, compiler)
        flags = toolkits.added_flags(context.environment.get)
        is_forced = all(each in flags for each in overrides)
        to_install = [*_toolkit_for(context, compiler), _install_compiler(toolkit)]
        yield finding(
            "warn" if is_forced else "fail",
            refusal,
            evidence=[
                ("picked", f"{compiler.path} ({chooser})"),
                ("toolkit", f"{toolkit.root} ({format_version(toolkit.version)})"),
                *([("forced", " ".join(overrides))] if is_forced else []),
            ],
            fixes=_a_pair_that_is_here(context) or to_install,
        )


@check(
    "distutils-use-sdk-not-set",
    topic="toolchain",
    scope=("build",),
    variables=[_USE_SDK, plan.DEVELOPER_PROMPT],
)
def distutils_use_sdk_not_set(context: BuildContext) -> Iterator[Finding]:
    """torch will not build an extension in this developer prompt.

    Where Visual Studio's environment is active, torch stops with "It seems that the VC environment is
    activated but DISTUTILS_USE_SDK is not set", since setuptools would activate it a second time.
    """
    _on_windows(context)
    variables = context.environment
    if context.torch and variables.get(plan.DEVELOPER_PROMPT) and variables.get(_USE_SDK) is None:
        yield finding(
            "fail" if context.builds("torch") else "warn",
            f"Visual Studio's environment is active and {_USE_SDK} is not set, so torch builds no extension",
            fixes=plan.env_fix(f"Set {_USE_SDK} to 1", (EnvChange("set", _USE_SDK, "1"),)),
        )


@check("cmake-no-cuda-toolset", topic="toolchain", scope=("build",), variables=["CMAKE_GENERATOR"])
def cmake_no_cuda_toolset(context: BuildContext) -> Iterator[Finding]:
    """Visual Studio lacks CUDA's build integration.

    CMake's default on Windows is a Visual Studio project, and it stops with "No CUDA toolset found". The
    toolkit's installer adds the integration only to a Visual Studio that is there at the time, and not to
    the Build Tools. This only warns, since a build with `-G Ninja` needs none.
    """
    toolchain, toolkit = _on_windows(context)
    studio, generator = toolchain.compiler_via(VISUAL_STUDIO), context.environment.get("CMAKE_GENERATOR")
    is_used = context.builds("cmake") and (generator or VISUAL_STUDIO).startswith(VISUAL_STUDIO)
    if is_used and studio and studio.lacks_integration:
        files = f"{toolkit.root}\\extras\\visual_studio_integration\\MSBuildExtensions"
        copy = Command(("xcopy", "/Y", files, studio.lacks_integration), root=True)
        fixes = [Fix("Copy it from the toolkit", commands=(copy,))] if toolkit.layout == "nvidia" else []
        yield finding(
            "warn",
            "Visual Studio lacks CUDA's build integration, which CMake needs unless it is given -G Ninja",
            evidence=[("searched", studio.lacks_integration)],
            fixes=[*fixes, Fix("Build with -G Ninja, from the x64 Native Tools prompt")],
            location=context.place("system", "cmake"),
        )
