"""Follows simple shell text to the commands that it would start, and starts none.

Variables, globs, `cd` and `for` are followed. Every branch of a condition counts as taken.
"""

import os
import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from gpudoctor.project.builds.reading import Reading, has_wildcard
from gpudoctor.project.builds.units import UNKNOWN, joined

# Every closing mark is optional, so that no pattern fails after a long search.
_SUBSTITUTION = (
    r"`[^`]*+`?|\$\((?:[^()]++|\((?:[^()]++|\([^()]*+\)?)*+\)?)*+\)?|\$\{[^}]*+\}?|\$(?:\w++|[@*#?!$])"
)
_QUOTED = rf"""\\.|'[^']*+'?|"(?:[^"\\$`]++|\\.|{_SUBSTITUTION}|\$)*+"?"""
WORD = rf"""(?:[^\s;&|()<>'"`\\$]++|{_QUOTED}|{_SUBSTITUTION}|[$\\])++"""
_TOKEN = re.compile(
    rf"\\\n|#[^\n]*+|(?P<redirect>\d?(?:>>|>&|<<-?|[<>])|&>)|(?P<end>&&|\|\||[;&|()\n])|(?P<word>{WORD})",
    re.DOTALL,
)
_PART = re.compile(rf"""{_QUOTED}|{_SUBSTITUTION}|[^'"`\\$]++|.""", re.DOTALL)
_IN_QUOTES = re.compile(rf"""\\[$`"\\\n]|{_SUBSTITUTION}""", re.DOTALL)
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*+)(\+?)=(.*)", re.DOTALL)
_KEYWORDS = {"if", "then", "else", "elif", "fi", "do", "{", "}", "!", "time", "exec", "export", "local"}
_LOOPS = ("for", "while", "until")


class _Simple(NamedTuple):
    """A command's words as written, or a lone parenthesis."""

    words: list[str]
    line: int
    written: list[str]
    is_piped: bool


def _commands(text: str) -> Iterator[_Simple]:
    words: list[str] = []
    written: list[str] = []
    line, first, done, redirect = 0, 0, 0, ""
    for token in _TOKEN.finditer(f"{text}\n\n"):
        line, done = line + text.count("\n", done, token.start()), token.start()
        word = (token["word"] or "").removesuffix("\\\n")
        if token["redirect"]:
            redirect = token[0]
        elif word and redirect:
            written += [word] if ">" in redirect else []
            redirect = ""
        elif word and (words or word not in _KEYWORDS):
            first = first if words else line
            words.append(word)
        elif token["end"]:
            if words:
                yield _Simple(words, first, written, token[0] == "|")
            if token[0] in "()":
                yield _Simple([token[0]], line, [], False)
            words, written, redirect = [], [], ""


def _loop_ends(commands: list[_Simple]) -> dict[int, int]:
    ends, opened = {}, []
    for index, command in enumerate(commands):
        if command.words[0] in _LOOPS:
            opened.append(index)
        elif command.words[0] == "done" and opened:
            ends[opened.pop()] = index
    return ends


