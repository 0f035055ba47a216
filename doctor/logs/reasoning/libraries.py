"""Why a library or a symbol was not found, from its name and the versions in the log."""

import re
from collections.abc import Iterator

from gpudoctor.core.units import parse_version
from gpudoctor.data import cuda, table
from gpudoctor.logs.reasoning.conclusion import Conclusion
from gpudoctor.logs.structure import Structure
from gpudoctor.logs.structure.loading import Undefined, Unloaded
from gpudoctor.logs.structure.tracebacks import module_of

MAJOR, ABSENT = "cuda-major-mismatch", "cuda-runtime-not-installed"
IN_WHEELS, IN_TOOLKIT = "pip-cuda-libs-not-on-loader-path", "cuda-libs-not-on-loader-path"
CORE = ("cudart", "cublas", "cublasLt", "cufft", "curand", "cusolver", "cusparse", "nvrtc")
_CUDNN, _OVERWRITTEN = "cudnn-major-missing", "nvidia-wheels-overwrite-each-other"
_ABI, _COMPANION = "cxx-abi-mismatch", "torch-torchvision-mismatch"
_OTHERS_OF_THE_TOOLKIT = re.compile(r"npp[a-z]*|nvjpeg|nvvm|nvtoolsext|nvblas|cufftw|cusolvermg|cutensor")
_OF_GPU_PACKAGES = re.compile(
    r"lib(?:cu(?!rl|ps)|nv|rmm|raft|rapids|kvikio|uc[xpst]|ggml|llama|faiss|onnx|tensorrt|trt)"
)
_HAS_A_SIGNATURE = re.compile(
    r"libcuda\.|libnvidia-ml|nvcuda|nvml|libnvinfer|nvinfer|\w*onnxruntime_providers"
)
TORCH_SCOPE = re.compile(r"(?:c10|c10d|at|torch|caffe2|pybind11)::|aoti_torch_|torch_|THP")
_TORCH_ALONE_SAYS = "Failed to load image Python extension"


def library_of(name: str) -> str:
    """`cublasLt` for `libcublasLt.so.12` and for `cublasLt64_12.dll`; empty for one that is not CUDA's."""
    stem = re.sub(r"(?:64)?(?:_\d+)*\.dll$", "", name, flags=re.I)
    library = cuda.library_of(stem).lower()
    known = next((each for each in table("cuda")["wheel"] if each.lower() == library), "")
    return known or (library if _OTHERS_OF_THE_TOOLKIT.fullmatch(library) else "")


def series_of(name: str) -> int:
    """The number in a library's name; 0 if it has none."""
    if windows := re.search(r"_(\d{1,3})(?:_\d)?\.dll$", name, re.I):
        number = int(windows[1])
        return number // 10 if number >= 60 else number
    return (*parse_version(name.partition(".so")[2]), 0)[0]


def majors_of(name: str) -> list[int]:
    """The major versions of CUDA that have a library of this name."""
    library, series = library_of(name), series_of(name)
    suffixes = table("cuda")["soname"].get(library, {})
    majors = [int(major) for major, suffix in suffixes.items() if parse_version(suffix)[0] == series]
    # Before the table's first version, and in NPP, the number is CUDA's own.
    is_by_major = library.startswith("npp") or (suffixes and series < min(cuda.MAJORS))
    return majors or ([series] if series and is_by_major else [])


def _cudnn(log: Structure, missing: Unloaded, is_torch: bool) -> Conclusion:
    series, part = series_of(missing.name), missing.name.startswith("libcudnn_")
    names = {"library": missing.name, **({"cudnn": str(series)} if series else {})}
    causes: tuple[str, ...] = (_CUDNN, IN_WHEELS, IN_TOOLKIT, _OVERWRITTEN)
    because = ""
    if series >= 9 and part:
        causes = (IN_WHEELS, _CUDNN, "cudnn-mixed-copies")
        because = "this is a part of cuDNN 9, which NVIDIA's wheel keeps off the loader's path"
    elif series >= 9 and is_torch:
        causes = (_OVERWRITTEN, IN_WHEELS, _CUDNN)
        because = "torch's wheel requires cuDNN's, so that its files were removed or are elsewhere"
    return Conclusion(missing.at, causes, because=because, names=names)


