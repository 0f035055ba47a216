"""Wording shared by the checks that point into source files."""

from collections.abc import Iterable, Iterator

from gpudoctor.core.findings import Edit, Finding, Fix, Grade
from gpudoctor.facts.project import Span

_MAX_QUOTE = 70


def quoted(span: Span) -> str:
    """`path:line  the code`."""
    text = span.text if len(span.text) <= _MAX_QUOTE else f"{span.text[: _MAX_QUOTE - 3]}..."
    return f"{span.path}:{span.line}  {text}"


def patch(summary: str, edits: Iterable[Edit], grade: Grade = "unsafe") -> Fix:
    """A patch, or the same words as advice where there are no edits."""
    edits = tuple(edits)
    return Fix(summary, grade if edits else "manual", edits=edits)


def once(findings: Iterable[Finding]) -> Iterator[Finding]:
    """Drops duplicates, which arise when several code paths reach the same location."""
    seen = set()
    for each in findings:
        if (each.location, each.summary) not in seen:
            seen.add((each.location, each.summary))
            yield each
