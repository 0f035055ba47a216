"""Name resolution for C++. Of two definitions, the one in the nearer file is used."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

from gpudoctor.project.flow import syntax as s
from gpudoctor.project.flow.names_python import external_member
from gpudoctor.project.flow.state import Frame, Slots
from gpudoctor.project.flow.values import (
    UNKNOWN,
    Class,
    Closure,
    External,
    Instance,
    Invocation,
    Mapping,
    Place,
    Scope,
    Sequence,
    Value,
    path_of,
)
from gpudoctor.project.source import Source

if TYPE_CHECKING:
    from gpudoctor.project.flow.interpreter import Interpreter

# A copy of one of these in the project is still the library, whose calls the rules know by name.
_LIBRARIES = {
    "std", "boost", "cv", "google", "thread", "Caffe", "Net", "Solver", "SGDSolver", "Blob", "InternalThread",
}  # fmt: skip
_PLAIN_TYPES = {
    "", "auto", "bool", "int", "unsigned", "long", "size_t", "float", "double", "char", "void", "string",
    "std.string",
}  # fmt: skip
_FUNCTION_TYPES = {"std.function", "function", "boost.function"}
_MAX_FILES_PER_NAME = 4


class CppNames:
    def __init__(self, interpreter: "Interpreter") -> None:
        self.interpreter, self.state, self.files = interpreter, interpreter.state, interpreter.files
        self._scopes: dict[Source, Scope] = {}
        self._classes: dict[str, Class | None] = {}
        self._found: dict[tuple[Source, str, str], Closure | None] = {}

    def scope_of(self, source: Source) -> Scope:
        return self._scopes.setdefault(source, Scope(source))

    def look_up(self, name: str) -> Value:
        frame = self.state.frame
        if holder := frame.scope.holder(name):
            value = holder.names[name]
            if holder.parent or not isinstance(value, External) or value.path != name:
                return value
        if name == "this":
            return frame.this or External()
        *qualifiers, last = name.split(".")
        globals_ = self.scope_of(frame.scope.source).names
        is_ours = _LIBRARIES.isdisjoint([*qualifiers, last]) and not last.startswith("cuda")
        found = self._qualified(qualifiers[-1], last) if is_ours and qualifiers else None
        if is_ours and not qualifiers and frame.closure and frame.closure.owner:
            found = self._find_member(frame.this or frame.closure.owner, last)
        if is_ours and not found:
            found = self._global(last) or self.find_class(last) or self._free_function(qualifiers, last)
        return found or globals_.setdefault(name, External(name))

    def _free_function(self, qualifiers: list[str], name: str) -> Closure | None:
        """Of a file's functions of one name, those in the namespace that is named, or else the caller's."""
        found, caller = self.function("", name), self.state.frame.closure
        namespace = qualifiers[-1] if qualifiers else caller.function.namespace if caller else ""
        within = [each for each in found.overloads if each.function.namespace == namespace] if found else []
        return replace(within[0], overloads=within) if within else found

    def _qualified(self, qualifier: str, name: str) -> Value | None:
        owner, this = self.find_class(qualifier), self.state.frame.this
        found = self._find_member(owner, name) if owner else self.function(qualifier, name)
        if isinstance(found, Closure) and isinstance(this, Instance) and owner in this.of.mro:
            return replace(found, this=this)
        return found

    def _global(self, name: str) -> Value | None:
        source = self.state.frame.scope.source
        for node in self.files.named(source, name):
            if isinstance(node, s.Declare):
                return self._lazy_value(Place(source, node), self.scope_of(source).names)
        return None

    def _lazy_value(self, declaration: Place, slots: Slots) -> Value:
        """Initializes a global or a member on first use."""
        assert isinstance(declaration.node, s.Declare)
        name = declaration.node.name
        if name not in slots:
            slots[name] = External()
            self.state.frames.append(Frame(self.scope_of(declaration.source)))
            with self.state.at_start_up():
                slots[name] = self._initial(declaration.node, declaration.node.type)
            self.state.frames.pop()
        return slots[name]

    def _definitions(self, name: str, owner: str = "") -> Iterator[tuple[Source, s.Function | s.Class]]:
        near = self.state.frame.scope.source
        wanted = owner.encode(errors="surrogateescape")
        word = "operator" if name == "operator()" else name
        sources = (each for each in self.files.defining(word, near) if each is near or wanted in each.content)
        for source in islice(sources, _MAX_FILES_PER_NAME):
            for node in self.files.named(source, name):
                if isinstance(node, s.Function | s.Class):
                    yield source, node

    def function(self, owner: str, name: str) -> Closure | None:
        key = (self.state.frame.scope.source, owner, name)
        if key not in self._found:
            found: list[Closure] = []
            for source, node in self._definitions(name, owner):
                if found and found[0].scope.source is not source:
                    break
                if isinstance(node, s.Function) and node.owner == owner:
                    self._add_defaults(source, node)
                    found.append(self.closure(source, node))
            self._found[key] = replace(found[0], overloads=found) if found else None
        return self._found[key]

    def _add_defaults(self, source: Source, function: s.Function) -> None:
        for each in (source, *self.files.headers_of(source)):
            for node in self.files.named(each, function.name):
                if isinstance(node, s.Prototype) and len(node.parameters) == len(function.parameters):
                    for position, declared in enumerate(node.parameters):
                        if isinstance(declared.default, s.Literal):
                            default = s.Literal(function.start, function.start, declared.default.value)
                            parameter = function.parameters[position]
                            function.parameters[position] = replace(parameter, default=default)

    def closure(self, source: Source, node: s.Function) -> Closure:
        owner = (self.find_class(node.owner) or Class(node.owner, [])) if node.owner else None
        return Closure(node, self.scope_of(source), None, owner)

    def find_class(self, name: str) -> Class | None:
        if name not in self._classes:
            self._classes[name] = None
            for source, node in self._definitions(name):
                if isinstance(node, s.Class):
                    declared = [each for each in node.body if isinstance(each, s.Declare)]
                    fields = {each.name: Place(source, each) for each in declared}
                    bases = [self.interpreter.run(base) for base in node.bases]
                    self._classes[name] = Class(name, bases, fields)
                    break
        return self._classes[name]

    def _find_member(self, this: Value, name: str) -> Value | None:
        """A member or method of an object, or a static one of a class."""
        if name in this.members:
            return this.members[name]
        kind = this.of if isinstance(this, Instance) else this
        if not isinstance(kind, Class):
            return None
        for each in kind.mro:
            if isinstance(each, Class) and name in each.fields:
                return self._lazy_value(each.fields[name], this.members)
            if isinstance(each, Class) and name != each.name and (method := self.function(each.name, name)):
                return replace(method, this=this) if isinstance(this, Instance) else method
        return None

    def member(self, owner: Value, name: str) -> Value:
        bases = owner.of.external_bases if isinstance(owner, Instance) else []
        return self._find_member(owner, name) or external_member(
            owner, name, f"{bases[0]}()" if bases else ""
        )

    def slots_for(self, name: str) -> Slots:
        frame = self.state.frame
        if holder := frame.scope.holder(name):
            return holder.names
        if frame.this and self._find_member(frame.this, name):
            return frame.this.members
        return self.scope_of(frame.scope.source).names

    def bind(self, closure: Closure, arguments: list[Value]) -> tuple[Closure, list[Value]]:
        """Picks the overload. A pointer to a method takes its object as the first argument."""
        this, first = closure.this, arguments[0] if arguments else None
        if closure.owner and closure.function.name and self._is_object_for(closure, first, len(arguments)):
            this, arguments = first, arguments[1:]
        fitting = [each for each in closure.overloads if len(each.function.parameters) >= len(arguments)]
        chosen = min(fitting, key=lambda each: len(each.function.parameters), default=closure)
        return replace(chosen, this=this), arguments

    @staticmethod
    def _is_object_for(method: Closure, first: Value | None, count: int) -> bool:
        if count > max(len(each.function.parameters) for each in method.overloads or [method]):
            return True
        parameters = method.function.parameters
        takes_it = bool(parameters and parameters[0].type and parameters[0].type.pointer)
        return isinstance(first, Instance) and method.owner in first.of.mro and not takes_it

    def construct(self, instance: Instance, call: Invocation, kind: Class | None = None) -> None:
        kind = kind or instance.of
        for base in kind.bases:
            if isinstance(base, Class):
                self.construct(instance, replace(call, arguments=[], complete=False), base)
        if constructor := self.function(kind.name, kind.name):
            self.interpreter.calls.call(replace(call, callee=replace(constructor, this=instance)))
        else:
            instance.members.update(zip(kind.fields, call.arguments, strict=False))

    def call_operator(self, instance: Instance) -> Value:
        return self.member(instance, "operator()")

    def declare(self, node: s.Declare) -> None:
        frame = self.state.frame
        if node.type:
            self.state.write(frame.scope.names, node.name, self._initial(node, node.type))
        elif isinstance(frame.this, Instance):
            field = frame.this.of.fields.get(node.name)
            kind = field.node.type if field and isinstance(field.node, s.Declare) else None
            self.state.write(frame.this.members, node.name, self._initial(node, kind or s.TypeName("")))

    def _initial(self, node: s.Declare, kind: s.TypeName | None) -> Value:
        kind = kind or s.TypeName("")
        if node.value:
            value = self.interpreter.run(node.value)
            return self.typed(kind, value) if path_of(value).startswith(UNKNOWN) else value
        arguments = [self.interpreter.run(each) for each in node.arguments or ()]
        if kind.many:
            return Sequence([], exact=False, element=kind)
        if kind.pointer or kind.name in _PLAIN_TYPES | _FUNCTION_TYPES:
            return arguments[0] if arguments else self.typed(kind, External())
        return self._new_object(kind, arguments, self.interpreter.place(node))

    def _new_object(self, kind: s.TypeName, arguments: list[Value], place: Place) -> Value:
        made = self.look_up(kind.name)
        if len(arguments) == 1 and isinstance(arguments[0], Instance) and made in arguments[0].of.mro:
            return arguments[0]
        return self.interpreter.calls.call(Invocation(made, arguments, Mapping([]), place))

    def typed(self, kind: s.TypeName, unknown: Value) -> Value:
        """What is known of a value from its declared type alone."""
        if kind.name in _PLAIN_TYPES | _FUNCTION_TYPES:
            return unknown
        found = self.look_up(kind.name)
        value = Instance(found) if isinstance(found, Class) else External(f"{kind.name}()")
        return Sequence([value], exact=False, element=kind) if kind.many else value

    def emplaced(self, call: Invocation) -> Invocation:
        """`threads.emplace_back(work, 1)` builds an element from its arguments."""
        kind = call.receiver.element if isinstance(call.receiver, Sequence) else None
        if not kind or kind.pointer or call.name not in ("emplace_back", "emplace"):
            return call
        if kind.name in _PLAIN_TYPES | _FUNCTION_TYPES:
            return call
        return replace(call, arguments=[self._new_object(kind, call.arguments, call.place)])
