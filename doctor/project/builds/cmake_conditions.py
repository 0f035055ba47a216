"""Evaluates CMake's `if` conditions and generator expressions."""

import operator
import os
import re
from collections import deque
from collections.abc import Callable, Container
from typing import Any

from gpudoctor.project.builds.cmake_syntax import Argument, items
from gpudoctor.project.builds.cmake_values import Values
from gpudoctor.project.builds.reading import Reading
from gpudoctor.project.builds.units import UNKNOWN

_FALSE = {"", "0", "OFF", "NO", "FALSE", "N", "IGNORE", "NOTFOUND"}
_TRUE = {"ON", "YES", "TRUE", "Y"}
_NUMBER = re.compile(r"-?[0-9]{1,18}(?:\.[0-9]{0,18})?")
_ORDERS: dict[str, Callable[[Any, Any], bool]] = {
    "EQUAL": operator.eq, "LESS": operator.lt, "GREATER": operator.gt,
    "LESS_EQUAL": operator.le, "GREATER_EQUAL": operator.ge,
}  # fmt: skip
_BINARY = {"MATCHES", "IN_LIST", *(kind + name for kind in ("", "STR", "VERSION_") for name in _ORDERS)}
_UNARY = {"DEFINED", "EXISTS", "IS_DIRECTORY", "IS_ABSOLUTE", "COMMAND", "TARGET", "POLICY"}
_MOST_REPEATS, _LONGEST_SUBJECT = 2, 300


def is_true(value: str) -> bool:
    return value.upper() not in _FALSE and not value.endswith("-NOTFOUND")


def _version(text: str) -> list[int]:
    match = re.match(r"[0-9]{1,9}(?:\.[0-9]{1,9}){0,3}", text)
    return [*map(int, match[0].split(".") if match else ()), 0, 0, 0, 0][:4]


