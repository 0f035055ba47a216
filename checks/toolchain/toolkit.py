"""Checks that a build finds a CUDA toolkit, and that all build systems find the same one."""

from collections.abc import Iterator

from gpudoctor.checks.per_package import with_packages
from gpudoctor.checks.remedies.driver_install import update_driver
from gpudoctor.checks.remedies.toolkit import install_part, install_toolkit
from gpudoctor.core.declare import check
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.findings import Finding, Fix, fail, finding, warn
from gpudoctor.core.settings import Settings
from gpudoctor.core.units import format_version
from gpudoctor.core.wording import listed
from gpudoctor.data import build_plan as plan
from gpudoctor.data import cuda
from gpudoctor.data.toolkits import FLAG_VARIABLES
from gpudoctor.facts.build_context import BuildContext
from gpudoctor.facts.job import Job
from gpudoctor.facts.toolchain import DEFAULT_ROOT, PROGRAM_FILES, Toolchain, Toolkit

_HOME_VARIABLES = ("CUDA_HOME", "CUDA_PATH")
_FLAG_VARIABLES = (*FLAG_VARIABLES, "NVCC_CCBIN")
_LAST_RESORTS = {DEFAULT_ROOT, PROGRAM_FILES}


def _point_at_toolkit(context: BuildContext) -> list[Fix]:
    if not (best := plan.best_toolkit(context)):
        return [install_toolkit(context)]
    summary = f"Point CUDA_HOME, CUDACXX and PATH at {plan.release(best)} in {best.root}"
    return plan.env_fix(summary, plan.toolkit_changes(context, best))


def _found(toolchain: Toolchain) -> list[tuple[str, str]]:
    return [("found", f"{each.nvcc} ({plan.release(each)})") for each in toolchain.toolkits if each.version]


def _unset_for_make(context: BuildContext) -> str | None:
    if context.toolkit and context.toolkit.layout == "distro":
        return None  # /bin/nvcc is there.
    unset = (name for name in _HOME_VARIABLES if not context.environment.get(name))
    return next(filter(context.takes_from_environment, unset), None)


def _misleading_wrapper(context: BuildContext, toolchain: Toolchain) -> Toolkit | None:
    """The toolkit on PATH, if a script would derive the wrong CUDA_HOME from the location of its nvcc."""
    toolkit = toolchain.toolkit_for("make")
    named = context.environment.get("CUDA_HOME") or context.environment.get("CUDA_PATH")
    return toolkit if toolkit and not named and toolchain.inferred_home != toolkit.root else None


@check("cuda-home-not-set", topic="toolchain", scope=("build", "run"))
def cuda_home_not_set(context: BuildContext, job: Job | None, settings: Settings) -> Iterator[Finding]:
    """A build will not find the CUDA toolkit.

    Compiling CUDA needs nvcc, which neither the driver nor a framework's wheels bring. Builds look in
    CUDA_HOME, CUDA_PATH, PATH and /usr/local/cuda, or on Windows in Program Files.

    This is reported when none of them leads to an nvcc, when CUDA_HOME names a folder without one (as
    conda's runtime package leaves it), when a makefile relies on CUDA_HOME and it is unset, and when the
    nvcc on PATH is a wrapper, from whose place torch would work out the wrong CUDA_HOME.

    A machine that only runs wheels needs no toolkit, so this is raised only under `--for build`, for a
    project with CUDA sources, or for a package that compiles as it runs, such as DeepSpeed.
    `gpudoctor env --for build` sets the variables.
    """
    return with_packages("cuda-home-not-set", job, settings, lambda: _no_toolkit(context))


