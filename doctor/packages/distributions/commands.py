"""Which of its modules an application's main command imports, also inside the functions that it calls."""

import ast
import re
from collections.abc import Container, Iterator

from gpudoctor.core.specifiers import canonical
from gpudoctor.packages.distributions.modules import Finder, source_of, top_level
from gpudoctor.packages.distributions.statements import statements

_SECTION = re.compile(r"\[console_scripts\]\n((?:(?!\[).*\n)*)")
_SCRIPT = re.compile(r"(?m)^([\w.-]+) *= *([\w.]+):(\w+)")
_STARTS_AT_IMPORT = re.compile(r"\n(?=\w)(?!def )[^\n#]*(?:parse_(?:known_)?args|\bmain|\.launch|\.run)\(")
_MOST_FUNCTIONS = 20


def main_command(entry_points: str, distribution: str) -> tuple[str, str] | None:
    """The module and function of the command that is named most like the distribution, or of its only one."""
    scripts = _SCRIPT.findall("".join(_SECTION.findall(entry_points + "\n")))
    same = [each for each in scripts if canonical(each[0]) == distribution]
    alike = [each for each in scripts if canonical(each[0]).startswith(distribution)]
    chosen = same or alike or (scripts if len(scripts) == 1 else [])
    return (chosen[0][1], chosen[0][2]) if chosen else None


def _unconditional(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for each in body:
        if isinstance(each, ast.With):
            yield from _unconditional(each.body)
        elif isinstance(each, ast.Import | ast.ImportFrom | ast.Expr | ast.Assign | ast.Return):
            yield each


def _called(statement: ast.stmt) -> str:
    match statement:
        case ast.Expr(ast.Call(ast.Name(name))) | ast.Return(ast.Call(ast.Name(name))):
            return name
        case ast.Assign(value=ast.Call(ast.Name(name))):
            return name
    return ""


def imported_by(module: str, function: str, tops: Container[str], finder: Finder) -> list[str]:
    """Below `tops`. A module that starts the program as it is imported is left out."""
    found: dict[str, None] = {}
    calls = [(module, function)]
    for name, function in calls:
        own = finder.find(name) if name.partition(".")[0] in tops else None
        source = source_of(own.path) if own and own.path.endswith(".py") else ""
        if not own or not source or _STARTS_AT_IMPORT.search(source) or len(calls) > _MOST_FUNCTIONS:
            continue
        found[name] = None
        package = name if own.folders else name.rpartition(".")[0]
        defined = {each.name: each.body for each in top_level(source) if isinstance(each, ast.FunctionDef)}
        steps = list(_unconditional(defined.get(function, [])))
        lines = (f"\n{ast.unparse(each)}" for each in steps if isinstance(each, ast.Import | ast.ImportFrom))
        inner = list(statements("".join(lines), package))
        origins = {each: other for other, taken in (*statements(source, package), *inner) for each in taken}
        origins |= dict.fromkeys(defined, name)
        called = filter(origins.__contains__, map(_called, steps) if function in defined else [function])
        modules = (each for other, taken in inner for each in (other, *finder.submodules(other, taken)))
        reached = [*((each, "") for each in modules), *((origins[each], each) for each in called)]
        calls += (
            each for each in dict.fromkeys(reached) if each not in calls and each[0].partition(".")[0] in tops
        )
    return list(found)
