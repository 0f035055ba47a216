"""The tree that Python and C++ are both lowered to. Offsets are bytes of the file."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property

Scalar = str | int | float | bool | None


@dataclass(eq=False)
class Node:
    start: int
    end: int


@dataclass(eq=False)
class Literal(Node):
    value: Scalar


@dataclass(eq=False)
class Name(Node):
    """C++'s `a::b<T>::c` is `a.b.c`."""

    name: str


@dataclass(eq=False)
class Member(Node):
    owner: Node
    name: str


@dataclass(eq=False)
class Index(Node):
    owner: Node
    key: Node


@dataclass(eq=False)
class Spread(Node):
    """`*value` or `**value`."""

    value: Node


@dataclass(eq=False)
class Pair(Node):
    """An entry of a dict, or a keyword argument."""

    key: Node
    value: Node


@dataclass(eq=False)
class Call(Node):
    callee: Node
    arguments: list[Node]


@dataclass(eq=False)
class ListLiteral(Node):
    items: list[Node]


@dataclass(eq=False)
class DictLiteral(Node):
    items: list[Node]


@dataclass(eq=False)
class Operation(Node):
    """`operator` is in Python's spelling. It is empty where only the operands' effects matter."""

    operator: str
    operands: list[Node]


@dataclass(eq=False)
class Block(Node):
    statements: list[Node]


@dataclass(eq=False)
class If(Node):
    """An `if`, as a statement or as an expression."""

    test: Node
    then: Node
    otherwise: Node | None


@dataclass(eq=False)
class Loop(Node):
    """A loop, or a comprehension whose element is `body`."""

    target: Node | None
    over: Node | None
    body: Node


@dataclass(eq=False)
class Parallel(Node):
    """An OpenMP parallel region."""

    body: "Function"


@dataclass(eq=False)
class With(Node):
    manager: Node
    target: Node | None
    body: Node


@dataclass(eq=False)
class Assign(Node):
    target: Node
    value: Node


@dataclass(eq=False)
class Delete(Node):
    target: Node


@dataclass(eq=False)
class Exit(Node):
    """`return`, or with `raises` an exception."""

    value: Node | None
    raises: bool = False


@dataclass(eq=False)
class Nonlocal(Node):
    """`global` or `nonlocal`."""

    names: list[str]


@dataclass(eq=False)
class Import(Node):
    """Binds `alias` to `module`, or to its member `name`. A relative module begins with dots."""

    module: str
    name: str
    alias: str


@dataclass(frozen=True)
class TypeName:
    """A C++ type without its pointers, smart or plain. With `many`, a container of that type."""

    name: str
    pointer: bool = False
    many: bool = False


@dataclass(eq=False)
class Declare(Node):
    """A C++ variable. Without a type, it is a member in a constructor's list of initializers."""

    name: str
    type: TypeName | None
    arguments: list[Node] | None = None
    value: Node | None = None


@dataclass(frozen=True)
class Parameter:
    name: str
    default: Node | None = None
    type: TypeName | None = None
    stars: int = 0


@dataclass(eq=False)
class Function(Node):
    """`opening` is where a first statement would go. The body is lowered when it is first needed."""

    name: str
    parameters: list[Parameter]
    lower: Callable[[], Node]
    opening: int | None
    owner: str = ""
    decorators: list[Node] = field(default_factory=list)
    is_async: bool = False
    namespace: str = ""

    @cached_property
    def body(self) -> Node:
        return self.lower()


@dataclass(eq=False)
class Prototype(Node):
    """A C++ declaration, which is where a function's default arguments are written."""

    name: str
    parameters: list[Parameter]


@dataclass(eq=False)
class Class(Node):
    name: str
    bases: list[Node]
    body: list[Node]
