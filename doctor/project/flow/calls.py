"""Follows a call: into the project's own functions and classes, or out to the rules."""

import re
from collections import Counter
from dataclasses import replace
from typing import TYPE_CHECKING

from gpudoctor.project.flow import once_flags, operations
from gpudoctor.project.flow import syntax as s
from gpudoctor.project.flow.state import Frame, Thread
from gpudoctor.project.flow.values import (
    UNKNOWN,
    Class,
    Closure,
    External,
    Instance,
    Invocation,
    Mapping,
    Partial,
    Place,
    Scope,
    Sequence,
    Super,
    Value,
    either,
    is_callable,
    options,
    path_of,
)

if TYPE_CHECKING:
    from gpudoctor.project.flow.interpreter import Interpreter

MAX_DEPTH = 24
_MAX_CALLS_PER_THREAD = 8
_MAX_PATH = 200
_BINDERS = {"functools.partial", "std.bind", "boost.bind", "bind", "std.bind_front"}
_WRAPPERS = {"std.packaged_task", "packaged_task", "boost.packaged_task", "staticmethod"}
_CALL_BACK_AT_ONCE = {"map", "filter", "std.for_each", "std.transform", "std.call_once", "std.invoke"}
_EXITS = {"exit", "quit", "abort", "sys.exit", "os._exit", "std.exit", "_exit"}


class Calls:
    def __init__(self, interpreter: "Interpreter", relevant: re.Pattern[bytes]) -> None:
        self.interpreter, self.state = interpreter, interpreter.state
        self.entered: set[s.Function] = set()
        self.instances: dict[Class, Instance] = {}
        self._relevant = relevant
        self._relevance: dict[object, bool] = {}
        self._counts: Counter[tuple[Thread, s.Function]] = Counter()

    def call(self, call: Invocation) -> Value:
        callees = options(call.callee)
        if len(callees) > 1:
            results, sides = [], []
            for callee in callees:
                with self.state.tentatively(self.state.conditions) as writes:
                    results.append(self.call(replace(call, callee=callee)))
                sides.append(writes)
            self.state.merge(sides)
            return either(results)
        callee = call.callee
        if isinstance(callee, Closure):
            if self.interpreter.spawns.submits_to_pool(callee.this, callee.function.name, call):
                return External()
            return self._enter(callee, call)
        if isinstance(callee, Partial):
            return self._resume(callee.call, call)
        if isinstance(callee, Class):
            instance = self.instances[callee] = Instance(callee, call)
            self.interpreter.names.construct(instance, call)
            return instance
        if isinstance(callee, Instance):
            return self.call(replace(call, callee=self.interpreter.names.call_operator(callee)))
        return self._external(call)

    def special(self, owner: Value, name: str, arguments: list[Value], place: Place) -> Value:
        """Calls an implicit method, such as `__enter__`."""
        method = either([self.interpreter.names.member(each, name) for each in options(owner)])
        return self.call(Invocation(method, arguments, Mapping([]), place))

    def _resume(self, bound: Invocation, call: Invocation) -> Value:
        keywords = Mapping(bound.keywords.entries[:])
        operations.update(keywords, call.keywords)
        complete = call.complete and bound.complete
        arguments = bound.arguments + call.arguments
        return self.call(Invocation(bound.callee, arguments, keywords, call.place, complete))

    def _external(self, call: Invocation) -> Value:
        frame = self.state.frame
        if call.arguments and call.path in _BINDERS:
            return Partial(replace(call, callee=call.arguments[0], arguments=call.arguments[1:]))
        if call.arguments and call.path in _WRAPPERS:
            return call.arguments[0]
        owner = frame.closure.owner if frame.closure else None
        if call.path == "super" and owner and isinstance(frame.this, Instance):
            return Super(frame.this, owner)
        call = self.interpreter.cpp.emplaced(call)
        if (known := operations.library_call(call)) is not None:
            return known
        path = call.path if 0 < len(call.path) < _MAX_PATH else UNKNOWN
        result = External(f"{path}()", call.receiver, call)
        for rule in self.interpreter.rules:
            rule.called(call, result)
        already_ran = call.path == "std.call_once" and once_flags.is_repeat(self.state, call.place)
        if call.path in _CALL_BACK_AT_ONCE and not already_ran:
            for callback in filter(is_callable, call.arguments):
                self.call(Invocation(callback, [], Mapping([]), call.place, complete=False))
        if call.path in _EXITS or call.path.startswith("os.exec"):
            frame.exited = "raise"
        return self.interpreter.spawns.called(call, result) or result

    def _is_worth_entering(self, closure: Closure) -> bool:
        thread, frames, function = self.state.thread, self.state.frames, closure.function
        callers = [frame.closure for frame in frames[thread.depth :] if frame.closure]
        if len(frames) > MAX_DEPTH or any(caller.function is function for caller in callers):
            return False
        self._counts[thread, function] += 1
        if self._counts[thread, function] > _MAX_CALLS_PER_THREAD:
            return False
        if thread.kind == "thread" or not self.interpreter.files.over_budget or self._is_relevant(closure):
            return True
        # In a relevant file, enter an irrelevant function only if its caller is relevant.
        return self._is_relevant(closure, in_file=True) and all(map(self._is_relevant, callers[-1:]))

    def _is_relevant(self, closure: Closure, in_file: bool = False) -> bool:
        source, function = closure.scope.source, closure.function
        key, extent = (source, ()) if in_file else (function, (function.start, function.end))
        if key not in self._relevance:
            self._relevance[key] = self._relevant.search(source.content, *extent) is not None
        return self._relevance[key]

    def _enter(self, closure: Closure, call: Invocation) -> Value:
        closure, arguments = self.interpreter.names.bind(closure, call.arguments)
        function, frames = closure.function, self.state.frames
        if not self._is_worth_entering(closure):
            return External()
        self.entered.add(function)
        frame = Frame(Scope(closure.scope.source, closure.scope), closure)
        frames.append(frame)
        self._pass(function, arguments, call)
        self.interpreter.run(function.body)
        frames.pop()
        self.state.merge([{}, *frame.early_exits])
        return either(frame.results)

    def _pass(self, function: s.Function, arguments: list[Value], call: Invocation) -> None:
        passed: dict[str, Value] = {}
        rest = arguments[:]
        for parameter in function.parameters:
            if parameter.stars == 1:
                value, rest = Sequence(rest, call.complete), []
                passed[parameter.name] = value
            elif parameter.stars == 2:
                left = [e for e in call.keywords.entries if getattr(e.key, "value", None) not in passed]
                passed[parameter.name] = Mapping(left, call.complete)
            else:
                given = rest.pop(0) if rest else call.argument(None, parameter.name)
                given = given or self.interpreter.run(parameter.default if call.complete else None)
                if parameter.type and path_of(given).startswith(UNKNOWN):
                    given = self.interpreter.cpp.typed(parameter.type, given)
                passed[parameter.name] = given
        self.state.frame.scope.names.update(passed)
