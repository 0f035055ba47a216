"""The conditions that guard a piece of code, and how likely they are to be true on the target."""

import operator
from collections.abc import Callable
from enum import IntEnum
from typing import Literal

from msgspec import Struct

Subject = Literal["cuda", "cudnn", "gpus", "arch"]
Concern = Literal["version", "gpus", "exists"]
Numbers = tuple[int, ...]

_OPERATORS: dict[str, Callable[[Numbers, Numbers], bool]] = {
    "<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge,
    "==": operator.eq, "!=": operator.ne,
}  # fmt: skip


class Truth(IntEnum):
    """`OFF` and `ON` hold unless the user flips a build option. Negation is a change of sign."""

    NO = -2
    OFF = -1
    MAYBE = 0
    ON = 1
    YES = 2


class Compare(Struct, frozen=True):
    """A test of a version, the number of GPUs or `__CUDA_ARCH__`, on as many parts as `value` has."""

    subject: Subject
    operator: str
    value: Numbers


class Switch(Struct, frozen=True):
    """A build option, such as USE_CUDNN, is on."""

    name: str


class Opaque(Struct, frozen=True):
    """A condition that cannot be evaluated, but is known to be about `concern`."""

    concern: Concern


class Not(Struct, frozen=True):
    inner: "Guard"


class AllOf(Struct, frozen=True):
    parts: tuple["Guard", ...]


Guard = Truth | Compare | Switch | Opaque | Not | AllOf


class GuardContext(Struct, frozen=True):
    """The known values for evaluating the guards of sites about one `concern`."""

    concern: Concern
    values: dict[Subject, Numbers] = {}
    switched_on: frozenset[str] = frozenset()
    declared: frozenset[str] | None = None
    """If given, the only switches whose state is known."""

    def truth(self, guard: Guard) -> Truth | None:
        """Evaluates a guard. None if it is unknown but about `concern`, so it may prevent the problem."""
        match guard:
            case Truth():
                return guard
            case Switch(name) if self.declared is not None and name not in self.declared:
                return Truth.MAYBE
            case Switch(name):
                return Truth.ON if name in self.switched_on else Truth.OFF
            case Opaque(concern):
                return None if concern == self.concern else Truth.MAYBE
            case Compare(subject, relation, value):
                if not (known := self.values.get(subject)):
                    return self.truth(Opaque("gpus" if subject == "gpus" else "version"))
                holds = _OPERATORS[relation]((*known, 0, 0)[: len(value)], value)
                return Truth.YES if holds else Truth.NO
            case Not(inner):
                truth = self.truth(inner)
                return None if truth is None else Truth(-truth)
            case AllOf(parts):
                truths = [self.truth(part) for part in parts]
                least = min((each for each in truths if each is not None), default=Truth.YES)
                return None if None in truths and least != Truth.NO else least

    def can_reach(self, guard: Guard) -> bool:
        """Whether the code can be reached, with some choice of build options."""
        return self.truth(guard) not in (None, Truth.NO)

    def reaches_by_default(self, guard: Guard) -> bool:
        return self.truth(guard) in (Truth.ON, Truth.YES)
