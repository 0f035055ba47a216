"""`gpudoctor init`."""

import sys
from pathlib import Path

import click

from gpudoctor.cli import options
from gpudoctor.core.errors import InputError
from gpudoctor.core.files import write_whole
from gpudoctor.core.settings import Settings
from gpudoctor.core.units import GIB, MIB
from gpudoctor.engine import examination
from gpudoctor.engine.settings_file import read_settings
from gpudoctor.engine.snapshot import load_snapshot
from gpudoctor.facts.frameworks import Frameworks
from gpudoctor.facts.target import Target
from gpudoctor.fixes.render import render
from gpudoctor.report import text
from gpudoctor.report.terminal import Terminal

_SHARE_OF_FREE_MEMORY = 0.9


def _refuse_to_overwrite(file: Path) -> None:
    project = file.with_name("pyproject.toml")
    if file.exists():
        raise InputError(f"{file} exists; pass --force to replace it, or -o - to print the new settings")
    if file.name == "gpudoctor.toml" and project.is_file() and read_settings(project) is not None:
        raise InputError(f"{project} has settings, which {file} would hide; pass --force, or -o - to print")


@click.command("init")
@click.option(
    "-o",
    "--output",
    type=click.Path(dir_okay=False, path_type=Path),
    default="gpudoctor.toml",
    help="Where to write them; - is stdout. Default: gpudoctor.toml.",
)
@click.option("--force", is_flag=True, help="Replace settings that exist.")
@options.python_option
@options.snapshot_option
def command(output: Path, force: bool, python: Path | None, snapshot: Path | None) -> None:
    """Write settings that hold other machines to this good one.

    They ask for its GPU count, 90% of its free GPU memory, and the frameworks that use its GPU. A
    machine that fails the check is refused.

    \b
    Example:
      gpudoctor init
    """
    to_stdout = str(output) == "-"
    if not (force or to_stdout):
        _refuse_to_overwrite(output)
    stored = load_snapshot(snapshot).readings if snapshot else None
    settings = Settings(purpose="run", python=python, stored=stored is not None)
    report, readings = examination.examine(settings, stored, also=[Target, Frameworks])
    target = examination.value_of(Target, readings)
    if report.exit_code or target is None:
        print(text.render(report, Terminal.of(sys.stderr)), file=sys.stderr)
        print("No settings were written: they must come from a machine that passes.", file=sys.stderr)
        sys.exit(report.exit_code)

    installed = (examination.value_of(Frameworks, readings) or Frameworks()).installed
    memory = int((target.free_memory or 0) * _SHARE_OF_FREE_MEMORY)
    content = render(
        "gpudoctor.toml.j2",
        gpus=target.visible,
        memory=f"{memory // GIB}GiB" if memory >= 4 * GIB else f"{memory // MIB}MiB",
        frameworks=[
            each.name
            for each in installed
            if each.build == "cuda" and (each.gpu_by_choice or not each.faults)
        ],
    )
    if to_stdout:
        print(content, end="")
    else:
        write_whole(output, content.encode())
        print(f"Wrote {output}:\n\n{content}", end="")
