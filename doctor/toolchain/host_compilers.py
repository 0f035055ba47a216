"""The host compilers that nvcc and the environment name, and the others that are installed."""

import glob
import os
import re
import shutil

from msgspec import Struct
from msgspec.structs import replace

from gpudoctor.binaries.linker import PLAIN_MESSAGES, existing
from gpudoctor.core.path_lists import own_entries
from gpudoctor.core.paths import resolved
from gpudoctor.facts.toolchain import Compiler
from gpudoctor.system.children import Deadline, run_command
from gpudoctor.system.text_files import names

_LAUNCHERS = ("ccache", "sccache", "distcc")
_DRIVERS = (("clang", "clang++"), ("gcc", "g++"), ("cc", "c++"))
_SYSTEM_GCC = "/usr/bin/gcc"
_TOOLSETS = "/opt/rh/*toolset-*/root/usr/bin/g++"


class Answer(Struct, frozen=True):
    compiler: Compiler
    include_dirs: tuple[str, ...] = ()
    sysroot: str = ""


def named_by(variable: str) -> str:
    """The compiler that a variable names, without any launcher and flags; empty if it is unset."""
    value = os.environ.get(variable, "").strip()
    if os.path.isdir(value):  # nvcc takes a folder for `-ccbin`.
        return os.path.join(value, "gcc")
    words = [word for word in value.split() if os.path.basename(word) not in _LAUNCHERS]
    program = value if os.path.exists(value) else "".join(words[:1])
    return shutil.which(program) or program


def parse_answer(path: str, output: str) -> Answer:
    """Reads the output of `-E -dM -v`: predefined macros, and the search list for headers."""
    pattern = r"^#define (__(?:GNUC|clang|NVCOMP|INTEL)\w*) ([0-9]{1,9})$"
    macros = dict(re.findall(pattern, output, re.MULTILINE))
    gcc = tuple(int(macros.get(f"__GNUC{part}__", 0)) for part in ("", "_MINOR", "_PATCHLEVEL"))
    clang = tuple(int(macros.get(f"__clang_{part}__", 0)) for part in ("major", "minor", "patchlevel"))
    if any(name.startswith(("__NVCOMP", "__INTEL")) for name in macros) or not gcc[0] + clang[0]:
        compiler = Compiler(path=path)
    elif clang[0]:
        compiler = Compiler(path=path, family="clang", version=clang)
    else:
        compiler = Compiler(path=path, family="gcc", version=gcc)
    listing = output.partition("#include <...> search starts here:\n")[2].partition("End of search list.")[0]
    sysroot = re.search(r" -isysroot (\S+)", output)
    folders = existing(line.strip() for line in listing.splitlines())
    return Answer(compiler, folders, sysroot[1] if sysroot else "")


def _with_drivers(compiler: Compiler) -> Compiler:
    """Adds `gcc-12` and `g++-12`, given either."""
    folder, name = os.path.split(compiler.path)
    for pair in _DRIVERS:
        for word in pair[::-1]:
            before, found, after = name.rpartition(word)
            if found:
                paths = (os.path.join(folder, before + driver + after) for driver in pair)
                cc, cxx = (path if os.access(path, os.X_OK) else "" for path in paths)
                return replace(compiler, cc=cc, cxx=cxx)
    return replace(compiler, cxx=compiler.path)


def ask(path: str, deadline: Deadline) -> Answer:
    """Preprocesses an empty C++ file, which a gcc installed without g++ cannot do."""
    if not shutil.which(path):
        return Answer(Compiler(path=path, problem="was not found"))
    outcome = run_command([path, "-E", "-dM", "-v", "-x", "c++", os.devnull], deadline, env=PLAIN_MESSAGES)
    if outcome.problem:
        problem = "cannot compile C++" if "cc1plus" in outcome.output else outcome.problem
        return Answer(Compiler(path=path, problem=problem))
    answer = parse_answer(path, outcome.output)
    return replace(answer, compiler=_with_drivers(answer.compiler))


def hidden_gcc(first: str) -> list[str]:
    """The system's gcc, if it is on PATH behind another, as it is behind conda's."""
    on_path = os.path.dirname(_SYSTEM_GCC) in own_entries("PATH")
    hidden = on_path and os.path.exists(_SYSTEM_GCC) and resolved(first) != resolved(_SYSTEM_GCC)
    return [_SYSTEM_GCC] if hidden else []


def installed() -> list[Compiler]:
    """Compilers whose names give their major version, as `g++-12` does. They are not run."""
    found: dict[tuple[str, str], Compiler] = {}
    for folder in existing(own_entries("PATH")):
        if folder.startswith("/mnt/"):  # On WSL2, PATH has Windows' folders, which are slow to list.
            continue
        for name in names(folder):
            if "++-" in name and (match := re.fullmatch(r"(g|clang)\+\+-([0-9]{1,2})(\.[0-9])?", name)):
                path = os.path.join(folder, name)
                if os.access(path, os.X_OK):
                    version = (int(match[2]),)
                    each = Compiler(path=path, family="gcc" if match[1] == "g" else "clang", version=version)
                    found.setdefault((match[1], match[2]), each)
    for path in glob.glob(_TOOLSETS):
        if match := re.search(r"toolset-([0-9]{1,2})/", path):
            found.setdefault(("g", match[1]), Compiler(path=path, family="gcc", version=(int(match[1]),)))
    return [_with_drivers(each) for each in found.values()]
