"""Name resolution for Python: scopes, imports of the project's own modules, classes and members."""

import posixpath
import re
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from gpudoctor.project.flow import syntax as s
from gpudoctor.project.flow.files import nearest_first
from gpudoctor.project.flow.state import Frame, Slots
from gpudoctor.project.flow.values import (
    UNKNOWN,
    Class,
    Closure,
    Constant,
    Either,
    External,
    Instance,
    Invocation,
    Mapping,
    Module,
    Place,
    Scope,
    Super,
    Value,
    either,
    is_callable,
    options,
    path_of,
)
from gpudoctor.project.source import Source

if TYPE_CHECKING:
    from gpudoctor.project.flow.interpreter import Interpreter

# A copy of one of these in the project is still the library, whose calls the rules know by name.
_LIBRARIES = {
    "caffe", "torch", "cupy", "tensorflow", "jax", "paddle", "onnxruntime", "numba", "pycuda", "numpy",
    "os", "sys", "threading", "multiprocessing", "concurrent", "asyncio", "functools", "subprocess", "copy",
}  # fmt: skip
# A module without these words is read only when one of its names is used.
_ACTS_ON_IMPORT = re.compile(rb"cuda|CUDA|set_mode|set_device|set_start_method")


@dataclass(eq=False)
class _Deferred(Value):
    module: Value
    name: str


def external_member(owner: Value, name: str, path: str = "") -> Value:
    """The same value each time, so that two reads of `args.gpu` are known to agree."""
    if name not in owner.members:
        owner.members[name] = External(f"{path or path_of(owner) or UNKNOWN}.{name}", owner)
    return owner.members[name]


