"""Follows the statements of a setup.py to the extensions that it declares."""

import ast
import re
import warnings
from contextlib import suppress

from gpudoctor.project.builds import python_values as values
from gpudoctor.project.builds.extensions import KINDS, Extension, units_of
from gpudoctor.project.builds.python_expressions import Expressions, Function
from gpudoctor.project.builds.python_values import ERRORS, Imported, Value, elements
from gpudoctor.project.builds.reading import Reading
from gpudoctor.project.builds.units import UNKNOWN

NAME = "setup.py"
# Imports that succeed where an extension is built for CUDA. Any other in a `try` is taken to fail.
_USUAL_IMPORTS = re.compile(
    r"torch(?!_)|setuptools|distutils|packaging|pkg_resources|numpy|Cython|wheel|pybind11"
)
_ABOUT_CUDA = re.compile(r"(?i)cuda|nvcc|\.cu$")
_ABOUT_OTHER_GPUS = re.compile(r"(?i)(?<![a-z])(?:hip|rocm|npu|mlu|musa|xpu|mps)")
_MUTATING = ("append", "extend", "insert", "remove", "update")


class _Jump(Exception):
    """`return`, `break`, `continue` or `raise`."""

    def __init__(self, node: ast.stmt, value: Value = None) -> None:
        self.node, self.value = node, value


