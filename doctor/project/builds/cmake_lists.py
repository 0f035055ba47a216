"""CMake's commands that compute with lists, strings and file names."""

import os
import re
from collections.abc import Callable

from gpudoctor.project.builds.cmake_conditions import safe_pattern
from gpudoctor.project.builds.cmake_values import Values
from gpudoctor.project.builds.units import UNKNOWN, driver_for, joined

_INDEX = re.compile(r"-?[0-9]{1,9}")
_NAME_PARTS: dict[str, Callable[[str], str]] = {
    "DIRECTORY": os.path.dirname, "PATH": os.path.dirname, "NAME": os.path.basename,
    "NAME_WE": lambda path: os.path.basename(path).partition(".")[0],
    "NAME_WLE": lambda path: os.path.splitext(os.path.basename(path))[0],
    "EXT": lambda path: "".join(os.path.basename(path).partition(".")[1:]),
    "LAST_EXT": lambda path: os.path.splitext(path)[1],
}  # fmt: skip
_CHANGES: dict[str, Callable[[str], str]] = {"TOUPPER": str.upper, "TOLOWER": str.lower, "STRIP": str.strip}


def _here(values: Values) -> str:
    return values.text("CMAKE_CURRENT_SOURCE_DIR")


def _filtered(values: Values, old: list[str], keeps: bool, text: str) -> list[str]:
    if not (pattern := safe_pattern(values.reading, text, max(old, key=len, default=""))):
        values.saw_guess = True
        return old
    values.reading.step(len(old))
    return [each for each in old if bool(pattern.search(each)) == keeps]


def _changed(values: Values, old: list[str], words: list[str]) -> list[str] | None:
    match words:
        case ["APPEND", *more]:
            return [*old, *more]
        case ["PREPEND", *more]:
            return [*more, *old]
        case ["INSERT", index, *more] if _INDEX.fullmatch(index):
            return [*old[: int(index)], *more, *old[int(index) :]]
        case ["REMOVE_ITEM", *unwanted]:
            dropped = set(unwanted)
            return [each for each in old if each not in dropped]
        case ["REMOVE_DUPLICATES"]:
            return list(dict.fromkeys(old))
        case ["SORT" | "REVERSE" as how, *_]:
            return sorted(old) if how == "SORT" else old[::-1]
        case ["FILTER", how, "REGEX", pattern]:
            return _filtered(values, old, how == "INCLUDE", pattern)
        case ["TRANSFORM", "PREPEND" | "APPEND" as how, text]:
            values.reading.afford(len(old) * len(text))
            return [text + each if how == "PREPEND" else each + text for each in old]
    return None


def _list(values: Values, words: list[str]) -> None:
    how, name, *rest = [*words, "", ""][: max(len(words), 2)]
    old = values.items(name)
    if (new := _changed(values, old, [how, *rest])) is not None:
        values.set(name, new)
        return
    match [] if UNKNOWN in old else [how, *rest]:
        case ["LENGTH", result]:
            values.set(result, str(len(old)))
        case ["FIND", item, result]:
            values.set(result, str(old.index(item) if item in old else -1))
        case ["GET", index, result] if _INDEX.fullmatch(index) and -len(old) <= int(index) < len(old):
            values.set(result, old[int(index)])
        case ["JOIN", glue, result]:
            values.reading.afford(len(old) * len(glue))
            values.set(result, glue.join(old))
        case _ if how in ("LENGTH", "FIND", "GET", "JOIN", "SUBLIST", "POP_FRONT", "POP_BACK") and rest:
            values.set(rest[-1], UNKNOWN)
        case _:
            values.guessed.add(name)


def _by_pattern(values: Values, text: str, subject: str, new: str | None) -> str:
    """The first match, or with `new` the subject with every match replaced."""
    if not (pattern := safe_pattern(values.reading, text, subject)):
        return UNKNOWN
    if new is None:
        return match[0] if (match := pattern.search(subject)) else ""

    def replacement(match: re.Match[str]) -> str:
        groups = [match[0], *match.groups(""), *[""] * 9]
        return values.reading.paid(re.sub(r"\\([0-9])", lambda each: groups[int(each[1])], new))

    return pattern.sub(replacement, subject)


