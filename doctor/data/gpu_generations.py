"""Lookups in gpu_generations.toml: which drivers serve a card, or several."""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from gpudoctor.core.wording import listed
from gpudoctor.data import table


class Needs(NamedTuple):
    """What the GPUs called `name` ask of a driver. `first` and `last` are branches; None is no limit."""

    name: str = ""
    first: int = 0
    last: int | None = None
    module: str | None = None
    """`open` or `proprietary`."""
    listed_from: int = 0
    """The first branch that is known to serve this very card."""
    is_newer_than_table: bool = False

    def refuses(self, branch: int | None, module: str | None) -> bool:
        """Whether that driver certainly does not work. What is not known of it is None."""
        out_of_range = branch is not None and not self.first <= branch <= (self.last or branch)
        return out_of_range or bool(module and self.module and module != self.module)

    def __str__(self) -> str:
        first = max(self.first, self.listed_from)
        if self.is_newer_than_table:
            branches = "the newest driver"
        elif self.last:
            branches = f"driver branch {self.last}{'' if first == self.last else ' at the latest'}"
        else:
            branches = f"driver {first} or later" if first else "a current driver"
        return branches + (f" with the {self.module} kernel module" if self.module else "")


def _needs(row: dict[str, Any], listed_from: int = 0) -> Needs:
    return Needs(row["name"], row.get("first", 0), row.get("last"), row.get("module"), listed_from)


def of_device(device_id: str) -> Needs | None:
    """For a PCI device id as sysfs writes it, such as `0x1b80`; None if it is no id."""
    if not re.fullmatch(r"0x[0-9a-fA-F]{4}", device_id):
        return None
    number, data = int(device_id, 16), table("gpu_generations")
    listed_from = next((int(branch) for branch, ids in data["listed_from"].items() if number in ids), 0)
    for row in data["generation"]:
        if any(low <= number <= high for low, high in row["ids"]):
            return _needs(row, listed_from)
    newest = max(row.get("first", 0) for row in data["generation"])
    return Needs(f"device {device_id}", newest, module="open", is_newer_than_table=True)


def of_arch(sm: int) -> Needs | None:
    """None for a generation that takes any current driver."""
    rows = (row for row in table("gpu_generations")["generation"] if "sm" in row)
    return next((_needs(row) for row in rows if row["sm"][0] <= sm <= row["sm"][1]), None)


def of_all(cards: Sequence[Needs]) -> Needs | None:
    """What a driver must be to serve every card; None if no driver does."""
    modules = {card.module for card in cards if card.module}
    together = Needs(
        listed(dict.fromkeys(card.name for card in cards)),
        max((card.first for card in cards), default=0),
        min((card.last for card in cards if card.last), default=None),
        next(iter(modules), None),
        max((card.listed_from for card in cards), default=0),
        any(card.is_newer_than_table for card in cards),
    )
    no_branch = together.last is not None and max(together.first, together.listed_from) > together.last
    return None if no_branch or len(modules) > 1 else together
