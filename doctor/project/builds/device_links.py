"""Finds the commands in which nvcc links relocatable objects without their architectures."""

import os
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec.structs import replace

from gpudoctor.core.findings import Location
from gpudoctor.facts.device_links import DeviceLink, RelocatableFlag
from gpudoctor.facts.project import Project, Span
from gpudoctor.project.builds.commands import Command, Compiling, compiling
from gpudoctor.project.builds.flags import ARCH_FLAGS, Option, codes_in, options
from gpudoctor.project.builds.make_goals import NAMES, Make
from gpudoctor.project.builds.reading import MAX_STEPS, Reading, has_wildcard
from gpudoctor.project.builds.shell import WORD, Shell
from gpudoctor.project.builds.units import UNKNOWN, Machine, driver_for, joined
from gpudoctor.project.languages import language_of
from gpudoctor.project.source import Source
from gpudoctor.project.statements import statement_at
from gpudoctor.project.walk import read_source

_NOT_A_LINK = (
    "-c", "-dc", "-dw", "-E", "-M", "-MM", "-ptx", "-cubin", "-fatbin", "-cuda", "-lib", "-nodlink", "-x",
)  # fmt: skip
_CAN_BE_FILTERED = {"-c", "-dc", "-x"}
_PIECE = re.compile(rf"\\\r?\n|(?P<end>[;&|])|(?P<word>{WORD})", re.DOTALL)


class _Object(NamedTuple):
    command: Command
    archs: list[Option]
    is_linked: bool = False
    """True for what `-dlink` makes."""


def _archs(found: list[Option]) -> list[Option]:
    return [each for each in found if each.name in ARCH_FLAGS]


