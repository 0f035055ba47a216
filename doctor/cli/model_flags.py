"""Flags that `bench MODEL`, `tune` and `batch` share. Their names are the fields of `Choices`."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gpudoctor.cli import options
from gpudoctor.core.errors import InputError
from gpudoctor.core.stored import to_json
from gpudoctor.report.terminal import Terminal

if TYPE_CHECKING:
    from gpudoctor.models.job import Choices

Document = TypeVar("Document")


def _shape(text: str) -> object:
    from gpudoctor.models.feeds import parse_shape

    return parse_shape(text)


def _option(text: str) -> object:
    from gpudoctor.models.config import parse_option

    return parse_option(text)


def number(low: float, high: float, unit: str = "") -> options.Parsed:
    """A number from `low` to `high`, which may be followed by its unit."""

    def parse(text: str) -> float:
        try:
            value = float(text.strip().removesuffix(unit))
        except ValueError:
            value = math.nan
        if not low <= value <= high:
            raise InputError(f"{text!r} is not a number from {low:g} to {high:g}")
        return value

    return options.Parsed("number", parse)


def choices_from(flags: dict[str, Any]) -> "Choices":
    from gpudoctor.models.job import Choices

    return Choices(**flags)


def show(
    report: Document,
    format: str,
    render: Callable[[Document, Terminal, Sequence[str]], str],
    python: Path | None,
) -> None:
    repeat = options.arguments_to_repeat({"python": python})
    print(to_json(report) if format == "json" else render(report, Terminal.of(), repeat))


ERROR = number(1e-12, 1)
COUNT = click.IntRange(1, 1 << 31)

device_option = click.option(
    "--device", type=click.IntRange(0, 1023), metavar="N", help="The GPU, by its CUDA ordinal. Default: 0."
)
batch_option = click.option(
    "--batch", type=COUNT, metavar="N", help="The size of the model's dynamic batch dimension. Default: 1."
)
session_options = options.together(
    click.option(
        "--shape",
        type=options.Parsed("shape", _shape),
        multiple=True,
        metavar="NAME=8x3x224x224",
        help="The shape of an input, or the size of a named dimension. Repeatable.",
    ),
    click.option(
        "--inputs", type=options.FILE, metavar="FILE.npz", help="Real inputs, in place of generated ones."
    ),
    click.option(
        "--option",
        type=options.Parsed("option", _option),
        multiple=True,
        metavar="NAME=VALUE",
        help="An option of the CUDA provider. Repeatable.",
    ),
    click.option("--config", type=options.FILE, metavar="FILE.json", help="A config that `tune` wrote."),
    click.option("--preload", is_flag=True, help="Call onnxruntime.preload_dlls() first."),
    options.python_option,
)
