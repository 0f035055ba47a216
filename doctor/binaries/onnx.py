"""Reads what an .onnx file declares, without the `onnx` package and without loading its weights.

The numbers passed to `Message` are the field numbers of onnx.proto.
"""

import math
import mmap
import os
from collections import Counter
from pathlib import Path

from msgspec import Struct

from gpudoctor.binaries.protobuf import Malformed, Message
from gpudoctor.core.errors import InputError

Dimension = int | str | None
"""A fixed size, the name of a dynamic one, or None for a dynamic one without a name."""

MAX_NESTING = 64
MAX_FILE_SIZE = 1 << 31
CONTROL_FLOW = ("If", "Loop", "Scan")

# TensorProto.DataType: numpy's name where it has one, and bits per element.
_TYPES = {
    1: ("float32", 32), 2: ("uint8", 8), 3: ("int8", 8), 4: ("uint16", 16), 5: ("int16", 16),
    6: ("int32", 32), 7: ("int64", 64), 8: ("string", 8), 9: ("bool", 8), 10: ("float16", 16),
    11: ("float64", 64), 12: ("uint32", 32), 13: ("uint64", 64), 14: ("complex64", 64),
    15: ("complex128", 128), 16: ("bfloat16", 16),
    **dict.fromkeys((17, 18, 19, 20, 24), ("float8", 8)),
    21: ("uint4", 4), 22: ("int4", 4), 23: ("float4", 4),
}  # fmt: skip
_UNKNOWN_TYPE = ("unknown", 8)
_CONTAINERS = {4: "sequence", 5: "map", 8: "sparse tensor", 9: "optional"}
_KEEPS_VALUES = ("Cast", "Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose", "Slice")
_OTHER_FORMATS = (
    (0, b"version https://git-lfs", "it is a Git LFS pointer; fetch the model with `git lfs pull`"),
    (0, b"PK\x03\x04", "it is a zip archive, such as a PyTorch checkpoint; export the model to ONNX"),
    (0, b"\x1f\x8b", "it is compressed with gzip; unpack it"),
    (0, b"<", "it is HTML or XML, as a failed download leaves"),
    (4, b"ORTM", "it is in the .ort format; use the .onnx file that it was made from"),
)


class Tensor(Struct, frozen=True):
    """An input or output. `dtype` is numpy's name, or a word such as `sequence`."""

    name: str
    dtype: str
    shape: tuple[Dimension, ...] | None
    """None if even the rank is not declared."""
    index_limit: int | None = None
    """The rows of the smallest table that this input indexes, as token ids do an embedding."""


class Model(Struct, frozen=True, kw_only=True):
    path: Path
    inputs: tuple[Tensor, ...]
    """Those that must be fed: inputs that have an initializer are left out."""
    outputs: tuple[Tensor, ...]
    ops: dict[str, int]
    """Nodes by op type, those of subgraphs and functions included."""
    opset: int
    weight_bytes: int
    weight_types: frozenset[str]
    has_conv1d: bool
    external_data: dict[str, int]
    """The minimum size of each file of weights, by its path from the model's folder."""

    @property
    def types(self) -> frozenset[str]:
        """The element types of the weights, inputs and outputs."""
        return self.weight_types | {each.dtype for each in (*self.inputs, *self.outputs)}

    @property
    def control_flow(self) -> tuple[str, ...]:
        return tuple(op for op in CONTROL_FLOW if op in self.ops)


