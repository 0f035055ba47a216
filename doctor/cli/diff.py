"""`gpudoctor diff`."""

import sys
from pathlib import Path
from typing import Any, NoReturn

import click

from gpudoctor.cli import options
from gpudoctor.cli.stdout import stdout_to_stderr
from gpudoctor.commands.fleet.compare import Comparison
from gpudoctor.commands.fleet.files import compare_snapshots
from gpudoctor.core.stored import to_json
from gpudoctor.report import comparison
from gpudoctor.report.terminal import Terminal


def finish(result: Comparison, format: str) -> NoReturn:
    print(to_json(result) if format == "json" else comparison.render(result, Terminal.of()))
    sys.exit(result.exit_code)


@click.command("diff")
@click.argument("snapshots", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@options.comparison_options
@options.format_option
def command(snapshots: tuple[Path, ...], format: str, **flags: Any) -> None:
    """Show what changed between two snapshots, or which of many machines are odd.

    A folder stands for its .json files. Exits 1 when the second of two, or any of many, fails the
    check or is slow; with --fail-on warn, also when they differ at all.

    \b
    Examples:
      gpudoctor diff yesterday.json today.json
      gpudoctor diff snapshots/
    """
    settings, _ = options.settings_from(flags)
    with stdout_to_stderr():
        result = compare_snapshots(snapshots, settings)
    finish(result, format)
