"""What a failed trial of `--deep` is put down to: another package, a predicted fault, or its own message."""

from msgspec.structs import replace

from gpudoctor.checks.remedies import misfits
from gpudoctor.checks.remedies.variables import environment_fix
from gpudoctor.checks.rules import found_by, ids_in_run, predicted_by
from gpudoctor.checks.severity import ABOUT_A_COMPANION, fails_the_job
from gpudoctor.core.findings import Evidence, Finding, Fix, fail
from gpudoctor.core.wording import listed
from gpudoctor.facts.frameworks import Framework
from gpudoctor.facts.job import IMPORT, MISFIT_IDS, Job, Misfit
from gpudoctor.facts.packages import Package

# Only a framework has these faults, whichever package's trial meets them.
_OF_A_FRAMEWORK = (*ABOUT_A_COMPANION, "ort-cpu-wheel-shadows-gpu")
_NO_BACK_END = "gpu-backend-not-loaded"


def with_parts(job: Job, framework: Framework) -> list[Framework]:
    return [framework, *(each for each in job.packages.installed if each.part_of == framework.name)]


def failed_beneath(job: Job, framework: Framework) -> Framework | None:
    """What it needs, whose own trial failed too."""
    needed, own = {*job.packages.brings.get(framework.name, ())}, job.trial(framework)
    for each in job.judged:
        trial, is_optional = (
            job.trial(each),
            isinstance(each, Package) and (each.optional or each.tries_a_feature),
        )
        is_needed = isinstance(framework, Package) and each.name in framework.needs
        if each.name not in needed or not trial or not trial.error:
            continue
        if fails_the_job(job, framework) and not fails_the_job(job, each):  # A warning explains no failure.
            continue
        if isinstance(framework, Package) and own and own.error == trial.error:
            return each
        # What fails only in its operations has not stopped an import.
        is_later = own and own.stage == IMPORT and trial.stage != IMPORT
        if (is_needed or not is_optional) and not is_later:
            return each
    return None


def _predicted_beneath(job: Job, package: Framework) -> str | None:
    """For a trial that failed after its import: the check that fails something which the package needs.

    If the trial's message gave a cause, it must be that check, unless it only says that a back end is absent.
    """
    trial, causes = job.trial(package), job.causes.causes.get(package.name, ())
    if not isinstance(package, Package) or not trial or trial.stage == IMPORT:
        return None
    ids = [id for id in ids_in_run(job) if not causes or causes[0].id in (id, _NO_BACK_END)]
    brought = job.packages.brings.get(package.name, ())
    needed = (each for each in job.judged if each.name in brought)
    vital = (each for each in needed if not (isinstance(each, Package) and each.optional))
    return next(filter(None, (predicted_by(job, each, ids) for each in vital)), None)


def told_by_another(job: Job, package: Framework) -> str | None:
    """The check that already reports, as a fault of another package, what stopped this one's trial."""
    ids = [id for id in ids_in_run(job) if id in ABOUT_A_COMPANION]
    suspected = {each.id for each in job.causes.causes.get(package.name, ())}
    met = [id for id in ids_in_run(job) if id in suspected and id in _OF_A_FRAMEWORK]
    for each in job.frameworks.installed:
        if isinstance(package, Package) and (told := predicted_by(job, each, met)):
            return told
        if any(one.name == package.name and one.mismatch and one.fatal for one in each.companions):
            return predicted_by(job, each, ids)
    return _predicted_beneath(job, package)


def _was_read(framework: Framework, misfit: Misfit) -> bool:
    """Whether its files showed the lack of this module, or may show why."""
    problems = framework.problems if isinstance(framework, Package) else ()
    subjects = [each.subject for each in problems if each.certain]
    has_lost_path = misfit.kind == "absent" and any(each.endswith(".pth") for each in subjects)
    return misfit.kind == "unbuilt" or misfit.name in subjects or has_lost_path


def from_trial(job: Job, framework: Framework) -> Finding | None:
    """For a failed trial that no failure predicted: the warning that it confirms, or what `explain` says."""
    trial = job.trial(framework)
    if not trial or not trial.error or trial.timed_out or framework.name not in job.causes.causes:
        return None
    ids = ids_in_run(job)
    if told_by_another(job, framework) or failed_beneath(job, framework):
        return None
    causes = job.causes.causes[framework.name]
    misfit = (
        trial.misfit
        if trial.misfit and causes and causes[0].id == MISFIT_IDS.get(trial.misfit.kind)
        else None
    )
    # An import that stopped at a lacking name never came to the other faults that were predicted.
    is_first = misfit and misfit.name and causes[0].id in ids and not _was_read(framework, misfit)
    rivals = [causes[0].id] if is_first else ids
    if any(predicted_by(job, each, rivals) for each in with_parts(job, framework)):
        return None
    warnings = [each for id in ids for each in found_by(job, framework, id) if each.status == "warn"]
    confirmed = [each for cause in causes for each in warnings if each.id == cause.id]
    said = Evidence("trial", f"it failed in {trial.stage}: {trial.error}")
    if causes and causes[0].cure and causes[0].id in ids:
        cure = causes[0].cure
        names = listed(f"{each.value} on {each.name}" if each.value else each.name for each in cure)
        again = Evidence("again", "without that, this error went away")
        found = fail(f"{framework} fails because of {names}", fixes=environment_fix(*cure))
        found = replace(found, id=causes[0].id, evidence=(said, again))
    elif misfit and causes[0].id in ids:
        found = replace(misfits.finding(job, framework, misfit), id=causes[0].id, evidence=(said,))
    elif confirmed or (warnings and not causes):
        first = (confirmed or warnings)[0]
        found = replace(first, evidence=(*first.evidence, said))
    elif causes and causes[0].id in ids:
        found = fail(f"{framework}: {causes[0].title}", fixes=[Fix(causes[0].fix)])
        found = replace(found, id=causes[0].id, evidence=(said,))
    else:
        return None
    return replace(found, status="fail" if fails_the_job(job, framework) else "warn")
