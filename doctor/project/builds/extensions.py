"""The commands that setuptools, and torch's BuildExtension, make of an extension."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from gpudoctor.core.findings import Location
from gpudoctor.data.arch_lists import TORCH, torch_entries
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.project.builds.python_values import Record, Value, elements, text_of
from gpudoctor.project.builds.reading import Reading
from gpudoctor.project.builds.shell import Shell
from gpudoctor.project.builds.units import UNKNOWN, Machine, Torch, Unit, driver_for, joined
from gpudoctor.system.text_files import read

KINDS = ("Extension", "CppExtension", "CUDAExtension")
NINJA_FOLDER = "build/temp"
"""Where torch has ninja run the compiler, from the folder of setup.py."""
NO_TORCH = "torch is not installed"
NO_PYTHON_HEADERS = "Python's headers were not found"


@dataclass(eq=False)
class Extension(Record):
    kind: str
    origin: Location
    optional: bool

    def texts(self, field: str) -> list[str]:
        return [text_of(each) for each in elements(self.fields.get(field) or [])]


def installed_torch(python: PythonEnvironment | None) -> Torch | None:
    if not (folder := python.module("torch") if python else None):
        return None
    source = read(f"{folder}/utils/cpp_extension.py")
    values = dict(
        re.findall(r"""(?m)^(__version__|cuda)\b[^=\n]*= *['"]([^'"\n]*)""", read(f"{folder}/version.py"))
    )
    common = source.partition("COMMON_NVCC_FLAGS = [")[2].partition("]")[0]
    standard = re.search(r"""cpp_flag_prefix \+ ['"](c\+\+\w+)""", source) or re.search(
        r"-std=(c\+\+\w+)", source
    )
    parts = ("", "/torch/csrc/api/include", "/TH", "/THC")
    includes = [
        f"{folder}/include{part}" for part in parts if not part[1:].isupper() or f"'{part[1:]}')" in source
    ]
    flags = tuple(re.findall(r"""['"](-[^'"]+)['"]""", common))
    version = values.get("__version__", UNKNOWN)
    return Torch(
        version, values.get("cuda", UNKNOWN), tuple(includes), flags, standard[1] if standard else "c++17"
    )


def python_includes(python: PythonEnvironment | None) -> tuple[str, ...]:
    if not python:
        return ()
    name = os.path.basename(python.stdlib) or f"python{'.'.join(map(str, python.version[:2]))}"
    prefixes = (os.path.dirname(os.path.dirname(each)) for each in (python.stdlib, python.binary) if each)
    folders = dict.fromkeys(f"{prefix}/include/{name}" for prefix in (*prefixes, python.prefix))
    return tuple(each for each in folders if os.path.isfile(f"{each}/Python.h"))[:1]


def torch_flags(machine: Machine, name: str, own: list[str], for_nvcc: bool) -> list[str]:
    """`own` with what torch adds, but for architectures."""
    if not (torch := machine.torch):
        return own
    flags = [f"-I{each}" for each in (*torch.includes, *machine.python_includes)]
    flags += [*(torch.nvcc_flags if for_nvcc else ()), *own]
    flags += ["-DTORCH_API_INCLUDE_EXTENSION_H", f"-DTORCH_EXTENSION_NAME={name.rpartition('.')[2]}"]
    return flags + [f"-std={torch.standard}"] * (not any(each.startswith("-std=") for each in own))


def _macros(extension: Extension) -> Iterator[str]:
    for macro in elements(extension.fields.get("define_macros") or []):
        name, value = [*elements(macro), None, None][:2]
        yield f"-D{text_of(name)}" + ("" if value is None else f"={text_of(value)}")
    yield from (f"-U{each}" for each in extension.texts("undef_macros"))


def _own_flags(extension: Extension, reading: Reading, for_nvcc: bool) -> list[str]:
    given: Value = extension.fields.get("extra_compile_args") or []
    if isinstance(given, dict):
        given = given.get("nvcc" if for_nvcc else "cxx") or given.get("gcc" if not for_nvcc else "") or []
    words = [reading.paid(text_of(each)) for each in elements(given)]
    # torch joins them into one line for ninja, so that a shell splits them again.
    return [
        part
        for word in words
        for part in (Shell(reading, UNKNOWN, {}).words(word) if " " in word else [word])
    ]


def _flags(extension: Extension, reading: Reading, variables: dict[str, Value], for_nvcc: bool) -> list[str]:
    machine, own = reading.machine, _own_flags(extension, reading, for_nvcc)
    flags = [*(["-DNDEBUG"] if not for_nvcc else []), *_macros(extension)]
    flags += [f"-I{each}" for each in extension.texts("include_dirs")]
    flags += [UNKNOWN] if "" in extension.fields else []
    if extension.kind == "Extension":
        return [*flags, *(f"-I{each}" for each in machine.python_includes), *own]
    flags += torch_flags(machine, text_of(extension.fields.get("name")), own, for_nvcc)
    flags += [f"-I{each}" for each in machine.cuda_includes[:1] if extension.kind == "CUDAExtension"]
    if for_nvcc and not any("arch" in each for each in own):
        entries = torch_entries(text_of(variables.get(TORCH, "")), None).values()
        flags += [f"-gencode=arch=compute_{c.sm}{c.variant},code={c}" for codes in entries for c in codes]
    return flags


def units_of(
    extension: Extension, reading: Reading, variables: dict[str, Value], doubt: str, by_ninja: bool
) -> Iterator[Unit]:
    folder, machine = os.path.dirname(reading.path), reading.machine
    working = os.path.join(folder, NINJA_FOLDER) if by_ninja and extension.kind != "Extension" else folder
    flags = {each: tuple(_flags(extension, reading, variables, each)) for each in (True, False)}
    if extension.kind != "Extension" and not machine.torch:
        doubt = NO_TORCH
    elif not machine.python_includes:
        doubt = NO_PYTHON_HEADERS
    for source in extension.texts("sources"):
        reading.step()
        if (driver := driver_for(source)) and UNKNOWN not in source:
            is_custom = extension.kind == "Extension" and driver == "nvcc"
            why = doubt or ("setup.py calls nvcc in its own way" if is_custom else "")
            own = flags[driver == "nvcc"]
            driver = "c++" if driver == "c" and extension.kind != "Extension" else driver
            path, guessed = joined(folder, source), is_custom or UNKNOWN in own
            yield Unit(path, driver, own, working, extension.origin, why, guessed, extension.optional)