def _string(values: Values, words: list[str]) -> None:
    match words:
        case ["APPEND" | "PREPEND" as how, name, *parts]:
            old, more = values.text(name), "".join(parts)
            values.set(name, old + more if how == "APPEND" else more + old)
        case ["CONCAT", name, *parts]:
            values.set(name, "".join(parts))
        case ["REPLACE", old, new, name, *parts] if old:
            values.reading.afford("".join(parts).count(old) * len(new))
            values.set(name, "".join(parts).replace(old, new))
        case ["REGEX", "REPLACE", pattern, new, name, *parts]:
            values.set(name, _by_pattern(values, pattern, "".join(parts), new))
        case ["REGEX", "MATCH", pattern, name, *parts]:
            values.set(name, _by_pattern(values, pattern, "".join(parts), None))
        case [how, text, name] if how in _CHANGES:
            values.set(name, _CHANGES[how](text))
        case ["FIND", text, part, name] if UNKNOWN not in text + part:
            values.set(name, str(text.find(part)))
        case ["REGEX", _, _, name, *_] | ["JOIN", _, name, *_] | ["TIMESTAMP", name, *_] | [*_, name]:
            values.set(name, UNKNOWN)


def _globbed(values: Values, words: list[str], recursive: bool) -> list[str]:
    base, found, rest = "", [], iter(words)
    for word in rest:
        if word in ("RELATIVE", "LIST_DIRECTORIES"):
            value = next(rest, "")
            base = value if word == "RELATIVE" else base
        elif word not in ("CONFIGURE_DEPENDS", "FOLLOW_SYMLINKS"):
            folder, name = os.path.split(joined(_here(values), word))
            if folder.startswith(here := _here(values)):  # The folder's own name may hold a wildcard.
                folder = f".{folder[len(here) :]}" if folder[len(here) :][:1] in ("", "/") else folder
            pattern = os.path.join(folder, "**" if recursive else "", name)
            found += sorted(joined(here, each) for each in values.reading.glob(here, pattern, recursive))
    return [
        os.path.relpath(each, base) if os.path.isabs(base) and UNKNOWN not in each else each for each in found
    ]


def _file(values: Values, words: list[str]) -> None:
    match words:
        case ["GLOB" | "GLOB_RECURSE" as how, name, *rest]:
            values.set(name, _globbed(values, rest, how == "GLOB_RECURSE"))
        case ["TO_CMAKE_PATH" | "TO_NATIVE_PATH" | "REAL_PATH" as how, path, name, *_]:
            values.set(name, joined(_here(values), path) if how == "REAL_PATH" else path)
        case ["RELATIVE_PATH", name, base, path]:
            values.set(name, os.path.relpath(path, base) if base[:1] == path[:1] == "/" else UNKNOWN)
        case ["READ" | "STRINGS", _, name, *_]:
            values.set(name, UNKNOWN)
        case ["WRITE" | "APPEND" | "GENERATE" | "COPY" | "DOWNLOAD" | "CONFIGURE" | "COPY_FILE", *paths]:
            values.reading.generated.update(map(os.path.basename, paths))


def _name_part(values: Values, words: list[str]) -> None:
    if len(words) >= 3:
        name, path, part = words[:3]
        values.set(name, _NAME_PARTS[part](path) if part in _NAME_PARTS else joined(_here(values), path))


def _sources_in(values: Values, words: list[str]) -> None:
    if len(words) == 2:
        names = values.reading.names_in(joined(_here(values), words[0]))
        values.set(
            words[1], [*values.items(words[1]), *(f"{words[0]}/{each}" for each in names if driver_for(each))]
        )


def _separate(values: Values, words: list[str]) -> None:
    if words:
        values.set(words[0], (words[-1] if len(words) > 2 else values.text(words[0])).split())


COMMANDS: dict[str, Callable[[Values, list[str]], None]] = {
    "list": _list,
    "string": _string,
    "file": _file,
    "get_filename_component": _name_part,
    "aux_source_directory": _sources_in,
    "separate_arguments": _separate,
}
