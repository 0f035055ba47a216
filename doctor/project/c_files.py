"""A project's C, C++ and CUDA files, read again on demand, and which of them include which."""

import os
import posixpath
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import NamedTuple

from gpudoctor.facts.project import Project
from gpudoctor.project.languages import Language, language_of
from gpudoctor.project.source import Source
from gpudoctor.project.walk import read_source

INCLUDE = re.compile(rb'#[ \t]*include[ \t]*[<"]([^<>"\r\n]+)[>"]')
_INCLUDED_SOURCE = re.compile(rb'include[ \t]*[<"](?:[^">\n]*/)?([^">\n/]+\.(?:cu|cc?|cpp|cxx))[">]')
_FILES_KEPT = 64


class Included(NamedTuple):
    offset: int
    name: str
    paths: tuple[str, ...]
    """The project's files that it may mean; none for a library's header."""


class CFiles:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.read = lru_cache(_FILES_KEPT)(self._read)
        self._includes: dict[str, list[Included]] = {}

    @cached_property
    def _languages(self) -> dict[str, Language | None]:
        return {path: language_of(path.rpartition("/")[2]) for path in sorted(self.project.sources)}

    def in_language(self, *languages: Language | None) -> list[str]:
        return [path for path, language in self._languages.items() if language in languages]

    @cached_property
    def paths(self) -> list[str]:
        return self.in_language("cpp")

    def _read(self, path: str) -> Source:
        """Empty if the file has gone since the scan."""
        content = None
        with suppress(OSError):
            content = read_source(f"{self.project.root}/{path}")
        return Source(path, self._languages[path] or "shell", content or b"")

    @cached_property
    def _by_name(self) -> dict[str, list[str]]:
        names: dict[str, list[str]] = {}
        for path in self.paths:
            names.setdefault(posixpath.basename(path), []).append(path)
        return names

    def named(self, name: str) -> tuple[str, ...]:
        """The files that `name` reaches from some include folder."""
        end = "/" + re.sub(r"^(?:\.\./)+", "", posixpath.normpath(name))
        return tuple(
            path for path in self._by_name.get(posixpath.basename(name), ()) if f"/{path}".endswith(end)
        )

    def resolve(self, path: str, name: str) -> tuple[str, ...]:
        beside = posixpath.normpath(posixpath.join(posixpath.dirname(path), name))
        return (beside,) if beside != path and beside in self.project.sources else self.named(name)

    def includes(self, path: str) -> list[Included]:
        if path not in self._includes:
            source = self.read(path)
            found = INCLUDE.finditer(source.code) if b"include" in source.content else ()
            names = ((each.start(), each[1].decode(errors="surrogateescape")) for each in found)
            self._includes[path] = [Included(at, name, self.resolve(path, name)) for at, name in names]
        return self._includes[path]

    @cached_property
    def _included_sources(self) -> set[bytes]:
        return {name for path in self.paths for name in _INCLUDED_SOURCE.findall(self.read(path).content)}

    def is_fragment(self, path: str) -> bool:
        """Whether a source file is included by another, and so may not compile by itself."""
        return os.fsencode(posixpath.basename(path)) in self._included_sources

    def closure(self, paths: Iterable[str]) -> Iterator[str]:
        """These files, and then all that they include."""
        waiting = list(dict.fromkeys(paths))
        seen = set(waiting)
        for path in waiting:
            yield path
            new = [each for include in self.includes(path) for each in include.paths if each not in seen]
            seen.update(new)
            waiting += dict.fromkeys(new)

    @cached_property
    def _includers(self) -> dict[str, list[str]]:
        users: dict[str, list[str]] = {}
        for path in self.paths:
            for include in self.includes(path):
                for each in include.paths:
                    users.setdefault(each, []).append(path)
        return users

    def compiled_with(self, paths: Iterable[str]) -> set[str]:
        """The files that share a translation unit with one of these."""
        waiting = list(dict.fromkeys(paths))
        seen = set(waiting)
        for path in waiting:
            new = set(self._includers.get(path, ())) - seen
            seen |= new
            waiting += new
        return set(self.closure(waiting))
