"""Streams a log as overlapping windows, without the decoration that terminals and launchers add."""

import codecs
import io
import re
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from gpudoctor.core.errors import InputError
from gpudoctor.logs.escapes import unescape

BLOCK = 128 << 10
"""Characters read at a time. Memory does not grow with the log, nor with its longest line."""
MARGIN = 2 << 10
"""Bytes of context on each side of a window's own part: no message is looked for past this length."""

_ESCAPE = re.compile(rb"\x1b(?:\[[0-9;?]{0,40}[A-Za-z]|\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)|\(B)")
# Colour codes that lost their escape character in a paste, or had it spelled out.
_PASTED_COLOUR = re.compile(rb"\[(?:[0-9;]{1,12}m(?:\[K)?|m\[K)")
_PREFIXES = (
    rb"\[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d[.,\d]*+(?:Z|[+-]\d\d:?\d\d)?\]?:?",  # CI services, loggers
    rb"\[?\d\d:\d\d:\d\d[.\d]*+\]?",  # Jenkins
    rb"\[(?:rank|default) ?\d+\]:?|\[\d+,\d+\]<std...>:|\d{1,5}: |\d{1,3}>",  # torchrun, MPI, Slurm, MSBuild
    rb"\([\w.]{1,60} pid=\d+[^)\n]{0,40}\)",  # Ray, vLLM
    rb"(?:ERROR|WARNING|INFO) \d\d-\d\d [\d:]{8} (?:\[[\w./:]{1,80}\])?",  # vLLM
    rb"#\d+ \d+\.\d+ |\d+\.\d{1,3} ",  # BuildKit
    rb"[\w.-]{1,60}+ ++\| ",  # Compose
    rb"E   |> ",  # pytest, a quoted reply
)
_PREFIX = re.compile(rb"\n(?: *+(?:%s))++" % b"|".join(_PREFIXES))
_PLAIN = {
    **dict.fromkeys("‘’“”„«»「」", "'"),
    **dict.fromkeys("\xa0\u202f│┃", " "),
    **dict.fromkeys("\ufeff\ufffd", ""),
    "：": ":",
}
_MARKED = {codecs.BOM_UTF16_LE: "utf-16-le", codecs.BOM_UTF16_BE: "utf-16-be"}
_PACKED = {
    b"\x1f\x8b\x08": ("gzip", "gzip -dc"), b"\xfd7zXZ\0": ("xz", "xz -dc"),
    b"BZh91AY": ("bzip2", "bzip2 -dc"), b"\x28\xb5\x2f\xfd": ("zstd", "zstd -dc"),
    b"PK\x03\x04": ("zip", "unzip -p"),
}  # fmt: skip


class Window(NamedTuple):
    """Cleaned UTF-8. A message belongs to the window in whose `start:end` it begins."""

    text: bytes
    start: int
    end: int
    first_line: int
    first_row: int


def count_rows(text: bytes) -> int:
    return text.count(b"\n") + text.count(b"\r")


def _clean(block: str) -> bytes:
    block = unescape(block)
    if not block.isascii():
        for fancy, plain in _PLAIN.items():
            block = block.replace(fancy, plain)
    text = block.encode(errors="replace").replace(b"\0", b"").replace(b"\r\n", b"\n")
    text = _PASTED_COLOUR.sub(b"", _ESCAPE.sub(b"", text))
    return _PREFIX.sub(b"\n", b"\n" + text)[1:]


def _with_appended_utf_8(block: str, encoding: str) -> str:
    """Another program may go on in UTF-8, which as UTF-16 is one line with no ASCII."""
    lines, end, last = block.rpartition("\n")
    raw = last.encode(encoding)
    is_utf_8 = b" " in raw and not re.search("[ -~]", last)
    return lines + end + raw.decode(errors="ignore") if is_utf_8 else block


def _blocks(stream: BinaryIO) -> Iterator[bytes]:
    buffered = io.BufferedReader(stream)  # type: ignore[type-var]  # Any binary stream will do.
    start = buffered.peek(8)
    for magic, (kind, unpack) in _PACKED.items():
        if start.startswith(magic):
            raise InputError(f"the log is compressed with {kind}; run: {unpack} FILE | gpudoctor explain -")
    encoding = _MARKED.get(start[:2], "utf-8")
    reader = io.TextIOWrapper(buffered, encoding, errors="replace", newline="\n")
    block = reader.read(BLOCK)
    # Beside line feeds, a lone CR redraws a progress bar. In a log without them, it ends a line.
    line_end = "\n" if "\n" in block.rstrip() else "\r"
    while block:
        block += reader.readline(BLOCK)
        # Without its NULs, the ASCII in UTF-16 that has no mark reads the same.
        block = (block if encoding == "utf-8" else _with_appended_utf_8(block, encoding)).replace("\0", "")
        yield _clean(block if line_end == "\n" else block.replace("\r\n", "\n").replace("\r", "\n"))
        block = reader.read(BLOCK)


def windows(stream: BinaryIO) -> Iterator[Window]:
    """Windows whose own parts, end to end, are the whole log."""
    text, start, line, row = b"", 0, 1, 1
    for block in _blocks(stream):
        if len(text) > start + 2 * MARGIN:
            yield Window(text, start, len(text) - MARGIN, line, row)
            line += text.count(b"\n", 0, -2 * MARGIN)
            row += count_rows(text[: -2 * MARGIN])
            text, start = text[-2 * MARGIN :], MARGIN
        text += block
    yield Window(text, start, len(text), line, row)
