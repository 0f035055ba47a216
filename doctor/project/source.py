"""One source file as bytes. Expensive properties are computed on first use."""

import ast
import hashlib
import importlib
import re
import time
import warnings
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from itertools import islice
from typing import TYPE_CHECKING, TypeVar

from gpudoctor.core.findings import Edit
from gpudoctor.facts.project import Span
from gpudoctor.project.comments import BOM, without_comments
from gpudoctor.project.languages import Language

if TYPE_CHECKING:
    from tree_sitter import Node, Parser

MAX_PLACES = 2000
# A syntax tree takes hundreds of bytes for each, and tree-sitter crashes when memory runs out.
MAX_TOKENS = 500_000
MAX_SHELL_SECONDS = 1
_SHELL_CHUNK = 1024
_LINES_COUNTED = 20

Place = TypeVar("Place")

_GRAMMARS = {"python": "python", "cpp": "cpp", "shell": "bash", "yaml": "yaml", "json": "yaml"}
# Macros and shell dialects cause parse errors in valid files, so errors count only in these languages.
_MUST_PARSE = ("python", "yaml", "json")
_TOKEN = re.compile(rb"\w+|[^ \t\r]")
# YAML's grammar crashes at about 250 nested blocks, and a step of indentation opens at most two.
_DEEP_YAML = re.compile(rb"(?m)^(?:[-?:]? ){120,}+[^\s#]|^(?:[-?:] +){120}")
_ASCII = bytes(range(128)) + b"_" * 128


class Unparsable(Exception):
    """A scanner cannot make sense of a file, which is then skipped with this reason."""


class TooLarge(Unparsable):
    """The parser could crash on it, so it has no syntax tree at all."""


def limited(places: Iterable[Place]) -> Iterator[Place]:
    """A file with more places of one kind than anyone writes by hand is generated, and is skipped."""
    for count, place in enumerate(places):
        if count == MAX_PLACES:
            raise Unparsable(f"it has more than {MAX_PLACES} places of one kind")
        yield place


@cache
def _parser(grammar: str) -> "Parser":
    import tree_sitter

    module = importlib.import_module(f"tree_sitter_{grammar}")
    return tree_sitter.Parser(tree_sitter.Language(module.language()))


def _shell_tree(text: bytes) -> "Node":
    """The bash grammar can take minutes on text that is not a script, so parsing has a deadline."""
    deadline = time.thread_time() + MAX_SHELL_SECONDS

    def read(offset: int, _point: object) -> bytes:
        return text[offset : offset + _SHELL_CHUNK] if time.thread_time() < deadline else b""

    root = _parser("bash").parse(read).root_node
    if time.thread_time() >= deadline:
        raise Unparsable(f"it takes more than {MAX_SHELL_SECONDS} s to parse")
    return root


def _is_python_3(content: bytes) -> bool:
    """tree-sitter rejects a few valid constructs, so Python's own parser decides."""
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(content)
    except (SyntaxError, ValueError, MemoryError):
        return False
    return True


class Source:
    encoding = "utf-8"

    def __init__(self, path: str, language: Language, content: bytes) -> None:
        self.path, self.language, self.content = path, language, content
        self._searches: dict[bytes, bool] = {}
        self._lines_asked = 0

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @cached_property
    def code(self) -> bytes:
        """The content with comments and docstrings blanked out, at the same offsets."""
        return without_comments(self.content, self.language)

    def mentions(self, pattern: bytes) -> bool:
        """Whether a regular expression matches anywhere in the code. The answer is kept."""
        if pattern not in self._searches:
            self._searches[pattern] = re.search(pattern, self.code) is not None
        return self._searches[pattern]

    @cached_property
    def lowered(self) -> bytes:
        return self.content.lower()

    @cached_property
    def sha256(self) -> str:
        return hashlib.sha256(self.content).hexdigest()

    @cached_property
    def _is_too_long(self) -> bool:
        beyond = islice(_TOKEN.finditer(self.content), MAX_TOKENS, None)
        return len(self.content) > MAX_TOKENS and next(beyond, None) is not None

    def refuse_if_too_long(self) -> None:
        if self._is_too_long:
            raise TooLarge(f"it has more than {MAX_TOKENS:,} words and signs to parse")

    @cached_property
    def _root(self) -> "Node":
        self.refuse_if_too_long()
        grammar, text = _GRAMMARS[self.language], self.content
        if grammar == "cpp" and self.name.endswith((".cu", ".cuh")):
            grammar = "cuda"
        if grammar == "yaml":  # It takes only UTF-8, where a comment may be in any encoding.
            if _DEEP_YAML.search(text) and not text.lstrip().startswith((b"{", b"[")):
                raise TooLarge("it is nested too deeply")
            start = len(BOM) if text.startswith(BOM) else 0
            text = text[:start] + text[start:].translate(_ASCII)
        return _shell_tree(text) if grammar == "bash" else _parser(grammar).parse(text).root_node

    @cached_property
    def _is_valid(self) -> bool:
        if not self._root.has_error or self.language not in _MUST_PARSE:
            return True
        return self.language == "python" and _is_python_3(self.content)

    @property
    def tree(self) -> "Node":
        """The root of the syntax tree: of Python 2 or 3, C++, CUDA, shell, or YAML (JSON too)."""
        if not self._is_valid:
            raise Unparsable("it has a syntax error")
        return self._root

    @property
    def error_line(self) -> int:
        """Where the first syntax error begins."""
        node = self._root
        while not node.is_error and (inner := next((each for each in node.children if each.has_error), None)):
            node = inner
        return self.line_of(node.start_byte)

    @cached_property
    def _line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer(b"\n", self.content))]

    def line_of(self, offset: int) -> int:
        """Most files are asked for a line or two, which is less work to count than to index."""
        self._lines_asked += 1
        if self._lines_asked <= _LINES_COUNTED:
            return self.content.count(b"\n", 0, offset) + 1
        return bisect_right(self._line_starts, offset)

    def line_start(self, offset: int) -> int:
        return self._line_starts[self.line_of(offset) - 1]

    def span(self, start: int, end: int) -> Span:
        return Span(self.path, self.sha256, start, end, self.line_of(start), self.content[start:end])

    def edit(self, start: int, end: int, replacement: bytes) -> Edit:
        return Edit(self.path, self.sha256, start, end, replacement)
