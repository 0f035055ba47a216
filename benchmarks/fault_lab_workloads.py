"""Real GPU work, which tells the fault lab the truth. Exits 0 only if the GPU computed a right result.

Usage: python fault_lab_workloads.py NAME [ARGUMENT]
"""

import ctypes
import os
import subprocess
import sys
import time


def torch():
    import torch

    gpu = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
    network = torch.nn.Sequential(
        torch.nn.Conv2d(3, 8, 3), torch.nn.Flatten(), torch.nn.Linear(8 * 14 * 14, 4)
    )
    images = torch.randn(8, 3, 16, 16)
    expected = network(images)
    result = network.to(gpu)(images.to(gpu))
    result.sum().backward()
    assert torch.allclose(result.cpu(), expected, atol=1e-2)
    assert torch.nn.LSTM(4, 4).to(gpu)(result)[0].isfinite().all()


def torch_nvrtc():
    os.environ["USE_PYTORCH_KERNEL_CACHE"] = "0"
    import torch

    assert torch.lgamma(torch.ones(8).cuda()).abs().max() < 1e-6


def torch_sparse():
    import torch

    matrix = torch.randn(64, 64).relu()
    result = matrix.cuda().to_sparse_csr() @ matrix.cuda()
    assert torch.allclose(result.cpu(), matrix @ matrix, atol=1e-2)


def jax():
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    import jax.numpy as jnp

    result = jnp.exp(jnp.zeros((64, 64))) @ jnp.ones((64, 64))
    assert result.device.platform == "gpu"
    assert float(result[0, 0]) == 64


def cupy():
    import cupy

    assert float((cupy.ones((64, 64)) @ cupy.ones((64, 64))).sum()) == 64**3


def torch_compile():
    import torch

    assert torch.compile(lambda x: x.cos() + 1)(torch.zeros(64, device="cuda")).sum() == 128


def extension():
    import ext

    assert not ext.lib.run()


def build():
    source, library = os.path.dirname(__file__) + "/fault_lab_kernel.cu", os.environ["WORK"] + "/kernel.so"
    nvcc = [os.environ["CUDA_HOME"] + "/bin/nvcc", "-arch=native", "-shared", "-Xcompiler", "-fPIC"]
    subprocess.run([*nvcc, source, "-o", library], check=True)
    assert not ctypes.CDLL(library).run()


def bitsandbytes():
    import bitsandbytes
    import torch

    bitsandbytes.functional.quantize_4bit(torch.ones(64, 64).half().cuda())[0].tolist()


def ctranslate2():
    """What its first matrix product does, which takes a model to reach."""
    import ctranslate2

    assert ctranslate2.get_cuda_device_count()
    ctypes.CDLL("libcublas.so.12")


def numba():
    import numpy as np
    from numba import cuda

    @cuda.jit
    def add(x):
        cuda.atomic.add(x, 0, 1)

    x = np.zeros(1)
    add[1, 8](x)
    assert x[0] == 8


def everything():
    for name in ("torch", "jax", "cupy"):
        subprocess.run([sys.executable, __file__, name], check=True)


def onnxruntime():
    import numpy as np
    import onnxruntime
    from onnx import TensorProto, helper, numpy_helper

    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in "xy")
    weights = numpy_helper.from_array(np.ones((4, 3, 3, 3), np.float32), "w")
    graph = helper.make_graph([helper.make_node("Conv", ["x", "w"], ["y"])], "g", [x], [y], [weights])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    options = {os.environ.get("ORT_OPTION", "cudnn_conv_algo_search"): "HEURISTIC"}
    session = onnxruntime.InferenceSession(
        model.SerializeToString(), providers=[("CUDAExecutionProvider", options)]
    )
    assert (session.run(None, {"x": np.ones((1, 3, 8, 8), np.float32)})[0] == 27).all()
    assert "CUDAExecutionProvider" in session.get_providers()


def hold(share):
    """Not a workload: takes that share of the free memory, says so, and waits to be killed."""
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    free, total, memory = ctypes.c_size_t(), ctypes.c_size_t(), ctypes.c_uint64()
    assert not cuda.cuInit(0)
    assert not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
    assert not cuda.cuCtxSetCurrent(context)
    assert not cuda.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
    size = int(free.value * float(share)) - (64 << 20)
    assert not cuda.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(size))
    print("held", flush=True)
    time.sleep(600)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
