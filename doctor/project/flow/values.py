"""Abstract values: what is known about an expression without running it."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

from gpudoctor.facts.project import Span
from gpudoctor.project.flow import syntax as s
from gpudoctor.project.source import Source

UNKNOWN = "?"
_MAX_OPTIONS = 8

Conditions = tuple[tuple[bytes, bool], ...]
"""The tests that could not be decided on the way to a place, each with the side that was taken."""


class Place(NamedTuple):
    source: Source
    node: s.Node
    conditions: Conditions = ()

    @property
    def span(self) -> Span:
        return self.source.span(self.node.start, self.node.end)

    @property
    def text(self) -> str:
        return self.source.content[self.node.start : self.node.end].decode(errors="surrogateescape")

    def excludes(self, other: "Place") -> bool:
        """Whether the two lie on opposite sides of one test."""
        return any((test, not side) in other.conditions for test, side in self.conditions)


class Value:
    on_gpu = False

    @cached_property
    def members(self) -> dict[str, "Value"]:
        return {}


@dataclass(eq=False)
class Constant(Value):
    value: s.Scalar
    place: Place


@dataclass(eq=False)
class External(Value):
    """A library's value or an unknown one, named by access path: `caffe.Net().forward`, `?.forward`."""

    path: str = UNKNOWN
    owner: Value | None = None
    made_by: "Invocation | None" = None


@dataclass(eq=False)
class Either(Value):
    options: list[Value]


@dataclass(eq=False)
class Sequence(Value):
    """With `exact` false, the items are examples, and their number and order are not known."""

    items: list[Value]
    exact: bool = True
    element: s.TypeName | None = None
    is_list: bool = False


class Entry(NamedTuple):
    key: Value
    value: Value
    place: Place
    """Of the whole pair or assignment."""


@dataclass(eq=False)
class Mapping(Value):
    """A key has several entries when they were made on different sides of a test."""

    entries: list[Entry]
    exact: bool = True

    def find(self, key: s.Scalar) -> list[Entry]:
        return [each for each in self.entries if isinstance(each.key, Constant) and each.key.value == key]

    def remove(self, key: Value, conditions: Conditions = ()) -> None:
        gone = self.find(key.value) if isinstance(key, Constant) else []
        gone = [each for each in gone if each.place.conditions[: len(conditions)] == conditions]
        self.entries = [each for each in self.entries if each not in gone]

    def put(self, entry: Entry) -> None:
        self.remove(entry.key, entry.place.conditions)
        self.entries.append(entry)
        self.exact = self.exact and isinstance(entry.key, Constant)


@dataclass(eq=False)
class Scope:
    source: Source
    parent: "Scope | None" = None
    names: dict[str, Value] = field(default_factory=dict)
    outer: set[str] = field(default_factory=set)
    starred: list[Value] = field(default_factory=list)

    def holder(self, name: str) -> "Scope | None":
        scope: Scope | None = self
        while scope and name not in scope.names:
            scope = scope.parent
        return scope


@dataclass(eq=False)
class Module(Value):
    """A Python module, or a folder of them. `path` has no suffix."""

    path: str
    scope: Scope | None = None


@dataclass(eq=False)
class Class(Value):
    name: str
    bases: list[Value]
    fields: dict[str, Place] = field(default_factory=dict)

    @cached_property
    def mro(self) -> list[Value]:
        above = [each for base in self.bases for each in (base.mro if isinstance(base, Class) else [base])]
        return [self, *dict.fromkeys(above)]

    @property
    def external_bases(self) -> list[str]:
        return [base.path for base in self.mro if isinstance(base, External) and base.path != "object"]


@dataclass(eq=False)
class Instance(Value):
    """An object of the project's own class."""

    of: Class
    made_by: "Invocation | None" = None


@dataclass(eq=False)
class Super(Value):
    this: Instance
    above: Class


@dataclass(eq=False)
class Closure(Value):
    function: s.Function
    scope: Scope
    this: Value | None = None
    owner: Class | None = None
    decorators: list[Value] = field(default_factory=list)
    overloads: list["Closure"] = field(default_factory=list)

    def is_decorated(self, *paths: str) -> bool:
        return any(path_of(each) in paths for each in self.decorators)


@dataclass(eq=False)
class Invocation:
    callee: Value
    arguments: list[Value]
    keywords: Mapping
    place: Place
    complete: bool = True
    """False when more arguments may be hidden in a `*` or `**`."""

    def __post_init__(self) -> None:
        self.path = path_of(self.callee)
        self.name = self.path.rpartition(".")[2]

    @property
    def receiver(self) -> Value | None:
        return self.callee.owner if isinstance(self.callee, External) else None

    def argument(self, position: int | None, *keywords: str) -> Value | None:
        for keyword in keywords:
            if entries := self.keywords.find(keyword):
                return either([entry.value for entry in entries])
        return self.arguments[position] if position is not None and position < len(self.arguments) else None


@dataclass(eq=False)
class Partial(Value):
    """`functools.partial` or `std::bind`: a call that waits for the rest of its arguments."""

    call: Invocation


SomeValue = TypeVar("SomeValue", bound=Value)


def options(value: Value | None) -> list[Value]:
    return value.options if isinstance(value, Either) else [] if value is None else [value]


def of_type(kind: type[SomeValue], value: Value | None) -> list[SomeValue]:
    return [option for option in options(value) if isinstance(option, kind)]


def either(values: list[Value]) -> Value:
    if len(values) == 1:
        return values[0]
    distinct = list(dict.fromkeys(option for value in values for option in options(value)))
    if len(distinct) > _MAX_OPTIONS:
        distinct[_MAX_OPTIONS:] = [External()]
    return Either(distinct) if len(distinct) > 1 else distinct[0] if distinct else External()


def path_of(value: Value | None) -> str:
    return value.path if isinstance(value, External) else ""


def is_constant(value: Value | None, *among: s.Scalar) -> bool:
    return isinstance(value, Constant) and value.value in among


def is_callable(value: Value | None) -> bool:
    return any(isinstance(option, Closure | Partial) for option in options(value))


def truth(value: Value | None) -> bool | None:
    answers = {bool(each.value) if isinstance(each, Constant) else None for each in options(value)}
    return answers.pop() if len(answers) == 1 else None


def items_of(value: Value | None) -> list[Value]:
    return [item for sequence in of_type(Sequence, value) for item in sequence.items]
