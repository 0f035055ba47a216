"""Adds and removes entries of an architecture list, in the syntax that the list already uses."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from gpudoctor.core.archs import Code
from gpudoctor.core.findings import Edit
from gpudoctor.facts.sites import ArchEntry


class Wanted(NamedTuple):
    sm: int
    ptx: bool

    @property
    def codes(self) -> tuple[Code, ...]:
        cubin = Code("cubin", self.sm)
        return (cubin, Code("ptx", self.sm)) if self.ptx else (cubin,)


def _format_like(like: ArchEntry, wanted: Wanted) -> bytes:
    sm, ptx = wanted
    old = like.at.raw.decode("latin-1")
    number = f"{sm // 10}.{sm % 10}" if "." in old or old.replace("+", "").isalpha() else str(sm)
    if like.spelling == "gencode":
        return f"arch=compute_{sm},code={f'[sm_{sm},compute_{sm}]' if ptx else f'sm_{sm}'}".encode()
    if like.spelling == "flag" and "_" in old:
        new = re.sub(r"(sm|compute)_\d+[af]?", rf"\1_{sm}", old)
        if ptx and "code" in old and all(code.kind == "cubin" for code in like.codes):
            new = f"sm_{sm},compute_{sm}".join(new.rsplit(f"sm_{sm}", 1))
        return new.encode("latin-1")
    if like.spelling == "cmake":
        return (f"{sm}-real" if old.endswith("-real") and not ptx else str(sm)).encode()
    if like.spelling == "torch":
        return f"{sm // 10}.{sm % 10}{'+PTX' if ptx else ''}".encode()
    return (old[: old.find("_") + 1] + number).encode()


def _format_entry(like: ArchEntry, wanted: Wanted) -> bytes:
    whole, at = like.whole, like.at
    before, after = whole.raw[: at.start - whole.start], whole.raw[at.end - whole.start :]
    return before + _format_like(like, wanted) + after


def entries_that_fit(entry: ArchEntry, wanted: Sequence[Wanted]) -> list[Wanted]:
    """If only one entry is allowed, use the oldest architecture: its PTX also runs on the newer ones."""
    return list(wanted) if entry.joiner or len(wanted) < 2 else [Wanted(min(wanted).sm, True)]


def rewritten(entry: ArchEntry, wanted: Sequence[Wanted]) -> Edit:
    return entry.whole.replaced((entry.joiner or b"").join(_format_entry(entry, each) for each in wanted))


def extended(entry: ArchEntry, wanted: Sequence[Wanted]) -> Edit:
    added = b"".join((entry.joiner or b"") + _format_entry(entry, each) for each in wanted)
    return entry.whole.followed_by(added)


def removed(entries: Sequence[ArchEntry], to_remove: set[int]) -> list[Edit]:
    """Deletes each run of entries with the separator after it, or else the one before it."""
    edits = []
    for last in sorted(to_remove):
        if last + 1 in to_remove and entries[last].touches_next:
            continue
        first = last
        while first - 1 in to_remove and entries[first - 1].touches_next:
            first -= 1
        start, end = entries[first].whole.start, entries[last].whole.end
        if entries[last].touches_next:
            end = entries[last + 1].whole.start
        elif first and entries[first - 1].touches_next:
            start = entries[first - 1].whole.end
        else:
            end += entries[last].comma
        edits.append(Edit(entries[last].at.path, entries[last].at.sha256, start, end, b""))
    return edits
