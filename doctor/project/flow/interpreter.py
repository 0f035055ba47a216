"""Walks lowered statements and expressions with abstract values."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from gpudoctor.project.flow import once_flags, operations
from gpudoctor.project.flow import syntax as s
from gpudoctor.project.flow.calls import Calls
from gpudoctor.project.flow.files import Files
from gpudoctor.project.flow.names_cpp import CppNames
from gpudoctor.project.flow.names_python import PythonNames
from gpudoctor.project.flow.rule import Rule
from gpudoctor.project.flow.spawns import FORKS
from gpudoctor.project.flow.spawns_cpp import CppSpawns
from gpudoctor.project.flow.spawns_python import PythonSpawns
from gpudoctor.project.flow.state import State, Writes
from gpudoctor.project.flow.values import (
    Closure,
    Constant,
    Entry,
    External,
    Invocation,
    Mapping,
    Place,
    Sequence,
    Value,
    either,
    is_callable,
    items_of,
    of_type,
    options,
    path_of,
    truth,
)

_MAX_UNROLLED = 4


class Interpreter:
    """Follows one program, in one language."""

    def __init__(self, files: Files, language: str, relevant: re.Pattern[bytes]) -> None:
        self.files = files
        self.state = State()
        self.rules: list[Rule] = []
        self.calls = Calls(self, relevant)
        self.spawns = CppSpawns(self) if language == "cpp" else PythonSpawns(self)
        self.python, self.cpp = PythonNames(self), CppNames(self)
        self.names = self.cpp if language == "cpp" else self.python
        self._deciding = False

    def place(self, node: s.Node) -> Place:
        return Place(self.state.frame.scope.source, node, self.state.conditions)

    def run(self, node: s.Node | None) -> Value:
        if node is None:
            return External()
        self.files.spend()
        return _STEPS[type(node)](self, node) or External()

    def _unless_reassigned(self, name: str, value: Value) -> Value:
        """Treats a shared variable as unknown if it is assigned in several places."""
        sources = {self.state.frame.scope.source, *(each.place.source for each in of_type(Constant, value))}
        return External() if any(self.files.is_reassigned(name, source) for source in sources) else value

    def _name(self, node: s.Name) -> Value:
        value = self.names.look_up(node.name)
        is_shared = self._deciding and node.name not in self.state.frame.scope.names
        return self._unless_reassigned(node.name, value) if is_shared else value

    def _member(self, node: s.Member) -> Value:
        value = either([self.names.member(owner, node.name) for owner in options(self.run(node.owner))])
        return self._unless_reassigned(node.name, value) if self._deciding else value

    def _index(self, node: s.Index) -> Value:
        owner, key = self.run(node.owner), self.run(node.key)
        found = [operations.item(each, key) for each in options(owner)]
        return External() if self._deciding else either(found)

    def _spread(self, nodes: list[s.Node]) -> tuple[Sequence, Mapping]:
        """Splits arguments, or the contents of a list or dict, into positional items and key-value pairs."""
        items, pairs = Sequence([]), Mapping([])
        for node in nodes:
            if isinstance(node, s.Pair):
                pairs.put(Entry(self.run(node.key), self.run(node.value), self.place(node)))
            elif not isinstance(node, s.Spread):
                items.items.append(self.run(node))
            elif self.place(node).text.startswith("**"):
                operations.update(pairs, self.run(node.value))
            else:
                operations.extend(items, self.run(node.value))
        return items, pairs

    def _literal_container(self, node: s.ListLiteral | s.DictLiteral) -> Value:
        items, pairs = self._spread(node.items)
        items.is_list = self.state.frame.scope.source.content.startswith(b"[", node.start)
        value = items if isinstance(node, s.ListLiteral) else pairs
        for rule in self.rules:
            rule.built(value, self.place(node))
        return value

    def _call(self, node: s.Call) -> Value:
        callee = self.run(node.callee)
        deciding, self._deciding = self._deciding, False
        items, pairs = self._spread(node.arguments)
        complete = items.exact and pairs.exact
        result = self.calls.call(Invocation(callee, items.items, pairs, self.place(node), complete))
        self._deciding = deciding
        # A function may return a variable that another thread changes.
        return External() if deciding and path_of(callee) not in FORKS else result

    def _operation(self, node: s.Operation) -> Value:
        operands = [self.run(each) for each in node.operands]
        array = next((each for each in operands if each.on_gpu), None)
        if array and node.operator in operations.ARITHMETIC:
            return self.calls.special(array, "__arithmetic__", [], self.place(node))
        return operations.apply(node.operator, operands, self.place(node))

    def _block(self, node: s.Block) -> None:
        frame = self.state.frame
        for statement in node.statements:
            if frame.exited:
                break
            self.run(statement)

    def _if(self, node: s.If) -> Value:
        deciding, self._deciding = self._deciding, True
        test = once_flags.known_value(self.state, node.test) or self.run(node.test)
        self._deciding = deciding
        decided = truth(test)
        if decided is None:
            return self._both_sides(node)
        taken, other = (node.then, node.otherwise) if decided else (node.otherwise, node.then)
        if other and (watching := [rule for rule in self.rules if rule.wants_skipped()]):
            calls = self._dry_run(other)
            for rule in watching:
                rule.skipped(calls, self.place(node.test), test)
        return self.run(taken)

    def _dry_run(self, node: s.Node) -> list[Invocation]:
        """Returns the external calls that `node` would make, and discards its side effects."""
        frame, rules, recorder = self.state.frame, self.rules, _Recorder(self.state)
        results, exits = frame.results[:], frame.early_exits[:]
        self.rules = [recorder]
        with self.state.tentatively(self.state.conditions):
            self.run(node)
        self.rules, frame.exited, frame.results, frame.early_exits = rules, "", results, exits
        return recorder.calls

    def _both_sides(self, node: s.If) -> Value:
        state, frame = self.state, self.state.frame
        test = frame.scope.source.content[node.test.start : node.test.end]
        staying: list[Writes] = []
        values, exit_kinds = [], set()
        for side, branch in ((True, node.then), (False, node.otherwise)):
            with state.tentatively((*state.conditions, (test, side))) as writes:
                values.append(self.run(branch))
            if not frame.exited:
                staying.append(writes)
            elif frame.exited == "return":
                frame.early_exits.append(writes)
            exit_kinds.add(frame.exited)
            frame.exited = ""
        state.merge(staying)
        if not staying:
            frame.exited = "return" if "return" in exit_kinds else "raise"
        return either(values)

    def _loop(self, node: s.Loop) -> Value:
        over, frame = self.run(node.over), self.state.frame
        for name in _assigned(node.body):
            if of_type(Constant, frame.scope.names.get(name)):
                self.state.write(frame.scope.names, name, External())
        items, elements = items_of(over), []
        # Unroll a short loop over functions or argument tuples, since each may behave differently.
        is_few = len(items) <= _MAX_UNROLLED and any(
            is_callable(each) or of_type(Sequence, each) for each in items
        )
        self.state.loops += (node,)
        for item in items if is_few else [either(items)]:
            if node.target:
                self.assign(node.target, item, node)
            elements.append(self.run(node.body))
            frame.exited = ""
        self.state.loops = self.state.loops[:-1]
        return Sequence(elements, exact=False)

    def _with(self, node: s.With) -> None:
        manager = self.run(node.manager)
        self.calls.special(manager, "__enter__", [], self.place(node.manager))
        if node.target:
            self.assign(node.target, manager, node)
        self.run(node.body)
        exited, self.state.frame.exited = self.state.frame.exited, ""
        self.calls.special(manager, "__exit__", [], self.place(node.manager))
        self.state.frame.exited = exited

    def _assign(self, node: s.Assign) -> Value:
        value = self.run(node.value)
        self.assign(node.target, value, node)
        return value

    def assign(self, target: s.Node, value: Value, statement: s.Node) -> None:
        if isinstance(target, s.Name):
            self.state.write(self.names.slots_for(target.name), target.name, value)
        elif isinstance(target, s.Member):
            for owner in options(self.run(target.owner)):
                self.state.write(owner.members, target.name, value)
        elif isinstance(target, s.Index):
            arguments = [self.run(target.key), value]
            self.calls.special(self.run(target.owner), "__setitem__", arguments, self.place(statement))
        elif isinstance(target, s.ListLiteral):
            for position, each in enumerate(target.items):
                key = Constant(position, self.place(each))
                self.assign(each, either([operations.item(one, key) for one in options(value)]), statement)

    def _delete(self, node: s.Delete) -> None:
        if isinstance(node.target, s.Index):
            owner, key = self.run(node.target.owner), self.run(node.target.key)
            self.calls.special(owner, "pop", [key], self.place(node))

    def _exit(self, node: s.Exit) -> None:
        if not node.raises:
            self.state.frame.results.append(self.run(node.value))
        self.state.frame.exited = "raise" if node.raises else "return"

    def _function(self, node: s.Function) -> Value:
        if node.name:
            return self.python.define_function(node)
        frame = self.state.frame
        return Closure(node, frame.scope, frame.this, frame.closure.owner if frame.closure else None)


class _Recorder(Rule):
    def __init__(self, state: State) -> None:
        super().__init__(state)
        self.calls: list[Invocation] = []

    def called(self, call: Invocation, result: Value) -> None:
        self.calls.append(call)


def _assigned(node: s.Node | None) -> Iterator[str]:
    """The variables that statements set, which may differ from one iteration of a loop to the next."""
    if isinstance(node, s.Assign) and isinstance(node.target, s.Name):
        yield node.target.name
    elif isinstance(node, s.Block):
        for statement in node.statements:
            yield from _assigned(statement)
    elif isinstance(node, s.If):
        yield from _assigned(node.then)
        yield from _assigned(node.otherwise)
    elif isinstance(node, s.Loop | s.With):
        yield from _assigned(node.body)


_STEPS: dict[type[s.Node], Callable[[Interpreter, Any], Value | None]] = {
    s.Literal: lambda self, node: Constant(node.value, self.place(node)),
    s.Name: Interpreter._name,
    s.Member: Interpreter._member,
    s.Index: Interpreter._index,
    s.Spread: lambda self, node: self.run(node.value),
    s.Pair: lambda self, node: self.run(node.value),
    s.Call: Interpreter._call,
    s.ListLiteral: Interpreter._literal_container,
    s.DictLiteral: Interpreter._literal_container,
    s.Operation: Interpreter._operation,
    s.Block: Interpreter._block,
    s.If: Interpreter._if,
    s.Loop: Interpreter._loop,
    s.Parallel: lambda self, node: self.spawns.parallel(self.run(node.body), self.place(node)),
    s.With: Interpreter._with,
    s.Assign: Interpreter._assign,
    s.Delete: Interpreter._delete,
    s.Exit: Interpreter._exit,
    s.Nonlocal: lambda self, node: self.state.frame.scope.outer.update(node.names),
    s.Import: lambda self, node: self.python.run_import(node),
    s.Declare: lambda self, node: self.cpp.declare(node),
    s.Function: Interpreter._function,
    s.Class: lambda self, node: self.python.define_class(node),
}
