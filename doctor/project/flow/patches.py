"""Edits that add statements in a file's own style."""

import re

from gpudoctor.core.findings import Edit
from gpudoctor.project.comments import BOM
from gpudoctor.project.flow import syntax as s
from gpudoctor.project.source import Source

_DEFAULT_INDENT = b"    "
_NEXT_LINE = re.compile(rb"[ \t]*(?://[^\r\n]*)?(?=\r?\n(?:[ \t]*\r?\n|#[^\n]*\n)*([ \t]*))")
_HOLD_STATEMENTS = {"module", "block", "compound_statement", "preproc_if", "preproc_ifdef", "preproc_else"}
_DECLARATIONS = {"future_import_statement", "comment"}


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def newline(source: Source) -> bytes:
    return b"\r\n" if source.content.partition(b"\n")[0].endswith(b"\r") else b"\n"


def indentation(source: Source, offset: int) -> bytes | None:
    """What precedes `offset` on its line; None unless that is all blank."""
    before = source.content[source.line_start(offset) : offset].removeprefix(BOM)
    return None if before.strip() else before


def before(source: Source, offset: int, statements: list[str]) -> Edit:
    """Puts statements ahead of the one at `offset`."""
    indent = indentation(source, offset)
    same_line = b" " if source.language == "cpp" else b"; "
    separator = same_line if indent is None else newline(source) + indent
    return source.edit(offset, offset, b"".join(encoded(each) + separator for each in statements))


def first_in(source: Source, function: s.Function, statements: list[str]) -> tuple[Edit, ...]:
    """Inserts statements at the start of a function, if possible."""
    if function.opening is None:
        if source.language != "python" or not isinstance(function.body, s.Exit):
            return ()
        body = function.body
        calls = b"".join(encoded(each) + b", " for each in statements)
        original = source.content[body.start : body.end]
        return (source.edit(body.start, body.end, b"(" + calls + original + b")[-1]"),)
    if source.language == "python":
        return (before(source, function.opening, statements),)
    rest = _NEXT_LINE.match(source.content, function.opening)
    separator = newline(source) + (rest[1] or _DEFAULT_INDENT) if rest else b" "
    offset = rest.end() if rest else function.opening
    return (source.edit(offset, offset, b"".join(separator + encoded(each) for each in statements)),)


def statement_around(source: Source, node: s.Node, outermost: bool = False) -> tuple[int, int]:
    """The extent of the Python or C++ statement that holds `node`, or of the file's top-level one."""
    tree = source.tree.descendant_for_byte_range(node.start, node.end) or source.tree
    holders = {"module", "translation_unit"} if outermost else _HOLD_STATEMENTS
    while tree.parent and tree.parent.type not in holders:
        tree = tree.parent
    return tree.start_byte, tree.end_byte


def python_top(source: Source) -> int:
    """Where the first statement after the docstring and `__future__` imports begins."""
    for statement in source.tree.named_children:
        is_docstring = (
            statement.type == "expression_statement" and statement.named_children[0].type == "string"
        )
        if statement.type not in _DECLARATIONS and not is_docstring:
            return statement.start_byte
    return len(source.content)


def removed(source: Source, start: int, end: int) -> Edit:
    """Takes a Python statement out, with its line; leaves `pass` where a statement must stay."""
    tree = source.tree.descendant_for_byte_range(start, end)
    while tree and tree.type not in ("module", "block"):
        tree = tree.parent
    is_alone = tree is None or sum(not child.is_extra for child in tree.named_children) == 1
    rest = re.compile(rb"[ \t]*(?:#[^\n]*|\r?)(?:\n|\Z)").match(source.content, end)
    if is_alone or rest is None or indentation(source, start) is None:
        return source.edit(start, end, b"pass")
    return source.edit(source.line_start(start), rest.end(), b"")
