"""Reads one dependency file of any kind, with the files that it includes."""

import os
from collections.abc import Callable
from pathlib import Path

from gpudoctor.core.errors import InputError
from gpudoctor.core.files import read_limited
from gpudoctor.facts.declarations import Declarations, Declared, FileKind, Indexes
from gpudoctor.project.decoded import decoded
from gpudoctor.project.dependencies import conda, docker, locks, pyproject, requirements
from gpudoctor.project.dependencies.collector import Collector, Malformed
from gpudoctor.project.dependencies.kinds import kind_by_name
from gpudoctor.project.languages import language_of
from gpudoctor.project.source import Source
from gpudoctor.project.walk import MAX_FILE_SIZE

__all__ = ["Declarations", "Declared", "Indexes", "Malformed", "read_file", "read_source"]


def _read_list(found: Collector) -> None:
    source = found.source
    if b"$ conda create --name" in source.content:
        conda.read_export(found)
    else:
        requirements.read(found, source, is_constraint="constraint" in source.name.lower())


_READERS: dict[FileKind, Callable[[Collector], None]] = {
    "requirements": _read_list,
    "pyproject": pyproject.read,
    "uv-lock": locks.read_uv,
    "pylock": locks.read_pylock,
    "poetry-lock": locks.read_poetry,
    "conda": conda.read_environment,
    "docker": docker.read,
}


def read_source(root: Path, source: Source) -> tuple[Declarations, list[Source]]:
    """What it declares, and the files that it includes. Raises `Malformed`."""
    found, kind = Collector(root, source), kind_by_name(source)
    try:
        _READERS[kind](found)
    except RecursionError:
        raise Malformed(source, 0, "it is nested too deeply") from None
    return found.result(kind), found.included


def read_file(path: Path) -> Declarations:
    """A name that tells no other kind is a requirements file. Spans' paths are relative to its folder."""
    language = language_of(path.name)
    if language is None or language not in ("lock", "toml", "yaml", "docker"):
        language = "requirements"
    source = decoded(path.name, language, read_limited(path, MAX_FILE_SIZE))
    try:
        return read_source(path.parent, source)[0]
    except Malformed as error:
        raise InputError(os.path.join(os.path.dirname(path), str(error))) from None
