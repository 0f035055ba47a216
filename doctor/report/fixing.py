"""The result of `gpudoctor fix`, for a terminal."""

from collections.abc import Iterator, Sequence

import click

from gpudoctor.commands.fix import EditResult, FixReport
from gpudoctor.core.findings import Finding
from gpudoctor.core.wording import plural, printable
from gpudoctor.report.terminal import Terminal
from gpudoctor.report.text import finding_lines

_COLOURS = {"+": "green", "-": "red", "@": "cyan"}
_INTERRUPTED = {
    "found": "An earlier run was interrupted. The next --apply or --undo first finishes it or rolls it back.",
    "settled": "An earlier run was interrupted. It has now been finished or rolled back, for all its files.",
}
_HEADINGS = {
    "taken": "Edits:",
    "overlaps": "Left for the next run, since these overlap another edit:",
    "needs-unsafe": "Only with --unsafe, since these change what the program does:",
}


def _diff_lines(diff: str, terminal: Terminal) -> Iterator[str]:
    """For reading: line ends are left out, and control characters and stray bytes are escaped."""
    for line in diff.encode(errors="surrogateescape").decode(errors="backslashreplace").split("\n")[:-1]:
        shown = "\t".join(map(printable, line.removesuffix("\r").split("\t")))
        yield click.style(shown, fg=_COLOURS[line[0]]) if terminal.colour and line[0] in _COLOURS else shown


def _edit_line(edit: EditResult, terminal: Terminal) -> str:
    place = f"{edit.location.path}:{edit.location.line}  " if edit.location else ""
    return terminal.line(f"  {place}", f"{edit.summary} ({edit.id})", "label", hang=6)


def _other_findings(report: FixReport) -> list[Finding]:
    """The findings that no edit fixes, directly or through their cause. Leaves out notes with no action."""
    edited = {(each.id, each.location) for each in report.edits}
    rest = [each for each in report.findings if (each.id, each.location) not in edited]
    rest = [each for each in rest if each.fixes or each.status != "note" or each.location]
    roots = {each.id for each in rest if each.caused_by is None}
    return [each for each in rest if each.caused_by in (None, *roots)]


def _verdict(report: FixReport, others: bool) -> str:
    files = plural(len(report.files), "file")
    if report.action == "undo":
        return f"Restored {files}." if report.files or not report.interrupted else "Nothing else was undone."
    if report.files and report.action == "apply":
        return f"Changed {files}; fix --undo restores the exact bytes."
    if report.files:
        return f"Nothing was changed; --apply edits {files}."
    if not (others or report.edits or report.errors):
        return "Nothing to fix."
    if report.written or not others:
        return "Nothing was changed."
    return "Nothing was changed; --out DIR writes the scripts."


def render(report: FixReport, terminal: Terminal, arguments: Sequence[str] = ()) -> str:
    others = _other_findings(report)
    paragraphs = [[terminal.line("", _INTERRUPTED[report.interrupted])] if report.interrupted else []]
    paragraphs.append(list(_diff_lines(report.diff, terminal)))
    for verdict, heading in _HEADINGS.items():
        lines = [_edit_line(each, terminal) for each in report.edits if each.verdict == verdict]
        paragraphs.append([heading, *lines] if lines else [])
    # Indented, so that a pipe into `git apply` cannot take it for part of the patch.
    paragraphs.append([f"    {line}" for line in _diff_lines(report.unsafe_diff, terminal)])
    paragraphs.append(list(finding_lines(others, terminal, arguments))[1:])
    mark = terminal.mark("error")
    errors = [terminal.line(f"{mark} {each.id}   ", each.reason or "", "error") for each in report.errors]
    paragraphs.append(errors)
    paragraphs.append([terminal.line("wrote ", path, "label", wrap=False) for path in report.written])
    paragraphs.append([terminal.line("", _verdict(report, bool(others)))])
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)
