"""Follows a package's imports through its own source, as far as they are certain to be made.

Only statements at the left margin count: those under `try`, `if` or `def` may never run or be forgiven.
The exceptions are an `if` that only asks whether something is installed, and a `try` that raises again.
"""

import ast
import os
import re
import textwrap
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, lru_cache

from gpudoctor.packages.distributions.guards import Guarded, Guards
from gpudoctor.packages.distributions.modules import Finder, Module, source_of, top_level
from gpudoctor.packages.distributions.statements import BLOCK, moved_to_margin, statements
from gpudoctor.system import text_files

_CDLL = re.compile(
    r"""\n(?:\w+ *= *)?(?:ctypes\.)?(?:CDLL|cdll\.LoadLibrary)\(["'](lib[\w+-]+\.so[.\d]*)["']"""
)
_UNDER_IF = re.compile(r"(?m)^if (?!.*(?:TYPE_CHECKING|__name__)).*:\n((?: .*\n?|\n)+)")
_TRIED = re.compile(rf"\ntry:{BLOCK}\nexcept\b{BLOCK}(?!\nexcept)")
_SIBLINGS = re.compile(
    r"""endswith\(["'](\w*\.py)["']\)\]\n(?:#.*\n)*\w+ = \[importlib\.import_module\(f["']([\w.]+)\.\{"""
)
_SUPPLIES_SUBMODULES = ("meta_path", "__path__", "sys.modules")
# Triton 3.2 dropped `ops`, and left the name in its list.
_SUPPLIES_NOTHING = re.compile(r"\n__all__ *= *[\[(][^\])]*|\n *#.*")
_FILES_FOR_HOOKS = 40
_PACKAGES_KEPT = 8
COMPILED_NAME = re.compile(r"_C|_C_\w+|_ext|\w+_cuda\w*|\w+_CUDA|\w+_kernels")
"""How extensions for the GPU are usually named."""


def _insisted_on(source: str) -> Iterator[str]:
    """The import statements of each `try` whose one handler only words the error anew."""
    for body, handler in _TRIED.findall(source + "\n") if "\ntry:" in source else ():
        if "\nraise" in "\n" + textwrap.dedent(handler):
            yield moved_to_margin(body)


