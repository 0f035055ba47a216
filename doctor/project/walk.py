"""One walk of a project's folders, which finds its source files and its binaries."""

import os
import re
import stat
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from pathspec import GitIgnoreSpec

from gpudoctor.core.errors import InputError
from gpudoctor.core.units import MIB, format_size
from gpudoctor.facts.project import Skipped
from gpudoctor.project.decoded import decoded
from gpudoctor.project.dependencies.kinds import declares_dependencies
from gpudoctor.project.languages import is_requirements, language_of, language_of_script
from gpudoctor.project.source import Source

MAX_FILE_SIZE = 8 * MIB
MAX_DEPTH = 100
# Git-ignored folders are searched for binaries alone, and may hold millions of training images.
MAX_IGNORED_ENTRIES = 50_000
MAX_IGNORED_ENTRIES_PER_FOLDER = 2_000

_SKIPPED_FOLDERS = {".git", ".hg", ".svn", ".gpudoctor", ".tox", ".nox", ".ipynb_checkpoints"} | {
    "__pycache__", "node_modules", "site-packages", "dist-packages", "CMakeFiles",
}  # fmt: skip
_ENVIRONMENT_MARKS = {"pyvenv.cfg", "conda-meta"}
# Usually git-ignored, but scanned anyway, because builds read their settings from them.
_LOCAL_BUILD_SETTINGS = {"Makefile.config", "config.mk"}
_LIBRARY = re.compile(r"\.(?:so(?:\.\d+)*|dll|exe|pyd)\Z", re.IGNORECASE)
_PROGRAM = re.compile(r"[^.]+(?:\.bin|\.out)?")
_HEAD_SIZE = 128
# A file of one of these kinds that the user names is a requirements file.
_LISTS = (".txt", ".in")


class _Spec(NamedTuple):
    exact: GitIgnoreSpec
    any_pattern: re.Pattern[str]
    """All patterns in one regex, to rule out quickly the many paths that match none."""


Rules = tuple[tuple[str, _Spec], ...]


def _spec(lines: Iterable[str]) -> _Spec:
    """Compiles .gitignore lines. Invalid patterns are skipped, as git does."""
    patterns: list[Any] = []
    for line in lines:
        with suppress(ValueError, re.error):
            patterns += GitIgnoreSpec.from_lines([line]).patterns
    each_pattern = (re.sub(r"\(\?P<\w+>", "(?:", each.regex.pattern) for each in patterns if each.regex)
    return _Spec(GitIgnoreSpec(patterns), re.compile("|".join(each_pattern)))


def _matches(rules: Rules, path: str) -> bool:
    """The deepest .gitignore with a pattern that matches `path` decides."""
    for folder, spec in reversed(rules):
        inner = path[len(folder) :]
        verdict = spec.exact.check_file(inner).include if spec.any_pattern.search(inner) else None
        if verdict is not None:
            return verdict
    return False


def _read(path: str, size: int) -> bytes:
    with open(path, "rb") as file:
        return file.read(size)


def read_source(path: str) -> bytes | None:
    """None if the file is too large. `open` would make twice as many system calls."""
    descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))
    try:
        size = os.fstat(descriptor).st_size
        if size > MAX_FILE_SIZE:
            return None
        content = os.read(descriptor, size)
        while len(content) < size and (more := os.read(descriptor, size - len(content))):
            content += more
        return content
    finally:
        os.close(descriptor)


