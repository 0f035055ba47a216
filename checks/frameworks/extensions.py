"""Compiled torch extensions that do not fit the installed torch."""

import os
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpudoctor.checks.per_package import findings
from gpudoctor.checks.remedies import wheels
from gpudoctor.checks.rules import problem_rule
from gpudoctor.core.declare import check
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.findings import Finding, Fix, fail
from gpudoctor.core.settings import Settings
from gpudoctor.facts.extensions import Extensions
from gpudoctor.facts.job import Job
from gpudoctor.facts.packages import Package, Problem
from gpudoctor.facts.python import PythonEnvironment

_REBUILD = Fix("Rebuild its package, with pip's --no-build-isolation and --no-cache-dir")


def _built_for_other(
    name: str, torch: object, path: str, lacking: Sequence[str], abi: bool, other_abi: bool
) -> Finding:
    difference = "the other C++ string ABI than" if other_abi else "another torch than"
    return fail(
        f"{name} was built for {difference} {torch}",
        evidence=[
            ("file", path),
            *(("lacks", symbol) for symbol in lacking),
            ("torch", f"built with _GLIBCXX_USE_CXX11_ABI={int(abi)}"),
        ],
        fixes=[
            Fix(f"Install its wheel for {torch} (cxx11abi{'TRUE' if abi else 'FALSE'})"),
            _REBUILD,
        ],
    )


@problem_rule("cxx-abi-mismatch", "torch-symbols", "string-abi", topic="frameworks")
def _lacks_symbols(job: Job, package: Package, problem: Problem) -> Finding:
    found = _built_for_other(
        str(package),
        job.framework("torch") or "the installed torch",
        problem.subject,
        problem.wanted.split(),
        problem.found == "1",
        problem.kind == "string-abi",
    )
    return replace(found, fixes=(*wheels.upgrade(package, job.python), *found.fixes))


@problem_rule("cxx-abi-mismatch", "torch-functions", topic="frameworks")
def _lacks_functions(job: Job, package: Package, problem: Problem) -> Finding:
    """Windows has one C++ ABI, and says only "The specified procedure could not be found"."""
    torch = job.framework("torch") or "the installed torch"
    return fail(
        f"{package} was built for another torch than {torch}",
        evidence=[("file", problem.subject), *(("lacks", name) for name in problem.wanted.split())],
        fixes=[*wheels.upgrade(package, job.python), Fix(f"Install its wheel for {torch}"), _REBUILD],
    )


@problem_rule("cxx-abi-mismatch", "framework-symbols", topic="frameworks")
@problem_rule("package-version-conflict", "package-symbols")
def _for_other_release(job: Job, package: Package, problem: Problem) -> Finding:
    other, _, version = problem.found.partition(" ")
    return fail(
        f"{package} was built for another release of {other} than {version}",
        evidence=[("file", problem.subject), ("lacks", problem.wanted)],
        fixes=[
            Fix(f"Install releases of {package.name} and {other} that were made for each other"),
            *wheels.upgrade(package, job.python),
        ],
    )


def _recorded(extensions: Extensions, python: PythonEnvironment) -> Iterator[Finding]:
    """Snapshots that hold no packages list the broken extensions."""
    torch = python.distribution("torch", "pytorch") or "the installed torch"
    for each in extensions.broken:
        if each.undefined:
            name = os.path.basename(each.path).partition(".")[0]
            yield _built_for_other(
                name, torch, each.path, each.undefined, extensions.torch_has_cxx11_abi, each.other_abi
            )


@check("cxx-abi-mismatch", topic="frameworks", scope=("run", "build"))
def cxx_abi_mismatch(job: Job, extensions: Extensions | None, settings: Settings) -> Iterator[Finding]:
    """The extension was compiled for another build of the framework.

    A compiled extension was built for another torch, and fails to import with `undefined symbol`, or on
    Windows with "The specified procedure could not be found" (error 127). torch's
    C++ interface changes with each release, and comes in two string ABIs: `Ss` in the missing symbol marks
    the old, and `__cxx11` the new. A wheel of flash-attn, xformers and the like fits one.

    Every C and C++ symbol that a package takes from torch is looked up in the installed torch. It only warns
    under `--for build`. Rebuild the extension, or take a matching wheel. The add-ons of other frameworks are
    judged alike.
    """
    if extensions is None and not job.packages.installed:
        raise Unavailable("neither torch nor a GPU package is installed")
    for each in findings(job, "cxx-abi-mismatch"):
        yield replace(each, status="warn") if settings.purpose == "build" and not settings.require else each
    for each in _recorded(extensions or Extensions(), job.python):
        yield replace(each, status="warn") if settings.purpose == "build" or settings.require else each
