"""The base class of facts, and a fact as it was read."""

from typing import ClassVar, Literal, TypeVar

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
SomeFact = TypeVar("SomeFact", bound=Fact)


def value_of(fact: type[SomeFact], readings: Readings) -> SomeFact | None:
    value = readings[fact.key].value if fact.key in readings else None
    return value if isinstance(value, fact) else None
