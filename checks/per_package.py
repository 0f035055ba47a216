"""Turns rules about one framework or GPU package into checks of all, with one finding for each package."""

from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from gpudoctor.checks.failed_trials import failed_beneath, from_trial, told_by_another, with_parts
from gpudoctor.checks.remedies.combining import combined
from gpudoctor.checks.rules import (
    Rule,
    Wording,
    found_by,
    framework_rule,
    ids_in_run,
    predicted_by,
    problem_rule,
)
from gpudoctor.checks.severity import with_severity
from gpudoctor.core.declare import Check, check
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.findings import SEVERITY, Evidence, Finding
from gpudoctor.core.settings import Settings
from gpudoctor.facts.frameworks import Framework
from gpudoctor.facts.job import Job
from gpudoctor.facts.packages import Package, Packages


def _graded(job: Job, framework: Framework, id: str) -> list[Finding]:
    tried = from_trial(job, framework)
    if tried and tried.id == id:
        return [tried]
    return [with_severity(job, framework, id, each) for each in found_by(job, framework, id)]


def _first_of(job: Job, package: Package, id: str) -> list[Finding]:
    """All that is wrong with a package, as one finding, if it is the check `id` that reports that."""
    if not _graded(job, package, id):
        return []
    ids = [] if job.for_build else ids_in_run(job)
    every = [each for other in (ids if id in ids else [id]) for each in _graded(job, package, other)]
    met = {cause.id for cause in job.causes.causes.get(package.name, ())}
    if "cuda-major-mismatch" in met:  # A build for another torch stops first at that torch's CUDA.
        met.add("cxx-abi-mismatch")
    first, *rest = sorted(every, key=lambda each: (-SEVERITY[each.status], each.id not in met))
    return [combined(first, [each for each in rest if each.status == first.status])] if first.id == id else []


def ids_about(job: Job, packages: Iterable[Package]) -> list[str]:
    """The checks that fail or warn about these packages."""
    ids = ids_in_run(job)
    return [id for one in packages for id in ids for each in _first_of(job, one, id) if each.status != "note"]


def cause_of_trial(job: Job, framework: Framework) -> str | None:
    """The id of the finding that explains its failed trial, or that of something that it needs."""
    if told := told_by_another(job, framework):
        return told
    ids = ids_in_run(job)
    if isinstance(framework, Package):
        found = [each for id in ids for each in _first_of(job, framework, id)]
    else:
        found = [each for one in with_parts(job, framework) for id in ids for each in _graded(job, one, id)]
    beneath = failed_beneath(job, framework)
    own = max(found, key=lambda each: SEVERITY[each.status], default=None)
    if beneath and not (own and own.status == "fail") and not failed_beneath(job, beneath):
        return cause_of_trial(job, beneath)
    return (
        own.id
        if own
        and (predicted_by(job, framework, [own.id]) or own.status == "fail" or from_trial(job, framework))
        else None
    )


def findings(job: Job, id: str) -> list[Finding]:
    """Findings with the same fix are one cause, however many frameworks it stops."""
    frameworks = sorted(job.frameworks.installed, key=lambda each: not job.requires(each.name))
    found = [("", one) for each in frameworks for one in _graded(job, each, id)]
    found += [
        (each.part_of or each.name, one)
        for each in job.packages.installed
        for one in _first_of(job, each, id)
    ]
    causes: dict[object, Finding] = {}
    for owner, each in sorted(found, key=lambda pair: -SEVERITY[pair[1].status]):
        key = owner, each.fixes[0] if each.fixes else each.summary
        if first := causes.get(key):
            each = replace(first, evidence=(*first.evidence, Evidence("also", each.summary)))
        causes[key] = each
    return list(causes.values())


def with_packages(
    id: str, job: Job | None, settings: Settings, in_build: Callable[[], Iterable[Finding]]
) -> Iterator[Finding]:
    """For a check of builds that is also about the packages that compile as they run."""
    found = findings(job, id) if job and settings.purpose != "build" else []
    yield from found
    try:
        if settings.purpose == "run":
            raise Unavailable("nothing is built, and no package lacks it")
        yield from in_build()
    except Unavailable:
        if not found:
            raise


def _as_check(
    id: str,
    topic: str,
    caused_by: Iterable[str],
    source: Callable[..., object],
    function: Callable[..., Iterator[Finding]],
) -> Check:
    function.__doc__, function.__name__, function.__module__ = (
        source.__doc__,
        source.__name__,
        source.__module__,
    )
    return check(id, topic=topic, caused_by=caused_by)(function)


def framework_check(
    id: str, *, topic: str, caused_by: Iterable[str] = (), follows: Iterable[str] = ()
) -> Callable[[Rule], Check]:
    """Declares a check from a rule about one framework, whose docstring explains it.

    `follows` is like `caused_by`, but holds only within one framework.
    """

    def declare(rule: Rule) -> Check:
        @framework_rule(id, topic=topic)
        def linked(job: Job, framework: Framework) -> Iterator[Finding]:
            for each in rule(job, framework):
                yield replace(each, caused_by=each.caused_by or predicted_by(job, framework, follows))

        def over_all(job: Job) -> Iterator[Finding]:
            yield from findings(job, id)

        return _as_check(id, topic, caused_by, rule, over_all)

    return declare


def package_check(id: str, *kinds: str) -> Callable[[Wording], Check]:
    """Declares a check from a function that words these kinds of problem, and whose docstring explains it."""

    def declare(word: Wording) -> Check:
        def over_all(job: Job, _: Packages) -> Iterator[Finding]:
            if not job.packages.installed:
                raise Unavailable(f"no GPU package is installed in {job.python.executable}")
            yield from findings(job, id)

        return _as_check(id, "packages", (), problem_rule(id, *kinds)(word), over_all)

    return declare
