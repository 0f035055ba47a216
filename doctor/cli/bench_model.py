"""The part of `gpudoctor bench` that runs an ONNX model."""

from pathlib import Path
from typing import Any

import click

from gpudoctor.cli import model_flags, options
from gpudoctor.core.errors import InputError
from gpudoctor.core.files import write_whole
from gpudoctor.core.stored import to_json
from gpudoctor.report.progress import Progress

_DEFAULT_SECONDS = 2.0
_STAGES = 6

model_options = options.together(
    click.option("--onnx", is_flag=True, help="Test ONNX Runtime with a built-in model."),
    model_flags.batch_option,
    model_flags.session_options,
    click.option(
        "--max-error",
        type=model_flags.ERROR,
        metavar="1e-3",
        help="The relative error allowed against the CPU provider. Default: 1e-3 for an fp32 model.",
    ),
)


def wanted(model: Path | None, flags: dict[str, Any]) -> bool:
    """Whether a model is to be run. `flags` are those of `model_options`."""
    if model and flags["onnx"]:
        raise InputError("--onnx runs the built-in model; give either that or MODEL")
    given = [name for name, value in flags.items() if value and name != "python"]
    if given and not (model or flags["onnx"]):
        raise InputError(f"--{given[0].replace('_', '-')} needs MODEL.onnx or --onnx")
    return bool(model or flags["onnx"])


def run(
    model: Path | None,
    *,
    device: int,
    format: str,
    save: Path | None,
    baseline: Path | None,
    tolerance: float,
    duration: float | None,
    **flags: Any,
) -> int:
    """Prints the result and returns the exit code. `tolerance` is how much slower than `baseline` may be."""
    from gpudoctor.commands.model_causes import findings_for
    from gpudoctor.commands.model_reports import ModelReport
    from gpudoctor.models import baseline as baselines
    from gpudoctor.models.bench import measure
    from gpudoctor.models.job import prepared
    from gpudoctor.report import models

    del flags["onnx"]
    flags |= {"tolerance": flags.pop("max_error"), "device": device}
    with prepared(model, model_flags.choices_from(flags)) as job, Progress() as bar:
        before = baselines.load_baseline(baseline, job.plan.shapes) if baseline else None
        done = iter(range(1, _STAGES))
        result, config = measure(
            job, duration or _DEFAULT_SECONDS, lambda stage: bar.update(next(done, _STAGES) / _STAGES, stage)
        )
        findings = (
            *findings_for(result, config, job.python),
            *baselines.regressions(result, before, tolerance),
        )
    exit_code = int(any(each.status == "fail" for each in findings))
    report = ModelReport(
        exit_code=exit_code, findings=findings, run=result, config=config, baseline_ms=before
    )
    model_flags.show(report, format, models.render_bench, flags["python"])
    if save and not result.failure:
        write_whole(save, (to_json(report) + "\n").encode())
    return exit_code