def _written(reading: Reading, place: Location) -> list[list[Span]]:
    """The words of each command in the statement at a line."""
    try:
        content = read_source(os.path.join(reading.root, place.path)) or b""
    except OSError:
        return []
    reading.step(len(content) // 256)
    source = Source(place.path, language_of(os.path.basename(place.path)) or "shell", content)
    start = sum(len(line) + 1 for line in content.split(b"\n", place.line)[: place.line - 1])
    statement = statement_at(source, min(start, len(content)))
    commands: list[list[Span]] = [[]]
    for piece in _PIECE.finditer(statement.text.decode("latin-1")):
        if piece["end"]:
            commands.append([])
        elif piece["word"]:
            end = piece.start() + len(re.sub(r"\\\r?\n?\Z", "", piece[0]))
            commands[-1].append(source.span(statement.start + piece.start(), statement.start + end))
    return commands


def _meaning(command: Command, *words: Span) -> list[str]:
    text = " ".join(word.raw.decode(errors="surrogateescape").replace("\r", "") for word in words)
    return command.expand(text) if command.expand else []


def _carriers(reading: Reading, compiled: Command) -> Iterator[list[Span]]:
    """For each command on the line, the runs of words that hold architecture flags."""
    for words in _written(reading, compiled.origin):
        runs: list[Span] = []
        is_value = follows = False
        for word in words:
            archs = _archs(list(options(_meaning(compiled, word), True)))
            if (archs or is_value) and follows:
                gap = b" " * (word.start - runs[-1].end)
                runs[-1] = replace(runs[-1], end=word.end, raw=runs[-1].raw + gap + word.raw)
            elif archs or is_value:
                runs.append(word)
            follows, is_value = bool(archs or is_value), bool(archs) and not archs[-1].value
        yield runs


def _compiler_word(reading: Reading, link: Command) -> Span | None:
    """The word after which flags can go, if the line has just one link without architectures."""
    found = []
    for words in _written(reading, link.origin):
        for index, word in enumerate(words[:3]):
            first = [each.lstrip("@-+") if not at else each for at, each in enumerate(_meaning(link, word))]
            line = compiling([*first, *_meaning(link, *words[index + 1 :])]) if compiling(first) else None
            if line and _is_bare_link(line) and all(each.words[-1] for each in options(first[1:], True)):
                found.append(word)
    return found[0] if len(found) == 1 else None


def _with_patch(reading: Reading, found: DeviceLink, link: Command, compiled: _Object) -> DeviceLink:
    """The compile command's words serve only if they mean the same in the link command."""
    is_make = language_of(os.path.basename(link.origin.path)) == "make"
    for runs in _carriers(reading, compiled.command):
        there = list(options(_meaning(link, *runs), True))
        unwanted = [each for each in there if each.name in (*_NOT_A_LINK, "-o", "")]
        can_filter = all(is_make and each.name in _CAN_BE_FILTERED for each in unwanted)
        if _archs(there) == compiled.archs and can_filter and (word := _compiler_word(reading, link)):
            dropped = tuple(dict.fromkeys(part for each in unwanted for part in each.words))
            return replace(found, compiler=word, words=tuple(runs), unwanted=dropped)
    return found


def _is_bare_link(line: Compiling) -> bool:
    is_link = line.has("-dlink") or not line.has(*_NOT_A_LINK)
    return line.driver == "nvcc" and is_link and not line.has(*ARCH_FLAGS, "-optf")


class _Objects:
    """The relocatable objects that the commands so far have made, alone or in archives."""

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.made: dict[str, list[_Object]] = {}

    def among(self, folder: str, names: list[str]) -> list[_Object]:
        found = []
        for name in names:
            path = joined(folder, name)
            self.reading.step(len(self.made) if has_wildcard(name) else 1)
            paths = [each for each in self.made if fnmatchcase(each, path)] if has_wildcard(name) else [path]
            found += [each for path in paths for each in self.made.get(path, ())]
        self.reading.step(len(found))
        return found

    def linked_by(self, command: Command, line: Compiling) -> list[_Object]:
        folders = [each.value for each in line.options if each.name == "-L"]
        names = [each.value for each in line.options if each.name == "-l"]
        self.reading.step(len(folders) * len(names))
        return self.among(
            command.folder, [*line.inputs, *(f"{at}/lib{name}.a" for at in folders for name in names)]
        )

    def note(self, command: Command, line: Compiling | None) -> None:
        folder, argv = command.folder, list(command.argv)
        if not line:
            if os.path.basename(argv[0]) == "ar" and argv[3:]:
                self.made[joined(folder, argv[2])] = self.among(folder, argv[3:])
            return
        sources = [os.path.splitext(os.path.basename(each))[0] for each in line.inputs if driver_for(each)]
        outputs = [output] if (output := line.value("-o")) else [f"{each}.o" for each in sources]
        made = []
        if line.has("-dlink"):
            made = [_Object(command, [], is_linked=True)]
        elif line.has("-dc") or line.value("-rdc") == "true":
            made = [_Object(command, _archs(line.options))]
        if line.has("-lib"):
            made += self.among(folder, line.inputs)
        self.made.update({joined(folder, each): made for each in outputs if line.driver == "nvcc"})


def _links(reading: Reading, commands: list[Command]) -> Iterator[DeviceLink]:
    objects, seen = _Objects(reading), set()
    files = frozenset(reading.place(path, 1).path for path in reading.files)
    for command in commands:
        line = compiling(command.argv)
        is_known = line and not any(each.strip(UNKNOWN) == "" for each in line.inputs)
        if line and is_known and _is_bare_link(line) and command.origin not in seen:
            inputs = objects.linked_by(command, line)
            compiled = next((each for each in inputs if each.archs), None)
            if compiled and (line.has("-dlink") or not any(each.is_linked for each in inputs)):
                seen.add(command.origin)
                found = DeviceLink(
                    place=command.origin,
                    compiled_at=compiled.command.origin,
                    codes=tuple(codes_in(compiled.archs)),
                    flags=" ".join(word for each in compiled.archs for word in each.words).replace(
                        UNKNOWN, "XX"
                    ),
                    files=files,
                    is_certain=not (command.optional or command.guessed),
                )
                yield _with_patch(reading, found, command, compiled)
        objects.note(command, line)


def _script_commands(reading: Reading) -> list[Command]:
    commands = []

    def start(shell: Shell, argv: list[str], line: int) -> None:
        reading.step(len(shell.variables) // 8)
        expand = Shell(reading, shell.folder, dict(shell.variables)).words
        commands.append(Command(argv, shell.folder, reading.place(reading.path, line + 1), expand=expand))

    text = reading.text_of(reading.path) or ""
    Shell(reading, os.path.dirname(reading.path), reading.machine.environment, start).run(text)
    return commands


def device_links(project: Project, machine: Machine) -> list[DeviceLink]:
    mentions = [os.path.join(project.root, each.at.path) for each in project.all(RelocatableFlag)]
    scripts = dict.fromkeys(each for each in mentions if language_of(os.path.basename(each)) != "make")
    # A fragment such as common/flags.mk may serve the Makefiles beside its folder.
    folders = {
        os.path.join(os.path.dirname(each if os.path.basename(each) in NAMES else os.path.dirname(each)), "")
        for each in mentions
        if each not in scripts
    }

    def matters(folder: str) -> bool:
        folder = os.path.join(folder, "")
        return any(folder.startswith(each) or each.startswith(folder) for each in folders)

    paths = (os.path.join(project.root, each) for each in project.sources if os.path.basename(each) in NAMES)
    makefiles = sorted(
        (each for each in paths if matters(os.path.dirname(each))), key=lambda each: (len(each), each)
    )
    found: dict[Location, DeviceLink] = {}
    seen: set[str] = set()
    steps = MAX_STEPS // 2
    for path in (each for each in (*makefiles, *scripts) if each not in seen):
        reading = Reading(project.root, path, machine, steps)
        make = Make(reading, matters)
        with reading.within_limits():
            commands = _script_commands(reading) if path in scripts else make.read(every_goal=True)
            for link in _links(reading, commands):
                found.setdefault(link.place, link)
        steps = reading.steps_left
        seen |= reading.files
    return [each for each in found.values() if each.place.path in project.sources]