class PythonNames:
    def __init__(self, interpreter: "Interpreter") -> None:
        self.interpreter, self.state, self.files = interpreter, interpreter.state, interpreter.files
        self.defined: list[Closure] = []
        self._modules: dict[str, Module] = {}
        self._external: dict[str, Value] = {}

    def look_up(self, name: str, scope: Scope | None = None) -> Value:
        scope = scope or self.state.frame.scope
        if holder := scope.holder(name):
            return self._resolved(holder.names[name])
        while scope.parent:
            scope = scope.parent
        for starred in scope.starred:
            if isinstance(starred, Module) and name in self._load(starred).members:
                return self.member(starred, name)
            if path_of(starred).partition(".")[0] in ("threading", "multiprocessing") and name[0].isupper():
                return self.member(starred, name)
        return self._external.setdefault(name, External(name))

    def _resolved(self, value: Value) -> Value:
        if not isinstance(value, _Deferred | Either):
            return value
        return either(
            [self.member(e.module, e.name) if isinstance(e, _Deferred) else e for e in options(value)]
        )

    def slots_for(self, name: str) -> Slots:
        scope = self.state.frame.scope
        if name in scope.outer:
            while scope.parent and (scope is self.state.frame.scope or name not in scope.names):
                scope = scope.parent
        return scope.names

    def member(self, owner: Value, name: str) -> Value:
        if isinstance(owner, Module):
            return self._module_member(owner, name)
        if isinstance(owner, Super):
            mro = owner.this.of.mro
            above = mro[mro.index(owner.above) + 1 :] if owner.above in mro else []
            return self._inherited(above, name, owner.this)
        if isinstance(owner, Instance) and name not in owner.members:
            return self._inherited(owner.of.mro, name, owner)
        if isinstance(owner, Class):
            return self._inherited(owner.mro, name, owner)
        if isinstance(owner, Constant) and name == "parent" and isinstance(owner.value, str):
            return Constant(posixpath.dirname(owner.value), owner.place)
        if path_of(owner) == "threading.local()":
            return External()
        return external_member(owner, name)

    def _module_member(self, module: Module, name: str) -> Value:
        scope = self._load(module).scope
        value = module.members.pop(name, None)  # Removed for now, in case of circular imports.
        if value is not None and not (isinstance(value, _Deferred) and value.module is module):
            module.members[name] = value = self._resolved(value)
            return value
        if submodule := self._module_at(posixpath.join(module.path, name)):
            return submodule
        return self.look_up(name, scope) if scope and scope.starred else external_member(module, name)

    def _inherited(self, mro: list[Value], name: str, this: Value) -> Value:
        classes = (each for each in mro if isinstance(each, Class))
        found = next((each.members[name] for each in classes if name in each.members), None)
        if found is None:
            base = next((path for path in map(path_of, mro) if path not in ("", "object")), UNKNOWN)
            is_method = name.startswith("__") or name in ("start", "run")
            return (
                External(f"{base}().{name}", this) if is_method else external_member(this, name, f"{base}()")
            )
        if not isinstance(found, Closure) or found.is_decorated("staticmethod"):
            return found
        if found.is_decorated("classmethod"):
            return replace(found, this=this.of if isinstance(this, Instance) else this)
        if not isinstance(this, Instance):
            return found
        method = replace(found, this=this)
        if found.is_decorated("property", "functools.cached_property"):
            place = self.interpreter.place(found.function)
            return self.interpreter.calls.call(Invocation(method, [], Mapping([]), place))
        return method

    def bind(self, closure: Closure, arguments: list[Value]) -> tuple[Closure, list[Value]]:
        if closure.owner is None or not closure.function.name or closure.is_decorated("staticmethod"):
            return closure, arguments
        if closure.this is None:
            return replace(closure, this=arguments[0] if arguments else None), arguments
        return closure, [closure.this, *arguments]

    def construct(self, instance: Instance, call: Invocation) -> None:
        self.interpreter.calls.call(replace(call, callee=self.member(instance, "__init__")))

    def call_operator(self, instance: Instance) -> Value:
        return self.member(instance, "__call__")

    def define_function(self, node: s.Function, owner: Class | None = None) -> Closure:
        scope = self.state.frame.scope
        closure = Closure(node, scope, None, owner, [self.interpreter.run(each) for each in node.decorators])
        for parameter in node.parameters:
            if isinstance(parameter.default, s.Call | s.If):
                self.interpreter.run(parameter.default)
        wrapped = closure
        for decorator in filter(is_callable, reversed(closure.decorators)):
            call = Invocation(decorator, [wrapped], Mapping([]), self.interpreter.place(node))
            if isinstance(result := self.interpreter.calls.call(call), Closure):
                wrapped = result
        if wrapped is not closure:
            wrapped = replace(wrapped, owner=owner, decorators=closure.decorators)
        self.state.write(owner.members if owner else scope.names, node.name, wrapped)
        self.defined.append(wrapped)
        return wrapped

    def define_class(self, node: s.Class) -> None:
        bases = [base for each in node.bases for base in options(self.interpreter.run(each))]
        defined = Class(node.name, bases)
        self.state.write(self.state.frame.scope.names, node.name, defined)
        for statement in node.body:
            if isinstance(statement, s.Function):
                self.define_function(statement, defined)
            elif isinstance(statement, s.Assign) and isinstance(statement.target, s.Name):
                defined.members[statement.target.name] = self.interpreter.run(statement.value)

    def run_import(self, node: s.Import) -> None:
        scope = self.state.frame.scope
        module = self._find(node.module, scope.source) or self._library(node.module)
        if isinstance(module, Module):
            for each in (module, node.name and self._module_at(posixpath.join(module.path, node.name))):
                if isinstance(each, Module) and not each.scope:
                    source = self.files.module_source(each.path)
                    if source and _ACTS_ON_IMPORT.search(source.content):
                        self.execute(each, source)
        else:
            imported = External(f"import {node.module}.{node.name}".rstrip("."))
            self.interpreter.calls.call(Invocation(imported, [], Mapping([]), self.interpreter.place(node)))
        if node.name == "*":
            scope.starred.append(module)
        elif node.alias:
            self.state.write(scope.names, node.alias, _Deferred(module, node.name) if node.name else module)

    def _library(self, dotted: str) -> Value:
        top, *rest = dotted.lstrip(".").split(".")
        value = self._external.setdefault(top, External(top or UNKNOWN))
        for name in rest:
            value = external_member(value, name)
        return value

    def _find(self, dotted: str, importer: Source) -> Module | None:
        name = dotted.lstrip(".")
        path, folder = name.replace(".", "/"), posixpath.dirname(importer.path)
        if dots := len(dotted) - len(name):
            for _ in range(dots - 1):
                folder = posixpath.dirname(folder)
            return self._module_at(posixpath.join(folder, path)) if path else self.module(folder)
        if name.partition(".")[0] in _LIBRARIES:
            return None
        # Any folder may be on the import path, except a package that the importer is not in.
        for found in nearest_first(self.files.modules.get(name.rpartition(".")[2], ()), importer.path):
            base = found.removesuffix(path)
            is_package = f"{base}__init__" in self.files.modules.get("__init__", ())
            is_reachable = not is_package or importer.path.startswith(base)
            if is_reachable and f"/{found}".endswith(f"/{path}") and f"{found}.py" != importer.path:
                return self.module(found)
        return None

    def _module_at(self, path: str) -> Module | None:
        return self.module(path) if path in self.files.modules.get(path.rpartition("/")[2], ()) else None

    def module(self, path: str) -> Module:
        return self._modules.setdefault(path, Module(path))

    def _load(self, module: Module) -> Module:
        if module.scope is None and (source := self.files.module_source(module.path)):
            self.execute(module, source, late=True)
        return module

    def execute(self, module: Module, source: Source, name: str = "", late: bool = False) -> None:
        """Runs a module's top level once. `late` means that it was imported earlier and is loaded lazily."""
        if late:
            with self.state.at_start_up():
                return self.execute(module, source, name)
        here = Place(source, s.Block(0, 0, []))
        module.scope = Scope(source, names=module.members)
        module.members.update(
            __name__=Constant(name or module.path, here), __file__=Constant(source.path, here)
        )
        self.state.frames.append(Frame(module.scope))
        for statement in self.files.statements(source):
            self.interpreter.run(statement)
        self.state.frames.pop()
        return None
