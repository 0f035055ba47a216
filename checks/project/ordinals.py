"""Checks the GPU ids and counts in a project's files against the available GPUs."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from gpudoctor.checks.project.sites import by_line
from gpudoctor.core.findings import Edit, Finding, Fix, finding
from gpudoctor.core.wording import listed, plural
from gpudoctor.facts.flow import Flow, LateVisibleDevices
from gpudoctor.facts.guards import GuardContext
from gpudoctor.facts.project import Project
from gpudoctor.facts.sites import GpuChoice
from gpudoctor.facts.target import Target

OUT_OF_RANGE = "device-index-out-of-range"


class Reduction(NamedTuple):
    """A GPU choice that exceeds `limit`, and the valid numbers to use instead."""

    choice: GpuChoice
    limit: int
    numbers: tuple[int, ...]

    @property
    def size(self) -> int:
        return self.numbers[0] if self.choice.kind == "count" else len(self.numbers)

    @property
    def edit(self) -> Edit:
        separator = re.search(rb"(?<=\d)\D+", self.choice.at.raw)
        written = (str(number).encode() for number in self.numbers)
        edit = self.choice.at.replaced((separator[0] if separator else b"").join(written))
        if not self.choice.in_tuple or len(self.numbers) > 1:
            return edit
        quote = re.sub(rb"[^\"']", b"", self.choice.at.raw)[:1]
        return replace(edit, end=edit.end + len(quote), replacement=b"%d%s," % (self.numbers[0], quote))


def _limit(choice: GpuChoice, target: Target) -> int | None:
    if choice.sets_visible:
        return target.installed
    if choice.within:
        return min(choice.within.size, target.installed or choice.within.size)
    return target.visible


def _within(choice: GpuChoice, limit: int) -> tuple[int, ...]:
    if choice.kind == "count":
        return (min(choice.numbers[0], limit),)
    if len(choice.numbers) == 1:
        return (choice.numbers[0] % limit,)
    spare = (number for number in range(limit) if number not in choice.numbers)
    moved = (number if number < limit else next(spare, None) for number in choice.numbers)
    return tuple(number for number in moved if number is not None)


def reductions(project: Project, target: Target) -> dict[GpuChoice, Reduction]:
    found = {}
    for choice in project.all(GpuChoice):
        limit = _limit(choice, target)
        if limit and (numbers := _within(choice, limit)) != choice.numbers:
            is_reached = GuardContext("gpus", {"gpus": (limit,)}).can_reach(choice.guard)
            if is_reached and not project.ignores(OUT_OF_RANGE, choice.at.location):
                found[choice] = Reduction(choice, limit, numbers)
    return found


def moved_in_range(late: LateVisibleDevices, too_high: list[Reduction]) -> tuple[Edit, ...]:
    """The combined edits for a CUDA_VISIBLE_DEVICES that is both set too late and out of range."""
    if not late.edits:
        return ()
    for reduction in too_high:
        (added, removed), at = late.edits, reduction.choice.at
        if at.path == removed.path and removed.start <= at.start < removed.end:
            text = added.replacement.replace(at.raw, reduction.edit.replacement)
            return replace(added, replacement=text), removed
    return ()


def _describe_request(reduction: Reduction) -> str:
    choice = reduction.choice
    if choice.kind == "count":
        return f"{choice.setting} asks for {choice.size} GPUs"
    missing = [number for number in choice.numbers if number >= reduction.limit]
    return f"{choice.setting} names {'GPUs' if len(missing) > 1 else 'GPU'} {listed(missing)}"


def _breaks(reduction: Reduction) -> bool:
    """The driver ignores CUDA_VISIBLE_DEVICES from the first missing id on, and keeps the earlier ids."""
    is_list = reduction.choice.sets_visible and not reduction.choice.from_loop
    return reduction.choice.numbers[0] >= reduction.limit if is_list else reduction.choice.certain


def ordinal_findings(project: Project, target: Target, flow: Flow | None) -> Iterator[Finding]:
    found = reductions(project, target)
    set_too_late = flow.all(LateVisibleDevices) if flow else []
    for choices in by_line(found):
        line = [found[choice] for choice in choices]
        first = next(filter(_breaks, line), line[0])
        has = "the machine has" if first.choice.sets_visible else "the job sees"
        evidence = [
            ("set to", first.choice.at.text),
            ("valid", f"ids 0 to {first.limit - 1}" if first.limit > 1 else "id 0 alone"),
        ]
        if within := first.choice.within:
            evidence.append(
                ("numbered", f"from 0 again, by {within.setting}={within.at.text} on line {within.at.line}")
            )
        changes = (
            f"{','.join(map(str, reduction.numbers))} for {reduction.choice.setting}" for reduction in line
        )
        flags = [reduction.choice.multi_gpu_flag for reduction in line if reduction.size == 1]
        edits = (*(reduction.edit for reduction in line), *(flag.replaced(b"") for flag in flags if flag))
        for late in set_too_late:
            edits = moved_in_range(late, line) or edits
        fix = Fix(f"Use {listed(dict.fromkeys(changes))}", "unsafe", edits=edits)
        if any(
            reduction.choice.from_loop for reduction in line
        ):  # A shorter loop would drop some of the jobs.
            fix = Fix(f"Keep the loop, and give each job its id modulo {first.limit} as the GPU")
        yield finding(
            "fail" if _breaks(first) else "warn",
            f"{_describe_request(first)}, but {has} {plural(first.limit, 'GPU')}",
            evidence=evidence,
            fixes=[fix],
            location=first.choice.at.location,
        )
