"""Trials of the model that `--model` names."""

from gpudoctor.core.declare import probe
from gpudoctor.core.errors import InputError, Unavailable
from gpudoctor.core.settings import Settings
from gpudoctor.facts.bench import Bench
from gpudoctor.facts.inference import ModelFit, ModelRun, ModelSession
from gpudoctor.facts.target import Target

_NO_MODEL = "no --model was given"


@probe("a trial in the target interpreter", reads="project")
def model_run(settings: Settings, target: Target, bench: Bench | None) -> ModelRun:
    """Asks for `target` and `bench` so as to start only once they are done with the GPU."""
    if settings.model is None:
        if settings.batch is not None:
            raise InputError("--batch needs --model")
        raise Unavailable(_NO_MODEL)
    from gpudoctor.models.gate import run_model

    return run_model(settings.model, settings)


@probe("trials in the target interpreter", reads="project")
def model_fit(settings: Settings, target: Target, run: ModelRun | None) -> ModelFit:
    if settings.model is None:
        raise Unavailable(_NO_MODEL)
    from gpudoctor.models.gate import fit_model

    return fit_model(settings.model, settings, target, run)


@probe("the commands that run a model", reads="facts")
def model_session() -> ModelSession:
    raise Unavailable("only bench MODEL, tune and batch open a session of their own")
