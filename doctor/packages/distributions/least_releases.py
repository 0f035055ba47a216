"""The least releases that a package demands of others which it uses only if they are installed.

peft's `is_torchao_available()` raises for an old torchao, and every adapter that is made calls it.
"""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress

from gpudoctor.packages.distributions.guards import DEFINITION
from gpudoctor.packages.distributions.modules import top_level

_RELEASE = re.compile(r"""[\w.]*(?:parse|Version)\('(\d[\w.]*)'\)""")
_INSTALLED = re.compile(r"""[\w.]*(?:parse|Version)\([\w.]*version\('([\w.-]+)'\)\)""")


def _raises(body: list[ast.stmt]) -> bool:
    return bool(body) and isinstance(body[0], ast.Raise)


def _least(test: ast.If, values: Mapping[str, str]) -> tuple[str, str] | None:
    """The distribution and the release, if it raises where the one that is installed is older."""
    match test.test:
        case ast.Compare(left, [ast.Lt()], [right]) if _raises(test.body):
            sides = left, right
        case ast.Compare(left, [ast.GtE()], [right]) if _raises(test.orelse):
            sides = left, right
        case ast.Compare(left, [ast.LtE()], [right]) if _raises(test.orelse):
            sides = right, left
        case _:
            return None
    first, second = (values.get(text, text) for text in map(ast.unparse, sides))
    name, release = _INSTALLED.fullmatch(first), _RELEASE.fullmatch(second)
    return (name[1], release[1]) if name and release else None


def _demands(body: str) -> list[tuple[str, str]]:
    nodes = [each for one in top_level(f"def asks():{body}") for each in ast.walk(one)]
    assigned = (each for each in nodes if isinstance(each, ast.Assign))
    with suppress(RecursionError):
        values = {ast.unparse(each.targets[0]): ast.unparse(each.value) for each in assigned}
        return [found for each in nodes if isinstance(each, ast.If) and (found := _least(each, values))]
    return []


def demanded(sources: Iterable[str]) -> Iterator[tuple[str, str]]:
    """By the functions `is_NAME_available`, each of the distribution that it is named for."""
    for source in (each for each in sources if "_available(" in each):
        for function, body in DEFINITION.findall(source + "\n"):
            for name, least in _demands(body) if "raise " in body else ():
                if function.endswith(f"is_{name.replace('-', '_')}_available"):
                    yield name, least
