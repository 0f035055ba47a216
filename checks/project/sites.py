"""Helpers shared by the checks of a project's files."""

from collections.abc import Iterable
from typing import TypeVar

from gpudoctor.core.declare import Scope
from gpudoctor.core.findings import Status
from gpudoctor.facts.build_context import Need
from gpudoctor.facts.project import Project, Site
from gpudoctor.facts.sites import BuildOption, FindsCuda

BUILD: tuple[Scope, ...] = ("build", "project")
RUN: tuple[Scope, ...] = ("run", "project")

SomeSite = TypeVar("SomeSite", bound=Site)


def by_line(sites: Iterable[SomeSite]) -> list[list[SomeSite]]:
    """Groups sites by line, so that a line with several problems of one kind gets one finding."""
    lines: dict[tuple[str, int], list[SomeSite]] = {}
    for site in sites:
        lines.setdefault((site.at.path, site.at.line), []).append(site)
    return list(lines.values())


def severity(project: Project, path: str) -> Status:
    """A problem is only a warning in a file that the project's main build does not read."""
    is_side_package = path.endswith("/setup.py") and "setup.py" in project.sources
    is_template = path.endswith((".example", ".template"))
    is_copied_template = is_template and path.rpartition(".")[0] in project.sources
    return "warn" if is_side_package or is_copied_template else "fail"


def builds_outside_containers(project: Project) -> bool:
    """Whether it has a CUDA build with make, CMake or torch, beside which a container is only an option."""
    return any(need.kind == "system" for need in project.all(Need)) or bool(project.all(FindsCuda))


def option_defaults(project: Project) -> dict[str, bool]:
    """The default of each build option that is given only one."""
    values: dict[str, set[bool]] = {}
    for option in project.all(BuildOption):
        values.setdefault(option.name, set()).add(option.is_on)
    return {name: True in each for name, each in values.items() if len(each) == 1}


def is_safe_path(path: str) -> bool:
    """Whether a path can be written into any supported language without quoting or escaping."""
    return all(char.isascii() and (char.isalnum() or char in "/._+-") for char in path)
