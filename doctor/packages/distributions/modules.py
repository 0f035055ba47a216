"""Finds modules on the examined Python's import path, and reads their source. None is imported."""

import ast
import os
import re
import sys
import warnings
from collections.abc import Container, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from gpudoctor.core.units import MIB
from gpudoctor.packages.distributions.statements import BLOCK, absolute_name
from gpudoctor.packages.platforms import LINUX, Platform
from gpudoctor.system import text_files

SOURCE_LIMIT = 2 * MIB
_DEFINES_UNSEEN = (
    "def __getattr__",
    "globals()",
    "locals()",
    "vars()",
    "sys.modules",
    "exec(",
    "__all__.append",
)
FOR_TYPE_CHECKERS = re.compile(rf"\nif (?:\w+\.)?TYPE_CHECKING\b{BLOCK}")
# The dummies of Hugging Face's packages only repeat the names of a back end that is absent.
_STAR = re.compile(r"from (?![\w.]*\.dumm)\S+ import \*")
_STARRED = re.compile(r"\bfrom +([\w.]+) +import +\*")
_MOST_STARRED = 40
_LINES_OF_A_LIST = 100
_PARSED_KEPT = 64
_LISTS_NAMES = re.compile(r"""\n__all__[^=\n]*= \[[^]"']*["']""")
_REMOVED = {
    "asynchat", "asyncore", "cgi", "crypt", "distutils", "imghdr", "imp", "lib2to3", "pipes", "sndhdr",
    "telnetlib", "uu", "xdrlib",
}  # fmt: skip
"""What Python 3.12 and 3.13 dropped of the modules that are source files."""
# The examined Python may be older or newer than ours.
_STANDARD = (
    sys.stdlib_module_names | _REMOVED | {"__main__", "annotationlib", "audioop", "compression", "parser"}
)


class Module(NamedTuple):
    """`path` is a source file, a compiled module, or the folder of a namespace package."""

    path: str
    folders: tuple[str, ...] = ()

    @property
    def is_compiled(self) -> bool:
        return self.path.endswith((".so", ".pyd"))


class Finder:
    """Finds modules on an import path.

    `mapped` has the folders of editable installs, and `absent` the attributes that are known not to be there.
    """

    def __init__(
        self,
        path: Sequence[str],
        mapped: Mapping[str, str],
        platform: Platform = LINUX,
        absent: Container[str] = (),
    ) -> None:
        self._path, self._mapped, self._platform, self._absent = tuple(path), mapped, platform, absent
        self._listed: dict[str, dict[str, list[str]]] = {}
        self._found: dict[str, Module | None] = {}
        self._spelt: dict[str, tuple[str, list[str]]] = {}
        self._namesakes: dict[str, bool] = {}
        self._sets_names: dict[str, bool] = {}

    def find(self, name: str) -> Module | None:
        if name not in self._found:
            parent, _, last = name.rpartition(".")
            folders = (self.find(parent) or Module("")).folders if parent else self._path
            found = self._in(folders, last)
            if name in self._mapped and not (found and found.path.endswith(".py")):
                found = self._in([os.path.dirname(self._mapped[name])], os.path.basename(self._mapped[name]))
            self._found[name] = found
        return self._found[name]

    def submodules(self, package: str, taken: Iterable[str]) -> list[str]:
        """Those that `from package import` loads. A name that the package sets on itself comes first."""
        module = self.find(package) or Module("")
        found = [name for each in taken if module.folders and self.find(name := f"{package}.{each}")]
        if found and module.path not in self._sets_names:
            source = source_of(module.path) if module.path.endswith(".py") else ""
            self._sets_names[module.path] = "= sys.modules[__name__]" in source and "setattr(" in source
        return [] if self._sets_names.get(module.path) else found

    def is_standard(self, name: str) -> bool:
        """Whether the examined Python has it. setuptools brings distutils back."""
        top = name.partition(".")[0]
        if top in _REMOVED and self.find("os"):
            return bool(self.find(top) or (top == "distutils" and self.find("_distutils_hack")))
        return top in _STANDARD and top not in self._platform.absent_modules

    def may_define(self, name: str, attribute: str) -> bool:
        """False for a module of plain source, or with whole stubs, whose code never names the attribute.

        Its `from x import *` statements are followed. A namespace package has only its submodules.
        """
        asked = [name]
        for each in asked:
            if len(asked) > _MOST_STARRED or self._may_hold(each, attribute, is_starred=each != name):
                return True
            asked += (one for one in self._starred(each) if one not in asked)
        return False

    def _starred(self, name: str) -> list[str]:
        module = self.find(name) or Module("")
        package = name if module.folders else name.rpartition(".")[0]
        return [absolute_name(each, package) for each in self._spelt.get(module.path, ("", []))[1]]

    def _may_hold(self, name: str, attribute: str, *, is_starred: bool) -> bool:
        module = self.find(name)
        if module is None or attribute.startswith("__"):
            return True
        if f"{name}.{attribute}" in self._absent:
            return self.find(f"{name}.{attribute}") is not None
        if not module.path.endswith(".py"):
            return module.path not in module.folders or self.find(f"{name}.{attribute}") is not None
        if module.path not in self._spelt:
            self._spelt[module.path] = _spelling(module.path)
        text, _ = self._spelt[module.path]
        if is_starred and attribute.startswith("_") and "__all__" not in (text or source_of(module.path)):
            return False
        return not text or _may_bind(text, attribute) or self.find(f"{name}.{attribute}") is not None

    def defines_namesake(self, path: str, name: str) -> bool:
        """Whether config.py defines `config`, say. Its package may give that object the module's place."""
        if path not in self._namesakes:
            source = source_of(path) if path.endswith(".py") else ""
            definitions = (f"\n{name} =", f"\ndef {name}(", f"\nclass {name}")
            self._namesakes[path] = any(each in source for each in definitions)
        return self._namesakes[path]

    def _entries(self, folder: str) -> dict[str, list[str]]:
        if folder not in self._listed:
            self._listed[folder] = {}
            for entry in text_files.names(folder):
                self._listed[folder].setdefault(entry.partition(".")[0], []).append(entry)
        return self._listed[folder]

    def _in(self, folders: Iterable[str], name: str) -> Module | None:
        portions = []
        for folder in folders:
            entries = self._entries(folder).get(name, [])
            if name in entries:
                portions.append(f"{folder}/{name}")
                if first := self._file(portions[-1], "__init__"):
                    return Module(first, (portions[-1],))
            if entries and (file := self._file(folder, name)):
                return Module(file)
        return Module(portions[0], tuple(portions)) if portions else None

    def _file(self, folder: str, name: str) -> str | None:
        entries = self._entries(folder).get(name, [])
        files = (
            each
            for end in (self._platform.module_ending, ".py", ".pyc")
            for each in entries
            if each.endswith(end)
        )
        return next((f"{folder}/{each}" for each in files), None)


