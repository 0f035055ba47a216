"""The interpreter's state: threads, frames, and a journal for undoing the writes of a branch."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Literal

from gpudoctor.project.flow.syntax import Loop
from gpudoctor.project.flow.values import (
    Closure,
    Conditions,
    Invocation,
    Place,
    Scope,
    Value,
    either,
    of_type,
)

Kind = Literal["main", "caller", "thread", "fork", "process"]
"""A `caller` is whichever thread calls a function that nothing in the project was seen to call."""

Slots = dict[str, Value]
Writes = dict[tuple[int, str], tuple[Slots, Value | None]]

PROCESS_WIDE = "process."
"""The prefix of the marks that all threads of a process share."""


@dataclass(eq=False)
class Frame:
    scope: Scope
    closure: Closure | None = None
    results: list[Value] = field(default_factory=list)
    exited: Literal["", "return", "raise"] = ""
    early_exits: list[Writes] = field(default_factory=list)

    @property
    def this(self) -> Value | None:
        return self.closure.this if self.closure else None


@dataclass(eq=False)
class Mark(Value):
    """An event that a rule recorded, and the call stack at that point."""

    call: Invocation
    frames: tuple[Frame, ...]
    value: Value | None = None
    thread_kind: Kind = "main"

    @property
    def place(self) -> Place:
        return self.call.place


@dataclass(eq=False)
class Thread:
    kind: Kind
    marks: Slots = field(default_factory=dict)
    parent: "Thread | None" = None
    inherited: Slots = field(default_factory=dict)
    """The marks of the parent threads, as they were when this one started."""
    started_by: Invocation | None = None
    depth: int = 0
    """How many frames belong to the parent threads."""
    many: bool = False
    """True where several threads run the same work."""

    def mark(self, key: str, inherited: bool = False) -> Mark | None:
        return next(iter(of_type(Mark, (self.inherited if inherited else self.marks).get(key))), None)


class State:
    def __init__(self) -> None:
        self.main = self.thread = Thread("main")
        self.frames: list[Frame] = []
        self.conditions: Conditions = ()
        self.loops: tuple[Loop, ...] = ()
        self._journals: list[Writes] = []

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    def write(self, slots: Slots, key: str, value: Value | None) -> None:
        if self._journals:
            self._journals[-1].setdefault((id(slots), key), (slots, slots.get(key)))
        _put(slots, key, value)

    def set_mark(self, key: str, call: Invocation, value: Value | None = None) -> Mark:
        mark = Mark(call, tuple(self.frames), value, self.thread.kind)
        self.write(self.thread.marks, key, mark)
        return mark

    @contextmanager
    def tentatively(self, conditions: Conditions) -> Iterator[Writes]:
        """Undoes the writes made inside the block, and records them in the dict that it yields."""
        made: Writes = {}
        self._journals.append({})
        before, self.conditions = self.conditions, conditions
        try:
            yield made
        finally:
            self.conditions = before
            for slot, (slots, old) in self._journals.pop().items():
                made[slot] = (slots, slots.get(slot[1]))
                _put(slots, slot[1], old)

    def merge(self, sides: list[Writes]) -> None:
        """Makes each slot hold what any of the sides left in it."""
        for slot, (slots, _) in {slot: write for side in sides for slot, write in side.items()}.items():
            values = [side[slot][1] if slot in side else slots.get(slot[1]) for side in sides]
            kept = [value for value in values if value is not None]
            self.write(slots, slot[1], either(kept) if kept else None)

    @contextmanager
    def inside(self, thread: Thread) -> Iterator[None]:
        before = self.thread, self.loops
        self.thread, self.loops = thread, ()
        try:
            yield
        finally:
            self.thread, self.loops = before

    @contextmanager
    def at_start_up(self) -> Iterator[None]:
        """Runs lazily evaluated code as if at program start: in the main thread, unconditionally."""
        before = self.conditions, self._journals
        self.conditions, self._journals = (), []
        try:
            with self.inside(self.main):
                yield
        finally:
            self.conditions, self._journals = before


def _put(slots: Slots, key: str, value: Value | None) -> None:
    if value is None:
        slots.pop(key, None)
    else:
        slots[key] = value
