"""What the versions in a log rule in, by the tables of CUDA, drivers and published wheels."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from gpudoctor.core.specifiers import public
from gpudoctor.core.units import format_version
from gpudoctor.data import builds, cuda
from gpudoctor.logs.excerpts import Line
from gpudoctor.logs.reasoning.conclusion import Conclusion
from gpudoctor.logs.structure import Structure

ABOUT_THE_GPU = re.compile(r"cuda|gpu|nvidia|nvml|cublas|cudnn|nccl|nvrtc|ptx|sm_\d|显卡", re.I)
_COMPLAINT = re.compile(r"error|fail|cannot|can't|unable|not |no |false|错误|失败|fehler|erreur|ошибка", re.I)


_NEWEST_GPUS = 100


class Conflict(NamedTuple):
    """Versions that cannot work together, whatever the log's error is."""

    cause: str
    because: str
    at: Line


def torch_build(log: Structure) -> builds.Build | None:
    """The published build that the log's torch is. Without a tag it could be of any index."""
    torch = log.setting.torch
    return builds.find("torch", torch.value, "x86_64") if torch and cuda.of_tag(torch.value) else None


def conflicts(log: Structure) -> Iterator[Conflict]:
    said = log.setting
    if said.torch and log.has("torch-for-cpu"):
        yield Conflict("cpu-only-build", f"torch {public(said.torch.value)} is the +cpu build", said.torch.at)
    if said.cuda and said.driver_cuda and not cuda.driver_runs(said.driver_cuda.value, (*said.cuda.value, 0)):
        newest = format_version(said.driver_cuda.value)
        versions = f"CUDA {format_version(said.cuda.value)}, and the driver for {newest}"
        yield Conflict("driver-too-old", f"the build is for {versions}", said.driver_cuda.at)
    if not said.sm or log.has("jetson"):
        return
    sm, build = said.sm.value, torch_build(log)
    if build and (fault := builds.fault(build, builds.Machine(archs=(sm,)))):
        yield Conflict(fault.id, f"{build} {fault.reason}", said.sm.at)
    elif said.cuda and cuda.dropped([sm], said.cuda.value):
        yield Conflict("gpu-arch-not-in-build", f"CUDA {said.cuda.value[0]} dropped sm_{sm}", said.sm.at)


def conclusions(log: Structure) -> Iterator[Conclusion]:
    """A conflict explains a complaint about the GPU that nothing else does. With none, it only warns."""
    lines = (each for each in reversed(log.lines) if not each.harmless)
    complaint = next(
        (each for each in lines if ABOUT_THE_GPU.search(each.text) and _COMPLAINT.search(each.text)), None
    )
    for each in conflicts(log):
        yield Conclusion(
            complaint or each.at,
            (each.cause,),
            "generic" if complaint else "warning",
            each.because,
            overrules=False,
        )
    sm = log.setting.sm
    if sm and complaint and (sm.value >= _NEWEST_GPUS or cuda.sm_range(sm.value)[1]):
        because = f"the GPU is sm_{sm.value}, which many builds leave out"
        causes = ("gpu-arch-not-in-build", "gpu-lacks-feature")
        yield Conclusion(complaint, causes, "guess", because, overrules=False)
