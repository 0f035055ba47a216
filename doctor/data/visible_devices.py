"""CUDA_VISIBLE_DEVICES, read as the driver reads it."""

import re
from collections.abc import Sequence

from msgspec import Struct

_UUID_PREFIXES = ("GPU-", "MIG-")


class Selection(Struct, frozen=True):
    """The positions of the GPUs that a value selects, in CUDA's new order.

    The list ends at the first entry that names no GPU; `ignored` is that entry and all after it.
    Naming a GPU twice makes `cuInit` fail, and is `repeated`.
    """

    positions: tuple[int, ...]
    ignored: tuple[str, ...] = ()
    repeated: bool = False


def _by_index(entry: str, count: int) -> int | None:
    """The driver takes a leading number as C's strtoul does, and keeps its low 32 bits."""
    match = re.match(r"[ \t\n\v\f\r]*([+-]?)0*([0-9]{1,19})(?![0-9])", entry)
    index = int(match[1] + match[2]) % (1 << 32) if match else count
    return index if index < count else None


def _by_uuid(entry: str, uuids: Sequence[str]) -> int | None:
    prefix = entry.strip()
    if not prefix.startswith(_UUID_PREFIXES) or prefix in _UUID_PREFIXES:
        return None
    # The driver also takes a whole GPU's UUID after MIG-.
    starts = prefix.lower(), prefix.lower().replace("mig-", "gpu-", 1)
    matches = [index for index, uuid in enumerate(uuids) if uuid.lower().startswith(starts)]
    return matches[0] if len(matches) == 1 else None


def select(value: str, uuids: Sequence[str], mig_uuids: Sequence[str] = ()) -> Selection:
    """What `value` selects of GPUs with these UUIDs. MIG instances take the positions after them."""
    entries = value.split(",")
    named = entries[0].lstrip().startswith(_UUID_PREFIXES)
    positions: list[int] = []
    for entry in entries:
        position = _by_uuid(entry, [*uuids, *mig_uuids]) if named else _by_index(entry, len(uuids))
        if position is None:
            break
        if position in positions:
            return Selection((), tuple(entries), repeated=True)
        positions.append(position)
    return Selection(tuple(positions), tuple(entry for entry in entries[len(positions) :] if entry.strip()))
