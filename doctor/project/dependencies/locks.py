"""uv.lock, pylock.toml and poetry.lock."""

import re
from collections.abc import Iterator
from typing import Any
from urllib.parse import unquote

from packaging.version import Version

from gpudoctor.core.specifiers import canonical
from gpudoctor.data import builds
from gpudoctor.facts.declarations import Declared, Indexes
from gpudoctor.project.dependencies import poetry, uv_graph
from gpudoctor.project.dependencies.collector import Collector, Malformed, any_of, quote
from gpudoctor.project.dependencies.toml_values import parse, strings, table, tables, text

# Nine tenths of a lock are its lists of files, which tomllib would take seconds over.
_FILES = re.compile(
    rb"\n(wheels|files) = (\[\r?\n(?:[ \t]++\{[^\n]*+\n)*+\](?=\r?\n)|\[\{[^\n]*\}\](?=\r?\n))"
    rb"|\nsdist = \{[^\n]*+"
)
_HEADER = re.compile(rb"\[\[[ \t]*packages?[ \t]*\]\][^\n]*+\n\s*([^\r\n]*)")
_NOT_RELEASES = {"git", "path", "directory", "editable", "virtual", "vcs", "file"}


class _Lock:
    def __init__(self, found: Collector, key: str) -> None:
        self._found, self._lists = found, list[bytes]()
        self.document = parse(found.source, _FILES.sub(self._set_aside, found.source.content))
        self.packages = tables(self.document.get(key))
        self._places = [each.span(1) for each in _HEADER.finditer(found.source.content)]

    def _set_aside(self, match: re.Match[bytes]) -> bytes:
        """Leaves a list's number in its place, and as many lines."""
        if not match[1]:
            return b"\n"
        self._lists.append(match[2])
        return b"\n%s = %d%s" % (match[1], len(self._lists) - 1, b"\n" * match[2].count(b"\n"))

    def _wheels(self, package: dict[str, Any]) -> Iterator[str]:
        files = package.get("wheels", package.get("files"))
        if isinstance(files, int) and 0 <= files < len(self._lists):
            files = parse(self._found.source, b"files = " + self._lists[files])["files"]
        for each in tables(files):
            yield text(each.get("url") or each.get("name") or each.get("file") or each.get("path"))

    def add(self, number: int, origin: set[str], index: str, **fields: Any) -> None:
        """`origin` holds the words that say what it is installed from."""
        source, package = self._found.source, self.packages[number]
        name, version = canonical(text(package.get("name"))), text(package.get("version"))
        start, end = self._places[number] if number < len(self._places) else (0, 0)
        if not name:
            raise Malformed(source, source.line_of(start), "a package has no name")
        if origin & _NOT_RELEASES or not version:
            self._found.unread(source, start, name, "is not a published release, and was not read")
            return
        try:
            Version(version)
        except ValueError:
            raise Malformed(source, source.line_of(start), f"{quote(version)} is not a version") from None
        wheels = list(self._wheels(package)) if name in builds.names() else []
        # pylock.toml need not name the index, which the wheels' addresses then show.
        if not index and wheels and "://" in wheels[0] and "pythonhosted.org/" not in wheels[0]:
            index = wheels[0].rpartition("/")[0]
        self._found.add(
            Declared(
                name=name,
                at=source.span(start, end),
                specifier=f"=={version}",
                indexes=Indexes(index_url=index),
                wheels=tuple(unquote(each.rpartition("/")[2]) for each in wheels if each.endswith(".whl")),
                is_locked=True,
                **fields,
            )
        )


def read_uv(found: Collector) -> None:
    lock = _Lock(found, "package")
    found.python = text(lock.document.get("requires-python"))
    graph = uv_graph.Graph(lock.packages)
    for number, package in enumerate(lock.packages):
        origin = table(package, "source")
        lock.add(
            number,
            set(origin),
            text(origin.get("registry")),
            url=text(origin.get("url")),
            marker=graph.marker(number),
            optional_group=graph.group(number),
        )


def read_pylock(found: Collector) -> None:
    lock = _Lock(found, "packages")
    found.python = text(lock.document.get("requires-python"))
    for number, package in enumerate(lock.packages):
        marker = text(package.get("marker"))
        group = re.search(r"""["']([\w.-]+)["'] in (?:extras|dependency_groups)""", marker)
        is_default = not group or group[1] in strings(lock.document.get("default-groups"))
        lock.add(
            number,
            set(package),
            text(package.get("index")),
            url=text(table(package, "archive").get("url")),
            marker=marker,
            optional_group=group[1] if group and not is_default else "",
        )


def _poetry_group(package: dict[str, Any], extras: dict[str, Any]) -> str:
    groups = strings(package.get("groups") or package.get("category"))
    if groups and "main" not in groups:
        return str(groups[0])
    if not package.get("optional"):
        return ""
    return next((key for key, names in extras.items() if package.get("name") in strings(names)), "optional")


def read_poetry(found: Collector) -> None:
    lock = _Lock(found, "package")
    found.python = poetry.specifier_of(text(table(lock.document, "metadata").get("python-versions"))) or ""
    for number, package in enumerate(lock.packages):
        origin, markers = table(package, "source"), package.get("markers")
        kind, url = text(origin.get("type")), text(origin.get("url"))
        lock.add(
            number,
            {kind},
            "" if kind == "url" else url,
            url=url if kind == "url" else "",
            marker=any_of(*strings(list(markers.values()) if isinstance(markers, dict) else markers)),
            optional_group=_poetry_group(package, table(lock.document, "extras")),
        )
