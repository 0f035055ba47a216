"""`gpudoctor tune`."""

import sys
from pathlib import Path
from typing import Any

import click

from gpudoctor.cli import model_flags, options
from gpudoctor.cli.stdout import stdout_to_stderr
from gpudoctor.report.progress import Progress


@click.command("tune")
@click.argument("model", type=options.FILE)
@model_flags.batch_option
@model_flags.session_options
@model_flags.device_option
@click.option(
    "--budget",
    type=options.DURATION,
    default=60.0,
    metavar="SECONDS",
    help="How long the search may take. Default: 60.",
)
@click.option(
    "--tolerance",
    type=model_flags.ERROR,
    metavar="1e-3",
    help="The relative error allowed against the CPU provider. Default: 1e-3 for an fp32 model.",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default=".",
    metavar="DIR",
    help="Where MODEL_session.json and MODEL_session.py go. Default: here.",
)
@options.format_option
def command(model: Path, budget: float, out: Path, format: str, **flags: Any) -> None:
    """Find the fastest options that give a model's right outputs, and write a module that uses them.

    Exits 1 if the model does not run on the GPU, or not within the tolerance.

    \b
    Examples:
      gpudoctor tune resnet50.onnx --batch 32
      gpudoctor tune encoder.onnx --shape sequence_length=256 --out src/
    """
    from gpudoctor.commands.tune import tune_model
    from gpudoctor.report import models

    with stdout_to_stderr(), Progress() as bar:
        report = tune_model(model, model_flags.choices_from(flags), budget, out, bar.update)
    model_flags.show(report, format, models.render_tune, flags["python"])
    sys.exit(report.exit_code)
