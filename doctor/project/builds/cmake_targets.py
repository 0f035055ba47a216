"""CMake's folders and targets, and the compiler commands that they add up to."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from gpudoctor.core.findings import Location
from gpudoctor.data.arch_lists import cmake_entries
from gpudoctor.project.builds.cmake_conditions import generated, is_true
from gpudoctor.project.builds.cmake_syntax import items
from gpudoctor.project.builds.reading import Reading
from gpudoctor.project.builds.shell import Shell
from gpudoctor.project.builds.units import GUESSED, UNKNOWN, Driver, Unit, driver_for, joined

INCLUDES, DEFINITIONS, OPTIONS = "INCLUDE_DIRECTORIES", "COMPILE_DEFINITIONS", "COMPILE_OPTIONS"
FEATURES, LIBRARIES, SOURCES = "COMPILE_FEATURES", "LINK_LIBRARIES", "SOURCES"
GUESS = "\ufffb"
"""An element of a list that says that the list depends on a guessed condition."""

_LANGUAGES: dict[Driver | None, str] = {"nvcc": "CUDA", "c": "C", "c++": "CXX"}
_DRIVERS = {language: driver for driver, language in _LANGUAGES.items()}
_BUILD_TYPES = {"RELEASE": "-O3 -DNDEBUG", "RELWITHDEBINFO": "-O2 -DNDEBUG", "MINSIZEREL": "-DNDEBUG"}
_DEFAULT_STANDARD = 17

Properties = defaultdict[str, list[str]]


def flags_of_build_types() -> dict[str, str]:
    return {f"CMAKE_{each}_FLAGS_{kind}": text for each in _DRIVERS for kind, text in _BUILD_TYPES.items()}


@dataclass
class Folder:
    path: str
    properties: Properties = field(default_factory=lambda: defaultdict(list))
    """What its targets begin with."""
    variables: Mapping[str, str | None] = field(default_factory=dict)
    """As they stand at its end."""
    targets: list["Target"] = field(default_factory=list)
    doubt: str = ""
    optional: bool = False


@dataclass(eq=False)
class Target:
    name: str
    folder: Folder
    origin: Location
    properties: Properties
    optional: bool = False
    old_nvcc_flags: list[str] | None = None
    """Those of FindCUDA, if that compiles its CUDA sources."""


class Targets:
    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.named: dict[str, Target] = {}
        self.all: list[Target] = []
        self.of_sources: dict[str, Properties] = defaultdict(lambda: defaultdict(list))
        self.languages: set[str] = set()
        self.guessed_variables: set[str] = set()

    def split(self, text: str) -> list[str]:
        return Shell(self.reading, UNKNOWN, {}).words(text.replace(";", " ")) if text else []

    def _imported(self, name: str) -> dict[str, list[str]]:
        """What a library that the project does not define asks of its users."""
        if name.startswith("CUDA::"):
            return {INCLUDES: list(self.reading.machine.cuda_includes)}
        if name.startswith("OpenMP::"):
            return {OPTIONS: [f"$<$<COMPILE_LANGUAGE:{name.rpartition('_')[2]}>:-fopenmp>"]}
        is_unknown = UNKNOWN in name or ("::" in name and name != "Threads::Threads") or name == "torch"
        return {OPTIONS: [UNKNOWN]} if is_unknown and not name.startswith(("-", "/")) else {}

    def _with_libraries(self, target: Target, facts: dict[str, str]) -> Properties:
        """Its own properties, and then what each library that it links passes on."""
        found: Properties = defaultdict(list, {key: list(each) for key, each in target.properties.items()})
        waiting, seen = generated(self.reading, found[LIBRARIES], facts)[::-1], set()
        while waiting:
            if (name := waiting.pop()) in seen:
                continue
            seen.add(name)
            given = self._imported(name)
            if library := self.named.get(name):
                keys = (INCLUDES, DEFINITIONS, OPTIONS, FEATURES, LIBRARIES, SOURCES)
                given = {key: library.properties[f"INTERFACE_{key}"] for key in keys}
            for key, words in given.items():
                self.reading.step(1 + len(words))
                found[key] += words
            waiting += generated(self.reading, given.get(LIBRARIES, []), facts)[::-1]
        return found

    def _facts(self, folder: Folder, language: str) -> dict[str, str]:
        host = "Clang" if self.reading.machine.compiler == "clang" else "GNU"
        return {
            "COMPILE_LANGUAGE": language, "CONFIG": folder.variables.get("CMAKE_BUILD_TYPE") or "",
            "PLATFORM_ID": "Linux", "C_COMPILER_ID": host, "CXX_COMPILER_ID": host,
            "CUDA_COMPILER_ID": "NVIDIA",
        }  # fmt: skip

    def _standard(self, properties: Properties, language: str) -> list[str]:
        named = properties[f"{language}_STANDARD"] or (
            properties["CXX_STANDARD"] if language == "CUDA" else []
        )
        if language == "C":
            return [f"-std=gnu{each}" for each in named[:1]]
        kinds = ("cxx", "cuda") if language == "CUDA" else ("cxx",)
        asked = (re.fullmatch(r"(\w+)_std_([12][0-9])", each) for each in properties[FEATURES])
        least = max((int(each[2]) for each in asked if each and each[1] in kinds), default=0)
        number = "".join(named[:1])
        if least > (int(number) % 98 if re.fullmatch("[0-9]{2}", number) else _DEFAULT_STANDARD):
            number = str(least)
        is_plain = language == "CUDA" or not all(map(is_true, properties["CXX_EXTENSIONS"]))
        number = "03" if (language, number) == ("CUDA", "98") else number
        return [f"-std={'c' if is_plain else 'gnu'}++{number}"] if number else []

    def _variable_flags(self, folder: Folder, name: str) -> list[str]:
        names = (name, f"{name}_{(folder.variables.get('CMAKE_BUILD_TYPE') or '').upper()}")
        words = self.split(" ".join(folder.variables.get(each) or "" for each in names))
        return words + [GUESS] * (not self.guessed_variables.isdisjoint(names))

    def _flags(self, target: Target, language: str, of_source: Mapping[str, list[str]]) -> list[str]:
        folder, facts = target.folder, self._facts(target.folder, language)
        properties = self._with_libraries(target, facts)

        def words(key: str) -> list[str]:
            return generated(self.reading, [*properties[key], *of_source.get(key, ())], facts)

        def marked(flag: str, values: list[str]) -> list[str]:
            return [each if each == GUESS else flag + each for each in dict.fromkeys(values)]

        here = [folder.path] if is_true(folder.variables.get("CMAKE_INCLUDE_CURRENT_DIR") or "") else []
        macros = generated(self.reading, folder.properties[DEFINITIONS], facts) + words(DEFINITIONS)
        flags = marked("-D", [each.removeprefix("-D") for each in macros]) + marked(
            "-I", here + words(INCLUDES)
        )
        if language == "CUDA" and target.old_nvcc_flags is not None:
            # FindCUDA passes on no options, but a library that is not known may also bring include folders.
            return [*flags, *target.old_nvcc_flags, *(each for each in words(OPTIONS) if each == UNKNOWN)]
        flags += self._variable_flags(folder, f"CMAKE_{language}_FLAGS")
        if language == "CUDA":
            flags += _arch_flags(words("CUDA_ARCHITECTURES"))
            flags += ["-rdc=true"] * any(map(is_true, properties["CUDA_SEPARABLE_COMPILATION"][:1]))
            flags += ["-forward-unknown-to-host-compiler", "-x", "cu"]
        flags += self.split(" ".join([*folder.properties["FLAGS"], *words("COMPILE_FLAGS")]))
        for option in dict.fromkeys(words(OPTIONS)):
            flags += self.split(option[6:]) if option.startswith("SHELL:") else [option]
        return flags + self._standard(properties, language) + [GUESS] * (GUESS in properties[LIBRARIES])

    def _units_of(self, target: Target) -> Iterator[Unit]:
        folder, shared = target.folder, {}
        facts = self._facts(folder, "")
        for name in generated(self.reading, self._with_libraries(target, facts)[SOURCES], facts):
            path = joined(folder.path, name)
            own: Mapping[str, list[str]] = self.of_sources.get(path, {})
            language = "".join(own.get("LANGUAGE", ())) or _LANGUAGES.get(driver_for(path), "")
            is_compiled = language in self.languages or (
                language == "CUDA" and target.old_nvcc_flags is not None
            )
            driver = _DRIVERS.get(language)
            if (
                not (driver and is_compiled)
                or UNKNOWN in path
                or any(map(is_true, own.get("HEADER_FILE_ONLY", ())))
            ):
                continue
            if (key := path if own else language) not in shared:
                flags = self._flags(target, language, own)
                shared[key] = (tuple(each for each in flags if each != GUESS), GUESS in flags)
            doubt = folder.doubt or (GUESSED if shared[key][1] else "")
            optional = target.optional or any(map(is_true, target.properties["EXCLUDE_FROM_ALL"]))
            build = os.path.join(folder.path, "build")
            yield Unit(path, driver, shared[key][0], build, target.origin, doubt, shared[key][1], optional)

    def _promote_needed(self) -> None:
        """A library that is left out of the default build is built after all for a target that links it."""
        waiting = [each for each in self.all if not each.optional]
        for target in waiting:
            for name in (*target.properties[LIBRARIES], *target.properties[f"INTERFACE_{LIBRARIES}"]):
                if (library := self.named.get(name)) and library.optional:
                    library.optional = False
                    waiting.append(library)

    def units(self) -> Iterator[Unit]:
        self._promote_needed()
        for target in self.all:
            yield from self._units_of(target)


def _arch_flags(entries: list[str]) -> list[str]:
    codes = (code for each in cmake_entries(";".join(items(";".join(entries)))).values() for code in each)
    flags = [f"-gencode=arch=compute_{code.sm}{code.variant},code={code}" for code in codes]
    return (
        flags + [f"-arch={each}" for each in entries if each.startswith("all")] + [GUESS] * (GUESS in entries)
    )
