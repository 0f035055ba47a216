"""Whether a fault in a framework or a GPU package fails the job, by what the user requires."""

import re

from msgspec.structs import replace

from gpudoctor.checks.launch import has_several_ranks
from gpudoctor.core.findings import Evidence, Finding, Status
from gpudoctor.core.settings import Settings
from gpudoctor.facts.frameworks import Framework
from gpudoctor.facts.host import Environment
from gpudoctor.facts.job import ABOUT_THE_GPU, COMPLAINED, IMPORT, Job
from gpudoctor.facts.packages import Package, Problem

# A framework's trial does not use these.
ABOUT_A_COMPANION = ("torch-torchvision-mismatch", "jax-plugin-mismatch")


def needs_nccl(environment: Environment, settings: Settings) -> bool:
    """For the checks of the machine, which do not read the packages."""
    return has_several_ranks(environment) or any(
        re.fullmatch(r"nccl|nvidia-nccl-cu\d+", each) for each in settings.require
    )


def is_wanted(job: Job, feature: str) -> bool:
    """Whether an optional feature is required by name, or by a package that cannot work without it."""
    packages = job.packages.called(feature)
    names = {feature, *(name for each in packages for name in each.names)}
    users = (each for each in job.packages.installed if not each.optional and counts(job, each))
    return (
        not names.isdisjoint(job.required)
        or any(not names.isdisjoint(each.needs) for each in users)
        or (any(each.for_several_ranks for each in packages) and has_several_ranks(job.environment))
    )


def counts(job: Job, framework: Framework) -> bool:
    """Whether the job fails if this framework or package does."""
    own = framework.part_of if isinstance(framework, Package) else framework.name
    if own in job.packages.bystanders:
        return job.requires(own)
    if not isinstance(framework, Package):
        return job.requires(framework.name) if job.required else framework.gpu_by_choice
    if framework.optional:
        return is_wanted(job, framework.name)
    lacks_required = any(each.feature in job.required for each in framework.problems)
    return not job.required or job.requires(framework.part_of or framework.name) or lacks_required


def status_of(job: Job, package: Package, problem: Problem) -> Status | None:
    """None for a problem of something that nobody is seen to want."""
    if problem.feature and not is_wanted(job, problem.feature):
        return None if package.on_request else "warn"
    trial = job.trial(package)
    is_disproved = (
        job.ran(package.part_of) and not problem.feature
        if package.part_of
        else bool(trial and (not trial.error or trial.stage == COMPLAINED))
        and problem.kind in ("no-module", "no-name", "own-module")
    )
    return "fail" if problem.certain and not is_disproved else "warn"


def with_severity(job: Job, framework: Framework, id: str, finding: Finding) -> Finding:
    """A failure only warns if others are required, the GPU was never asked for, or a trial passed."""
    if finding.status != "fail":
        return finding
    if job.trial(framework) and job.ran(framework.name) and id not in ABOUT_A_COMPANION:
        passed = Evidence("trial", f"{framework.name} ran on the GPU all the same")
        return replace(finding, status="warn", evidence=(*finding.evidence, passed))
    if isinstance(framework, Package) and not framework.gpu_by_choice and id in ABOUT_THE_GPU:
        lesser: Status = "warn" if framework.on_request else "note"
        return finding if is_wanted(job, framework.name) else replace(finding, status=lesser)
    return finding if counts(job, framework) else replace(finding, status="warn")


def _is_spared(job: Job, package: Package) -> bool:
    """Whether it was only brought by an engine, which ran without it."""
    engines = (name for name, brought in job.packages.brings.items() if package.name in brought)
    return not package.gpu_by_choice and not package.on_request and any(map(job.ran, engines))


def fails_the_job(job: Job, framework: Framework) -> bool:
    """Whether its failed trial does."""
    trial = job.trial(framework)
    if isinstance(framework, Package) and trial:
        is_feature = trial.stage == COMPLAINED or (framework.tries_a_feature and trial.stage != IMPORT)
        if is_feature or _is_spared(job, framework):
            return is_wanted(job, framework.name)
    return counts(job, framework)
