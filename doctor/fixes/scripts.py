"""Renders the machine's fixes as scripts: `env.sh` for variables, and `fix.sh` for commands."""

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from gpudoctor.core.findings import Command, EnvChange, Finding, Fix
from gpudoctor.fixes.render import render

Shell = Literal["sh", "fish", "powershell"]

SUFFIXES: dict[Shell, str] = {"sh": "sh", "fish": "fish", "powershell": "ps1"}


class Step(NamedTuple):
    """One finding's fix, without what an earlier step already does."""

    finding: Finding
    fix: Fix
    env: tuple[EnvChange, ...] = ()
    commands: tuple[Command, ...] = ()


def env_steps(findings: Iterable[Finding]) -> list[Step]:
    """Each finding's best change to the environment. Where two set one variable, the more severe wins."""
    steps: list[Step] = []
    done: set[EnvChange] = set()
    assigned: set[str] = set()
    for finding in findings:
        fix = next((fix for fix in finding.fixes if fix.env and fix.grade != "manual"), None)
        if fix is None:
            continue
        changes = tuple(
            change
            for change in dict.fromkeys(fix.env)
            if change not in done and not (change.action in ("set", "unset") and change.name in assigned)
        )
        done.update(changes)
        assigned.update(change.name for change in changes if change.action in ("set", "unset"))
        if changes:
            steps.append(Step(finding, fix, env=changes))
    return steps


def command_steps(findings: Iterable[Finding]) -> list[Step]:
    """Each finding's best fix that needs a command or a manual step.

    It is only offered in comments if the finding is a note, or has a better automatic fix.
    """
    steps: list[Step] = []
    done: set[tuple[Command, ...]] = set()
    for finding in findings:
        fix = next((fix for fix in finding.fixes if fix.commands), None)
        if fix and fix.commands not in done:
            done.add(fix.commands)
            earlier = finding.fixes[: finding.fixes.index(fix)]
            optional = finding.status == "note" or any(each.grade != "manual" for each in earlier)
            grade = "manual" if optional else fix.grade
            steps.append(Step(finding, Fix(fix.summary, grade), (), fix.commands))
        elif not fix and finding.fixes and finding.fixes[0].grade == "manual" and not finding.location:
            steps.append(Step(finding, finding.fixes[0]))
    return steps


def env_script(findings: Sequence[Finding], shell: Shell = "sh") -> str:
    steps = env_steps(findings)
    edits_lists = any(change.action in ("prepend", "remove") for step in steps for change in step.env)
    return render(f"env.{SUFFIXES[shell]}.j2", steps=steps, edits_lists=edits_lists)


def script_files(findings: Sequence[Finding], shell: Shell = "sh") -> dict[str, str]:
    """The scripts by file name: `env.sh`, `fix.sh`, and the environment for another `shell`."""
    steps = command_steps(findings)
    automatic = [step for step in steps if step.fix.grade != "manual"]
    needs_root = any(command.root for step in automatic for command in step.commands)
    return {
        "env.sh": env_script(findings),
        f"env.{SUFFIXES[shell]}": env_script(findings, shell),
        "fix.sh": render("fix.sh.j2", steps=steps, needs_root=needs_root),
    }
