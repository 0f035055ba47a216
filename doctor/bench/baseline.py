"""Baselines: the stored rates that a later run is compared with."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gpudoctor.core.errors import InputError
from gpudoctor.core.stored import Format
from gpudoctor.core.units import MIB
from gpudoctor.core.wording import listed, printable
from gpudoctor.facts.bench import Bench, GpuBench

FORMAT = Format("bench", 4 * MIB)


class Baseline(Struct, frozen=True):
    """The part of a saved report that a comparison needs."""

    schema: int
    gpus: tuple[GpuBench, ...]


def load_baseline(path: Path, cards: Iterable[str]) -> Baseline:
    """Raises `InputError` if the baseline has no rates for one of the GPU models in `cards`."""
    baseline = FORMAT.load(path, Baseline)
    usable = tuple(gpu for gpu in baseline.gpus if not gpu.busy and any(each.speed for each in gpu.results))
    known = dict.fromkeys(gpu.name for gpu in usable)
    for card in cards:
        if card not in known:
            has = f"only for the {listed(known)}" if known else "nor for any other idle card"
            raise InputError(printable(f"{path} has no rates for the {card}, {has}"))
    return replace(baseline, gpus=usable)


def compared(bench: Bench, baseline: Baseline, tolerance: float) -> Bench:
    """Gives each result its baseline's rate.

    That is the rate of the GPU with the same number and model, or else of the first of that model: so
    one card's baseline serves a whole fleet.
    """
    gpus = []
    for gpu in bench.gpus:
        same_model = [other for other in baseline.gpus if other.name == gpu.name]
        same_model.sort(key=lambda other: other.ordinal != gpu.ordinal)
        saved = same_model[0].results if same_model else ()
        rates = {(each.name, each.kernel): each.speed.rate for each in saved if each.speed}
        results = tuple(replace(r, baseline_rate=rates.get((r.name, r.kernel))) for r in gpu.results)
        gpus.append(replace(gpu, results=results))
    return Bench(gpus=tuple(gpus), tolerance=tolerance)


def why_not_to_save(gpus: Sequence[GpuBench]) -> str | None:
    """Why this run must not become a baseline, if so."""
    for gpu in gpus:
        if not gpu.verified:
            return f"GPU {gpu.ordinal} was not verified"
        if gpu.busy:
            return f"GPU {gpu.ordinal} was busy"
    return None if gpus else "no GPU was measured"
