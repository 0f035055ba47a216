"""Reads what the loader reads of an ELF file, with a few small reads however large the file is."""

import os
from collections.abc import Container, Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import starmap, takewhile
from operator import itemgetter
from typing import NamedTuple

from msgspec import Struct

from gpudoctor.binaries.reader import BinaryError, Reader, describe_content, opened, stamp

MAGIC = b"\x7fELF"
ET_EXEC, ET_DYN = 2, 3
PT_LOAD, PT_DYNAMIC, PT_INTERP, PT_GNU_STACK = 1, 2, 3, 0x6474E551
PF_X = 1
SHT_NOBITS = 8
DT_NEEDED, DT_HASH, DT_STRTAB, DT_SYMTAB, DT_STRSZ = 1, 4, 5, 6, 10
DT_SONAME, DT_RPATH, DT_RUNPATH = 14, 15, 29
DT_GNU_HASH, DT_VERSYM, DT_FLAGS_1 = 0x6FFFFEF5, 0x6FFFFFF0, 0x6FFFFFFB
DT_VERDEF, DT_VERNEED = 0x6FFFFFFC, 0x6FFFFFFE
DF_1_NODEFLIB, DF_1_PIE = 0x800, 0x8000000
VER_FLG_WEAK = 2
VERSION_INDEX_MASK = 0x7FFF
ENTRY_LIMIT = 1 << 15

MACHINES = {3: "i386", 21: "ppc64", 22: "s390x", 40: "arm", 62: "x86_64", 183: "aarch64", 243: "riscv"}


class Kind(NamedTuple):
    """A process loads only files of its own kind. `machine` is spelt as `uname -m` does."""

    bits: int
    machine: str
    order: str = "<"

    def __str__(self) -> str:
        return f"{self.bits}-bit {self.machine}"


class Segment(Struct, frozen=True):
    type: int
    offset: int
    address: int
    size: int


class Section(NamedTuple):
    offset: int
    size: int


class VersionNeed(NamedTuple):
    """`file` must define `version`, unless the need is weak."""

    file: str
    version: str
    weak: bool


class _Header(NamedTuple):
    type: int
    machine: int
    segments_at: int
    sections_at: int
    segment_count: int
    section_count: int
    section_names: int


class Elf(Struct, frozen=True, eq=False):
    """`rpath` and `runpath` are as written. Symbols are read through `binaries.symbols`."""

    path: str
    kind: Kind
    type: int
    segments: tuple[Segment, ...]
    interpreter: str | None = None
    soname: str | None = None
    needed: tuple[str, ...] = ()
    rpath: str | None = None
    runpath: str | None = None
    tags: dict[int, int] = {}
    version_needs: dict[int, VersionNeed] = {}
    """Keyed by the version index that symbols refer to, like `version_definitions`."""
    version_definitions: dict[int, str] = {}

    @property
    def flags_1(self) -> int:
        return self.tags.get(DT_FLAGS_1, 0)

    @property
    def is_program(self) -> bool:
        return self.type == ET_EXEC or bool(self.flags_1 & DF_1_PIE)

    def wants_executable_stack(self) -> bool:
        with opened(self.path) as reader:
            return asks_for_executable_stack(reader)

    def table_offset(self, tag: int) -> int | None:
        """The file offset of the table that a dynamic tag points to."""
        return _offset(self.segments, self.tags[tag]) if tag in self.tags else None

    def offset_of(self, address: int) -> int | None:
        with suppress(BinaryError):
            return _offset(self.segments, address)
        return None

    def sections(self) -> dict[str, Section]:
        """The sections that have bytes in the file, by name."""
        with opened(self.path) as reader:
            return _sections(reader, self.kind)


class Outline(NamedTuple):
    """What tells one kind of library from another, at a third of the cost of reading it for the loader."""

    kind: Kind
    soname: str | None
    needed: tuple[str, ...]
    sections: dict[str, Section]
    names: Section
    """Where the names of its dynamic symbols lie."""


def asks_for_executable_stack(reader: Reader) -> bool:
    """Needs only the start of the file. On x86 one that does not say is taken to want it."""
    kind = _kind(reader)
    header = _header(reader, kind)
    layout = kind.order + ("II48x" if kind.bits == 64 else "I20xI4x")
    flags = dict(reader.table(layout, header.segments_at, header.segment_count))
    return bool(flags.get(PT_GNU_STACK, PF_X if kind.machine in ("x86_64", "i386") else 0) & PF_X)


def read_outline(reader: Reader, wanted: Container[str]) -> Outline:
    """Raises `BinaryError`. The loader needs no sections, so a file whose sections are damaged has none."""
    elf, sections = _parse(reader, "", versions=False), {}
    with suppress(BinaryError):
        sections = _sections(reader, elf.kind, wanted)
    names = Section(elf.table_offset(DT_STRTAB) or 0, elf.tags.get(DT_STRSZ, 0))
    return Outline(elf.kind, elf.soname, elf.needed, sections, names)


def _sections(reader: Reader, kind: Kind, wanted: Container[str] | None = None) -> dict[str, Section]:
    header = _header(reader, kind)
    if not header.sections_at or header.section_names >= header.section_count:
        return {}
    layout = kind.order + ("II16xQQ24x" if kind.bits == 64 else "II8xII16x")
    rows = list(reader.table(layout, header.sections_at, header.section_count))
    names = reader.read(*rows[header.section_names][2:]).decode("latin-1")
    found = {}
    for at, type, offset, size in rows[1:]:
        name = names[at : names.find("\0", at)]
        if type != SHT_NOBITS and (wanted is None or name in wanted):
            found[name] = Section(offset, size)
    return found


def read_elf(path: str | os.PathLike[str]) -> Elf:
    """Raises `BinaryError`. A file is parsed once for as long as it stays the same."""
    return _read_elf(os.fspath(path), stamp(path))


