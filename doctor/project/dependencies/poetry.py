"""Poetry's own tables in pyproject.toml, and its spelling of versions."""

import re
from collections.abc import Iterator
from typing import Any

from packaging.specifiers import SpecifierSet

from gpudoctor.core.specifiers import canonical, clauses, release_of
from gpudoctor.core.units import format_version
from gpudoctor.facts.declarations import Declared, Indexes
from gpudoctor.project.dependencies.collector import Collector, all_of, any_of
from gpudoctor.project.dependencies.options import with_option
from gpudoctor.project.dependencies.toml_values import Placed, strings, table, tables, text

PYPI = "https://pypi.org/simple"
_CLAUSE = re.compile(r"(\^|~=?|[<>!=]=?)?\s*([^\s,<>!=^~]+)")


def _clause(operator: str, version: str) -> str:
    if operator not in ("^", "~"):
        return f"{'==' if operator in ('', '=') else operator}{version}"
    release = release_of(version) or (0,)
    if operator == "^":
        place = next((index for index, part in enumerate(release) if part), len(release) - 1)
    else:
        place = min(1, len(release) - 1)
    return f">={version.partition('+')[0]},<{format_version((*release[:place], release[place] + 1))}"


def specifier_of(constraint: str) -> str | None:
    """`>=2.1,<3` for `^2.1`; None where PEP 440 cannot say it."""
    try:
        parts = [_clause(*each) for each in _CLAUSE.findall(constraint) if each[1] != "*"]
        return None if "|" in constraint else str(SpecifierSet(",".join(parts)))
    except ValueError:
        return None


def _python_marker(constraint: str) -> str:
    def marker(operator: str, version: str) -> str:
        return (
            f"{'python_full_version' if version.count('.') > 1 else 'python_version'} {operator} '{version}'"
        )

    choices = (clauses(specifier_of(each) or "") for each in re.split(r"\|+", constraint))
    return any_of(*(all_of(*(marker(*each) for each in choice)) for choice in choices))


def _groups(poetry: dict[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    yield "", table(poetry, "dependencies")
    yield "dev", table(poetry, "dev-dependencies")
    for name, group in table(poetry, "group").items():
        yield str(name), table(group, "dependencies")


def source_urls(poetry: dict[str, Any]) -> dict[str, str]:
    return {
        text(each.get("name")).lower(): text(each.get("url")) or PYPI for each in tables(poetry.get("source"))
    }


def _add(found: Collector, poetry: dict[str, Any], name: str, entry: dict[str, Any], group: str) -> None:
    source, url = found.source, text(entry.get("url"))
    written = entry.get("version") or next((each for each in entry.values() if isinstance(each, str)), None)
    place = written if isinstance(written, Placed) else Placed()
    specifier = specifier_of(text(entry.get("version")))
    if specifier is None or "git" in entry or "path" in entry:
        found.unread(source, place.start, name, "has no single range of releases, and was not read")
        return
    if entry.get("optional") and not group:
        extras = table(poetry, "extras").items()
        group = next(
            (str(key) for key, names in extras if name in map(canonical, strings(names))), "optional"
        )
    platform, index = text(entry.get("platform")), text(entry.get("source"))
    at = source.span(place.start, place.end)
    found.add(
        Declared(
            name=name,
            at=at,
            extras=tuple(map(canonical, strings(entry.get("extras")))),
            specifier=specifier,
            marker=all_of(
                text(entry.get("markers")),
                _python_marker(text(entry.get("python"))),
                f"sys_platform == '{platform}'" if platform else "",
            ),
            url=url,
            optional_group=group,
            indexes=Indexes(index_url=source_urls(poetry).get(index.lower(), index)),
            specifier_at=at if entry.get("version") and place.end else None,
            encoding=source.encoding,
        )
    )


def read(found: Collector, poetry: dict[str, Any]) -> None:
    for each in tables(poetry.get("source")):
        if each.get("priority") != "explicit" and text(each.get("url")):
            found.indexes = with_option(found.indexes, "--extra-index-url", text(each["url"]))
    for group, dependencies in _groups(poetry):
        for name, value in dependencies.items():
            if name == "python":
                found.python = found.python or specifier_of(text(value)) or ""
                continue
            for entry in [{"version": value}] if isinstance(value, str) else tables(value):
                _add(found, poetry, canonical(name), entry, group)
