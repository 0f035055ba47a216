"""pyproject.toml: the standard tables, with uv's, PDM's and Poetry's sources."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from gpudoctor.core.specifiers import canonical
from gpudoctor.facts.declarations import Declared, Indexes
from gpudoctor.project.dependencies import poetry
from gpudoctor.project.dependencies.collector import Collector, all_of
from gpudoctor.project.dependencies.options import with_option
from gpudoctor.project.dependencies.requirements import apply_option
from gpudoctor.project.dependencies.toml_values import parse_with_places, strings, table, tables, text


def _lists(document: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    yield "", table(document, "project").get("dependencies")
    yield from table(document, "project", "optional-dependencies").items()
    yield from table(document, "dependency-groups").items()
    yield "dev", table(document, "tool", "uv").get("dev-dependencies")


def _indexes(document: dict[str, Any]) -> Indexes:
    uv, indexes = table(document, "tool", "uv"), Indexes()
    for settings in (uv, table(uv, "pip")):
        for key in ("index-url", "extra-index-url", "find-links", "torch-backend"):
            for value in strings(settings.get(key)):
                indexes = with_option(indexes, f"--{key}", str(value))
    for each in (*tables(uv.get("index")), *tables(table(document, "tool", "pdm").get("source"))):
        if not each.get("explicit") and text(each.get("url")):
            option = "--index-url" if each.get("default") else "--extra-index-url"
            indexes = with_option(indexes, option, text(each["url"]))
    return indexes


def _from_sources(found: Collector, declared: Declared, uv: dict[str, Any]) -> Iterator[Declared]:
    """A requirement once for each of its `tool.uv.sources`."""
    urls = {text(each.get("name")): text(each.get("url")) for each in tables(uv.get("index"))}
    named = (value for name, value in table(uv, "sources").items() if canonical(name) == declared.name)
    is_covered = False
    for source in tables(next(named, None)):
        group = text(source.get("extra") or source.get("group"))
        if group and declared.optional_group not in ("", group):
            continue
        is_covered = is_covered or group == declared.optional_group or not group
        index = text(source.get("index"))
        if not index and "url" not in source:
            found.unread(
                found.source, declared.at.start, declared.name, "is built from source, and was not read"
            )
            continue
        yield replace(
            declared,
            marker=all_of(declared.marker, text(source.get("marker"))),
            optional_group=group or declared.optional_group,
            url=text(source.get("url")),
            indexes=Indexes(index_url=urls.get(index, index)),
        )
    if not is_covered:
        yield declared


def _merged(own: list[Declared], poetrys: list[Declared]) -> Iterator[Declared]:
    """Where both tables name a package, Poetry's gives the source of the standard one's."""
    for each in own:
        more = [other for other in poetrys if other.name == each.name and not other.specifier]
        yield from [
            replace(each, indexes=other.indexes, url=other.url, marker=all_of(each.marker, other.marker))
            for other in more
        ] or [each]
    names = {each.name for each in own}
    yield from (each for each in poetrys if each.specifier or each.name not in names)


def read(found: Collector) -> None:
    source = found.source
    document = parse_with_places(source)
    uv = table(document, "tool", "uv")
    found.python = text(table(document, "project").get("requires-python"))
    found.indexes = _indexes(document)
    for group, values in _lists(document):
        for each in strings(values):
            found.requirement(source, each.start, each.end, str(each), optional_group=str(group))
    overrides = len(found.waiting)
    for each in strings(uv.get("override-dependencies")):
        found.requirement(source, each.start, each.end, str(each))
    replaced = {each.name for each in found.waiting[overrides:]}
    found.waiting[:overrides] = [each for each in found.waiting[:overrides] if each.name not in replaced]
    for each in strings(uv.get("constraint-dependencies")):
        found.requirement(source, each.start, each.end, str(each), is_constraint=True)
    own = [each for declared in found.waiting for each in _from_sources(found, declared, uv)]
    found.waiting = []
    poetry.read(found, table(document, "tool", "poetry"))
    found.waiting = list(_merged(own, found.waiting))
    for each in strings(table(document, "tool", "setuptools", "dynamic", "dependencies").get("file")):
        apply_option(found, source, each.start, "--requirement", str(each))
