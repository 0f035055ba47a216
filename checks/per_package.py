"""Turns rules about one framework or GPU package into checks of all, with one finding for each package."""

from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from msgspec.structs import replace

from gpudoctor.checks.remedies import misfits
from gpudoctor.checks.remedies.combining import combined
from gpudoctor.checks.severity import ABOUT_A_COMPANION, fails_the_job, status_of, with_severity
from gpudoctor.core.declare import Check, check
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.findings import SEVERITY, EnvChange, Evidence, Finding, Fix, fail
from gpudoctor.core.settings import Settings
from gpudoctor.core.wording import listed, upper_first
from gpudoctor.facts.frameworks import Framework
from gpudoctor.facts.job import IMPORT, Job, Misfit
from gpudoctor.facts.packages import Package, Packages, Problem

Rule = Callable[[Job, Framework], Iterable[Finding]]
Wording = Callable[[Job, Package, Problem], Finding | None]

RULES: dict[str, list[Rule]] = {}
"""By id, so that a failed trial can look for the finding that predicted it."""
_TOPICS: dict[str, str] = {}
# Of a package's faults, the one that its import would meet first gives the finding. `libraries` is a topic.
_ORDER = (
    "package-damaged", "cpu-only-build", "driver-too-old", "no-binary-for-cuda", "executable-stack-refused",
    "cuda-major-mismatch", "cuda-runtime-not-installed", "libraries", "cxx-abi-mismatch",
    "numpy-abi-mismatch", "package-dependency-missing", "package-version-conflict", "gpu-lacks-feature",
    "frameworks", "packages",
)  # fmt: skip


def _register(id: str, topic: str, rule: Rule) -> None:
    RULES.setdefault(id, []).append(rule)
    _TOPICS[id] = topic


def framework_rule(id: str, *, topic: str) -> Callable[[Rule], Rule]:
    """Adds to the check `id` a rule about each framework, and each package that is no part of one."""

    def declare(rule: Rule) -> Rule:
        def asked(job: Job, each: Framework) -> Iterable[Finding]:
            return () if isinstance(each, Package) and each.part_of else rule(job, each)

        _register(id, topic, asked)
        return rule

    return declare


def problem_rule(id: str, *kinds: str, topic: str = "packages") -> Callable[[Wording], Wording]:
    """Has the check `id` report the problems of these kinds. The function words one as a failure."""

    def declare(word: Wording) -> Wording:
        def rule(job: Job, package: Framework) -> Iterator[Finding]:
            if isinstance(package, Package):
                for each in package.problems:
                    if (
                        each.kind in kinds
                        and (status := status_of(job, package, each))
                        and (found := word(job, package, each))
                    ):
                        yield replace(found, status=status)

        _register(id, topic, rule)
        return word

    return declare


def _found(job: Job, framework: Framework, id: str) -> list[Finding]:
    return [replace(each, id=id) for rule in RULES[id] for each in rule(job, framework)]


def predicted_by(job: Job, framework: Framework, ids: Iterable[str]) -> str | None:
    """The first of these checks that finds a failure in this framework."""
    return next((id for id in ids for each in _found(job, framework, id) if each.status == "fail"), None)


def _ids_in_run(job: Job) -> list[str]:
    """A finding must not give way to one that the user will not be shown."""

    def place(id: str) -> int:
        return next((_ORDER.index(each) for each in (id, _TOPICS[id]) if each in _ORDER), len(_ORDER))

    selected = (id for id in RULES if not job.select or {id, _TOPICS[id]} & {*job.select})
    return sorted((id for id in selected if not {id, _TOPICS[id]} & {*job.ignore}), key=place)


def _with_parts(job: Job, framework: Framework) -> list[Framework]:
    return [framework, *(each for each in job.packages.installed if each.part_of == framework.name)]


def _failed_beneath(job: Job, framework: Framework) -> Framework | None:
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


def _of_plugin(job: Job, package: Framework) -> str | None:
    """For a failed operation: something that it brings fails in that way, or in any if none is known."""
    trial, causes = job.trial(package), job.causes.causes.get(package.name, ())
    if not isinstance(package, Package) or not trial or trial.stage == IMPORT:
        return None
    ids = [id for id in _ids_in_run(job) if not causes or id == causes[0].id]
    brought = job.packages.brings.get(package.name, ())
    needed = (each for each in job.judged if each.name in brought)
    plugins = (each for each in needed if not (isinstance(each, Package) and each.optional))
    return next(filter(None, (predicted_by(job, each, ids) for each in plugins)), None)


