"""`gpudoctor bench MODEL`: times a model on the GPU, and judges the run."""

from collections.abc import Callable
from pathlib import Path

from gpudoctor.commands.model_causes import findings_for
from gpudoctor.commands.model_reports import ModelReport
from gpudoctor.core.report import exit_code
from gpudoctor.models.baseline import load_baseline
from gpudoctor.models.bench import measure
from gpudoctor.models.job import Choices, prepared

_DEFAULT_SECONDS = 2.0
_STAGES = 6


def benchmark_model(
    model: Path | None,
    choices: Choices,
    seconds: float | None,
    baseline: Path | None,
    slowdown: float,
    show: Callable[[float, str], None],
) -> ModelReport:
    """`slowdown` is the share by which it may be slower than `baseline`."""
    with prepared(model, choices) as job:
        before = load_baseline(baseline, job.plan.shapes) if baseline else None
        done = iter(range(1, _STAGES))
        run, config = measure(
            job, seconds or _DEFAULT_SECONDS, lambda stage: show(next(done, _STAGES) / _STAGES, stage)
        )
        findings = findings_for(run, config, job.python, before, slowdown)
    return ModelReport(
        exit_code=exit_code(findings), findings=tuple(findings), run=run, config=config, baseline_ms=before
    )
