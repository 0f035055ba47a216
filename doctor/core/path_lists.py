"""Splits variables that hold lists of paths, as the program that reads each one does."""

import os
import re

from gpudoctor.core.findings import EnvChange

# glibc's loader takes a second separator beside the colon.
_SEPARATORS = {"LD_LIBRARY_PATH": ":;", "LD_PRELOAD": ": "}


def split_list(name: str, value: str | None, separator: str = os.pathsep) -> list[str]:
    """The entries of the variable `name`. An empty one stands for the working folder, and is kept."""
    entries = re.split(f"[{_SEPARATORS.get(name, separator)}]", value) if value else []
    return [entry for entry in entries if entry or name != "LD_PRELOAD"]


def own_entries(name: str) -> list[str]:
    """The entries of one of this process's variables."""
    return split_list(name, os.environ.get(name))


def without_entries(name: str, value: str | None, entries: list[str]) -> tuple[EnvChange, ...]:
    """The changes that take entries off a list. `remove` serves only where colons alone separate them."""
    if split_list(name, value, ":") == (value or "").split(":"):
        return tuple(EnvChange("remove", name, entry) for entry in entries)
    kept = [entry for entry in split_list(name, value, ":") if entry and entry not in entries]
    return (EnvChange("set", name, ":".join(kept)) if kept else EnvChange("unset", name),)
