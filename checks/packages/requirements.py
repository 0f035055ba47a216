"""What a GPU package requires of other packages."""

from collections.abc import Iterator

from gpudoctor.checks.per_package import package_check
from gpudoctor.checks.remedies import wheels
from gpudoctor.checks.remedies.frameworks import suitable
from gpudoctor.checks.remedies.windows import install_triton, use_wsl
from gpudoctor.checks.rules import framework_rule, problem_rule
from gpudoctor.core.findings import Finding, Fix, fail, warn
from gpudoctor.core.specifiers import release_of
from gpudoctor.core.units import format_version
from gpudoctor.data import table
from gpudoctor.facts.frameworks import Framework
from gpudoctor.facts.job import Job
from gpudoctor.facts.packages import Package, Problem

_FIRST_TRITON_FOR_WINDOWS = (3, 1)
_BACK_ENDS = ("torch", "jax", "tensorflow")


def _is_triton(job: Job, problem: Problem) -> bool:
    return job.host.is_windows and problem.subject.partition(".")[0] == "triton"


@package_check("package-dependency-missing", "no-module", "no-requirement", "no-program", "placeholder")
def dependency_missing(job: Job, package: Package, problem: Problem) -> Finding:
    """A GPU package needs one that is not installed.

    It fails when the package imports the other as it is itself imported, which is read from its source.
    A requirement that is only declared warns. Installing with `--no-deps` leaves both. A required package
    also fails if its only way to the GPU is an extra that is not installed.
    """
    if problem.kind == "no-requirement":
        wanted = problem.subject + problem.wanted
        fix = install_triton(job) if _is_triton(job, problem) else wheels.require(job, wanted)
        return fail(f"{package} requires {problem.subject}, which is not installed", fixes=[fix])
    if problem.kind == "placeholder":
        return fail(
            f"{package} requires {problem.subject}, and only an empty placeholder of it is installed",
            fixes=[Fix(f"Install {problem.subject} from its makers' own index, with --upgrade")],
        )
    if problem.kind == "no-program":
        fix = Fix(f"Install {problem.subject}", "safe", commands=wheels.install(job.python, problem.subject))
        return fail(f"{package} runs {problem.subject} as it compiles, which is not installed", fixes=[fix])
    if problem.subject == "torch" and "==" not in problem.wanted:
        fixes = suitable(job, "torch")
    elif _is_triton(job, problem):
        fixes = [install_triton(job)]
    elif problem.wanted:
        fixes = [wheels.require(job, problem.wanted)]
    else:
        fixes = [Fix(f"Install the package that has the module {problem.subject}")]
    return fail(f"{package} imports {problem.subject}, which is not installed", fixes=fixes)


@problem_rule("package-dependency-missing", "no-chosen-back-end")
def _no_chosen_back_end(job: Job, package: Package, problem: Problem) -> Finding:
    others = [each for each in problem.found.split() if each in _BACK_ENDS]
    return fail(
        f"{package} is set to run on {problem.subject}, which is not installed",
        evidence=[("chosen by", f"{problem.wanted}, or else its settings file or its default")],
        fixes=[
            *([Fix(f"Choose {' or '.join(others)} with {problem.wanted}")] if others else []),
            *suitable(job, problem.subject),
        ],
    )


@problem_rule("package-dependency-missing", "unix-module")
def _unix_module(_: Job, package: Package, problem: Problem) -> Finding:
    text = f"{package} imports {problem.subject}, which Python does not have on Windows"
    return fail(text, fixes=[use_wsl(package.name)])


@framework_rule("package-version-conflict", topic="packages")
def _triton_for_other_torch(job: Job, package: Framework) -> Iterator[Finding]:
    """On Linux torch pins its Triton. Nothing pins triton-windows, whose kernels run beside any torch."""
    torch = job.framework("torch")
    if package.name != "triton-windows" or torch is None:
        return
    wanted = release_of(table("builds")["triton"].get(format_version(release_of(torch.version)[:2]), ""))[:2]
    # Its first release, 3.1, also serves the torch that came with 3.0.
    if wanted and max(wanted, _FIRST_TRITON_FOR_WINDOWS) != release_of(package.version)[:2]:
        yield (fail if "triton" in job.required else warn)(
            f"{package} does not go with {torch}, which compiles with Triton {format_version(wanted)}",
            fixes=[install_triton(job)],
        )


@problem_rule("package-dependency-missing", "no-extra")
def _no_extra(_: Job, package: Package, problem: Problem) -> Finding:
    return fail(
        f"{package} uses the GPU through an extra, and none of those is installed",
        evidence=[("extras", ", ".join(problem.subject.split()))],
        fixes=[Fix(f"Install {package.name}[EXTRA], with the extra for your CUDA or framework")],
    )


@problem_rule("package-version-conflict", "no-back-end")
def _no_back_end(job: Job, package: Package, problem: Problem) -> Finding:
    other = f"{problem.subject} {problem.found}"
    return fail(
        f"{package} reaches the GPU through {problem.wanted}, which {other} lacks",
        evidence=[("result", "its import passes, without that back end")],
        fixes=[
            *wheels.upgrade(package, job.python),
            Fix(f"Install the release of {problem.subject} that {package} was made for"),
        ],
    )


@package_check("wrong-package-same-name", "namesake")
def namesake(_: Job, package: Package, problem: Problem) -> Finding:
    """The installed package is an unrelated one of the same name.

    PyPI's apex is a web toolkit, and its whisper a database. It fails when such a package is required, or
    lacks what a GPU package imports from it.
    """
    name = problem.subject
    known = table("namesakes").get(name, {})
    project = known.get("project", "the GPU project")
    who = str(package) if package.name == name else f"{package} imports {name}, which"
    instead = known.get("pypi", f"{project} as its own instructions say")
    return fail(
        f"{who} is an unrelated project from PyPI, not {project}",
        fixes=[Fix(f"Uninstall {name}, and install {instead}")],
    )


@package_check("package-version-conflict", "conflict", "no-name", "unaccepted")
def version_conflict(job: Job, package: Package, problem: Problem) -> Finding:
    """Installed packages do not fit each other's pins or APIs.

    It fails when a GPU package imports a module or a name that the installed release of another lacks. It
    also fails on a requirement that is missed by a minor version of numpy or of another GPU package, or by
    far in anything that it imports. Other unmet requirements warn, since pins are often tighter than need be.
    A C++ symbol that another distribution's library lacks fails too.
    """
    if problem.kind == "unaccepted":
        wanted = package.name + problem.wanted
        fix = wheels.require(job, wanted)
        return fail(f"{package} does not go with {problem.subject}, which requires {wanted}", fixes=[fix])
    other, upgrade = f"{problem.subject} {problem.found}", wheels.upgrade(package, job.python)
    if problem.kind == "no-name":
        advice = Fix(f"Install the release of {problem.subject} that {package} was made for")
        return fail(f"{package} imports {problem.wanted}, which {other} lacks", fixes=[*upgrade, advice])
    wanted = problem.subject + problem.wanted
    install = wheels.require(job, wanted)
    # Replacing a framework breaks whatever else was built for it.
    fixes = [*upgrade, install] if job.framework(problem.subject) else [install, *upgrade]
    return fail(f"{package} requires {wanted}, and {other} is installed", fixes=fixes)