def _unforgiven(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """A module's plain statements, and those outside `try` in a function that they call and that raises."""
    plain = [each for each in body if isinstance(each, ast.Expr | ast.Assign)]
    calls = (each.value.func for each in plain if isinstance(each.value, ast.Call))
    called = {each.id for each in calls if isinstance(each, ast.Name)}
    yield from plain
    for each in body:
        if isinstance(each, ast.FunctionDef) and each.name in called:
            untried = [one for one in each.body if not isinstance(one, ast.Try)]
            if any(isinstance(node, ast.Raise) for one in untried for node in ast.walk(one)):
                yield from untried


class Imports:
    """What importing `entries` brings in. Other distributions' source is not followed.

    With `under_if`, every condition at the left margin is taken to hold.
    """

    def __init__(
        self, finder: Finder, entries: Sequence[str], most_files: int, *, under_if: bool = False
    ) -> None:
        self._finder, self._under_if = finder, under_if
        self._own = tuple(f"{each.partition('.')[0]}." for each in entries)
        self.packages: dict[str, str] = {}
        """For each source file, the package that its relative imports start from."""
        self.sources: dict[str, str] = {}
        self.compiled: set[str] = set()
        """The compiled modules, each without its ending."""
        self.modules: dict[str, str] = {}
        """Each module that is imported, and the first file that imports it."""
        self._guards = Guards(finder)
        self._guarded: dict[str, list[Guarded]] = {}
        self._mentions: dict[tuple[str, ...], bool] = {}
        self._taken: dict[tuple[str, str], str] = {}
        queue = deque((each, "") for each in entries)
        while queue and len(self.sources) < most_files:
            name, importer = queue.popleft()
            if name and name not in self.modules:
                self.modules[name] = importer
                queue.append((name.rpartition(".")[0], importer))
                queue.extend(self._follow(name))

    def _follow(self, name: str) -> Iterator[tuple[str, str]]:
        if not f"{name}.".startswith(self._own) and "." in name:
            return
        if not (module := self._finder.find(name)):
            return
        if module.is_compiled:
            self.compiled.add(stem(module.path))
        elif module.path.endswith(".py") and f"{name}.".startswith(self._own):
            package = self.packages[module.path] = name if module.folders else name.rpartition(".")[0]
            source = source_of(module.path)
            guarded = self._guarded[module.path] = list(self._guards.in_source(source, package))
            source += "".join((*(each.text for each in guarded), *_insisted_on(source)))
            self.sources[module.path] = source
            yield from ((each, "") for each in self._siblings(source, package, module))
            if self._under_if:
                source = _UNDER_IF.sub(lambda block: textwrap.dedent(block[1]), source)
            for other, taken in statements(source, package):
                yield other, module.path
                if f"{other}.".startswith(self._own):
                    yield from ((each, module.path) for each in self._finder.submodules(other, taken))
                    self._taken |= {(other, each): module.path for each in taken if each == "_C"}
                elif not self._finder.is_standard(other):
                    self._taken |= {(other, each): module.path for each in taken}

    def _siblings(self, source: str, package: str, module: Module) -> Iterator[str]:
        """A package that fills a registry lists its own folder, and imports each file with some ending."""
        for ending, named in _SIBLINGS.findall(source) if module.folders else ():
            files = text_files.names(module.folders[0]) if named == package else []
            yield from (f"{package}.{each.removesuffix('.py')}" for each in files if each.endswith(ending))

    def needs(self, modules: Iterable[str]) -> bool:
        """Whether it imports one of them, without first asking if it is installed."""
        return any(each in self.modules and not self.asks_for([each]) for each in modules)

    def asks_for(self, modules: Iterable[str]) -> bool:
        return any(each.partition(".")[0] in self._asked_for for each in modules)

    @cached_property
    def _asked_for(self) -> set[str]:
        return {each.module for guarded in self._guarded.values() for each in guarded}

    def forgives(self, modules: Iterable[str]) -> bool:
        """Whether it may do without them when they are installed, but cannot be imported."""
        tops = {each.partition(".")[0] for each in modules}
        return any(
            self._guards.forgives(each, self.sources[path], self.packages[path])
            for path, guarded in self._guarded.items()
            for each in guarded
            if each.module in tops
        )

    def used_if_installed(self) -> set[str]:
        """In its functions, as peft tries each quantiser for every layer."""
        sources = self.sources.items()
        return {
            each for path, text in sources for each in self._guards.in_functions(text, self.packages[path])
        }

    @cached_property
    def foreign(self) -> list[str]:
        """The installed modules that it imports, less its own and Python's."""
        others = (name for name in self.modules if not f"{name}.".startswith(self._own))
        return [name for name in others if not self._finder.is_standard(name) and self._finder.find(name)]

    def checks_version(self, distribution: str) -> bool:
        """Whether it holds a requirement to the letter as it is imported, as transformers does."""
        sources = (source for source in self.sources.values() if f'"{distribution}"' in source)
        return any(re.search(r"\n +require_version\w*\(", source) for source in sources)

    def mentions(self, *words: str) -> bool:
        if words not in self._mentions:
            self._mentions[words] = any(word in source for source in self.sources.values() for word in words)
        return self._mentions[words]

    def loads(self, path: str) -> bool:
        """Whether the file is imported, or named in a statement that is certain to run."""
        return stem(path) in self.compiled or self.names_file(os.path.basename(path))

    def names_file(self, name: str) -> bool:
        """Whether a string that ends in `name` is in a statement that is certain to run."""
        return any(
            isinstance(node, ast.Constant) and isinstance(node.value, str) and node.value.endswith(name)
            for source in self.sources.values()
            if name in source
            for statement in _unforgiven(top_level(source))
            for node in ast.walk(statement)
        )

    @cached_property
    def opened(self) -> list[str]:
        """The libraries that it has ctypes look for by name."""
        sources = (source for source in self.sources.values() if "ctypes" in source)
        return [name for source in sources for name in _CDLL.findall(source)]

    def _real_statements(self, importer: str) -> Iterator[tuple[str, list[str]]]:
        """Without the lines that only look like imports, as in a docstring."""
        nodes = top_level(self.sources[importer])
        text = "".join(
            f"\n{ast.unparse(each)}" for each in nodes if isinstance(each, ast.Import | ast.ImportFrom)
        )
        return statements(text, self.packages[importer])

    def is_certain(self, name: str) -> bool:
        """Whether `name` is imported."""
        importer = self.modules.get(name)
        if not importer:
            return importer is not None
        return any(f"{each}.".startswith(f"{name}.") for each, _ in self._real_statements(importer))

    def _may_define(self, module: str, name: str, importer: str) -> bool:
        if (
            f"{module}.".startswith(self._own)
            and self.packages[importer] == module
            and importer.endswith("/__init__.py")
        ):
            return bool(self._finder.find(f"{module}.{name}")) or f"{name} =" in self.sources[importer]
        return self._finder.may_define(module, name)

    @cached_property
    def missing_names(self) -> list[str]:
        """What it takes from other distributions' modules whose source has no such word, or its own `_C`."""
        return [
            f"{module}.{name}"
            for (module, name), importer in sorted(self._taken.items())
            if not self._may_define(module, name, importer)
            and any(each == module and name in taken for each, taken in self._real_statements(importer))
        ]

    @cached_property
    def missing(self) -> list[str]:
        """The modules that it imports, that are not there, and that no import hook is seen to supply."""
        absent = [
            name
            for name, importer in self.modules.items()
            if importer and not self._finder.is_standard(name) and not self._finder.find(name)
        ]
        return [name for name in absent if not self._may_be_supplied(name) and self.is_certain(name)]

    def _may_be_supplied(self, name: str) -> bool:
        parent, _, last = name.rpartition(".")
        if not parent:
            return self.mentions("sys.path.", "addsitedir", f"sys.modules['{name}", f'sys.modules["{name}')
        module = self._finder.find(parent)
        if module is None or not module.folders or module.is_compiled:
            return True
        source = source_of(module.path) if module.path.endswith(".py") else ""
        code = _SUPPLIES_NOTHING.sub("", source)
        return any(word in code for word in _SUPPLIES_SUBMODULES) or bool(re.search(rf"\b{last}\b", code))


@lru_cache(maxsize=_PACKAGES_KEPT)
def _hooks(finder: Finder, top: str) -> list[str]:
    sources = Imports(finder, [top], _FILES_FOR_HOOKS).sources.values()
    return [each for each in sources if "meta_path" in each or "sys.modules[" in each]


def is_kept_by_hook(finder: Finder, name: str) -> bool:
    """A package that has moved a module may keep its old name, by an import hook in another of its files."""
    top, dot, _ = name.partition(".")
    return bool(dot) and any(f'"{name}"' in each or f"'{name}'" in each for each in _hooks(finder, top))


def stem(path: str) -> str:
    """A compiled module's path without its ending, which differs from Python to Python."""
    folder, name = os.path.split(path)
    return f"{folder}/{name.partition('.')[0]}"
