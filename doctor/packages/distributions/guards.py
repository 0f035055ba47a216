"""Imports under an `if` that only asks whether a module is installed, such as `is_bnb_available()`."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from gpudoctor.packages.distributions.modules import Finder, source_of
from gpudoctor.packages.distributions.statements import BLOCK, absolute_name, moved_to_margin, statements

_FIND_SPEC = r"""find_spec\(["']([\w.]+)["'](?:, (?:package=)?__package__)?\)(?: is not None)?"""
_IS_INSTALLED = rf"(?:\w+\.)*(?:(_?is_(\w+)_available)\(\)|{_FIND_SPEC})"
_IF_INSTALLED = re.compile(rf"\nif (not )?{_IS_INSTALLED}:{BLOCK}(?:\nelse:{BLOCK})?")
_LOOKUP = re.compile(r"""(?:find_spec|_is_package_available)\(["'](\w+)["']\)""")
_ONLY_LOOKS = re.compile(rf"return (?:\w+\.)*{_LOOKUP.pattern}(?: is not None)?")
DEFINITION = re.compile(rf"\ndef (_?is_\w+_available)\({BLOCK}")
_IN_FUNCTION = re.compile(r"\n    if (_?is_\w+_available)\(\):\n+ +(?:from|import) (\w+)")
_MOST_HOPS = 3


class Guarded(NamedTuple):
    """Import statements that run because `module` is installed. `function` is what asks, if it has one."""

    module: str
    function: str
    text: str


class Guards:
    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._read = cache(self._definitions)

    def in_source(self, source: str, package: str) -> Iterator[Guarded]:
        if "_available()" not in source and "find_spec(" not in source:
            return
        for negated, function, name, spec, first, second in _IF_INSTALLED.findall(source + "\n"):
            if not (text := moved_to_margin(second if negated else first)):
                continue
            module = name or absolute_name(spec, package)
            if function and not self._finder.find(module):
                module = _looked_up(name, self._body(function, source, package))
            if module and self._finder.find(module):
                yield Guarded(module, function, text)

    def in_functions(self, source: str, package: str) -> Iterator[str]:
        """The top-level modules that its plain functions import whenever those are installed."""
        for function, module in _IN_FUNCTION.findall(source):
            if self._finder.find(module) and not self.forgives(
                Guarded(module, function, ""), source, package
            ):
                yield module

    def forgives(self, guarded: Guarded, source: str, package: str) -> bool:
        """Whether the guard may be false for a module that is installed and cannot be imported."""
        if not guarded.function:
            return False
        body = self._body(guarded.function, source, package)
        return not body or ("try:" in body and bool(re.search(r"\bimport\b|import_module|__import__", body)))

    def _body(self, function: str, source: str, package: str) -> str:
        """Of a function that the source defines or imports; empty if that is not found."""
        bodies: dict[str, str] = (
            dict(DEFINITION.findall(source + "\n")) if f"def {function}(" in source else {}
        )
        for _ in range(_MOST_HOPS):
            origins = (module for module, names in statements(source, package) if function in names)
            if function in bodies or not (origin := next(origins, "")):
                break
            bodies, source, package = self._read(origin)
        return bodies.get(function, "")

    def _definitions(self, name: str) -> tuple[dict[str, str], str, str]:
        """A module's guards, its source, and the package that its relative imports start from."""
        module = self._finder.find(name)
        source = source_of(module.path) if module and module.path.endswith(".py") else ""
        package = name if module and module.folders else name.rpartition(".")[0]
        return dict(DEFINITION.findall(source + "\n")), source, package


def _looked_up(name: str, body: str) -> str:
    """The module that a guard is not named for: `bnb` may be bitsandbytes, and `flash_attn_2` flash_attn."""
    if only := _ONLY_LOOKS.fullmatch(body.strip()):
        return only[1]
    plain = re.sub(r"_\d+$", "", name)
    return plain if plain in _LOOKUP.findall(body) else ""
