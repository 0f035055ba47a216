"""What a job that was killed, or a full disk, leaves in a kernel cache."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from gpudoctor.core.units import format_version
from gpudoctor.facts.packages import Problem
from gpudoctor.packages.distributions.candidate import Candidate
from gpudoctor.system import text_files

_MOST_LISTED, _NEWEST_READ = 2000, 200
_LONGEST_BUILD = 3600


def _newest(folder: str) -> list[str]:
    with suppress(OSError), os.scandir(folder) as entries:
        folders = [each for each in islice(entries, _MOST_LISTED) if each.is_dir()]
        return [each.path for each in sorted(folders, key=lambda each: -each.stat().st_mtime)[:_NEWEST_READ]]
    return []


def _is_cut(path: str) -> bool:
    with suppress(OSError):
        if path.endswith(".json"):
            return os.access(path, os.R_OK) and not text_files.read(path).endswith("}")
        return not os.path.getsize(path)
    return False


def cut_entries(folder: str) -> Iterator[Problem]:
    """In Triton's cache, which has a folder for each kernel. Nothing tells which of them a job will use."""
    for entry in _newest(folder):
        for name in text_files.names(entry):
            if name.endswith((".json", ".cubin")) and _is_cut(f"{entry}/{name}"):
                yield Problem(kind="cut-cache-entry", subject=f"{entry}/{name}", found=folder, certain=False)
                return


def stale_locks(candidate: Candidate, folder: str) -> Iterator[Problem]:
    """In the cache of torch's builder. With its `FileBaton`, it waits as long as the file is there."""
    python, torch = candidate.site.python, candidate.site.torch
    if not torch or not torch.cuda:
        return
    if not os.environ.get("TORCH_EXTENSIONS_DIR"):
        folder += f"/py{format_version(python.version[:2])}_cu{format_version(torch.cuda)}".replace(".", "")
    for name in text_files.names(folder):
        with suppress(OSError):
            lock = f"{folder}/{name}/lock"
            if (
                time.time() - os.path.getmtime(lock) > _LONGEST_BUILD
                and "FileBaton" in text_files.read(f"{torch.location}/utils/cpp_extension.py")
                and _waits_for(candidate, name)
            ):
                yield Problem(kind="stale-lock", subject=lock)


def _waits_for(candidate: Candidate, extension: str) -> bool:
    """Whether the extension is its own. Some remove the lock themselves, as gsplat does."""
    is_own = f"/{extension}." in candidate.listing.rows() or any(
        f"{quote}{extension}{quote}" in candidate.builder_source for quote in "'\""
    )
    return is_own and not any(word in candidate.builder_source for word in ('"lock"', "'lock'"))