class Shell:
    """`start` gets each command's arguments, and its line in the text counted from 0."""

    def __init__(
        self,
        reading: Reading,
        folder: str,
        variables: dict[str, str],
        start: "Callable[[Shell, list[str], int], None]" = lambda *_: None,
    ) -> None:
        self.reading, self.folder, self.variables, self.start = reading, folder, variables, start
        self.is_piped = False
        self._outer_folders: list[str] = []

    def run(self, text: str) -> None:
        commands = list(_commands(self.reading.paid(text)))
        self._run(commands, _loop_ends(commands), 0, len(commands))

    def _run(self, commands: list[_Simple], ends: dict[int, int], index: int, stop: int) -> None:
        while index < stop:
            words = commands[index].words
            if words[0] == "for" and words[2:3] == ["in"] and index in ends:
                with self.reading.deeper():
                    for value in self._fields(words[3:]):
                        self.variables[words[1]] = value
                        self._run(commands, ends, index + 1, ends[index])
                index = ends[index]
            else:
                self._simple(commands[index])
            index += 1

    def _simple(self, command: _Simple) -> None:
        self.reading.step()
        words = command.words
        if words == ["("]:
            self._outer_folders.append(self.folder)
        elif words == [")"]:
            self.folder = self._outer_folders.pop() if self._outer_folders else self.folder
        else:
            count = next((at for at, word in enumerate(words) if not _ASSIGNMENT.match(word)), len(words))
            for match in filter(None, map(_ASSIGNMENT.match, words[:count])):
                before = self.variables.get(match[1], "") if match[2] else ""
                self.variables[match[1]] = self.reading.paid(before + " ".join(self._split(match[3])))
            for path in self._fields(command.written):
                self.reading.generates(path)
            argv, self.is_piped = self._fields(words[count:]), command.is_piped
            if argv[:1] in (["cd"], ["pushd"]):
                self.folder = self.reading.paid(joined(self.folder, argv[-1]))
            elif argv:
                self.start(self, argv, command.line)

    def words(self, text: str) -> list[str]:
        """The arguments that a piece of a command line becomes."""
        return self._fields([word for command in _commands(f": {text}") for word in command.words][1:])

    def _fields(self, words: list[str]) -> list[str]:
        found: list[str] = []
        for word in words:
            for field in self._split(word):
                may_match = has_wildcard(field) and UNKNOWN not in field and field[0] != "-"
                found += (may_match and word[0] not in "'\"" and self.reading.glob(self.folder, field)) or [
                    field
                ]
        return found

    def _split(self, word: str) -> list[str]:
        fields: list[list[str]] = [[]]
        for part in _PART.findall(self.reading.paid(word)):
            if part[0] in "$`" and part != "$":
                first, *others = re.split(r"\s+", self._substituted(part))
                fields[-1] += [first] if first else []
                fields += [[each] if each else [] for each in others]
            elif part[0] == '"':
                inner = part[1:].removesuffix('"')
                fields[-1].append(_IN_QUOTES.sub(lambda match: self._substituted(match[0]), inner))
            elif part != "\\\n":
                fields[-1].append(part.strip("'") if part[0] == "'" else part.removeprefix("\\"))
        return ["".join(parts) for parts in fields if parts]

    def _substituted(self, part: str) -> str:
        if part[0] == "\\":
            return part[1].strip("\n")
        if part.startswith(("`", "$(")):
            return self.output(part.strip("`") if part[0] == "`" else part[2:-1])
        name, has_default, default = part[1:].strip("{}").partition(":-")
        if has_default and not self.variables.get(name):
            with self.reading.deeper():
                return " ".join(self._split(default))
        return self.reading.paid(self.folder if name == "PWD" else self.variables.get(name, UNKNOWN))

    def output(self, text: str) -> str:
        """What commands print, as far as that follows from the files and the kind of machine."""
        printed: list[str] = []
        piped: list[str] = []

        def start(shell: Shell, argv: list[str], _line: int) -> None:
            text = _filtered(piped.pop(), argv) if piped else _printed(shell, argv)
            (piped if shell.is_piped else printed).append(self.reading.paid(text))

        with self.reading.deeper():
            Shell(self.reading, self.folder, self.variables, start).run(text)
        return UNKNOWN if UNKNOWN in printed or piped else self.reading.paid(" ".join(printed))


def _filtered(text: str, argv: list[str]) -> str:
    """The filters that Makefiles put behind `uname`."""
    match argv if len(text.split()) == 1 and UNKNOWN not in text else []:
        case ["tr", "[:upper:]" | "A-Z" | "[A-Z]", "[:lower:]" | "a-z" | "[a-z]"]:
            return text.lower()
        case ["tr", "[:lower:]" | "a-z" | "[a-z]", "[:upper:]" | "A-Z" | "[A-Z]"]:
            return text.upper()
        case ["sed", script] | ["sed", "-e", script] if words := re.fullmatch(r"s/(\w+)/(\w*)/", script):
            return text.replace(words[1], words[2], 1)
    return UNKNOWN


def _found(shell: Shell, folders: list[str], name: str) -> str:
    patterns = (f"{folder.rstrip('/')}/**/{name}" for folder in folders)
    return " ".join(
        path for each in patterns for path in shell.reading.glob(shell.folder, each, recursive=True)
    )


def _printed(shell: Shell, argv: list[str]) -> str:
    machine = shell.reading.machine
    answers = {
        "pwd": shell.folder, "uname": "Linux", "uname -s": "Linux", "uname -m": machine.processor,
        "uname -p": machine.processor, "which nvcc": machine.nvcc, "command -v nvcc": machine.nvcc,
        "getconf LONG_BIT": "64",
    }  # fmt: skip
    match [word for word in " ".join(argv).replace(" -type f", "").split(" ") if word]:
        case ["echo", *words]:
            return " ".join(words)
        case ["dirname", path] if UNKNOWN not in path:
            return os.path.dirname(path.rstrip("/")) or "."
        case ["basename", path]:
            return os.path.basename(path.rstrip("/"))
        case ["realpath", path] | ["readlink", "-f", path]:
            return joined(shell.folder, path)
        case ["ls", *paths] if paths and all(os.path.isfile(joined(shell.folder, each)) for each in paths):
            return " ".join(paths)
        case ["find", *folders, "-name", name] if not any(each[0] in "-(!" for each in folders):
            return _found(shell, folders or ["."], name)
    return answers.get(" ".join(argv), UNKNOWN)
