"""Tells which kind of dependency file a source is, without loading its reader."""

import re

from gpudoctor.facts.declarations import FileKind
from gpudoctor.project.source import Source

_LOCKS: dict[str, FileKind] = {"uv.lock": "uv-lock", "poetry.lock": "poetry-lock"}


def kind_by_name(source: Source) -> FileKind:
    """For a file that is known to declare dependencies."""
    match source.language:
        case "lock":
            return _LOCKS.get(source.name.lower(), "pylock")
        case "toml":
            return "pyproject"
        case "yaml":
            return "conda"
        case "docker":
            return "docker"
    return "requirements"


def declares_dependencies(source: Source) -> bool:
    match source.language:
        case "requirements" | "lock":
            return True
        case "toml":
            return source.name.lower() == "pyproject.toml" and b"dependenc" in source.content
        case "docker":
            return b"pip" in source.lowered
        case "yaml" if b"dependencies" in source.content:
            is_named = re.search("env|conda", source.name.lower())
            is_conda = is_named or source.mentions(rb"(?m)^\r*channels:|^\s*- (?:python=|pip:)")
            return bool(is_conda) and source.mentions(rb"""(?m)(?:^|\r)["']?dependencies["']? *:""")
    return False
