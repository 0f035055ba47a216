"""Toolkit and driver folders that are written out in build files and scripts."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Literal

from gpudoctor.facts.guards import Truth
from gpudoctor.facts.sites import CudaFolder, SwitchedOn
from gpudoctor.project.guards import guard_at
from gpudoctor.project.scanners import scanner
from gpudoctor.project.source import Source, limited
from gpudoctor.project.statements import Statement, is_prose, runs_elsewhere, statement_at

_START = rb"(?:(?<![\w./~)}:*-])|(?<=-[IL])|(?<=:-)|(?<=[\w)}]:)(?!//))"
_FOLDER = re.compile(
    _START + rb"(?:(?P<driver>/usr/lib(?:32|64)?/nvidia-(?:\d{3}|current)(?:-\w+)?)"
    rb"|(?P<toolkit>/usr/local/cuda|/opt/cuda|(?:/[\w.+-]+){1,8}?/cuda(?:[-_]?\d{1,2}(?:\.\d+){0,2}|/\d{1,2}(?:\.\d+){1,2})))"
    rb"(?![\w.*?$%{\[-])(?P<rest>(?:/[\w.+-]+)*+/?)"
)
# Statements that look for the folder, make it, or name it on another system.
_SEARCHES = re.compile(
    rb"(?i)wildcard|exists|is_?dir|is_?file|glob|\bfind_\w+|\bHINTS\b|\bPATHS\b|\bfor(?:each)?\b|\b(?:if|test|ls|which)\b"
    rb"|\[ |\b(?:ln|rm|mkdir|cp|mv|tar|sudo|docker|ssh|wget|curl|singularity|apptainer)\s"
    rb"|candidates|search|\bor\b"
)
_TESTED = re.compile(rb"""(?:wildcard|EXISTS|exists|isdir|-[def])[\s("']+(/usr/lib\d*/nvidia-[\w-]+)""")
_DEFAULT = re.compile(
    rb"""(?:\b(\w+)[ \t]*\?=[ \t]*|\$\{(\w+):?[-=]"?|(?:get|getenv|setdefault)\(\s*["'](\w+)["'],\s*["'])\Z"""
)
_SEARCH_PATH = re.compile(rb"(?:\b|_)(?<!CUDA_)(?<!CUDNN_)(?<!NVCC_)C?PATH\b|rpath")
_NAMES_TOOLKIT = re.compile(r"(?i)cuda|nvcc|toolkit")
_SWITCH = re.compile(
    rb"(?m)^[ \t\r]*(?:export[ \t]+)?([A-Z][A-Z0-9_]*)[ \t]*[:?]?=[ \t]*(?:1|ON|on|true|yes)[ \t\r]*$"
)


@lru_cache(maxsize=1)
def _purpose(statement: Statement) -> Literal["looks", "search", "toolkit", "flag"]:
    """What a statement does with its folders. It may hold thousands, so it is read once."""
    if _SEARCHES.search(statement.text):
        return "looks"
    if _SEARCH_PATH.search(statement.text):
        return "search"
    head = statement.variable or statement.text.decode("latin-1").partition("/")[0]
    return "toolkit" if _NAMES_TOOLKIT.search(head) else "flag"


def _role(statement: Statement, rest: bytes) -> Literal["toolkit", "flag", "search"]:
    if (purpose := _purpose(statement)) == "search":
        return "search"
    is_root = not rest.strip(b"/") and purpose == "toolkit"
    return "toolkit" if is_root or rest == b"/bin/nvcc" else "flag"


def _folders(source: Source) -> Iterator[CudaFolder]:
    cross_compiles = re.search(rb"(?i:set)\s*\(\s*CMAKE_SYSTEM_(?:NAME|PROCESSOR)", source.code)
    if runs_elsewhere(source) or cross_compiles:
        return
    tested = set(_TESTED.findall(source.code))
    # Only CMake's old FindCUDA module reads CUDA_TOOLKIT_ROOT_DIR.
    has_find_cuda = source.language != "cmake" or source.mentions(
        rb"(?i)package\s*\(\s*CUDA\b|\{CUDA_TOOLKIT"
    )
    for match in list(limited(_FOLDER.finditer(source.code))):
        statement = statement_at(source, match.start())
        if _purpose(statement) == "looks" or is_prose(source, match.start()):
            continue
        if match["driver"] in tested or (statement.variable == "CUDA_TOOLKIT_ROOT_DIR" and not has_find_cuda):
            continue
        default = _DEFAULT.search(source.code, max(statement.start, match.start() - 100), match.start())
        yield CudaFolder(
            at=source.span(*match.span()),
            guard=guard_at(source, match.start()),
            kind="driver" if match["driver"] else "toolkit",
            root=(match["driver"] or match["toolkit"]).decode(),
            rest=match["rest"].decode(),
            role=_role(statement, match["rest"]),
            default_of=next(filter(None, default.groups())).decode() if default else "",
        )


@scanner("make", "cmake", "shell", triggers=[b"/cuda", b"/nvidia-"])
def in_build_files(source: Source) -> Iterator[CudaFolder]:
    return _folders(source)


@scanner("python", triggers=[b"/cuda"])
def in_setup_scripts(source: Source) -> Iterator[CudaFolder]:
    """Elsewhere in Python, such a path is mostly the last guess of a search."""
    is_build_script = re.search(r"setup|build|install|compile", source.name)
    if is_build_script or source.mentions(rb"environ\[.(?:CUDA_|LD_L|PATH)"):
        for site in _folders(source):
            statement = statement_at(source, site.at.start)
            is_fallback = b"environ" in source.code and site.guard != Truth.YES
            if not is_fallback and not re.search(rb"return\b|default", statement.text):
                yield site


@scanner("make")
def switches(source: Source) -> Iterator[SwitchedOn]:
    if not source.name.endswith((".example", ".template")):
        for match in _SWITCH.finditer(source.code):
            if guard_at(source, match.start(1)) == Truth.YES:
                yield SwitchedOn(source.span(*match.span(1)), match[1].decode())
