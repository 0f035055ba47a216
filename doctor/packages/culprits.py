"""Finds the variable that makes a trial fail, by trying again without some."""

import os
import re
from collections.abc import Callable, Container, Mapping, Sequence
from typing import NamedTuple

from gpudoctor.core.findings import EnvChange

MOST_TRIES = 17
"""Enough for the last of 256 suspects."""
_MOST_TOGETHER = 2
_LISTS = ("LD_LIBRARY_PATH", "PYTHONPATH", "PATH")
_SYSTEM_FOLDERS = re.compile(r"(?i)(/usr)?(/local)?/s?bin/?|[a-z]:\\windows.*")
# These say which GPUs, folders and networks a job may use, or belong to the login or the system.
_KEPT = re.compile(
    r"\w*VISIBLE_DEVICES|CUDA_(DEVICE|MPS)_\w+|\w*(PROXY|OFFLINE|TELEMETRY|TRACK|TOKEN|SECRET|PASSWORD)\w*"
    r"|(SLURM|PBS|LSB|KUBERNETES|GITHUB|RUNNER|SSH|SSL|XDG|LC|DBUS|CONDA|PIP|UV|GPUDOCTOR|PROCESSOR)_\w+"
    r"|HOME\w*|USER\w*|LOGNAME|HOSTNAME|SHELL|SHLVL|(OLD)?PWD|TERM\w*|LANG|LS_COLORS|TMP(DIR)?|TEMP|_"
    r"|VIRTUAL_ENV|SYSTEM(ROOT|DRIVE)|WINDIR|COMSPEC|PATHEXT|(COMMON)?PROGRAM.*|(LOCAL)?APPDATA",
    re.IGNORECASE,
)


class Reached(NamedTuple):
    """How many steps a try began, and what stopped it."""

    steps: int
    error: str

    def is_beyond(self, other: "Reached") -> bool:
        return not self.error or self.steps > other.steps

    def is_like(self, other: "Reached") -> bool:
        """Addresses, times and process ids differ from run to run."""
        first, second = (re.sub(r"0x\w+|\d+", "", each.error) for each in (self, other))
        return self.steps == other.steps and first == second


def suspects(variables: Mapping[str, str]) -> list[EnvChange]:
    """Each folder of a search path but the driver's and the system's, and each variable that may go.

    The first cost the fewest tries to find.
    """
    folders = [
        EnvChange("remove", name, entry)
        for name in _LISTS
        for entry in dict.fromkeys(filter(None, variables.get(name, "").split(os.pathsep)))
        if not _SYSTEM_FOLDERS.fullmatch(entry) and not os.path.exists(f"{entry}/libcuda.so.1")
    ]
    names = (name for name in sorted(variables) if name.isascii() and name.isidentifier())
    return folders + [
        EnvChange("unset", name) for name in names if name not in _LISTS and not _KEPT.fullmatch(name)
    ]


def blamed_by_error(variables: Mapping[str, str], error: str) -> set[str]:
    """The variables that name a file which is not there, and which the error names too."""
    named = (name for name, value in variables.items() if os.path.isabs(value) and value in error)
    return {name for name in named if not os.path.exists(variables[name])}


def changed(variables: Mapping[str, str], changes: Sequence[EnvChange]) -> dict[str, str | None]:
    """The new values; None for a variable that goes."""
    found: dict[str, str | None] = {}
    for name in {each.name for each in changes}:
        gone = {each.value for each in changes if each.name == name}
        entries = variables[name].split(os.pathsep) if name in _LISTS else []
        found[name] = os.pathsep.join(each for each in entries if each not in gone) or None
    return found


def cure(
    failure: Reached,
    changes: Sequence[EnvChange],
    attempt: Callable[[Sequence[EnvChange]], Reached | None],
    blamed: Container[str] = (),
) -> tuple[EnvChange, ...]:
    """The one or two of `changes` with which the trial gets further. `attempt` gives None once time is up.

    A group that alters the outcome is halved, also if for the worse, since it may hold a variable that the
    package needs beside the one at fault. So a failure that no variable touches costs one try.
    For a variable in `blamed`, it is enough that the trial fails in another way.
    """
    turns = iter(range(MOST_TRIES))

    def search(group: Sequence[EnvChange]) -> Sequence[EnvChange]:
        reached = attempt(group) if group and next(turns, None) is not None else None
        if reached is None or reached.is_like(failure):
            return ()
        half = len(group) // 2
        fewer = half and (search(group[:half]) or search(group[half:]))
        is_better = reached.is_beyond(failure) or all(each.name in blamed for each in group)
        return fewer or (group if is_better and len(group) <= _MOST_TOGETHER else ())

    found = search(changes)
    # A failure that has gone by itself, as when another job held the memory, is no variable's.
    again = attempt(()) if found else None
    return tuple(found) if again and not again.is_beyond(failure) else ()
