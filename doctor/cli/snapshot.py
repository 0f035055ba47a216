"""`gpudoctor snapshot`."""

from pathlib import Path
from typing import Any

import click
from msgspec.structs import replace

from gpudoctor.cli import options
from gpudoctor.cli.stdout import stdout_to_stderr
from gpudoctor.core.files import write_whole
from gpudoctor.engine.snapshot import encode_snapshot, take_snapshot


@click.command("snapshot")
@click.option("-o", "--output", type=click.Path(path_type=Path), metavar="FILE", help="Default: stdout.")
@options.python_option
@options.deep_option
@options.bench_option
@options.timeout_option
@click.option("--format", type=click.Choice(["json"]), expose_value=False, help="A snapshot is always JSON.")
def command(output: Path | None, **flags: Any) -> None:
    """Record this machine as JSON that is safe to attach to a public bug report.

    It holds no secrets, user or host names, or serial numbers.

    \b
    Example:
      gpudoctor snapshot -o machine.json
      gpudoctor check --from machine.json
    """
    settings, _ = options.settings_from(flags)
    with stdout_to_stderr():
        text = encode_snapshot(take_snapshot(replace(settings, purpose="all", path=None)))
    if output is None or str(output) == "-":
        print(text, end="")
    else:
        write_whole(output, text.encode())
