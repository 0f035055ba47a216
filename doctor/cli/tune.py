"""`gpudoctor tune`."""

import os
import re
import sys
import time
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
from msgspec.structs import replace

from gpudoctor.cli import model_flags, options
from gpudoctor.core.errors import InputError
from gpudoctor.core.files import write_whole
from gpudoctor.core.stored import to_json
from gpudoctor.report.progress import Progress

if TYPE_CHECKING:
    from gpudoctor.commands.model_reports import TuneReport
    from gpudoctor.models.job import Job

_BASELINE_SECONDS = 0.1
_HEAD_BYTES = 200


def _destinations(model: Path, folder: Path) -> tuple[Path, Path]:
    """The config's path and the module's. Only files that `tune` wrote may be in their place."""
    from gpudoctor.fixes.tuned_module import MARK
    from gpudoctor.models.config import FORMAT

    stem = re.sub(r"\W", "_", model.stem)
    stem = stem if stem.isidentifier() else "model_" + re.sub("[^A-Za-z0-9]", "_", stem)
    paths = folder / f"{stem}_session.json", folder / f"{stem}_session.py"
    existing = next(each for each in (folder, *folder.absolute().parents) if os.path.exists(each))
    if not os.access(existing, os.W_OK):
        raise InputError(f"cannot write in {existing}; choose another --out")
    for path, mark in zip(paths, (FORMAT.kind, MARK), strict=True):
        try:
            with path.open("rb") as file:
                is_ours = mark.encode() in file.read(_HEAD_BYTES)
        except FileNotFoundError:
            continue
        except OSError as error:
            raise InputError(f"cannot write {path}: {error.strerror}") from None
        if not is_ours:
            raise InputError(f"{path} exists and was not written by `tune`; move it, or choose another --out")
    return paths


def _search(job: "Job", budget: float) -> "TuneReport":
    from gpudoctor.commands.model_causes import findings_for
    from gpudoctor.commands.model_reports import TuneReport
    from gpudoctor.models.bench import measure
    from gpudoctor.models.job import Failed
    from gpudoctor.models.tune import tune

    if job.random_ops:
        raise InputError(
            f"{job.name} draws random numbers ({job.random_ops[0]}), so no candidate can be checked"
        )
    started, tuning = time.time(), None
    with Progress() as bar:

        def on_stage(stage: str) -> None:
            bar.update((time.time() - started) / budget, stage)

        run, default = measure(job, _BASELINE_SECONDS, on_stage)
        judged = run
        if run.failure is None and any(node.place == "gpu" for node in run.nodes):
            try:
                tuning = tune(job, run, default, started + budget, time.time() - started, on_stage)
                judged = replace(run, error=tuning.error, error_without_tf32=None)
            except Failed as failed:
                judged = replace(run, failure=failed.failure)
        findings = tuple(findings_for(judged, default, job.python))
    is_usable = tuning is not None and tuning.error <= job.tolerance
    if is_usable:  # Nodes on the CPU slow the result, but do not spoil it.
        findings = tuple(replace(each, status="warn") for each in findings)
    seconds = time.time() - started
    return TuneReport(
        exit_code=int(not is_usable), findings=findings, run=run, tuning=tuning, seconds=seconds
    )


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
    from gpudoctor.fixes.tuned_module import render_module
    from gpudoctor.models.job import prepared
    from gpudoctor.report import models

    config_file, module_file = _destinations(model, out)
    with prepared(model, model_flags.choices_from(flags)) as job:
        report = _search(job, budget)
    if report.tuning and not report.exit_code:
        write_whole(config_file, (to_json(report.tuning.config) + "\n").encode())
        write_whole(module_file, render_module(model, module_file, report.run, report.tuning).encode())
        report = replace(report, config_file=str(config_file), module_file=str(module_file))
    model_flags.show(report, format, models.render_tune, flags["python"])
    sys.exit(report.exit_code)
