"""The stand-alone Python module that `tune` writes."""

import ast
import os
import pprint
from pathlib import Path

import msgspec

from gpudoctor.facts.inference import ModelRun
from gpudoctor.fixes.render import render
from gpudoctor.models.tune import Tuning
from gpudoctor.system.children import WORKERS

MARK = "# Written by `gpudoctor tune`"


def render_module(model: Path, destination: Path, run: ModelRun, tuning: Tuning) -> str:
    """The workers' own runner, with the config that won. It finds the model from its own folder."""
    source = (WORKERS / "inference" / "runner.py").read_text(encoding="utf-8")
    after_docstring = ast.parse(source).body[0].end_lineno
    settings = msgspec.to_builtins(tuning.config)
    del settings["schema"], settings["kind"]
    relative = os.path.relpath(model.parent.resolve() / model.name, destination.resolve().parent)
    return render(
        "session.py.j2",
        mark=MARK,
        model=model.name,
        run=run,
        tuning=tuning,
        runner="\n".join(source.splitlines()[after_docstring:]).strip(),
        path_literal=ascii(relative),
        config_literal=pprint.pformat(settings, width=100, sort_dicts=False).replace("\n", "\n" + " " * 9),
    )
