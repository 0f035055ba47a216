"""Finds the conditions that guard a place in a source file."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Literal

from gpudoctor.facts.guards import AllOf, Guard, Not, Opaque, Truth
from gpudoctor.project import conditions
from gpudoctor.project.fallbacks import falls_back
from gpudoctor.project.source import Source, Unparsable
from gpudoctor.project.statements import statement_at

if TYPE_CHECKING:
    from tree_sitter import Node

MAX_NESTING = 200

Step = Literal["if", "elif", "else", "endif"]
Directive = tuple[int, Step, str]

_REST = rb"((?:[^\n\\]++|\\\r?\n|\\)*+)"
_CPP = re.compile(rb"#[ \t]*(ifdef|ifndef|if|elif|else|endif)\b" + _REST)
_MAKE = re.compile(rb"(?m)^[ \t\r]*(?:(else[ \t]+)?(ifeq|ifneq|ifdef|ifndef)|(else|endif))\b" + _REST)
_CMAKE = re.compile(
    rb"(?im)^[ \t\r]*(if|elseif|else|endif)[ \t]*\(((?:[^()]++|\((?:[^()]++|\([^()]*+\))*+\))*+)"
)
_STEPS: dict[bytes, Step] = {b"elif": "elif", b"elseif": "elif", b"else": "else", b"endif": "endif"}

_INLINE_TEST = re.compile(rb"\$\(if\s|\b(?:if|case)\s|\$<VERSION_")
_BRANCHING = ("if_statement", "elif_clause", "while_statement")
_CHAINS = {"shell": "list", "python": "boolean_operator"}
_EXITS = re.compile(rb"\b(?:return|raise|throw|continue|exit|abort|skip|skipTest|die)\b")
_DECLARES_OPTION = re.compile(rb"@[\w.]*(?:option|argument)\(")
_FALLS_BACK = re.compile(rb"""["'](?:cpu|cuda(?::0)?)["']|[dD]evice\(0\)""")
_ABOUT_GPUS = re.compile(rb"(?i)gpu|dev(?:ice)?_?count|devices|nvidia-smi")


def _cpp_directives(code: bytes) -> Iterator[Directive]:
    for match in _CPP.finditer(code):
        word, text = match[1], match[2].decode("latin-1").strip()
        if word == b"ifndef" and re.match(
            rb"\s*#\s*define\s+" + re.escape(match[2].strip()), code[match.end() : match.end() + 300]
        ):
            text = "1"  # An include guard.
        elif word.endswith(b"def"):
            text = f"!defined({text})" if word == b"ifndef" else f"defined({text})"
        yield match.end(), _STEPS.get(word, "if"), text


def _make_equality(arguments: str) -> str:
    """`($(A),1)` or `"$(A)" "1"` as `$(A) == 1`."""
    if status := re.fullmatch(r"\(\$\(shell (?:test|\[) (.*); *echo \$\$\?\), ?0\)", arguments):
        return f"({status[1]})"
    sides = re.split(r"""(?<=["'])\s+(?=["'])|,(?=[^,]*$)""", arguments.removeprefix("(").removesuffix(")"))
    if not re.search(r"\$", sides[0]):
        sides.reverse()
    # Remove operators that belong to an embedded shell command.
    return " == ".join(re.sub(r"[<>=&|]|\s-(?:a|o|[lg][te]|eq|ne)\s", " ", side) for side in sides[:2])


def _make_directives(code: bytes) -> Iterator[Directive]:
    for match in _MAKE.finditer(code):
        word, text = match[2] or match[3], match[4].decode("latin-1").strip()
        if word.endswith(b"eq"):
            text = _make_equality(text)
        step: Step = "elif" if match[1] else _STEPS.get(word, "if")
        yield match.end(), step, f"!{text}" if word.startswith(b"ifn") else text


def _cmake_directives(code: bytes) -> Iterator[Directive]:
    for match in _CMAKE.finditer(code):
        yield match.end(), _STEPS.get(match[1].lower(), "if"), match[2].decode("latin-1")


_DIRECTIVES = {"cpp": _cpp_directives, "make": _make_directives, "cmake": _cmake_directives}
# For each open block, the conditions of its branches so far; None is `else`.
Blocks = tuple[tuple[str | None, ...], ...]


class _Guards:
    def __init__(self, source: Source) -> None:
        self.source = source
        self._parsed: dict[str, Guard] = {}
        self._exits: dict[int, list[tuple[int, Guard]]] = {}

    @cached_property
    def _aliases(self) -> conditions.Aliases:
        return conditions.aliases_in(self.source.code)

    def _parse(self, text: str) -> Guard:
        if text not in self._parsed:
            self._parsed[text] = conditions.parse(text, self._aliases)
        return self._parsed[text]

    @cached_property
    def _blocks(self) -> tuple[list[int], list[Blocks]]:
        offsets: list[int] = [0]
        states: list[Blocks] = [()]
        for offset, step, text in _DIRECTIVES[self.source.language](self.source.code):
            blocks = states[-1]
            if step == "if":
                blocks = (*blocks, (text,))
            elif step == "endif":
                blocks = blocks[:-1]
            elif blocks:
                blocks = (*blocks[:-1], (*blocks[-1][-MAX_NESTING:], text if step == "elif" else None))
            if len(blocks) > MAX_NESTING:
                raise Unparsable(f"its conditions are nested more than {MAX_NESTING} deep")
            offsets.append(offset)
            states.append(blocks)
        return offsets, states

    def of_directives(self, offset: int) -> Iterator[Guard]:
        offsets, states = self._blocks
        for *earlier, last in states[bisect_right(offsets, offset) - 1]:
            yield from (Not(self._parse(text)) for text in earlier if text is not None)
            if last is not None:
                yield self._parse(last)

    def _text(self, node: "Node") -> bytes:
        return self.source.code[node.start_byte : node.end_byte]

    def _of(self, node: "Node") -> Guard:
        return self._parse(self._text(node).decode("latin-1"))

    @staticmethod
    def _condition(branch: "Node") -> "Node":
        return branch.child_by_field_name("condition") or branch.named_children[0]

    def _of_branch(self, parent: "Node", child: "Node") -> Iterator[Guard]:
        """The conditions that are true in `child` because of its position in `parent`."""
        if parent.type in _BRANCHING and child != self._condition(parent):
            if child.type in ("elif_clause", "else_clause"):
                earlier = [each for each in parent.children if each.type == "elif_clause"]
                for each in (parent, *(each for each in earlier if each.end_byte <= child.start_byte)):
                    yield Not(self._of(self._condition(each)))
            else:
                yield self._of(self._condition(parent))
        elif parent.type == "conditional_expression" and len(parts := parent.named_children) == 3:
            test = parts[1 if self.source.language == "python" else 0]
            if child != test:
                yield Not(self._of(test)) if child == parts[2] else self._of(test)
        elif parent.type == _CHAINS.get(self.source.language) and child != parent.children[0]:
            test, sign = parent.children[:2]
            yield Not(self._of(test)) if sign.type in ("||", "or") else self._of(test)
        elif parent.type == "case_item" and parent.parent:
            yield self._parse(f"{self._text(parent.parent.named_children[0]).decode('latin-1')} in cases")
        elif parent.type == "try_statement" and child == parent.child_by_field_name("body"):
            if _FALLS_BACK.search(self.source.code, child.end_byte, parent.end_byte):
                yield Opaque("gpus")
        elif parent.type == "decorated_definition":
            decorators = [self._text(each) for each in parent.children[:-1]]
            if any(_ABOUT_GPUS.search(each) and not _DECLARES_OPTION.match(each) for each in decorators):
                yield Opaque("gpus")

    def _exit(self, statement: "Node") -> Guard | None:
        """The condition that is true after a statement that exits when there are too few GPUs."""
        if statement.type == "assert_statement":
            test, negated = statement.named_children[0], False
        elif self.source.code.startswith(b"assert(", statement.start_byte) and (
            arguments := statement.named_child_count
            and statement.named_children[0].child_by_field_name("arguments")
        ):
            test, negated = arguments, False
        elif statement.type == "if_statement" and _EXITS.search(self._text(statement)):
            test, negated = self._condition(statement), True
        elif statement.type == "list" and _EXITS.search(self._text(statement.children[-1])):
            test, negated = statement.children[0], statement.children[1].type == "&&"
        else:
            return None
        guard = self._of(test)
        return None if "'gpus'" not in repr(guard) else Not(guard) if negated else guard

    def of_statements(self, offset: int) -> Iterator[Guard]:
        parent = self.source.tree
        target = parent.descendant_for_byte_range(offset, offset + 1)
        for _ in range(MAX_NESTING):
            if target is None or parent == target or not (child := parent.child_with_descendant(target)):
                return
            yield from self._of_branch(parent, child)
            if parent.id not in self._exits:
                exits = ((each.end_byte, self._exit(each)) for each in parent.named_children)
                self._exits[parent.id] = [(end, guard) for end, guard in exits if guard is not None]
            yield from (guard for end, guard in self._exits[parent.id] if end <= offset)
            parent = child
        raise Unparsable(f"its code is nested more than {MAX_NESTING} deep")


@lru_cache(maxsize=1)
def _guards(source: Source) -> _Guards:
    return _Guards(source)


def blocks_at(source: Source, offset: int) -> Blocks:
    """The conditional blocks that are open at a place."""
    offsets, states = _guards(source)._blocks
    return states[bisect_right(offsets, offset) - 1]


def _inline(source: Source, offset: int) -> Iterator[Guard]:
    """A test earlier in the same statement: a recipe's `if`, make's `$(if`, a generator expression."""
    start = max(statement_at(source, offset).start, offset - conditions.MAX_LENGTH)
    if test := _INLINE_TEST.search(source.code, start, offset):
        yield conditions.concern_of(source.code[test.start() : offset].decode("latin-1")) or Truth.YES


def guard_at(source: Source, offset: int, *, at_run_time: bool = False) -> Guard:
    """The guard at `offset`. C++ compiles both sides of an `if`, so that counts only `at_run_time`."""
    parts: list[Guard] = []
    if source.language in _DIRECTIVES:
        parts += _guards(source).of_directives(offset)
    if source.language in ("make", "cmake", "docker"):
        parts += _inline(source, offset)
    if source.language in ("python", "shell") or (at_run_time and source.language == "cpp"):
        parts += _guards(source).of_statements(offset)
    if at_run_time and source.language == "cpp" and falls_back(source, offset):
        parts.append(Opaque("gpus"))
    return AllOf(tuple(parts)) if parts else Truth.YES