def _told_by_another(job: Job, package: Framework) -> str | None:
    """The check that fails a framework for a companion that this is or met, or fails a plugin of this."""
    ids = [id for id in _ids_in_run(job) if id in ABOUT_A_COMPANION]
    met = [each.id for each in job.causes.causes.get(package.name, ())[:1] if each.id in ids]
    for each in job.frameworks.installed:
        if isinstance(package, Package) and (told := predicted_by(job, each, met)):
            return told
        if any(one.name == package.name and one.mismatch and one.fatal for one in each.companions):
            return predicted_by(job, each, ids)
    return _of_plugin(job, package)


def _was_read(framework: Framework, misfit: Misfit) -> bool:
    """Whether its files showed the lack of this module, or may show why."""
    problems = framework.problems if isinstance(framework, Package) else ()
    return misfit.kind == "unbuilt" or any(each.subject == misfit.name and each.certain for each in problems)


def _from_trial(job: Job, framework: Framework) -> Finding | None:
    """For a failed trial that no failure predicted: the warning that it confirms, or what `explain` says."""
    trial = job.trial(framework)
    if not trial or not trial.error or trial.timed_out or framework.name not in job.causes.causes:
        return None
    ids = _ids_in_run(job)
    if _told_by_another(job, framework) or _failed_beneath(job, framework):
        return None
    causes = job.causes.causes[framework.name]
    misfit = (
        trial.misfit
        if trial.misfit and causes and causes[0].id == misfits.IDS.get(trial.misfit.kind)
        else None
    )
    # An import that stopped at a lacking name never came to the other faults that were predicted.
    is_first = misfit and misfit.name and causes[0].id in ids and not _was_read(framework, misfit)
    rivals = [causes[0].id] if is_first else ids
    if any(predicted_by(job, each, rivals) for each in _with_parts(job, framework)):
        return None
    warnings = [each for id in ids for each in _found(job, framework, id) if each.status == "warn"]
    confirmed = [each for cause in causes for each in warnings if each.id == cause.id]
    said = Evidence("trial", f"it failed in {trial.stage}: {trial.error}")
    if causes and causes[0].cure and causes[0].id in ids:
        cure = causes[0].cure
        names = listed(f"{each.value} on {each.name}" if each.value else each.name for each in cure)
        again = Evidence("again", "without that, it got further")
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


def _graded(job: Job, framework: Framework, id: str) -> list[Finding]:
    tried = _from_trial(job, framework)
    if tried and tried.id == id:
        return [tried]
    return [with_severity(job, framework, id, each) for each in _found(job, framework, id)]


def _first_of(job: Job, package: Package, id: str) -> list[Finding]:
    """All that is wrong with a package, as one finding, if it is the check `id` that reports that."""
    if not _graded(job, package, id):
        return []
    ids = [] if job.for_build else _ids_in_run(job)
    every = [each for other in (ids if id in ids else [id]) for each in _graded(job, package, other)]
    met = {cause.id for cause in job.causes.causes.get(package.name, ())}
    first, *rest = sorted(every, key=lambda each: (-SEVERITY[each.status], each.id not in met))
    return [combined(first, [each for each in rest if each.status == first.status])] if first.id == id else []


def ids_about(job: Job, packages: Iterable[Package]) -> list[str]:
    """The checks that fail or warn about these packages."""
    ids = _ids_in_run(job)
    return [id for one in packages for id in ids for each in _first_of(job, one, id) if each.status != "note"]


def cause_of_trial(job: Job, framework: Framework) -> str | None:
    """The id of the finding that explains its failed trial, or that of something that it needs."""
    if told := _told_by_another(job, framework):
        return told
    ids = _ids_in_run(job)
    if isinstance(framework, Package):
        found = [each for id in ids for each in _first_of(job, framework, id)]
    else:
        found = [each for one in _with_parts(job, framework) for id in ids for each in _graded(job, one, id)]
    beneath = _failed_beneath(job, framework)
    own = max(found, key=lambda each: SEVERITY[each.status], default=None)
    if beneath and not (own and own.status == "fail") and not _failed_beneath(job, beneath):
        return cause_of_trial(job, beneath)
    return (
        own.id
        if own
        and (predicted_by(job, framework, [own.id]) or own.status == "fail" or _from_trial(job, framework))
        else None
    )


def findings(job: Job, id: str) -> list[Finding]:
    """Findings with the same fix are one cause, however many frameworks it stops."""
    found = [("", one) for each in job.frameworks.installed for one in _graded(job, each, id)]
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
    return [Fix(upper_first(summary), "safe", env=changes)] if changes else []