class Walk:
    """Iterate `sources()` to its end; `binaries` and `skipped` are complete then."""

    def __init__(self, path: Path, exclude: Iterable[str] = ()) -> None:
        self.path = Path(os.path.realpath(path))
        self.root = self.path if self.path.is_dir() else self.path.parent
        self.binaries: list[str] = []
        self.skipped: list[Skipped] = []
        patterns = list(exclude)
        self._excluded: Rules = (("", _spec(patterns)),) if patterns else ()
        self._ignored_folders: deque[str] = deque()

    def sources(self) -> Iterator[Source]:
        try:
            if self.path.is_dir():
                yield from self._folder("", ())
                self._search_ignored_folders()
            elif not stat.S_ISREG(self.path.stat().st_mode):
                raise InputError(f"{self.path} is neither a folder nor a regular file")
            elif source := self._file(self.path.name, str(self.path), self.path.name):
                yield source
            elif not self.binaries and not self.skipped:
                self.skipped.append(Skipped(self.path.name, "it is not a kind of file that is scanned"))
        except OSError as error:
            raise InputError(f"cannot read {self.path}: {error.strerror}") from None

    def _folder(self, folder: str, rules: Rules) -> Iterator[Source]:
        with os.scandir(self.root / folder) as listing:
            entries = {entry.name: entry for entry in listing}
        if folder and not _ENVIRONMENT_MARKS.isdisjoint(entries):
            return
        if folder and "CMakeCache.txt" in entries and "CMakeLists.txt" not in entries:
            self._ignored_folders.append(folder)  # Generated: the fault is in what it was made from.
            return
        if ".gitignore" in entries and entries[".gitignore"].is_file():
            with suppress(OSError):
                text = _read(entries[".gitignore"].path, MAX_FILE_SIZE).decode("utf-8-sig", "surrogateescape")
                rules = (*rules, (folder, _spec(text.splitlines())))
        for name in sorted(entries):
            try:
                yield from self._entry(entries[name], folder + name, rules)
            except OSError as error:
                self.skipped.append(Skipped(folder + name, f"it cannot be read: {error.strerror}"))

    def _entry(self, entry: os.DirEntry[str], path: str, rules: Rules) -> Iterator[Source]:
        if entry.is_dir(follow_symlinks=False):
            if entry.name in _SKIPPED_FOLDERS or _matches(self._excluded, f"{path}/"):
                return
            if _matches(rules, f"{path}/"):
                self._ignored_folders.append(f"{path}/")
            elif path.count("/") >= MAX_DEPTH:
                self.skipped.append(Skipped(path, f"it is more than {MAX_DEPTH} folders deep"))
            else:
                yield from self._folder(f"{path}/", rules)
        elif entry.is_file(follow_symlinks=False):
            if source := self._file(entry.name, entry.path, path, rules):
                yield source
        elif language_of(entry.name) and not _matches(rules, path) and not _matches(self._excluded, path):
            if not entry.is_symlink():
                self.skipped.append(Skipped(path, "it is not a regular file"))
            elif not Path(os.path.realpath(entry.path)).is_relative_to(self.root):
                self.skipped.append(Skipped(path, "it is a link to outside the project"))

    def _file(self, name: str, full: str, path: str, rules: Rules = ()) -> Source | None:
        language = language_of(name) or language_of_script(self._sniff(name, full, path))
        if not language and (is_requirements(path) or (name.endswith(_LISTS) and full == str(self.path))):
            language = "requirements"
        if not language or _matches(self._excluded, path):
            return None
        if name not in _LOCAL_BUILD_SETTINGS and _matches(rules, path):
            return None
        if (content := read_source(full)) is None:
            self.skipped.append(Skipped(path, f"it is larger than {format_size(MAX_FILE_SIZE)}"))
            return None
        if b"\0" in content:
            if (source := decoded(path, language, content)).encoding != "utf-8" and declares_dependencies(
                source
            ):
                return source
            self.skipped.append(Skipped(path, "it is binary, or UTF-16"))
            return None
        return Source(path, language, content)

    def _sniff(self, name: str, full: str, path: str) -> bytes:
        """Lists a file if it is a binary. Gives the first bytes of one that may be a script."""
        head = b""
        is_library = _LIBRARY.search(name)
        if not is_library and _PROGRAM.fullmatch(name):
            with suppress(OSError):
                head = _read(full, _HEAD_SIZE)
        if (is_library or head.startswith(b"\x7fELF")) and not _matches(self._excluded, path):
            self.binaries.append(path)
        return head

    def _search_ignored_folders(self) -> None:
        left = MAX_IGNORED_ENTRIES
        while self._ignored_folders and left > 0:
            folder = self._ignored_folders.popleft()
            with suppress(OSError), os.scandir(self.root / folder) as listing:
                entries = {entry.name: entry for entry in islice(listing, MAX_IGNORED_ENTRIES_PER_FOLDER)}
                left -= len(entries)
                if _ENVIRONMENT_MARKS.isdisjoint(entries):
                    for name in sorted(entries.keys() - _SKIPPED_FOLDERS):
                        self._ignored_entry(entries[name], folder + name)

    def _ignored_entry(self, entry: os.DirEntry[str], path: str) -> None:
        if entry.is_file(follow_symlinks=False):
            self._sniff(entry.name, entry.path, path)
        elif entry.is_dir(follow_symlinks=False) and not _matches(self._excluded, f"{path}/"):
            self._ignored_folders.append(f"{path}/")
