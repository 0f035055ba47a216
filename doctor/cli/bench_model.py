"""The part of `gpudoctor bench` that runs an ONNX model."""

from pathlib import Path
from typing import Any

import click

from gpudoctor.cli import model_flags, options
from gpudoctor.cli.stdout import stdout_to_stderr
from gpudoctor.core.errors import InputError
from gpudoctor.core.files import write_whole
from gpudoctor.core.stored import to_json
from gpudoctor.report.progress import Progress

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
    from gpudoctor.commands.model_bench import benchmark_model
    from gpudoctor.report import models

    del flags["onnx"]
    flags |= {"tolerance": flags.pop("max_error"), "device": device}
    with stdout_to_stderr(), Progress() as bar:
        report = benchmark_model(
            model, model_flags.choices_from(flags), duration, baseline, tolerance, bar.update
        )
    model_flags.show(report, format, models.render_bench, flags["python"])
    if save and not report.run.failure:
        write_whole(save, f"{to_json(report)}\n".encode())
    return report.exit_code
