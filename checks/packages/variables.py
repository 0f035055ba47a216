"""The variables that a package reads."""

from gpudoctor.checks.remedies.variables import environment_fix
from gpudoctor.checks.rules import problem_rule
from gpudoctor.core.findings import EnvChange, Finding, Fix, fail
from gpudoctor.facts.job import Job
from gpudoctor.facts.packages import Package, Problem


def _unset(problem: Problem) -> list[Fix]:
    return environment_fix(EnvChange("unset", problem.subject))


def _setting(job: Job, problem: Problem) -> str:
    return f"{problem.subject}={job.environment.get(problem.subject)}"


@problem_rule("framework-variable-invalid", "variable", topic="frameworks")
def _refused(job: Job, package: Package, problem: Problem) -> Finding:
    return fail(
        f"{package} refuses the value of {problem.subject}",
        evidence=[("set", _setting(job, problem)), ("takes", problem.wanted)],
        fixes=_unset(problem),
    )


@problem_rule("framework-variable-invalid", "variable-module", topic="frameworks")
def _asks_for_module(job: Job, package: Package, problem: Problem) -> Finding:
    text = f"With {_setting(job, problem)}, {package} imports {problem.wanted}, which is not installed"
    return fail(text, fixes=_unset(problem))


@problem_rule("framework-variable-invalid", "variable-folder", topic="frameworks")
def _names_other_folder(_: Job, package: Package, problem: Problem) -> Finding:
    return fail(
        f"{package} loads its libraries from {problem.subject}, which holds no {problem.wanted}",
        evidence=[("set", f"{problem.subject}={problem.found}")],
        fixes=_unset(problem),
    )


@problem_rule("framework-variable-invalid", "variable-program", topic="frameworks")
def _names_no_program(_: Job, package: Package, problem: Problem) -> Finding:
    return fail(
        f"{package} takes its compiler from {problem.subject}, which names no file",
        evidence=[("set", f"{problem.subject}={problem.found}")],
        fixes=[Fix(f"Correct {problem.subject}"), *_unset(problem)],
    )


@problem_rule("framework-forced-to-cpu", "variable-for-cpu", topic="frameworks")
def _for_cpu(job: Job, package: Package, problem: Problem) -> Finding:
    return fail(f"{_setting(job, problem)} keeps {package} off the GPU", fixes=_unset(problem))