def source_of(path: str) -> str:
    with suppress(OSError):
        if os.path.getsize(path) <= SOURCE_LIMIT:
            return "\n" + text_files.read(path).removeprefix("\ufeff")
    return ""


def _lists_lazy_names(source: str) -> bool:
    """A package that loads its names lazily tells them all to type checkers."""
    told = "".join(FOR_TYPE_CHECKERS.findall(source + "\n"))
    return told.count("\n") > _LINES_OF_A_LIST and not _STAR.search(source)


def _spelling(path: str) -> tuple[str, list[str]]:
    """A text with every name that the module defines, or an empty one; and the modules of its `import *`."""
    source, stubs = source_of(path), source_of(f"{path}i")
    # Stubs with an empty `__all__`, such as OpenCV's, lack names that the binary defines.
    are_whole = bool(_LISTS_NAMES.search(stubs)) and "import *" not in stubs
    is_plain = not any(word in source for word in _DEFINES_UNSEEN)
    if source and (are_whole or ((not is_plain or "import *" in source) and _lists_lazy_names(source))):
        return source + stubs, []
    return (source + stubs, _STARRED.findall(source)) if source and is_plain else ("", [])


def _may_bind(text: str, name: str) -> bool:
    """Parsing is slow, so it is left for a name that is there, and not in a definition or a list."""
    if name not in text:
        return False
    usual = (f"def {name}(", f"class {name}(", f"class {name}:", f"\n{name} =", f'"{name}"', f" {name},\n")
    if any(each in text for each in usual):
        return True
    names = _names_in_code(text)
    return not names or name in names


@lru_cache(maxsize=_PARSED_KEPT)
def _names_in_code(text: str) -> set[str]:
    """Less comments, docstrings, what it imports under another name, and attributes that it only reads."""
    found = set()
    for node in ast.walk(ast.Module(top_level(text), [])):
        match node:
            case ast.alias(name, alias):
                found.add(alias or name.partition(".")[0])
            case ast.Name(name) | ast.Attribute(attr=name, ctx=ast.Store()) | ast.keyword(str(name)):
                found.add(name)
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                found.add(name)
            case ast.Constant(str(name)) if " " not in name:
                found.update(name.split("."))
    return found


def top_level(source: str) -> list[ast.stmt]:
    with (
        warnings.catch_warnings(action="ignore"),
        suppress(SyntaxError, ValueError, RecursionError, MemoryError),
    ):
        return ast.parse(source).body
    return []
