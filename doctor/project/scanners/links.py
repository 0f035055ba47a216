"""The CUDA libraries that a build links, and where it has the linker look for them."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from gpudoctor.facts.project import Site, Span
from gpudoctor.facts.sites import LinkFlag, LinkFolders, OwnLibrary
from gpudoctor.facts.toolchain import WATCHED_LIBRARIES
from gpudoctor.project.guards import guard_at
from gpudoctor.project.scanners import scanner
from gpudoctor.project.scanners._retired_libraries import retirement
from gpudoctor.project.source import Source, limited
from gpudoctor.project.statements import (
    Statement,
    ancestors,
    is_prose,
    runs_elsewhere,
    statement_at,
    statements_with,
    variables_in,
)

_NAME = b"(" + b"|".join(re.escape(name.encode()) for name in WATCHED_LIBRARIES) + rb")(?![\w./:+$-])"
_FLAG = re.compile(rb"-l(?<![\w/.-]-l)" + _NAME)
_BARE = re.compile(rb"""(?<=[\s"'=])""" + _NAME)
_EXPANSION = re.compile(rb"\$\((?:addprefix -l ?,|foreach \w+, ?(?=\$\(\w+\), ?-l\$)) ?\$\((\w+)\)")
_CMAKE_LINKS = re.compile(rb"(?i)\s*(?:target_)?link_libraries\s*\(\s*\S+")
_OWN_LIBRARY = re.compile(rb"_(?<=(?i:add)_)(?i:library)\s*\(\s*" + _NAME)
_CMAKE_CUDA = rb"(?i:project|enable_language)\s*\([^()]{0,999}?\bCUDA\b|\.cu\b"
_OUTPUT = re.compile(rb"\s-o\b")
_NVCC_ALIAS = re.compile(rb"(?m)^[ \t]*(\w+)[ \t]*[:?]?=[^\n]*\bnvcc\b")
_NVCC = re.compile(rb"(?<![\w-])(?:nvcc|NVCC|CUDA_?CC|CUDACXX|CU_?CC)(?![\w-])(?![ \t]*[:?+]?=)")
_ABSOLUTE = re.compile(rb"(?:(?<![\w./~)}*-])|(?<=-[IL]))(?:/[\w.+-]+){2,20}+/?")
_QUOTED_FOLDER = re.compile(rb"""-[IL][ ]?["'](/[^"'\n$]{1,500})["']""")
_IN_TOOLKIT = re.compile(
    rb"(?i)\$[({]?\w{0,40}cuda\w{0,40}[)}]?/((?:targets/[\w-]+/)?lib(?:64)?(?:/stubs)?)\b(?!/[$\w])"
)
_COMPUTED = re.compile(
    rb"""-L[ "']*[$`{%]|addprefix -L|link_directories|library_dirs|LIBRARY_PATH|pkg-config|CUDAExtension"""
)
_OWN_FOLDER = re.compile(rb"(?i)\$[({]?\w{0,40}(?:cudnn|nccl)\w{0,40}")


class _Linkers(NamedTuple):
    by_variable: dict[str, bool]
    """For each variable that a link command expands, whether all such commands run nvcc."""
    is_nvcc: set[bool]
    """The answers for all link commands."""


@lru_cache(maxsize=1)
def _linkers(source: Source) -> _Linkers:
    aliases = {name.decode() for name in _NVCC_ALIAS.findall(source.code)}
    linkers = _Linkers({}, set())
    for command in statements_with(source, _OUTPUT):
        if not command.variable and not re.search(rb"\s-d?c\b", command.text):
            program = next(iter(command.text.split()), b"")
            is_nvcc = bool(_NVCC.search(command.text) or aliases & variables_in(program))
            linkers.is_nvcc.add(is_nvcc)
            for name in variables_in(command.text):
                linkers.by_variable[name] = is_nvcc and linkers.by_variable.get(name, True)
    return linkers


@lru_cache(maxsize=1)
def _nvcc_links(source: Source, statement: Statement) -> bool:
    """nvcc adds the toolkit's folders itself, and so does CMake for a target with CUDA sources."""
    if source.language == "cmake":
        return source.mentions(_CMAKE_CUDA)
    if not statement.variable:
        return _NVCC.search(statement.text) is not None
    by_variable, is_nvcc = _linkers(source)
    if statement.variable in by_variable:
        return by_variable[statement.variable]
    if is_nvcc:
        return True in is_nvcc
    return bool(re.search(r"(?i)nv|cu", statement.variable)) and source.mentions(_NVCC.pattern)


@lru_cache(maxsize=1)
def _expansions(source: Source) -> dict[str, int]:
    """Where each list of bare names first gets its `-l`."""
    return {each[1].decode(): each.start() for each in reversed(list(_EXPANSION.finditer(source.code)))}


def _before(source: Source, offset: int) -> Span:
    return source.span(offset, offset)


def _flags(source: Source) -> Iterator[LinkFlag]:
    for match in list(limited(_FLAG.finditer(source.code))):
        start, end = match.span()
        if is_prose(source, start):
            continue
        quote = source.code[start - 1 : start].decode("latin-1")
        slot: Span | None = _before(source, start)
        template = "-L%s "
        if quote in ('"', "'") and source.code[end : end + 1].decode("latin-1") == quote:
            if source.language == "python":  # It is one argument, so the folder must be another.
                in_list = any(node.type == "list" for node in ancestors(source, start))
                slot, template = slot if in_list else None, f"-L%s{quote}, {quote}"
            elif source.code[start - 2 : start - 1] != b"=" and source.language != "cmake":
                slot = _before(source, start - 1)
        by_nvcc = _nvcc_links(source, statement_at(source, start))
        at, name = source.span(start, end), match[1].decode()
        retired = retirement(source, name, start, end, "-ldl")
        yield LinkFlag(at, guard_at(source, start), name, by_nvcc, slot, template, retired=retired)


def _python_slot(source: Source, offset: int) -> tuple[Span | None, str] | None:
    """Where a folder goes for a name in `libraries=[...]`."""
    keyword = next((node for node in ancestors(source, offset) if node.type == "keyword_argument"), None)
    if not keyword or not keyword.parent or not source.code.startswith(b"libraries", keyword.start_byte):
        return None
    for other in keyword.parent.named_children:
        if source.code.startswith(b"library_dirs", other.start_byte):
            opening = re.compile(rb"library_dirs\s*=\s*\[").match(source.code, other.start_byte)
            return _before(source, opening.end()) if opening else None, '"%s", '
    return _before(source, keyword.start_byte), 'library_dirs=["%s"], '


def _bare_slot(source: Source, offset: int) -> tuple[Span | None, str] | None:
    """None if the word at `offset` is not a library to link."""
    statement = statement_at(source, offset)
    if source.language == "python":
        return _python_slot(source, offset)
    if source.language == "cmake":
        head = _CMAKE_LINKS.match(statement.text)
        if not head or offset <= statement.start + head.end():
            return None
        is_quoted = source.code[offset - 1 : offset] == b'"'
        return _before(source, offset - 1 if is_quoted else offset), "-L%s "
    expansion = _expansions(source).get(statement.variable)
    return None if expansion is None else (_before(source, expansion), "-L%s ")


def _bare_names(source: Source) -> Iterator[LinkFlag]:
    is_near = b"-l" in source.code or b"libraries" in source.lowered
    if not (is_near and source.mentions(rb"-l ?,|-l\$|(?i:link_libraries)|\blibraries ?=")):
        return
    for match in list(limited(_BARE.finditer(source.code))):
        if place := _bare_slot(source, match.start()):
            by_nvcc = _nvcc_links(source, statement_at(source, match.start()))
            at, name = source.span(*match.span()), match[1].decode()
            retired = retirement(source, name, *match.span(), "dl")
            yield LinkFlag(at, guard_at(source, at.start), name, by_nvcc, *place, retired=retired)


def _folders(source: Source) -> Iterator[LinkFolders]:
    code = source.code
    written = [*_ABSOLUTE.findall(code), *_QUOTED_FOLDER.findall(code)] if b"/" in code else []
    absolute = tuple(dict.fromkeys(path.decode(errors="surrogateescape") for path in written))
    parts = _IN_TOOLKIT.findall(code) if b"/lib" in source.lowered else []
    in_toolkit = tuple(dict.fromkeys(part.decode() for part in parts))
    # Not counting the ways of naming the stubs that are looked up on disk.
    stubs = b"stubs" in code and b"stubs" in _IN_TOOLKIT.sub(b"", _ABSOLUTE.sub(b"", code))
    computed = _COMPUTED.search(code)
    if absolute or in_toolkit or computed or stubs:
        own = _OWN_FOLDER.search(code)
        is_folder = own and re.search(rb"(?i)dir|path|root|home|lib", own[0])
        at = source.span(*own.span()) if own and is_folder else _before(source, 0)
        yield LinkFolders(at, absolute, in_toolkit, bool(computed), stubs)


def _links(source: Source) -> Iterator[Site]:
    if not runs_elsewhere(source):
        yield from _flags(source)
        yield from _bare_names(source)
        yield from _folders(source)
        yield from (OwnLibrary(source.span(*match.span(1))) for match in _OWN_LIBRARY.finditer(source.code))


@scanner("make", "cmake", triggers=[b"cu", b"nv", b"nccl", b"-L", b"link_directories", b"LIBRARY_"])
def in_build_files(source: Source) -> Iterator[Site]:
    return _links(source)


@scanner("shell", triggers=[re.compile(rb"-l(?:cu|nv|nccl)")])
def in_shell_scripts(source: Source) -> Iterator[Site]:
    return _links(source)


@scanner("python", triggers=[b"Extension("])
def in_setup_scripts(source: Source) -> Iterator[Site]:
    return _links(source)
