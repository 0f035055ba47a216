"""Gathers what one dependency file declares, for the reader of its syntax."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace
from packaging.requirements import Requirement

from gpudoctor.core.errors import InputError
from gpudoctor.core.files import read_limited
from gpudoctor.core.specifiers import canonical
from gpudoctor.core.wording import printable
from gpudoctor.facts.declarations import Declarations, Declared, FileKind, Indexes
from gpudoctor.project.decoded import decoded
from gpudoctor.project.source import Source
from gpudoctor.project.walk import MAX_FILE_SIZE

MAX_INCLUDE_DEPTH = 20
MAX_INCLUDES = 200
MAX_REQUIREMENTS = 20_000
_MAX_QUOTE = 80
_SPECIFIER = re.compile(rb"[\w.-]+(?:[ \t]*\[[^\]]*\])?(?:[ \t]*\(?([<>=!~][^;)]*?)\)?)?[ \t]*(?:;.*)?")
_LOCAL_OR_REMOTE = re.compile(r"[./~]|[\w+.-]+:[/\\]|[\w.-]+[/\\]|file:|\S+\.(?:whl|zip|tar\.gz|tgz)\b")
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@|(?<=\S)\?\S+")


def quote(text: str) -> str:
    """A piece of a file for a message: short, and without a URL's password or token."""
    text = printable(_CREDENTIALS.sub("", " ".join(text.split())))
    return f"`{text}`" if len(text) <= _MAX_QUOTE else f"`{text[: _MAX_QUOTE - 3]}...`"


class Malformed(Exception):
    def __init__(self, source: Source, line: int, cause: str) -> None:
        super().__init__(f"{source.path}:{line}: {cause}" if line else f"{source.path}: {cause}")
        self._source, self._reason = source, f"line {line}: {cause}" if line else cause

    def reason_for(self, source: Source) -> str:
        """Without the file's name, unless the fault is in one that `source` includes."""
        return self._reason if source is self._source else str(self)


def all_of(*markers: str) -> str:
    present = [each for each in markers if each]
    return present[0] if len(present) == 1 else " and ".join(f"({each})" for each in present)


def any_of(*markers: str) -> str:
    """An empty marker always holds."""
    if not all(markers):
        return ""
    return markers[0] if len(markers) == 1 else " or ".join(f"({each})" for each in markers)


class Collector:
    """Paths are relative to `root`. Requirements wait for `end_step`, since an option may follow them."""

    def __init__(self, root: Path, source: Source) -> None:
        self.root, self.source = root, source
        self.indexes = Indexes()
        self.python = ""
        self.included: list[Source] = []
        self.waiting: list[Declared] = []
        self._done: list[Declared] = []
        self._unread: list[str] = []
        self._open = [os.path.realpath(root / source.path)]
        self._step = 0

    def unread(self, source: Source, offset: int, text: str, reason: str) -> None:
        self._unread.append(f"{source.path}:{source.line_of(offset)}: {quote(text)} {reason}")

    def add(self, declared: Declared) -> None:
        if len(self.waiting) + len(self._done) >= MAX_REQUIREMENTS:
            raise Malformed(self.source, 0, f"it has more than {MAX_REQUIREMENTS} requirements")
        self.waiting.append(declared)

    def requirement(self, source: Source, start: int, end: int, text: str, **fields: Any) -> None:
        """Adds `text`, which bytes `start:end` hold or stand for."""
        try:
            parsed = Requirement(text)
        except (ValueError, RecursionError) as error:
            if "$" in text or "{" in text:
                return self.unread(source, start, text, "depends on a variable")
            if _LOCAL_OR_REMOTE.match(text):
                return self._archive(source, start, end, text, fields)
            cause = f"{quote(text)} is not a requirement: {printable(str(error).splitlines()[0][:200])}"
            raise Malformed(source, source.line_of(start), cause) from None
        if parsed.name.endswith((".whl", ".zip", ".tar.gz")):
            return self._archive(source, start, end, text, fields)
        is_verbatim = source.content[start:end] == text.encode(errors="replace") and not parsed.url
        written = _SPECIFIER.fullmatch(source.content, start, end) if is_verbatim else None
        if written and written[1]:
            fields["specifier_at"] = source.span(*written.span(1))
        elif written:
            after_name = start + len(written[0].partition(b";")[0].rstrip())
            fields["specifier_at"] = source.span(after_name, after_name)
        return self.add(
            Declared(
                name=canonical(parsed.name),
                at=source.span(start, end),
                extras=tuple(sorted(map(canonical, parsed.extras))),
                specifier=str(parsed.specifier),
                marker=str(parsed.marker or ""),
                url=parsed.url or "",
                encoding=source.encoding,
                **fields,
            )
        )

    def _archive(self, source: Source, start: int, end: int, text: str, fields: dict[str, Any]) -> None:
        """A wheel's URL names its distribution."""
        if wheel := re.fullmatch(
            r"(https?://\S*/([A-Za-z0-9]+(?:[_.][A-Za-z0-9]+)*)-[^/\s]+\.whl\S*?)(\s*;.*)?", text
        ):
            self.requirement(source, start, end, f"{wheel[2]} @ {wheel[1]} {wheel[3] or ''}", **fields)
        else:
            self.unread(source, start, text, "is a path or a URL, and was not read")

    @contextmanager
    def including(self, source: Source, offset: int, name: str) -> Iterator[Source]:
        """The requirements file `name`, which is relative to the folder of `source`."""
        line, path = source.line_of(offset), (self.root / source.path).parent / name
        if not os.path.isfile(path):
            raise Malformed(source, line, f"it includes {quote(name)}, which is not a file")
        real = os.path.realpath(path)
        if real in self._open:
            raise Malformed(source, line, f"{quote(name)} is included in a circle")
        if len(self._open) > MAX_INCLUDE_DEPTH or len(self.included) >= MAX_INCLUDES:
            limits = f"{MAX_INCLUDE_DEPTH} deep, or {MAX_INCLUDES} in all"
            raise Malformed(source, line, f"its includes go past the limit of {limits}")
        relative = Path(os.path.relpath(real, os.path.realpath(self.root))).as_posix()
        # Messages quote a file's lines, so a project must not be able to point at any file on the machine.
        if relative.startswith("../") and not relative.endswith((".txt", ".in", ".pip")):
            raise Malformed(source, line, f"{quote(name)} is outside the project, and is no .txt or .in file")
        try:
            content = read_limited(path, MAX_FILE_SIZE)
        except InputError as error:
            raise Malformed(source, line, str(error)) from None
        self.included.append(decoded(relative, "requirements", content))
        self._open.append(real)
        try:
            yield self.included[-1]
        finally:
            self._open.pop()

    def end_step(self) -> None:
        """Gives the indexes to the requirements so far that have none of their own."""
        for each in self.waiting:
            indexes = self.indexes if each.indexes == Indexes() else each.indexes
            self._done.append(replace(each, indexes=indexes, step=self._step))
        self.waiting = []
        self._step += 1

    def result(self, kind: FileKind) -> Declarations:
        self.end_step()
        return Declarations(
            self.source.span(0, 0),
            kind=kind,
            requirements=tuple(self._done),
            python=self.python,
            unread=tuple(self._unread),
            **asdict(self.indexes),
        )
