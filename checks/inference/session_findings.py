"""Findings about a session that a command opened, for checks that otherwise read a project."""

from collections.abc import Iterator

from gpudoctor.core.errors import Unavailable
from gpudoctor.core.findings import Finding, Fix, fail
from gpudoctor.core.specifiers import release_of
from gpudoctor.data import ort_options
from gpudoctor.facts.flow import Flow
from gpudoctor.facts.inference import ModelSession

_MESSAGES = {
    "option-refused": (
        "The CUDA provider refuses the value of an option",
        "Correct the option, or leave it out",
    ),
    "arena-limit": ("gpu_mem_limit is too low for this model", "Raise it, or leave it out"),
    "out-of-memory": (
        "The GPU ran out of memory",
        "Lower the batch: `gpudoctor batch MODEL` finds the largest that fits",
    ),
    "cuda-graph": ("This model cannot be held in a CUDA graph", "Leave out enable_cuda_graph"),
}


def session_failure(cause: str, session: ModelSession | None) -> Iterator[Finding]:
    if session and session.run.failure and session.cause == cause:
        summary, advice = _MESSAGES[cause]
        evidence = [("said", session.run.failure.message)]
        if cause == "option-refused":
            version = release_of(session.run.onnxruntime)
            problems = (ort_options.problem(*option, version) for option in session.options.items())
            summary = next(filter(None, problems), summary)
            evidence.insert(0, ("options", ", ".join(map("=".join, session.options.items()))))
        yield fail(summary, evidence=evidence, fixes=[Fix(advice)])


def flow_or_empty(flow: Flow | None, session: ModelSession | None) -> Flow:
    if flow is None and session is None:
        raise Unavailable("no project was given")
    return flow or Flow()
