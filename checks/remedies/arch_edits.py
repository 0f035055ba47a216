"""Writes entries into a list of architectures, and takes them out, in the list's own spelling."""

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
        return (Code("cubin", self.sm), Code("ptx", self.sm))[: 1 + self.ptx]


def _spelled(like: ArchEntry, wanted: Wanted) -> bytes:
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
        return f"{sm}{'-real' * (old.endswith('-real') and not ptx)}".encode()
    if like.spelling == "torch":
        return f"{sm // 10}.{sm % 10}{'+PTX' * ptx}".encode()
    return (old[: old.find("_") + 1] + number).encode()


def _whole(like: ArchEntry, wanted: Wanted) -> bytes:
    whole, at = like.whole, like.at
    return whole.raw[: at.start - whole.start] + _spelled(like, wanted) + whole.raw[at.end - whole.start :]


def fit_for(entry: ArchEntry, wanted: Sequence[Wanted]) -> list[Wanted]:
    """Where there is room for one entry alone, the oldest serves the others through its PTX."""
    return list(wanted) if entry.joiner or len(wanted) < 2 else [Wanted(min(wanted).sm, True)]


def rewritten(entry: ArchEntry, wanted: Sequence[Wanted]) -> Edit:
    return entry.whole.replaced((entry.joiner or b"").join(_whole(entry, each) for each in wanted))


def extended(entry: ArchEntry, wanted: Sequence[Wanted]) -> Edit:
    added = b"".join((entry.joiner or b"") + _whole(entry, each) for each in wanted)
    return entry.whole.followed_by(added)


def removed(entries: Sequence[ArchEntry], doomed: set[int]) -> list[Edit]:
    """Each run of entries goes with the separator after it, or failing that the one before it."""
    edits = []
    for last in sorted(doomed):
        if last + 1 in doomed and entries[last].touches_next:
            continue
        first = last
        while first - 1 in doomed and entries[first - 1].touches_next:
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
