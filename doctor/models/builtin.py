"""The model of `bench --onnx`: convolutions, which need cuDNN, and attention, which needs cuBLAS."""

import math
from pathlib import Path

import numpy as np

from gpudoctor.workers.onnx_writer import FLOAT, INT64, field, model, tensor_type

NAME = "built-in.onnx"

_OPSET = 17
_ATTRIBUTE_INTS = 7
_SIDE, _WIDTH, _CLASSES = 64, 64, 100


class _Graph:
    """The fields of a GraphProto, as they are added. Each method returns the name of its result."""

    def __init__(self) -> None:
        self.fields: list[bytes] = []
        self._random = np.random.default_rng(0)

    def _tensor(self, array: "np.ndarray", element: int) -> str:
        name = f"weight_{len(self.fields)}"
        tensor = field(1, *array.shape) + field(2, element) + field(8, name) + field(9, array.tobytes())
        self.fields.append(field(5, tensor))
        return name

    def weight(self, *shape: int, fan_in: int) -> str:
        return self._tensor((self._random.standard_normal(shape) / math.sqrt(fan_in)).astype("<f4"), FLOAT)

    def integers(self, *values: int) -> str:
        return self._tensor(np.array(values, "<i8"), INT64)

    def node(self, op: str, *inputs: str, name: str = "", **attributes: tuple[int, ...]) -> str:
        name = name or f"{op.lower()}_{len(self.fields)}"
        lists = [field(1, k) + field(8, *ints) + field(20, _ATTRIBUTE_INTS) for k, ints in attributes.items()]
        node = field(1, *inputs) + field(2, name) + field(3, name) + field(4, op) + field(5, *lists)
        self.fields.append(field(1, node))
        return name

    def dense(self, x: str, width: int = _WIDTH, name: str = "") -> str:
        return self.node("MatMul", x, self.weight(_WIDTH, width, fan_in=_WIDTH), name=name)


def _declared(name: str, *sizes: int) -> bytes:
    shape = field(1, field(2, "batch"), *(field(1, size) for size in sizes))
    return tensor_type(name, shape)


def write_builtin(folder: Path) -> Path:
    graph, x = _Graph(), "image"
    for channels in (3, _WIDTH):
        kernel = graph.weight(_WIDTH, channels, 3, 3, fan_in=channels * 9)
        x = graph.node("Relu", graph.node("Conv", x, kernel, strides=(2, 2), pads=(1, 1, 1, 1)))
    x = graph.node("Transpose", graph.node("Reshape", x, graph.integers(0, _WIDTH, -1)), perm=(0, 2, 1))
    keys = graph.node("Transpose", graph.dense(x), perm=(0, 2, 1))
    attention = graph.node("Softmax", graph.node("MatMul", graph.dense(x), keys))
    x = graph.node("Add", x, graph.node("MatMul", attention, graph.dense(x)))
    scale, bias = graph.weight(_WIDTH, fan_in=1), graph.weight(_WIDTH, fan_in=_WIDTH)
    x = graph.node("LayerNormalization", x, scale, bias)
    graph.dense(x, _CLASSES, "scores")
    image, scores = _declared("image", 3, _SIDE, _SIDE), _declared("scores", (_SIDE // 4) ** 2, _CLASSES)
    (folder / NAME).write_bytes(model(b"".join(graph.fields), [image], scores, _OPSET))
    return folder / NAME
