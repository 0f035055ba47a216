"""Walks a Makefile's goals to the commands that `make --always-make --dry-run` would print."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from gpudoctor.core.findings import Location
from gpudoctor.project.builds.commands import Command, units_of
from gpudoctor.project.builds.make_file import Makefile, Recipe, Rule, plain
from gpudoctor.project.builds.make_values import Variable, stem_of
from gpudoctor.project.builds.reading import Reading
from gpudoctor.project.builds.shell import Shell
from gpudoctor.project.builds.units import GUESSED, UNKNOWN, driver_for, joined

NAMES = ("GNUmakefile", "makefile", "Makefile")
_DEFAULTS = {
    "CC": "cc", "CXX": "g++", "AR": "ar", "RM": "rm -f", "MAKE": "make", "OUTPUT_OPTION": "-o $@",
    "MAKE_VERSION": "4.3", "SHELL": "/bin/sh", "LINK.o": "$(CC) $(LDFLAGS) $(TARGET_ARCH)",
    "COMPILE.c": "$(CC) $(CFLAGS) $(CPPFLAGS) $(TARGET_ARCH) -c",
    "COMPILE.cc": "$(CXX) $(CXXFLAGS) $(CPPFLAGS) $(TARGET_ARCH) -c",
    "LINK.c": "$(CC) $(CFLAGS) $(CPPFLAGS) $(LDFLAGS) $(TARGET_ARCH)",
    "LINK.cc": "$(CXX) $(CXXFLAGS) $(CPPFLAGS) $(LDFLAGS) $(TARGET_ARCH)",
    "COMPILE.cpp": "$(COMPILE.cc)", "LINK.cpp": "$(LINK.cc)",
}  # fmt: skip
_BUILT_IN = [
    *(
        ("%.o", Rule([f"%.{each}"], [Recipe(f"$(COMPILE.{each}) $(OUTPUT_OPTION) $<", None)]))
        for each in ("c", "cc", "cpp")
    ),
    *(
        ("%", Rule([f"%.{each}"], [Recipe(f"$(LINK.{each}) $^ $(LOADLIBES) $(LDLIBS) -o $@", None)]))
        for each in ("o", "c", "cc", "cpp")
    ),
]
_LONGEST_CHAIN = 3
_SPELLINGS = {"--directory": "-C", "--file": "-f", "--makefile": "-f"}
_FETCHES = {"git", "wget", "curl", "cmake", "configure", "tar", "unzip"}

Variables = dict[str, Variable]


class Make:
    """Every run of make that one build starts. `follows` says which folders are worth entering."""

    def __init__(self, reading: Reading, follows: Callable[[str], bool] = lambda _: True) -> None:
        self.reading, self.follows = reading, follows
        self.commands: list[Command] = []
        self.optional = False
        self.doubt = ""
        self.guessed: set[str] = set()
        """Exported variables that a guessed condition may have changed."""
        self._runs: dict[tuple[object, ...], _Run] = {}

    def read(self, every_goal: bool = False) -> list[Command]:
        """The default goal, and the others if that compiles no CUDA source."""
        folder, name = os.path.split(self.reading.path)
        run = self.run(folder, name, self.reading.machine.environment, {}, [])
        if run and (every_goal or not any(each.driver == "nvcc" for each in self.reading.units)):
            self.optional = True
            for goal in list(run.file.rules):
                run.make(goal, {})
        return self.commands

    def run(
        self, folder: str, name: str, environment: dict[str, str], given: dict[str, str], goals: list[str]
    ) -> "_Run | None":
        self.reading.step(len(environment) + len(given))
        key = (folder, name, *sorted(given.items()), None, *sorted(environment.items()))
        if key not in self._runs:
            file = Makefile(self.reading, folder)
            places = {"CURDIR": folder, "PWD": folder, "MAKECMDGOALS": " ".join(goals)}
            for origin, values in (("default", _DEFAULTS), ("environment", environment | places)):
                for variable, value in values.items():
                    file.values.assign(variable, "=", value, origin)
            for variable, value in given.items():
                file.values.assign(variable, "=", value, "command line")
            if not any(map(file.read, [name] if name else NAMES)):
                return None
            file.values.guessed |= self.guessed & environment.keys()
            self._runs[key] = _Run(self, file, environment, given)
        run = self._runs[key]
        with self.reading.deeper():
            for goal in goals or [run.file.values.value(".DEFAULT_GOAL").strip() or run.file.first_goal]:
                run.make(plain(goal), {})
        return run


class _Run:
    def __init__(
        self, build: Make, file: Makefile, environment: dict[str, str], given: dict[str, str]
    ) -> None:
        self.build, self.file, self.environment, self.given = build, file, environment, given
        self.reading, self.values = build.reading, file.values
        self.made: set[str] = set()
        self.phony = {name for rule in file.rules.get(".PHONY", ()) for name in rule.needs}
        self.search = [
            *file.search,
            *(("%", each) for each in re.findall(r"[^\s:]+", self.values.value("VPATH"))),
        ]
        self.patterns = [each for each in (*file.patterns, *_BUILT_IN) if each[1].recipe]
        self.specific_patterns = [each for each in file.specific if "%" in each]
        for target, rules in file.rules.items():
            if any(rule.recipe for rule in rules):
                self.reading.generates(target)

    def _on_disk(self, name: str) -> str | None:
        self.reading.step(1 + len(self.search))
        places = (os.path.join(at, name) for pattern, at in self.search if stem_of(pattern, name) is not None)
        return next(
            (each for each in (name, *places) if os.path.exists(joined(self.file.folder, each))), None
        )

    def _candidates(self, target: str, depth: int) -> Iterator[Rule]:
        self.reading.step(len(self.patterns))
        for pattern, rule in self.patterns:
            folder = "" if "/" in pattern else target[: target.rfind("/") + 1]
            if pattern == "%" and (
                depth or driver_for(target) or target.endswith((".o", ".h", ".cuh", ".hpp"))
            ):
                continue
            if stem := stem_of(pattern, target[len(folder) :]):
                self.reading.afford(len(rule.needs) * len(target))
                needs = [folder + each.replace("%", stem, 1) if "%" in each else each for each in rule.needs]
                yield Rule(self.file.matching(needs), rule.recipe, folder + stem)

    def _implicit(self, target: str, depth: int = 0) -> Rule | None:
        """As in make, a rule whose prerequisites are at hand beats one that needs a chain of rules."""
        candidates = sorted(self._candidates(target, depth), key=lambda each: len(each.stem))
        lacking = []
        for rule in candidates:
            names = (
                each for each in self._expanded_again(target, rule) if each != "|" and UNKNOWN not in each
            )
            lacking.append(
                [each for each in names if each not in self.file.rules and not self._on_disk(each)]
            )
            if not lacking[-1]:
                return rule
        for rule, absent in zip(candidates, lacking, strict=True):
            if depth < _LONGEST_CHAIN and all(self._implicit(each, depth + 1) for each in absent):
                return rule
        return None

    def _expanded_again(self, target: str, rule: Rule) -> list[str]:
        if ".SECONDEXPANSION" not in self.file.rules:
            return rule.needs
        with self.values.bound(_automatic({"@": target, "*": rule.stem})):
            return self.values.expand(" ".join(rule.needs)).split()

    def _specific(self, target: str, inherited: Variables) -> Variables:
        self.reading.step(len(self.specific_patterns))
        keys = [*(each for each in self.specific_patterns if stem_of(each, target) is not None), target]
        for name, operator, text in (each for key in keys for each in self.file.specific.get(key, ())):
            old = inherited.get(name) or self.values.variables.get(name)
            self.reading.step(len(old.parts) if old else 0)
            copy = Variable([*old.parts], old.origin, old.is_expanded) if old else Variable([])
            with self.values.bound(inherited | {name: copy}):
                self.values.assign(name, operator if old else operator.replace("?", ""), text)
                inherited = inherited | {name: self.values.variables.get(name, copy)}
        return inherited

    def make(self, target: str, inherited: Variables) -> None:
        self.reading.step()
        if target in self.made or target == "|":
            return
        self.made.add(target)
        rules = self.file.rules.get(target, [])
        main = next((each for each in reversed(rules) if each.recipe), None)
        main = main or (None if target in self.phony else self._implicit(target))
        needs, ordering = [], []
        for rule in [*([main] if main else []), *(each for each in rules if each is not main)]:
            names = [*self._expanded_again(target, rule), "|"]
            needs += names[: names.index("|")]
            ordering += names[names.index("|") :]
        variables = self._specific(target, inherited)
        with self.reading.deeper():
            for need in (*needs, *ordering):
                self.make(plain(need), variables)
        if main:
            self.reading.generates(target)
            found = [self._on_disk(each) or each for each in dict.fromkeys(needs)]
            every = " ".join(found)
            automatic = {"@": target, "<": "".join(found[:1]), "^": every, "+": every, "?": every}
            automatic["*"] = main.stem or os.path.splitext(target)[0]
            for recipe in main.recipe:
                self._follow(recipe, variables | _automatic(automatic))

    def _follow(self, recipe: Recipe, variables: Variables) -> None:
        self.values.saw_guess = False
        with self.values.bound(variables):
            text = self.values.expand(recipe.text)
        origin = recipe.origin or self._own_place()
        start = partial(self._start, origin, variables, self.values.saw_guess)
        for line in re.split(r"(?<!\\)\n", text.replace("\\\n\t", "\\\n")):
            Shell(self.reading, self.file.folder, self._exports(variables, line), start).run(
                line.lstrip("@-+ \t")
            )

    def _own_place(self) -> Location:
        name = "".join(self.values.value("MAKEFILE_LIST").split()[:1])
        return self.reading.place(joined(self.file.folder, name), 1)

    def _exports(self, variables: Variables, line: str) -> dict[str, str]:
        """The environment of a recipe's line. Few lines use it, and expanding it takes time."""
        if "$" not in line and "make" not in line:
            return {}
        names = {*self.file.exported, *self.environment}
        if self.file.exports_all or ".EXPORT_ALL_VARIABLES" in self.file.rules:
            names.update(name for name, each in self.values.variables.items() if each.origin == "file")
        self.reading.step(len(names))
        with self.values.bound(variables):
            known = sorted((names & self.values.variables.keys()) - {"MAKEFILE_LIST", ".DEFAULT_GOAL"})
            return {name: self.values.value(name) for name in known}

    def _start(
        self, origin: Location, variables: Variables, guessed: bool, shell: Shell, argv: list[str], line: int
    ) -> None:
        def expand(text: str) -> list[str]:
            with self.values.bound(variables):
                return Shell(self.reading, folder, shell.variables).words(self.values.expand(text))

        program, folder = os.path.basename(argv[0]), shell.folder
        if program in ("make", "gmake"):
            self._make_again(shell, argv[1:])
            return
        if program in _FETCHES:
            self.build.doubt = self.build.doubt or f"the build runs {program} first"
        if program in ("cp", "ln", "mv", "install", "touch"):
            self.reading.generated.update(map(os.path.basename, argv[1:]))
        doubt = self.file.doubt or self.build.doubt or (GUESSED if guessed else "")
        command = Command(argv, folder, origin, doubt, guessed, self.build.optional, expand)
        self.build.commands.append(command)
        self.reading.units += units_of(command)

    def _make_again(self, shell: Shell, arguments: Sequence[str]) -> None:
        folder, name, given, goals = shell.folder, "", dict(self.given), []
        words = iter(arguments)
        for word in words:
            key, equals, value = word.partition("=")
            flag, value = (_SPELLINGS[key], value) if key in _SPELLINGS else (word[:2], word[2:])
            if flag == "-C":
                folder = joined(folder, value or next(words, ""))
            elif flag == "-f":
                name = value or next(words, "")
            elif equals and not word.startswith("-"):
                given[key.rstrip(":+")] = word.partition("=")[2]
            elif not word.startswith("-") and not word.isdigit() and word != UNKNOWN:
                goals.append(word)
        # The options that were turned on stand as if the user had given them.
        options = {
            name: each for name, each in self.values.variables.items() if each.origin == "command line"
        }
        self.reading.step(len(self.values.variables) // 8)
        self.build.guessed |= self.values.guessed & self.file.exported
        if self.build.follows(folder):
            inherited = {name: " ".join(each.parts) for name, each in options.items()}
            self.build.run(folder, name, dict(shell.variables), inherited | given, goals)


def _automatic(values: dict[str, str]) -> Variables:
    return {name: Variable([value], "automatic", True) for name, value in values.items()}
