"""What an exception means, from its type, the names in it, and the packages that it passed through."""

import re
from collections.abc import Iterator

from gpudoctor.core.settings import FRAMEWORKS
from gpudoctor.logs.catalog import Kind
from gpudoctor.logs.reasoning.conclusion import Conclusion
from gpudoctor.logs.reasoning.versions import ABOUT_THE_GPU
from gpudoctor.logs.structure import Structure, setting
from gpudoctor.logs.structure.tracebacks import Raised

_CONFLICT, _MISSING = "package-version-conflict", "package-dependency-missing"
_UNBUILT, _ABI = "extension-built-without-cuda", "cxx-abi-mismatch"
_NO_MODULE = re.compile(
    r"No module named ['\"]?(\w[\w.]{0,200})|No package metadata was found for (\w[\w.-]{0,99})"
)
_NO_NAME = re.compile(
    r"cannot import name ['\"]?(\w{1,200})['\"]?"
    r"(?: from (?:partially initialized module )?['\"]([\w.]{1,200}))?"
)
_NO_ATTRIBUTE = re.compile(r"module ['\"]([\w.]{1,200})['\"] has no attribute ['\"]?(\w{1,200})")
_NO_VARIABLE = re.compile(r"name '?(\w{1,200})'? is not defined")
_NO_DLL = re.compile(r"DLL load failed while importing (\w{1,200})")
_OTHER_API = re.compile(
    r"(?:object|class) ['\"\w. ]{0,80}has no attribute|required (?:positional|keyword-only) arg|"
    r"unexpected keyword argument|positional arguments? but|incompatible function arguments|"
    r"multiple values for|values to unpack|already (?:defined|registered)|must be called with a dataclass"
)
_OF_A_BUILT_IN = re.compile(r"NoneType|'(?:list|dict|str|int|float|tuple|numpy\.ndarray)' object")
_ASKS_FOR_A_VERSION = re.compile(
    r"(?:requires?|needs?|install|upgrade|expected|only supports?|must be)\b[^\n]{0,80}?"
    r"(?:[<>=]=? ?v?\d+\.\d|version (?:of )?\d+\.\d|\d\.\d+(?:\.\d+)?\+? or (?:higher|later|newer|above))|"
    r"(?:was|been) (?:removed|deprecated|renamed|moved) (?:in|from|to)|no longer (?:supported|available)|"
    r"(?:upgrade|update|downgrade) (?:to |your |the )?[`'\"]?(?:torch|transformers|numpy)|"
    r"incompatible (?:with the installed|version)|version (?:mismatch|conflict)|is (?:too old|out of date)",
    re.I,
)
_ASKS_FOR_A_PACKAGE = re.compile(
    r"pip3? install|(?:is|are|not) installed|[Pp]lease install|to be installed|install it|is required|"
    r"requires? the [\w`'\" -]{1,60}(?:package|library|module)"
)
_OF_THE_MACHINE = re.compile(r"capability|OpenGL|driver|\bCUDA\b|cuDNN|nvcc|\bGPU|\bgcc|g\+\+|\bsm_?\d", re.I)
_COMPILED = re.compile(
    r"(?:^|\.)(?:_C|_C_\w+|_?ext|_?backend|csrc|\w+_(?:cuda|CUDA|gpu|ext|C|cpp)|\w+_kernels?|"
    r"_?(?:cuda|CUDA)_?\w*ext\w*|MultiScaleDeformableAttention|\w*cuda\w*_ops?)$"
)
_CHECKOUT = re.compile(r"[/\\](\w{1,60}+)[/\\]\1[/\\]__init__\.py")
_GPU_PART = re.compile(r"Gpu|GPU|(?:^|_)gpus?(?:_|$)|^cuda(?:_|$)")
_BUILD_TOOLS = {
    "wheel", "packaging", "setuptools", "pkg_resources", "distutils", "Cython", "cython", "ninja", "psutil",
    "pybind11", "cmake", "skbuild", "scikit_build_core", "setuptools_scm", "setuptools_rust", "numpy", "pip",
    "hatchling", "cpuinfo", "mesonpy",
}  # fmt: skip
_SHARED = {
    "numpy", "scipy", "ml_dtypes", "keras", "transformers", "diffusers", "accelerate", "peft",
    "huggingface_hub",
}  # fmt: skip
_OWN_READERS = ("onnxruntime", "_pywrap", "libpaddle")


