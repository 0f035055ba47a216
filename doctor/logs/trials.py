"""Explains the messages of the trials that failed."""

import io
import re
from collections.abc import Iterator

from gpudoctor.core.declare import probe
from gpudoctor.core.errors import Unavailable
from gpudoctor.facts.driver import CudaProof
from gpudoctor.facts.host import Environment
from gpudoctor.facts.job import (
    ABOUT_THE_GPU,
    COMPLAINED,
    IMPORT,
    MISFIT_IDS,
    Cause,
    Trial,
    TrialCauses,
    Trials,
)

_CONFLICT, _MISSING, _UNBUILT = (MISFIT_IDS[kind] for kind in ("conflict", "absent", "unbuilt"))
# A trial's own code is right, so these mean more here than they do in a user's log.
_BY_EXCEPTION = {
    r"cannot open shared object file": "library-missing",
    r"undefined symbol": "library-too-old",
    r"No module named '\w+'|PackageNotFoundError": _MISSING,
    r"No module named (?!.*is not a package)": _CONFLICT,
    r"cannot import name|has no attribute|unexpected keyword|^NameError": _CONFLICT,
    r"(?i)(CUDA librar(y|ies)|NVRTC|CUDA runtime)[\w ]* not (be )?found": "cuda-runtime-not-installed",
    r"killed by signal 7\b|file too short|invalid ELF header|SyntaxError": "package-damaged",
    r"(?i)not (compiled|built) with (CUDA|GPU)|(compiled|built) without": _UNBUILT,
}
_OF_A_TOOL = ("nccl-", "jit-", "cuda-home-", "kernel-cache-", "toolkit-")
_OF_A_LIBRARY = ("lib", "cudnn-", "nvjitlink-", "stub-", "cuda-major-", "cxx-abi-")
_NOT_OF_A_TRIAL = (
    "user-code-bug",
    "source-bug",
    "non-gpu-library-missing",
    "gpu-error-code",
    "harmless-warning",
    "build-isolation-hides-torch",
    "framework-preallocates-gpu",
)


def _explained(text: str) -> dict[str, list[str]]:
    """The ids that `explain` gives: for errors, for symptoms, and from what it concludes of the structure."""
    from gpudoctor.logs import catalog
    from gpudoctor.logs.rank import rank
    from gpudoctor.logs.scan import scan

    found: dict[str, list[str]] = {"error": [], "symptom": [], "concluded": []}
    for message in rank(scan(io.BytesIO(text.encode(errors="replace")), catalog.load())):
        kind = message.hit.signature.kind
        if kind == "error":
            found[kind] += message.ids
        # A bare error code has many causes, and those in the machine were ruled out by the driver's test.
        elif kind not in ("warning", "harmless") and "gpu-error-code" not in message.ids:
            found["concluded" if message.hit.is_concluded else "symptom"] += message.ids
    return found


def _likeliest_first(trial: Trial, environment: Environment) -> Iterator[str]:
    text = f"{trial.log}\n{trial.error}"
    found = _explained(text)
    # A warning about the GPU may be in the log of an import that stopped at a lacking name.
    lacks_name = trial.stage == IMPORT and trial.misfit and trial.misfit.name
    yield from (id for id in found["error"] if not (lacks_name and id in ABOUT_THE_GPU))
    for name, value in environment.variables.items():
        if value and "_" in name and "/" not in value and name in text and value in text:
            yield "framework-variable-invalid"
    if f"module '{trial.framework}' has no" in trial.error:  # It is not what it should be.
        yield from found["symptom"]
        return
    first = found["concluded"][:1]
    yield from (id for id in first if id == "cpu-only-build" or (id == _UNBUILT and not trial.misfit))
    misfit = [MISFIT_IDS[trial.misfit.kind]] if trial.misfit and trial.misfit.kind in MISFIT_IDS else []
    # A name that was lacking is a fact. That one package's call failed in another is only a lead.
    if trial.misfit and trial.misfit.name:
        yield from misfit
    yield from [id for pattern, id in _BY_EXCEPTION.items() if re.search(pattern, trial.error)][:1]
    yield from (*found["symptom"], *misfit, *found["concluded"])


def _causes(trial: Trial, environment: Environment) -> tuple[Cause, ...]:
    from gpudoctor.logs import catalog

    ids = [id for id in dict.fromkeys(_likeliest_first(trial, environment)) if id not in _NOT_OF_A_TRIAL]
    if trial.cure:
        ids = [_of_variable(trial, ids)]
    known = catalog.load()
    return tuple(Cause(id, known.cause(id).title, known.cause(id).fix, trial.cure) for id in ids)


def _of_variable(trial: Trial, ids: list[str]) -> str:
    """The id for a trial that a variable stops. `ids`, from its message, may say more closely how."""
    name = trial.cure[0].name
    if name == "PYTHONPATH":
        return "framework-shadowed"
    if name == "LD_LIBRARY_PATH" and "stubs" in trial.cure[0].value.split("/"):
        return "stub-library-loaded"
    if name in ("LD_LIBRARY_PATH", "LD_PRELOAD"):
        closer = (id for id in ids if id.startswith(_OF_A_LIBRARY) and id != "library-missing")
        return next(closer, "library-too-old" if name == "LD_LIBRARY_PATH" else "framework-variable-invalid")
    is_quiet = trial.stage == COMPLAINED or "fell back" in trial.error
    plain = "framework-forced-to-cpu" if is_quiet else "framework-variable-invalid"
    return next((id for id in ids[:1] if id.startswith(_OF_A_TOOL)), plain)


@probe("the messages of the failed trials", reads="facts")
def trial_causes(tried: Trials, proof: CudaProof | None, environment: Environment) -> TrialCauses:
    if proof and not proof.passed:
        raise Unavailable("the driver's own failure comes first")
    return TrialCauses({each.framework: _causes(each, environment) for each in tried.trials if each.error})
