"""The attributes of other modules that a package uses as it is imported, and that those modules lack."""

import ast
import re
from collections.abc import Container, Iterable, Iterator

from gpudoctor.packages.distributions.imports import Imports
from gpudoctor.packages.distributions.modules import Finder, top_level

_IMPORT = re.compile(r"\nimport +([\w.]+)(?: +as +(\w+))?")
_CONDITIONAL = (ast.Lambda, ast.IfExp, ast.BoolOp, ast.GeneratorExp, ast.ListComp, ast.SetComp, ast.DictComp)


def _evaluated(body: Iterable[ast.stmt], *, annotations: bool) -> Iterator[ast.expr | None]:
    """The expressions that running these statements is certain to evaluate."""
    for each in body:
        if isinstance(each, ast.Expr | ast.Assign | ast.AnnAssign):
            yield each.value
        elif isinstance(each, ast.ClassDef):
            yield from (*each.decorator_list, *each.bases, *_evaluated(each.body, annotations=annotations))
        elif isinstance(each, ast.FunctionDef):
            yield from (*each.decorator_list, *each.args.defaults)
            if annotations:
                yield from (each.returns, *(one.annotation for one in each.args.args))


def _dotted(expression: ast.expr) -> Iterator[str]:
    """Each name with attributes in it, such as `torch.nn.Module`."""
    left: list[ast.AST] = [expression]
    while left:
        node, parts = left.pop(), []
        while isinstance(node, ast.Attribute):
            parts.append(node.attr)
            node = node.value
        if isinstance(node, ast.Name):
            yield ".".join((node.id, *reversed(parts)))
        elif not isinstance(node, _CONDITIONAL):
            left += ast.iter_child_nodes(node)


def _lacking(dotted: str, finder: Finder) -> str:
    """The start of a name, up to the attribute that its module lacks; empty if that is not certain."""
    module, *rest = dotted.split(".")
    for part in rest:
        name = f"{module}.{part}"
        if not (inner := finder.find(name)):
            return "" if finder.may_define(module, part) else name
        if finder.defines_namesake(inner.path, part):
            return ""
        module = name
    return ""


def _suspects(source: str, tops: Container[str], finder: Finder) -> dict[str, str]:
    """By their spelling in the source. Most are in functions, and so may never be used."""
    imported = ((name, alias) for name, alias in _IMPORT.findall(source) if name.partition(".")[0] in tops)
    modules = {
        alias or name.partition(".")[0]: name if alias else name.partition(".")[0] for name, alias in imported
    }
    found = {}
    for alias, module in modules.items():
        for rest in set(re.findall(rf"{alias}((?:\.\w+)+)", source)):
            if lacking := _lacking(module + rest, finder):
                found[alias + rest] = lacking
    return found


def missing(
    imports: Imports, sources: Iterable[str], tops: Container[str], finder: Finder, *, lazy_annotations: bool
) -> list[str]:
    """In some of its `sources`. `tops` names the top-level modules to ask.

    Python 3.14 and later have `lazy_annotations`.
    """
    found: set[str] = set()
    for source in sources:
        if suspects := _suspects(source, tops, finder):
            annotations = not lazy_annotations and "import annotations" not in source
            nodes = filter(None, _evaluated(top_level(source), annotations=annotations))
            found |= {suspects[name] for node in nodes for name in _dotted(node) if name in suspects}
    # A package may put back what it misses.
    names = {each: each.rpartition(".")[2] for each in found}
    return sorted(
        each for each, last in names.items() if not imports.mentions(f".{last} =", f'"{last}"', f"'{last}'")
    )
