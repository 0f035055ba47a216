"""Turns a log's messages into findings, letting the checks confirm or rule out each candidate."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpudoctor.core.fact import Readings
from gpudoctor.core.findings import SEVERITY, Evidence, Finding, Fix, Status
from gpudoctor.core.report import CheckResult, Report, errors_among, exit_code
from gpudoctor.core.settings import Purpose, Settings
from gpudoctor.engine import examination, registry
from gpudoctor.logs.catalog import Catalog, Cause, Kind
from gpudoctor.logs.model import VERDICT_WORDS, LogFinding, LogReport, Verdict
from gpudoctor.logs.rank import Candidate, Message

UNEXPLAINED = "cause-not-found"
_GUESSED = "This is a guess: the message is not a known one, and only its subject was recognised."
_MOST_SEVERE: dict[Kind, Status] = {"warning": "warn", "guess": "warn", "harmless": "note"}


def examine(messages: Sequence[Message], settings: Settings, stored: Readings | None) -> Report | None:
    """Runs the candidates' own checks, if any has one, and no others."""
    known = registry.load().checks
    checks = [known[each.id] for message in messages for each in message.candidates if each.id in known]
    if not checks:
        return None
    purpose: Purpose = "build" if all("build" in check.scope for check in checks) else "all"
    chosen = replace(settings, purpose=purpose, select=tuple(check.id for check in checks), ignore=())
    return examination.examine(chosen, stored, is_gate=False)[0]


def _found(id: str, report: Report | None) -> Finding | None:
    """The check's finding, if it confirms the cause."""
    found = [each for each in report.findings if each.id == id] if report else []
    most_severe = max(found, key=lambda each: SEVERITY[each.status], default=None)
    # A build check only notes what no known project needs. The log shows that this one does.
    if most_severe and (most_severe.status != "note" or "run" not in registry.load().checks[id].scope):
        return most_severe
    return None


def _verdict(id: str, cause: Cause, report: Report | None, rival: bool) -> tuple[Verdict, str]:
    """The verdict, and the reason for it where a check was tried."""
    result = next((each for each in report.checks if each.id == id), None) if report else None
    if result is None:
        return "open", ""
    if _found(id, report):
        return "confirmed", "its check finds it on this machine"
    if result.status in ("skip", "error"):
        return "open", f"its check could not run: {result.reason}"
    if result.status == "pass" and cause.ruled_out_by == "pass":
        return "ruled-out", "its check passes on this machine"
    if result.status == "pass" and cause.ruled_out_by == "pass-and-rival" and rival:
        return "ruled-out", "its check passes on this machine, and another cause is confirmed"
    return "open", "its check does not find it here, but cannot see every case"


def _finding(
    message: Message, candidate: Candidate, cause: Cause, report: Report | None, rival: bool
) -> LogFinding:
    hit = message.hit
    verdict, reason = _verdict(candidate.id, cause, report, rival)
    found = _found(candidate.id, report)
    status = min(cause.status, _MOST_SEVERE.get(hit.signature.kind, "fail"), key=SEVERITY.__getitem__)
    seen = found.evidence if found else ()
    evidence = [
        (f"line {hit.line}", hit.text),
        ("code", str(hit.code or "")),
        *candidate.reasons,
        *((each.label, each.text) for each in seen),
        ("why", "" if found else cause.why),
        ("note", _GUESSED if hit.signature.kind == "guess" else hit.signature.note),
        ("verdict", reason and f"{VERDICT_WORDS[verdict]}: {reason}"),
    ]
    advice = (Fix(cause.fix),) if cause.fix and verdict != "ruled-out" else ()
    return LogFinding(
        id=candidate.id,
        status="note" if verdict == "ruled-out" or (rival and not found) else status,
        summary=found.summary if found else cause.title,
        evidence=tuple(Evidence(label, text) for label, text in evidence if text),
        fixes=(found.fixes if found else ()) or advice,
        location=found.location if found else None,
        verdict=verdict,
        line=hit.line,
    )


def _findings(message: Message, catalog: Catalog, report: Report | None) -> Iterator[LogFinding]:
    # The checks' own order puts the deepest and most severe fault first.
    order = [each.id for each in report.findings] if report else []
    confirmed = sorted(
        (each for each in message.candidates if _found(each.id, report)),
        key=lambda each: order.index(each.id),
    )
    findings = [
        _finding(message, each, catalog.causes[each.id], report, bool(confirmed))
        for each in dict.fromkeys((*confirmed, *message.candidates))
    ]
    # If the likeliest cause is no failure, the others cannot make one. A mere symptom needs the next too.
    doubtful = message.hit.signature.kind == "symptom" and not confirmed
    if any(each.status == "warn" for each in findings[: 2 if doubtful else 1]):
        findings = [replace(each, status="warn") if each.status == "fail" else each for each in findings]
    if (
        all(each.verdict == "ruled-out" for each in findings)
        and message.hit.signature.kind not in _MOST_SEVERE
    ):
        yield _finding(message, Candidate(UNEXPLAINED), catalog.causes[UNEXPLAINED], None, False)
    yield from sorted(findings, key=lambda each: list(VERDICT_WORDS).index(each.verdict))


def decide(messages: Sequence[Message], catalog: Catalog, report: Report | None) -> LogReport:
    """The diagnosis, given what `examine` found, or None for the log alone."""
    findings = tuple(each for message in messages for each in _findings(message, catalog, report))
    checks = list(report.checks if report else ())
    checks += [CheckResult(path, "signatures", "error", reason) for path, reason in catalog.broken.items()]
    code = exit_code(findings, errors=errors_among(checks))
    return LogReport(exit_code=code, recognised=bool(findings), findings=findings, checks=tuple(checks))