def _no_toolkit(context: BuildContext) -> Iterator[Finding]:
    if not context.wanted and context.toolchain:
        return
    toolchain = plan.machine(context)
    fixes = _point_at_toolkit(context)
    home = next((name for name in _HOME_VARIABLES if context.environment.get(name)), "")
    wrong = [("set", f"{name}={value}, which leads to no nvcc") for name, value in toolchain.dangling.items()]
    if not any(each.via for each in toolchain.toolkits):
        where = "is installed, but nothing leads a build to it" if toolchain.toolkits else "was not found"
        usual = PROGRAM_FILES if context.host.is_windows else DEFAULT_ROOT
        searched = ("searched", f"CUDACXX, CUDA_HOME, CUDA_PATH, PATH and {usual}")
        yield fail(f"A CUDA toolkit {where}", evidence=[searched, *wrong, *_found(toolchain)], fixes=fixes)
    elif home in toolchain.dangling:
        yield finding(
            "fail" if context.may_build("torch") or context.takes_from_environment(home) else "warn",
            f"{home} names a folder that has no bin/nvcc",
            evidence=[*wrong, *_found(toolchain)],
            fixes=fixes,
        )
    elif unset := _unset_for_make(context):
        yield finding(
            "fail" if context.has_one_build else "warn",
            f"The makefile runs $({unset})/bin/nvcc, and {unset} is not set",
            evidence=_found(toolchain),
            fixes=fixes,
            location=context.takes_from_environment(unset),
        )
    elif context.torch and (toolkit := _misleading_wrapper(context, toolchain)):
        yield finding(
            "fail" if context.builds("torch") else "warn",
            f"CUDA_HOME is not set, so torch takes {toolchain.inferred_home} for it",
            evidence=[("why", f"the nvcc on PATH is there, but it only leads to {toolkit.nvcc}")],
            fixes=fixes,
        )


@check("nvcc-broken", topic="toolchain", scope=("build",))
def nvcc_broken(context: BuildContext) -> Iterator[Finding]:
    """The nvcc that a build gets does not work.

    It may not start at all, or lack the programs that it runs (cicc, ptxas), as when only some of a
    toolkit's packages are installed. Or it is reached through a symbolic link, such as
    /usr/bin/nvcc: nvcc looks for its headers and programs from the folder that it was started in,
    and does not follow the link. Put the toolkit's own bin folder on PATH instead. A bad flag in
    NVCC_PREPEND_FLAGS or NVCC_APPEND_FLAGS also stops every compilation.
    """
    toolchain = plan.machine(context)
    for toolkit in toolchain.toolkits:
        if not set(toolkit.via) - _LAST_RESORTS and toolkit != toolchain.toolkit:
            continue
        if toolkit.problem:
            yield fail(
                f"{toolkit.command} does not run",
                evidence=[("result", f"nvcc {toolkit.problem}")],
                fixes=plan.switch_toolkit(context) or _point_at_toolkit(context),
            )
        elif toolkit.stray_link:
            yield fail(
                "nvcc is reached through a link, from where it cannot find its own headers and programs",
                evidence=[("link", f"{toolkit.stray_link} → {toolkit.nvcc}")],
                fixes=_point_at_toolkit(context),
            )
        elif toolkit.refusal and not any(each.problem for each in toolchain.compilers if "nvcc" in each.via):
            given = {name: value for name in _FLAG_VARIABLES if (value := context.environment.get(name))}
            yield fail(
                "nvcc refuses to compile even an empty file",
                evidence=[
                    ("said", toolkit.refusal),
                    *(("set", f"{name}={value}") for name, value in given.items()),
                ],
                fixes=[Fix(f"Correct {listed(given) or 'the flags that a wrapper or nvcc.profile adds'}")],
            )
        elif toolkit.missing_programs:
            yield fail(
                f"The toolkit in {toolkit.root} lacks {listed(toolkit.missing_programs)}, which nvcc runs",
                fixes=[*plan.switch_toolkit(context), install_part(context, toolkit, "nvcc")],
            )


