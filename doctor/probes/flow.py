"""Follows the Python and C++ of the project at PATH."""

from gpudoctor.core.declare import probe
from gpudoctor.facts.flow import Flow
from gpudoctor.facts.project import Project


@probe("the project's source", reads="project")
def flow(project: Project) -> Flow:
    from gpudoctor.project.programs.follow import follow

    return follow(project)
