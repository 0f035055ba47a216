"""Splits variables that hold lists of paths, as the program that reads each one does."""

import os
import re

# glibc's loader takes a second separator beside the colon.
SEPARATORS = {"LD_LIBRARY_PATH": ":;", "LD_PRELOAD": ": "}


def split_list(name: str, value: str | None, separator: str = os.pathsep) -> list[str]:
    """The entries of the variable `name`. An empty one stands for the working folder, and is kept."""
    entries = re.split(f"[{SEPARATORS.get(name, separator)}]", value) if value else []
    return [entry for entry in entries if entry or name != "LD_PRELOAD"]


def own_entries(name: str) -> list[str]:
    """The entries of one of this process's variables."""
    return split_list(name, os.environ.get(name))
