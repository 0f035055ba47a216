"""Suggests `preload_dlls()` when the CUDA libraries are only in pip's folders."""

from collections.abc import Iterator

from gpudoctor.checks.libraries import library_faults
from gpudoctor.checks.remedies.patches import once, patch, quoted
from gpudoctor.core.declare import check
from gpudoctor.core.findings import Finding, warn
from gpudoctor.facts.flow import CudaSession, Flow
from gpudoctor.facts.job import Job

_CAUSE = "pip-cuda-libs-not-on-loader-path"


@check("ort-preload-missing", topic="inference", caused_by=[_CAUSE])
def ort_preload_missing(flow: Flow, job: Job) -> Iterator[Finding]:
    """A session is opened before anything has loaded pip's CUDA libraries.

    ONNX Runtime does not look in site-packages/nvidia by itself, so the session logs an error and runs
    on the CPU. From version 1.21, `onnxruntime.preload_dlls()` loads the libraries from there.

    It is reported only where the libraries are in pip's folders and off the loader's path, at each
    session that asks for the CUDA provider with no `preload_dlls()` or `import torch` before it.

    Call `preload_dlls()` first. That needs no change to the environment.
    """
    for framework in job.frameworks.installed:
        if library_faults.can_preload(framework) and (faults := library_faults.of(_CAUSE, job, framework)):
            yield from once(
                warn(
                    f"This session runs on the CPU, since nothing has loaded {library_faults.names(faults)}",
                    evidence=[("session", quoted(site.at))],
                    fixes=[patch("call onnxruntime.preload_dlls() before the session", site.edits, "safe")],
                    location=site.at.location,
                )
                for site in flow.all(CudaSession)
            )
