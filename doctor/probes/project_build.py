"""Sets a project's build against this machine."""

from gpudoctor.core.declare import probe
from gpudoctor.core.settings import Settings
from gpudoctor.facts.build_context import BuildContext
from gpudoctor.facts.project import Project
from gpudoctor.facts.project_build import ProjectBuild


@probe("the folders that the project names", reads="project")
def project_build(project: Project, context: BuildContext, settings: Settings) -> ProjectBuild:
    from gpudoctor.project.on_disk import look_up

    return look_up(project, context, settings.stored)
