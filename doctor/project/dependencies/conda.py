"""conda's environment.yml, and the lists that `conda list --export` writes."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from packaging.specifiers import SpecifierSet

from gpudoctor.core.specifiers import canonical
from gpudoctor.facts.declarations import Declared
from gpudoctor.project.dependencies.collector import Collector, Malformed
from gpudoctor.project.dependencies.requirements import read_line
from gpudoctor.project.source import TooLarge, Unparsable

if TYPE_CHECKING:
    from tree_sitter import Node

_SPEC = re.compile(
    r"(?:(?P<channel>\S+)::)?(?P<name>\w[\w.-]*)\s*(?P<version>(?:[<>=!~]*\s*[\w.*+!]+\s*[,|]\s*)*[<>=!~]*\s*[\w.*+!]+)?"
    r"(?:[=\s]+(?P<build>[\w.*+]+))?"
)
_CLAUSE = re.compile(r"([<>=!~]*)\s*([\w.*+!]+)")
_SELECTOR = re.compile(rb"[^\n#]*#\s*\[(?:win|osx|not (?:linux|unix))\w*\]")
_WRAPPERS = ("stream", "document", "block_node", "flow_node", "block_sequence_item")
_MAX_SPEC = 300


def _specifier(version: str) -> str:
    """`=1.2` is `==1.2.*`. Empty for what PEP 440 cannot say."""
    parts = [
        f"=={number.rstrip('.*')}.*" if operator in ("", "=") else operator + number
        for operator, number in _CLAUSE.findall(version)
        if number != "*"
    ]
    try:
        return "" if "|" in version else str(SpecifierSet(",".join(parts)))
    except ValueError:
        return ""


def _add(found: Collector, start: int, end: int, channels: tuple[str, ...] = ()) -> None:
    source = found.source
    text = source.content[start:end].decode(errors="replace")
    spec = _SPEC.fullmatch(text) if len(text) <= _MAX_SPEC else None
    if not spec:
        found.unread(source, start, text, "is not a plain conda package, and was not read")
        return
    name, specifier = canonical(spec["name"]), _specifier(spec["version"] or "")
    if name == "python":
        found.python = specifier
    at, build = source.span(start, end), spec["build"] or ""
    if build == "pypi_0":
        found.add(Declared(name=name, at=at, specifier=specifier.removesuffix(".*"), is_locked=True))
    else:
        found.add(
            Declared(
                name=name,
                at=at,
                specifier=specifier,
                is_conda=True,
                conda_build=build,
                conda_channels=(spec["channel"],) if spec["channel"] else channels,
            )
        )


def _inner(node: "Node") -> "Node":
    while node.type in _WRAPPERS:
        parts = [each for each in node.named_children if each.type not in ("comment", "anchor", "tag")]
        if not parts:
            break
        node = parts[0]
    return node


def _items(node: "Node", key: bytes) -> Iterator["Node"]:
    """Those of the list under a mapping's key."""
    for pair in node.named_children:
        name, value = pair.child_by_field_name("key"), pair.child_by_field_name("value")
        if name and value and (name.text or b"").strip(b"\"'") == key:
            yield from (_inner(each) for each in _inner(value).named_children if each.type != "comment")


def _bounds(node: "Node") -> tuple[int, int]:
    quote = node.type.endswith("quote_scalar")
    return node.start_byte + quote, node.end_byte - quote


def read_environment(found: Collector) -> None:
    source = found.source
    try:
        document = _inner(source.tree)
    except TooLarge as error:
        raise Malformed(source, 0, str(error)) from None
    except Unparsable:
        raise Malformed(source, source.error_line, "it is not valid YAML") from None
    channels = tuple(source.span(*_bounds(each)).text for each in _items(document, b"channels"))
    for item in _items(document, b"dependencies"):
        if item.type.endswith("scalar") and not _SELECTOR.match(source.content, item.end_byte):
            _add(found, *_bounds(item), channels)
        for line in _items(item, b"pip"):
            start, end = _bounds(line)
            if line.type.endswith("scalar"):
                read_line(found, source, start, source.content[start:end])


def read_export(found: Collector) -> None:
    for line in re.finditer(rb"\S+", found.source.code):
        _add(found, *line.span())
