"""The result of `gpudoctor fix`, for a terminal."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import click

from gpudoctor.commands.fix import EditResult, FixReport
from gpudoctor.core.findings import Finding
from gpudoctor.core.wording import plural, printable, some_of
from gpudoctor.report.terminal import Terminal
from gpudoctor.report.text import finding_lines

Item = TypeVar("Item", EditResult, Finding)

_LONG_DIFF = 200
_FINDINGS_OF_A_KIND = 3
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


def _by_id(items: Iterable[Item]) -> dict[str, list[Item]]:
    groups: dict[str, list[Item]] = {}
    for each in items:
        groups.setdefault(each.id, []).append(each)
    return groups


def _kinds(edits: Sequence[EditResult], terminal: Terminal) -> Iterator[str]:
    for id, group in _by_id(edits).items():
        files = {each.location.path for each in group if each.location}
        yield terminal.line(
            f"  {id}  ", f"{plural(len(group), 'edit')} in {plural(len(files), 'file')}", "label"
        )
        kinds = Counter(each.summary for each in group).most_common()
        for summary, count in kinds[:_FINDINGS_OF_A_KIND]:
            yield terminal.line(f"  {count:>6}  ", summary, "label")
        if others := sum(count for _, count in kinds[_FINDINGS_OF_A_KIND:]):
            yield terminal.line(f"  {others:>6}  ", "others", "label")


def _remaining(report: FixReport, terminal: Terminal) -> Iterator[str]:
    count = len(report.remaining)
    if report.action == "undo" or not (count or report.edits):
        return
    verb = (
        "would remain" if report.action == "show" and report.files else "remains" if count <= 1 else "remain"
    )
    yield terminal.line("", f"{plural(count, 'failure')} {verb}:" if count else f"No failure {verb}.")
    for id, group in _by_id(report.remaining).items():
        places = (
            f"{each.location.path}:{each.location.line}" if each.location else "this machine"
            for each in group
        )
        yield terminal.line(f"  {id}  ", some_of(list(dict.fromkeys(places))), "label", hang=6)


def render(report: FixReport, terminal: Terminal, arguments: Sequence[str] = (), whole: bool = False) -> str:
    """A long diff gives way to a summary by kind, unless it is wanted `whole`."""
    others = _other_findings(report)
    is_long = not whole and (report.diff + report.unsafe_diff).count("\n") > _LONG_DIFF
    paragraphs = [[terminal.line("", _INTERRUPTED[report.interrupted])] if report.interrupted else []]
    paragraphs.append([] if is_long else list(_diff_lines(report.diff, terminal)))
    for verdict, heading in _HEADINGS.items():
        edits = [each for each in report.edits if each.verdict == verdict]
        lines = _kinds(edits, terminal) if is_long else (_edit_line(each, terminal) for each in edits)
        paragraphs.append([heading, *lines] if edits else [])
    if is_long:
        others = [each for group in _by_id(others).values() for each in group[:_FINDINGS_OF_A_KIND]]
        if report.action == "show":
            paragraphs.append([terminal.line("", "This is a summary; --diff prints every edit and finding.")])
    else:  # Indented, so that a pipe into `git apply` cannot take it for part of the patch.
        paragraphs.append([f"    {line}" for line in _diff_lines(report.unsafe_diff, terminal)])
    paragraphs.append(list(finding_lines(others, terminal, arguments))[1:])
    mark = terminal.mark("error")
    errors = [terminal.line(f"{mark} {each.id}   ", each.reason or "", "error") for each in report.errors]
    paragraphs.append(errors)
    paragraphs.append([terminal.line("wrote ", path, "label", wrap=False) for path in report.written])
    paragraphs.append([terminal.line("", _verdict(report, bool(others))), *_remaining(report, terminal)])
    return "\n\n".join("\n".join(lines) for lines in paragraphs if lines)
