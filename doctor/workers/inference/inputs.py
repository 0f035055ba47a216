"""Makes the arrays that a model is fed, from the plan that `gpudoctor.models.feeds` made."""

from __future__ import annotations

from typing import Any, Dict

import numpy as np

Feed = Dict[str, Any]

_DISTINCT_ELEMENTS = 1 << 22
MAX_PARAMETER_LENGTH = 8


def _random(tensor: dict[str, Any], random: Any) -> Any:
    shape, dtype = tensor["shape"], np.dtype(tensor["dtype"])
    count = min(int(np.prod(shape, dtype=np.int64)), _DISTINCT_ELEMENTS)
    if tensor["fill"] == "normal":
        values = random.standard_normal(count, np.float32)
    else:
        values = random.integers(0, tensor["limit"], count)
    return np.resize(values.astype(dtype), shape)


def _generated(tensor: dict[str, Any], variant: int, random: Any) -> Any:
    shape, fill = tensor["shape"], tensor["fill"]
    if fill in ("normal", "indices"):
        return _random(tensor, random)
    values: Any = tensor["limit"]
    if fill == "positions":
        values = np.arange(shape[-1]) % tensor["limit"]
    elif fill == "mask":
        # Lengths differ between variants, to detect a session that keeps using an old mask.
        shortest = (shape[-1] + 1) // 2 if variant else shape[-1]
        values = np.arange(shape[-1]) < random.integers(shortest, shape[-1] + 1, [*shape[:-1], 1])
    return np.broadcast_to(values, shape).astype(tensor["dtype"], order="C")


def _given(array: Any, tensor: dict[str, Any], variant: int) -> Any:
    """The user's array, repeated up to the batch. A variant has the same values in other places."""
    for axis, size in enumerate(tensor["shape"]):
        if array.shape[axis] != size:
            array = array.take(np.arange(size), axis, mode="wrap")
    # A short vector is a shape, a scale or a length, which would lose its meaning.
    if variant and (array.ndim > 1 or array.size > MAX_PARAMETER_LENGTH):
        array = np.roll(array, variant * max(1, array.shape[-1] // 3), -1)
    return np.asarray(array, tensor["dtype"], order="C")


def make_feed(plan: dict[str, Any], variant: int = 0) -> Feed:
    """The same arrays for the same `variant`. With a file, variant 0 is its contents."""
    if plan["file"]:
        with np.load(plan["file"], allow_pickle=False) as file:
            return {each["name"]: _given(file[each["key"]], each, variant) for each in plan["tensors"]}
    random = np.random.default_rng(variant)
    return {each["name"]: _generated(each, variant, random) for each in plan["tensors"]}
