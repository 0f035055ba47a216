"""What a build file does with variables that may hold a compiler."""

import re
from typing import NamedTuple

from gpudoctor.project.source import Source
from gpudoctor.project.statements import variables_in

CCBIN = rb"""(?:-ccbin|-compiler-bindir)(?:["']\s*,\s*|[= \t;]+)[f\\]?["']?"""
LAUNCHER = rb"(?:s?ccache |distcc )?"
COMMAND = rb"(?:^[ \t\r]*|&&\s*|;\s*|\b(?:then|do|COMMAND|shell)\s+)[@+-]?" + LAUNCHER + rb'"?'
# Variables that a tool reads by itself, once they reach it.
FOR_NVCC = ("CUDAHOSTCXX", "NVCC_CCBIN", "CUDA_HOST_COMPILER", "CMAKE_CUDA_HOST_COMPILER")
STANDARD = ("CC", "CXX", "CMAKE_C_COMPILER", "CMAKE_CXX_COMPILER", *FOR_NVCC)
_EXPANDS = rb"\$[({]?(\w++)[)}]?+(?![/\w])"
_RUN = re.compile(rb"(?m)" + COMMAND.replace(rb"^[ \t\r]*", rb"(?<!\\\n)(?<!\\\r\n)^[ \t\r]*") + _EXPANDS)
_GIVEN_TO_NVCC = re.compile(CCBIN + _EXPANDS)
_COPIED = re.compile(
    rb"""(?:(?i:set)\s*\(\s*(\w+)\s+|(?:-D|\b)(\w++)[ \t]*+[:?]*+=[ \t]*+)"?""" + LAUNCHER + _EXPANDS
)
_EXPORTED = re.compile(rb"\bexport[ \t]+((?:\w+[ \t]*)++)")
_PYTHON_COPIED = re.compile(rb"""environ\[["'](\w+)["']\]\s*=\s*(\w+)""")
_PYTHON_GIVEN = re.compile(
    rb"""(?:-ccbin|-compiler-bindir)[= ]?(?:\{|(?:%s|\{\})?["']\s*(?:[,+%]|\.format\()\s*)(\w+)"""
)
_SHARES = rb"(?m)^[ \t\r]*(?:-?include|source|\.)[ \t]|(?i:include|add_subdirectory)\s*\(|\$[({]MAKE"
_OBJECT = re.compile(rb"(?<![\w-])([\w-]*+)\.o\b")
_OWN_RULE = rb"(?m)^[^\t\n=:][^\n=:]*+:(?>[^\n=]*?\.c(?:c|pp|xx)?\b)[^\n]*+\n\t"


class CompilerVariables(NamedTuple):
    run: frozenset[str]
    for_nvcc: frozenset[str]
    expanded: frozenset[str]
    copies: tuple[tuple[str, str], ...]
    """Each variable that gets its value from another, and that other."""
    shares: bool = False
    """True if the file reads other build files, or hands its variables to them."""
    implicit: frozenset[str] = frozenset()
    """The stems of the objects that it leaves to make's built-in rules; an empty one if it computes them."""


def _names(found: list[bytes]) -> frozenset[str]:
    return frozenset(name.decode() for name in found)


def variables_of(source: Source) -> CompilerVariables:
    code = source.code
    if source.language == "python":
        copies = tuple((new.decode(), old.decode()) for new, old in _PYTHON_COPIED.findall(code))
        passed, given = frozenset(new for new, _ in copies), _names(_PYTHON_GIVEN.findall(code))
        return CompilerVariables(passed.intersection(STANDARD), given, frozenset(), copies)
    copies = tuple(((new or other).decode(), old.decode()) for new, other, old in _COPIED.findall(code))
    passed = _names(b" ".join(_EXPORTED.findall(code)).split())
    if source.language != "make":
        passed |= {new for new, _ in copies}
    has_rules = source.language != "make" or source.mentions(_OWN_RULE)
    return CompilerVariables(
        run=_names(_RUN.findall(code)) | passed.intersection(STANDARD),
        for_nvcc=_names(_GIVEN_TO_NVCC.findall(code)) | passed.intersection(FOR_NVCC),
        expanded=frozenset(variables_in(code)),
        copies=copies,
        shares=source.mentions(_SHARES),
        implicit=_names([] if has_rules else _OBJECT.findall(code)),
    )
