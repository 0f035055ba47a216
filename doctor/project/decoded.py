"""A file in UTF-16 or UTF-32, which is read as UTF-8 and patched in its own encoding."""

import codecs
import hashlib

from msgspec.structs import replace

from gpudoctor.facts.project import Span
from gpudoctor.project.languages import Language
from gpudoctor.project.source import Source

# UTF-32's little-endian mark begins with UTF-16's.
_CODECS = {
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}


class Decoded(Source):
    def __init__(self, path: str, language: Language, stored: bytes, encoding: str) -> None:
        super().__init__(path, language, stored.decode(encoding, "replace").encode())
        self.encoding = encoding
        self.sha256 = hashlib.sha256(stored).hexdigest()

    def _stored_offset(self, offset: int) -> int:
        return len(self.content[:offset].decode(errors="ignore").encode(self.encoding))

    def span(self, start: int, end: int) -> Span:
        return replace(
            super().span(start, end), start=self._stored_offset(start), end=self._stored_offset(end)
        )


def decoded(path: str, language: Language, content: bytes) -> Source:
    """The byte-order mark chooses the codec, as in pip."""
    encoding = next((name for mark, name in _CODECS.items() if content.startswith(mark)), None)
    return Decoded(path, language, content, encoding) if encoding else Source(path, language, content)
