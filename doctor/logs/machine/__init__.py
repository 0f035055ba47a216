"""Asks the machine about a log: the checks of its candidates, and of the packages and files that it names."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from gpudoctor.core.fact import Readings
from gpudoctor.core.findings import Evidence, Finding
from gpudoctor.core.report import Report
from gpudoctor.core.settings import Purpose, Settings
from gpudoctor.engine import examination, registry
from gpudoctor.logs.catalog import Signature
from gpudoctor.logs.decide import confirmation
from gpudoctor.logs.excerpts import Line
from gpudoctor.logs.machine import lookups, sources
from gpudoctor.logs.machine.relevance import TOPICS_OF_A_RUN, Failure
from gpudoctor.logs.rank import FAILURES, Candidate, Message, Reason
from gpudoctor.logs.scan import Hit, Log, quoted


class Answer(NamedTuple):
    """`messages` have the causes that the machine added. `project` is what the locations are in."""

    messages: list[Message]
    report: Report | None = None
    project: Path | None = None


def _examine(
    failure: Failure, ids: list[str], settings: Settings, stored: Readings | None
) -> tuple[Report, Readings]:
    known = registry.load().checks
    topics = TOPICS_OF_A_RUN if failure.is_of_a_run else ()
    purpose: Purpose = "build" if not topics and all("build" in known[id].scope for id in ids) else "all"
    chosen = replace(
        settings, purpose=purpose, select=(*ids, *topics), ignore=(), min_gpus=None, min_free_memory=None
    )
    report, readings = examination.examine(chosen, stored, is_gate=False)
    # The log shows which packages the job uses, so that their faults count, and other packages' do not.
    if topics and (used := failure.packages(readings)):
        again = replace(chosen, require=used, python_is_local=False)
        report = examination.examine(again, readings, is_gate=False)[0]
    return report, readings


def _with_causes(
    messages: list[Message], log: Log, at: Line, ids: Iterable[str], reason: Reason
) -> list[Message]:
    """Adds candidates to the failure at that line, which is a new message if nothing was recognised there."""
    added = {id: Candidate(id, (reason,)) for id in ids}
    if not added:
        return messages
    own = next(
        (each for each in messages if each.hit.row == at.row and each.hit.signature.kind in FAILURES), None
    )
    hit = Hit(Signature(tuple(added), kind="symptom"), at.number, at.row, 0, quoted(at))
    first = own or Message(hit, (), log.structure, log.structure.package_at(at.row))
    candidates = (*first.candidates, *(each for id, each in added.items() if id not in first.ids))
    others = (
        each._replace(candidates=tuple(one for one in each.candidates if one.id not in added))
        for each in messages
        if each is not own
    )
    return [first._replace(candidates=candidates), *(each for each in others if each.candidates)]


def _looked_up(
    message: Message, readings: Readings, found: list[Finding], *, is_live: bool
) -> tuple[Message, list[Finding]]:
    """What the message names answers where no check has."""
    evidence, settled = lookups.look_up(message, readings, is_live=is_live)
    if found or settled:
        seen = tuple(Evidence(*each) for each in evidence)
        return message, found or [replace(each, evidence=seen) for each in settled]
    first, *others = message.candidates
    return message._replace(candidates=(first._replace(reasons=(*first.reasons, *evidence)), *others)), []


def _about_the_run(log: Log, messages: list[Message], settings: Settings, stored: Readings | None) -> Answer:
    failure = Failure(log.structure, messages)
    ids = [id for message in messages for id in message.ids if id in registry.load().checks]
    if not ids and not failure.is_of_a_run:
        return Answer(messages)
    whole, readings = _examine(failure, ids, settings, stored)
    report = replace(whole, findings=tuple(failure.own_findings(whole, readings)))
    if failure.at is None:
        return Answer(messages, report, settings.path)
    confirmed = list(filter(None, (confirmation(id, report) for id in failure.ids)))
    found = failure.explaining(whole, confirmed, readings)
    if failure.message and not confirmed:
        first, found = _looked_up(failure.message, readings, found, is_live=stored is None)
        messages = [first, *messages[1:]]
    reason = ("related", "this fault stops what the log was doing")
    messages = _with_causes(messages, log, failure.at, (each.id for each in found), reason)
    return Answer(messages, _led_by(found, report), settings.path)


def _led_by(findings: Sequence[Finding], report: Report) -> Report:
    """With these in the place of its own findings of the same ids."""
    ids = {each.id for each in findings}
    return replace(report, findings=(*findings, *(each for each in report.findings if each.id not in ids)))


def ask(log: Log, messages: list[Message], settings: Settings, stored: Readings | None) -> Answer:
    messages, report, project = _about_the_run(log, messages, settings, stored)
    if at_line := sources.findings_at_the_error(log.structure, settings, stored):
        ids = [each.id for each in at_line.report.findings]
        messages = _with_causes(messages, log, at_line.at, ids, ("related", "it is at the line in the log"))
        checks = {each.id: each for one in (report, at_line.report) if one for each in one.checks}
        earlier = replace(report or at_line.report, checks=tuple(checks.values()))
        report, project = _led_by(at_line.report.findings, earlier), at_line.project
        if not log.structure.diagnostics:  # At run time the machine's fault comes before the line's.
            report = _led_by([each for each in earlier.findings if each.status == "fail"], report)
    if report:
        listed = {id for message in messages for id in message.ids}
        bearing = (each for each in report.checks if each.id in listed or each.topic == "plugins")
        report = replace(report, checks=tuple(bearing))
    return Answer(messages, report, project)
