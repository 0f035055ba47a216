"""Fixes that change environment variables."""

from itertools import groupby

from gpudoctor.core.findings import EnvChange, Fix
from gpudoctor.core.wording import listed, upper_first


def _words(action: str, name: str, values: str) -> str:
    return {
        "remove": f"take {values} off {name}",
        "prepend": f"put {values} first on {name}",
        "set": f"set {name}={values}",
        "unset": f"unset {name}",
    }[action]


def environment_fix(*changes: EnvChange) -> list[Fix]:
    """The fix that makes these changes, if there are any."""
    groups = groupby(changes, lambda change: (change.action, change.name))
    summary = ", and ".join(
        _words(action, name, listed(each.value or "the empty entry" for each in group))
        for (action, name), group in groups
    )
    return [Fix(upper_first(summary), "safe", env=changes)] if changes else []
