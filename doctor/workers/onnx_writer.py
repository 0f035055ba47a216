"""Writes the protobuf of small ONNX models, so that no trial needs the onnx package."""

from __future__ import annotations

_VARINT, _DELIMITED = 0, 2
_WORD = 1 << 64
_IR_VERSION = 8
FLOAT, INT64 = 1, 7


def _encode_varint(value: int) -> bytes:
    value %= _WORD
    encoded = bytearray()
    while value >= 0x80:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    return bytes([*encoded, value])


def field(number: int, *values: int | str | bytes) -> bytes:
    """Encodes a field once for each value. A message is its fields, joined."""
    encoded = bytearray()
    for value in values:
        if isinstance(value, int):
            encoded += _encode_varint(number << 3 | _VARINT) + _encode_varint(value)
        else:
            body = value.encode() if isinstance(value, str) else value
            encoded += _encode_varint(number << 3 | _DELIMITED) + _encode_varint(len(body)) + body
    return bytes(encoded)


def tensor_type(name: str, shape: bytes | None = None) -> bytes:
    """Declares a graph's input or output: floats, of any shape unless one is given."""
    return field(1, name) + field(2, field(1, field(1, FLOAT) + (field(2, shape) if shape else b"")))


def model(fields: bytes, inputs: list[bytes], output: bytes, opset: int) -> bytes:
    """The model whose graph has these nodes and weights."""
    graph = fields + field(2, "gpudoctor") + field(11, *inputs) + field(12, output)
    return field(1, _IR_VERSION) + field(7, graph) + field(8, field(2, opset))
