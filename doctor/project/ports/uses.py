"""Finds the places in one file that rewrites match."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from gpudoctor.data.rewrites import HOLE, Rewrite
from gpudoctor.project.c_files import INCLUDE, CFiles
from gpudoctor.project.guards import Blocks, blocks_at
from gpudoctor.project.ports.edits import Change, changes, include_changes
from gpudoctor.project.ports.names import Declarations, is_definition
from gpudoctor.project.ports.patterns import MAX_LENGTH, Match, Range, match_at, parse, without_strings
from gpudoctor.project.source import Source, limited

_QUALIFIED = re.compile(rb"(?:\.|->|\w::|>::|##)\s*\Z")
_HAS_INCLUDE = re.compile(rb'__has_include\s*\(\s*[<"]([^<>"]+)')
_CALL = re.compile(rb"\s*\(")
_IN_LOOP_HEAD = re.compile(rb"\b(?:for|while)\s*\([^{}]*\)[\s\w(]*\Z")


class Use(NamedTuple):
    row: Rewrite
    name: Range
    changes: list[Change]
    defines: bool = False
    """True if the row is about a definition of the project's own."""


class Index:
    """Rows by the name that their pattern begins with."""

    def __init__(self, rows: Sequence[Rewrite]) -> None:
        self.headers = {row.header: row for row in reversed(rows) if row.header}
        self.rows: dict[bytes, list[Rewrite]] = {}
        groups: dict[bytes, dict[bytes, bytes]] = {}
        for row in rows:
            if not row.header:
                pattern = parse(row.match)
                self.rows.setdefault(pattern.lead, []).append(row)
                is_prefix = pattern.parts[0].kind == "prefix"
                groups.setdefault(pattern.lead[:2], {})[pattern.lead] = b"" if is_prefix else rb"(?!\w)"
        self.searches = [_search(names) for names in groups.values()]
        names = b"|".join(re.escape(name.encode()) for name in self.headers)
        self.includes = re.compile(rb'include[ \t]*[<"](?:%s)[>"]' % names)

    def may_match(self, content: bytes) -> bool:
        return any(search.search(content) for search in (*self.searches, self.includes))


def _search(names: dict[bytes, bytes]) -> re.Pattern[bytes]:
    """A pattern that begins with a literal is found many times as fast."""
    start = os.path.commonprefix(list(names))  # noqa: RUF071  (These are not paths.)
    rests = (name[len(start) :] + end for name, end in sorted(names.items(), reverse=True))
    return re.compile(rb"%s(?<!\w%s)(?:%s)" % (start, start, b"|".join(rests)))