class _Script(Expressions):
    def __init__(self, reading: Reading) -> None:
        super().__init__(reading)
        self.extensions: list[Extension] = []
        self.guesses = 0
        self.doubt = ""
        self._calling: set[Function] = set()

    def run(self, body: list[ast.stmt]) -> None:
        with self.reading.deeper():
            for node in body:
                self.reading.step()
                if handler := getattr(self, f"_do_{type(node).__name__.lower()}", None):
                    with suppress(*ERRORS):
                        handler(node)

    def call_own(self, function: Function, given: list[Value], named: dict[str, Value]) -> Value:
        if function in self._calling:
            return UNKNOWN
        node, outer, parameters = function.node, self.scope, function.node.args
        names = [each.arg for each in (*parameters.posonlyargs, *parameters.args)]
        keywords = [each.arg for each in parameters.kwonlyargs]
        self.scope = function.scope.new_child()
        self._calling.add(function)
        try:
            defaults = [*zip(names[::-1], parameters.defaults[::-1], strict=False)]
            defaults += zip(keywords, parameters.kw_defaults, strict=True)  # type: ignore[arg-type]
            self.scope.update({name: self.value(default) for name, default in defaults})
            self.scope.update({**dict(zip(names, given, strict=False)), **named})
            if parameters.vararg:
                self.scope[parameters.vararg.arg] = given[len(names) :]
            if parameters.kwarg:
                self.scope[parameters.kwarg.arg] = {
                    k: v for k, v in named.items() if k not in names + keywords
                }
            if isinstance(node, ast.Lambda):
                return self.value(node.body)
            self.run(node.body)
        except _Jump as jump:
            return jump.value if isinstance(jump.node, ast.Return) else UNKNOWN
        finally:
            self.scope = outer
            self._calling.discard(function)
        return None

    def call_other(self, name: str, given: list[Value], named: dict[str, Value], line: int) -> Value:
        kind = name.rpartition(".")[2]
        if kind in KINDS:
            fields = (
                dict(zip(("name", "sources", "include_dirs", "define_macros"), given, strict=False)) | named
            )
            place = self.reading.place(self.reading.path, line)
            self.extensions.append(Extension(fields, kind, place, optional=self.guesses > 0))
            return self.extensions[-1]
        if kind == "cythonize":
            return given[0]
        if name.startswith(("subprocess.", "os.system", "shutil.", "urllib.")) and kind != "which":
            self.doubt = self.doubt or f"{NAME} calls {name} first"
        return UNKNOWN

    def _do_expr(self, node: ast.Expr) -> None:
        self.value(node.value)

    def _do_assign(self, node: ast.Assign) -> None:
        value = self.value(node.value)
        for target in node.targets:
            self.bind(target, value)

    def _do_annassign(self, node: ast.AnnAssign) -> None:
        if node.value:
            self.bind(node.target, self.value(node.value))

    def _do_augassign(self, node: ast.AugAssign) -> None:
        old = self.value(node.target)
        if isinstance(old, list) and isinstance(node.op, ast.Add):
            old += elements(self.value(node.value))
        else:
            self.bind(node.target, self.value(ast.BinOp(node.target, node.op, node.value)))

    def _do_import(self, node: ast.Import) -> None:
        for each in node.names:
            top = each.name.partition(".")[0]
            self.scope[each.asname or top] = Imported(each.name if each.asname else top)

    def _do_importfrom(self, node: ast.ImportFrom) -> None:
        for each in node.names:
            self.scope[each.asname or each.name] = self.imported(f"{node.module}.{each.name}")

    def _do_functiondef(self, node: ast.FunctionDef) -> None:
        self.scope[node.name] = Function(node, self.scope)

    def _do_return(self, node: ast.Return | ast.Break | ast.Continue) -> None:
        raise _Jump(node, self.value(node.value) if isinstance(node, ast.Return) else None)

    _do_break = _do_continue = _do_return

    def _do_global(self, node: ast.Global) -> None:
        """All of the function's names are then the module's, which is near enough."""
        self.scope.maps[-1].update(self.scope.maps[0])
        self.scope.maps[0] = self.scope.maps[-1]

    def _do_with(self, node: ast.With) -> None:
        for item in node.items:
            self.value(item.context_expr)
            if item.optional_vars:
                self.bind(item.optional_vars, UNKNOWN)
        self.run(node.body)

    def _do_try(self, node: ast.Try) -> None:
        first = node.body[0]
        module = first.names[0].name if isinstance(first, ast.Import) else getattr(first, "module", None)
        if module and node.handlers and not _USUAL_IMPORTS.match(module):
            self.run(node.handlers[0].body + node.finalbody)
        else:
            self.run(node.body + node.orelse + node.finalbody)

    def _do_for(self, node: ast.For) -> None:
        for item in elements(self.value(node.iter)):
            self.reading.step()
            self.bind(node.target, item)
            try:
                self.run(node.body)
            except _Jump as jump:
                if isinstance(jump.node, ast.Return):
                    raise
                if isinstance(jump.node, ast.Break):
                    return
        self.run(node.orelse)

    def _nodes(self, body: list[ast.stmt]) -> list[ast.AST]:
        found = [each for statement in body for each in ast.walk(statement)]
        self.reading.step(len(found))
        return found

    def _do_if(self, node: ast.If) -> None:
        if (truth := self.truth(node.test)) is not None:
            self.run(node.body if truth else node.orelse)
            return
        words = [str(getattr(each, "id", "") or getattr(each, "attr", "")) for each in self._nodes(node.body)]
        asked = " ".join(str(vars(each).get("id") or vars(each).get("attr")) for each in ast.walk(node.test))
        if _ABOUT_OTHER_GPUS.search(asked) and not isinstance(node.test, ast.UnaryOp | ast.BoolOp):
            self.run(node.orelse)
            return
        takes_body = not node.orelse or any(map(_ABOUT_CUDA.search, words))
        takes_body &= not isinstance(node.body[-1], ast.Return | ast.Raise | ast.Continue | ast.Break)
        self.guesses += 1
        try:
            self.run(node.body if takes_body else node.orelse)
        finally:
            self.guesses -= 1
            self._doubt_effects_of(node.body + node.orelse)

    def _do_while(self, node: ast.While) -> None:
        self._doubt_effects_of(node.body)

    def _doubt_effects_of(self, body: list[ast.stmt]) -> None:
        """Each list that these statements change gets an unknown element, and each switch becomes unknown."""
        for node in self._nodes(body):
            if isinstance(node, ast.Attribute) and node.attr in _MUTATING:
                target = node.value
            elif isinstance(node, ast.Name | ast.Subscript) and isinstance(node.ctx, ast.Store):
                target = node
            else:
                continue
            value = self.value(target) if isinstance(target, ast.Name | ast.Subscript) else None
            if isinstance(value, bool):
                self.bind(target, UNKNOWN)
            for each in value.values() if isinstance(value, dict) else [value]:
                if isinstance(each, list) and not any(map(values.is_unknown, each[-1:])):
                    each.append(UNKNOWN)


def read_setup(reading: Reading) -> None:
    try:
        with warnings.catch_warnings(action="ignore"):
            text = reading.text_of(reading.path) or ""
            tree = ast.parse(text.encode(errors="replace").decode())
    except (SyntaxError, ValueError, MemoryError):
        reading.is_whole = False
        return
    script = _Script(reading)
    with suppress(_Jump):
        script.run(tree.body)
    # A class of the script's own may do anything.
    by_ninja = reading.machine.has_ninja and not re.search(r"use_ninja|(?m:^\s*class .*BuildExtension)", text)
    for extension in script.extensions:
        reading.units += units_of(extension, reading, script.library.environment, script.doubt, by_ninja)