def safe_pattern(reading: Reading, pattern: str, subject: str) -> re.Pattern[str] | None:
    """The project's regular expression, unless matching it might take very long."""
    repeats = len(re.findall(r"[*+]", re.sub(r"\\.", "", pattern)))
    choices = pattern.count("?") + pattern.count("(")
    if re.search(r"\)[*+]|\(\?|\{|\[\[|--|&&|~~|\|\|", pattern) or UNKNOWN in pattern + subject:
        return None
    if repeats > _MOST_REPEATS + 1 or choices > 6 or len(pattern) > _LONGEST_SUBJECT:
        return None
    if len(subject) > _LONGEST_SUBJECT // max(1, 4 * (repeats - _MOST_REPEATS)) and repeats:
        return None
    reading.step(1 + len(subject) ** (repeats + 1) // 20_000)
    try:
        return re.compile(pattern, re.DOTALL)
    except re.error:
        return None


class Condition:
    """What is unknown counts as there and as new, and sets `values.saw_guess`."""

    def __init__(self, values: Values, commands: Container[str], targets: Container[str]) -> None:
        self.values, self.commands, self.targets = values, commands, targets
        self.rest: deque[Argument] = deque()

    def holds(self, arguments: list[Argument]) -> bool:
        self.rest = deque(arguments)
        return self._chain()

    def _next_is(self, words: Container[str]) -> str:
        is_there = self.rest and self.rest[0].kind == "bare" and self.rest[0].text in words
        return self.rest.popleft().text if is_there else ""

    def _take(self) -> Argument:
        return self.rest.popleft() if self.rest else Argument("", "quoted")

    def _chain(self) -> bool:
        """AND and OR bind equally. A known operand may settle the result, whatever the other is."""
        values, outer = self.values, self.values.saw_guess
        values.saw_guess = False
        result = self._operand()
        while word := self._next_is(("AND", "OR")):
            left_is_guess, values.saw_guess = values.saw_guess, False
            right, settling = self._operand(), word == "OR"
            is_settled = (result == settling and not left_is_guess) or (
                right == settling and not values.saw_guess
            )
            values.saw_guess = (left_is_guess or values.saw_guess) and not is_settled
            result = (result or right) if settling else (result and right)
        values.saw_guess |= outer
        return result

    def _operand(self) -> bool:
        with self.values.reading.deeper():
            if self._next_is(("NOT",)):
                return not self._operand()
            if self._next_is(("(",)):
                result = self._chain()
                self._next_is((")",))
                return result
        if word := self._next_is(_UNARY):
            return self._unary(word, self._take().text)
        left = self._take()
        if word := self._next_is(_BINARY):
            return self._binary(self._value(left), word, self._take())
        if _NUMBER.fullmatch(left.text) or left.text.upper() in _TRUE | _FALSE:
            return is_true(left.text)
        value = self.values.get(left.text) or "" if left.kind == "bare" else ""
        self.values.saw_guess |= UNKNOWN in value + left.text
        return is_true(value)

    def _value(self, argument: Argument) -> str:
        value = self.values.get(argument.text) if argument.kind == "bare" else None
        return argument.text if value is None else value

    def _unary(self, word: str, text: str) -> bool:
        if UNKNOWN in text or (word == "TARGET" and "::" in text and text not in self.targets):
            self.values.saw_guess = True
            return True
        if word == "DEFINED":
            value = (
                self.values.environment.get(text[4:-1]) if text.startswith("ENV{") else self.values.get(text)
            )
            self.values.saw_guess |= value == UNKNOWN
            return value is not None
        tests: dict[str, Callable[[str], bool]] = {
            "EXISTS": os.path.exists, "IS_DIRECTORY": os.path.isdir, "IS_ABSOLUTE": os.path.isabs,
            "COMMAND": lambda name: name.lower() in self.commands, "TARGET": self.targets.__contains__,
        }  # fmt: skip
        return tests.get(word, bool)(text)

    def _binary(self, left: str, word: str, other: Argument) -> bool:
        right = other.text if word == "MATCHES" else self._value(other)
        pattern = safe_pattern(self.values.reading, right, left) if word == "MATCHES" else None
        if UNKNOWN in left + right or (word == "MATCHES" and not pattern):
            self.values.saw_guess = True
            return "GREATER" in word
        if pattern:
            match = pattern.search(left)
            for index in range(pattern.groups + 1 if match else 0):
                self.values.scope[f"CMAKE_MATCH_{index}"] = match[index] if match else None
            return match is not None
        if word == "IN_LIST":
            return left in items(right)
        if word.startswith("STR"):
            return _ORDERS[word[3:]](left, right)
        if word.startswith("VERSION_"):
            return _ORDERS[word[8:]](_version(left), _version(right))
        are_numbers = bool(_NUMBER.fullmatch(left) and _NUMBER.fullmatch(right))
        return are_numbers and _ORDERS[word](float(left), float(right))


def _expression(text: str, facts: dict[str, str]) -> str:
    name, _, rest = text.partition(":")
    parts = rest.split(",")
    if name in ("0", "INSTALL_INTERFACE", "LINK_ONLY", "TARGET_OBJECTS", "DEVICE_LINK", "HOST_LINK"):
        return ""
    if name in ("1", "BUILD_INTERFACE"):
        return rest
    if name == "IF" and len(parts) == 3 and UNKNOWN not in parts[0]:
        return parts[1] if parts[0] == "1" else parts[2]
    if name in facts and not rest:
        return facts[name]
    truths = {
        "BOOL": is_true(rest), "NOT": rest == "0", "AND": "0" not in parts, "OR": "1" in parts,
        "STREQUAL": len(set(parts)) == 1, "EQUAL": len(set(parts)) == 1,
        "COMPILE_LANG_AND_ID": parts[0] == facts["COMPILE_LANGUAGE"]
        and facts.get(f"{parts[0]}_COMPILER_ID") in parts,
        **{key: value.upper() in rest.upper().split(",") for key, value in facts.items() if key == name},
    }  # fmt: skip
    is_settled = (name, truths.get(name)) in (("AND", False), ("OR", True))
    return str(int(truths[name])) if name in truths and (UNKNOWN not in rest or is_settled) else UNKNOWN


def generated(reading: Reading, words: list[str], facts: dict[str, str]) -> list[str]:
    """A list with its generator expressions evaluated. `facts` has the value of `CONFIG` and its kin."""
    levels: list[list[str]] = [[]]
    for part in re.split(r"(\$<|>)", reading.paid(";".join(words))):
        if part == "$<":
            levels.append([])
        elif part == ">" and len(levels) > 1:
            inner = reading.paid("".join(levels.pop()))
            levels[-1].append(_expression(inner, facts))
        else:
            levels[-1].append(part)
    return items("".join(levels[0]) + UNKNOWN * (len(levels) > 1))
