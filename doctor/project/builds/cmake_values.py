"""CMake's variables, and the expansion of a command's arguments."""

import re
from collections import ChainMap
from collections.abc import Iterable

from gpudoctor.project.builds.cmake_syntax import Argument, items
from gpudoctor.project.builds.reading import Reading
from gpudoctor.project.builds.units import UNKNOWN

_MARK = re.compile(r"\\.|\$(?:ENV|CACHE)?\{|\}", re.DOTALL)
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", ";": "\\;", "\n": ""}

# A package's variables need not bear its name: PythonLibs sets PYTHON_INCLUDE_DIRS.
_FOUND = re.compile(r"_INCLUDE(?:S|_DIRS?|_PATH)\Z")


class Values:
    """`saw_guess` is set whenever a variable is read that a guessed condition may have changed."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.scope: ChainMap[str, str | None] = ChainMap()
        """None hides an outer scope's value."""
        self.cache: dict[str, str] = {}
        self.environment = reading.machine.environment
        self.packages: set[str] = set()
        """In upper case, those that are taken as found. Their variables are unknown."""
        self.guessed: set[str] = set()
        self.is_guessing = False
        self.saw_guess = False

    def get(self, name: str) -> str | None:
        self.saw_guess |= name in self.guessed
        if (value := self.scope.get(name)) is None:
            value = self.cache.get(name)
        if value is not None:
            return self.reading.paid(value)
        prefixes = (name[: mark.start()].upper() for mark in re.finditer("_", name[:100]))
        is_of_a_package = not self.packages.isdisjoint(prefixes) or (self.packages and _FOUND.search(name))
        return UNKNOWN if UNKNOWN in name or is_of_a_package else None

    def text(self, name: str) -> str:
        return self.get(name) or ""

    def items(self, name: str) -> list[str]:
        return items(self.text(name))

    def set(self, name: str, value: str | Iterable[str] | None, *, in_parent: bool = False) -> None:
        text = value if value is None or isinstance(value, str) else ";".join(value)
        self.reading.afford(len(text or ""))
        if self.is_guessing or self.saw_guess:
            self.guessed.add(name)
        if in_parent and len(self.scope.maps) > 1:
            self.scope.setdefault(name, self.scope.get(name))
            self.scope.maps[1][name] = text
        elif not in_parent:
            self.scope[name] = text

    def expand(self, text: str) -> str:
        if "$" not in text and "\\" not in text:
            return text
        levels: list[list[str]] = [[""]]
        done = 0
        for mark in _MARK.finditer(text):
            levels[-1].append(text[done : mark.start()])
            done = mark.end()
            if mark[0][0] == "\\":
                levels[-1].append(_ESCAPES.get(mark[0][1], mark[0][1]))
            elif mark[0][0] == "$":
                levels.append([mark[0]])
            elif len(levels) == 1:
                levels[0].append("}")
            else:
                opening, *parts = levels.pop()
                name = "".join(parts)
                value = self.environment.get(name, "") if opening == "$ENV{" else self.text(name)
                levels[-1].append(self.reading.paid(value))
        return "".join(part for level in levels for part in level) + text[done:]

    def arguments(self, written: list[Argument]) -> list[Argument]:
        found = []
        for text, kind in written:
            value = self.reading.paid(text if kind == "bracket" else self.expand(text))
            found += [Argument(each, kind) for each in (items(value) if kind == "bare" else [value])]
        self.reading.step(len(found) // 4)
        return found
