"""Picks a log's real errors out of its hits, and ranks each one's possible causes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from gpudoctor.logs.catalog import Kind
from gpudoctor.logs.reasoning import versions
from gpudoctor.logs.refine import REFINERS
from gpudoctor.logs.scan import Hit, Log, quoted
from gpudoctor.logs.structure import Structure

FAILURES: tuple[Kind, ...] = ("error", "symptom", "generic", "guess")
_MAX_MESSAGES: dict[Kind, int] = {"error": 3, "symptom": 1, "generic": 1, "guess": 1, "warning": 3}
"""A second error may have a cause of its own. A second symptom is nearly always a repeat of the first."""

_MOST_ROWS = 20

Reason = tuple[str, str]


class Candidate(NamedTuple):
    """A possible cause. `reasons` are further evidence for it, as labels and texts."""

    id: str
    reasons: tuple[Reason, ...] = ()


class Message(NamedTuple):
    """One thing that the log says, with its candidates sorted by likelihood.

    `package` is the one that it is about, if that is known. It is `sure` if the log alone settles its cause.
    """

    hit: Hit
    candidates: tuple[Candidate, ...]
    structure: Structure = Structure()
    package: str = ""
    sure: bool = False

    @property
    def ids(self) -> list[str]:
        return [each.id for each in self.candidates]

    def has(self, marks: str) -> bool:
        """Whether it has each of these: traits of the log, or the package that it is about."""
        return all(each == self.package or self.structure.has(each) for each in marks.split())


def _fitted(message: Message, log: Log, causes: Iterable[str]) -> tuple[str, ...]:
    """The causes as this log's marks leave them."""
    fitted = []
    for id in causes:
        others = (other for marks, other in log.catalog.cause(id).instead.items() if message.has(marks))
        fitted.append(next(others, id))
    possible = [id for id in fitted if not any(map(message.has, log.catalog.cause(id).never_with))]
    return tuple(dict.fromkeys(possible or fitted))


def _is_as_strong(other: Hit, hit: Hit) -> bool:
    return other.signature.kind in ("error", hit.signature.kind) and other.row != hit.row


def _settling(hit: Hit, log: Log) -> Iterator[tuple[str, Reason]]:
    """The causes that figures and versions prove."""
    if hit.signature.refine and (refined := REFINERS[hit.signature.refine](hit.following)):
        yield refined[0], ("figures", refined[1])
    for each in versions.conflicts(log.structure):
        yield each.cause, ("versions", f"{each.because} (line {each.at.number})")


def _leanings(message: Message, log: Log, causes: tuple[str, ...]) -> Iterator[tuple[str, Reason]]:
    """A hint, a mark, or another message with fewer possible causes, is evidence for a cause."""
    hit = message.hit
    for other in sorted(log.hits, key=lambda other: other.signature.kind == "hint"):
        theirs = other.signature.causes
        shared = [id for id in theirs if id in causes]
        narrower = theirs[0] in causes and (len(theirs) < len(causes) or other.signature.sure)
        if shared and (other.signature.kind == "hint" or (narrower and _is_as_strong(other, hit))):
            yield shared[0], (f"line {other.line}", other.text)
    for id in causes:
        for marks in filter(message.has, log.catalog.cause(id).likelier_with):
            line = log.structure.setting.traits.get(marks.split()[0])
            yield id, (f"line {line.number}", quoted(line)) if line else ("package", message.package)


def _was_survived(hit: Hit, log: Structure) -> bool:
    """Whether it is only a warning, in a log that goes on to an exception about something else."""
    later = [each for each in log.raised if each.at.row > hit.row]
    is_unrelated = bool(later) and not any(versions.ABOUT_THE_GPU.search(each.message) for each in later)
    return is_unrelated and "warning" in hit.text.lower()


def _message(hit: Hit, log: Log) -> Message:
    message = Message(hit, (), log.structure, log.structure.package_at(hit.row))
    causes = _fitted(message, log, hit.signature.causes)
    reasons: dict[str, Reason] = {}
    for id, reason in _settling(hit, log):
        if id in causes:
            reasons.setdefault(id, reason)
    is_settled = bool(reasons)
    sure = is_settled or hit.signature.sure or len(hit.signature.causes) == 1
    for id, reason in _leanings(message, log, causes) if not sure else ():
        reasons.setdefault(id, reason)
    if hit.because and causes[0] == hit.signature.causes[0] and not reasons:
        reasons[causes[0]] = ("because", hit.because)
    ranked = dict.fromkeys((*reasons, *causes))
    candidates = tuple(Candidate(id, (reasons[id],) if id in reasons else ()) for id in ranked)
    code = hit.code or next((each.code for each in log.hits if each.row == hit.row and each.code), None)
    sure = sure and not _was_survived(hit, log.structure)
    sure = sure and (hit.signature.kind == "error" or (hit.signature.kind == "symptom" and is_settled))
    return message._replace(hit=hit._replace(code=code), candidates=candidates, sure=sure)


def _messages(kind: Kind, log: Log, reported: set[str]) -> list[Message]:
    """The first few hits of a kind that each bring a new cause. Those with one meaning come first."""
    by_row = {hit.row: hit for hit in reversed(log.hits) if hit.signature.kind == kind}
    every = [_message(hit, log) for hit in sorted(by_row.values(), key=lambda hit: hit.row)[:_MOST_ROWS]]
    messages: list[Message] = []
    for message in sorted(every, key=lambda each: not each.sure):
        if message.candidates[0].id not in reported and len(messages) < _MAX_MESSAGES[kind]:
            new = tuple(each for each in message.candidates if each.id not in reported)
            messages.append(message._replace(candidates=new))
            reported.update(each.id for each in new)
    return messages


def _note(hit: Hit, reported: set[str]) -> Message:
    first, *others = hit.signature.causes
    return Message(hit, tuple(Candidate(id) for id in (first, *(id for id in others if id not in reported))))


def rank(log: Log) -> list[Message]:
    """The failures of the strongest kind that the log has, then its warnings, then what is harmless."""
    reported: set[str] = set()
    failures = next(filter(None, (_messages(kind, log, reported) for kind in FAILURES)), [])
    harmless = {hit.signature: hit for hit in reversed(log.hits) if hit.signature.kind == "harmless"}
    warnings = _messages("warning", log, reported)
    notes = [_note(hit, reported) for hit in log.hits if hit in harmless.values()]
    return [*failures, *warnings, *notes]
