"""Sets a project's build against this machine."""

import re

from gpudoctor.core.declare import probe
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.settings import Settings
from gpudoctor.core.units import parse_version
from gpudoctor.facts.build_context import BuildContext
from gpudoctor.facts.project import Project
from gpudoctor.facts.project_build import Cmake, ProjectBuild
from gpudoctor.facts.sites import OldCmake
from gpudoctor.system.children import Deadline, run_command


@probe("the folders that the project names", reads="project")
def project_build(project: Project, context: BuildContext, settings: Settings) -> ProjectBuild:
    from gpudoctor.project.on_disk import look_up

    return look_up(project, context, settings.stored)


@probe("cmake --version", reads="project")
def cmake(project: Project, context: BuildContext, settings: Settings) -> Cmake:
    if settings.stored or not (context.toolchain and project.all(OldCmake)):
        raise Unavailable("no old CMake file is to be built here")
    said = run_command(["cmake", "--version"], Deadline.after(settings.timeout)).output
    if not (found := re.match(r"cmake version ([0-9.]+)", said)):
        raise Unavailable("there is no cmake on PATH")
    return Cmake(parse_version(found[1]))
