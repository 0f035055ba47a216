"""Reads and judges the snapshots that `diff` is given."""

import itertools
import os
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.commands.fleet.compare import Comparison, Machine, compare, machine_of
from gpudoctor.core.errors import InputError
from gpudoctor.core.settings import Settings
from gpudoctor.engine.snapshot import load_snapshot

_FILES_PER_TASK = 50
_MOST_PROCESSES = 4


def _machine(name: str, file: Path, settings: Settings) -> Machine:
    return machine_of(name, load_snapshot(file).readings, settings)


def _read_machines(files: Sequence[Path], settings: Settings) -> list[Machine]:
    """A machine for each file, in order, called by the file's name where that is distinct."""
    uses = Counter(file.name for file in files)
    names = [file.name if uses[file.name] == 1 else str(file) for file in files]
    processes = min(len(files) // _FILES_PER_TASK, os.cpu_count() or 1, _MOST_PROCESSES)
    if processes < 2:
        return list(map(_machine, names, files, itertools.repeat(settings)))
    with ProcessPoolExecutor(processes) as pool:
        return list(pool.map(_machine, names, files, itertools.repeat(settings), chunksize=_FILES_PER_TASK))


def compare_snapshots(paths: Sequence[Path], settings: Settings) -> Comparison:
    """A folder stands for its .json files. Of just two files, the first is the past."""
    files = [file for path in paths for file in (sorted(path.glob("*.json")) if path.is_dir() else [path])]
    if len(files) < 2:
        raise InputError("diff needs at least two snapshots; gpudoctor snapshot -o FILE writes one")
    settings = replace(settings, bench=False)  # A settings file may ask for it; here nothing can be run.
    return compare(_read_machines(files, settings), settings, ordered=len(paths) == len(files) == 2)
