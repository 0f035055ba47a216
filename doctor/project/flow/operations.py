"""Operators, containers and the few library functions whose results the rules need."""

import operator
import posixpath
from collections.abc import Callable
from typing import Any

from gpudoctor.project.flow.values import (
    Constant,
    Entry,
    External,
    Invocation,
    Mapping,
    Place,
    Sequence,
    Value,
    either,
    is_constant,
    items_of,
    of_type,
    options,
    path_of,
    truth,
)  # fmt: skip

ARITHMETIC = {"+", "-", "*", "/", "@", "**"}
SOME_GPU = "cuda:?"
"""The path of a device string whose index is not known."""

_MAX_ITEMS = 64
_MAX_TEXT = 4096
_MAX_MAGNITUDE = 1 << 128


def _bounded(function: Callable[[Any, Any], Any], limit: int) -> Callable[[Any, Any], Any]:
    """Wraps an operator to reject a right operand above `limit`, which could give a huge result."""

    def bounded(left: Any, right: Any) -> Any:
        if isinstance(left, str) or abs(right) > limit:
            raise OverflowError
        return function(left, right)

    return bounded


_OPERATORS: dict[tuple[str, int], Callable[..., Any]] = {
    ("-", 1): operator.neg, ("not", 1): operator.not_,
    ("+", 2): operator.add, ("-", 2): operator.sub, ("/", 2): operator.truediv, ("//", 2): operator.floordiv,
    ("*", 2): _bounded(operator.mul, _MAX_MAGNITUDE), ("**", 2): _bounded(operator.pow, 128),
    ("<<", 2): _bounded(operator.lshift, 128),
    ("==", 2): operator.eq, ("!=", 2): operator.ne, ("is", 2): operator.eq, ("is not", 2): operator.ne,
    ("<", 2): operator.lt, ("<=", 2): operator.le, (">", 2): operator.gt, (">=", 2): operator.ge,
}  # fmt: skip
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "int": int, "float": float, "str": str, "bool": bool,
    "os.path.join": posixpath.join, "os.path.dirname": posixpath.dirname, "pathlib.Path": posixpath.join,
    "os.path.abspath": str, "os.path.realpath": str, "os.fspath": str,
}  # fmt: skip
_SAME_CONTENTS = {"list", "tuple", "sorted", "reversed", "iter", "copy.copy", "copy.deepcopy", "tqdm.tqdm"}
_SAME_PATH = {"resolve", "absolute", "as_posix"}


def _computed(function: Callable[..., Any], operands: list[Value], place: Place) -> Value:
    constants = [each for each in operands if isinstance(each, Constant)]
    if not constants or len(constants) < len(operands):
        return External()
    try:
        result = function(*(each.value for each in constants))
        too_big = len(result) > _MAX_TEXT if isinstance(result, str) else abs(result) > _MAX_MAGNITUDE
    except (ArithmeticError, TypeError, ValueError):
        return External()
    return External() if too_big or isinstance(result, complex) else Constant(result, place)


def apply(symbol: str, operands: list[Value], place: Place) -> Value:
    if symbol in ("and", "or") and len(operands) == 2:
        return _logical(symbol == "or", *operands)
    if symbol in ("concat", "+", "%") and _is_gpu_prefix(operands[0]):
        return External(SOME_GPU)
    if symbol == "concat":
        return _computed(lambda *pieces: "".join(map(str, pieces)), operands, place)
    if len(operands) == 2 and (joined := _joined(symbol, operands[0], operands[1], place)):
        return joined
    if function := _OPERATORS.get((symbol, len(operands))):
        result = _computed(function, operands, place)
        if isinstance(result, Constant) and isinstance(result.value, bool):
            result.members["from"] = operands[0].members.get("from", operands[0])
        return result
    return External()


def _is_gpu_prefix(value: Value | None) -> bool:
    is_template = isinstance(value, Constant) and str(value.value).startswith(("cuda:%", "cuda:{"))
    return is_template or is_constant(value, "cuda:")


def _logical(stops_on: bool, left: Value, right: Value) -> Value:
    if truth(left) is not None:
        return left if truth(left) is stops_on else right
    return right if truth(right) is stops_on and not stops_on else either([left, right])


def _joined(symbol: str, left: Value, right: Value, place: Place) -> Value | None:
    if symbol == "+" and of_type(Sequence, left):
        items = Sequence([])
        extend(items, left)
        extend(items, right)
        return items
    if symbol == "|" and (of_type(Mapping, left) or of_type(Mapping, right)):
        pairs = Mapping([])
        update(pairs, left)
        update(pairs, right)
        return pairs
    if symbol == "/" and isinstance(left, Constant) and isinstance(left.value, str):
        return _computed(posixpath.join, [left, right], place)
    return None


