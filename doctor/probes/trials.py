"""Under `--deep`, imports and tries each framework and GPU package in a child of its own."""

import os
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from gpudoctor.core.declare import probe
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.findings import EnvChange
from gpudoctor.core.settings import FRAMEWORKS, Settings
from gpudoctor.facts.frameworks import Frameworks
from gpudoctor.facts.job import COMPLAINED, IMPORT, Trial, Trials
from gpudoctor.facts.packages import Packages
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.system.children import Deadline, Outcome, run_worker
from gpudoctor.system.interpreter import Interpreter
from gpudoctor.system.machine import usable_cpus
from gpudoctor.system.threads import parallel_map

_OLDEST_PYTHON_FOR_TRIALS = (3, 8)
_SCRIPTS = "Scripts" if os.name == "nt" else "bin"
_ERROR_LENGTH = 300
_LOG_LENGTH = 4000
_SPARE_SECONDS = 3
_SECONDS_FOR_PARTS = 60
# Each child takes about 1 GiB of the host's memory, and half of that on the GPU.
_MOST_AT_ONCE = 6
# The trials share the GPU and the processors. What packages compile goes to their own caches, as in a job.
_TRIAL_VARIABLES = {
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "TF_FORCE_GPU_ALLOW_GROWTH": "true",
    "CUPY_CACHE_IN_MEMORY": "1",
    "USE_PYTORCH_KERNEL_CACHE": "0",
    "PYTHONDONTWRITEBYTECODE": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
}


@probe("a real operation in each framework and GPU package", reads="python")
def trials(
    python: PythonEnvironment,
    found: Frameworks,
    packages: Packages | None,
    settings: Settings,
    deadline: Deadline,
) -> Trials:
    if not settings.deep or settings.stored:
        raise Unavailable("frameworks are imported only with --deep, on the machine itself")
    if python.version < _OLDEST_PYTHON_FOR_TRIALS:
        raise Unavailable("trials need Python 3.8 or later")

    from gpudoctor.packages.misfits import Misfits

    interpreter = Interpreter(Path(python.executable), python.may_start)

    names = [each.name for each in found.installed if each.build == "cuda"]
    # An editable install may be mapped in a way that only its own import hook knows.
    unread = {*settings.require} & {*FRAMEWORKS} - {each.name for each in found.installed}
    requests: dict[str, dict[str, Any]] = {
        name: {"framework": name} for name in (*names, *filter(python.distribution, unread))
    }
    # Those that compile take longest, so they start early.
    for each in sorted((packages or Packages()).installed, key=lambda each: not each.trial):
        if each.modules or each.trial:
            requests.setdefault(each.name, {"modules": each.modules, "code": each.trial})
    # Packages look for programs such as ninja on PATH, as in an environment that is active.
    variables = _TRIAL_VARIABLES | {
        "NCCL_DEBUG": os.environ.get("NCCL_DEBUG", "WARN"),
        "PATH": os.pathsep.join((os.environ.get("PATH", os.defpath), os.path.join(python.prefix, _SCRIPTS))),
    }

    with_kernels = {each.name for each in (packages or Packages()).installed if each.code}

    def attempt(name: str, changed: Mapping[str, str | None], end: Deadline) -> _Try:
        start, env = time.monotonic(), {**variables, **changed}
        outcome = run_worker("trial", requests[name], end, python=interpreter.startable(), env=env)
        steps = sum("stage" in each for each in outcome.records) + (outcome.status == 0)
        return _Try(
            _trial(name, outcome, name in with_kernels), steps, time.monotonic() - start, _blame(outcome)
        )

    at_once = min(_MOST_AT_ONCE, max(2, usable_cpus()))
    tries = parallel_map(lambda name: attempt(name, {}, deadline), requests, at_once)
    # A package that fails as its framework does has the same cure.
    failed = {each.trial.error: each for each in reversed(tries.values()) if not each.trial.timed_out}
    failed.pop("", None)
    misfits = Misfits(python, found)
    cures = parallel_map(lambda error: _cure(failed[error], variables, attempt, deadline), failed, at_once)
    done = {
        name: replace(each.trial, cure=cures.get(each.trial.error, ()), misfit=misfits.of(each.blame))
        for name, each in tries.items()
    }

    def try_subpackages(name: str) -> Trial:
        end = Deadline(min(deadline.at - _SPARE_SECONDS, Deadline.after(_SECONDS_FOR_PARTS).at))
        outcome = run_worker(
            "parts",
            {**requests[name], **_to_look_up(packages or Packages(), name)},
            end,
            python=interpreter.startable(),
            env=variables,
        )
        for each in outcome.records:
            # A part may need an extra, so that a module which is merely absent is no fault.
            if (misfit := misfits.of(each.get("blame"))) and misfit.kind != "absent":
                error = _one_line(f"{each['part']}: {each['error']}")
                return Trial(framework=name, stage=IMPORT, error=error, misfit=misfit)
        return done[name]

    only_imported = [name for name, each in done.items() if not (each.error or each.device)]
    required = (name for name in settings.require if name in only_imported)
    return Trials(tuple((done | parallel_map(try_subpackages, required, at_once)).values()))


