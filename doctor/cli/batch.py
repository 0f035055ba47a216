"""`gpudoctor batch`."""

import os
import re
import shutil
import sys
from pathlib import Path
from typing import Any

import click

from gpudoctor.cli import model_flags, options
from gpudoctor.cli.stdout import stdout_to_stderr
from gpudoctor.core.errors import InputError
from gpudoctor.report.progress import Progress


def _rate_pattern(text: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(text)
    except re.error as error:
        raise InputError(f"{text!r} is not a regular expression: {error}") from None
    if not pattern.groups:
        raise InputError(f"{text!r} needs a group for the number, as in '([0-9.]+) img/s'")
    return pattern


def _model_among(words: tuple[str, ...], flags: dict[str, Any]) -> Path | None:
    """The model that the arguments name, or None if they are a command."""
    from gpudoctor.models.batch import PLACEHOLDER

    if any(PLACEHOLDER in word for word in words):
        if given := [name for name, value in flags.items() if value and name != "device"]:
            raise InputError(f"--{given[0]} is for a model, not for a command")
        return None
    is_program = words[0].endswith((".py", ".sh")) or (os.sep not in words[0] and shutil.which(words[0]))
    if len(words) > 1 or is_program:
        raise InputError(f"put {PLACEHOLDER} in the command, where its batch size goes")
    return Path(words[0])


@click.command("batch")
@click.argument("words", nargs=-1, required=True, metavar="MODEL.onnx | -- COMMAND...")
@click.option(
    "--memory", type=options.SIZE, help="The GPU memory to fit, as in 8GiB. Default: all that is free."
)
@click.option(
    "--margin",
    type=model_flags.number(0, 90, "%"),
    default=3.0,
    metavar="PERCENT",
    help="How much of that memory to leave unused. Default: 3.",
)
@click.option(
    "--hold/--no-hold",
    default=None,
    help="Occupy the rest of the card, so that trials meet a real limit. Default: only without --memory.",
)
@click.option(
    "--min", "least", type=model_flags.COUNT, default=1, metavar="N", help="The smallest batch to try."
)
@click.option(
    "--max", "most", type=model_flags.COUNT, default=1 << 20, metavar="N", help="The largest to try."
)
@click.option(
    "--multiple-of", type=model_flags.COUNT, default=1, metavar="N", help="Try only multiples of N."
)
@click.option(
    "--trials", type=click.IntRange(1, 100), default=8, metavar="N", help="The most trials. Default: 8."
)
@click.option(
    "--trial-seconds",
    type=options.DURATION,
    default=60.0,
    metavar="SECONDS",
    help="A command that still runs after this long fits, and is stopped. Default: 60.",
)
@click.option(
    "--throughput",
    type=options.Parsed("pattern", _rate_pattern),
    metavar="REGEX",
    help="Finds the rate in a command's output, as in '([0-9.]+) img/s'.",
)
@model_flags.session_options
@model_flags.device_option
@options.format_option
def command(words: tuple[str, ...], format: str, **flags: Any) -> None:
    """Find the largest batch that fits the GPU's memory, for an ONNX model or for any program.

    A command is run several times, with {batch} in its arguments replaced. Exits 1 if no batch
    fits, or if a trial fails for another reason than GPU memory.

    \b
    Examples:
      gpudoctor batch resnet50.onnx --memory 8GiB
      gpudoctor batch -- python train.py --batch-size {batch} --steps 5
    """
    from gpudoctor.commands import batch
    from gpudoctor.models.job import prepared
    from gpudoctor.report import models

    request = batch.Request(**{name: flags.pop(name) for name in batch.Request.__struct_fields__})
    if request.most // request.multiple_of * request.multiple_of < request.least:
        raise InputError("--min, --max and --multiple-of leave no batch to try")
    model = _model_among(words, flags)
    with stdout_to_stderr(), Progress() as bar:
        if model is None:
            report = batch.size_command(words, flags["device"] or 0, request, bar.update)
        else:
            with prepared(model, model_flags.choices_from(flags)) as job:
                report = batch.size_model(job, request, bar.update)
    model_flags.show(report, format, models.render_batch, flags["python"])
    sys.exit(report.exit_code)