class _Contents:
    """What a walk over a graph and its subgraphs adds up."""

    def __init__(self) -> None:
        self.ops: Counter[str] = Counter()
        self.shapes: dict[str, list[int]] = {}
        self.weight_bytes = 0
        self.weight_types: set[str] = set()
        self.external_data: dict[str, int] = {}
        self.has_conv1d = False
        self.origins: dict[str, str] = {}
        self.index_limits: dict[str, int] = {}

    def add_graph(self, graph: Message, depth: int = 0) -> None:
        if depth > MAX_NESTING:
            raise Malformed(f"its subgraphs nest deeper than the limit of {MAX_NESTING}")
        for tensor in graph.messages(5):
            self.add_weight(tensor.text(8), tensor)
        for node in graph.messages(1):
            self.add_node(node, depth)

    def add_weight(self, name: str, tensor: Message) -> None:
        shape = self.shapes[name] = tensor.integers(1)
        if len(shape) > MAX_NESTING or min(shape, default=0) < 0:
            raise Malformed(f"the weight {name!r} has an impossible shape")
        dtype, bits = _TYPES.get(tensor.integer(2), _UNKNOWN_TYPE)
        size = math.prod(shape) * bits // 8
        self.weight_bytes += size
        self.weight_types.add(dtype)
        if tensor.integer(14):
            entries = {entry.text(1): entry.text(2) for entry in tensor.messages(13)}
            file, offset = entries.get("location", ""), entries.get("offset", "0")
            if not (offset.isdecimal() and len(offset) < 20):
                raise Malformed(f"the weight {name!r} has the offset {offset[:20]!r}")
            self.external_data[file] = max(self.external_data.get(file, 0), int(offset) + size)

    def add_node(self, node: Message, depth: int) -> None:
        op, output = node.text(4), node.text(2)
        first, second, *_ = [*node.texts(1), "", ""]
        self.ops[op] += 1
        axis = 0
        for attribute in node.messages(5):
            if 5 in attribute:
                self.add_weight(output, attribute.message(5))
            for graph in (*attribute.messages(6), *attribute.messages(11)):
                self.add_graph(graph, depth + 1)
            if attribute.text(1) == "axis":
                axis = attribute.integer(3)
        if op == "Conv" and len(self.shapes.get(second, ())) == 3:
            self.has_conv1d = True
        elif op in _KEEPS_VALUES:
            self.origins[output] = self.origins.get(first, first)
        elif op == "Gather" and -len(table := self.shapes.get(first, [])) <= axis < len(table):
            indices = self.origins.get(second, second)
            self.index_limits[indices] = min(table[axis], self.index_limits.get(indices, table[axis]))


def _dimension(dimension: Message) -> Dimension:
    size = dimension.integer(1)
    return size if 1 in dimension and size >= 0 else dimension.text(2) or None


def _tensor(value: Message, index_limits: dict[str, int]) -> Tensor:
    name, kind = value.text(1), value.message(2)
    for number, container in _CONTAINERS.items():
        if number in kind:
            return Tensor(name, container, None)
    tensor = kind.message(1)
    shape = tuple(map(_dimension, tensor.message(2).messages(1))) if 2 in tensor else None
    return Tensor(name, _TYPES.get(tensor.integer(1), _UNKNOWN_TYPE)[0], shape, index_limits.get(name))


def _parse(path: Path, root: Message) -> Model:
    graph = root.message(7)
    if 12 not in graph:
        raise Malformed("it holds no graph with outputs")
    if 8 not in root:
        raise Malformed("it names no operator set, so its end may be cut off")
    contents = _Contents()
    contents.add_graph(graph)
    for function in root.messages(25):
        for node in function.messages(7):
            contents.add_node(node, 1)
    weights = {tensor.text(8) for tensor in graph.messages(5)}
    inputs = (_tensor(value, contents.index_limits) for value in graph.messages(11))
    opsets = [each.integer(2) for each in root.messages(8) if each.text(1) in ("", "ai.onnx")]
    return Model(
        path=path,
        inputs=tuple(tensor for tensor in inputs if tensor.name not in weights),
        outputs=tuple(_tensor(value, {}) for value in graph.messages(12)),
        ops=dict(contents.ops),
        opset=max(opsets, default=0),
        weight_bytes=contents.weight_bytes,
        weight_types=frozenset(contents.weight_types),
        has_conv1d=contents.has_conv1d,
        external_data=contents.external_data,
    )


def read_model(path: Path) -> Model:
    """Raises `InputError`, naming the cause, for a file that is not an ONNX model."""
    try:
        size = path.stat().st_size
        if not path.is_file() or not size:
            raise Malformed("it is empty" if path.is_file() else "it is not a regular file")
        if size > MAX_FILE_SIZE:
            raise Malformed("it is over the format's limit of 2 GiB; save its weights as external data")
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            for offset, magic, meaning in _OTHER_FORMATS:
                if data[offset : offset + len(magic)] == magic:
                    raise Malformed(meaning)
            try:
                root = Message(data, 0, size)
            except Malformed as error:
                raise Malformed(f"it is cut short, damaged or in another format ({error})") from None
            return _parse(path, root)
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except Malformed as error:
        raise InputError(f"{path} is not a valid ONNX model: {error}") from None


def require_external_data(model: Model) -> None:
    """Raises `InputError` if a file of weights is missing or cut short."""
    for name, needed in model.external_data.items():
        file = model.path.parent / name
        if not os.path.isfile(file):
            raise InputError(
                f"{model.path} keeps its weights in the external data file {name!r}, which is missing; "
                f"put it in {model.path.absolute().parent}"
            )
        if (size := file.stat().st_size) < needed:
            raise InputError(
                f"the external data file {file} is cut short: it has {size} bytes, "
                f"and {model.path.name} needs {needed}"
            )
