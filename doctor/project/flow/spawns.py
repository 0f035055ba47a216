"""Threads, processes and pools. Their work is followed at once, in a `Thread` of its own.

`spawns_python` and `spawns_cpp` know the calls that start them.
"""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from gpudoctor.project.flow.state import PROCESS_WIDE, Kind, Slots, Thread
from gpudoctor.project.flow.values import (
    Constant,
    External,
    Invocation,
    Mapping,
    Place,
    Sequence,
    Value,
    either,
    of_type,
    options,
)

if TYPE_CHECKING:
    from gpudoctor.project.flow.interpreter import Interpreter

FORKS = ("os.fork", "fork")
CHILD_STARTED = "child process started"
"""The path of a call that is shown to the rules whenever the program starts a process of its own."""


@dataclass
class Pool:
    kind: Kind
    made_by: Invocation
    single: bool
    forked_with: Slots | None
    """The parent's marks as the workers were forked, once they have been."""
    marks: Slots = field(default_factory=dict)
    """The marks that the pool's initializer set in each worker."""


class Spawns:
    def __init__(self, interpreter: "Interpreter") -> None:
        self.interpreter, self.state = interpreter, interpreter.state
        self.owned: dict[Value, Slots] = {}
        """For each instance of a project class, the final marks of the threads that it started."""

    def called(self, call: Invocation, result: Value) -> Value | None:
        """Runs any thread or process that the call starts. Returns the call's result, if known."""
        if call.path not in FORKS or call.arguments:
            return None
        # From here on it is the child that is followed.
        thread = self.state.thread
        self._notify_of_child(call.place)
        thread.kind, thread.started_by, thread.inherited = "fork", call, dict(thread.marks)
        return Constant(0, call.place)

    def submits_to_pool(self, pool: Value | None, method: str, call: Invocation) -> bool:
        """Runs the task, if this is a call that gives one to a pool of the project's own."""
        return False

    def start_remaining(self) -> None:
        """Runs the threads that were made, and that we did not see being started."""

    def new(self, kind: Kind, by: Invocation, marks: Slots | None = None, many: bool = False) -> Thread:
        parent = self.state.thread
        marks = parent.marks if marks is None else marks
        shared = {key: mark for key, mark in marks.items() if key.startswith(PROCESS_WIDE)}
        kept = {"fork": dict(marks), "thread": shared}.get(kind, {})
        inherited = {**parent.inherited, **marks} if kind != "process" else {}
        return Thread(kind, kept, parent, inherited, by, many=many or bool(self.state.loops))

    def run(self, thread: Thread, work: Invocation) -> None:
        if thread.kind != "thread" and thread.started_by and thread.started_by.name != "DataLoader":
            self._notify_of_child(thread.started_by.place)
        thread.depth = len(self.state.frames)
        with self.state.inside(thread):
            self.interpreter.calls.call(work)
        self.state.frame.exited = ""
        if thread.kind == "thread" and (this := self.state.frame.this):
            self.owned.setdefault(this, {}).update(thread.marks)

    def _notify_of_child(self, place: Place) -> None:
        for rule in self.interpreter.rules:
            rule.called(Invocation(External(CHILD_STARTED), [], Mapping([]), place), External())

    def submit(self, pool: Pool | None, work: Invocation, to_all: bool = False) -> None:
        """With `to_all` the work is an initializer. Without a pool, nothing is known of its threads."""
        if pool is None:
            self.run(self.new("thread", work, many=True), work)
            return
        if pool.kind == "fork" and pool.forked_with is None:
            pool.forked_with = dict(self.state.thread.marks)
        thread = self.new(pool.kind, pool.made_by if pool.kind == "fork" else work, pool.forked_with)
        thread.many = not pool.single
        thread.marks.update(pool.marks)
        self.run(thread, work)
        if to_all or pool.single:
            pool.marks.update(thread.marks)

    def parallel(self, region: Value, place: Place) -> None:
        self.submit(None, Invocation(region, [], Mapping([]), place))


def call_from_args(call: Invocation, position: int) -> Invocation:
    """The call of the argument at `position` on those after it."""
    return replace(call, callee=call.arguments[position], arguments=call.arguments[position + 1 :])


def call_with(function: Value, arguments: Value | None, keywords: Value | None, by: Invocation) -> Invocation:
    """The call of `function` on a tuple and a dict."""
    rows = of_type(Sequence, arguments)
    columns = [either(list(column)) for column in zip(*(row.items for row in rows), strict=False)]
    known = len(rows) == len(options(arguments)) and all(row.exact for row in rows)
    complete = known and (keywords is None or (isinstance(keywords, Mapping) and keywords.exact))
    pairs = keywords if isinstance(keywords, Mapping) else Mapping([])
    return Invocation(function, columns, pairs, by.place, complete)


def call_with_unknowns(function: Value, by: Invocation) -> Invocation:
    return call_with(function, External(), None, by)
