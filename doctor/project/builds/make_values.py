"""A Makefile's variables, and the expansion of references and functions."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gpudoctor.project.builds.reading import Reading
from gpudoctor.project.builds.shell import Shell
from gpudoctor.project.builds.units import UNKNOWN, joined

_BRACKETS = {"(": re.compile(r"[()]"), "{": re.compile(r"[{}]")}
_FUNCTION = re.compile(r"([a-z-]+)[ \t]+")
_ARGUMENT_MARK = re.compile(r"[(){},]")
_RANKS = {"default": 0, "environment": 1, "file": 2, "command line": 3, "override": 4, "automatic": 5}


@dataclass
class Variable:
    parts: list[str]
    """Joined by spaces, they are its text."""
    origin: str = "file"
    is_expanded: bool = False


def stem_of(pattern: str, word: str) -> str | None:
    """What `%` stands for; None if the word does not match."""
    before, percent, after = pattern.partition("%")
    if not percent:
        return "" if word == pattern else None
    fits = len(word) >= len(before) + len(after) and word.startswith(before) and word.endswith(after)
    return word[len(before) : len(word) - len(after)] if fits else None


def split_arguments(text: str, most: int = -1) -> list[str]:
    """At the commas outside brackets, into `most` parts or fewer."""
    found: list[str] = []
    depth, start = 0, 0
    for mark in _ARGUMENT_MARK.finditer(text):
        depth += (mark[0] in "({") - (mark[0] in ")}")
        if mark[0] == "," and not depth and len(found) + 1 != most:
            found.append(text[start : mark.start()])
            start = mark.end()
    return [*found, text[start:]]


def reference_end(text: str, dollar: int) -> int:
    """The offset after the reference that begins at `dollar`."""
    if (opening := text[dollar + 1 : dollar + 2]) not in _BRACKETS:
        return dollar + 2
    depth = 0
    for mark in _BRACKETS[opening].finditer(text, dollar + 1):
        depth += 1 if mark[0] == opening else -1
        if not depth:
            return mark.end()
    return len(text)


def _patsubst(pattern: str, new: str, text: str) -> str:
    stems = ((word, stem_of(pattern.strip(), word)) for word in text.split())
    return " ".join(
        word if stem is None else new.replace("%", stem, 1 if "%" in pattern else 0) for word, stem in stems
    )


def _filter(patterns: str, text: str, keep: bool) -> str:
    exact = set(patterns.split())
    loose = [each for each in exact if "%" in each]

    def matches(word: str) -> bool:
        return word in exact or any(stem_of(each, word) is not None for each in loose)

    kept = [word for word in text.split() if UNKNOWN in word or matches(word) == keep]
    return " ".join(kept or [UNKNOWN] * (UNKNOWN in patterns))


def _words(first: str, last: str, text: str) -> str:
    if not all(re.fullmatch(r"\s*[0-9]{1,9}\s*", each) for each in (first, last)) or text.strip() == UNKNOWN:
        return UNKNOWN
    return " ".join(text.split()[max(int(first) - 1, 0) : int(last)])


def _each(change: Callable[[str], str]) -> Callable[[str], str]:
    return lambda text: " ".join(filter(None, (w if w == UNKNOWN else change(w) for w in text.split())))


# For each function of text alone, the number of its arguments.
_PURE: dict[str, tuple[int, Callable[..., str]]] = {
    "subst": (3, lambda old, new, text: text.replace(old, new) if old else text + new),
    "patsubst": (3, _patsubst),
    "strip": (1, _each(str)),
    "findstring": (2, lambda part, text: part if part in text else UNKNOWN * (UNKNOWN in part + text)),
    "filter": (2, lambda patterns, text: _filter(patterns, text, True)),
    "filter-out": (2, lambda patterns, text: _filter(patterns, text, False)),
    "sort": (1, lambda text: " ".join(sorted(set(text.split())))),
    "word": (2, lambda index, text: _words(index, index, text)),
    "wordlist": (3, _words),
    "words": (1, lambda text: UNKNOWN if UNKNOWN in text else str(len(text.split()))),
    "firstword": (1, lambda text: "".join(text.split()[:1])),
    "lastword": (1, lambda text: "".join(text.split()[-1:])),
    "dir": (1, _each(lambda word: word[: word.rfind("/") + 1] or "./")),
    "notdir": (1, _each(lambda word: word.rpartition("/")[2])),
    "suffix": (1, _each(lambda word: os.path.splitext(word)[1])),
    "basename": (1, _each(lambda word: os.path.splitext(word)[0])),
    "addprefix": (2, lambda prefix, text: " ".join(prefix + word for word in text.split())),
    "addsuffix": (2, lambda suffix, text: " ".join(word + suffix for word in text.split())),
}


class Values:
    """`saw_guess` is set whenever a variable is read that a guessed condition may have changed."""

    def __init__(self, reading: Reading, folder: str, evaluate: Callable[[str], None]) -> None:
        self.reading, self.folder, self._evaluate = reading, folder, evaluate
        self.variables: dict[str, Variable] = {}
        self.guessed: set[str] = set()
        self.saw_guess = False
        self._expanding: set[str] = set()

    def assign(self, name: str, operator: str, text: str, origin: str = "file") -> None:
        old = self.variables.get(name)
        if old and (operator == "?=" or _RANKS[old.origin] > _RANKS[origin]):
            return
        appended = old if operator == "+=" else None
        is_expanded = operator in (":=", "::=", "!=") or bool(appended and appended.is_expanded)
        outer, self.saw_guess = self.saw_guess, False
        text = self.expand(text) if is_expanded else text
        text = self._shell(text) if operator == "!=" else text
        if appended:
            appended.parts += [text] if text else []
            appended.origin = origin
        else:
            self.variables[name] = Variable([text] if text else [], origin, is_expanded)
        if self.saw_guess:
            self.guessed.add(name)
        self.saw_guess |= outer

    @contextmanager
    def bound(self, variables: dict[str, Variable]) -> Iterator[None]:
        self.reading.step(len(variables) // 4)
        hidden = {name: self.variables[name] for name in variables if name in self.variables}
        self.variables.update(variables)
        try:
            yield
        finally:
            for name in variables:
                self.variables.pop(name, None)
            self.variables.update(hidden)

    def value(self, name: str) -> str:
        self.saw_guess |= name in self.guessed
        if (variable := self.variables.get(name)) is None:
            if len(name) == 2 and name[0] in "@<^*+?" and name[1] in "DF":
                part = os.path.basename if name[1] == "F" else lambda path: os.path.dirname(path) or "."
                return " ".join(map(part, self.value(name[0]).split()))
            return UNKNOWN * (UNKNOWN in name)
        text = self.reading.paid(" ".join(variable.parts))
        if variable.is_expanded or "$" not in text:
            return text
        if name in self._expanding:
            return UNKNOWN
        self._expanding.add(name)
        try:
            return self.expand(text)
        finally:
            self._expanding.discard(name)

    def expand(self, text: str) -> str:
        if "$" not in text:
            return text
        parts, done = [], 0
        with self.reading.deeper():
            while (dollar := text.find("$", done)) >= 0:
                end = reference_end(text, dollar)
                inner = text[dollar + 2 : end - 1] if end - dollar > 2 else text[dollar + 1 : end]
                self.reading.afford(end - done)
                parts += [text[done:dollar], "$" if inner == "$" else self._reference(inner)]
                done = end
        return self.reading.paid("".join([*parts, text[done:]]))

    def _reference(self, inner: str) -> str:
        if call := _FUNCTION.match(inner):
            return self._function(call[1], inner[call.end() :])
        name, _, change = self.expand(inner).partition(":")
        old, equals, new = change.partition("=")
        if not equals:
            return self.value(name)
        percent = "" if "%" in old else "%"
        return self._pure("patsubst", [percent + old, percent + new, self.value(name)])

    def _pure(self, name: str, arguments: list[str]) -> str:
        count, function = _PURE[name]
        if len(arguments) != count:
            return UNKNOWN
        if name == "subst":
            self.reading.afford(arguments[2].count(arguments[0] or "\0") * len(arguments[1]))
        elif count > 1:
            each = arguments[0].count("%") if "filter" in name else len(arguments[-2])
            self.reading.afford(len(arguments[-1].split()) * each)
        return function(*arguments)

    def _function(self, name: str, text: str) -> str:
        if name in _PURE:
            return self._pure(name, [self.expand(each) for each in split_arguments(text, _PURE[name][0])])
        if name in ("if", "or", "and"):
            return self._choice(name, split_arguments(text, 3 if name == "if" else -1))
        if name == "foreach":
            return self._foreach(*[*split_arguments(text, 3), "", ""][:3])
        if name == "call":
            return self._call([self.expand(each) for each in split_arguments(text)])
        if name in ("info", "warning", "error"):
            return ""
        return self._of_one_argument(name, self.expand(text))

    def _of_one_argument(self, name: str, text: str) -> str:
        if name == "eval":
            self._evaluate(text)
            return ""
        if name == "shell":
            return self._shell(text)
        if name == "wildcard":
            return " ".join(path for each in text.split() for path in self.reading.glob(self.folder, each))
        if name in ("abspath", "realpath"):
            paths = (self.reading.paid(joined(self.folder, each)) for each in text.split())
            return " ".join(
                each for each in paths if name == "abspath" or UNKNOWN in each or os.path.exists(each)
            )
        variable = self.variables.get(text.strip())
        if name == "origin":
            return variable.origin if variable else "undefined"
        return self.reading.paid(" ".join(variable.parts if variable else ())) if name == "value" else UNKNOWN

    def _shell(self, text: str) -> str:
        return Shell(self.reading, self.folder, self.reading.machine.environment).output(text)

    def _choice(self, name: str, arguments: list[str]) -> str:
        if name == "if":
            condition = self.expand(arguments[0]).strip()
            self.saw_guess |= UNKNOWN in condition
            return self.expand([*arguments, "", ""][1 if condition else 2])
        for argument in arguments:
            if bool(value := self.expand(argument).strip()) == (name == "or"):
                break
        return value

    def _foreach(self, name: str, items: str, body: str) -> str:
        found, name = [], self.expand(name).strip()
        for item in self.expand(items).split():
            with self.bound({name: Variable([item], "automatic", True)}):
                found.append(self.reading.paid(self.expand(body)))
        return " ".join(found)

    def _call(self, arguments: list[str]) -> str:
        if (variable := self.variables.get(arguments[0].strip())) is None:
            return ""
        padded = [*arguments, *[""] * (10 - len(arguments))]
        with self.bound({str(at): Variable([each], "automatic", True) for at, each in enumerate(padded)}):
            return self.expand(self.reading.paid(" ".join(variable.parts)))
