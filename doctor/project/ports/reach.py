"""Code that is in the project but may never reach the compiler, so that a fault in it only warns."""

import posixpath
import re
from contextlib import suppress
from functools import cached_property

from gpudoctor.facts.build_context import COMPILED
from gpudoctor.project.c_files import CFiles
from gpudoctor.project.source import Source, Unparsable
from gpudoctor.project.statements import ancestors, statement_at

_LISTS_FILES = re.compile(
    rb"\*[\w*]{0,40}\.|/\*|wildcard|(?i:glob|aux_source_dir)|listdir|iterdir|\bwalk\(|\bfind |\bls "
)
_BUILDS = re.compile(rb"(?i)nvcc|cuda|Extension|\+\+|gcc|\.o\b|add_(?:library|executable)")
_MACRO = re.compile(rb"\s*#\s*define\s+(\w+)")
_MAX_SEARCHES = 200


class Reach:
    def __init__(self, files: CFiles) -> None:
        self._files = files
        self._used: dict[bytes, bool] = {}

    @cached_property
    def build_files(self) -> list[bytes]:
        files = self._files
        scripts = [path for path in files.in_language("python") if re.search("setup|build", path)]
        texts = [files.read(path) for path in (*files.in_language("make", "cmake", "shell"), *scripts)]
        return [
            each.code for each in texts if each.language in ("make", "cmake") or _BUILDS.search(each.content)
        ]

    @cached_property
    def _built(self) -> set[str] | None:
        """None if any file may be built."""
        if any(_LISTS_FILES.search(code) for code in self.build_files):
            return None
        words = {word for code in self.build_files for word in re.findall(rb"\w+", code)}

        def is_named(path: str) -> bool:
            stem = posixpath.splitext(posixpath.basename(path))[0].encode(errors="surrogateescape")
            return words.issuperset(re.findall(rb"\w+", stem))

        named = [path for path in self._files.paths if path.endswith(COMPILED) and is_named(path)]
        return set(self._files.closure(named)) if named else None

    def _is_used(self, name: bytes) -> bool:
        if name not in self._used and len(self._used) < _MAX_SEARCHES:
            pattern, mentions = re.compile(rb"%s\b(?<!\w%s)" % (name, name)), 0
            for path in self._files.paths:
                source = self._files.read(path)
                mentions += len(pattern.findall(source.code)) if name in source.content else 0
                if mentions > 1:
                    break
            self._used[name] = mentions > 1
        return self._used.get(name, True)

    def unused_owner(self, source: Source, offset: int) -> str:
        """The macro, template or device function around a place, if nothing uses it."""
        with suppress(Unparsable):
            if (name := _lazy_owner(source, offset)) and not self._is_used(name):
                return name.decode()
        return ""

    def doubt(self, source: Source, offset: int) -> str:
        """Why the code at `offset` may never be compiled; empty if there is no such reason."""
        if self._built is not None and source.path not in self._built:
            return "no build file names this file, or one that includes it"
        name = self.unused_owner(source, offset)
        return name and f"nothing uses {name}"


def _lazy_owner(source: Source, offset: int) -> bytes | None:
    """The macro, function template or device function around a place. Each is compiled only if it is used."""
    if macro := _MACRO.match(statement_at(source, offset).text):
        return macro[1]
    if not source.mentions(rb"template|__device__"):
        return None
    function = next((node for node in ancestors(source, offset) if node.type == "function_definition"), None)
    body = function and function.child_by_field_name("body")
    if not (function and function.parent and body and body.start_byte < offset):
        return None
    head = source.code[function.start_byte : body.start_byte]
    name = re.search(rb"\b(?!__launch_bounds__|__attribute__|operator)(\w+)\s*\(", head)
    is_lazy = function.parent.type == "template_declaration" or b"__device__" in head
    return name[1] if name and is_lazy and b"operator" not in head else None
