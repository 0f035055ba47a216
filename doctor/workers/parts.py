"""Imports the subpackages of a package that leaves most of them for its users to import."""

from __future__ import annotations

import importlib
import pkgutil
import re
import sys
from typing import Any, Callable

from .blame import blame
from .names import lacking

_NOT_ITS_JOB = re.compile(
    r"^_|test|example|sample|demo|bench|^docs?$|script|^tools?$|setup|contrib|experimental|deprecated|legacy"
    r"|third|vendor|extern"
)


def _left_to_users(name: str) -> list[str]:
    inner = pkgutil.iter_modules(getattr(importlib.import_module(name), "__path__", []))
    every = [f"{name}.{each.name}" for each in inner if each.ispkg and not _NOT_ITS_JOB.search(each.name)]
    left = [each for each in every if each not in sys.modules]
    return left if 2 * len(left) > len(every) else []


def main(request: dict[str, Any], emit: Callable[[dict[str, Any]], None]) -> None:
    """`used` has the modules of the GPU packages that it needs.

    `doubted` has those of distributions whose releases it does not accept.
    """
    for name in request["modules"]:
        importlib.import_module(name)
    for part in [each for name in request["modules"] if "." not in name for each in _left_to_users(name)]:
        try:
            importlib.import_module(part)
        except BaseException as error:
            emit({"part": part, "error": f"{type(error).__name__}: {error}", "blame": blame(error)})
    doubted = lacking(request["modules"], request["doubted"], under_conditions=True)
    for each in (*doubted, *lacking(request["modules"], request["used"], under_conditions=False)):
        emit({"part": each["message"], "error": "there is no such name", "blame": each})
