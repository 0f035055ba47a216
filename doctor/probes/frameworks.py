"""The CUDA libraries and the frameworks, read from their files."""

from contextlib import suppress

from gpudoctor.core.declare import probe
from gpudoctor.core.errors import NotRecorded, Unavailable
from gpudoctor.core.settings import Settings
from gpudoctor.facts.flow import CudaSession, Flow, Preload, PreloadedSession
from gpudoctor.facts.frameworks import CudaLibraries, Frameworks
from gpudoctor.facts.host import Environment, Host
from gpudoctor.facts.job import Job, TrialCauses, Trials
from gpudoctor.facts.packages import Packages
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.facts.target import Target


@probe("toolkits, NVIDIA's wheels, conda, LD_LIBRARY_PATH and the loader's cache", reads="python")
def cuda_libraries(python: PythonEnvironment | None) -> CudaLibraries:
    from gpudoctor.packages import inventory

    return CudaLibraries(tuple(inventory.folders(python)))


@probe("the frameworks' files, loaded in a simulated process", reads="python")
def frameworks(python: PythonEnvironment, known: CudaLibraries) -> Frameworks:
    if python.problem:
        raise Unavailable(f"{python.executable} {python.problem}")
    from gpudoctor.packages.survey import survey

    return survey(python, known)


def _preloads(flow: Flow) -> tuple[tuple[Preload, ...], ...]:
    return (*(each.by for each in flow.all(PreloadedSession)), *(() for _ in flow.all(CudaSession)))


@probe("the frameworks' other facts", reads="facts")
def job(
    python: PythonEnvironment,
    found: Frameworks,
    libraries: CudaLibraries,
    target: Target,
    environment: Environment,
    packages: Packages | None,
    host: Host | None,
    tried: Trials | None,
    causes: TrialCauses | None,
    flow: Flow | None,
    settings: Settings,
) -> Job:
    if packages and tried:
        from gpudoctor.packages import trial_evidence

        with suppress(NotRecorded):  # An older snapshot keeps its verdict.
            packages = trial_evidence.completed(packages, found, tried, settings.require)
    return Job(
        python=python,
        frameworks=found,
        libraries=libraries,
        target=target,
        environment=environment,
        packages=packages or Packages(),
        host=host or Host(),
        trials=tried or Trials(),
        causes=causes or TrialCauses(),
        select=settings.select,
        ignore=settings.ignore,
        for_build=settings.purpose == "build",
        required=settings.require,
        preloads=_preloads(flow or Flow()),
    )
