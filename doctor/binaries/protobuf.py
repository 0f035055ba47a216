"""As much of the protobuf wire format as ONNX files use. Reading never copies a tensor's data."""

import mmap
from collections.abc import Iterator

Buffer = bytes | mmap.mmap

_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_FIXED_SIZES = {_FIXED64: 8, _FIXED32: 4}
_WORD = 1 << 64


class Malformed(Exception):
    """The bytes are not a protobuf message. The text says where."""


def _varint(data: Buffer, at: int, end: int) -> tuple[int, int]:
    """A signed 64-bit number, and the position after it."""
    value = 0
    for position in range(at, min(end, at + 10)):
        byte = data[position]
        value |= (byte & 0x7F) << 7 * (position - at)
        if byte < 0x80:
            value %= _WORD
            return (value - _WORD if value >= _WORD // 2 else value), position + 1
    raise Malformed(f"the number at byte {at} does not end")


class Message:
    """The fields in `data[start:end]`, by number. As in protobuf, the last of a single field wins."""

    def __init__(self, data: Buffer, start: int, end: int) -> None:
        self._data = data
        self._fields: dict[int, list[int | range]] = {}
        at = start
        while at < end:
            key, body = _varint(data, at, end)
            number, kind = key >> 3, key & 7
            value: int | range
            if number > 0 and kind == _VARINT:
                value, after = _varint(data, body, end)
            elif number > 0 and (kind == _DELIMITED or kind in _FIXED_SIZES):
                size, body = _varint(data, body, end) if kind == _DELIMITED else (_FIXED_SIZES[kind], body)
                value, after = range(body, body + size), body + size
                if not body <= after <= end:
                    raise Malformed(f"the field at byte {at} needs {size} bytes, and {end - body} are left")
            else:
                raise Malformed(f"byte {at} does not start a field")
            self._fields.setdefault(number, []).append(value)
            at = after

    def __contains__(self, number: int) -> bool:
        return number in self._fields

    def _spans(self, number: int) -> list[range]:
        return [value for value in self._fields.get(number, ()) if isinstance(value, range)]

    def integers(self, number: int) -> list[int]:
        """A repeated field, packed or not."""
        numbers = []
        for value in self._fields.get(number, ()):
            if isinstance(value, int):
                numbers.append(value)
                continue
            at = value.start
            while at < value.stop:
                packed, at = _varint(self._data, at, value.stop)
                numbers.append(packed)
        return numbers

    def integer(self, number: int) -> int:
        return (self.integers(number) or [0])[-1]

    def texts(self, number: int) -> list[str]:
        return [self._data[span.start : span.stop].decode(errors="replace") for span in self._spans(number)]

    def text(self, number: int) -> str:
        return (self.texts(number) or [""])[-1]

    def messages(self, number: int) -> Iterator["Message"]:
        return (Message(self._data, span.start, span.stop) for span in self._spans(number))

    def message(self, number: int) -> "Message":
        """A single field; an empty message if it is absent."""
        span = (self._spans(number) or [range(0)])[-1]
        return Message(self._data, span.start, span.stop)