def _of_cuda(log: Structure, missing: Unloaded, is_torch: bool) -> Conclusion:
    library, majors = library_of(missing.name), majors_of(missing.name)
    here = log.setting.cuda or log.setting.toolkit
    names = {"library": missing.name}
    if len(majors) == 1:
        names["needed_cuda"] = str(majors[0])
        if majors[0] in cuda.MAJORS and (wheel := cuda.wheel(library, majors[0])):
            names["wheel"] = wheel
    if here and majors:
        said = f"line {here.at.number} shows CUDA {here.value[0]}"
        if here.value[0] not in majors:
            because = f"{missing.name} is of CUDA {majors[-1]}, and {said}"
            names["had_cuda"] = str(here.value[0])
            sure = not is_torch and (here is log.setting.cuda or not log.has("install"))
            return Conclusion(
                missing.at, (MAJOR, IN_WHEELS, IN_TOOLKIT, ABSENT), "error", because, sure, names
            )
        places = (IN_WHEELS, IN_TOOLKIT) if here is log.setting.cuda else (IN_TOOLKIT, IN_WHEELS)
        return Conclusion(missing.at, (*places, ABSENT), because=f"{said}, which has this name", names=names)
    causes: tuple[str, ...] = (MAJOR, ABSENT, IN_WHEELS, IN_TOOLKIT)
    if is_torch or library in ("nccl", "cusparseLt", "nvshmem_host", "cupti", "cufile"):
        causes = (IN_WHEELS, _OVERWRITTEN, ABSENT, MAJOR)
    elif "error while loading" in missing.at.text and min(majors, default=0) > min(cuda.MAJORS):
        causes = (ABSENT, IN_TOOLKIT, MAJOR, IN_WHEELS)
    elif library == "nvJitLink":
        causes = (IN_WHEELS, MAJOR, "nvjitlink-mismatch")
    elif library == "curand" or "builtins" in missing.name or (library == "nvrtc" and not majors):
        causes = (IN_WHEELS, ABSENT, IN_TOOLKIT, MAJOR)
    elif not majors:
        causes = (ABSENT, IN_TOOLKIT, IN_WHEELS, MAJOR)
    return Conclusion(missing.at, causes, names=names)


def _unloaded(log: Structure, missing: Unloaded) -> Conclusion | None:
    name, library = missing.name, library_of(missing.name)
    raised = log.raised_at(missing.at.row)
    user = module_of(missing.user) or (raised.frames[-1].module if raised and raised.frames else "")
    is_torch = user == "torch"
    if _TORCH_ALONE_SAYS in missing.at.text:
        return None
    if library == "cudnn":
        # On Windows, error 126 or 127 may be of what cuDNN itself needs.
        is_plain = not re.search(r"Error code|Error:$|WinError|dependencies", missing.at.text)
        return _cudnn(log, missing, is_torch)._replace(overrules=is_plain)
    if library:
        return _of_cuda(log, missing, is_torch)
    if re.fullmatch(r"lib(?:c10|torch)_cuda\.so", name):
        because = "only torch's CUDA builds have this library"
        return Conclusion(missing.at, ("cpu-only-build", _COMPANION, _ABI), because=because)
    if re.fullmatch(r"libtorch_cuda_(?:cu|cpp)\.so", name):
        because = "only some builds of torch 1 have this library"
        return Conclusion(missing.at, (_ABI, MAJOR, "torch-cuda-version-mismatch"), because=because)
    if re.fullmatch(r"lib(?:c10|torch|torch_cpu|torch_python)\.so", name):
        because = "an extension finds torch's libraries only after `import torch`"
        return Conclusion(missing.at, ("library-missing", _ABI), "symptom", because, names={"library": name})
    is_of_the_gpu = log.software or _OF_GPU_PACKAGES.match(name)
    if is_of_the_gpu and not _HAS_A_SIGNATURE.match(name) and "torch_extensions" not in missing.at.text:
        return Conclusion(missing.at, ("library-missing",), "generic", names={"library": name})
    return None


