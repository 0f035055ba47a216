"""The folders in which packages keep what they compile."""

import os
import shutil
import sys
from pathlib import Path

from gpudoctor.core.paths import absolute, resolved
from gpudoctor.data.package_records import Place


def path_of(place: Place) -> str:
    """Empty if it has no default, and no variable is set."""
    variables = place.variables.items()
    moved = (os.path.join(os.environ[name], part) for name, part in variables if os.environ.get(name))
    path = next(moved, os.path.expanduser(place.default))
    return path and absolute(path)


def why_unwritable(folder: str) -> str:
    """Why the folder cannot be made or written in; empty if it can. Nothing is written to find out."""
    nearest = next((path for path in (Path(folder), *Path(folder).parents) if os.path.lexists(path)), None)
    if nearest is None:
        return f"there is no drive {Path(folder).anchor}"
    if not os.path.isdir(nearest):
        return f"{nearest} is not a folder"
    if sys.platform == "win32":  # Its access lists cannot be asked without writing.
        return "" if shutil.disk_usage(nearest).free else f"the disk of {nearest} is full"
    room = os.statvfs(nearest)
    # root passes every test of permission, and still cannot make a folder among the kernel's files.
    if room.f_flag & os.ST_RDONLY or Path(resolved(nearest)).parts[1:2] in (("proc",), ("sys",)):
        return f"{nearest} is on a read-only file system"
    if not os.access(nearest, os.W_OK | os.X_OK):
        return f"this user may not write in {nearest}"
    return f"the disk of {nearest} is full" if room.f_blocks and not room.f_bfree else ""


def forbids_code(folder: str) -> bool:
    if sys.platform == "win32":
        return False
    nearest = next(path for path in (Path(folder), *Path(folder).parents) if os.path.exists(path))
    return bool(os.statvfs(nearest).f_flag & os.ST_NOEXEC)
