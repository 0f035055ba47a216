"""Checks that a project's batch sizes fit the available GPUs."""

from collections.abc import Iterator

from gpudoctor.checks.project.batches import batch_findings
from gpudoctor.checks.project.sites import RUN
from gpudoctor.core.declare import check
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.findings import Finding
from gpudoctor.core.settings import Settings
from gpudoctor.core.units import GIB, format_size
from gpudoctor.facts.inference import ModelFit
from gpudoctor.facts.project import Project
from gpudoctor.facts.target import Target


def _estimate(known: tuple[int, int], target: Target) -> tuple[int, str]:
    if not target.memory:
        raise Unavailable("--fits needs the size of the GPU's memory, and no GPU is known")
    batch, memory = known
    # A card sold as 8 GiB reports a little less, but users give the advertised size.
    sold_as = max(round(target.memory / GIB) * GIB, target.memory)
    fits = max(batch * sold_as // max(memory, 1), 1)
    scaled = f"about {fits} in this GPU's {format_size(target.memory)}"
    return fits, f"{batch} fits in {format_size(memory)}, so {scaled}"


@check("batch-too-large", topic="project", scope=RUN, caused_by=("gpu-oom-workload",))
def batch_too_large(
    project: Project, target: Target, settings: Settings, model: ModelFit | None
) -> Iterator[Finding]:
    """A batch size was set for more GPUs, or for more memory, than this machine has.

    When a script runs on fewer GPUs than it was written for, each gets more of the batch. The fix
    keeps the load per GPU, and keeps the effective batch through `accum_batch_size`, `iter_size` or
    gradient accumulation where the project has one; it says so where that cannot be done. A batch is
    divided only if it is known to be the total. Otherwise the fix is advice.

    Given a known point, as `--fits 16@8GiB`, batches are scaled to this GPU's memory. That is an estimate:
    the weights take the same room whatever the batch. With `--model`, the batch that was measured to fit
    is used.
    """
    if model and model.largest:
        reason = f"{model.model} was measured to fit {model.largest} in {format_size(model.free_bytes)}"
        return batch_findings(project, target, model.largest, reason, only=model.wanted)
    if settings.fits:
        return batch_findings(project, target, *_estimate(settings.fits, target))
    return batch_findings(project, target, None)
