"""Reads and judges the snapshots that `diff` is given."""

import itertools
import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from gpudoctor.commands.fleet.compare import Machine, machine_of
from gpudoctor.core.settings import Settings
from gpudoctor.engine.snapshot import load_snapshot

_FILES_PER_TASK = 50
_MOST_PROCESSES = 4


def _machine(name: str, file: Path, settings: Settings) -> Machine:
    return machine_of(name, load_snapshot(file).readings, settings)


def read_machines(files: Sequence[Path], settings: Settings) -> list[Machine]:
    """A machine for each file, in order, called by the file's name where that is distinct."""
    uses = Counter(file.name for file in files)
    names = [file.name if uses[file.name] == 1 else str(file) for file in files]
    processes = min(len(files) // _FILES_PER_TASK, os.cpu_count() or 1, _MOST_PROCESSES)
    if processes < 2:
        return list(map(_machine, names, files, itertools.repeat(settings)))
    with ProcessPoolExecutor(processes) as pool:
        return list(pool.map(_machine, names, files, itertools.repeat(settings), chunksize=_FILES_PER_TASK))
