"""Words what a failed trial showed of two distributions that do not go together."""

from gpudoctor.checks.remedies import wheels
from gpudoctor.core.findings import Finding, Fix, fail
from gpudoctor.facts.frameworks import Framework
from gpudoctor.facts.job import Job, Misfit


def _is_itself(job: Job, framework: Framework, name: str) -> bool:
    return name == framework.name or any(each.name == name for each in job.packages.called(framework.name))


def finding(job: Job, framework: Framework, misfit: Misfit) -> Finding:
    user, other = misfit.user, misfit.other
    if other and _is_itself(job, framework, other.name):
        who = str(user)
    else:
        who = str(framework) if _is_itself(job, framework, user.name) else f"{framework} uses {user}, which"
    if misfit.kind == "unbuilt":
        return fail(f"{who} was built without {misfit.name}", fixes=[Fix(wheels.BUILD_AGAIN)])
    if other and misfit.kind == "hidden":
        text = f"{who} gets the module of {other} in the place of {misfit.requirement}'s"
        return fail(text, fixes=[Fix(f"Uninstall {other.name}")])
    fixes = [wheels.require(job, misfit.requirement)] if misfit.requirement else []
    if other is None:
        advice = Fix(f"Install the package that has the module {misfit.name}")
        return fail(f"{who} imports {misfit.name}, which is not installed", fixes=fixes or [advice])
    fixes += wheels.upgrade(user, job.python)
    if not misfit.requirement:
        fixes.append(Fix(f"Install the release of {other.name} that {user} was made for"))
    text = f"needs {misfit.name}, which {other} lacks" if misfit.name else f"does not go with {other}"
    return fail(f"{who} {text}", fixes=fixes)