def read_kind(path: str | os.PathLike[str]) -> Kind:
    """Reads only the header, so it also works on a file that is damaged further on."""
    with opened(path) as reader:
        return _kind(reader)


@lru_cache(maxsize=4096)
def _read_elf(path: str, _stamp: tuple[int, ...]) -> Elf:
    with opened(path) as reader:
        return _parse(reader, path, versions=True)


def _parse(reader: Reader, path: str, *, versions: bool) -> Elf:
    kind = _kind(reader)
    header = _header(reader, kind)
    layout = kind.order + ("I4xQQ8xQ16x" if kind.bits == 64 else "III4xI12x")
    segments = tuple(starmap(Segment, reader.table(layout, header.segments_at, header.segment_count)))
    end = max((s.offset + s.size for s in segments if s.type == PT_LOAD and s.size), default=0)
    if end > reader.size:
        raise BinaryError(f"truncated: it has {reader.size} bytes of at least {end}")
    by_type = {segment.type: segment for segment in segments if segment.size}
    interpreter = reader.string(by_type[PT_INTERP].offset) if PT_INTERP in by_type else None
    entries = list(_dynamic(reader, kind, segments, by_type[PT_DYNAMIC])) if PT_DYNAMIC in by_type else []
    tags = dict(entries)
    if DT_STRTAB not in tags:
        return Elf(path, kind, header.type, segments, interpreter, tags=tags)
    tables = _Tables(reader, kind.order, segments, tags)
    return Elf(
        path,
        kind,
        header.type,
        segments,
        interpreter,
        soname=tables.tagged(DT_SONAME),
        needed=tuple(tables.string(value) for tag, value in entries if tag == DT_NEEDED),
        rpath=tables.tagged(DT_RPATH),
        runpath=tables.tagged(DT_RUNPATH),
        tags=tags,
        version_needs=dict(tables.version_needs() if versions else ()),
        version_definitions=dict(tables.version_definitions() if versions else ()),
    )


def _kind(reader: Reader) -> Kind:
    head = reader.at_most(0, 64)
    if not head.startswith(MAGIC):
        raise BinaryError(f"not an ELF file: {describe_content(head)}")
    if len(head) < 64:
        raise BinaryError(f"truncated: it has only {len(head)} bytes")
    if head[4] not in (1, 2) or head[5] not in (1, 2):
        raise BinaryError("damaged: its ELF header names no known class or byte order")
    order = "<" if head[5] == 1 else ">"
    (number,) = reader.unpack(order + "H", 18)
    machine = MACHINES.get(number, f"machine {number}")
    return Kind(32 * head[4], "ppc64le" if (machine, order) == ("ppc64", "<") else machine, order)


def _header(reader: Reader, kind: Kind) -> _Header:
    layout = "HH12xQQ8xH2xHH" if kind.bits == 64 else "HH8xII8xH2xHH"
    return _Header._make(reader.unpack(kind.order + layout, 16))


def _offset(segments: tuple[Segment, ...], address: int) -> int:
    # A later segment is mapped over an earlier one.
    for segment in reversed(segments):
        if segment.type == PT_LOAD and 0 <= address - segment.address < segment.size:
            return address - segment.address + segment.offset
    raise BinaryError("damaged: a dynamic table lies in none of its segments")


def _dynamic(
    reader: Reader, kind: Kind, segments: tuple[Segment, ...], dynamic: Segment
) -> Iterator[tuple[int, int]]:
    layout = kind.order + ("QQ" if kind.bits == 64 else "II")
    count = min(dynamic.size // (kind.bits // 4), ENTRY_LIMIT)
    # The tag 0 ends the table.
    return takewhile(itemgetter(0), reader.table(layout, _offset(segments, dynamic.address), count))


class _Tables:
    """The string and version tables of the dynamic segment."""

    def __init__(
        self, reader: Reader, order: str, segments: tuple[Segment, ...], tags: dict[int, int]
    ) -> None:
        self._reader, self._order, self._segments, self._tags = reader, order, segments, tags
        self._strings = _offset(segments, tags[DT_STRTAB])
        self._entries_left = ENTRY_LIMIT

    def string(self, index: int) -> str:
        return self._reader.string(self._strings + index)

    def tagged(self, tag: int) -> str | None:
        return self.string(self._tags[tag]) if tag in self._tags else None

    def version_needs(self) -> Iterator[tuple[int, VersionNeed]]:
        for at, (file, first) in self._tagged_list(DT_VERNEED, "4xIII"):
            owner = self.string(file)
            for _, (flags, index, name) in self._list(at + first, "4xHHII"):
                weak = bool(flags & VER_FLG_WEAK)
                yield index & VERSION_INDEX_MASK, VersionNeed(owner, self.string(name), weak)

    def version_definitions(self) -> Iterator[tuple[int, str]]:
        for at, (_, index, first) in self._tagged_list(DT_VERDEF, "2xHH6xII"):
            (name,) = self._reader.unpack(self._order + "I", at + first)
            yield index & VERSION_INDEX_MASK, self.string(name)

    def _tagged_list(self, tag: int, layout: str) -> Iterator[tuple[int, list[int]]]:
        if tag in self._tags:
            yield from self._list(_offset(self._segments, self._tags[tag]), layout)

    def _list(self, at: int, layout: str) -> Iterator[tuple[int, list[int]]]:
        """Each entry's offset and fields. The last field, left out, is the distance to the next entry."""
        while self._entries_left:
            self._entries_left -= 1
            *fields, step = self._reader.unpack(self._order + layout, at)
            yield at, fields
            if not step:
                return
            at += step
        raise BinaryError(f"it has more symbol versions than the limit of {ENTRY_LIMIT}")
