"""The includes and helpers that a file's rewrites need, and the place to put them."""

import re
from collections.abc import Iterator, Mapping, Sequence

from gpudoctor.core.findings import Edit
from gpudoctor.data.rewrites import HOLE, Rewrite
from gpudoctor.project.c_files import INCLUDE
from gpudoctor.project.comments import BOM
from gpudoctor.project.guards import Blocks, blocks_at
from gpudoctor.project.ports.edits import helper_text, macro_name, with_line_ends
from gpudoctor.project.ports.patterns import without_strings
from gpudoctor.project.source import Source

_PLACES = re.compile(
    rb"[{}]|#[ \t]*(?:(include)|pragma once|ifndef[ \t]+(\w+)\s+#[ \t]*define[ \t]+\2\b|if|el|(define))"
    rb"(?:[^\n\\]++|\\\r?\n|\\)*+\n"
)
_VERSION_HEADERS = {"CUDART_VERSION": "cuda_runtime.h", "CUDA_VERSION": "cuda.h"}


def _shared(stacks: Sequence[Blocks]) -> Blocks:
    depth = next((at for at, each in enumerate(zip(*stacks, strict=False)) if len(set(each)) > 1), None)
    return min(stacks, key=len)[:depth]


def _include(name: str) -> str:
    return f"#include <{name}>\n"


def _guarded(row: Rewrite) -> str:
    """A macro that is the new form where the row's guard holds, and the old one elsewhere."""
    holes = [hole for hole, _ in HOLE.findall(row.match)]
    define = f"#define {macro_name(row)}" + (f"({', '.join(holes)})" if holes else "")
    needs = "".join([*map(_include, row.includes), *(helper_text(*each) for each in row.helpers)])
    new, old = (HOLE.sub(r"\1", text or "") for text in (row.replace, row.match))
    either = f"#if {row.guard}\n{needs}{define} {new}\n#else\n{define} {old}\n#endif\n"
    return f"#ifndef {macro_name(row)}\n{either}#endif\n"


class Preamble:
    """For the uses at `offsets`. `renamed` has the new names of includes that are being ported, by offset."""

    def __init__(self, source: Source, offsets: Sequence[int], renamed: Mapping[int, str]) -> None:
        self.source = source
        self._blocks = _shared([blocks_at(source, offset) for offset in offsets])
        self.offset = max(self._places(min(offsets)))[-1]
        self._present = {"cuda_runtime.h"} if source.path.endswith(".cu") else set()
        for found in INCLUDE.finditer(source.code, 0, self.offset):
            if self._covers(found.start()):
                self._present.add(renamed.get(found.start(1)) or found[1].decode(errors="replace"))

    def _covers(self, offset: int) -> bool:
        """Whether the code at `offset` is compiled whenever the uses are."""
        blocks = blocks_at(self.source, offset)
        return blocks == self._blocks[: len(blocks)]

    def _places(self, first: int) -> Iterator[tuple[int, bool, int]]:
        """Line starts outside braces. The best is under most of the uses' conditions, after an include."""
        content, code = self.source.content, self.source.code
        top = self.source.line_start(len(code) - len(code.lstrip()))
        is_clear = top and b"*/" not in content[top:].partition(b"\n")[0]
        yield 0, False, top if is_clear else len(BOM) * content.startswith(BOM)
        depth = 0
        for found in _PLACES.finditer(without_strings(code[:first])):
            depth += (found[0] == b"{") - (found[0] == b"}")
            line = content[found.start() : found.end()]
            in_comment = line.rfind(b"/*") > line.rfind(b"*/")
            if found[0][:1] == b"#" and not (depth or found[3] or in_comment) and self._covers(found.end()):
                yield len(blocks_at(self.source, found.end())), bool(found[1]), found.end()

    def _insert(self, text: str) -> Edit:
        return self.source.edit(self.offset, self.offset, with_line_ends(self.source, text.encode()))

    def includes(self, names: Sequence[str]) -> list[Edit]:
        return [self._insert(_include(name)) for name in names if name not in self._present]

    def edits(self, row: Rewrite) -> list[Edit]:
        """Equal edits of several uses are made once."""
        if row.guard:
            includes = [header for macro, header in _VERSION_HEADERS.items() if macro in row.guard]
            blocks = [_guarded(row)]
        else:
            includes, blocks = list(row.includes), [helper_text(*each) for each in row.helpers]
        code = self.source.code
        new = [each for each in blocks if not re.search(each.partition("\n")[0].encode() + rb"\b", code)]
        return [*self.includes(includes), *(self._insert(f"\n{each}") for each in new)]
