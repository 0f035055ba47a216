"""CMake's commands that declare targets, their flags, and the packages that they use."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from functools import partial

from gpudoctor.core.findings import Location
from gpudoctor.core.units import format_version
from gpudoctor.project.builds.cmake_conditions import is_true
from gpudoctor.project.builds.cmake_syntax import items, sections
from gpudoctor.project.builds.cmake_targets import (
    DEFINITIONS,
    FEATURES,
    GUESS,
    INCLUDES,
    LIBRARIES,
    OPTIONS,
    SOURCES,
    Folder,
    Properties,
    Target,
    Targets,
)
from gpudoctor.project.builds.cmake_values import Values
from gpudoctor.project.builds.units import UNKNOWN, joined

_KINDS = {
    "STATIC", "SHARED", "MODULE", "OBJECT", "INTERFACE", "IMPORTED", "GLOBAL", "UNKNOWN", "WIN32",
    "MACOSX_BUNDLE", "EXCLUDE_FROM_ALL",
}  # fmt: skip
_PLACING = {"SYSTEM", "BEFORE", "AFTER", "debug", "optimized", "general"}
_FROM_VARIABLES = (
    "C_STANDARD", "CXX_STANDARD", "CUDA_STANDARD", "CXX_EXTENSIONS", "CUDA_ARCHITECTURES",
    "CUDA_SEPARABLE_COMPILATION",
)  # fmt: skip
_PASSED_ON = (INCLUDES, DEFINITIONS, OPTIONS, FEATURES, LIBRARIES)
_PROJECT_WORDS = ("VERSION", "DESCRIPTION", "HOMEPAGE_URL", "LANGUAGES")
_KNOWN_PACKAGES = {
    "Threads": {"Threads_FOUND": "TRUE"},
    "OpenMP": {
        **dict.fromkeys(("OPENMP_FOUND", "OpenMP_C_FOUND", "OpenMP_CXX_FOUND"), "TRUE"),
        **dict.fromkeys(("OpenMP_C_FLAGS", "OpenMP_CXX_FLAGS"), "-fopenmp"),
    },
}


class Declarations:
    def __init__(self, values: Values, folder: Folder) -> None:
        self.values, self.folder, self.reading = values, folder, values.reading
        self.targets = Targets(self.reading)
        self.targets.guessed_variables = values.guessed
        self.place = Location("", 1)
        self.commands: dict[str, Callable[[list[str]], None]] = {
            "project": self._project,
            "enable_language": self.targets.languages.update,
            "find_package": self._find_package,
            "add_executable": self._add,
            "add_library": self._add,
            "cuda_add_executable": partial(self._add, by_find_cuda=True),
            "cuda_add_library": partial(self._add, by_find_cuda=True),
            "pybind11_add_module": lambda words: self._add(words, more=[UNKNOWN]),
            "cuda_wrap_srcs": lambda words: self._cuda_compile(words[2:]),
            **dict.fromkeys(("cuda_compile", "cuda_compile_ptx", "cuda_compile_fatbin"), self._cuda_compile),
            "cuda_include_directories": partial(self._for_folder, "CUDA_INCLUDE_DIRECTORIES"),
            "include_directories": partial(self._for_folder, INCLUDES),
            "add_compile_definitions": partial(self._for_folder, DEFINITIONS),
            "add_compile_options": partial(self._for_folder, OPTIONS),
            "link_libraries": partial(self._for_folder, LIBRARIES),
            "add_definitions": self._add_definitions,
            **{f"target_{key.lower()}": partial(self._for_target, key) for key in (*_PASSED_ON, SOURCES)},
            "set_target_properties": partial(self._set_properties, "TARGET"),
            "set_source_files_properties": partial(self._set_properties, "SOURCE"),
            "set_property": self._set_property,
        }

    def _guess(self) -> list[str]:
        return [GUESS] if self.values.is_guessing or self.values.saw_guess else []

    def _absolute(self, key: str, words: list[str]) -> list[str]:
        words = [each for word in words for each in items(word) if each not in _PLACING]
        if not key.endswith((INCLUDES, SOURCES)):
            return words
        depth, found = 0, []
        for word in words:
            found.append(word if depth or word.startswith("$<") else joined(self.folder.path, word))
            depth = max(depth + word.count("$<") - word.count(">"), 0)
        return found

    def _project(self, words: list[str]) -> None:
        name, parts = "".join(words[:1]), sections(words[1:], *_PROJECT_WORDS)
        self.targets.languages.update(parts[""] + parts.get("LANGUAGES", []) or ["C", "CXX"])
        version = "".join(parts.get("VERSION", ()))
        known = {"SOURCE_DIR": self.folder.path, "BINARY_DIR": self.values.text("CMAKE_CURRENT_BINARY_DIR")}
        known |= _version_variables(version.split(".")) if version else {}
        is_first = "CMAKE_PROJECT_NAME" not in self.values.cache
        for key, value in (known | {"IS_TOP_LEVEL": "ON" if is_first else "OFF"}).items():
            self.values.scope[f"PROJECT_{key}"] = self.values.cache[f"{name}_{key}"] = value
        self.values.scope["PROJECT_NAME"] = name
        self.values.cache.setdefault("CMAKE_PROJECT_NAME", name)

    def _find_package(self, words: list[str]) -> None:
        name, machine, cache = "".join(words[:1]), self.reading.machine, self.values.cache
        if name in ("CUDA", "CUDAToolkit"):
            known = dict.fromkeys(("INCLUDE_DIRS", "TOOLKIT_INCLUDE"), ";".join(machine.cuda_includes))
            known |= dict.fromkeys(("TOOLKIT_ROOT_DIR", "TARGET_DIR", "LIBRARY_ROOT"), machine.cuda_root)
            known |= {"NVCC_EXECUTABLE": machine.nvcc, "BIN_DIR": os.path.dirname(machine.nvcc)}
            known |= {"VERSION_STRING": format_version(machine.cuda[:2]), "LIBRARIES": "cudart"}
            known |= _version_variables(list(map(str, machine.cuda[: 2 if name == "CUDA" else 3])))
            cache.update({f"{name}_{key}": value for key, value in known.items()})
            cache.setdefault("CUDA_PROPAGATE_HOST_FLAGS", "ON")
        elif name in _KNOWN_PACKAGES:
            cache.update(_KNOWN_PACKAGES[name])
        else:
            self.values.packages.add(name.upper())
        is_sure = "REQUIRED" in words or name.upper() not in self.values.packages
        for each in (name, name.upper()):
            self.values.scope[f"{each}_FOUND"] = "TRUE" if is_sure else UNKNOWN

    def _old_nvcc_flags(self, options: list[str]) -> list[str]:
        """What FindCUDA gives nvcc, besides the target's folders and macros."""
        values, kind = self.values, self.values.text("CMAKE_BUILD_TYPE").upper()
        own = [*values.items("CUDA_NVCC_FLAGS"), *values.items(f"CUDA_NVCC_FLAGS_{kind}"), *options]
        flags = [
            word for each in own for word in (each.split() if '"' not in each else self.targets.split(each))
        ]
        host = f"{values.text('CMAKE_CXX_FLAGS')} {values.text(f'CMAKE_CXX_FLAGS_{kind}')}"
        for word in self.targets.split(host) if is_true(values.text("CUDA_PROPAGATE_HOST_FLAGS")) else ():
            if word != "-std=c++11":
                flags += ["-Xcompiler", word]
            elif not any(each.startswith(("-std", "--std")) for each in flags):
                flags.append(word)
        flags += ["-rdc=true"] * is_true(values.text("CUDA_SEPARABLE_COMPILATION"))
        folders = self.folder.properties["CUDA_INCLUDE_DIRECTORIES"]
        return [
            *flags,
            "-DNVCC",
            *(each if each == GUESS else f"-I{each}" for each in folders),
            *self._guess(),
        ]

    def _add(self, words: list[str], by_find_cuda: bool = False, more: list[str] | None = None) -> None:
        name, parts = "".join(words[:1]), sections(words[1:], "OPTIONS", "ALIAS")
        if "ALIAS" in parts:
            if real := self.targets.named.get("".join(parts["ALIAS"])):
                self.targets.named[name] = real
            return
        if by_find_cuda and not set(self.reading.machine.cuda_includes) <= set(
            self.folder.properties[INCLUDES]
        ):
            self._for_folder(INCLUDES, list(self.reading.machine.cuda_includes))
        own: Properties = defaultdict(list)
        for key in (INCLUDES, OPTIONS, LIBRARIES):
            self.reading.step(len(self.folder.properties[key]))
            own[key] += self.folder.properties[key]
        for key in _FROM_VARIABLES:
            own[key] += self.values.items(f"CMAKE_{key}")
        own[SOURCES] += self._absolute(SOURCES, [each for each in parts[""] if each not in _KINDS])
        own[OPTIONS] += [*(more or ()), *self._guess()]
        optional = self.folder.optional or self.values.is_guessing or "EXCLUDE_FROM_ALL" in words
        target = Target(name, self.folder, self.place, own, optional)
        target.old_nvcc_flags = self._old_nvcc_flags(parts.get("OPTIONS", [])) if by_find_cuda else None
        self.targets.named[name] = target
        self.targets.all.append(target)
        self.folder.targets.append(target)

    def _cuda_compile(self, words: list[str]) -> None:
        cuda_only = [each for each in words[1:] if not re.search(r"\.(?:c|cc|cpp|cxx)\Z", each)]
        self._add([f"objects of {''.join(words[:1])}", *cuda_only], by_find_cuda=True)

    def _for_folder(self, key: str, words: list[str]) -> None:
        added = self._absolute(key, words) + self._guess()
        users = [target.properties for target in self.folder.targets] if key == INCLUDES else []
        for properties in (self.folder.properties, *users):
            self.reading.step(1 + len(added))
            at = 0 if "BEFORE" in words else len(properties[key])
            properties[key][at:at] = added

    def _add_definitions(self, words: list[str]) -> None:
        for word in words:
            is_one_macro = word.startswith("-D") and " -" not in word
            self._for_folder(DEFINITIONS if is_one_macro else "FLAGS", [word])

    def _for_target(self, key: str, words: list[str]) -> None:
        if not (target := self.targets.named.get("".join(words[:1]))):
            return
        scopes = sections(words[1:], "PRIVATE", "PUBLIC", "INTERFACE", "LINK_PRIVATE", "LINK_PUBLIC")
        for scope, values in scopes.items():
            added = self._absolute(key, values) + self._guess() * (key != SOURCES)
            if scope != "INTERFACE":
                at = 0 if "BEFORE" in words else len(target.properties[key])
                target.properties[key][at:at] = added
            if not scope.endswith("PRIVATE"):
                target.properties[f"INTERFACE_{key}"] += added

    def _set(self, kind: str, names: list[str], key: str, values: list[str], appends: bool) -> None:
        if kind == "TARGET":
            owners = [self.targets.named[each].properties for each in names if each in self.targets.named]
        elif kind == "SOURCE":
            owners = [self.targets.of_sources[joined(self.folder.path, each)] for each in names]
        else:
            owners = [self.folder.properties] if kind == "DIRECTORY" else []
        for properties in owners:
            self.reading.step(1 + len(values) + len(properties[key]))
            properties[key] = [*(properties[key] if appends else ()), *items(";".join(values))]
            properties[OPTIONS] += (
                self._guess() if key in (*_FROM_VARIABLES, *_PASSED_ON, "COMPILE_FLAGS") else []
            )

    def _set_properties(self, kind: str, words: list[str]) -> None:
        parts = sections(words, "PROPERTIES")
        pairs = parts.get("PROPERTIES", [])
        for key, value in zip(pairs[::2], pairs[1::2], strict=False):
            self._set(kind, parts[""], key, [value], appends=False)

    def _set_property(self, words: list[str]) -> None:
        parts = sections(words, "APPEND", "APPEND_STRING", "PROPERTY")
        if parts[""] and (given := parts.get("PROPERTY")):
            self._set(parts[""][0], parts[""][1:], given[0], given[1:], appends=len(parts) > 2)


def _version_variables(numbers: list[str]) -> dict[str, str]:
    parts = zip(("VERSION_MAJOR", "VERSION_MINOR", "VERSION_PATCH"), numbers, strict=False)
    return {"VERSION": ".".join(numbers), **dict(parts)}
