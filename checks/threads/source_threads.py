"""Checks for settings made in the wrong thread, and for forks after CUDA has started."""

from collections.abc import Iterator

from gpudoctor.checks.project.sites import RUN
from gpudoctor.checks.remedies.patches import once, patch, quoted
from gpudoctor.core.declare import check
from gpudoctor.core.findings import Finding, fail, warn
from gpudoctor.facts.flow import Flow, ForkAfterCuda, UnsetInThread
from gpudoctor.facts.python import PythonEnvironment

_FIRST_WITHOUT_DEFAULT_FORK = (3, 14)


def _thread_evidence(site: UnsetInThread) -> Iterator[tuple[str, str]]:
    yield "set", quoted(site.set_at)
    if not site.in_main:
        yield "thread", quoted(site.at)
    if site.guard:
        yield "skipped", f"{quoted(site.guard)}   (decided by an argument)"
    if site.use:
        yield "runs", quoted(site.use)


def _deduplicated(sites: list[UnsetInThread]) -> list[UnsetInThread]:
    """Keeps one site per location, and one for all threads that the same patch fixes."""
    kept: dict[object, UnsetInThread] = {}
    for site in {site.at: site for site in reversed(sites)}.values():
        kept[site.edits or site.at] = site
    return list(reversed(kept.values()))


@check("caffe-mode-not-set-in-thread", topic="threads", scope=RUN)
def caffe_mode_not_set_in_thread(flow: Flow) -> Iterator[Finding]:
    """A Caffe net runs in a thread that never set GPU mode.

    BVLC Caffe keeps its mode, device and handles per thread, and each thread starts in CPU mode on
    device 0. A net that is run there works, about ten times slower, and prints nothing.

    Python and C++ are followed from where a thread, pool task or OpenMP region starts to the call
    that runs the net. A setter that the thread skips, because of an argument given as false,
    does not count. NVIDIA/caffe and caffe-jacinto have one mode for the process and are not reported.

    Set the device and then the mode at the start of the thread. The net may be built anywhere.
    """
    for site in _deduplicated([site for site in flow.all(UnsetInThread) if site.library == "Caffe"]):
        if site.missing == "device":
            summary = "Caffe's device is set in another thread, so this thread runs the net on GPU 0"
        elif site.guard:
            summary = "An argument keeps this thread from setting Caffe's GPU mode, so it runs on the CPU"
        else:
            summary = "Caffe's GPU mode is set in another thread, so this thread runs the net on the CPU"
        fix = patch("set the device and GPU mode in the thread that runs the net", site.edits)
        yield warn(summary, evidence=_thread_evidence(site), fixes=[fix], location=site.at.location)


@check("device-not-set-in-thread", topic="threads", scope=RUN)
def device_not_set_in_thread(flow: Flow) -> Iterator[Finding]:
    """A GPU is selected in one thread and used in another.

    The current device of torch, CuPy and the CUDA runtime belongs to a thread, and a new thread starts
    on device 0. Its allocations and kernels go there: the wrong card fills up, or the work fails on
    data that is on two devices.

    It is reported when a device that may not be 0 is current where a thread starts, and the thread
    then uses the GPU without selecting or naming one.

    Select the device again at the start of the thread, or name it in each call.
    """
    for site in _deduplicated([site for site in flow.all(UnsetInThread) if site.library != "Caffe"]):
        yield warn(
            f"The device is selected in another thread, so {site.library} uses GPU 0 in this one",
            evidence=_thread_evidence(site),
            fixes=[patch("select the device at the start of the thread", site.edits)],
            location=site.at.location,
        )


@check("fork-after-cuda-init", topic="threads", scope=RUN)
def fork_after_cuda_init(flow: Flow, python: PythonEnvironment | None) -> Iterator[Finding]:
    """A process is forked after CUDA has started, and the child uses the GPU.

    A forked child cannot use its parent's CUDA state, nor start its own. torch says "Cannot
    re-initialize CUDA in forked subprocess". Even `torch.cuda.is_available()` starts CUDA; importing
    torch does not. Python's multiprocessing forks by default on Linux before 3.14.

    The program is followed from the first call that starts CUDA, through `Process`, pools, `os.fork`
    and DataLoader workers, to a call in the child that needs the GPU. Children that stay on the CPU
    are not reported.

    Use the `spawn` start method, or start the children before anything touches CUDA.
    """
    forks_by_default = python is None or python.version < _FIRST_WITHOUT_DEFAULT_FORK
    yield from once(
        (fail if site.explicit and not site.conditional else warn)(
            "This forks after CUDA has started, and the child cannot use the GPU",
            evidence=[
                ("started", quoted(site.started)),
                ("fork", quoted(site.at)),
                ("child", quoted(site.use)),
            ],
            fixes=[patch("start the children with the spawn method", site.edits)],
            location=site.at.location,
        )
        for site in flow.all(ForkAfterCuda)
        if forks_by_default or site.explicit
    )
