"""GitHub Actions' workflow commands: an annotation for each finding."""

from gpudoctor.core.wording import printable
from gpudoctor.report.formats import Page
from gpudoctor.report.text import plain_lines, verdict

_LEVELS = {"fail": "error", "warn": "warning", "note": "notice"}


def _escaped(text: str, also: str = "") -> str:
    return "".join(f"%{ord(char):02X}" if char in f"%\r\n{also}" else char for char in text)


def _command(level: str, lines: list[str], **properties: object) -> str:
    written = ",".join(
        f"{name}={_escaped(printable(str(value)), ':,')}" for name, value in properties.items()
    )
    message = "\n".join(map(printable, lines))
    return f"::{level} {written}::{_escaped(message)}"


def render(page: Page) -> str:
    lines = []
    for each in page.report.findings:
        place = (
            {"file": page.path_from_here(each.location.path), "line": each.location.line}
            if each.location
            else {}
        )
        text = [each.summary, *plain_lines(each, page.arguments)]
        lines.append(_command(_LEVELS[each.status], text, **place, title=each.id))
    for result in page.report.checks:
        if result.status == "error":
            lines.append(_command("error", [result.reason or ""], title=result.id))
    return "\n".join((*lines, verdict(page.report)))
