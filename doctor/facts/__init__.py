"""Facts: what probes read and checks judge. A module per subject.

Facts about the machine are stored in snapshots, which every later release must open. So a field
is never renamed or given a new meaning, and a new field has a default. A check that reads a field
which its snapshot lacks is skipped. A value that a later release may add to is a `str`, not a `Literal`.
Checks decide on codes, never on a field that holds a sentence.
"""

from typing import ClassVar, Literal

from msgspec import Struct


class Fact(Struct, frozen=True):
    """The result of one probe. `key` names it in a snapshot."""

    key: ClassVar[str]


class Reading(Struct, frozen=True):
    """A fact with its source, or the reason why there is none. `unrecorded` is a gap in a snapshot."""

    state: Literal["ok", "absent", "unrecorded", "failed", "timeout"]
    value: Fact | None = None
    source: str = ""
    reason: str = ""
    with_gaps: Fact | None = None
    """A stored `value` as checks get it: a field that the snapshot lacks raises `NotRecorded`."""

    @property
    def broke(self) -> bool:
        return self.state in ("failed", "timeout")


Readings = dict[str, Reading]