def _is_gpu_software(module: str) -> bool:
    return bool(
        setting.software_of(module)
        or re.search(r"cuda|nvidia|nvml|rasteriz|_knn|_attn|gptq|awq|exllama|_ssm|conv1d|nvdiff", module)
    )


def _no_module(log: Structure, raised: Raised, module: str) -> Conclusion | None:
    top, names = module.partition(".")[0], {"module": module}
    importer = next(iter(raised.modules), "")
    if log.has("install") and top in _BUILD_TOOLS:
        names["helper"] = "setuptools" if top in ("pkg_resources", "distutils") else top.replace("_", "-")
        because = f"the build itself imports {top}"
        return Conclusion(
            raised.at, ("build-helper-missing", "build-isolation-hides-torch"), "error", because, True, names
        )
    if top == "caffe" or module in FRAMEWORKS or module.startswith("onnxruntime."):
        return None
    if _COMPILED.search(module) and not module.startswith(("torch.", "jax", "tensorflow.")):
        because = f"{module} is a compiled module, which an install that sees no CUDA leaves out"
        causes = (_UNBUILT, _MISSING) if "." in module or importer else (_MISSING, _UNBUILT)
        return Conclusion(raised.at, causes, "symptom", because, names=names)
    is_relevant = _is_gpu_software(top) or bool(log.software or importer)
    if "." in module and (is_relevant or top in _SHARED):
        because = f"{top} is installed, in a release that has no {module}"
        return Conclusion(
            raised.at, (_CONFLICT, "package-damaged"), "symptom", because, names={**names, "other": top}
        )
    kind: Kind = "symptom" if is_relevant or raised.frames else "guess"
    return Conclusion(raised.at, (_MISSING, "user-code-bug"), kind, names=names)


def _without_its_gpu_part(raised: Raised, name: str) -> Conclusion:
    because = f"{name} is named like a part that only a build for the GPU has"
    return Conclusion(raised.at, ("cpu-only-build", _CONFLICT), "symptom", because, overrules=False)


def _no_name(log: Structure, raised: Raised, module: str, name: str) -> Conclusion | None:
    top = module.partition(".")[0]
    is_compiled = _COMPILED.search(name) or re.search(r"cuda|_ops$", name)
    is_a_checkout = _CHECKOUT.search(raised.message) or (is_compiled and "partially init" in raised.message)
    if is_a_checkout and (is_compiled or name.startswith(top)) and "-packages" not in raised.message:
        because = f"{top} was imported from a source folder, where {name} is not built"
        return Conclusion(raised.at, ("framework-shadowed", _UNBUILT), "symptom", because, overrules=False)
    if _GPU_PART.search(name) and top not in (*FRAMEWORKS, *_SHARED) and not _COMPILED.search(name):
        return _without_its_gpu_part(raised, name)
    if _COMPILED.search(name) and top not in ("torch", "jax", "jaxlib"):
        because = f"{name} is a compiled module, which an install that sees no CUDA leaves out"
        return Conclusion(
            raised.at,
            (_UNBUILT, "framework-shadowed", "package-damaged"),
            "symptom",
            because,
            overrules=False,
        )
    is_relevant = top in _SHARED or _is_gpu_software(top) or log.software or raised.modules
    names = {"other": top} if top else {}
    because = f"the installed {top} has no {name}" if top else ""
    causes = (_CONFLICT, "user-code-bug")
    if "(unknown location)" in raised.message:
        damaged = "framework-damaged" if top in FRAMEWORKS else "package-damaged"
        causes, because = (damaged, "framework-shadowed"), f"what is imported as {top} is an empty folder"
    return Conclusion(
        raised.at, causes, "symptom" if is_relevant else "guess", because, names=names, overrules=False
    )


