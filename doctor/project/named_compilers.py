"""Looks up the host compilers that a project's build names and uses. None of them is run."""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from msgspec.structs import replace

from gpudoctor.facts.build_context import BuildContext
from gpudoctor.facts.project import Project
from gpudoctor.facts.sites import NamedCompiler
from gpudoctor.facts.toolchain import Compiler, Toolchain
from gpudoctor.project.compiler_variables import CompilerVariables, variables_of
from gpudoctor.project.languages import Language, language_of
from gpudoctor.project.source import Source
from gpudoctor.project.walk import read_source

_VERSIONED = re.compile(r"(?:\w+-linux-gnu-)?(g\+\+|gcc|clang)(?:\+\+)?-([0-9]{1,2})(?:\.[0-9]+)*")
_TARGET = re.compile(r"(\w+)-linux-gnu-")
_MAIN_FILES = ("Makefile", "makefile", "GNUmakefile", "CMakeLists.txt")
_BUILT_IN_RULES = {"CC": (".c",), "CXX": (".cc", ".cpp")}


class _Uses(NamedTuple):
    run: set[str]
    for_nvcc: set[str]
    expanded: set[str]


def _language(path: str) -> Language:
    return language_of(os.path.basename(path)) or "shell"


def _with_origins(names: Iterable[str], files: list[CompilerVariables]) -> set[str]:
    """These variables, and those that they get their values from."""
    origins = defaultdict(list)
    for new, old in (copy for file in files for copy in file.copies):
        origins[new].append(old)
    found = set(names)
    waiting = list(found)
    while waiting:
        more = origins.pop(waiting.pop(), [])
        found.update(more)
        waiting += more
    return found


class _Variables:
    """Reads build files again, which only the few projects that keep a compiler in a variable need."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self._of_file, self._of_files = cache(self._read), cache(self._combine)
        self._fragments = cache(self._find_fragments)

    def _read(self, path: str) -> CompilerVariables:
        content = None
        with suppress(OSError):
            content = read_source(f"{self.project.root}/{path}")
        return variables_of(Source(path, _language(path), content or b""))

    def _find_fragments(self, language: Language) -> tuple[str, ...]:
        """The files that may read another's variables, or be read by another."""
        paths = sorted(path for path in self.project.sources if _language(path) == language)
        return tuple(path for path in paths if self._is_shared(path))

    def _is_shared(self, path: str) -> bool:
        is_fragment = _language(path) in ("make", "cmake") and os.path.basename(path) not in _MAIN_FILES
        return is_fragment or self._of_file(path).shares

    def _combine(self, paths: tuple[str, ...]) -> _Uses:
        files = [self._of_file(path) for path in paths]
        run = {name for file in files for name in file.run}
        if objects := {stem for file in files for stem in file.implicit}:
            parts = (os.path.splitext(os.path.basename(path)) for path in self.project.sources)
            suffixes = {suffix for stem, suffix in parts if stem in objects or "" in objects}
            run.update(name for name, kinds in _BUILT_IN_RULES.items() if suffixes.intersection(kinds))
        for_nvcc = _with_origins((name for file in files for name in file.for_nvcc), files)
        return _Uses(_with_origins(run, files), for_nvcc, {name for file in files for name in file.expanded})

    def uses(self, path: str) -> _Uses:
        return self._of_files(self._fragments(_language(path)) if self._is_shared(path) else (path,))


def _on_disk(site: NamedCompiler, toolchain: Toolchain) -> Compiler:
    name = site.at.text
    if name.rstrip("/").endswith("/bin"):  # nvcc runs the gcc in that folder.
        name = os.path.join(name, "gcc")
    if not (path := shutil.which(name, path=os.pathsep.join([*site.folders, *os.get_exec_path()]))):
        return Compiler(path=site.at.text, problem="was not found")
    real = os.path.realpath(path)
    for known in toolchain.compilers:
        if real in (os.path.realpath(each) for each in (known.cc, known.cxx) if each):
            return replace(known, path=path)
    for each in (real, path):
        if match := _VERSIONED.fullmatch(os.path.basename(each)):
            return Compiler(
                path=path, family="clang" if match[1] == "clang" else "gcc", version=(int(match[2]),)
            )
    return Compiler(path=path)


def _in_snapshot(site: NamedCompiler, toolchain: Toolchain) -> Compiler:
    """A snapshot lists the compilers with names like `g++-12` on PATH. Of others it proves nothing."""
    name = site.at.text
    for known in toolchain.compilers:
        if any(name in (each, os.path.basename(each)) for each in (known.cc, known.cxx)):
            return known
    is_listed = (
        re.fullmatch(r"(?:/usr/bin/)?(?:g|clang)\+\+-[0-9]{1,2}(?:\.[0-9])?", name) and not site.folders
    )
    return Compiler(path=name, problem="was not found" if is_listed else "")


def used_compilers(
    project: Project, context: BuildContext, toolchain: Toolchain, from_snapshot: bool
) -> Iterator[tuple[NamedCompiler, Compiler]]:
    variables = _Variables(project)
    found: dict[tuple[str, str], Compiler] = {}
    for site in project.all(NamedCompiler):
        target = _TARGET.match(os.path.basename(site.at.text))
        is_overridden = (
            context.overrides(site.default_of) if from_snapshot else os.environ.get(site.default_of)
        )
        if is_overridden or (target and target[1] != context.host.machine):
            continue
        for_nvcc = site.for_nvcc
        if site.variable or site.in_flags:
            uses = variables.uses(site.at.path)
            for_nvcc = for_nvcc or site.variable in uses.for_nvcc
            if not (
                site.in_flags in uses.expanded if site.in_flags else for_nvcc or site.variable in uses.run
            ):
                continue
        if (key := (site.at.path, site.at.text)) not in found:
            found[key] = (_in_snapshot if from_snapshot else _on_disk)(site, toolchain)
        yield site, replace(found[key], via=("nvcc",) if for_nvcc else ())
