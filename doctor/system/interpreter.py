"""Which Python the user's job runs in."""

import os
import shutil
from pathlib import Path

from gpudoctor.core.errors import InputError
from gpudoctor.core.paths import absolute

_INSIDE_AN_ENVIRONMENT = ("bin/python3", "bin/python", "Scripts/python.exe", "python.exe")


def _inside(environment: Path) -> Path | None:
    return next(
        (path for name in _INSIDE_AN_ENVIRONMENT if os.path.lexists(path := environment / name)), None
    )


def target_interpreter(requested: Path | None) -> Path | None:
    """`--python`, else the active virtualenv or conda environment, else `python3` on PATH.

    `--python` may be an interpreter, a command or an environment's folder. Links are not followed,
    since a virtualenv's interpreter is one.
    """
    if requested is not None:
        if os.path.isdir(requested):
            found = _inside(requested)
        elif os.path.lexists(requested):
            found = requested
        else:
            found = Path(command) if (command := shutil.which(requested)) else None
        if found is None:
            raise InputError(f"--python: there is no Python interpreter at {requested}")
        return Path(absolute(found))
    for variable in ("VIRTUAL_ENV", "CONDA_PREFIX"):
        if (active := os.environ.get(variable)) and (found := _inside(Path(active))):
            return found
    command = shutil.which("python3") or shutil.which("python")
    return Path(absolute(command)) if command else None
