"""`--format` and `--output`: one report, written in several forms."""

import sys
from pathlib import Path
from typing import NoReturn

import click
from msgspec.structs import replace

from gpudoctor.cli.options import Parsed, together
from gpudoctor.core.errors import InputError
from gpudoctor.core.files import write_whole
from gpudoctor.report.formats import FORMATS, Page, render
from gpudoctor.report.terminal import Terminal

Outputs = tuple[tuple[str, Path], ...]


def _parse_output(text: str) -> tuple[str, Path]:
    format, _, file = text.partition("=")
    if format not in FORMATS or not file:
        raise InputError(f"{text!r} is not FORMAT=FILE, with one of {', '.join(FORMATS)}")
    return format, Path(file)


output_options = together(
    click.option("--format", type=click.Choice(FORMATS), default="text", help="How to print the report."),
    click.option(
        "--output",
        "outputs",
        type=Parsed("output", _parse_output),
        multiple=True,
        metavar="FORMAT=FILE",
        help="Also write the report to a file. Repeatable.",
    ),
)


def finish(page: Page, format: str, outputs: Outputs) -> NoReturn:
    """Prints the report, writes the files, and exits with the verdict. One bad file costs no other."""
    print(render(format, replace(page, terminal=Terminal.of())))
    problems = []
    for each, file in outputs:
        try:
            write_whole(file, f"{render(each, page)}\n".encode())
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("; ".join(problems))
    sys.exit(page.report.exit_code)
