"""What is concluded from a log's structure."""

from collections.abc import Mapping
from typing import NamedTuple

from gpudoctor.logs.catalog import Kind
from gpudoctor.logs.excerpts import Line


class Conclusion(NamedTuple):
    """The possible causes of one line, the likeliest first, as a signature would give them."""

    at: Line
    causes: tuple[str, ...]
    kind: Kind = "error"
    because: str = ""
    """Why the first cause is first."""
    sure: bool = False
    """True where the facts leave no doubt of the first cause."""
    names: Mapping[str, str] = {}
    """What the line names, for the advice."""
    overrules: bool = True
    """False where a signature on the same line knows better."""
