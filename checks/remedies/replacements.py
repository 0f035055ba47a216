"""Offers the checks' own install advice to `explain`, for the machine that a log describes."""

from gpudoctor.checks.remedies.frameworks import suitable
from gpudoctor.core.declare import probe
from gpudoctor.facts.job import Job
from gpudoctor.facts.replacements import Replacements


@probe("the table of published builds", reads="facts")
def replacements(job: Job) -> Replacements:
    return Replacements({name: tuple(suitable(job, name)) for name in job.required})
