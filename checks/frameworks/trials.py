"""The trials of `--deep` that failed."""

from collections.abc import Iterator

from gpudoctor.checks.driver.diagnosis import first_cause
from gpudoctor.checks.libraries.library_faults import loaded_by_project
from gpudoctor.checks.per_package import cause_of_trial
from gpudoctor.checks.severity import fails_the_job
from gpudoctor.core.declare import check
from gpudoctor.core.findings import Finding, Fix, fail, warn
from gpudoctor.facts.driver import DriverState
from gpudoctor.facts.job import Job, Trials

_UNKNOWN = "Install it in a new environment; if it fails there too, report this message to its project"


@check("framework-trial-failed", topic="frameworks")
def trial_failed(job: Job, _: Trials, state: DriverState | None) -> Iterator[Finding]:
    """Under `--deep`, a framework or a GPU package failed in its import or in a real operation on the GPU.

    Each is imported in a child of the target interpreter. A framework then multiplies matrices and
    convolves, and a package runs the trial in its record. The failure is shown under the finding that
    predicted it, or under the cause that `explain` finds in its message. A trial that passes on the GPU
    turns the failures that were predicted into warnings.
    """
    for framework in job.judged:
        trial = job.trial(framework)
        if trial is None or not trial.error:
            continue
        caused_by = first_cause(state) or cause_of_trial(job, framework)
        causes = () if caused_by or trial.timed_out else job.causes.causes.get(framework.name, ())[:1]
        advice = "If it is only slow to start, raise --timeout" if trial.timed_out else _UNKNOWN
        # The trial does not load what the project loads before its sessions.
        fatal = fails_the_job(job, framework) and not loaded_by_project(job, framework)
        yield (fail if fatal else warn)(
            f"{framework.name} failed in {trial.stage}: {trial.error}",
            evidence=[("cause", f"{each.title} ({each.id})") for each in causes],
            fixes=[Fix(each.fix) for each in causes] or [Fix(advice)],
            caused_by=caused_by or next((each.id for each in causes), None),
        )