@check("cmake-no-cuda-compiler", topic="toolchain", scope=("build",), caused_by=["cuda-home-not-set"])
def cmake_no_cuda_compiler(context: BuildContext) -> Iterator[Finding]:
    """CMake will not find a CUDA compiler.

    `project(... CUDA)` and `enable_language(CUDA)` take CUDACXX, or else look on PATH and under
    CUDA_PATH. They look neither in CUDA_HOME nor in /usr/local/cuda, and stop with "No
    CMAKE_CUDA_COMPILER could be found" or "The CUDA compiler identification is unknown". Set CUDACXX,
    and delete the build folder's CMakeCache.txt, which remembers the failure.
    """
    toolchain = plan.machine(context)
    chosen = context.environment.get("CUDACXX")
    if "CUDACXX" in toolchain.dangling and context.may_build("cmake"):
        reason = f"CUDACXX={chosen}, which is not a program"
    elif not chosen and context.builds("cmake") and not toolchain.toolkit_for("cmake"):
        reason = "CUDACXX is not set, and there is no nvcc on PATH"
    else:
        return
    yield fail(
        "CMake will not find a CUDA compiler",
        evidence=[("why", reason), *_found(toolchain)],
        fixes=_point_at_toolkit(context),
        location=context.place("system", "cmake"),
    )


@check(
    "nvcc-not-on-path",
    topic="toolchain",
    scope=("build", "run"),
    caused_by=["cuda-home-not-set", "cmake-no-cuda-compiler"],
)
def nvcc_not_on_path(context: BuildContext, job: Job | None, settings: Settings) -> Iterator[Finding]:
    """The toolkit is there, but a Makefile or a package that runs plain `nvcc` will not find it.

    NVIDIA's installers leave PATH alone. Builds that go by CUDA_HOME or /usr/local/cuda work; the
    others stop with "nvcc: not found". Put the toolkit's bin folder on PATH.
    """
    return with_packages("nvcc-not-on-path", job, settings, lambda: _off_path(context))


def _off_path(context: BuildContext) -> Iterator[Finding]:
    toolchain, toolkit = plan.working(context)
    if toolkit.via and not toolchain.toolkit_for("make") and context.may_build("make"):
        yield finding(
            "fail" if context.builds("nvcc") else "warn",
            "nvcc is not on PATH",
            evidence=_found(toolchain),
            fixes=_point_at_toolkit(context),
            location=context.place("system", "nvcc"),
        )


@check("cuda-toolkits-disagree", topic="toolchain", scope=("build",), caused_by=["nvcc-broken"])
def cuda_toolkits_disagree(context: BuildContext) -> Iterator[Finding]:
    """CUDA_HOME, CUDACXX and PATH lead to different releases of the toolkit.

    make runs the nvcc on PATH, CMake prefers CUDACXX, and torch prefers CUDA_HOME. A build that
    compiles with one and takes headers or libraries from another fails late, or links two runtimes.
    The other checks examine the one that the project's kind of build takes, and with no project the
    first of CUDACXX, CUDA_HOME, CUDA_PATH and PATH.
    """
    toolchain, _ = plan.working(context)
    working = [each for each in toolchain.toolkits if each.version]
    named = {each: [way for way in each.via if way not in _LAST_RESORTS] for each in working}
    named = {toolkit: ways for toolkit, ways in named.items() if ways}
    if len({toolkit.version[:2] for toolkit in named}) > 1:
        yield warn(
            f"Builds get {listed(dict.fromkeys(map(plan.release, named)))}, depending on where they look",
            evidence=[
                (way, f"{each.nvcc} ({plan.release(each)})") for each, ways in named.items() for way in ways
            ],
            fixes=_point_at_toolkit(context),
        )


@check("toolkit-newer-than-driver", topic="toolchain", scope=("build",))
def toolkit_newer_than_driver(context: BuildContext) -> Iterator[Finding]:
    """What this toolkit builds will not run on this machine's driver.

    A program needs a driver of its toolkit's major version or later, and otherwise stops with error
    35. The build itself works, so this is a warning; give `--arch` if it is meant for another machine.
    """
    _, toolkit = plan.working(context)
    if not context.target.driver_cuda:
        raise Unavailable("there is no driver to compare the toolkit with")
    if plan.is_newer_than_driver(context, toolkit):
        yield warn(
            f"Programs built with {plan.release(toolkit)} will not run on this driver",
            evidence=[
                ("toolkit", toolkit.nvcc),
                ("driver", f"runs CUDA {format_version(context.target.driver_cuda)}"),
            ],
            fixes=[
                *plan.switch_toolkit(context),
                install_toolkit(context),
                update_driver(
                    cuda.oldest_driver(toolkit.version), toolkit.version[:2], context.target, context.host
                ),
            ],
        )
