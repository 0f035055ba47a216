"""Compares a model's latency with a result that `bench MODEL --save` stored."""

from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gpudoctor.core.errors import InputError
from gpudoctor.core.findings import Finding, Fix, fail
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


def regressions(run: ModelRun, before: float | None, tolerance: float) -> Iterator[Finding]:
    if before and run.latency_ms and run.latency_ms.p50 > before * (1 + tolerance):
        found = fail(
            f"{run.model} is {run.latency_ms.p50 / before - 1:.0%} slower than its baseline",
            evidence=[
                ("p50", f"{run.latency_ms.p50:.3g} ms against {before:.3g} ms; {tolerance:.0%} is allowed")
            ],
            fixes=[Fix("`gpudoctor check` finds a busy or throttled GPU; otherwise compare the two set-ups")],
        )
        yield replace(found, id="bench-regression")
