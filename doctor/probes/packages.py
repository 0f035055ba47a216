"""The GPU packages, read from their files."""

from gpudoctor.core.declare import probe
from gpudoctor.core.settings import Settings
from gpudoctor.facts.frameworks import CudaLibraries, Frameworks
from gpudoctor.facts.packages import Packages
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.system.children import Deadline


@probe("every distribution's metadata and binaries", reads="python")
def packages(
    python: PythonEnvironment, found: Frameworks, known: CudaLibraries, settings: Settings, deadline: Deadline
) -> Packages:
    from gpudoctor.data import package_records
    from gpudoctor.packages.distributions.survey import survey

    return survey(python, found, known, package_records.load(settings.records), settings.require, deadline)
