"""`gpudoctor env`: the changes to the environment that the findings ask for."""

from msgspec import Struct

from gpudoctor.core.findings import EnvChange
from gpudoctor.core.report import Report
from gpudoctor.fixes.scripts import env_steps


class EnvReport(Struct, frozen=True, kw_only=True):
    """What `env` would change, in order."""

    schema: int = 1
    changes: tuple[EnvChange, ...]


def changes_for(report: Report) -> EnvReport:
    return EnvReport(changes=tuple(change for step in env_steps(report.findings) for change in step.env))
