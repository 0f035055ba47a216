"""What a library shows when it can be read only from its start, as one that is deflated in a wheel."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress

from gpudoctor.binaries import elf, fatbin
from gpudoctor.binaries.reader import BinaryError, Reader
from gpudoctor.core.units import MIB

_LARGEST_FATBIN = 256 * MIB
_OVERLAP = 96
_HEADER_SIZE = 16
_SONAME = re.compile(rb"lib[\w.+-]{1,48}?\.so(?:\.\d[\d.]{0,16})?(?=\0)")


class Scan:
    """Is fed a file's bytes in order. `sonames` are the libraries that it names, linked or opened."""

    def __init__(self, marks: tuple[bytes, ...] = ()) -> None:
        self.sonames: set[str] = set()
        self.fatbins: list[frozenset[fatbin.Image]] = []
        self.marks: set[bytes] = set()
        self.executable_stack = False
        self._wanted = marks
        self._pending = bytearray()
        self._needed = 0
        self._is_first = True

    def feed(self, chunk: bytes) -> None:
        if self._is_first:
            self._is_first = False
            with suppress(BinaryError):
                self.executable_stack = elf.asks_for_executable_stack(Reader(io.BytesIO(chunk)))
        self._pending += chunk
        while len(self._pending) >= self._needed and self._take_fatbin():
            pass

    def _take_fatbin(self) -> bool:
        """Searches what comes before the next fatbin, and reads that if all of it has come."""
        pending = self._pending
        at = pending.find(fatbin.START)
        self._search(bytes(pending if at < 0 else pending[:at]))
        del pending[: max(len(pending) - _OVERLAP, 0) if at < 0 else at]
        self._needed = 0
        if at < 0 or len(pending) < _HEADER_SIZE:
            return False
        size = int.from_bytes(pending[len(fatbin.START) : _HEADER_SIZE], "little")
        end = _HEADER_SIZE + (size if size <= _LARGEST_FATBIN else 0)
        if len(pending) < end:
            self._needed = end
            return False
        with suppress(BinaryError):
            if images := fatbin.images_in(bytes(pending[_HEADER_SIZE:end])):
                self.fatbins.append(images)
        del pending[:end]
        return True

    def _search(self, text: bytes) -> None:
        self.marks.update(mark for mark in self._wanted if mark not in self.marks and mark in text)
        self.sonames.update(_sonames(text))


def _sonames(text: bytes) -> Iterator[str]:
    """A plain search is several times as quick as the pattern, which is tried around it."""
    at = text.find(b".so")
    while at >= 0:
        for name in _SONAME.findall(text, max(at - _OVERLAP + 24, 0), at + 24):
            yield name.decode()
        at = text.find(b".so", at + 3)
