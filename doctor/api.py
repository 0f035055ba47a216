"""The public Python API. The names in `__all__` keep working in every later release."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.core.declare import check, probe
from gpudoctor.core.errors import InputError, Unavailable
from gpudoctor.core.fact import Fact
from gpudoctor.core.findings import Command, EnvChange, Evidence, Finding, Fix, Location, fail, note, warn
from gpudoctor.core.report import CheckResult, Report
from gpudoctor.engine import examination
from gpudoctor.engine.settings_file import parse_settings, settings_of
from gpudoctor.facts.host import Environment, Host
from gpudoctor.facts.target import Target

__all__ = [
    "CheckResult",
    "Command",
    "EnvChange",
    "Environment",
    "Evidence",
    "Fact",
    "Finding",
    "Fix",
    "Host",
    "InputError",
    "Location",
    "Report",
    "Target",
    "Unavailable",
    "check",
    "diagnose",
    "fail",
    "note",
    "probe",
    "warn",
]


def diagnose(
    path: str | os.PathLike[str] | None = None,
    *,
    snapshot: str | os.PathLike[str] | None = None,
    **settings: str | float | os.PathLike[str] | Sequence[str | int],
) -> Report:
    """What `gpudoctor check` reports, for this machine or a snapshot's, and for the project at `path`.

    Keywords are the keys of the settings file, as in `diagnose(require=["torch"], min_gpus=2)`, with
    `purpose` for `for`. No settings file is read. Bad input raises `InputError`.
    """
    if path is not None and not os.path.exists(path):
        raise InputError(f"{path} does not exist")
    table = {"for" if key == "purpose" else key: value for key, value in settings.items()}
    chosen = settings_of(parse_settings(table, Path()) | ({} if path is None else {"path": Path(path)}))
    if snapshot is None:
        return examination.examine(chosen)[0]
    from gpudoctor.engine.snapshot import load_snapshot

    chosen = replace(chosen, stored=True, python_is_local="python" in settings)
    return examination.examine(chosen, load_snapshot(Path(snapshot)).readings)[0]
