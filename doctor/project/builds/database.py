"""Reads a compile_commands.json."""

import os
import shlex
from contextlib import suppress
from pathlib import Path

import msgspec

from gpudoctor.core.errors import InputError
from gpudoctor.core.files import read_limited
from gpudoctor.core.units import MIB
from gpudoctor.project.builds.commands import Command, units_of
from gpudoctor.project.builds.reading import Reading
from gpudoctor.project.builds.units import joined

NAME = "compile_commands.json"
_SIZE_LIMIT = 64 * MIB


class _Entry(msgspec.Struct):
    directory: str
    file: str
    command: str = ""
    arguments: list[str] = []


def _with_flag_files(reading: Reading, folder: str, argv: list[str]) -> list[str]:
    """CMake keeps nvcc's include folders in a file. Its words pass the same allow-list as the others."""
    found: list[str] = []
    for word in argv:
        is_named = found[-1:] in (["--options-file"], ["-optf"])
        path = joined(folder, word.removeprefix("@"))
        if (is_named or word.startswith("@")) and (text := reading.text_of(path)) is not None:
            found[len(found) - is_named :] = shlex.split(text)
        else:
            found.append(word)
    return found


def read_database(reading: Reading) -> None:
    try:
        text = read_limited(Path(reading.path), _SIZE_LIMIT).decode("utf-8-sig", "replace")
        entries = msgspec.json.decode(text, type=list[_Entry])
    except (InputError, msgspec.DecodeError):
        reading.is_whole = False
        return
    for entry in entries:
        folder = joined(os.path.dirname(reading.path), entry.directory)
        with suppress(ValueError):  # A quote is not closed.
            argv = entry.arguments or shlex.split(reading.paid(entry.command))
            if "\0" not in "".join((folder, *argv)):
                command = Command(
                    _with_flag_files(reading, folder, argv), folder, reading.place(reading.path, 1)
                )
                reading.units += units_of(command)
