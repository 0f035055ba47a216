"""The CUDA libraries that a CMake build links through FindCUDA or FindCUDAToolkit."""

import re
from collections.abc import Iterator

from gpudoctor.facts.project import Site
from gpudoctor.facts.sites import FindsCuda, LinkFlag, OwnLibrary
from gpudoctor.facts.toolchain import WATCHED_LIBRARIES
from gpudoctor.project.guards import guard_at
from gpudoctor.project.scanners import scanner
from gpudoctor.project.scanners._retired_libraries import retirement
from gpudoctor.project.source import Source, limited
from gpudoctor.project.statements import runs_elsewhere, statement_at, statements_with, variables_in

# Both modules refuse a toolkit without the runtime, and neither knows cuDNN or NCCL.
_NOT_LOOKED_UP = ("cudart", "cudart_static", "cudnn", "nccl")
_MODULE_NAMES = {"cuda": "cuda_driver", "nvidia-ml": "nvml"}
_LIBRARIES = {
    spelling % _MODULE_NAMES.get(name, name): name
    for name in WATCHED_LIBRARIES
    if name not in _NOT_LOOKED_UP
    for spelling in ("CUDA_%s_LIBRARY", "CUDA::%s")
} | {"CUDA_CUBLAS_LIBRARIES": "cublas", "CUDA_CUFFT_LIBRARIES": "cufft", "CUDA_CUDA_LIBRARY": "cuda"}
_NAME = rb"CUDA(?:::\w+|_\w+_LIBRAR(?:Y|IES))\b"
_USE = re.compile(rb"\$\{(%s)\}|(CUDA::\w+)|(?i:cuda_add_(cublas|cufft)_to_target)(?=\s*\()" % _NAME)
_OWN = re.compile(rb"(?i:set|find_library|add_library)\s*\(\s*(%s)" % _NAME)
_LINKS = re.compile(rb"(?i)link_libraries\s*\(")
_TESTS = re.compile(rb"(?i)\b(?:else)?if\s*\(|TARGET_(?:NAME_IF_)?EXISTS")
_FINDS = re.compile(rb"(?i:find_package|include)\s*\(\s*(?:Find)?CUDA(Toolkit)?\b")


@scanner("cmake", triggers=[b"cuda"], ignore_case=True)
def module_libraries(source: Source) -> Iterator[Site]:
    if runs_elsewhere(source):
        return
    yield from (FindsCuda(source.span(*each.span()), bool(each[1])) for each in _FINDS.finditer(source.code))
    if source.name == "FindCUDA.cmake":  # A copy of the module: its macros run only if they are called.
        return
    yield from (OwnLibrary(source.span(*each.span(1))) for each in _OWN.finditer(source.code))
    if not (uses := list(limited(_USE.finditer(source.code)))):
        return
    tested = {name for each in statements_with(source, _TESTS) for name in re.findall(_NAME, each.text)}
    links = set(statements_with(source, _LINKS))
    linked = {name for each in links for name in variables_in(each.text)}
    for use in uses:
        written, statement = use[1] or use[2], statement_at(source, use.start())
        name = _LIBRARIES.get(written.decode()) if written else use[3].decode().lower()
        if name and written not in tested and (use[3] or statement in links or statement.variable in linked):
            at = source.span(*use.span(1 if use[1] else 0))
            retired = retirement(source, name, *use.span(), "${CMAKE_DL_LIBS}")
            yield LinkFlag(at, guard_at(source, at.start), name, False, None, by_cmake=True, retired=retired)
