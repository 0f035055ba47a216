"""The findings for a model's run, with the root cause of a failure first."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.checks.inference import model as checks
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.fact import Reading
from gpudoctor.core.findings import Finding, Fix, fail
from gpudoctor.core.settings import Settings
from gpudoctor.core.units import parse_version
from gpudoctor.data import ort_options
from gpudoctor.engine import examination
from gpudoctor.engine.judge import findings_of
from gpudoctor.facts.inference import Failure, ModelRun
from gpudoctor.models.config import Config
from gpudoctor.models.oom import out_of_memory_line

_CHECKS = (checks.cpu_fallback, checks.run_failed, checks.wrong_result, checks.nodes_on_cpu)
_REFUSED_OPTION = r"provider option|Invalid device ID|Invalid (?:value|arena|cudnn)|Failed to (?:parse|map)"
_OFF_THE_PATH = "pip-cuda-libs-not-on-loader-path"


def _found(id: str, summary: str, advice: str, *evidence: tuple[str, str]) -> Finding:
    return replace(fail(summary, evidence=evidence, fixes=[Fix(advice)]), id=id)


def _own_cause(failure: Failure, config: Config, version: str) -> Finding | None:
    """A cause that lies in what was asked for, and not in the machine."""
    said, options = ("said", failure.message), config.provider_options
    if failure.kind == "fallback" and re.search(_REFUSED_OPTION, failure.message):
        problems = (
            ort_options.problem(name, value, parse_version(version)) for name, value in options.items()
        )
        summary = next(filter(None, problems), "The CUDA provider refuses the value of an option")
        given = ("options", ", ".join(f"{name}={value}" for name, value in options.items()))
        return _found(
            "ort-provider-option-invalid", summary, "Correct the option, or leave it out", given, said
        )
    if "Available memory of" in failure.message and "gpu_mem_limit" in options:
        summary = "gpu_mem_limit is too low for this model"
        return _found("ort-arena-limit-too-low", summary, "Raise it, or leave it out", said)
    if out_of_memory_line(failure.message, nearly_full=False):
        advice = "Lower the batch: `gpudoctor batch MODEL` finds the largest that fits"
        return _found("gpu-oom-workload", "The GPU ran out of memory", advice, said)
    if re.search("(?i)graph capture|cuda ?graph", failure.message) and "enable_cuda_graph" in options:
        summary = "This model cannot be held in a CUDA graph"
        return _found("ort-cuda-graph-limit", summary, "Leave out enable_cuda_graph", said)
    return None


def machine_causes(python: Path | None, require: Sequence[str]) -> list[Finding]:
    """The failures that `gpudoctor check` finds, without their consequences."""
    report, _ = examination.examine(Settings(purpose="run", python=python, require=tuple(require)))
    return [each for each in report.findings if each.status == "fail" and each.caused_by is None]


def _with_preload_advice(cause: Finding) -> Finding:
    advice = Fix(
        "If your program calls onnxruntime.preload_dlls() or imports torch first, add --preload here"
    )
    return replace(cause, fixes=(*cause.fixes, advice)) if cause.id == _OFF_THE_PATH else cause


def findings_for(run: ModelRun, config: Config, python: Path | None) -> list[Finding]:
    found: list[Finding] = []
    for check in _CHECKS:
        try:
            found += findings_of(check, {ModelRun.key: Reading("ok", run)}, Settings())
        except Unavailable:
            continue
    if run.failure is None:
        return found
    if own := _own_cause(run.failure, config, run.onnxruntime):
        causes = [own]
    else:
        causes = [_with_preload_advice(each) for each in machine_causes(python, ["onnxruntime"])]
    if not causes:
        return found
    # A consequence is shown as one line, so what ONNX Runtime said goes with the cause.
    root = causes[0] if own else replace(causes[0], evidence=(*causes[0].evidence, found[0].evidence[-1]))
    return [root, *causes[1:], *(replace(each, caused_by=root.id) for each in found)]
