"""Works out a project's batch sizes for fewer GPUs, or for a GPU with less memory."""

import posixpath
from collections.abc import Iterator
from math import isqrt

from gpudoctor.checks.project.ordinals import Reduction, reductions
from gpudoctor.core.findings import Edit, Finding, Fix, warn
from gpudoctor.core.wording import plural, upper_first
from gpudoctor.facts.project import Project, Span
from gpudoctor.facts.sites import BatchSize, GpuChoice, SolverSteps
from gpudoctor.facts.target import Target


def _largest_divisor(whole: int, most: int, multiple_of: int) -> int:
    small = [each for each in range(1, isqrt(whole) + 1) if whole % each == 0]
    divisors = {*small, *(whole // each for each in small)}
    fitting = [each for each in divisors if each <= most] or [1]
    return max([each for each in fitting if each % multiple_of == 0] or fitting)


def _steps(project: Project, batch: BatchSize) -> Span | None:
    """The gradient accumulation setting: next to the batch size, or in a Caffe net's only solver."""
    folder, name = posixpath.split(batch.at.path)
    solvers = [
        each.at
        for each in project.all(SolverSteps)
        if posixpath.basename(each.net) == name
        and (posixpath.dirname(each.at.path) == folder or each.net.endswith(batch.at.path))
    ]
    return batch.steps or (solvers[0] if len(solvers) == 1 else None)


def _gpus(batch: BatchSize, choices: list[GpuChoice]) -> GpuChoice | None:
    """The choice of GPUs that a batch is trained on: on its line, else the last before it, else the next."""
    lists = [each for each in choices if each.size > 1 or "gpus" in each.setting.lower()]
    before = [each for each in lists if each.at.line <= batch.at.line]
    return before[-1] if before else next(iter(lists), None)


def _paired(project: Project) -> Iterator[tuple[BatchSize, GpuChoice | None]]:
    by_file: dict[str, list[GpuChoice]] = {}
    for choice in project.all(GpuChoice):
        if not choice.from_loop:  # Each of a loop's jobs has one GPU, and its own batch.
            by_file.setdefault(choice.at.path, []).append(choice)
    for batch in project.all(BatchSize):
        # A batch of 1 cannot be lowered. Only its accumulation can make up for lost GPUs.
        if batch.size > 1 or (batch.size and batch.role == "per-gpu" and _steps(project, batch)):
            yield batch, _gpus(batch, by_file.get(batch.at.path, []))


def _resized(project: Project, batch: BatchSize, most: int, gpus: int, reduction: Reduction | None) -> Fix:
    """Lowers the batch size to `most`, and keeps the effective batch if the project accumulates gradients.

    The fix includes the edit to the GPU list, so that a later run does not divide the batch again.
    """
    steps = None if batch.effective else _steps(project, batch)
    counted = int(steps.raw) if steps else 1
    was, now = (reduction.choice.size if reduction else gpus, gpus) if batch.role == "per-gpu" else (1, 1)
    effective = batch.effective or batch.size * was * counted
    size = min(most, batch.size)
    if (batch.effective or steps or batch.is_effective) and effective % now == 0 and size < batch.size:
        size = _largest_divisor(effective // now, size, gpus if batch.role == "total" else 1)
    elif batch.role == "total" and size > gpus:
        size -= size % gpus

    changes: dict[str, Edit] = {}
    if size != batch.size:
        changes[f"set {batch.setting} to {size}"] = batch.at.replaced(str(size))
    if steps and (new_count := max(round(effective / (size * now)), 1)) != counted:
        changes[f"accumulate {new_count} batches"] = steps.replaced(str(counted := new_count))
    result = batch.effective or size * now * counted
    if result == effective:
        outcome = f"the effective batch stays {effective}"
    else:
        unless = "" if steps else " without gradient accumulation"
        outcome = f"the effective batch cannot be kept{unless}: {effective} becomes {result}"
    action = " and ".join(changes) or "add gradient accumulation, or lower the learning rate"
    summary = f"{upper_first(action)}; {outcome}"
    if not changes:
        return Fix(summary)
    if batch.is_effective:
        return Fix(
            f"Set {batch.setting} to {size}, but keep accum_batch_size, which follows it, at {batch.size}"
        )
    return Fix(summary, "unsafe", edits=(*changes.values(), *([reduction.edit] if reduction else [])))


def _for_fewer_gpus(project: Project, batch: BatchSize, reduction: Reduction) -> Finding:
    was, now = reduction.choice.size, reduction.size
    share = max(batch.size * now // was, 1)
    if batch.role == "per-gpu":
        summary = f"On {plural(now, 'GPU')} in place of {was}, the effective batch shrinks"
        fix = _resized(project, batch, batch.size, now, reduction)
    elif batch.role == "total":
        summary = f"The batch of {batch.size} was shared by {was} GPUs, and now lands on {now}"
        fix = _resized(project, batch, share, now, reduction)
    else:
        verb = "is" if now == 1 else "are"
        summary = f"The batch of {batch.size} was set for {was} GPUs, and there {verb} {now}"
        fix = Fix(
            f"If {batch.setting} is the total, set it to {share}; if it is per GPU, accumulate gradients"
        )
    return warn(summary, evidence=[_chosen(reduction)], fixes=[fix], location=batch.at.location)


def _chosen(reduction: Reduction) -> tuple[str, str]:
    return (
        "GPUs",
        f"{reduction.choice.setting} is {reduction.choice.at.text} on line {reduction.choice.at.line}",
    )


def batch_findings(
    project: Project, target: Target, fits: int | None, reason: str = "", only: int | None = None
) -> Iterator[Finding]:
    """`fits` is the batch that one GPU holds, if that is known, and `reason` says how it is known.

    With `only`, batches of any other size are not compared with `fits`.
    """
    found = reductions(project, target)
    for batch, choice in _paired(project):
        reduction = found.get(choice) if choice else None
        reduction = reduction if reduction and reduction.size < reduction.choice.size else None
        gpus = reduction.size if reduction else choice.size if choice else target.visible or 1
        most = fits and fits * (gpus if batch.role == "total" else 1)
        if not fits or not most or only not in (None, batch.size):
            if reduction:
                yield _for_fewer_gpus(project, batch, reduction)
        elif batch.size > most:
            if batch.role == "unknown" and choice and gpus > 1:
                fix = Fix(
                    f"Set {batch.setting} to {fits} if it is per GPU, or {fits * gpus} if it is the total"
                )
            else:
                fix = _resized(project, batch, most, gpus, reduction)
            yield warn(
                f"A batch of {batch.size} is unlikely to fit: each GPU holds about {fits}",
                evidence=[("estimate", reason), *([_chosen(reduction)] if reduction else [])],
                fixes=[fix],
                location=batch.at.location,
            )
        elif reduction and batch.role == "per-gpu":
            yield _for_fewer_gpus(project, batch, reduction)
