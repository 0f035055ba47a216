"""The reading of one build: its limits, its access to the disk, and what it has found."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase

from gpudoctor.core.findings import Location
from gpudoctor.project.builds.units import UNKNOWN, Machine, Unit
from gpudoctor.project.walk import read_source

MAX_STEPS = 2_000_000
MAX_DEPTH = 48
MAX_TEXT = 1 << 22
_CHARACTERS_PER_STEP = 32
_LONGEST_PATH = 4096
_WILDCARD = re.compile(r"[*?[]")


class TooMuch(Exception):
    """The build file is beyond a limit, and is not read further."""


class Reading:
    def __init__(self, root: str, path: str, machine: Machine, steps: int = MAX_STEPS) -> None:
        self.root, self.path, self.machine = root, path, machine
        self.steps_left = steps
        self.units: list[Unit] = []
        self.generated: set[str] = set()
        """The names, without folders, of files that the build writes."""
        self.files: set[str] = set()
        """The build files that were read."""
        self.is_whole = True
        self._depth = 0
        self._listings: dict[str, list[str]] = {}

    def step(self, count: int = 1) -> None:
        self.steps_left -= count
        if self.steps_left < 0:
            raise TooMuch

    def afford(self, size: int) -> None:
        """Pays for a text of this size, before or after it is made."""
        if size > MAX_TEXT:
            raise TooMuch
        self.step(1 + size // _CHARACTERS_PER_STEP)

    def paid(self, text: str) -> str:
        self.afford(len(text))
        return text

    @contextmanager
    def deeper(self) -> Iterator[None]:
        if self._depth >= MAX_DEPTH:
            raise TooMuch
        self._depth += 1
        try:
            yield
        finally:
            self._depth -= 1

    @contextmanager
    def within_limits(self) -> Iterator[None]:
        """What was found before a limit was reached stands."""
        try:
            yield
        except (TooMuch, RecursionError):
            self.is_whole = False

    def text_of(self, path: str) -> str | None:
        """A regular file's text, with LF for CRLF; None if it cannot be read."""
        with suppress(OSError):
            if os.path.isfile(path) and (content := read_source(path)) is not None and b"\0" not in content:
                self.step(1 + len(content) // _CHARACTERS_PER_STEP)
                self.files.add(path)
                return content.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n")
        return None

    def place(self, path: str, line: int) -> Location:
        """A line outside the project is stood in for by the first build file."""
        if not path.startswith(os.path.join(self.root, "")):
            path, line = self.path, 1
        return Location(path[len(self.root) :].lstrip(os.sep).replace(os.sep, "/"), line)

    def generates(self, path: str) -> None:
        self.generated.add(os.path.basename(path))

    def names_in(self, folder: str) -> list[str]:
        if folder not in self._listings:
            try:
                self._listings[folder] = sorted(os.listdir(folder))
            except (OSError, ValueError):
                self._listings[folder] = []
        self.step(1 + len(self._listings[folder]) // 4)
        return self._listings[folder]

    def _folders_under(self, folder: str, start: str) -> list[str]:
        """`start` and the folders in it, as far as they are in the project. Links are not followed."""
        found = [start]
        if os.path.join(os.path.normpath(os.path.join(folder, start)), "").startswith(self.root):
            for each in found:
                paths = (os.path.join(each, name) for name in self._visible(folder, each, "*"))
                for path in paths:
                    self.step()
                    if os.path.isdir(full := os.path.join(folder, path)) and not os.path.islink(full):
                        found.append(path)
        return found

    def _visible(self, folder: str, inner: str, pattern: str) -> list[str]:
        names = self.names_in(os.path.join(folder, inner))
        return [
            name for name in names if fnmatchcase(name, pattern) and (name[0] != "." or pattern[0] == ".")
        ]

    def glob(self, folder: str, pattern: str, recursive: bool = False) -> list[str]:
        """The paths that match, relative to `folder` if the pattern is. `recursive` is as in Python's."""
        if UNKNOWN in pattern:
            return [UNKNOWN]
        if len(pattern) > _LONGEST_PATH or not pattern:
            return []
        found = ["/" if pattern.startswith("/") else ""]
        for part in pattern.lstrip("/").split("/"):
            self.step(len(found))
            if part == "**" and recursive:
                found = [inner for each in found for inner in self._folders_under(folder, each)]
            elif _WILDCARD.search(part):
                found = [os.path.join(at, name) for at in found for name in self._visible(folder, at, part)]
            else:
                found = [os.path.join(each, part) for each in found]
        return [each for each in dict.fromkeys(found) if each and os.path.exists(os.path.join(folder, each))]


def has_wildcard(text: str) -> bool:
    return _WILDCARD.search(text) is not None
