"""Reads a Makefile's assignments, conditionals, includes and rules."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gpudoctor.core.findings import Location
from gpudoctor.project.builds.make_values import Values, reference_end, split_arguments, stem_of
from gpudoctor.project.builds.reading import Reading, has_wildcard
from gpudoctor.project.builds.units import UNKNOWN, joined, turns_gpu_on

_LINE = re.compile(r"(?:[^\n\\]++|\\.?)*+\n?", re.DOTALL)
_COMMENT = re.compile(r"(?<!\\)#.*", re.DOTALL)
_CONDITIONAL = re.compile(r"(else\b\s*)?(?:(ifn?eq|ifn?def)(?![^\s(\"'])\s*(.*)|(endif)\b.*)?", re.DOTALL)
_MODIFIERS = re.compile(r"(?:(?:export|override|private)\s++(?![:+?!]?=))*+")
_DIRECTIVE = re.compile(r"(define|[-s]?include|vpath|unexport|undefine)\s++(?![:+?!]?=)(.*)", re.DOTALL)
_OPERATOR = re.compile(r"\$|::?=|[+?!]?=|::?|;")
_TESTED = re.compile(r"ifn?def[ \t]+(\w+)|ifn?eq[ \t(\"']++(?:\$\(strip )?\$[({](\w+)[)}][ \t,\"')]*+(\w*)")
_ASSIGNED = re.compile(r"(?m)^[ \t]*+(?:export +)?(\w++)[ \t]*+[:?]?=[ \t]*+([^\s#]*)")
_ON_FOR = {"0": "1", "no": "yes", "off": "on", "false": "true", "n": "y"}
_ON_FOR |= {style(off): style(on) for off, on in _ON_FOR.items() for style in (str.upper, str.title)}
_TEMPLATES = (".example", ".template", ".in")


class Recipe(NamedTuple):
    text: str
    origin: Location | None


@dataclass
class Rule:
    needs: list[str]
    recipe: list[Recipe] = field(default_factory=list)
    stem: str = ""


@dataclass
class _Branch:
    is_active: bool
    is_done: bool
    """True once a branch was taken, and inside one that was not."""
    is_guess: bool


def _lines(text: str) -> Iterator[tuple[int, str]]:
    """With their continuations."""
    number = 1
    for match in _LINE.finditer(text):
        yield number, match[0].removesuffix("\n")
        number += match[0].count("\n")


def _cut(text: str) -> tuple[str, str, str]:
    """At the first operator outside references."""
    start = 0
    while mark := _OPERATOR.search(text, start):
        if mark[0] != "$":
            return text[: mark.start()], mark[0], text[mark.end() :]
        start = reference_end(text, mark.start())
    return text, "", ""


def _gpu_options(text: str) -> dict[str, str]:
    """The options that the text tests and that turn the GPU on, each with the value that does."""
    switches = {"", *_ON_FOR, *_ON_FOR.values()}
    computed = {name for name, value in _ASSIGNED.findall(text) if value not in switches}
    computed.update(re.findall(r"\$[({](\w++)[)}]/", text))
    found: dict[str, str] = {}
    for defined, compared, value in _TESTED.findall(text):
        if turns_gpu_on(name := defined or compared) and name not in computed and value in switches:
            found[name] = _ON_FOR.get(value, value) or found.get(name, "1")
    return found


def plain(target: str) -> str:
    return re.sub(r"^(?:\./+)+(?=.)", "", target)


class Makefile:
    def __init__(self, reading: Reading, folder: str) -> None:
        self.reading, self.folder = reading, folder
        self.values = Values(reading, folder, lambda text: self.read_text(text, None))
        self.rules: dict[str, list[Rule]] = defaultdict(list)
        self.patterns: list[tuple[str, Rule]] = []
        self.specific: dict[str, list[tuple[str, str, str]]] = defaultdict(list)
        """For a target or a pattern, the assignments that hold while it is made."""
        self.search: list[tuple[str, str]] = []
        self.exported: set[str] = set()
        self.exports_all = False
        self.first_goal = ""
        self.doubt = ""
        self._recipe: list[Recipe] | None = None
        self._place = reading.place(reading.path, 1)

    def read(self, name: str) -> bool:
        path = joined(self.folder, name)
        if (text := self.reading.text_of(path)) is None:
            return False
        self.values.assign("MAKEFILE_LIST", "+=", name)
        for option, value in _gpu_options(text).items():
            if (given := self.values.variables.get(option)) is None or given.origin != "command line":
                self.values.assign(option, "=", value, "command line")
        self.read_text(text, path)
        return True

    def read_text(self, text: str, path: str | None) -> None:
        """Without a `path`, the text is from `$(eval)`, and is placed where that stands."""
        branches, lines = [_Branch(True, True, False)], _lines(text)
        with self.reading.deeper():
            for number, raw in lines:
                self.reading.step()
                self._place = self.reading.place(path, number) if path else self._place
                if raw.startswith("\t") and self._recipe is not None:
                    self._recipe += [Recipe(raw[1:], self._place)] if branches[-1].is_active else []
                    continue
                line = " ".join(each.strip() for each in raw.split("\\\n")) if "\\\n" in raw else raw
                line = _COMMENT.sub("", line).replace("\\#", "#").lstrip()
                if line and (match := _CONDITIONAL.fullmatch(line.rstrip())):
                    self._conditional(match, branches)
                elif line:
                    self._statement(line, lines, branches[-1])
        self._recipe = None

    def _conditional(self, match: re.Match[str], branches: list[_Branch]) -> None:
        if not match[1] and match[2]:
            branches.append(_Branch(False, not branches[-1].is_active, branches[-1].is_guess))
        if len(branches) == 1:
            return
        branch = branches[-1]
        if match[4]:
            branches.pop()
        elif branch.is_done:
            branch.is_active = False
        else:
            self.values.saw_guess = False
            branch.is_active = branch.is_done = not match[2] or self._holds(match[2], match[3])
            branch.is_guess |= self.values.saw_guess

    def _holds(self, test: str, text: str) -> bool:
        values = self.values
        if test.endswith("def"):
            variable = values.variables.get(name := values.expand(text).strip())
            values.saw_guess |= name in values.guessed or bool(variable and variable.parts == [UNKNOWN])
            return bool(variable and variable.parts) == (test == "ifdef")
        if text.startswith("("):
            sides = [each.strip() for each in split_arguments(text[1 : text.rfind(")")], 2)]
        else:
            sides = [each[1:-1] for each in re.findall(r""""[^"]*"|'[^']*'""", text)]
        left, right = (values.expand(each) for each in [*sides, "", ""][:2])
        values.saw_guess |= UNKNOWN in left + right
        # A test for a tool or a version prints 1, or has status 0, where the machine is up to date.
        is_equal = left == right or {left, right} in ({UNKNOWN, "1"}, {UNKNOWN, "0"})
        return is_equal == (test == "ifeq")

    def _statement(self, line: str, lines: Iterator[tuple[int, str]], branch: _Branch) -> None:
        modifiers = match[0] if (match := _MODIFIERS.match(line)) else ""
        line = line[len(modifiers) :]
        directive = _DIRECTIVE.match(line)
        before, operator, after = _cut(line)
        if directive and directive[1] == "define":
            before, operator, _ = _cut(directive[2])
            operator, after, directive = operator or "=", _defined(lines), None
        if operator.endswith("=") and not directive:
            self._assignment(modifiers, before, operator, after.lstrip(" \t"), branch)
        elif not branch.is_active:
            return
        elif directive:
            self._directive(directive[1], self.values.expand(directive[2]).split())
        elif "export" in modifiers or line.strip() == "export":
            self.exports_all |= not modifiers
            self.exported.update(self.values.expand(line).split())
        elif operator.startswith(":"):
            self._rule(self._names(before), after)
        elif ":" in (expanded := self.values.expand(line)):
            self.read_text(expanded.replace("$", "$$"), None)

    def _assignment(self, modifiers: str, name: str, operator: str, text: str, branch: _Branch) -> None:
        if branch.is_active:
            name, self._recipe = self.values.expand(name).strip(), None
            self.values.assign(name, operator, text, "override" if "override" in modifiers else "file")
            self.exported.update([name] if "export" in modifiers else [])
        if branch.is_guess:
            self.values.guessed.add(name.strip())

    def _directive(self, name: str, words: list[str]) -> None:
        if name == "vpath":
            self.search += [(words[0], folder) for each in words[1:] for folder in each.split(":")]
        elif name == "unexport":
            self.exported.difference_update(words)
        elif name == "undefine":
            self.values.variables.pop("".join(words), None)
        else:
            for path in self.matching(words):
                if not path.endswith((".d", ".dep")) and not self.read(path) and name == "include":
                    self.doubt = (
                        self.doubt or f"{os.path.basename(path).replace(UNKNOWN, 'a file')} is not there"
                    )
                    any(self.read(path + suffix) for suffix in _TEMPLATES)

    def matching(self, words: list[str]) -> list[str]:
        globbed = (has_wildcard(each) and self.reading.glob(self.folder, each) for each in words)
        return [plain(path) for word, paths in zip(words, globbed, strict=True) for path in paths or [word]]

    def _names(self, text: str) -> list[str]:
        return self.matching(self.values.expand(text).replace("|", " | ").split())

    def _rule(self, targets: list[str], rest: str) -> None:
        before, operator, after = _cut(rest)
        self.reading.step(len(targets))
        if operator.endswith("="):
            for target in targets:
                self.specific[target].append(("".join(before.split()[-1:]), operator, after.strip()))
            return
        pattern = ""
        if operator == ":":
            pattern, (before, operator, after) = "".join(self._names(before)), _cut(after)
        needs = self._names(before)
        self._recipe = [Recipe(after, self._place)] if operator == ";" else []
        for target in targets:
            self.reading.step(len(needs))
            self._add(target, pattern, needs, self._recipe)

    def _add(self, target: str, pattern: str, needs: list[str], recipe: list[Recipe]) -> None:
        if "%" in target:
            self.patterns.append((target, Rule(needs, recipe)))
        elif suffixes := re.fullmatch(r"(\.(?:cu|c|cc|cpp|cxx|C))(\.\w+)?", target):
            self.patterns.append((f"%{suffixes[2] or ''}", Rule([f"%{suffixes[1]}"], recipe)))
        else:
            stem = stem_of(pattern, target) or ""
            filled = [self.reading.paid(each.replace("%", stem, 1)) for each in needs] if pattern else needs
            self.rules[target].append(Rule(filled, recipe, stem))
            if not self.first_goal and (not target.startswith(".") or "/" in target):
                self.first_goal = target


def _defined(lines: Iterator[tuple[int, str]]) -> str:
    """The lines up to the `endef` that closes a `define`."""
    body, depth = [], 1
    for _, line in lines:
        first = line.split(None, 1)[:1]
        depth += (first == ["define"]) - (first == ["endef"])
        if not depth:
            break
        body.append(line)
    return "\n".join(body)
