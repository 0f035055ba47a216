"""Chooses which batch size to try next, so that few trials find the largest that fits.

Memory grows about linearly with the batch, but allocators take it in steps, some of which double. So
a line through the peaks seen finds the neighbourhood, and there the search mostly bisects.
"""

import math
from collections.abc import Callable, Sequence

from msgspec import Struct

from gpudoctor.facts.inference import Trial

_DEFAULT_GROWTH = 16
_MAX_GROWTH = 64
_CLOSE_ENOUGH = 1.03
_MIN_STEP_BACK = 1.35
_ESTIMATE_WEIGHT = 0.3
_SAME_STEP = 1.01


class Bounds(Struct, frozen=True, kw_only=True):
    limit: int
    """Bytes."""
    least: int = 1
    most: int = 1 << 20
    multiple_of: int = 1
    trials: int = 8


def best(trials: Sequence[Trial]) -> Trial | None:
    return max((each for each in trials if each.outcome == "fits"), key=lambda each: each.batch, default=None)


def ceiling(trials: Sequence[Trial]) -> Trial | None:
    """The smallest batch that did not fit."""
    return min((each for each in trials if each.outcome != "fits"), key=lambda each: each.batch, default=None)


def _crossing(low: Trial, high: Trial, limit: int) -> float | None:
    """The batch at which the line through two trials' peaks reaches the limit."""
    if high.peak_bytes <= low.peak_bytes * _SAME_STEP:
        return None
    growth = high.peak_bytes - low.peak_bytes
    return low.batch + (limit - low.peak_bytes) * (high.batch - low.batch) / growth


def _upwards(fits: Sequence[Trial], limit: int) -> float:
    """A batch that should just fail, since none has yet."""
    top = fits[-1]
    estimate = _crossing(fits[0], top, limit) or top.batch * _DEFAULT_GROWTH
    # Each estimate that fell short, as on a step or where an allocator adapts, makes the next jump larger.
    shortfalls = sum(each.peak_bytes > limit / 2 for each in fits[1:])
    return min(max(estimate * 1.02, top.batch * (1 + 0.1 * shortfalls**2)), top.batch * _MAX_GROWTH)


def _between(fits: Sequence[Trial], high: Trial, limit: int) -> float:
    low = fits[-1]
    middle = math.sqrt(low.batch * high.batch)
    # A trial that ran out of memory has no peak to draw a line through.
    estimate = _crossing(low, high, limit) if high.outcome == "over-limit" else _crossing(fits[0], low, limit)
    if high.outcome == "failed":
        return middle
    if high.batch > 2 * low.batch:
        return max(middle, min(estimate or high.batch, high.batch / _MIN_STEP_BACK))
    if estimate is None or not low.batch < estimate < high.batch:
        return middle
    return float(estimate**_ESTIMATE_WEIGHT * middle ** (1 - _ESTIMATE_WEIGHT))


def next_batch(trials: Sequence[Trial], bounds: Bounds) -> int | None:
    """None when the search is over."""
    step, left = bounds.multiple_of, bounds.trials - len(trials)
    fits = sorted((each for each in trials if each.outcome == "fits"), key=lambda each: each.batch)
    high = ceiling(trials)
    lowest = math.ceil((fits[-1].batch + 1 if fits else bounds.least) / step) * step
    highest = (high.batch - 1 if high else bounds.most) // step * step
    if left <= 0 or lowest > highest:
        return None
    if not fits:
        # Training with batch normalisation fails on a single item.
        wanted = 2.0 if high is None or high.batch > 2 else 1.0
    elif high is None:
        wanted = _upwards(fits, bounds.limit)
    elif high.batch <= fits[-1].batch * _CLOSE_ENOUGH:
        return None
    else:
        wanted = _between(fits, high, bounds.limit)
    return min(max(round(wanted / step) * step, lowest), highest)


def search(attempt: Callable[[int], Trial], bounds: Bounds, known: Sequence[Trial] = ()) -> list[Trial]:
    """Runs trials until the answer is close enough. Stops if one fails for another reason before any fits."""
    trials = list(known)
    while (batch := next_batch(trials, bounds)) is not None:
        trials.append(attempt(batch))
        if trials[-1].outcome == "failed" and best(trials) is None:
            break
    return trials
