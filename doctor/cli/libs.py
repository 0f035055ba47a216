"""`gpudoctor libs`."""

import sys
from pathlib import Path

import click

from gpudoctor.cli import options
from gpudoctor.commands import libs
from gpudoctor.core.stored import to_json
from gpudoctor.report.libs import render
from gpudoctor.report.terminal import Terminal


@click.command("libs")
@click.argument("file", type=click.Path(readable=False))
@options.python_option
@click.option(
    "--symbols", is_flag=True, help="Also look for undefined symbols, as ldd -r does (Linux files)."
)
@click.option(
    "--dll-path",
    multiple=True,
    type=click.Path(exists=True, file_okay=False),
    help="A folder on the Windows machine's PATH. May be repeated.",
)
@options.format_option
def command(file: str, python: Path | None, symbols: bool, dll_path: tuple[str, ...], format: str) -> None:
    """Show which libraries the loader picks, why, and what they hide.

    FILE is a Linux or Windows program or library, a Python module by path or import name, a command, or
    a library's name. It is read, never run. Exits 1 when something is missing.

    \b
    Examples:
      gpudoctor libs ./build/train
      gpudoctor libs libcuda.so.1
      gpudoctor libs torch --python .venv
      gpudoctor libs Release/demo.exe --format json
    """
    result = libs.examine(file, libs.Options(python, dll_path, symbols))
    print(to_json(result) if format == "json" else render(result, Terminal.of()))
    sys.exit(result.exit_code)
