"""Looks up the names that a package's loaded modules use of other modules, also inside their functions."""

from __future__ import annotations

import ast
import contextlib
import importlib
import inspect
import sys
from types import ModuleType
from typing import Any, Iterator

_CONDITIONAL = (ast.If, ast.Try, ast.IfExp, ast.BoolOp)


def _asked(node: ast.AST, names: dict[str, Any]) -> ModuleType | None:
    """The module that an expression such as `wp.types` stands for."""
    if isinstance(node, ast.Attribute):
        outer = _asked(node.value, names)
        found = vars(outer).get(node.attr) if outer else None
    else:
        found = names.get(node.id) if isinstance(node, ast.Name) else None
    return found if isinstance(found, ModuleType) else None


def _has(module: ModuleType, name: str) -> bool:
    with contextlib.suppress(ImportError):
        return hasattr(module, name) or bool(importlib.import_module(f"{module.__name__}.{name}"))
    return False


def _run_by_python(node: ast.AST, names: dict[str, Any], left_out: tuple[type, ...]) -> Iterator[ast.AST]:
    """Less annotations, and functions under a module's decorator: those may be kernels in its language."""
    marks = (one for each in getattr(node, "decorator_list", ()) for one in ast.walk(each))
    if isinstance(node, left_out) or any(_asked(each, names) for each in marks):
        return
    yield node
    annotations = getattr(node, "annotation", None), getattr(node, "returns", None)
    for each in ast.iter_child_nodes(node):
        if each not in annotations:
            yield from _run_by_python(each, names, left_out)


def _lacking_in(
    user: ModuleType, others: list[str], left_out: tuple[type, ...]
) -> Iterator[tuple[ModuleType, str]]:
    source = inspect.getsource(user)
    for node in _run_by_python(ast.parse(source), vars(user), left_out):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Load):
            asked = _asked(node.value, vars(user))
            # A name that is also spelt as a string may be asked for first.
            is_guarded = f'"{node.attr}"' in source or f"'{node.attr}'" in source
            is_doubted = asked and asked.__name__.partition(".")[0] in others
            if asked and is_doubted and not is_guarded and not _has(asked, node.attr):
                yield asked, node.attr


def lacking(modules: list[str], others: list[str], *, under_conditions: bool) -> Iterator[dict[str, Any]]:
    """What the modules below `modules` use of the top-level `others` in vain, in the form of `blame`."""
    starts = tuple(f"{each}." for each in modules)
    own = [each for key, each in list(sys.modules.items()) if f"{key}.".startswith(starts)]
    for user in own if others else ():
        with contextlib.suppress(Exception):
            for asked, name in _lacking_in(user, others, () if under_conditions else _CONDITIONAL):
                yield {
                    "type": "AttributeError",
                    "message": f"{user.__name__} uses {asked.__name__}.{name}",
                    "of_system": False,
                    "frames": [[user.__file__, ""]],
                    "name": f"{asked.__name__}.{name}",
                    "module": asked.__name__,
                    "file": asked.__file__ or "",
                }