def item(owner: Value, key: Value) -> Value:
    if isinstance(owner, Sequence):
        position = key.value if isinstance(key, Constant) and owner.exact else None
        known = isinstance(position, int) and -len(owner.items) <= position < len(owner.items)
        return owner.items[position] if known and isinstance(position, int) else either(owner.items)
    if isinstance(owner, Mapping):
        entries = owner.find(key.value) if isinstance(key, Constant) else owner.entries
        return either([entry.value for entry in entries])
    return External(f"{path_of(owner) or '?'}[]", owner)


def extend(items: Sequence, more: Value) -> None:
    items.items += items_of(more)[: max(0, _MAX_ITEMS - len(items.items))]
    items.exact = items.exact and isinstance(more, Sequence) and more.exact and len(items.items) < _MAX_ITEMS


def update(pairs: Mapping, more: Value | None, place: Place | None = None) -> None:
    """With `place`, the entries hold only under the conditions of that place."""
    for option in options(more):
        pairs.exact = pairs.exact and isinstance(option, Mapping) and option.exact
        if not isinstance(option, Mapping):
            continue
        for entry in option.entries[:_MAX_ITEMS]:
            conditions = (*(place.conditions if place else ()), *entry.place.conditions)
            pairs.put(entry._replace(place=entry.place._replace(conditions=tuple(dict.fromkeys(conditions)))))


def library_call(call: Invocation) -> Value | None:
    """The result of a call on a container, or of a function that is known here."""
    receiver, first = call.receiver, call.argument(0)
    if isinstance(receiver, Mapping):
        return _on_mapping(receiver, call)
    if isinstance(receiver, Sequence):
        return _on_sequence(receiver, call)
    if isinstance(receiver, Constant) and call.name in _SAME_PATH:
        return receiver
    if call.name == "format" and _is_gpu_prefix(receiver):
        return External(SOME_GPU)
    if call.name == "get_provider_options":
        name = Constant("CUDAExecutionProvider", call.place)
        return Mapping([Entry(name, Mapping([], exact=False), call.place)], exact=False)
    if call.path in _FUNCTIONS:
        return _computed(_FUNCTIONS[call.path], call.arguments, call.place)
    copies_mapping = call.path in _SAME_CONTENTS and of_type(Mapping, first)
    if copies_mapping or call.path in ("dict", "collections.OrderedDict"):
        pairs = Mapping([])
        update(pairs, first)
        for key, value in (row for each in items_of(first) if len(row := items_of(each)) == 2):
            pairs.put(Entry(key, value, call.place))
        update(pairs, call.keywords)
        return pairs
    if call.path in _SAME_CONTENTS and of_type(Sequence, first):
        return Sequence(items_of(first), exact=False)
    if call.path in ("enumerate", "zip"):
        row = [either(items_of(each)) for each in call.arguments]
        return Sequence([Sequence(row if call.path == "zip" else [External(), *row])], exact=False)
    return None


def _on_mapping(pairs: Mapping, call: Invocation) -> Value:
    key, value = call.argument(0) or External(), call.argument(1) or External()
    is_new = isinstance(key, Constant) and not pairs.find(key.value)
    if call.name == "__setitem__" or (call.name == "setdefault" and is_new):
        pairs.put(Entry(key, value, call.place))
    elif call.name == "update":
        update(pairs, call.argument(0), call.place)
        update(pairs, call.keywords, call.place)
    elif call.name == "copy":
        return Mapping(pairs.entries[:], pairs.exact)
    found = item(pairs, key) if call.name in ("get", "pop", "setdefault") else External()
    if call.name == "pop":
        pairs.remove(key)
    return found


def _on_sequence(items: Sequence, call: Invocation) -> Value:
    if call.name in ("append", "insert", "__setitem__", "push_back", "emplace_back", "push", "emplace"):
        in_order = call.name == "append" or (call.name == "insert" and truth(call.argument(0)) is False)
        position = 0 if call.name == "insert" else len(items.items)
        items.items[position:position] = call.arguments[-1:] if len(items.items) < _MAX_ITEMS else []
        items.exact = items.exact and in_order and not call.place.conditions
    elif call.name == "extend":
        extend(items, call.argument(0) or External())
    elif call.name in ("pop", "front", "back", "at"):
        items.exact = False
        return either(items.items)
    return External()
