"""The CUDA libraries and the frameworks, read from their files; and under `--deep`, tried."""

import re
from pathlib import Path

from gpudoctor.core.declare import probe
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.settings import Settings
from gpudoctor.facts.flow import CudaSession, Flow, Preload, PreloadedSession
from gpudoctor.facts.frameworks import CudaLibraries, Frameworks, Job, Trial, Trials
from gpudoctor.facts.host import Environment
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.facts.target import Target
from gpudoctor.system.children import Deadline, Outcome, run_worker
from gpudoctor.system.interpreter import Interpreter
from gpudoctor.system.threads import parallel_map

_OLDEST_PYTHON_FOR_TRIALS = (3, 8)
_ERROR_LENGTH = 300
# The trials share the GPU, and leave no caches behind.
_TRIAL_VARIABLES = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "CUPY_CACHE_IN_MEMORY": "1",
    "PYTHONDONTWRITEBYTECODE": "1",
}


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


@probe("a real operation in each framework", reads="python")
def trials(python: PythonEnvironment, found: Frameworks, settings: Settings, deadline: Deadline) -> Trials:
    if not settings.deep or settings.stored:
        raise Unavailable("frameworks are imported only with --deep, on the machine itself")
    if python.version < _OLDEST_PYTHON_FOR_TRIALS:
        raise Unavailable("trials need Python 3.8 or later")

    interpreter = Interpreter(Path(python.executable), python.may_start)

    def attempt(name: str) -> Trial:
        request = {"framework": name}
        return _trial(
            name, run_worker("trial", request, deadline, python=interpreter.startable(), env=_TRIAL_VARIABLES)
        )

    names = [each.name for each in found.installed if each.build == "cuda"]
    # An editable install may be mapped in a way that only its own import hook knows.
    names += filter(python.distribution, set(settings.require) - {each.name for each in found.installed})
    return Trials(tuple(parallel_map(attempt, names).values()))


def _trial(name: str, outcome: Outcome) -> Trial:
    said = {key: str(value) for record in outcome.records for key, value in record.items()}
    if "device" in said:
        return Trial(framework=name, device=said["device"])
    error = said.get("exception") or f"Python {outcome.problem or 'ended'}"
    # A fallback to the CPU and an abort say why in the log alone.
    if "exception" not in said or "fell back" in error:
        logged = re.findall(r"^(?:F\d{4} |.*\[E:|.*Error).*", outcome.output, re.MULTILINE)
        reason = re.sub(r"\x1b\[\d*(;\d+)*m", "", logged[-1] if logged else outcome.last_line)
        error = ": ".join(filter(None, (error, reason[-_ERROR_LENGTH:])))
    return Trial(
        framework=name,
        stage=said.get("stage", "start"),
        error=" ".join(error.split())[: 2 * _ERROR_LENGTH],
        timed_out=outcome.timed_out,
    )


def _preloads(flow: Flow) -> tuple[tuple[Preload, ...], ...]:
    return (*(each.by for each in flow.all(PreloadedSession)), *(() for _ in flow.all(CudaSession)))


@probe("the frameworks' other facts", reads="facts")
def job(
    python: PythonEnvironment,
    found: Frameworks,
    libraries: CudaLibraries,
    target: Target,
    environment: Environment,
    tried: Trials | None,
    flow: Flow | None,
    settings: Settings,
) -> Job:
    return Job(
        python=python,
        frameworks=found,
        libraries=libraries,
        target=target,
        environment=environment,
        trials=tried or Trials(),
        required=settings.require,
        preloads=_preloads(flow or Flow()),
    )
