"""The base class for rules. Each analysed program gets its own instances."""

from collections.abc import Iterable

from gpudoctor.facts.project import Site
from gpudoctor.project.flow.state import State
from gpudoctor.project.flow.values import Invocation, Place, Value


class Rule:
    def __init__(self, state: State) -> None:
        self.state = state

    def called(self, call: Invocation, result: Value) -> None:
        """A call that leaves the project. `x[k] = v` is `x.__setitem__`, and `with x` is `x.__enter__`."""

    def built(self, value: Value, place: Place) -> None:
        """A list, tuple or dict was written out."""

    def wants_skipped(self) -> bool:
        """Whether the rule wants `skipped` calls for branches that a constant argument rules out."""
        return False

    def skipped(self, calls: list[Invocation], test: Place, cause: Value) -> None:
        """The calls that `test` ruled out, because of the constant `cause`."""

    def sites(self) -> Iterable[Site]:
        """The sites found. Called after the whole program has been analysed."""
        return ()
