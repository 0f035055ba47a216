"""Marks the fields that a stored fact lacks, so that reading one skips the check that reads it."""

from functools import cache
from typing import Any

from msgspec import Struct

from gpudoctor.core.errors import NotRecorded
from gpudoctor.engine.migrations import OMITTED_IF_DEFAULT


@cache
def _expected(kind: type[Struct]) -> frozenset[str]:
    """The keys whose absence means that they were not recorded, and not that they have their default."""
    keys = kind.__struct_encode_fields__
    if kind.__struct_config__.omit_defaults:
        return frozenset()
    return frozenset(keys[keys.index(OMITTED_IF_DEFAULT[kind]) + 1 :] if kind in OMITTED_IF_DEFAULT else keys)


@cache
def _without(kind: type[Struct], keys: frozenset[str], fact: str) -> type[Struct]:
    """A subclass in which reading one of these fields raises. Comparing and hashing see the defaults."""

    def raising(key: str) -> property:
        def get(_: Struct) -> None:
            raise NotRecorded(f"the snapshot does not record `{key}` in its {fact} fact")

        return property(get)

    subclass: type[Struct] = type(kind.__name__, (kind,), {})
    for name, key in zip(kind.__struct_fields__, kind.__struct_encode_fields__, strict=True):
        if key in keys:
            setattr(subclass, name, raising(key))
    return subclass


def marked(value: Any, stored: Any, fact: str) -> Any:
    """`value`, which was converted from the JSON `stored`, with the fields that `stored` lacks marked."""
    if isinstance(value, Struct) and isinstance(stored, dict):
        kind, keys = type(value), value.__struct_encode_fields__
        fields = {
            name: marked(getattr(value, name), stored.get(key), fact)
            for name, key in zip(value.__struct_fields__, keys, strict=True)
        }
        lacking = _expected(kind).difference(stored)
        return (_without(kind, lacking, fact) if lacking else kind)(**fields)
    if type(value) in (tuple, list) and stored and isinstance(stored[0], dict | list):
        return type(value)(marked(*pair, fact) for pair in zip(value, stored, strict=True))
    if isinstance(value, dict) and stored:
        return {key: marked(item, stored.get(key), fact) for key, item in value.items()}
    return value