class _Try(NamedTuple):
    trial: Trial
    steps: int
    seconds: float
    blame: object


def _to_look_up(packages: Packages, name: str) -> dict[str, list[str]]:
    """Top-level modules, as the worker `parts` takes them. Packages name what only some frameworks have."""

    def modules_of(others: Iterable[str]) -> list[str]:
        every = (each for other in others for each in packages.called(other))
        return [module.partition(".")[0] for each in every for module in each.modules]

    problems = (one for each in packages.called(name) for one in each.problems)
    refused = [each.subject for each in problems if each.kind == "conflict"]
    return {
        "doubted": [*modules_of(refused), *(each.replace("-", "_") for each in refused)],
        "used": modules_of(each for each in packages.brings.get(name, ()) if each not in FRAMEWORKS),
    }


def _cure(
    first: _Try,
    ours: Mapping[str, str],
    attempt: Callable[[str, Mapping[str, str | None], Deadline], _Try],
    deadline: Deadline,
) -> tuple[EnvChange, ...]:
    from gpudoctor.packages import culprits

    # Running out of time here must not cost the trials that are done.
    end = Deadline(deadline.at - _SPARE_SECONDS)
    users = {name: value for name, value in os.environ.items() if name == "PATH" or name not in ours}

    def without(changes: Sequence[EnvChange]) -> culprits.Reached | None:
        if end.remaining < first.seconds:
            return None
        again = attempt(first.trial.framework, culprits.changed({**users, **ours}, changes), end)
        return None if again.trial.timed_out else culprits.Reached(again.steps, again.trial.error)

    failure = culprits.Reached(first.steps, first.trial.error)
    return culprits.cure(
        failure, culprits.suspects(users), without, culprits.blamed_by_error(users, failure.error)
    )


def _blame(outcome: Outcome) -> dict[str, Any] | None:
    return next((each["blame"] for each in outcome.records if "blame" in each), None)


def _one_line(error: str) -> str:
    return " ".join(error.split())[: 2 * _ERROR_LENGTH]


def _trial(name: str, outcome: Outcome, has_kernels: bool) -> Trial:
    from gpudoctor.packages.complaints import complaint

    said = {key: str(value) for record in outcome.records for key, value in record.items()}
    output = re.sub(r"\x1b\[\d*(;\d+)*m", "", outcome.output)
    words = "" if said.get("device") else complaint(output, has_kernels=has_kernels)
    if "device" in said and not words:
        return Trial(framework=name, device=said["device"])
    error = said.get("exception") or f"Python {outcome.problem or 'ended'}"
    if "device" in said:
        error = f"it says: {words}"
    # A fallback to the CPU and an abort say why in the log alone.
    elif "exception" not in said or "fell back" in error:
        logged = re.findall(r"^(?:F\d{4} |.*\[E:|.*Error).*", output, re.MULTILINE)
        reason = logged[-1] if logged else words or output.strip().rpartition("\n")[2]
        error = ": ".join(filter(None, (error, reason[-_ERROR_LENGTH:])))
    elif (first := _blame(outcome)) and first["message"] not in error:
        error = f"{error[:_ERROR_LENGTH]} (after {first['type']}: {first['message'][:_ERROR_LENGTH]})"
    return Trial(
        framework=name,
        stage=COMPLAINED if "device" in said else said.get("stage", "start"),
        error=_one_line(error),
        timed_out=outcome.timed_out,
        log=f"{outcome.output[-_LOG_LENGTH:]}\n{said.get('chain', '')[-_LOG_LENGTH:]}".strip(),
    )
