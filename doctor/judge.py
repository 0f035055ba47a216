"""Turns facts into a report: runs the checks, links consequences to causes, decides the exit code."""

from collections.abc import Iterator, Sequence

import msgspec
from msgspec.structs import replace

from gpudoctor.children import Deadline
from gpudoctor.collect import Missing, arguments, describe, in_background
from gpudoctor.declare import Check
from gpudoctor.errors import InputError, NotRecorded, Unavailable
from gpudoctor.facts import Readings
from gpudoctor.facts.project import Project
from gpudoctor.findings import SEVERITY, Finding
from gpudoctor.registry import Registry
from gpudoctor.report.model import CheckResult, CheckStatus, Report, Topic
from gpudoctor.settings import Settings
from gpudoctor.wording import plural

_LEAST_CHECK_SECONDS = 1.0
_TROUBLE: tuple[CheckStatus, ...] = ("fail", "error", "warn")


def _well_formed(finding: Finding) -> Finding:
    """A finding with a wrong type anywhere breaks its own check here, and not a report or a script later."""
    try:
        return msgspec.convert(msgspec.to_builtins(finding), Finding)
    except (TypeError, msgspec.ValidationError) as error:
        raise TypeError(f"it yielded a finding that is not well-formed: {error}") from None


def findings_of(check: Check, readings: Readings, settings: Settings) -> list[Finding]:
    """What one check finds, less what the project's inline comments silence."""
    found: list[Finding] = []
    try:
        for each in check.function(**arguments(check, readings, settings)):
            found.append(_well_formed(replace(each, id=check.id)))
    except NotRecorded:
        if not found:  # What it found before it met the gap still stands.
            raise
    project = readings[Project.key].value if Project.key in readings else None
    return [each for each in found if not (isinstance(project, Project) and project.silences(each))]


def _run(
    check: Check, readings: Readings, settings: Settings, deadline: Deadline, gaps: list[str]
) -> tuple[CheckResult, list[Finding]]:
    results: list[list[Finding] | BaseException] = []

    def call() -> None:
        try:
            results.append(findings_of(check, readings, settings))
        except BaseException as error:
            results.append(error)

    # A plugin's check runs in a thread, which is left behind if it hangs. Ours would only lose time by it.
    if check.function.__module__.startswith(f"{__package__}."):
        call()
    elif thread := in_background(call):
        thread.join(max(deadline.remaining, _LEAST_CHECK_SECONDS))
    result = results[0] if results else TimeoutError("it did not finish in time")
    if isinstance(result, InputError):
        raise result
    if isinstance(result, list):
        worst: CheckStatus = max(result, key=_severity).status if result else "pass"
        return CheckResult(check.id, check.topic, worst), result
    if isinstance(result, NotRecorded):
        gaps.append(str(result))
    if isinstance(result, Missing | Unavailable):
        broke = isinstance(result, Missing) and result.reading.broke
        return CheckResult(check.id, check.topic, "error" if broke else "skip", str(result)), []
    return CheckResult(check.id, check.topic, "error", f"the check broke: {describe(result)}"), []


def _severity(finding: Finding) -> int:
    return SEVERITY[finding.status]


def link(findings: Sequence[Finding], registry: Registry) -> list[Finding]:
    """Points each consequence at its root cause, and orders them: roots first, gravest first."""
    gravest: dict[str, Finding] = {}
    for each in sorted(findings, key=_severity):
        gravest[each.id] = each

    def cause(effect: Finding, seen: set[str]) -> Finding | None:
        for name in (effect.caused_by, *registry.checks[effect.id].caused_by):
            if name in gravest and name not in seen and _severity(gravest[name]) >= _severity(effect):
                return gravest[name]
        return None

    def root(effect: Finding) -> str | None:
        seen, current = {effect.id}, effect
        while deeper := cause(current, seen):
            seen.add(deeper.id)
            current = deeper
        # In a circle of causes, each stands on its own.
        return None if current is effect or cause(current, {current.id}) else current.id

    linked = [replace(each, caused_by=root(each)) for each in findings]
    return sorted(linked, key=lambda each: (each.caused_by is not None, -_severity(each)))


def _is_in_question(topic: str, settings: Settings) -> bool:
    """Whether the user would miss a topic: nobody needs telling that they gave no project."""
    if topic in settings.select:
        return True
    if topic in ("project", "inference"):
        return (settings.path if topic == "project" else settings.model) is not None
    return settings.purpose != "project"


def _topics(
    results: Sequence[CheckResult], readings: Readings, registry: Registry, settings: Settings
) -> Iterator[Topic]:
    """Each topic that ran or was selected. One whose summary has nothing to say was not really seen."""
    for name in dict.fromkeys(result.topic for result in results if result.status != "skip"):
        ran = [result for result in results if result.topic == name and result.status != "skip"]
        troubled = [result for result in ran if result.status in _TROUBLE]
        status: CheckStatus = min((result.status for result in troubled), key=_TROUBLE.index, default="pass")
        # A broken check's id would read as a finding.
        text = ", ".join([result.id for result in troubled if result.status != "error"][:3])
        text = text or f"{plural(len(troubled or ran), 'check')} {'broke' if troubled else 'passed'}"
        if summary := registry.summaries.get(name):
            try:
                text = summary.function(**arguments(summary, readings, settings)) or text
            except (Missing, Unavailable) as reason:
                if not troubled:
                    status, text = "skip", str(reason)
            except Exception as error:
                text = f"its summary broke: {describe(error)}"
        if status != "skip" or _is_in_question(name, settings):
            yield Topic(name, status, text)
    seen = {result.topic for result in results if result.status != "skip"}
    for name in dict.fromkeys(settings.select):
        skipped = [result for result in results if name in (result.id, result.topic)]
        if skipped and skipped[0].topic not in seen:
            seen.add(skipped[0].topic)
            yield Topic(skipped[0].topic, "skip", skipped[0].reason or "")


def judge(
    checks: Sequence[Check],
    readings: Readings,
    registry: Registry,
    settings: Settings,
    deadline: Deadline,
) -> Report:
    gaps = [reading.reason for reading in readings.values() if reading.state == "unrecorded"]
    ran = [_run(check, readings, settings, deadline, gaps) for check in checks]
    results = [result for result, _ in ran]
    findings = link([each for _, found in ran for each in found], registry)

    results += [CheckResult(name, "plugins", "error", reason) for name, reason in registry.broken.items()]
    told = {result.reason for result in results}
    for key, reading in readings.items():
        if reading.broke and reading.reason not in told:
            told.add(reading.reason)
            results.append(CheckResult(key, "probes", "error", reading.reason))

    topics = tuple(_topics(results, readings, registry, settings))
    if any(_severity(each) >= SEVERITY[settings.fail_on] for each in findings):
        exit_code = 1
    else:
        exit_code = 3 if any(result.status == "error" for result in results) else 0
    return Report(
        exit_code=exit_code,
        fail_on=settings.fail_on,
        findings=tuple(findings),
        checks=tuple(results),
        topics=topics,
        unverified=tuple(dict.fromkeys(gaps)),
    )
