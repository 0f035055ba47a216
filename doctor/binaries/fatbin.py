"""Which GPU code a binary holds, from the headers of its fatbins. Nothing is decompressed."""

import os
import struct
from collections.abc import Callable, Iterator
from itertools import islice
from typing import Literal, NamedTuple

from gpudoctor.binaries.elf import Section, read_elf
from gpudoctor.binaries.pe import is_pe, read_pe
from gpudoctor.binaries.reader import BinaryError, Reader, opened
from gpudoctor.core.archs import Code
from gpudoctor.core.units import Version

_MAGIC = struct.pack("<I", 0xBA55ED50)
START = _MAGIC + struct.pack("<HH", 1, 16)
"""How a fatbin begins: with the magic number, its version and its header's size. Its size follows."""
_CONTAINER = struct.Struct("<6xHQ")
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")
_KINDS: dict[int, Literal["ptx", "cubin"]] = {1: "ptx", 2: "cubin"}
_ARCH_SPECIFIC, _FAMILY_SPECIFIC = 0x100000, 0x200000
_PADDING_CHUNK = 512
# CUDA 12.8 and 12.9 write cubins of format 1.8 for Blackwell alone, and CUDA 13 for every architecture.
_BLACKWELL, _BLACKWELL_FORMAT = 100, (1, 8)
# For versions not listed, PTX ISA x.y came with CUDA (x + 4).y.
_CUDA_OF_PTX: dict[Version, Version] = {
    (6, 0): (9, 0),
    (6, 1): (9, 1),
    (6, 2): (9, 2),
    (6, 3): (10, 0),
    (6, 4): (10, 1),
    (6, 5): (10, 2),
    (8, 6): (12, 7),
    (8, 7): (12, 8),
    (8, 8): (12, 9),
}


class Image(NamedTuple):
    """One cubin or PTX module. `ptx_version` is the ISA's, and empty for a cubin."""

    code: Code
    ptx_version: Version = ()
    needs_cuda_13: bool = False
    """True for a cubin in the format that only CUDA 13 and later write for this architecture."""

    @property
    def cuda(self) -> Version:
        """The first CUDA whose driver can compile this PTX; empty for a cubin."""
        if not self.ptx_version:
            return ()
        major, minor = self.ptx_version
        return _CUDA_OF_PTX.get(self.ptx_version, (major + 4, minor))


def fatbins(path: str | os.PathLike[str]) -> Iterator[frozenset[Image]]:
    """The images of each fatbin (one for each source file) in an ELF or PE file, read lazily.

    Raises `BinaryError`.
    """
    section = _section(path)
    if section is None:
        return
    with opened(path) as reader:
        at, end = section.offset, section.offset + section.size
        while at + _CONTAINER.size <= end:
            head = reader.read(at, _CONTAINER.size)
            if not head.startswith(_MAGIC):
                at += _distance_to_magic(reader, at)
                continue
            header_size, size = _CONTAINER.unpack(head)
            start = at + header_size
            if header_size < _CONTAINER.size or start + size > end:
                raise BinaryError("damaged: a fatbin does not fit its section")
            yield frozenset(_images(reader.read, start, start + size))
            at = start + size


def images(path: str | os.PathLike[str], limit: int | None = None) -> set[Image]:
    """The distinct images of the whole file, or of its first `limit` fatbins."""
    return {image for fatbin in islice(fatbins(path), limit) for image in fatbin}


def codes(path: str | os.PathLike[str], limit: int | None = None) -> set[Code]:
    return {image.code for image in images(path, limit)}


def images_in(entries: bytes) -> frozenset[Image]:
    """The images of one fatbin, given what follows its header. Raises `BinaryError`."""
    return frozenset(_images(lambda at, size: entries[at : at + size], 0, len(entries)))


def _section(path: str | os.PathLike[str]) -> Section | None:
    if is_pe(path):
        return read_pe(path).sections.get(".nv_fatb")
    sections = read_elf(path).sections()
    return sections.get(".nv_fatbin") or sections.get("__nv_relfatbin")


def _distance_to_magic(reader: Reader, at: int) -> int:
    found = reader.at_most(at, _PADDING_CHUNK).find(_MAGIC)
    return found if found > 0 else _PADDING_CHUNK - len(_MAGIC)


def _images(read: Callable[[int, int], bytes], at: int, end: int) -> Iterator[Image]:
    while at + _ENTRY.size <= end:
        number, header_size, size, minor, major, sm, flags = _ENTRY.unpack(read(at, _ENTRY.size))
        if header_size < _ENTRY.size:
            raise BinaryError("damaged: a fatbin entry has no header")
        if kind := _KINDS.get(number):
            code = Code(kind, sm, "a" if flags & _ARCH_SPECIFIC else "f" if flags & _FAMILY_SPECIFIC else "")
            is_new = kind == "cubin" and (major, minor) >= _BLACKWELL_FORMAT and sm < _BLACKWELL
            yield Image(code, (major, minor) if kind == "ptx" else (), is_new)
        at += header_size + size
