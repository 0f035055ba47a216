"""Steps that a program takes too late, and source that could not be followed."""

from collections.abc import Iterator

from gpudoctor.checks.project.ordinals import moved_in_range, reductions
from gpudoctor.checks.project.sites import RUN
from gpudoctor.checks.remedies.patches import once, patch, quoted
from gpudoctor.core.declare import check
from gpudoctor.core.findings import Finding, note, warn
from gpudoctor.core.wording import plural
from gpudoctor.facts.flow import Flow, LateVisibleDevices
from gpudoctor.facts.project import Project
from gpudoctor.facts.target import Target


@check("cuda-visible-devices-set-too-late", topic="project", scope=RUN)
def cuda_visible_devices_set_too_late(
    flow: Flow, project: Project | None, target: Target | None
) -> Iterator[Finding]:
    """CUDA_VISIBLE_DEVICES is set after CUDA has read it.

    The driver reads the variable once, as CUDA starts, so a later value changes nothing and the job
    runs on other GPUs than were meant. torch may also count devices by the new value, and then fail
    with "device >= 0 && device < num_gpus". Importing torch does not start CUDA; asking whether it is
    available does, and older versions remember the first `device_count()`.

    The program is followed through its imports and calls. A value that is set for a child process is
    not reported.

    Set the variable before the first CUDA call, or in the shell.
    """
    too_high = list(reductions(project, target).values()) if project and target else []
    advice = "set CUDA_VISIBLE_DEVICES before anything uses CUDA"
    yield from once(
        warn(
            "CUDA_VISIBLE_DEVICES is set after CUDA has read it, so it does not choose the GPUs",
            evidence=[("started", quoted(site.started)), ("set", quoted(site.at))],
            fixes=[patch(advice, moved_in_range(site, too_high) or site.edits)],
            location=site.at.location,
        )
        for site in flow.all(LateVisibleDevices)
    )


@check("source-not-followed", topic="project", scope=RUN)
def source_not_followed(flow: Flow) -> Iterator[Finding]:
    """Some source files were too complex to analyse completely.

    The checks on threads, forks and ONNX Runtime's options follow a program from call to call, within
    a fixed amount of work. In a large project that can run out, and a fault in the rest is missed.

    Check a smaller folder or a single file, or leave folders out with `exclude`.
    """
    if flow.unfinished:
        yield note(
            f"{plural(len(flow.unfinished), 'file')} could not be followed to the end",
            evidence=[("first", flow.unfinished[0])],
        )
