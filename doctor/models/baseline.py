"""Reads the latency that `bench MODEL --save` stored."""

from pathlib import Path

from msgspec import Struct

from gpudoctor.core.errors import InputError
from gpudoctor.core.stored import Format
from gpudoctor.core.units import MIB
from gpudoctor.facts.inference import ModelRun
from gpudoctor.models.feeds import Shape, format_shape

FORMAT = Format("model-bench", 64 * MIB)


class _Saved(Struct):
    run: ModelRun


def load_baseline(path: Path, shapes: dict[str, Shape]) -> float:
    """The median latency in milliseconds."""
    run = FORMAT.load(path, _Saved).run
    if run.latency_ms is None or run.latency_ms.p50 <= 0:
        raise InputError(f"{path} holds no timing")
    if run.shapes != shapes:
        theirs = ", ".join(f"{name} {format_shape(shape)}" for name, shape in run.shapes.items())
        raise InputError(f"{path} was measured on other inputs: {theirs}")
    return run.latency_ms.p50
