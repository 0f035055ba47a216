"""The public Python API. The names in `__all__` keep working in every later release."""

import html
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from msgspec.structs import asdict, replace

from gpudoctor.core import report
from gpudoctor.core.declare import Check, Probe, check, probe
from gpudoctor.core.errors import InputError, Unavailable
from gpudoctor.core.fact import Fact
from gpudoctor.core.findings import (
    Command,
    Edit,
    EnvChange,
    Evidence,
    Finding,
    Fix,
    Location,
    fail,
    note,
    warn,
)
from gpudoctor.core.report import CheckResult, Topic
from gpudoctor.core.settings import Settings
from gpudoctor.engine import examination
from gpudoctor.engine.settings_file import parse_settings, settings_of
from gpudoctor.engine.snapshot import load_snapshot
from gpudoctor.facts.host import Environment, Host
from gpudoctor.facts.public import Distribution, Gpu, Gpus, Python
from gpudoctor.facts.target import Target
from gpudoctor.report import text
from gpudoctor.system.children import Deadline, Outcome, run_command

__all__ = [
    "Check", "CheckResult", "Command", "Deadline", "Distribution", "Edit", "EnvChange", "Environment",
    "Evidence", "Fact", "Finding", "Fix", "Gpu", "Gpus", "Host", "InputError", "Location", "Outcome", "Probe",
    "Python", "Report", "Settings", "Target", "Topic", "Unavailable",
    "check", "diagnose", "fail", "note", "probe", "run_command", "warn",
]  # fmt: skip


class Report(report.Report, frozen=True, kw_only=True):
    """What `check --format json` prints. It prints as the text report, and a notebook shows it so too."""

    def __str__(self) -> str:
        return text.render(self)

    def __repr__(self) -> str:
        return f"<Report {text.verdict(self)}>"

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(str(self))}</pre>'

    def _repr_pretty_(self, printer: Any, _cycle: bool) -> None:
        printer.text(str(self))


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
    stored = None
    if snapshot is not None:
        stored = load_snapshot(Path(snapshot)).readings
        chosen = replace(chosen, stored=True, python_is_local="python" in settings)
    return Report(**asdict(examination.examine(chosen, stored)[0]))
