"""Settings in build files that a newer CUDA, cuDNN or pip has made wrong."""

import re
from collections.abc import Iterator
from functools import lru_cache

from gpudoctor.facts.sites import BuildModule, CudnnVersionRead, CxxStandard, OldCmake, ToolkitIncludeFlag
from gpudoctor.project.guards import guard_at
from gpudoctor.project.scanners import scanner
from gpudoctor.project.source import Source, limited
from gpudoctor.project.statements import (
    Statement,
    is_prose,
    runs_elsewhere,
    statement_at,
    statements_with,
    variables_in,
)

_OLD_STANDARD = re.compile(rb"-std[= ](?:c|gnu)\+\+(98|03|0x|11|1y|14|1z|17)\b")
_CMAKE_STANDARD = re.compile(rb"(?:CMAKE_|\s)(CUDA|CXX)_STANDARD\s+\"?(98|03|11|14|17)\b")
_NVCC = re.compile(rb"(?i)nvcc|cuda_?(?:c|cxx)?_?flags|\bn?v?cu_?flags|\bnv_?flags|COMPILE_LANGUAGE:CUDA")
_HOST_COMPILES = re.compile(rb"(?:\$[({](?:CXX|CPP|CC)[)}]|\b[gc]\+\+|\bg?cc|clang\+\+)\s")
_TOOLKIT_INCLUDE = re.compile(
    rb"(?i)-I[ ]?[^\s\"']{0,200}?cuda[^\s\"']{0,200}?(?:/include/?|_inc\w*[)}])(?![^\s\"'])"
)
_FIND_CUDA = rb"(?i:find_package)\s*\(\s*CUDA\b"
_CMAKE_MINIMUM = re.compile(
    rb"(?i:cmake_minimum_required|cmake_policy)\s*\(\s*VERSION\s+\"?((?:2\.\d+|3\.[0-4])(?:\.\d+){0,2})(?![\d.])"
)
_READS_HEADER = re.compile(rb"(?i)file\s*\(\s*(?:READ|STRINGS)|\b(?:cat|grep|awk|sed)\s|\bopen\(")


@lru_cache(maxsize=1)
def _given_to_nvcc(source: Source) -> set[str]:
    return {name for user in statements_with(source, _NVCC) for name in variables_in(user.text)}


@lru_cache(maxsize=1)
def _reaches_nvcc(source: Source, statement: Statement) -> bool:
    if statement.variable == "CMAKE_CXX_FLAGS" and source.mentions(_FIND_CUDA):
        return not source.mentions(rb"(?i)CUDA_PROPAGATE_HOST_FLAGS\s+(?:off|false|0)")
    return bool(_NVCC.search(statement.text)) or statement.variable in _given_to_nvcc(source)


@scanner("make", "cmake", "shell", triggers=[_OLD_STANDARD])
def standard_flags(source: Source) -> Iterator[CxxStandard]:
    if runs_elsewhere(source):
        return
    for match in _OLD_STANDARD.finditer(source.code):
        statement = statement_at(source, match.start())
        if _reaches_nvcc(source, statement) and not is_prose(source, match.start()):
            yield CxxStandard(source.span(*match.span(1)), guard_at(source, match.start()))


@scanner("python", triggers=[_OLD_STANDARD])
def standard_in_setup(source: Source) -> Iterator[CxxStandard]:
    for_torch = b"cpp_extension" in source.code
    for match in limited(_OLD_STANDARD.finditer(source.code)):
        if not is_prose(source, match.start()):
            for_nvcc = bool(_NVCC.search(statement_at(source, match.start()).text))
            yield CxxStandard(
                source.span(*match.span(1)), guard_at(source, match.start()), for_torch, for_nvcc
            )


@scanner("python", triggers=[b"cpp_extension"])
def modules_of_builds(source: Source) -> Iterator[BuildModule]:
    for match in limited(re.finditer(rb"(?m)^[ \t]*(?:from|import) +[\w.]*?(\w+)\s", source.code)):
        yield BuildModule(source.span(*match.span(1)))


@scanner("cmake", triggers=[b"_STANDARD"])
def standard_properties(source: Source) -> Iterator[CxxStandard]:
    """CUDA sources take the C++ standard where they have none of their own."""
    inherits = b"CUDA_STANDARD" not in source.code and source.mentions(
        rb"(?i:project|enable_language)\s*\([^()]{0,999}?\bCUDA\b"
    )
    for_torch = b"TORCH_LIBRARIES" in source.code  # Lua's Torch is also found as `Torch`.
    for match in _CMAKE_STANDARD.finditer(source.code):
        if for_torch or ((match[1] == b"CUDA" or inherits) and not source.mentions(rb"cuda_std_(?:17|2\d)")):
            yield CxxStandard(source.span(*match.span(2)), guard_at(source, match.start(2)), for_torch)


@scanner("make", "shell", triggers=[b"-I"])
def toolkit_includes(source: Source) -> Iterator[ToolkitIncludeFlag]:
    if b"cccl" not in source.lowered and _HOST_COMPILES.search(source.code):
        for match in _TOOLKIT_INCLUDE.finditer(source.code):
            if b"samples" not in match[0] and not is_prose(source, match.start()):
                yield ToolkitIncludeFlag(source.span(*match.span()))


@scanner("cmake", "make", "shell", "python", triggers=[b"CUDNN_MAJOR"])
def cudnn_version_reads(source: Source) -> Iterator[CudnnVersionRead]:
    if b"cudnn_version.h" in source.code or b"CUDNN_MAJOR" not in source.code:
        return
    for match in re.finditer(rb"\bcudnn\.h\b", source.code):
        if _READS_HEADER.search(statement_at(source, match.start()).text):
            yield CudnnVersionRead(source.span(*match.span()), guard_at(source, match.start()))


@scanner("cmake", triggers=[b"VERSION"])
def cmake_minimums(source: Source) -> Iterator[OldCmake]:
    for match in _CMAKE_MINIMUM.finditer(source.code):
        yield OldCmake(source.span(*match.span(1)), guard_at(source, match.start()))
