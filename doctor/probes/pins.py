"""Sets a project's dependency files against the target."""

from msgspec.structs import replace

from gpudoctor.core.declare import probe
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.settings import Settings
from gpudoctor.facts.declarations import Declarations
from gpudoctor.facts.host import Host
from gpudoctor.facts.pins import Pins
from gpudoctor.facts.project import Project
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.facts.target import Target


@probe("the project's dependency files", reads="project")
def pins(
    project: Project, target: Target, host: Host | None, python: PythonEnvironment | None, settings: Settings
) -> Pins:
    if not project.all(Declarations):
        raise Unavailable("the project has no dependency files")
    if not target.archs and not target.driver_cuda:
        raise Unavailable("no GPU is known; describe one with --arch or --driver")
    from gpudoctor.data.builds import machine_of
    from gpudoctor.project.pins.survey import survey

    host = host if host and (settings.stored or not target.described) else Host()
    machine = machine_of(target, host, python.version[:2] if python else ())
    return replace(survey(project, machine, settings), target=target, host=host)
