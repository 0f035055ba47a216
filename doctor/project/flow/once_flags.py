"""Detects set-up code that a flag runs only once per process, so that later threads skip it."""

import re

from gpudoctor.project.flow import syntax as s
from gpudoctor.project.flow.state import PROCESS_WIDE, State
from gpudoctor.project.flow.values import Constant, External, Place

_FLAG_TEST = re.compile(rb"\(?\s*(not\s+|!)?\s*((?:\w+(?:\.|->|::))*)(\w+)\s*\)?")
_PER_THREAD = rb"(?i)local\b|local\(|__thread|thread_specific|declspec\(thread"


def is_repeat(state: State, place: Place) -> bool:
    """Whether the process has been here before, on the same object."""
    key = f"{PROCESS_WIDE}reached {place.source.path}:{place.node.start} on {id(state.frame.this)}"
    was_here = key in state.thread.marks
    state.write(state.thread.marks, key, External())
    return was_here


def known_value(state: State, test: s.Node) -> Constant | None:
    """The value of `not done` or `done`, where an earlier call has set that flag and nothing clears it."""
    frame = state.frame
    source = frame.scope.source
    match = _FLAG_TEST.fullmatch(source.code, test.start, test.end)
    if not match or not frame.closure:
        return None
    negated, owner, name = match.groups()
    function = frame.closure.function
    if not re.compile(rb"\b%s\s*=\s*[Tt]rue\b" % name).search(source.code, test.end, function.end):
        return None
    is_static = source.mentions(rb"static\s+bool\s+%s\b" % name)
    is_shared = is_static or (
        owner in (b"self.", b"cls.", b"this->") if owner else name.decode() not in frame.scope.names
    )
    is_cleared = len(re.findall(rb"\b%s\s*=\s*[Ff]alse\b" % name, source.code)) > 1
    if not is_shared or is_cleared or source.mentions(_PER_THREAD):
        return None
    place = Place(source, test, state.conditions)
    return Constant(not negated, place) if is_repeat(state, place) else None
