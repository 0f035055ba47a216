"""`gpudoctor init`: settings that hold other machines to a good one."""

from pathlib import Path

from msgspec.structs import replace

from gpudoctor.core.errors import InputError
from gpudoctor.core.fact import Readings, value_of
from gpudoctor.core.report import Report
from gpudoctor.core.settings import Settings
from gpudoctor.core.units import GIB, MIB
from gpudoctor.engine import examination
from gpudoctor.engine.settings_file import read_settings
from gpudoctor.engine.snapshot import load_snapshot
from gpudoctor.facts.frameworks import Frameworks
from gpudoctor.facts.packages import Packages
from gpudoctor.facts.target import Target
from gpudoctor.fixes.render import render

_SHARE_OF_FREE_MEMORY = 0.9


def refuse_to_overwrite(file: Path) -> None:
    project = file.with_name("pyproject.toml")
    if file.exists():
        raise InputError(f"{file} exists; pass --force to replace it, or -o - to print the new settings")
    if file.name == "gpudoctor.toml" and project.is_file() and read_settings(project) is not None:
        raise InputError(f"{project} has settings, which {file} would hide; pass --force, or -o - to print")


def _working(packages: Packages, frameworks: list[str], settings: Settings, readings: Readings) -> list[str]:
    """The packages that pass when they are required. For some, that asks more than the first run did."""
    names = [
        each.aliases[0] if each.for_several_ranks else each.name
        for each in packages.installed
        if not each.part_of
    ]

    def pass_with(some: list[str]) -> bool:
        required = replace(settings, require=(*frameworks, *some), stored=True)
        return not examination.examine(required, readings)[0].exit_code

    return names if not names or pass_with(names) else [name for name in names if pass_with([name])]


def settings_for(python: Path | None, snapshot: Path | None) -> tuple[Report, str | None]:
    """The machine's report and, if it passes, the text of the settings file."""
    stored = load_snapshot(snapshot).readings if snapshot else None
    settings = Settings(purpose="run", python=python, stored=stored is not None)
    report, readings = examination.examine(settings, stored, also=[Target, Frameworks, Packages])
    target = value_of(Target, readings)
    if report.exit_code or target is None:
        return report, None
    installed = (value_of(Frameworks, readings) or Frameworks()).installed
    packages = value_of(Packages, readings) or Packages()
    frameworks = [
        each.name
        for each in installed
        if each.build == "cuda"
        and each.name not in packages.bystanders
        and (each.gpu_by_choice or not each.faults)
    ]
    memory = int((target.free_memory or 0) * _SHARE_OF_FREE_MEMORY)
    return report, render(
        "gpudoctor.toml.j2",
        gpus=target.visible,
        memory=f"{memory // GIB}GiB" if memory >= 4 * GIB else f"{memory // MIB}MiB",
        frameworks=frameworks + _working(packages, frameworks, settings, readings),
    )