def _no_dll(raised: Raised, module: str) -> Conclusion | None:
    if module.startswith(_OWN_READERS) or raised.modules[:1] == ["torch"]:
        return None
    if not (_COMPILED.search(module) or _is_gpu_software(module) or re.search(r"attn|fused", module)):
        return None
    because = f"{module} needs the DLLs of the torch and the CUDA that it was built for"
    causes = (_ABI, "cuda-major-mismatch", "windows-msvc-runtime-missing", "windows-dll-missing")
    if module == "libtriton":
        causes, because = (*causes[2:], _ABI, _CONFLICT), ""
    return Conclusion(raised.at, causes, "symptom", because)


def _conclusion(log: Structure, raised: Raised) -> Conclusion | None:
    message = raised.message
    if match := _NO_MODULE.search(message):
        return _no_module(log, raised, (match[1] or match[2]).rstrip("."))
    if match := _NO_NAME.search(message):
        return _no_name(log, raised, match[2] or "", match[1])
    if match := _NO_ATTRIBUTE.search(message):
        return _no_name(log, raised, match[1], match[2])
    if match := _NO_DLL.search(message):
        return _no_dll(raised, match[1])
    if (match := _NO_VARIABLE.match(message)) and (_COMPILED.search(match[1]) or "cuda" in match[1]):
        because = f"{match[1]} is a compiled module, whose failed import was ignored"
        return Conclusion(raised.at, (_UNBUILT, _ABI), "symptom", because)
    if match and _GPU_PART.search(match[1]):
        return _without_its_gpu_part(raised, match[1])
    if "referenced unknown base type" in message:
        because = "a compiled module names a C++ type that the installed framework does not have"
        return Conclusion(raised.at, (_ABI, _CONFLICT), "symptom", because, overrules=False)
    if "_OpNamespace" in message:
        because = "the library that registers this operator was not built, or did not load"
        return Conclusion(raised.at, (_UNBUILT, _ABI, _CONFLICT), "symptom", because, overrules=False)
    return _guess(log, raised)


def _guess(log: Structure, raised: Raised) -> Conclusion | None:
    message = raised.message
    if not _OF_THE_MACHINE.search(message):
        if _ASKS_FOR_A_VERSION.search(message):
            because = "the message asks for another version of a package"
            return Conclusion(raised.at, (_CONFLICT,), "guess", because, overrules=False)
        if _ASKS_FOR_A_PACKAGE.search(message):
            because = "the message asks for a package"
            return Conclusion(raised.at, (_MISSING, _CONFLICT), "guess", because, overrules=False)
        if raised.type == "ImportError" and not re.search(r"\.so|DLL|already", message):
            return Conclusion(raised.at, (_MISSING, _CONFLICT), "guess", overrules=False)
    is_of_a_call = raised.type in (
        "AttributeError",
        "TypeError",
        "ValueError",
        "ImportError",
    ) and not _OF_A_BUILT_IN.search(message)
    if is_of_a_call and _OTHER_API.search(message):
        because = "one package calls another in a way that the installed release does not know"
        return Conclusion(raised.at, (_CONFLICT, "user-code-bug"), "guess", because, overrules=False)
    if (
        raised.type != "OSError"
        and raised.frames
        and raised.frames[-1].module
        and raised.is_in_an_import
        and not ABOUT_THE_GPU.search(message)
    ):
        because = f"{raised.modules[-1]} fails as it is imported, before any of the program runs"
        return Conclusion(raised.at, (_CONFLICT, "package-damaged"), "guess", because, overrules=False)
    return None


def conclusions(log: Structure) -> Iterator[Conclusion]:
    yield from filter(None, (_conclusion(log, each) for each in log.raised[:20] if not each.at.harmless))
