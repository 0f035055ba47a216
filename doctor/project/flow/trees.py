"""Helpers for tree-sitter nodes, for both languages."""

from collections.abc import Callable

from tree_sitter import Node as Tree

from gpudoctor.project.flow.syntax import Node


def text(tree: Tree | None) -> str:
    return (tree.text or b"").decode(errors="surrogateescape") if tree else ""


def parts(tree: Tree | None) -> list[Tree]:
    """The named children, without comments and line continuations."""
    return [child for child in tree.named_children if not child.is_extra] if tree else []


def extent(tree: Tree) -> tuple[int, int]:
    return tree.start_byte, tree.end_byte


def for_types(types: str, handler: Callable[[Tree], Node]) -> dict[str, Callable[[Tree], Node]]:
    return dict.fromkeys(types.split(), handler)


def number(spelling: str) -> int | float | None:
    """The value of a numeric literal, with any suffix of C++ or of Python 2."""
    digits = spelling.replace("'", "").rstrip("uUlL")
    try:
        return int(digits, 0)
    except ValueError:
        try:
            return float(digits.rstrip("fF"))
        except ValueError:
            return None
