"""`gpudoctor fleet`."""

from pathlib import Path
from typing import Any

import click

from gpudoctor.cli import options
from gpudoctor.cli.diff import finish
from gpudoctor.cli.stdout import stdout_to_stderr
from gpudoctor.commands.fleet.verdict import check_cluster


@click.command("fleet")
@click.option(
    "--address", required=True, metavar="HOST:PORT", help="The Ray cluster; also auto, or ray://..."
)
@click.option(
    "--save", type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="Keep the snapshots."
)
@options.python_option
@options.deep_option
@options.bench_option
@options.timeout_option
@options.comparison_options
@options.format_option
def command(address: str, save: Path | None, format: str, **flags: Any) -> None:
    """Check every node of a Ray cluster, and name the odd ones.

    gpudoctor must be installed beside Ray on each node. Exits 1 when a node fails the check, is slow,
    or does not answer.

    \b
    Example:
      gpudoctor fleet --address head:6379 --bench --save snapshots
    """
    settings, _ = options.settings_from(flags)
    with stdout_to_stderr():
        result = check_cluster(address, flags["python"], save, settings)
    finish(result, format)
