"""Turns a rule about one framework into a check of all, graded by what the user requires."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from msgspec.structs import replace

from gpudoctor.core.declare import Check, check
from gpudoctor.core.findings import SEVERITY, EnvChange, Evidence, Finding, Fix
from gpudoctor.core.wording import listed
from gpudoctor.facts.frameworks import Framework, Job

Rule = Callable[[Job, Framework], Iterable[Finding]]

RULES: dict[str, Rule] = {}
"""By id, so that a failed trial can look for the finding that predicted it."""


def counts(job: Job, framework: Framework) -> bool:
    """Whether the job fails if this framework does."""
    return framework.name in job.required if job.required else framework.gpu_by_choice


def with_severity(job: Job, framework: Framework, finding: Finding) -> Finding:
    """A failure only warns if others are required, the GPU was never asked for, or a trial passed."""
    if finding.status != "fail":
        return finding
    trial = job.trial(framework)
    if trial and not trial.error:
        passed = Evidence("trial", f"a matrix product in {framework.name} ran on the GPU all the same")
        return replace(finding, status="warn", evidence=(*finding.evidence, passed))
    return finding if counts(job, framework) else replace(finding, status="warn")


def predicted_by(job: Job, framework: Framework, ids: Iterable[str]) -> str | None:
    """The first of these rules that finds a failure in this framework."""
    return next((id for id in ids for each in RULES[id](job, framework) if each.status == "fail"), None)


def findings(job: Job, rule: Rule) -> list[Finding]:
    """What a rule finds. Findings with the same fix are one cause, however many frameworks it stops."""
    found = [with_severity(job, each, one) for each in job.frameworks.installed for one in rule(job, each)]
    causes: dict[object, Finding] = {}
    for each in sorted(found, key=lambda each: -SEVERITY[each.status]):
        key = each.fixes[0] if each.fixes else each.summary
        if first := causes.get(key):
            each = replace(first, evidence=(*first.evidence, Evidence("also", each.summary)))
        causes[key] = each
    return list(causes.values())


def framework_check(
    id: str, *, topic: str, caused_by: Iterable[str] = (), follows: Iterable[str] = ()
) -> Callable[[Rule], Check]:
    """Declares a check from a rule about one framework, whose docstring explains it.

    `follows` is like `caused_by`, but holds only within one framework.
    """

    def declare(rule: Rule) -> Check:
        def linked(job: Job, framework: Framework) -> Iterator[Finding]:
            for each in rule(job, framework):
                yield replace(each, caused_by=each.caused_by or predicted_by(job, framework, follows))

        def over_all(job: Job) -> Iterator[Finding]:
            yield from findings(job, linked)

        RULES[id] = rule
        over_all.__doc__, over_all.__name__ = rule.__doc__, rule.__name__
        over_all.__module__ = rule.__module__
        return check(id, topic=topic, caused_by=caused_by)(over_all)

    return declare


def _words(action: str, name: str, values: str) -> str:
    return {
        "remove": f"take {values} off {name}",
        "prepend": f"put {values} first on {name}",
        "set": f"set {name}={values}",
        "unset": f"unset {name}",
    }[action]


def environment_fix(*changes: EnvChange) -> list[Fix]:
    """The fix that makes these changes, if there are any."""
    groups = groupby(changes, lambda change: (change.action, change.name))
    summary = ", and ".join(
        _words(action, name, listed(each.value or "the empty entry" for each in group))
        for (action, name), group in groups
    )
    return [Fix(summary[0].upper() + summary[1:], "safe", env=changes)] if changes else []
