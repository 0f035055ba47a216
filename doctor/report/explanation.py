"""What `explain` prints on a terminal."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpudoctor.core.wording import listed
from gpudoctor.logs.model import VERDICT_WORDS, Explanation, LogFinding, LogReport
from gpudoctor.report.terminal import Terminal
from gpudoctor.report.text import finding_lines

_IN_FULL = 3
_NOT_RECOGNISED = (
    "NOT RECOGNISED: no known GPU error is in this log, which does not mean that it has none. "
    "`gpudoctor check` examines the machine itself."
)


def _shortened(findings: tuple[LogFinding, ...]) -> Iterator[LogFinding]:
    """A message is quoted under its first cause alone, and unlikely causes keep only their verdict."""
    shown: Counter[int] = Counter()
    for each in findings:
        shown[each.line] += 1
        if shown[each.line] == 1 or each.id == "harmless-warning" or each.verdict == "confirmed":
            yield each
        elif each.status == "note" or shown[each.line] > _IN_FULL:
            yield replace(each, evidence=tuple(e for e in each.evidence if e.label == "verdict"), fixes=())
        else:
            own = tuple(e for e in each.evidence[1:] if e.label not in ("code", "note"))
            yield replace(each, summary=f"or: {each.summary}", evidence=own)


def _conclusion(report: LogReport) -> str:
    if not report.findings:
        return _NOT_RECOGNISED
    first = report.findings[0]
    if report.exit_code != 1 and first.status == "note":
        return "OK: nothing that was recognised in this log is a failure"
    if report.exit_code != 1:
        command = next((each.text for each in first.evidence if each.label == "to tell"), "")
        ending = f"; to tell, run: {command}" if command else ""
        return f"NO CERTAIN GPU SET-UP FAILURE: line {first.line} points to {first.id}{ending}"
    parts = []
    for verdict, words in VERDICT_WORDS.items():
        if ids := [f.id for f in report.findings if f.line == first.line and f.verdict == verdict]:
            parts.append(f"{listed(ids)} {words}")
    return f"FAILED at line {first.line}: {'; '.join(parts)}"


def render_report(report: LogReport, terminal: Terminal, arguments: Sequence[str] = ()) -> str:
    """`arguments` are those that a suggested `env` or `fix` command must repeat."""
    lines: list[str] = []
    for finding in _shortened(report.findings):
        lines += finding_lines([finding], terminal, arguments)
    for each in report.checks:
        if each.status == "error":
            head = f"{terminal.mark('error')} {each.id}   "
            lines += ["", terminal.line(head, each.reason or "", "error", hang=4)]
    return "\n".join([*lines, "", terminal.line("", _conclusion(report))]).lstrip("\n")


def render_explanation(explanation: Explanation, terminal: Terminal) -> str:
    lines = [terminal.line(f"{explanation.id}   ", explanation.title, "note", hang=4)]
    if explanation.explanation:
        wrap = explanation.kind != "check"  # A docstring is laid out already.
        lines += ["", *(terminal.line("", line, wrap=wrap) for line in explanation.explanation.splitlines())]
    if explanation.kind == "code":
        lines += ["", "Its usual causes, the likeliest first:"]
        lines += finding_lines(explanation.findings, terminal)
    return "\n".join(lines)
