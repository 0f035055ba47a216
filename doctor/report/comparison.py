"""A comparison of machines, for a terminal."""

from collections.abc import Iterator

from gpudoctor.commands.fleet.compare import Change, Comparison, Group
from gpudoctor.core.path_lists import split_list
from gpudoctor.core.wording import listed, plural, some_of
from gpudoctor.report.terminal import Terminal
from gpudoctor.report.text import finding_lines

_MOST_GROUPS, _MOST_CHANGES, _MOST_FINDINGS = 20, 15, 30


def _worded(change: Change) -> str:
    if change.name.endswith("PATH") and change.before and change.after:
        before, after = (split_list(change.name, value, ":") for value in (change.before, change.after))
        moves = [f"gains {entry}" for entry in after if entry not in before]
        moves += [f"loses {entry}" for entry in before if entry not in after]
        if moves:
            return f"{change.name} {listed(moves)}"
    return f"{change.name}: {change.before or '(none)'} → {change.after or '(none)'}"


def _group_lines(group: Group, usual: Group, terminal: Terminal) -> Iterator[str]:
    yield ""
    yield terminal.line("", f"{some_of(group.machines)}:")
    for change in group.changes[:_MOST_CHANGES]:
        label = "suspect" if change.suspect else "changed"
        yield terminal.line(f"    {label}  ", _worded(change), "warn" if change.suspect else "label")
    if len(group.changes) > _MOST_CHANGES:
        yield f"    and {len(group.changes) - _MOST_CHANGES} lesser changes; --format json has all"
    new = [id for id in group.findings if id not in usual.findings] + ["machine-slow"] * group.slow
    gone = [id for id in usual.findings if id not in group.findings]
    for label, ids in (("new", new), ("gone", gone)):
        if ids:
            yield terminal.line(f"    {label:<9}", ", ".join(ids), "label")


def render(comparison: Comparison, terminal: Terminal) -> str:
    lines = []
    if comparison.groups:
        usual, *odd = comparison.groups
        count = sum(len(group.machines) for group in comparison.groups)
        lead = (
            f"Compared with {some_of(usual.machines)}"
            if odd
            else f"No difference that matters in {plural(count, 'machine')}"
        )
        lines.append(terminal.line("", lead))
        lines += [line for group in odd[:_MOST_GROUPS] for line in _group_lines(group, usual, terminal)]
        if len(odd) > _MOST_GROUPS:
            lines += ["", f"and {len(odd) - _MOST_GROUPS} more groups; --format json has all"]
    findings = [each for each in comparison.findings if each.id != "machine-differs"]
    lines += finding_lines(findings[:_MOST_FINDINGS], terminal)
    lines += [
        terminal.line(f"{terminal.mark('error')} ", text, "error")
        for text in comparison.errors[:_MOST_FINDINGS]
    ]
    word = {0: "OK", 1: "FAILED"}.get(comparison.exit_code, "INCOMPLETE")
    failures = sum(each.status == "fail" for each in comparison.findings)
    return "\n".join(
        [*lines, "", f"{word}: {plural(failures, 'failure')}, {plural(len(comparison.odd), 'odd machine')}"]
    )
