"""A comparison of machines, for a terminal."""

from collections.abc import Iterator

from gpudoctor.commands.fleet.compare import Change, Comparison, Group
from gpudoctor.core.path_lists import split_list
from gpudoctor.core.wording import listed, plural, some_of
from gpudoctor.report.terminal import Terminal
from gpudoctor.report.text import finding_lines

_MAX_GROUPS, _MAX_CHANGES, _MAX_FINDINGS = 20, 15, 30


def _describe(change: Change) -> str:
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
    for change in group.changes[:_MAX_CHANGES]:
        label = "suspect" if change.suspect else "changed"
        yield terminal.line(f"    {label}  ", _describe(change), "warn" if change.suspect else "label")
    if len(group.changes) > _MAX_CHANGES:
        yield f"    and {len(group.changes) - _MAX_CHANGES} less important changes; --format json has all"
    new = [id for id in group.findings if id not in usual.findings]
    if group.slow:
        new.append("machine-slow")
    gone = [id for id in usual.findings if id not in group.findings]
    for label, ids in (("new", new), ("gone", gone)):
        if ids:
            yield terminal.line(f"    {label:<9}", ", ".join(ids), "label")


def render(comparison: Comparison, terminal: Terminal) -> str:
    lines = []
    if comparison.groups:
        usual, *odd = comparison.groups
        count = sum(len(group.machines) for group in comparison.groups)
        same = f"No difference that matters in {plural(count, 'machine')}"
        lines.append(terminal.line("", f"Compared with {some_of(usual.machines)}" if odd else same))
        lines += [line for group in odd[:_MAX_GROUPS] for line in _group_lines(group, usual, terminal)]
        if len(odd) > _MAX_GROUPS:
            lines += ["", f"and {len(odd) - _MAX_GROUPS} more groups; --format json has all"]
    findings = [each for each in comparison.findings if each.id != "machine-differs"]
    lines += finding_lines(findings[:_MAX_FINDINGS], terminal)
    mark = terminal.mark("error")
    lines += [terminal.line(f"{mark} ", text, "error") for text in comparison.errors[:_MAX_FINDINGS]]
    word = {0: "OK", 1: "FAILED"}.get(comparison.exit_code, "INCOMPLETE")
    failures = sum(each.status == "fail" for each in comparison.findings)
    verdict = f"{word}: {plural(failures, 'failure')}, {plural(len(comparison.odd), 'odd machine')}"
    return "\n".join([*lines, "", verdict])
