"""Says whose code an exception passed through, and which module lacked what it asked for."""

from __future__ import annotations

import os
import re
import sys
import traceback
from types import ModuleType
from typing import Any

_MOST_FRAMES = 300
_MOST_CHAINED = 20
_NO_NAME = re.compile(r"cannot import name '(\w+)' from '")
_NO_ATTRIBUTE = re.compile(r"(?:module '([\w.]+)'|.*) has no attribute '?(\w+)")
_NOT_EXPORTED = re.compile(r"([\w.]+) does not export expected C (?:function|variable) (\w+)")
_OTHER_CALL = re.compile(r"(\w+)[\w.<>]*\(\) (?:got |missing \d|takes )")


def _earlier(error: BaseException) -> BaseException | None:
    """What it was raised for. Work that fails in a handler, as in filling a cache, is another matter."""
    handled = error.__context__
    if error.__cause__ or handled is None or handled.__traceback__ is None:
        return error.__cause__
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_fallback = isinstance(error, ImportError) or isinstance(handled, (OSError, ImportError))
    return handled if is_fallback or frames[-1:] == [handled.__traceback__.tb_frame] else None


def _chain(error: BaseException) -> list[BaseException]:
    found = [error]
    while len(found) < _MOST_CHAINED and (earlier := _earlier(found[-1])):
        found.append(earlier)
    return found


def messages(error: BaseException) -> str:
    """The exceptions that led to it, the earliest first."""
    return "".join("".join(traceback.format_exception_only(type(each), each)) for each in _chain(error)[::-1])


def _definer(name: str) -> str:
    """The module that defines a function or class of this name, if one package alone does."""
    holders = [
        key
        for key, module in list(sys.modules.items())
        if isinstance(module, ModuleType) and getattr(vars(module).get(name), "__module__", None) == key
    ]
    return holders[0] if len({each.partition(".")[0] for each in holders}) == 1 else ""


def _lack(error: BaseException) -> tuple[str, str] | None:
    """The module that was asked, and for what. No module was asked for a top-level one."""
    text = str(error)
    if isinstance(error, ModuleNotFoundError) and error.name:
        return error.name.rpartition(".")[0], error.name
    if isinstance(error, ImportError) and error.name and (match := _NO_NAME.match(text)):
        return error.name, f"{error.name}.{match[1]}"
    if isinstance(error, ImportError) and (match := _NOT_EXPORTED.match(text)):  # Cython's words.
        return match[1], f"{match[1]}.{match[2]}"
    if isinstance(error, AttributeError) and (match := _NO_ATTRIBUTE.match(text)):
        if match[1]:
            return match[1], f"{match[1]}.{match[2]}"
        owner = getattr(error, "obj", None)
        kind = owner if isinstance(owner, type) else type(owner)
        # Python's own objects are given attributes by their users.
        path = getattr(sys.modules.get(kind.__module__), "__file__", None) or ""
        is_pythons = not path or os.path.dirname(path) == os.path.dirname(os.__file__)
        return None if is_pythons else (kind.__module__, f"{kind.__name__}.{match[2]}")
    if isinstance(error, TypeError) and (match := _OTHER_CALL.match(text)) and (module := _definer(match[1])):
        return module, ""
    return None


def _is_of_loading(error: BaseException) -> bool:
    return isinstance(error, (OSError, ImportError)) and ".so" in str(error) and not _lack(error)


def blame(error: BaseException) -> dict[str, Any]:
    """About one exception of the chain: a library's that did not load, the last that lacked something, or
    the first. `frames` has each frame's file and function, the innermost first.
    """
    chain = _chain(error)
    telling = (at for test in (_is_of_loading, _lack) for at, each in enumerate(chain) if test(each))
    told = next(telling, len(chain) - 1)
    module, name = _lack(chain[told]) or ("", "")
    frames = [
        [frame.f_code.co_filename, frame.f_code.co_name]
        for each in reversed(chain[: told + 1])
        for frame, _ in reversed(list(traceback.walk_tb(each.__traceback__)))
        if not frame.f_code.co_filename.startswith("<")
    ]
    asked = sys.modules.get(module)
    return {
        "type": type(chain[told]).__name__,
        "message": str(chain[told]),
        "of_system": isinstance(chain[told], (OSError, MemoryError)),
        "frames": frames[:_MOST_FRAMES],
        "name": name,
        "module": module,
        "file": (vars(asked).get("__file__") if isinstance(asked, ModuleType) else "") or "",
    }
