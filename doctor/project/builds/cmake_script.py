"""Follows a CMakeLists.txt: its conditions, loops, functions, includes and subfolders."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from itertools import pairwise

from gpudoctor.core.units import format_version
from gpudoctor.project.builds import cmake_lists
from gpudoctor.project.builds.cmake_conditions import Condition, is_true
from gpudoctor.project.builds.cmake_project import Declarations
from gpudoctor.project.builds.cmake_syntax import Argument, Call, items, parse, sections
from gpudoctor.project.builds.cmake_targets import DEFINITIONS, GUESS, Folder, flags_of_build_types
from gpudoctor.project.builds.cmake_values import Values
from gpudoctor.project.builds.reading import Reading
from gpudoctor.project.builds.units import UNKNOWN, joined, turns_gpu_on

NAME = "CMakeLists.txt"
_WITHOUT_EFFECT = re.compile(
    r"cmake_(?:minimum_required|policy|p\w+_check_state|print_\w+)|message|install|export|add_test|enable_testing"
    r"|mark_as_advanced|source_group|(?:target_)?link_(?:directories|options)|add_link_options|add_dependencies"
    r"|set_tests_properties|include_guard|cpack_\w+|\w+_package_(?:config|version)_file|gtest_\w+|check_language"
    r"|cuda_add_cu\w+_to_target|cuda_build_clean_target|feature_summary|find_package_handle_standard_args"
)
_ASKS_THE_MACHINE = re.compile(
    r"check_\w+|find_(?:path|library|file|program)|get_\w*property|math|try_\w+|cuda_select_\w+"
)
_ADDS_FLAGS = re.compile(r"(?:target_)?(?:include_directories|(?:add_)?compile_\w+)|add_definitions")


class _Jump(Exception):
    """`return`, `break` or `continue`."""


def _built_in(reading: Reading) -> dict[str, str]:
    machine, top = reading.machine, os.path.dirname(reading.path)
    is_gcc = machine.compiler != "clang"
    known = {
        "UNIX": "1", "CMAKE_HOST_UNIX": "1", "LINUX": "1", "CMAKE_SIZEOF_VOID_P": "8",
        "CMAKE_VERSION": "3.25.0",
        "CMAKE_MAJOR_VERSION": "3", "CMAKE_MINOR_VERSION": "25", "CMAKE_GENERATOR": "Unix Makefiles",
        "CMAKE_SOURCE_DIR": top, "CMAKE_HOME_DIRECTORY": top, "CMAKE_BINARY_DIR": os.path.join(top, "build"),
        "CMAKE_CUDA_COMPILER": machine.nvcc, "CMAKE_CUDA_COMPILER_ID": "NVIDIA", "CMAKE_BUILD_TYPE": "",
        "CMAKE_CUDA_COMPILER_VERSION": format_version(machine.cuda), "CMAKE_INSTALL_PREFIX": "/usr/local",
        "CMAKE_CUDA_TOOLKIT_INCLUDE_DIRECTORIES": ";".join(machine.cuda_includes),
        **dict.fromkeys(("CMAKE_SYSTEM_NAME", "CMAKE_HOST_SYSTEM_NAME"), "Linux"),
        **dict.fromkeys(("CMAKE_SYSTEM_PROCESSOR", "CMAKE_HOST_SYSTEM_PROCESSOR"), machine.processor),
        **dict.fromkeys(("CMAKE_COMPILER_IS_GNUCC", "CMAKE_COMPILER_IS_GNUCXX"), "1" * is_gcc),
    }  # fmt: skip
    for language in ("C", "CXX"):
        known[f"CMAKE_{language}_COMPILER_ID"] = "GNU" if is_gcc else "Clang"
        known[f"CMAKE_{language}_COMPILER_VERSION"] = format_version(machine.compiler_version)
    if archs := machine.variables.get("CUDAARCHS"):
        known["CMAKE_CUDA_ARCHITECTURES"] = archs
    return known | flags_of_build_types()


class _Script:
    def __init__(self, reading: Reading) -> None:
        self.reading, self.values = reading, Values(reading)
        self.values.cache.update(_built_in(reading))
        self.project = Declarations(self.values, Folder(os.path.dirname(reading.path)))
        self.defined: dict[str, tuple[Call, list[str]]] = {}
        self.macro_values: dict[str, str] = {}
        self.commands: dict[str, Callable[[list[str]], None]] = {
            "set": self._set,
            "unset": lambda words: self._set(words[:1]),
            "option": self._option,
            "cmake_dependent_option": lambda words: self._option(words[:3]),
            "include": self._include,
            "add_subdirectory": self._subfolder,
            "cmake_parse_arguments": self._parse_arguments,
            **dict.fromkeys(("configure_file", "add_custom_command", "add_custom_target"), self._generates),
            "execute_process": self._execute,
            **self.project.commands,
        }

    def read_folder(self, folder: Folder) -> None:
        values, outer = self.values, self.project.folder
        inner = os.path.relpath(folder.path, os.path.dirname(self.reading.path))
        build = joined(values.text("CMAKE_BINARY_DIR"), inner)
        self.project.folder = folder
        with self._scope({"CMAKE_CURRENT_SOURCE_DIR": folder.path, "CMAKE_CURRENT_BINARY_DIR": build}):
            folder.variables = values.scope.new_child()
            try:
                if not self._read(os.path.join(folder.path, NAME)):
                    outer.doubt = outer.doubt or f"{os.path.basename(folder.path)}/{NAME} is not there"
            finally:
                self.project.folder = outer
                self.reading.step(len(values.cache) // 8)
                folder.variables = values.cache | {k: v for k, v in values.scope.items() if v is not None}

    @contextmanager
    def _scope(self, variables: dict[str, str]) -> Iterator[None]:
        outer = self.values.scope
        self.values.scope = outer.new_child({**variables})
        try:
            yield
        finally:
            self.values.scope = outer

    def _read(self, path: str) -> bool:
        if (text := self.reading.text_of(path)) is None:
            return False
        here = {"CMAKE_CURRENT_LIST_FILE": path, "CMAKE_CURRENT_LIST_DIR": os.path.dirname(path)}
        before = {name: self.values.scope.get(name) for name in here}
        self.values.scope.update(here)
        self._run_to_return(parse(text, path), {})
        self.values.scope.update(before)
        return True

    def _run_to_return(self, calls: list[Call], macro_values: dict[str, str]) -> None:
        outer, self.macro_values = self.macro_values, macro_values
        try:
            self._run(calls)
        except _Jump:
            pass
        finally:
            self.macro_values = outer

    def _arguments(self, call: Call) -> list[Argument]:
        written, given = call.arguments, self.macro_values
        if given:
            pattern = re.compile(r"\$\{(\w+)\}")

            def replacement(match: re.Match[str]) -> str:
                return self.reading.paid(given.get(match[1], match[0]))

            written = [Argument(pattern.sub(replacement, text), kind) for text, kind in written]
        self.values.saw_guess = False
        return self.values.arguments(written)

    def _run(self, calls: list[Call]) -> None:
        with self.reading.deeper():
            for call in calls:
                self.reading.step()
                if call.name == "if":
                    self._if(call)
                elif call.name in ("return", "break", "continue"):
                    if not self.values.is_guessing:
                        raise _Jump(call.name)
                else:
                    self._call(call, [each.text for each in self._arguments(call)])

    def _call(self, call: Call, words: list[str]) -> None:
        name, self.project.place = call.name, self.reading.place(call.path, call.line)
        if name in ("function", "macro"):
            self.defined["".join(words[:1]).lower()] = (call, words[1:])
        elif name == "foreach":
            self._foreach(call, words)
        elif name in ("while", "block"):
            self._doubt_effects_of(call.body)
        elif name in self.defined and name not in self.commands:
            self._invoke(*self.defined[name], words)
        elif name in self.commands:
            self.commands[name](words)
        elif name in cmake_lists.COMMANDS:
            cmake_lists.COMMANDS[name](self.values, words)
        elif _ASKS_THE_MACHINE.fullmatch(name) and words:
            index = -1 if name.startswith("check_") else 1 if name == "math" and words[1:] else 0
            self.values.set(words[index], UNKNOWN)
        elif not _WITHOUT_EFFECT.fullmatch(name):
            self.project.folder.doubt = self.project.folder.doubt or f"{name}() was not followed"
            self.values.packages.update(each.upper() for each in words[:1])

    def _if(self, call: Call) -> None:
        values, was_guessing = self.values, self.values.is_guessing
        condition = Condition(values, self.defined, self.project.targets.named)
        branches, taken, first_guess = [call, *call.others], None, None
        for index, branch in enumerate(branches):
            holds = condition.holds(self._arguments(branch)) or branch.name == "else"
            first_guess = index if first_guess is None and values.saw_guess else first_guess
            if holds:
                taken = branch
                break
        values.is_guessing |= first_guess is not None
        try:
            self._run(taken.body if taken else [])
        finally:
            values.is_guessing = was_guessing
        for branch in branches[first_guess:] if first_guess is not None else ():
            self._doubt_effects_of(branch.body if branch is not taken else [])

    def _doubt_effects_of(self, calls: list[Call]) -> None:
        """For commands that were not followed, but that CMake may run."""
        waiting = list(calls)
        for call in waiting:
            self.reading.step()
            waiting += [*call.body, *call.others]
            if call.name in ("set", "list", "string"):
                self.values.guessed.update(each.text for each in call.arguments[call.name != "set" :][:1])
            elif _ADDS_FLAGS.fullmatch(call.name):
                first = "".join(each.text for each in self._arguments(call)[:1])
                owner = self.project.targets.named.get(first) or self.project.folder
                owner.properties[DEFINITIONS].append(GUESS)

    def _foreach(self, call: Call, words: list[str]) -> None:
        name, values = "".join(words[:1]), self.values
        found: Sequence[object] = words[1:]
        if words[1:2] == ["IN"]:
            parts = sections(words[2:], "LISTS", "ITEMS")
            found = [each for name in parts.get("LISTS", ()) for each in values.items(name)] + parts.get(
                "ITEMS", []
            )
        elif words[1:2] == ["RANGE"]:
            numbers = [int(each) for each in words[2:4] if re.fullmatch("[0-9]{1,9}", each)]
            found = range(numbers[0] if numbers[1:] else 0, numbers[-1] + 1) if numbers else [UNKNOWN]
        before = values.scope.get(name)
        for item in found:
            self.reading.step()
            values.scope[name] = str(item)
            try:
                self._run(call.body)
            except _Jump as jump:
                if str(jump) == "return":
                    raise
                if str(jump) == "break":
                    break
        values.scope[name] = before

    def _invoke(self, definition: Call, names: list[str], words: list[str]) -> None:
        self.reading.step(len(words))
        given = {f"ARGV{index}": word for index, word in enumerate(words)} | dict(
            zip(names, words, strict=False)
        )
        given |= {"ARGC": str(len(words)), "ARGV": ";".join(words), "ARGN": ";".join(words[len(names) :])}
        if definition.name == "macro":
            self._run_to_return(definition.body, given)
        else:
            with self._scope(given):
                self._run_to_return(definition.body, {})

    def _set(self, words: list[str]) -> None:
        name, parts = "".join(words[:1]), sections(words[1:], "CACHE", "PARENT_SCOPE")
        value, values = ";".join(parts[""]) if parts[""] else None, self.values
        if name.startswith("ENV{"):
            values.environment[name[4:-1]] = value or ""
        elif "CACHE" not in parts:
            values.set(name, value, in_parent="PARENT_SCOPE" in parts)
        elif name not in values.cache or {"FORCE", "INTERNAL"} & set(parts["CACHE"]):
            is_switch = parts["CACHE"][:1] == ["BOOL"] and "FORCE" not in words and turns_gpu_on(name)
            values.cache[name] = "ON" if is_switch else value or ""
            values.guessed.update([name] if values.is_guessing or values.saw_guess else [])

    def _option(self, words: list[str]) -> None:
        if words:
            default = "".join(words[2:3])
            is_on = turns_gpu_on(words[0]) or is_true(default)
            self.values.cache.setdefault(
                words[0], UNKNOWN if UNKNOWN in default else "ON" if is_on else "OFF"
            )

    def _include(self, words: list[str]) -> None:
        name, folder = "".join(words[:1]), self.project.folder
        modules = [f"{each}/{name}.cmake" for each in self.values.items("CMAKE_MODULE_PATH")]
        if any(self._read(joined(folder.path, each)) for each in (*modules, name)) or "OPTIONAL" in words:
            return
        if name.startswith("Find"):
            self.commands["find_package"]([name[4:]])
        elif not name.isidentifier() or name in ("ExternalProject", "FetchContent"):
            shown = os.path.basename(name).replace(UNKNOWN, "a package's file")
            folder.doubt = folder.doubt or f"{shown} was not followed"

    def _subfolder(self, words: list[str]) -> None:
        outer = self.project.folder
        self.reading.step(sum(map(len, outer.properties.values())))
        properties = defaultdict(list, {key: list(each) for key, each in outer.properties.items()})
        optional = outer.optional or "EXCLUDE_FROM_ALL" in words
        if words and UNKNOWN not in words[0]:
            self.read_folder(
                Folder(joined(outer.path, words[0]), properties, doubt=outer.doubt, optional=optional)
            )

    def _parse_arguments(self, words: list[str]) -> None:
        if words[:1] == ["PARSE_ARGV"] and re.fullmatch("[0-9]{1,4}", "".join(words[1:2])):
            words = [*words[2:], *self.values.items("ARGV")[int(words[1]) :]]
        prefix, switches, single, several = [*words, "", "", "", ""][:4]
        keys = dict.fromkeys(items(f"{switches};{single};{several}"))
        self.reading.step(len(keys) * len(words) // 16)
        parts = sections(items(";".join(words[4:])), *keys)
        rest = parts[""]
        for key in keys:
            count = 0 if key in items(switches) else 1 if key in items(single) else len(words)
            found = parts.get(key, [])
            rest += found[count:]
            self.values.set(f"{prefix}_{key}", found[:count] or None if count else str(key in parts).upper())
        self.values.set(f"{prefix}_UNPARSED_ARGUMENTS", rest or None)

    def _generates(self, words: list[str]) -> None:
        self.reading.generated.update(map(os.path.basename, words))

    def _execute(self, words: list[str]) -> None:
        self._generates(words)
        for keyword, name in pairwise(words):
            if keyword.endswith("_VARIABLE"):
                self.values.set(name, UNKNOWN)


def read_cmake(reading: Reading) -> None:
    script = _Script(reading)
    script.read_folder(script.project.folder)
    if "CMAKE_PROJECT_NAME" not in script.values.cache:
        script.project.targets.languages.update(("C", "CXX"))
    reading.units += script.project.targets.units()