class FileUses:
    """`uses` are in the order of the file. `defined` are the names that it supplies itself."""

    def __init__(self, source: Source, index: Index, files: CFiles) -> None:
        self.source, self._index, self._files = source, index, files
        self._code = without_strings(source.code)
        self._declarations = Declarations(self._code)
        self._removed: list[Range] = []
        self._end_of_advised = 0
        self.defined: set[str] = set()
        found = sorted(
            (each for search in index.searches for each in search.finditer(source.code)), key=self._turn
        )
        uses = (use for each in found if (use := self._use(each)))
        self.uses = sorted([*limited(uses), *limited(self._headers())], key=lambda use: use.name)

    def _rows(self, name: bytes) -> list[Rewrite]:
        """A name's own rows, and then those for names that begin as it does."""
        starts = (lead for lead in self._index.rows if lead != name and name.startswith(lead))
        general = [row for lead in starts for row in self._index.rows[lead] if parse(row.match).parts[0].hole]
        return [*self._index.rows[name], *general]

    def _turn(self, found: re.Match[bytes]) -> tuple[bool, int]:
        """Whether a variable is unused is known only after the other rewrites."""
        return any(row.if_unused for row in self._index.rows[found[0]]), found.start()

    def _headers(self) -> Iterator[Use]:
        source = self.source
        if not self._index.includes.search(source.code):
            return
        present: set[tuple[str, Blocks]] = set()
        tested = set(_HAS_INCLUDE.findall(source.code))
        for found in INCLUDE.finditer(source.code):
            name = found[1].decode(errors="replace")
            row = self._index.headers.get(name)
            blocks = blocks_at(source, found.start())
            if row and found[1] not in tested and not self._files.resolve(source.path, name):
                is_repeated = (row.replace, blocks) in present
                yield Use(row, found.span(1), include_changes(source, row, found, is_repeated))
            present.add((row.replace or name if row else name, blocks))

    def _is_removed(self, offset: int) -> bool:
        return any(start <= offset < end for start, end in self._removed)

    def _use(self, found: re.Match[bytes]) -> Use | None:
        start, end = found.span()
        in_string = not self._code.startswith(found[0], start)
        code = self.source.code if in_string else self._code
        is_qualified = bool(_QUALIFIED.search(code, max(start - 20, 0), start))
        defines = not (is_qualified or in_string) and is_definition(code, start, end)
        for row in self._rows(found[0]):
            pattern = parse(row.match)
            fits = (in_string, is_qualified) == (row.in_strings, pattern.link in (b".", b"->"))
            if not fits or (defines and not row.match.endswith(("{", "}"))):
                continue
            if (match := match_at(pattern, code, start)) and self._holds(row, match):
                if self._is_removed(start) or (row.replace is None and start < self._end_of_advised):
                    return None
                if row.replace is None and _CALL.match(code, end):
                    self._end_of_advised = self._code.find(
                        b";", end, end + MAX_LENGTH
                    )  # Its arguments go with it.
                new = changes(self.source, row, match, (start, end))
                self._removed += [(each.start, each.end) for each in new]
                return Use(row, (start, end), new, defines)
        if defines:
            self.defined.add(found[0].decode())
        return None

    @cached_property
    def _in_headers(self) -> list[Declarations]:
        paths = list(self._files.closure([self.source.path]))[1:]
        return [Declarations(without_strings(self._files.read(path).code)) for path in paths]

    def _described(self, hole: Range) -> bytes:
        """What `when` and `unless` test: a hole's text, and on a second line its variable's declaration."""
        text = self._code[slice(*hole)]
        declared = self._declarations.of(text, hole[1])
        if not declared and text:
            declared = next(filter(None, (each.of(text) for each in self._in_headers)), b"")
        return b" ".join(text.split()) + (b"\n" + declared if declared else b"")

    def _bind_earlier(self, row: Rewrite, match: Match) -> bool:
        """Adds the holes of `after`: the last such call before, in a block that is still open."""
        code = self._code

        def known(hole: re.Match[str]) -> str:
            span = match.holes.get(hole[1])
            return code[slice(*span)].decode("latin-1") if span else hole[0]

        pattern = parse(HOLE.sub(known, row.after))
        start = code.rfind(pattern.lead, 0, match.start)
        earlier = match_at(pattern, code, start) if start >= 0 else None
        if not earlier or _IN_LOOP_HEAD.search(code, max(start - 200, 0), start):
            return False
        between, depth = code[earlier.end : match.start], 0
        for brace in re.findall(rb"[{}]", between):
            if (depth := depth + (1 if brace == b"{" else -1)) < 0:
                return False
        for span in earlier.holes.values():
            word = re.escape(code[slice(*span)])
            if re.search(
                rb"(?:&|\+\+|--)\s*%s\b|\b%s\s*(?:[-+*/%%|&^]?=(?!=)|\+\+|--|:)" % (word, word), between
            ):
                return False
        match.holes.update(earlier.holes)
        return True

    def _is_unused(self, match: Match, hole: str) -> bool:
        name = self._code[slice(*match.holes[hole])]
        others = (each.start() for each in re.finditer(rb"\b%s\b" % re.escape(name), self._code))
        return (
            name.isascii()
            and name.decode().isidentifier()
            and all(match.start <= at < match.end or self._is_removed(at) for at in others)
        )

    def _holds(self, row: Rewrite, match: Match) -> bool:
        def tests(patterns: dict[str, str]) -> Iterator[object]:
            for hole, pattern in patterns.items():
                yield re.search(pattern.encode(), self._described(match.holes[hole]))

        file = os.fsencode(self.source.path) + b"\n"
        return (
            (
                not row.if_file
                or bool(re.search(row.if_file.encode(), file) or self.source.mentions(row.if_file.encode()))
            )
            and (not row.after or self._bind_earlier(row, match))
            and all(tests(row.when))
            and not any(tests(row.unless))
            and (not row.if_unused or self._is_unused(match, row.if_unused))
        )