def _undefined(log: Structure, each: Undefined) -> Conclusion | None:
    readable, module = each.readable, module_of(each.user)
    names = {"symbol": readable}
    if each.in_a_link:
        if "compiler_compat" in each.at.text or (
            log.has("conda") and re.search(r"@+(?:G?OMP|GLIBC)_", readable)
        ):
            because = "conda's linker does not search the system's folders for what a library needs"
            return Conclusion(each.at, ("conda-linker-hides-system-libs",), because=because, names=names)
        return None
    if _TORCH_ALONE_SAYS in each.at.text:
        return None
    if module == "torch" and (TORCH_SCOPE.match(readable) or readable.startswith("TH")):
        causes: tuple[str, ...] = ("framework-damaged", "library-too-old", _ABI)
        return Conclusion(each.at, causes, because="torch's own files are of two builds", names=names)
    if TORCH_SCOPE.match(readable):
        because = f"{readable} is torch's, and the installed torch does not define it with that signature"
        if module in ("torchvision", "torchaudio") or re.search(r"torch(?:vision|audio)", each.user):
            return Conclusion(each.at, (_COMPANION,), because=because, names=names)
        if "cuda" in readable.lower() and log.has("torch-for-cpu"):
            return Conclusion(each.at, ("cpu-only-build", _ABI), because=because, sure=True, names=names)
        return Conclusion(each.at, (_ABI, "torch-cuda-version-mismatch"), "error", because, True, names)
    if re.match(r"(?:tensorflow|tsl|xla)::", readable):
        return Conclusion(each.at, (_ABI,), because=f"{readable} is TensorFlow's", names=names)
    if re.search(r"(?i)\w_(?:cuda|gpu)|[a-z](?-i:Cuda|Gpu|CUDA)", readable) and not re.match(
        r"_*(?:cu|nv|nccl)", readable
    ):
        because = f"{readable} is the package's own GPU code, which its build left out"
        return Conclusion(
            each.at, ("extension-built-without-cuda", _ABI), "symptom", because, overrules=False
        )
    return _of_another_library(each)


def _of_another_library(each: Undefined) -> Conclusion:
    readable = each.readable
    names = {"symbol": readable}
    if readable.startswith("iJIT_"):
        because = "MKL 2024.1 and later lack this function, which conda's torch calls"
        return Conclusion(
            each.at, ("package-version-conflict",), because=because, names={**names, "pin": "mkl<2024.1"}
        )
    if re.match(r"_Z(?:T[IVST])?(?:NK?)?St", each.symbol):
        because = f"{readable} is the C++ library's, and the copy that was loaded lacks it"
        return Conclusion(each.at, ("libstdcxx-too-old", _ABI), "symptom", because, overrules=False)
    if re.match(r"_?Py[A-Z_]", readable):
        because = f"{readable} is Python's, so that the file was built for another version of it"
        return Conclusion(each.at, (_ABI, "package-damaged"), "symptom", because, names=names)
    causes = (_ABI, "library-too-old") if each.symbol.startswith("_Z") else ("library-too-old", _ABI)
    return Conclusion(each.at, causes, "generic", names=names, overrules=False)


def conclusions(log: Structure) -> Iterator[Conclusion]:
    yield from filter(None, (_unloaded(log, each) for each in log.libraries[:20]))
    yield from filter(None, (_undefined(log, each) for each in log.symbols[:20]))
