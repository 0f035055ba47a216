"""Lookups in windows.toml."""

import re

from gpudoctor.data import table


def supplier(name: str) -> str | None:
    """Who installs a DLL that programs do not carry with them: a key of the table's `suppliers`."""
    stem = name.lower().removesuffix(".dll")
    patterns = table("windows")["suppliers"]
    return next((who for who, pattern in patterns.items() if re.fullmatch(pattern, stem, re.VERBOSE)), None)
