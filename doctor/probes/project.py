"""Reads the project at PATH."""

from gpudoctor.core.declare import probe
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.settings import Settings
from gpudoctor.facts.project import Project


@probe("the project's files", reads="project")
def project(settings: Settings) -> Project:
    if settings.path is None:
        raise Unavailable("no project was given")
    from gpudoctor.project.scanners.scan import scan

    return scan(settings.path, settings.exclude)
