"""Checks that the toolkit supports the host compiler and the C library."""

from collections.abc import Iterator

from gpudoctor.checks.remedies.system_packages import conda_install, system_install
from gpudoctor.checks.remedies.toolkit import install_toolkit
from gpudoctor.checks.toolchain import msvc
from gpudoctor.core.declare import check
from gpudoctor.core.findings import Finding, Fix, Status, finding
from gpudoctor.core.units import format_version
from gpudoctor.core.wording import listed
from gpudoctor.data import build_plan as plan
from gpudoctor.data import toolkits
from gpudoctor.facts.build_context import BuildContext
from gpudoctor.facts.toolchain import Compiler, Toolkit

_OVERRIDE = "allow-unsupported-compiler"
_LAST_GCC_WITHOUT_PACK_BUG = 10


def _candidates(context: BuildContext) -> Iterator[tuple[Compiler, Status, str]]:
    """Yields each compiler that nvcc may use, the severity of a problem in it, and what selects it."""
    toolchain, _ = plan.working(context)
    chosen = {"CUDAHOSTCXX": context.may_build("cmake"), "CC": context.torch is not None}
    ways = [way for way, counts in chosen.items() if counts and toolchain.compiler_via(way)]
    # nvcc's own default counts unless every build system in use overrides it.
    overridden = bool(ways) and not context.builds("make")
    for compiler in toolchain.compilers:
        if named := [way for way in ways if way in compiler.via]:
            yield compiler, "fail", listed(named)
        elif "nvcc" in compiler.via and not context.sets("host-compiler"):
            if not overridden and not (context.trial and not context.trial.problem):
                yield compiler, "fail", "nvcc's default"
            elif context.cuda_sources is None and overridden:
                yield compiler, "warn", "nvcc's default"


def _picked(compiler: Compiler, chooser: str) -> tuple[str, str]:
    return "picked", f"{compiler.path} ({chooser})"


def install_gcc(context: BuildContext, toolkit: Toolkit, major: int | None) -> Fix:
    if toolkit.layout == "conda":
        spec = f"gxx={major}" if major else "gxx"
        commands = conda_install(toolkit.root, spec)
        return Fix(f"Install {spec} in the conda environment", "safe", commands=commands)
    if major is None:
        commands = system_install(context.host, apt="g++", dnf="gcc-c++", zypper="gcc-c++", pacman="gcc")
        return Fix("Install g++", "safe", commands=commands)
    commands = system_install(
        context.host, apt=f"g++-{major}", dnf=f"gcc{major}-c++", zypper=f"gcc{major}-c++"
    )
    return Fix(f"Install g++ {major} or older, and then run gpudoctor env --for build", commands=commands)


def _fixes(context: BuildContext, major: int | None) -> list[Fix]:
    toolchain, toolkit = plan.working(context)
    best = plan.best_toolkit(context) or toolkit
    if not (compiler := plan.best_compiler(toolchain, best)):
        return [install_gcc(context, toolkit, major)]
    moved = plan.toolkit_changes(context, best) if best != toolkit else ()
    fixes = plan.env_fix(f"Build with {compiler.cxx}", (*moved, *plan.compiler_changes(context, best)))
    if best.version < plan.FIRST_WITH_FLAG_VARIABLES:
        fixes.append(Fix(f"Where nvcc is run directly, pass it -ccbin {compiler.cxx}"))
    return fixes


def not_found(context: BuildContext) -> Iterator[Finding]:
    """`host-compiler-not-found`, for the compilers that the machine picks."""
    if context.host.is_windows:
        yield from msvc.not_found(context)
        return
    for compiler, status, chooser in _candidates(context):
        if compiler.problem:
            yield finding(
                status,
                f"The host compiler {compiler.path} {compiler.problem}",
                evidence=[_picked(compiler, chooser)],
                fixes=_fixes(context, None),
            )


def is_forced(context: BuildContext) -> bool:
    return _OVERRIDE in toolkits.added_flags(context.environment.get)


def too_new_summary(toolkit: Toolkit, compiler: Compiler) -> str:
    limit = plan.newest_accepted(toolkit, compiler)
    return (
        f"{plan.release(toolkit)} takes {compiler.family} up to {limit}, and gets {plan.describe(compiler)}"
    )


def unsupported(context: BuildContext, family: str) -> Iterator[Finding]:
    """`host-gcc-too-new` and `host-clang-unsupported`, for the compilers that the machine picks."""
    _, toolkit = plan.working(context)
    forced = is_forced(context)
    for compiler, status, chooser in _candidates(context):
        if compiler.family == family and plan.too_new(toolkit, compiler):
            later = toolkits.first_accepting(family, compiler.version[0])
            gcc = toolkit.max_gcc or toolkits.newest_compiler(toolkit.version, "gcc")
            evidence = [_picked(compiler, chooser)]
            if forced:
                evidence.append(("forced", f"-{_OVERRIDE} is set"))
            yield finding(
                "warn" if forced else status,
                too_new_summary(toolkit, compiler),
                evidence=evidence,
                fixes=[*_fixes(context, gcc), *([install_toolkit(context, later)] if later else [])],
            )


@check("nvcc-gcc11-parameter-packs", topic="toolchain", scope=("build",), caused_by=["host-gcc-too-new"])
def nvcc_gcc11_parameter_packs(context: BuildContext) -> Iterator[Finding]:
    """This nvcc cannot compile gcc 11's std::function.

    CUDA 11.4 to 11.6 Update 1 accept gcc 11, but from gcc 11.2 any file that includes <functional>
    stops in std_function.h with "parameter packs not expanded with '...'". Ubuntu 22.04 packages just
    this pair. Use g++ 10, or CUDA 11.7 or later.
    """
    _, toolkit = plan.working(context)
    for compiler, status, chooser in _candidates(context):
        if plan.has_parameter_pack_bug(toolkit, compiler):
            yield finding(
                status,
                f"{plan.release(toolkit)} cannot compile the <functional> of {plan.describe(compiler)}",
                evidence=[_picked(compiler, chooser)],
                fixes=[*_fixes(context, _LAST_GCC_WITHOUT_PACK_BUG), install_toolkit(context, (11, 8))],
            )


@check("glibc-cuda-header-conflict", topic="toolchain", scope=("build",))
def glibc_cuda_header_conflict(context: BuildContext) -> Iterator[Finding]:
    """The toolkit's math header contradicts the C library's.

    glibc 2.41 added cospi and sinpi, and 2.42 rsqrt, all `noexcept`. Toolkits from before then declare
    the same names without it, so every CUDA file stops with "exception specification is incompatible".
    Both headers are read, so a patched toolkit passes. Another gcc does not help: use a newer toolkit,
    or a compiler with an older sysroot, as conda's has.
    """
    _, toolkit = plan.working(context)
    if toolkit.math_conflicts and not (context.trial and not context.trial.problem):
        names = listed(toolkit.math_conflicts)
        yield finding(
            "fail",
            f"{plan.release(toolkit)} and the C library declare {names} differently",
            evidence=[("toolkit", toolkit.root), ("glibc", format_version(context.host.glibc))],
            fixes=[
                *plan.switch_toolkit(context),
                Fix("Install a newer toolkit, or use conda's gxx, which has an older C library's headers"),
                Fix(
                    f"In crt/math_functions.h, add `noexcept (true)` to {names}, and to their float versions"
                ),
            ],
        )
