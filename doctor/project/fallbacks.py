"""Detects C++ calls whose failure the program checks for and recovers from."""

import re
from typing import TYPE_CHECKING

from gpudoctor.project.source import Source
from gpudoctor.project.statements import ancestors

if TYPE_CHECKING:
    from tree_sitter import Node

_KEEPS_RESULT = re.compile(rb"[\w:\s]*?\b(\w++)\s*=\s*[\w:]+\(")
_SUCCEEDED = re.compile(rb"==\s*(?:cudaSuccess|CUDA_SUCCESS)|(?:cudaSuccess|CUDA_SUCCESS)\s*==")
_RECOVERS = re.compile(
    rb"[sS]et_?[dD]evice\s*\(|cuDeviceGet\s*\(|(?i:cpu|fall\w* ?back|(?:dev|gpu)\w*\s*=(?!=))"
)
_GIVES_UP = re.compile(rb"\b(?:return|throw|exit|abort|goto|FATAL)\b")
_STRING = re.compile(rb'"(?:[^"\\\n]++|\\.)*+"')
_MAX_HEAD = 200


def _text(source: Source, node: "Node | None") -> bytes:
    return _STRING.sub(b"", source.code[node.start_byte : node.end_byte]) if node else b""


def _test_of_result(source: Source, offset: int) -> "Node | None":
    """The `if` that holds the call in its condition, or that comes next and tests what the call gave."""
    for node in ancestors(source, offset):
        if node.type == "condition_clause":
            return node.parent
        if node.type in ("declaration", "expression_statement"):
            kept = _KEEPS_RESULT.match(source.code, node.start_byte, node.start_byte + _MAX_HEAD)
            following = node.next_named_sibling
            while following and following.type == "comment":
                following = following.next_named_sibling
            condition = _text(source, following.child_by_field_name("condition") if following else None)
            results = [b"cudaGetLastError", kept[1]] if kept else [b"cudaGetLastError"]
            return following if any(word in results for word in re.findall(rb"\w+", condition)) else None
    return None


def falls_back(source: Source, offset: int) -> bool:
    test = _test_of_result(source, offset)
    if not test or test.type != "if_statement":
        return False
    condition, then, otherwise = (
        _text(source, test.child_by_field_name(part)) for part in ("condition", "consequence", "alternative")
    )
    if _SUCCEEDED.search(condition):
        return bool(_RECOVERS.search(otherwise)) or not _GIVES_UP.search(otherwise)
    return _RECOVERS.search(then) is not None
