"""Makes the command that compiles one unit in a scratch folder.

nvcc hands its arguments to a shell. So a path or a macro of the project goes on the command line only if
it is plain: other folders are reached through links, and other macros are defined in a wrapper file.
"""

import os
import re
from pathlib import Path
from typing import NamedTuple

from gpudoctor.core.archs import Code
from gpudoctor.facts.toolchain import Compiler, Toolkit
from gpudoctor.project.builds.flags import Allowed, codes_in
from gpudoctor.project.builds.units import Unit, driver_for, joined

STEM = "gpudoctor-unit"
_PLAIN_PATH = re.compile(r"[\w./+-]+", re.ASCII)
_PLAIN_MACRO = re.compile(r"\w+(?:=[\w.+-]*)?", re.ASCII)
_SUFFIXES = {"nvcc": ".cu", "c": ".c", "c++": ".cpp"}


class Tools(NamedTuple):
    toolkit: Toolkit
    host: Compiler
    gpus: tuple[int, ...]

    @property
    def nvcc(self) -> list[str]:
        return [self.toolkit.command, "-ccbin", self.host.cxx]

    def refused(self, flags: Allowed) -> list[Code]:
        return [
            code for code in codes_in(flags.archs) if self.toolkit.archs and not self.toolkit.accepts(code)
        ]

    def arch_flags(self, flags: Allowed) -> list[str]:
        """For the oldest of the unit's architectures that nvcc takes, or else for the GPU's."""
        codes = [code for code in codes_in(flags.archs) if self.toolkit.accepts(code)]
        if not codes and not any(each.value.startswith("all") for each in flags.archs):
            codes = [code for sm in self.gpus if (code := self.toolkit.code_for(sm))]
        oldest = min(codes, key=lambda code: (code.sm, code.variant), default=None)
        if not oldest:
            return []
        name = f"{oldest.sm}{oldest.variant}"
        return [f"-gencode=arch=compute_{name},code={'compute' if flags.output == '-ptx' else 'sm'}_{name}"]


class _Links:
    def __init__(self, scratch: Path) -> None:
        self.scratch, self.count = scratch, 0

    def to(self, path: str) -> str:
        if _PLAIN_PATH.fullmatch(path):
            return path
        self.count += 1
        (self.scratch / (name := f"gpudoctor-link-{self.count}")).symlink_to(path)
        return f"./{name}"

    def include(self, path: str) -> str:
        """The line that includes a file. It keeps its folder, where its own includes are looked for."""
        folder, name = os.path.split(path)
        if not re.search(r'["\r\n]|\?\?|\\\Z', name):
            return f'#include "{self.to(folder)}/{name}"'
        return f'#include "{self.to(path)}"'


def _macros(flags: Allowed) -> tuple[list[str], list[str]]:
    """Arguments, and lines for the wrapper."""
    arguments, lines, in_wrapper = [], [], set()
    for flag, macro in flags.macros:
        head, equals, value = macro.partition("=")
        name = head.partition("(")[0]
        if _PLAIN_MACRO.fullmatch(macro) and name not in in_wrapper:
            arguments.append(flag + macro)
            continue
        in_wrapper.add(name)
        lines.append(f"#undef {name}")
        if flag == "-D":
            first_line = re.split(r"[\r\n]", value)[0]
            lines += [f"#define {head} {first_line if equals else 1}", ""]
    return arguments, lines


def _folders(unit: Unit, flags: Allowed, links: _Links) -> list[str]:
    arguments = []
    for flag, value in dict.fromkeys(flags.folders):
        is_list = unit.driver == "nvcc" and not os.path.isdir(joined(unit.folder, value))
        for path in (joined(unit.folder, each) for each in (value.split(",") if is_list else [value])):
            if os.path.isdir(path):
                is_for_host = unit.driver == "nvcc" and flag not in ("-I", "-isystem")
                arguments += (
                    ["-Xcompiler", f"{flag},{links.to(path)}"] if is_for_host else [flag, links.to(path)]
                )
    return arguments


def _suffix(unit: Unit, flags: Allowed) -> str:
    if unit.driver == "nvcc":
        return flags.suffix or _SUFFIXES[driver_for(unit.source) or "nvcc"]
    return flags.suffix.removesuffix(".cu") or _SUFFIXES[unit.driver]


def prepare(unit: Unit, flags: Allowed, tools: Tools, scratch: Path) -> list[str]:
    """Writes the wrapper and the links into `scratch`, and returns the command to run there."""
    links, suffix = _Links(scratch), _suffix(unit, flags)
    arguments, lines = _macros(flags)
    for header in flags.headers:
        is_near = os.path.isfile(path := joined(unit.folder, header))
        lines.append(links.include(path) if is_near else f"#include <{re.sub(r'[^ -=?-~]', '_', header)}>")
    lines.append(links.include(unit.source))
    (scratch / (STEM + suffix)).write_bytes(os.fsencode("\n".join([*lines, ""])))
    arguments += [*_folders(unit, flags, links), *flags.plain, STEM + suffix]
    first_only = "-ferror-limit=1" if tools.host.family == "clang" else "-fmax-errors=1"
    if unit.driver != "nvcc":
        program = tools.host.cc if suffix == ".c" and tools.host.cc else tools.host.cxx
        return [program, "-x", "c" if suffix == ".c" else "c++", "-fsyntax-only", first_only, *arguments]
    for_host = [*flags.for_host, first_only, *(["-fsyntax-only"] if suffix != ".cu" else [])]
    arguments += [word for each in for_host for word in ("-Xcompiler", each)]
    if suffix != ".cu":
        return [*tools.nvcc, "-c", *arguments]
    # The files that are kept lead from an error in a header, or in PTX, back to the project's line.
    own = ["--keep", "-lineinfo", "-Xcudafe", "--error_limit=1", *tools.arch_flags(flags)]
    return [*tools.nvcc, flags.output, *own, *arguments]
