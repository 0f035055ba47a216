"""Evaluates the expressions of a setup.py."""

import ast
import re
from abc import ABC, abstractmethod
from collections import ChainMap
from collections.abc import Iterator
from dataclasses import dataclass

from gpudoctor.project.builds import python_values as values
from gpudoctor.project.builds.python_library import Library, attribute
from gpudoctor.project.builds.python_values import (
    ERRORS,
    Imported,
    PathText,
    Record,
    Value,
    elements,
    is_unknown,
)
from gpudoctor.project.builds.reading import Reading
from gpudoctor.project.builds.units import UNKNOWN

_NO_TEXT = re.compile("[\0\ud800-\udfff]")

Scope = ChainMap[str, Value]


@dataclass(eq=False)
class Function:
    node: ast.FunctionDef | ast.Lambda
    scope: Scope


class Expressions(ABC):
    def __init__(self, reading: Reading) -> None:
        self.reading, self.library = reading, Library(reading)
        self.scope: Scope = ChainMap({"__name__": "__main__", "__file__": reading.path})

    @abstractmethod
    def call_own(self, function: Function, given: list[Value], named: dict[str, Value]) -> Value: ...

    @abstractmethod
    def call_other(self, name: str, given: list[Value], named: dict[str, Value], line: int) -> Value: ...

    def imported(self, name: str) -> Value:
        return self.library.constants.get(name, Imported(name))

    def value(self, node: ast.expr | None) -> Value:
        self.reading.step()
        handler = getattr(self, f"_on_{type(node).__name__.lower()}", None)
        try:
            result = handler(node) if handler else None if node is None else UNKNOWN
        except ERRORS:
            return UNKNOWN
        self.reading.afford(values.size_of(result))
        return result

    def truth(self, node: ast.expr) -> bool | None:
        """None if it is not known."""
        return None if is_unknown(value := self.value(node)) else bool(value)

    def bind(self, target: ast.expr, value: Value) -> None:
        if isinstance(target, ast.Name):
            self.scope[target.id] = value
        elif isinstance(target, ast.Tuple | ast.List):
            fits = isinstance(value, list) and len(value) == len(target.elts)
            for index, each in enumerate(target.elts):
                self.bind(each, value[index] if fits else UNKNOWN)
        elif isinstance(target, ast.Attribute) and isinstance(owner := self.value(target.value), Record):
            owner.fields[target.attr] = value
        elif isinstance(target, ast.Subscript):
            owner, key = self.value(target.value), self.value(target.slice)
            if isinstance(owner, dict) and values.is_scalar(key):
                owner[key] = value
            elif isinstance(owner, list):
                owner.append(UNKNOWN)

    def _on_constant(self, node: ast.Constant) -> Value:
        is_plain = values.is_scalar(node.value) and not (
            isinstance(node.value, str) and _NO_TEXT.search(node.value)
        )
        return node.value if is_plain and not (isinstance(node.value, int) and node.value >> 64) else UNKNOWN

    def _on_name(self, node: ast.Name) -> Value:
        return self.scope.get(node.id, Imported(node.id))

    def _spread(self, nodes: list[ast.expr]) -> list[Value]:
        found = []
        for node in nodes:
            found += elements(self.value(node.value)) if isinstance(node, ast.Starred) else [self.value(node)]
        return found

    def _on_list(self, node: ast.List) -> Value:
        return self._spread(node.elts)

    _on_tuple = _on_set = _on_list

    def _on_dict(self, node: ast.Dict) -> Value:
        found: dict[Value, Value] = {}
        for key, value in zip(node.keys, node.values, strict=True):
            found.update({self.value(key): self.value(value)} if key else self.value(value))
        return found

    def _on_joinedstr(self, node: ast.JoinedStr) -> Value:
        parts = (each.value if isinstance(each, ast.FormattedValue) else each for each in node.values)
        return "".join(values.text_of(self.value(each)) for each in parts)

    def _on_binop(self, node: ast.BinOp) -> Value:
        return values.combined(self.reading, node.op, self.value(node.left), self.value(node.right))

    def _on_unaryop(self, node: ast.UnaryOp) -> Value:
        if isinstance(node.op, ast.Not):
            return UNKNOWN if (truth := self.truth(node.operand)) is None else not truth
        return -self.value(node.operand) if isinstance(node.op, ast.USub) else UNKNOWN

    def _on_boolop(self, node: ast.BoolOp) -> Value:
        is_known = True
        for each in node.values:
            if is_unknown(value := self.value(each)):
                is_known = False
            elif bool(value) == isinstance(node.op, ast.Or):
                return value if is_known or isinstance(value, bool) else UNKNOWN
        return value if is_known else UNKNOWN

    def _on_compare(self, node: ast.Compare) -> Value:
        left = self.value(node.left)
        for how, other in zip(node.ops, node.comparators, strict=True):
            if (result := values.compared(how, left, right := self.value(other))) is not True:
                return result
            left = right
        return True

    def _on_ifexp(self, node: ast.IfExp) -> Value:
        if (truth := self.truth(node.test)) is not None:
            return self.value(node.body if truth else node.orelse)
        other = self.value(node.orelse)
        return [*other, UNKNOWN] if isinstance(other, list) else UNKNOWN

    def _on_lambda(self, node: ast.Lambda) -> Value:
        return Function(node, self.scope)

    def _on_attribute(self, node: ast.Attribute) -> Value:
        owner = self.value(node.value)
        if isinstance(owner, Imported):
            return self.imported(f"{owner.name}.{node.attr}")
        return (
            self.library.of_path(owner, node.attr)
            if isinstance(owner, PathText)
            else attribute(owner, node.attr)
        )

    def _on_subscript(self, node: ast.Subscript) -> Value:
        if is_unknown(owner := self.value(node.value)):
            return UNKNOWN
        if isinstance(part := node.slice, ast.Slice):
            return owner[self.value(part.lower) : self.value(part.upper) : self.value(part.step)]
        return owner[self.value(part)]

    def _bindings(self, generators: list[ast.comprehension]) -> Iterator[None]:
        if not generators:
            yield None
            return
        for item in elements(self.value(generators[0].iter)):
            self.reading.step()
            self.bind(generators[0].target, item)
            if all(self.truth(each) is not False for each in generators[0].ifs):
                yield from self._bindings(generators[1:])

    def _on_listcomp(self, node: ast.ListComp | ast.DictComp) -> Value:
        outer, self.scope = self.scope, self.scope.new_child()
        try:
            if isinstance(node, ast.DictComp):
                return {self.value(node.key): self.value(node.value) for _ in self._bindings(node.generators)}
            return [self.value(node.elt) for _ in self._bindings(node.generators)]
        finally:
            self.scope = outer

    _on_setcomp = _on_generatorexp = _on_dictcomp = _on_listcomp

    def _on_call(self, node: ast.Call) -> Value:
        is_method = isinstance(node.func, ast.Attribute)
        owner = self.value(node.func.value if isinstance(node.func, ast.Attribute) else node.func)
        given = self._spread(node.args)
        named: dict[str, Value] = {}
        for keyword in node.keywords:
            value = self.value(keyword.value)
            named.update(
                {keyword.arg: value} if keyword.arg else value if isinstance(value, dict) else {"": UNKNOWN}
            )
        name = getattr(node.func, "attr", "")
        if not is_method or isinstance(owner, Imported):
            callee = self.imported(f"{owner.name}.{name}") if is_method else owner
            return self._called(callee, given, named, node.lineno)
        if isinstance(owner, PathText):
            return self.library.path_method(owner, name, given)
        if owner is self.library.environment and name == "get":
            return self.library.variable(*given, **named)
        return values.method(self.reading, owner, name, given, named)

    def _called(self, callee: Value, given: list[Value], named: dict[str, Value], line: int) -> Value:
        self.reading.step(sum(map(values.size_of, given)) // 32)
        if isinstance(callee, Function):
            return self.call_own(callee, given, named)
        if not isinstance(callee, Imported):
            return UNKNOWN
        if callee.name in ("map", "filter") and len(given) == 2:
            with self.reading.deeper():
                pairs = [(each, self._called(given[0], [each], {}, line)) for each in elements(given[1])]
            return [new if callee.name == "map" else old for old, new in pairs if new or callee.name == "map"]
        function = self.library.function(callee.name)
        return function(*given, **named) if function else self.call_other(callee.name, given, named, line)
