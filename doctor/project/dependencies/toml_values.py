"""TOML through tomllib, which gives no positions and promises no shapes."""

import re
import tomllib
from typing import Any, Self

from gpudoctor.project.comments import BOM
from gpudoctor.project.dependencies.collector import Malformed
from gpudoctor.project.source import Source

_MARK = "\ue000"
_TOKEN = re.compile(
    rb'#[^\n]*+|"""(?:[^"\\]++|\\.|"(?!""))*+"{3,5}' + rb"|'''.*?'{3,5}"
    rb"""|(?P<string>"(?:[^"\\\n]++|\\.)*+"|'[^'\n]*+')(?P<key>[ \t]*[=.])?""",
    re.DOTALL,
)
_MARKED = re.compile(f"{_MARK}([0-9]{{1,9}}),([0-9]{{1,9}}){_MARK}")


class Placed(str):
    """A string that stands at bytes `start:end`, inside its quotes."""

    start = end = 0

    def at(self, start: int, end: int) -> Self:
        self.start, self.end = start, end
        return self


def parse(source: Source, content: bytes) -> dict[str, Any]:
    try:
        return tomllib.loads(content.removeprefix(BOM).decode(errors="replace"))
    except ValueError as error:
        where = re.search(r" \(at line (\d+), column \d+\)", str(error))
        cause = str(error).replace(where[0], "") if where else error
        raise Malformed(source, int(where[1]) if where else 0, f"it is not valid TOML: {cause}") from None


def _marked(token: re.Match[bytes]) -> bytes:
    if not token["string"] or token["key"]:
        return token[0]
    return token[0][:1] + f"{_MARK}{token.start() + 1},{token.end() - 1}{_MARK}".encode() + token[0][1:]


def _placed(value: Any) -> Any:
    if isinstance(value, dict):
        return {_placed(key): _placed(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_placed(each) for each in value]
    if isinstance(value, str):
        mark = _MARKED.match(value)
        return Placed(value[mark.end() :]).at(int(mark[1]), int(mark[2])) if mark else Placed(value)
    return value


def parse_with_places(source: Source) -> dict[str, Any]:
    """Every string is a `Placed`: its position is written into it before tomllib reads it."""
    parse(source, source.content)
    return table(_placed(parse(source, _TOKEN.sub(_marked, source.content))))


def table(value: Any, *keys: str) -> dict[str, Any]:
    """The table under these keys; empty if there is none."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value if isinstance(value, dict) else {}


def tables(value: Any) -> list[dict[str, Any]]:
    """One table, or those of an array."""
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


def strings(value: Any) -> list[Any]:
    """One string, or those of an array."""
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str)]


def text(value: Any) -> str:
    return str(value) if isinstance(value, str) else ""
