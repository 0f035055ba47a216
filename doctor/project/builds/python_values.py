"""What a setup.py may do with plain values. Nothing of the project is imported or called.

A value is None, a bool, a number, a `str`, a `list` (which stands for tuples and sets too), a `dict`, or
one of the classes here. What is not known is the text `UNKNOWN`, so it shows in any text made from it.
"""

import ast
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from gpudoctor.project.builds.reading import Reading
from gpudoctor.project.builds.units import UNKNOWN

Value = Any

ERRORS = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError)
"""What an operation raises on values that it does not take. The result is then unknown."""
_LARGEST = 1 << 64
_TEXT_METHODS = {
    "split", "rsplit", "splitlines", "strip", "lstrip", "rstrip", "lower", "upper", "partition", "rpartition",
    "removeprefix", "removesuffix", "isdigit", "find", "count",
}  # fmt: skip
_METHODS: dict[type, set[str]] = {
    list: {"append", "extend", "insert", "pop", "copy", "clear", "reverse"},
    dict: {"get", "setdefault", "update", "pop", "copy"},
}
_ARITHMETIC: dict[type[ast.operator], Callable[[Any, Any], Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod, ast.Div: operator.truediv, ast.BitOr: operator.or_,
}  # fmt: skip
_COMPARISONS: dict[type[ast.cmpop], Callable[[Any, Any], Any]] = {
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge, ast.Is: operator.is_, ast.IsNot: operator.is_not,
    ast.In: lambda item, all: item in all, ast.NotIn: lambda item, all: item not in all,
}  # fmt: skip


class PathText(str):
    """A `pathlib.Path`."""


class VersionText(str):
    """torch's version, which compares as a version."""


@dataclass(frozen=True)
class Imported:
    """A module, or something in one, by its full name."""

    name: str


@dataclass(eq=False)
class Record:
    """An object that is known by its attributes, such as an extension."""

    fields: dict[str, Value]


def is_unknown(value: Value) -> bool:
    return isinstance(value, Imported) or (isinstance(value, str) and UNKNOWN in value)


def is_scalar(value: Value) -> bool:
    return value is None or isinstance(value, str | int | float)


def text_of(value: Value) -> str:
    return str(value) if is_scalar(value) else UNKNOWN


def elements(value: Value) -> list[Value]:
    return list(value) if isinstance(value, list | dict) else [UNKNOWN]


def flat(value: Value) -> Value:
    """Refuses nested containers, since comparing those can take any time."""
    if isinstance(value, Record) or (isinstance(value, list) and not all(map(is_scalar, value))):
        raise TypeError
    if isinstance(value, dict):
        raise TypeError
    return value


def size_of(value: Value) -> int:
    return len(value) * (1 if isinstance(value, str) else 8) if isinstance(value, str | list | dict) else 1


def version_of(text: Value) -> Value:
    """As a list of three numbers, which compares as versions do."""
    if isinstance(text, list):
        return [*text, 0, 0][:3]
    match = re.match(r"[0-9]{1,9}(?:\.[0-9]{1,9}){0,2}", text_of(text))
    return version_of(list(map(int, match[0].split(".")))) if match else UNKNOWN


def compared(how: ast.cmpop, left: Value, right: Value) -> Value:
    right = list(right) if isinstance(right, dict) else right
    if isinstance(left, VersionText) and not isinstance(how, ast.In | ast.NotIn):
        left, right = version_of(left), version_of(right)
    if is_unknown(left) or is_unknown(right):
        return UNKNOWN
    if isinstance(how, ast.Is | ast.IsNot):
        return _COMPARISONS[type(how)](left, right)
    return _COMPARISONS[type(how)](flat(left), flat(right))


def _filled(reading: Reading, text: str, pattern: str, value_for: Callable[[re.Match[str]], Value]) -> str:
    return re.sub(pattern, lambda match: reading.paid(text_of(value_for(match))), text)


def combined(reading: Reading, how: ast.operator, left: Value, right: Value) -> Value:
    left, right = (UNKNOWN if isinstance(each, Imported) else each for each in (left, right))
    reading.afford(size_of(left) + size_of(right))
    if isinstance(how, ast.Add) and list in (type(left), type(right)):
        return elements(left) + elements(right)
    if isinstance(how, ast.Div) and isinstance(left, str):
        return PathText(right if text_of(right).startswith("/") else f"{left.rstrip('/')}/{text_of(right)}")
    if isinstance(how, ast.Mod) and isinstance(left, str):
        rest = iter(right if isinstance(right, list) else [right])
        return _filled(reading, left, "%.", lambda match: "%" if match[0] == "%%" else next(rest, UNKNOWN))
    if isinstance(how, ast.Mult) and not all(isinstance(each, int | float) for each in (left, right)):
        return UNKNOWN
    result = _ARITHMETIC[type(how)](left, right)
    return UNKNOWN if isinstance(result, int) and abs(result) > _LARGEST else result


def _text_method(
    reading: Reading, text: str, name: str, given: list[Value], named: dict[str, Value]
) -> Value:
    if name == "format":
        rest, by_key = iter(given), {**{str(at): each for at, each in enumerate(given)}, **named}
        pattern = r"\{([^{}]*+)\}"
        return _filled(
            reading, text, pattern, lambda at: by_key.get(at[1], UNKNOWN) if at[1] else next(rest, UNKNOWN)
        )
    if name == "join":
        parts = [reading.paid(text_of(each)) for each in elements(given[0])]
        reading.afford(len(parts) * len(text))
        return text.join(parts)
    if name == "replace":
        reading.afford(text.count(given[0]) * len(given[1]))
        return text.replace(*given)
    if text == UNKNOWN or name == "decode":
        return text
    if name in ("startswith", "endswith"):
        return getattr(text, name)(tuple(given[0]) if isinstance(given[0], list) else given[0])
    result = getattr(text, name)(*given) if name in _TEXT_METHODS else UNKNOWN
    return list(result) if isinstance(result, tuple) else result


def method(reading: Reading, owner: Value, name: str, given: list[Value], named: dict[str, Value]) -> Value:
    if isinstance(owner, str):
        return _text_method(reading, owner, name, given, named)
    if name == "extend":
        given = [elements(given[0])]
    if name in _METHODS.get(type(owner), ()):
        return getattr(owner, name)(*given, **named)
    if isinstance(owner, dict) and name in ("items", "keys", "values"):
        return [list(each) if name == "items" else each for each in getattr(owner, name)()]
    if isinstance(owner, list) and name in ("remove", "sort", "index", "count"):
        return getattr(flat(owner), name)(*map(flat, given))
    if isinstance(owner, list):
        owner.append(given[0] if name == "add" else UNKNOWN)
    return UNKNOWN


def _number(kind: Callable[[Any], Value]) -> Callable[[Value], Value]:
    return lambda value: kind(value[:20] if isinstance(value, str) else value)


BUILT_IN: dict[str, Callable[..., Value]] = {
    "str": text_of,
    "int": _number(int),
    "float": _number(float),
    "bool": lambda value: UNKNOWN if is_unknown(value) else bool(value),
    "len": lambda value: UNKNOWN if UNKNOWN in flat(value) else len(value),
    **dict.fromkeys(("list", "tuple", "reversed"), lambda *given: elements(given[0]) if given else []),
    "set": lambda *given: list(dict.fromkeys(flat(elements(given[0])))) if given else [],
    "sorted": lambda value, **_: sorted(flat(elements(value))),
    "dict": dict,
    "zip": lambda *values: [list(each) for each in zip(*map(elements, values), strict=False)],
    "enumerate": lambda value: [list(each) for each in enumerate(elements(value))],
    "any": lambda value: UNKNOWN if UNKNOWN in flat(elements(value)) else any(value),
    "all": lambda value: UNKNOWN if UNKNOWN in flat(elements(value)) else all(value),
    "range": lambda *numbers: list(range(*numbers)[:1000]),
}
