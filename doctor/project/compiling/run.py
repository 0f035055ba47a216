"""Runs the compilers side by side, and gathers what they say."""

import os
import re
import shutil
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.binaries.linker import PLAIN_MESSAGES
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.findings import Location
from gpudoctor.core.wording import some_of
from gpudoctor.facts.compilation import CompileError, CompilerRuns
from gpudoctor.facts.project import Project
from gpudoctor.project.builds.extensions import NO_TORCH
from gpudoctor.project.builds.flags import Allowed, allowed
from gpudoctor.project.builds.survey import Survey
from gpudoctor.project.builds.units import Unit
from gpudoctor.project.compiling.command_line import STEM, Tools, prepare
from gpudoctor.project.compiling.diagnostics import Diagnostic, first_error
from gpudoctor.system import children, interrupts
from gpudoctor.system.threads import parallel_map

_MISSING_HEADER = re.compile(
    r"(.+): No such file or directory|'(.+)' file not found|cannot open source file \"(.+)\""
)
_USUALLY_GENERATED = re.compile(r".*\.pb\.h|.*_(?:generated|export)\.h|(?:ui|moc)_.*|.*\.moc")
_OUT_OF_ROOM = re.compile(r"Killed|out of memory|memory exhausted|No space left|signal 9")
_STOP_SECONDS = 5

Result = CompileError | str | None
"""An error, the reason why there is no verdict, or None if the source compiles."""


class _Scratch:
    """A folder for each run of a compiler. `close` may be called from any thread."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.folder: str | None = None
        self.is_closed = False
        self.running = 0
        self.changed = threading.Condition()

    def diagnose(self, command_in: Callable[[Path], list[str]], root: str) -> Diagnostic | str | None:
        with self.changed:
            if self.is_closed:
                raise Unavailable("it was interrupted")
            self.folder = self.folder or tempfile.mkdtemp(prefix="gpudoctor-")
            folder = Path(tempfile.mkdtemp(dir=self.folder))
            self.running += 1
        try:
            deadline, env = children.Deadline.after(self.seconds), {**PLAIN_MESSAGES, "TMPDIR": "."}
            outcome = children.run_command(command_in(folder), deadline, env=env, cwd=folder)
            if not outcome.problem:
                return None
            found = first_error(outcome.output, folder, root) if (outcome.status or 0) > 0 else None
            if not found or (not found.place and _OUT_OF_ROOM.search(found.log)):
                return f"the compiler {outcome.problem}{f': {outcome.last_line}' if outcome.status else ''}"
            return found
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            with self.changed:
                self.running -= 1
                self.changed.notify_all()

    def close(self) -> None:
        deadline = children.Deadline.after(_STOP_SECONDS)
        with self.changed:
            self.is_closed = True
            while self.running and deadline.remaining:  # A compiler may be just about to start.
                children.reap()
                self.changed.wait(0.05)
            if self.folder:
                shutil.rmtree(self.folder, ignore_errors=True)


class _Compiler:
    def __init__(self, project: Project, survey: Survey, tools: Tools, scratch: _Scratch) -> None:
        self.project, self.survey, self.tools, self.scratch = project, survey, tools, scratch

    def name_of(self, unit: Unit) -> str:
        return os.path.relpath(unit.source, self.project.root)

    def _is_generated(self, message: str) -> bool:
        if not (match := _MISSING_HEADER.match(message)):
            return False
        name = os.path.basename(match[match.lastindex or 0])
        has_template = any(path.endswith(f"{name}.in") for path in self.project.sources)
        return has_template or name in self.survey.generated or bool(_USUALLY_GENERATED.fullmatch(name))

    def _error(self, unit: Unit, flags: Allowed, found: Diagnostic) -> CompileError:
        place = unit.origin if found.is_of_flags else found.place or Location(self.name_of(unit), 1)
        doubt = unit.doubt or flags.doubt
        if found.is_of_flags and not unit.guessed:
            doubt = ""
        elif self._is_generated(found.message):
            doubt = "the build makes this header"
        return CompileError(
            path=place.path,
            line=place.line,
            message=found.message,
            sources=(self.name_of(unit),),
            log=found.log,
            within=found.within,
            is_of_flags=found.is_of_flags,
            doubt=doubt,
            guessed=unit.guessed,
            optional=unit.optional,
        )

    def compile(self, unit: Unit) -> Result:
        if unit.doubt == NO_TORCH:
            return NO_TORCH
        flags = allowed(unit.flags, unit.driver == "nvcc")
        found = self.scratch.diagnose(lambda at: prepare(unit, flags, self.tools, at), self.project.root)
        return self._error(unit, flags, found) if isinstance(found, Diagnostic) else found

    def refused_archs(self) -> Iterator[CompileError]:
        """Sources are compiled for an architecture that nvcc takes, so it is asked about the others here."""
        answers: dict[str, Diagnostic | str | None] = {}
        for unit in self.survey.units:
            flags = allowed(unit.flags, unit.driver == "nvcc")
            for arch in map(str, self.tools.refused(flags)[:1]):
                if arch not in answers:
                    argv = [*self.tools.nvcc, f"-arch={arch}", "--dryrun", "-c", f"{STEM}.cu"]
                    answers[arch] = self.scratch.diagnose(lambda _, argv=argv: argv, self.project.root)  # type: ignore[misc]
                if isinstance(found := answers[arch], Diagnostic):
                    yield self._error(unit, flags, found._replace(is_of_flags=True))


def _distinct(errors: list[CompileError]) -> Iterator[CompileError]:
    """One for each place and message. A refused flag counts once for each build file."""
    alike = defaultdict(list)
    for each in errors:
        alike[each.path, 0 if each.is_of_flags else each.line, each.message].append(each)
    for group in alike.values():
        surest = min(group, key=lambda each: (bool(each.doubt), each.optional))
        yield replace(surest, sources=tuple(dict.fromkeys(name for each in group for name in each.sources)))


def compile_all(project: Project, survey: Survey, tools: Tools, jobs: int, seconds: float) -> CompilerRuns:
    scratch = _Scratch(seconds)
    compiler = _Compiler(project, survey, tools, scratch)
    with interrupts.cleaning_up(scratch.close):
        errors = list(compiler.refused_archs())
        results = parallel_map(compiler.compile, survey.units, jobs)
    errors += [each for each in results.values() if isinstance(each, CompileError)]
    left = {
        "could not be read to the end": survey.unread,
        "named by a build, but not there": survey.absent,
        "no build is seen to compile this": survey.unbuilt,
    }
    for unit, result in results.items():
        if isinstance(result, str):
            left.setdefault(result, []).append(compiler.name_of(unit))
    return CompilerRuns(
        sources=len(results),
        compiled=tuple(compiler.name_of(unit) for unit, result in results.items() if result is None),
        errors=tuple(_distinct(errors)),
        unverified=tuple(f"{some_of(names, 3)}: {reason}" for reason, names in left.items() if names),
    )
