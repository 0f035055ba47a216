"""What a project's build needs: its build system, and the toolkit's headers and libraries."""

import itertools
import re
from collections.abc import Iterator

from gpudoctor.facts.build_context import ATEN_CONTEXT, Need, NeedKind
from gpudoctor.facts.toolchain import WATCHED_HEADERS
from gpudoctor.project.scanners import scanner
from gpudoctor.project.source import Source

_INCLUDE = re.compile(rb'include[ \t]*[<"]((?:cu|nv|nccl|npp|thrust/|ATen/cuda/|THC/)[\w./]*)[>"]')
_CONDITIONAL = re.compile(rb"#[ \t]*(if|endif)")
_INCLUDE_GUARD = re.compile(
    rb"\s*(?:#[ \t]*pragma once\s*)?#[ \t]*ifndef[ \t]+(\w+)\s+#[ \t]*define[ \t]+\1\b"
)
_CMAKE_LANGUAGE = re.compile(
    rb"\b(?i:project[ \t]*\(\s*[^\s()]+\s|enable_language[ \t]*\()[^()]{0,999}?(?<![^\s(\"])CUDA(?=[\s)\"])"
)
_CMAKE_CHOOSES = re.compile(rb"(?i:set)[ \t]*\(\s*CMAKE_CUDA_COMPILER\s|(?i:check_language)[ \t]*\(\s*CUDA")
_DRIVER_LIBRARY = re.compile(rb"(?<![^\s=(\"])(?:-l)?(nvidia-ml)(?![\w.-])|(?<![\w-])-l(cuda)(?![\w.-])")
_SHARED = re.compile(rb"-shared\b|\bSHARED\b")
_OWN_COMPILER = re.compile(
    rb"(?:ccbin|compiler-bindir|HOST_COMPILER)[^\n]{0,200}?(?:\+\+|gcc|clang)-[0-9]|allow-unsupported-compiler"
)
_BUILD_REQUIRES = re.compile(
    rb"(?m)^requires[ \t]*=\s*\[(?:[^\[\]]|\[[^\[\]]*\]){0,9999}?[\"']torch(?![\w-])"
)
_PLAIN_NVCC = re.compile(rb"(?m)^\r*(?:\t@?|NVCC[ \t]*[:?]?=[ \t]*)(nvcc)\b")
# Every build needs the runtime's own headers, so there is no use in noting them.
_NOTED = {*WATCHED_HEADERS, "cudnn.h", ATEN_CONTEXT} - {"cuda_runtime.h", "cuda.h"}
_MAX_INCLUDES = 100
_VARIABLE_USES: tuple[tuple[NeedKind, bytes], ...] = (
    ("variable", rb"\$[({]%s[)}]/bin/nvcc"),
    ("setting", rb"\b%s[ \t]*[:!]*="),
    ("default", rb"\b%s[ \t]*\?="),
)
_WITH_ATEN_CONTEXT = (
    "CUDAContextLight.h",
    "CUDABlas.h",
    "CUDAApplyUtils.cuh",
    "CUDAUtils.h",
    "CUDAEvent.h",
    "Exceptions.h",
)
# A library's headers come together, so one of them stands for all.
_FAMILIES = {
    "thrust": "thrust/version.h",
    "cub": "cub/cub.cuh",
    "cublas.h": "cublas_v2.h",
    "curand_kernel.h": "curand.h",
    "THC/THC.h": ATEN_CONTEXT,
    **{f"ATen/cuda/{name}": ATEN_CONTEXT for name in _WITH_ATEN_CONTEXT},
}


def _unconditional(code: bytes, offset: int) -> bool:
    depth = sum(1 if word == b"if" else -1 for word in _CONDITIONAL.findall(code, 0, offset))
    return depth <= bool(_INCLUDE_GUARD.match(code))


@scanner("cpp", triggers=[_INCLUDE])
def headers(source: Source) -> Iterator[Need]:
    for match in itertools.islice(_INCLUDE.finditer(source.content), _MAX_INCLUDES):
        written = match[1].decode()
        name = _FAMILIES.get(written) or _FAMILIES.get(written.partition("/")[0], written)
        if name in _NOTED and source.code.startswith(b"include", match.start()):
            always = _unconditional(source.code, match.start())
            yield Need(source.span(*match.span(1)), "header" if always else "optional-header", name)


@scanner("python", triggers=[b"cpp_extension"])
def torch_extensions(source: Source) -> Iterator[Need]:
    if match := re.search(rb"\bCUDAExtension\b|\.cu[\"']|\bcuda_sources\b", source.code):
        yield Need(source.span(*match.span()), "system", "torch")
        # torch leaves the architectures alone once any of nvcc's flags names one.
        if match := re.search(rb"TORCH_CUDA_ARCH_LIST|-gencode|-arch\b|--generate-code", source.code):
            yield Need(source.span(*match.span()), "setting", "torch-archs")


@scanner("toml", triggers=[b"build-system"])
def build_requirements(source: Source) -> Iterator[Need]:
    if match := _BUILD_REQUIRES.search(source.code):
        yield Need(source.span(*match.span()), "setting", "requires-torch")


@scanner("make", "cmake", triggers=[b"ccbin", b"-compiler", b"HOST_COMPILER"])
def own_compiler(source: Source) -> Iterator[Need]:
    if match := _OWN_COMPILER.search(source.code):
        yield Need(source.span(*match.span()), "setting", "host-compiler")


@scanner("cmake", triggers=[b"CUDA"])
def cmake_language(source: Source) -> Iterator[Need]:
    if (match := _CMAKE_LANGUAGE.search(source.code)) and not _CMAKE_CHOOSES.search(source.code):
        yield Need(source.span(match.end() - len(b"CUDA"), match.end()), "system", "cmake")


@scanner("make", triggers=[b"nvcc", b"NVCC"])
def makefiles(source: Source) -> Iterator[Need]:
    if match := re.search(rb"nvcc|NVCC", source.code):
        yield Need(source.span(*match.span()), "system", "make")
    if match := _PLAIN_NVCC.search(source.code):
        yield Need(source.span(*match.span(1)), "system", "nvcc")


@scanner("make", triggers=[b"CUDA_HOME", b"CUDA_PATH"])
def toolkit_variables(source: Source) -> Iterator[Need]:
    for kind, pattern in _VARIABLE_USES:
        for match in re.finditer(pattern % rb"(CUDA_HOME|CUDA_PATH)", source.code):
            yield Need(source.span(*match.span()), kind, match[1].decode())


@scanner("make", "cmake", triggers=[b"nvidia-ml", b"-lcuda"])
def shared_links(source: Source) -> Iterator[Need]:
    if _SHARED.search(source.code):
        for match in _DRIVER_LIBRARY.finditer(source.code):
            yield Need(source.span(*match.span()), "shared-link", (match[1] or match[2]).decode())
