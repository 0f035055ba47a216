"""The table of names that a release of CUDA, cuDNN or torch removed."""

from functools import cache
from typing import NamedTuple

from gpudoctor.core.units import Version, parse_version
from gpudoctor.data import table


class Removed(NamedTuple):
    library: str
    since: Version
    kind: str
    arguments: int | None
    rename: str | None
    """The name that does exactly the same."""
    advice: str


@cache
def removed_apis() -> dict[str, Removed]:
    names: dict[str, Removed] = {}
    for row in table("removed_apis")["removed"]:
        common = (row["library"], parse_version(row["since"]), row["kind"], row.get("arguments"))
        names |= {name: Removed(*common, new, f"Use {new}") for name, new in row.get("renames", {}).items()}
        names |= {name: Removed(*common, None, advice) for name, advice in row.get("advice", {}).items()}
    return names
