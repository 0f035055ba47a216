"""Picks a log's real errors out of its hits, and ranks each one's possible causes."""

from collections.abc import Sequence
from typing import NamedTuple

from gpudoctor.logs.catalog import Kind
from gpudoctor.logs.refine import REFINERS
from gpudoctor.logs.scan import Hit

_FAILURES: tuple[Kind, ...] = ("error", "symptom", "generic", "guess")
_MAX_MESSAGES: dict[Kind, int] = {"error": 3, "symptom": 1, "generic": 1, "guess": 1, "warning": 3}
"""A second error may have a cause of its own. A second symptom is nearly always a repeat of the first."""


class Candidate(NamedTuple):
    """A possible cause. `reasons` are further evidence for it, as labels and texts."""

    id: str
    reasons: tuple[tuple[str, str], ...] = ()


class Message(NamedTuple):
    """One thing that the log says, with its candidates sorted by likelihood."""

    hit: Hit
    candidates: tuple[Candidate, ...]


def _candidates(hit: Hit, hits: Sequence[Hit]) -> tuple[Candidate, ...]:
    causes = hit.signature.causes
    reasons: dict[str, tuple[str, str]] = {}
    if hit.signature.refine and (refined := REFINERS[hit.signature.refine](hit.following)):
        reasons[refined[0]] = ("figures", refined[1])
    if len(causes) > 1:
        # A hint, or another message with fewer possible causes, is evidence for its likeliest cause.
        for other in sorted(hits, key=lambda other: other.signature.kind == "hint"):
            theirs = other.signature.causes
            shared = [id for id in theirs if id in causes]
            narrower = theirs[0] in causes and len(theirs) < len(causes)
            if shared and (other.signature.kind == "hint" or (narrower and _is_as_strong(other, hit))):
                reasons.setdefault(shared[0], (f"line {other.line}", other.text))
    ranked = dict.fromkeys((*reasons, *causes))
    return tuple(Candidate(id, (reasons[id],) if id in reasons else ()) for id in ranked)


def _is_as_strong(other: Hit, hit: Hit) -> bool:
    return other.signature.kind in ("error", hit.signature.kind) and other.row != hit.row


def _messages(kind: Kind, hits: Sequence[Hit], reported: set[str]) -> list[Message]:
    """The first few hits of a kind that each bring a new cause."""
    messages: list[Message] = []
    rows = set()
    for hit in hits:
        if hit.signature.kind != kind or hit.row in rows:
            continue
        rows.add(hit.row)
        candidates = _candidates(hit, hits)
        if candidates[0].id not in reported and len(messages) < _MAX_MESSAGES[kind]:
            code = hit.code or next((h.code for h in hits if h.row == hit.row and h.code), None)
            new = tuple(each for each in candidates if each.id not in reported)
            messages.append(Message(hit._replace(code=code), new))
            reported.update(candidate.id for candidate in candidates)
    return messages


def _note(hit: Hit, reported: set[str]) -> Message:
    first, *others = hit.signature.causes
    return Message(hit, tuple(Candidate(id) for id in (first, *(id for id in others if id not in reported))))


def rank(hits: Sequence[Hit]) -> list[Message]:
    """The failures of the strongest kind that the log has, then its warnings, then what is harmless."""
    reported: set[str] = set()
    failures = next(filter(None, (_messages(kind, hits, reported) for kind in _FAILURES)), [])
    harmless = {hit.signature: hit for hit in reversed(hits) if hit.signature.kind == "harmless"}
    warnings = _messages("warning", hits, reported)
    notes = [_note(hit, reported) for hit in hits if hit in harmless.values()]
    return [*failures, *warnings, *notes]
