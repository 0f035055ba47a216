"""Rewrites: what a release of CUDA, torch or another library removed, and what to write in its place.

The rows are in the TOML files here and in a plugin's `rewrites` folder. docs/porting.md has the format.
"""

import re
from functools import cache
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec import Struct

from gpudoctor.core.units import Version, parse_version

FindingId = Literal[
    "cuda-api-removed",
    "cudnn-api-removed",
    "torch-thc-headers-removed",
    "torch-api-removed",
    "library-api-removed",
]
HOLE = re.compile(r"\$([a-z]\w*)(\.\.\.)?")
_KEYWORD = re.compile(r"(?:\$[a-z]\w*(?:\.\.\.\s*|\.|->))?([A-Za-z_]\w*)")
_INCLUDE = re.compile(r"#include <([^<>]+)>")
_LIBRARIES = {
    "cuda-api-removed": "CUDA",
    "cudnn-api-removed": "cuDNN",
    "torch-thc-headers-removed": "torch",
    "torch-api-removed": "torch",
}


class Rewrite(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, eq=False):
    """One row, for one of its `names`."""

    id: FindingId
    library: str
    name: str
    title: str = "$name"

    since: str = ""
    headers: tuple[str, ...] = ()
    lacks: str = ""
    has: str = ""
    from_sm: int = 0

    match: str = "$name"
    in_strings: bool = False
    when: dict[str, str] = {}
    unless: dict[str, str] = {}
    after: str = ""
    if_unused: str = ""
    if_file: str = ""

    replace: str | None = None
    includes: tuple[str, ...] = ()
    helpers: tuple[tuple[str, str], ...] = ()
    """Names and texts."""
    guard: str = ""
    macro: str = ""
    covers: tuple[str, ...] = ()
    doubt: str = ""
    unsafe: str = ""
    advice: str = ""
    example: str = ""

    @property
    def version(self) -> Version:
        return parse_version(self.since)

    @property
    def header(self) -> str | None:
        """The header, if the row is about an #include."""
        found = _INCLUDE.fullmatch(self.match)
        return found[1] if found else None

    @property
    def needs_preamble(self) -> bool:
        return not self.header and bool(self.includes or self.helpers or self.guard)

    @property
    def keyword(self) -> str:
        """The first word of the pattern, by which it is found."""
        found = _KEYWORD.match(self.match)
        return found[1] if found else ""


class _File(Struct, forbid_unknown_fields=True):
    rewrite: list[dict[str, Any]] = []
    helpers: dict[str, str] = {}


def _filled(value: Any, name: str, new: str) -> Any:
    if isinstance(value, str):
        words = {"name": name, "new": new, "word": name.rpartition("::")[2]}
        return re.sub(r"\$(name|new|word)(?![a-z])", lambda found: words[found[1]], value)
    return [_filled(each, name, new) for each in value] if isinstance(value, list) else value


def _fault(row: Rewrite) -> str | None:
    bound = {hole for text in (row.match, row.after) for hole, _ in HOLE.findall(text)}
    used = {*(hole for hole, _ in HOLE.findall(row.replace or "")), *row.when, *row.unless}
    if not (row.keyword or row.header):
        return "`match` must begin with a word, or with one hole and then a word"
    if unknown := {*used, *filter(None, [row.if_unused])} - bound:
        return f"${min(unknown)} is not in `match`"
    if not (row.version or row.headers or row.header):
        return "it needs `since` or `headers`"
    if row.replace is None:
        return None if row.advice else "it needs `replace` or `advice`"
    return None if row.example else "it needs an `example`"


def _rows(entry: dict[str, Any], helpers: dict[str, str]) -> list[Rewrite]:
    names = msgspec.convert(entry.get("names"), dict[str, str] | list[str])
    wanted = msgspec.convert(entry.get("helpers", []), list[str])
    if unknown := [each for each in wanted if each not in helpers]:
        raise ValueError(f"there is no helper called {unknown[0]}")
    defaults = {"library": _LIBRARIES.get(str(entry.get("id"))), "title": "$name", "match": "$name"}
    rows = []
    for name, new in (names if isinstance(names, dict) else dict.fromkeys(names, "")).items():
        fields = {
            key: _filled(value, name, new) for key, value in (defaults | entry).items() if key != "names"
        }
        fields |= {"name": name, "helpers": [(each, helpers[each]) for each in wanted]}
        rows.append(row := msgspec.convert(fields, Rewrite))
        for pattern in (row.lacks, row.has, row.if_file, *row.when.values(), *row.unless.values()):
            re.compile(pattern.encode())
        if fault := _fault(row):
            raise ValueError(f"{name}: {fault}")
    return rows


def read(file: Path) -> list[Rewrite]:
    """One file's rows. Raises `OSError` or `ValueError`."""
    import tomllib

    document = msgspec.convert(tomllib.loads(file.read_text(encoding="utf-8-sig")), _File)
    rows = []
    for number, entry in enumerate(document.rewrite, 1):
        try:
            rows += _rows(entry, document.helpers)
        except (ValueError, re.error) as error:
            raise ValueError(f"rewrite {number}: {error}") from None
    return rows


@cache
def load(files: tuple[str, ...] = ()) -> tuple[Rewrite, ...]:
    """The rows in plugins' `files`, and then ours. At each place, the first row that matches is taken."""
    ours = sorted(Path(__file__).parent.glob("*.toml"))
    return tuple(row for file in (*map(Path, files), *ours) for row in read(file))
