"""Works out from uv.lock's graph which group installs each package, and under what marker."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from gpudoctor.project.dependencies.collector import all_of, any_of
from gpudoctor.project.dependencies.toml_values import strings, table, tables, text

# A package that is reached in more ways than this is taken to be always installed.
_MOST_WAYS = 12
_ALWAYS: frozenset[str] = frozenset()

Node = tuple[int, str]
"""A package's number, and one of its extras or nothing."""


def is_own(package: dict[str, Any]) -> bool:
    return not {"editable", "virtual"}.isdisjoint(table(package, "source"))


class Graph:
    def __init__(self, packages: list[dict[str, Any]]) -> None:
        self._packages = packages
        self._named: dict[str, list[int]] = {}
        for number, package in enumerate(packages):
            self._named.setdefault(text(package.get("name")), []).append(number)
        self._groups: dict[Node, str] = {}
        self._ways: dict[Node, list[frozenset[str]]] = {}
        own = [(number, package) for number, package in enumerate(packages) if is_own(package)]
        self._follow("", [((number, ""), "") for number, _ in own])
        for _, package in own:
            for key in ("optional-dependencies", "dev-dependencies"):
                for group, edges in table(package, key).items():
                    self._follow(group, list(self._targets(edges)))

    def _targets(self, edges: Any) -> Iterator[tuple[Node, str]]:
        for edge in tables(edges):
            for number in self._named.get(text(edge.get("name")), ()):
                if all(
                    edge[key] == self._packages[number].get(key) for key in {"version", "source"} & {*edge}
                ):
                    for extra in ("", *strings(edge.get("extra"))):
                        yield (number, extra), text(edge.get("marker"))

    def _follow(self, group: str, starts: list[tuple[Node, str]]) -> None:
        queue = deque((node, frozenset([marker]) - {""}) for node, marker in starts)
        while queue:
            node, way = queue.popleft()
            self._groups.setdefault(node, group)
            known = self._ways.setdefault(node, [])
            if any(each <= way for each in known):
                continue
            if len(known) >= _MOST_WAYS:
                way = _ALWAYS
            known[:] = [*(each for each in known if not way <= each), way]
            package, extra = self._packages[node[0]], node[1]
            edges = (
                table(package, "optional-dependencies").get(extra) if extra else package.get("dependencies")
            )
            queue += ((target, way | {marker} - {""}) for target, marker in self._targets(edges))

    def group(self, number: int) -> str:
        return self._groups.get((number, ""), "")

    def marker(self, number: int) -> str:
        forks = any_of(*strings(self._packages[number].get("resolution-markers")))
        return all_of(forks, any_of(*(all_of(*sorted(way)) for way in self._ways.get((number, ""), ()))))
