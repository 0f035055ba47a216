"""Which calls start CUDA, which need it, and which go to whatever device is current."""

import re

from gpudoctor.project.flow.lower_cpp import KERNEL_LAUNCH
from gpudoctor.project.flow.operations import SOME_GPU
from gpudoctor.project.flow.values import Constant, External, Invocation, Value, options, path_of

_TORCH_NEEDS_CUDA = re.compile(
    r"torch\.cuda\.(?:init|set_device|current_device|get_device_(?:name|properties|capability)|synchronize"
    r"|mem_get_info|(?:current_|default_)stream|Stream|\w+Tensor|is_bf16_supported)"
)
_TORCH_ON_CURRENT = re.compile(r"torch\.cuda\.(?:current_device|current_stream|Stream|\w+Tensor)")
_CUPY_ON_HOST = re.compile(
    r"cupy\.(?:asnumpy|dtype|get_\w+|\w*Kernel|RawModule|fuse|u?int\d+"
    r"|float\d+|[if]info|show_config|cuda\..*|testing\..*|.*[(\[].*)"
)
_CUPY_NEEDS_CUDA = re.compile(
    r"cupy\.(?:is_available|cuda\.(?:Device\(\)\.(?:use|synchronize|__enter__)|Stream"
    r"|runtime\.(?:[sg]etDevice\w*|memGetInfo)))"
)
_RUNTIME_ON_CURRENT = re.compile(
    rf"cudaMalloc(?:Pitch|3D|Array)?|cudaStreamCreate\w*|cudaLaunchKernel|cu(?:blas|dnn|sparse)Create|.*\.{KERNEL_LAUNCH}"
)
_RUNTIME_STARTS = re.compile(
    r"cuInit|cuda(?:[SG]etDevice\w*|Malloc\w*|Free|Mem\w+|DeviceSynchronize|StreamCreate\w*)"
)
_OTHERS_START = re.compile(
    r"import pycuda\.auto(?:init|primaryctx)|pycuda\.driver\.init|caffe\.set_device"
    r"|paddle\.(?:device\.)?set_device"
    r"|numba\.cuda\.(?:select_device|to_device|device_array\w*|is_available|detect|get_current_device)"
    r"|tensorflow\.(?:compat\.v1\.)?(?:config\.(?:experimental\.)?list_(?:physical|logical)_devices"
    r"|test\.(?:is_gpu_available|gpu_device_name)|(?:Interactive)?Session|python\.client\.device_lib\.list_local_devices)"
    r"|jax\.(?:(?:local_)?(?:devices|device_count)|default_backend|device_put|random\.(?:PRNGKey|key)|numpy\.(?:array|zeros|ones|arange))"
)
_OTHERS_NEED_CUDA = re.compile(
    r"pycuda\.(?:driver\.mem_alloc|gpuarray\.\w+)|numba\.cuda\.(?:to_device|device_array\w*)"
)
_DEVICE_KEYWORDS = ("device", "map_location")


def device_names(value: Value | None) -> list[str]:
    """What a torch device argument may be: `cuda`, `cuda:1`, `cpu`. An index that is not known is `?`."""
    names = []
    for each in options(value):
        if isinstance(each, Constant) and isinstance(each.value, str):
            names.append(each.value)
        elif isinstance(each, External) and each.made_by and each.path == "torch.device()":
            index = ":?" if each.made_by.argument(1, "index") else ""
            names += [name + index for name in device_names(each.made_by.argument(0, "type", "device"))]
        elif path_of(each) == SOME_GPU:
            names.append(SOME_GPU)
    return names


def _torch_targets(call: Invocation) -> list[str]:
    """The devices that a call puts data on."""
    if call.name == "cuda" and call.receiver and call.path != "torch.cuda":
        return [SOME_GPU if call.argument(0, "device") else "cuda"]
    is_torch_function = call.path.startswith("torch.") and ".cuda." not in call.path
    if call.name == "to" or (is_torch_function and call.keywords.entries):
        return device_names(call.argument(0 if call.name == "to" else None, *_DEVICE_KEYWORDS))
    return []


def puts_on_gpu(call: Invocation) -> bool:
    is_cupy = call.path.startswith("cupy.") and not _CUPY_ON_HOST.fullmatch(call.path)
    return is_cupy or any(name.startswith("cuda") for name in _torch_targets(call))


def needs_cuda(call: Invocation) -> bool:
    patterns = (_TORCH_NEEDS_CUDA, _CUPY_NEEDS_CUDA, _OTHERS_NEED_CUDA, _RUNTIME_STARTS, _RUNTIME_ON_CURRENT)
    return puts_on_gpu(call) or any(pattern.fullmatch(call.path) for pattern in patterns)


def starts_cuda(call: Invocation) -> bool:
    return needs_cuda(call) or bool(_OTHERS_START.fullmatch(call.path))


def library_on_current_device(call: Invocation) -> str | None:
    """The library whose current device this call works on, if it names no device itself."""
    if "cuda" in _torch_targets(call):
        return "torch"
    if _TORCH_ON_CURRENT.fullmatch(call.path):
        return "torch" if call.name.endswith("Tensor") or not call.argument(0, "device") else None
    if call.path.startswith("cupy.") and puts_on_gpu(call):
        return "CuPy"
    return "the CUDA runtime" if _RUNTIME_ON_CURRENT.fullmatch(call.path) else None
