"""`gpudoctor init`."""

import sys
from pathlib import Path

import click

from gpudoctor.cli import options
from gpudoctor.cli.stdout import stdout_to_stderr
from gpudoctor.commands import init
from gpudoctor.core.files import write_whole
from gpudoctor.report import text
from gpudoctor.report.terminal import Terminal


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
        init.refuse_to_overwrite(output)
    with stdout_to_stderr():
        report, content = init.settings_for(python, snapshot)
    if content is None:
        print(text.render(report, Terminal.of(sys.stderr)), file=sys.stderr)
        print("No settings were written: they must come from a machine that passes.", file=sys.stderr)
        sys.exit(report.exit_code)
    if to_stdout:
        print(content, end="")
    else:
        write_whole(output, content.encode())
        print(f"Wrote {output}:\n\n{content}", end="")
