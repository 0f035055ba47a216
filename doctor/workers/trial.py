"""Multiplies and convolves on the GPU in one framework and checks the results, or tries one package."""

from __future__ import annotations

import ast
import contextlib
import importlib
import sys
from typing import Any, Callable

from .blame import blame, messages
from .onnx_writer import field, model, tensor_type

SIZE = 64
CHANNELS = 8
KERNEL = 3
IMAGE = [1, CHANNELS, 16, 16]
FILTERS = [CHANNELS, CHANNELS, KERNEL, KERNEL]
# Every input is all ones, so that these hold exactly in every precision.
PRODUCT = SIZE
CONVOLVED = CHANNELS * KERNEL * KERNEL

Stage = Callable[[str], None]


def _expect(result: Any, wanted: int) -> None:
    low, high = float(result.min()), float(result.max())
    if not wanted - 0.5 < low <= high < wanted + 0.5:
        raise ArithmeticError(f"the result is between {low} and {high}, not {wanted}")


def _torch(stage: Stage) -> str:
    import torch

    stage("a matrix product")
    ones = torch.ones(SIZE, SIZE, device="cuda")
    _expect(ones @ ones, PRODUCT)
    stage("a convolution")
    image, filters = torch.ones(IMAGE, device="cuda"), torch.ones(FILTERS, device="cuda")
    _expect(torch.nn.functional.conv2d(image, filters), CONVOLVED)
    stage("a recurrent layer")
    torch.nn.LSTM(SIZE, SIZE).cuda()(ones.unsqueeze(0))[0].sum().item()
    stage("an operation that it compiles as it runs")
    torch.lgamma(ones).sum().item()
    return str(torch.cuda.get_device_name())


def _jax(stage: Stage) -> str:
    import jax

    stage("a matrix product")
    device = jax.devices()[0]
    if device.platform != "gpu":
        raise RuntimeError(f"JAX fell back to the {device.platform}")
    ones = jax.numpy.ones((SIZE, SIZE))
    _expect(jax.jit(lambda x: jax.numpy.cos(x - 1) @ x)(ones), PRODUCT)
    stage("a convolution")
    _expect(jax.lax.conv(jax.numpy.ones(IMAGE), jax.numpy.ones(FILTERS), (1, 1), "VALID"), CONVOLVED)
    stage("a Cholesky decomposition")
    _expect(jax.numpy.diag(jax.numpy.linalg.cholesky(jax.numpy.eye(SIZE) * 4)), 2)
    return str(device.device_kind)


def _cupy(stage: Stage) -> str:
    import cupy

    stage("compiling a kernel")
    ones = cupy.zeros((SIZE, SIZE), "float32") + 1
    stage("a matrix product")
    _expect(ones @ ones, PRODUCT)
    return str(cupy.cuda.runtime.getDeviceProperties(0)["name"].decode())


def _tensorflow(stage: Stage) -> str:
    import tensorflow as tf

    stage("a matrix product")
    if not tf.config.list_physical_devices("GPU"):
        raise RuntimeError("TensorFlow lists no GPU")
    tf.config.set_soft_device_placement(False)
    with tf.device("/GPU:0"):
        ones = tf.ones((SIZE, SIZE))
        _expect(tf.matmul(ones, ones).numpy(), PRODUCT)
        stage("a convolution")
        image, filters = tf.ones((1, 16, 16, CHANNELS)), tf.ones(FILTERS[::-1])
        _expect(tf.nn.conv2d(image, filters, 1, "VALID").numpy(), CONVOLVED)
    return "GPU 0"


def _paddle(stage: Stage) -> str:
    import paddle

    stage("a matrix product")
    paddle.set_device("gpu")
    ones = paddle.ones([SIZE, SIZE])
    _expect(paddle.matmul(ones, ones).numpy(), PRODUCT)
    stage("a convolution")
    _expect(paddle.nn.functional.conv2d(paddle.ones(IMAGE), paddle.ones(FILTERS)).numpy(), CONVOLVED)
    return str(paddle.device.cuda.get_device_name())


def one_node_model(operator: bytes) -> bytes:
    """An ONNX model, of opset 13, that computes c = operator(a, b) on float tensors."""
    node = field(1, field(1, "a", "b") + field(2, "c") + field(4, operator))
    return model(node, [tensor_type("a"), tensor_type("b")], tensor_type("c"), 13)


def _onnxruntime(stage: Stage) -> str:
    import numpy
    import onnxruntime

    square = [SIZE, SIZE]
    for name, operator, first, second, wanted in (
        ("a matrix product", b"MatMul", square, square, PRODUCT),
        ("a convolution", b"Conv", IMAGE, FILTERS, CONVOLVED),
    ):
        stage(name)
        session = onnxruntime.InferenceSession(one_node_model(operator), providers=["CUDAExecutionProvider"])
        session.disable_fallback()
        if "CUDAExecutionProvider" not in session.get_providers():
            raise RuntimeError("the session fell back to the CPU")
        inputs = {"a": numpy.ones(first, "float32"), "b": numpy.ones(second, "float32")}
        _expect(session.run(None, inputs)[0], wanted)
    return "GPU 0"


_TRIALS = {
    "torch": _torch,
    "jax": _jax,
    "cupy": _cupy,
    "tensorflow": _tensorflow,
    "paddle": _paddle,
    "onnxruntime": _onnxruntime,
}


def _package(modules: list[str], code: str, stage: Stage) -> str:
    """With no `code` it is only imported, and names no device."""
    for name in modules:
        stage("the import")
        importlib.import_module(name)
    if not code:
        return ""
    tops = (name.partition(".")[0] for name in modules)
    names = {top: sys.modules[top] for top in tops}
    # Each statement is a step, so that two failures can be told apart by how far they got.
    for statement in ast.parse(code).body:
        stage("its trial")
        exec(compile(ast.Module([statement], []), "<trial>", "exec"), names)
    return "GPU 0"


def main(request: dict[str, Any], emit: Callable[[dict[str, Any]], None]) -> None:
    def stage(name: str) -> None:
        emit({"stage": name})

    stage("the import")
    try:
        if "framework" in request:
            emit({"device": _TRIALS[request["framework"]](stage)})
        else:
            emit({"device": _package(request["modules"], request["code"], stage)})
    except BaseException as error:
        # The cause is often in an earlier exception of the chain.
        emit({"chain": messages(error)})
        # A module may run code of its own when it is looked at.
        with contextlib.suppress(Exception):
            emit({"blame": blame(error)})
        raise
