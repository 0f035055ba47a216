"""Judges conda's packages by the CUDA that they name. Their builds are not PyPI's."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.core.specifiers import clauses, release_of
from gpudoctor.core.units import Version, format_version
from gpudoctor.data import builds, cuda
from gpudoctor.data.builds import Build, Fault, Machine
from gpudoctor.facts.declarations import Declarations, Declared
from gpudoctor.facts.pins import Move, Unfit

# The first of these that a file pins decides its CUDA.
_CUDA_PACKAGES = (
    "pytorch-cuda",
    "pytorch",
    "cuda-version",
    "cudatoolkit",
    "cuda-toolkit",
    "cuda",
    "cuda-runtime",
)
_USERS = {"pytorch", "pytorch-gpu", "tensorflow", "tensorflow-gpu", "jaxlib", "cupy", "paddlepaddle-gpu"}
_IN_BUILD = re.compile(r"cuda(\d{1,2})\.(\d)|cuda(1\d)(\d)")
# From this release on, NVIDIA's libraries carry PTX that runs on every later GPU.
_FORWARD_COMPATIBLE = (11, 0)


def _cuda_of(declared: Declared) -> Version:
    if declared.name == "pytorch":
        match = _IN_BUILD.search(declared.conda_build)
        return tuple(int(each) for each in match.groups() if each) if match else ()
    pins = (each for operator, each in clauses(declared.specifier) if operator == "==")
    return release_of(next(pins, "").removesuffix(".*"))[:2]


def _too_old(built_for: Version, machine: Machine) -> Fault | None:
    """Machine code runs within its generation, so the generation's first CUDA is enough."""
    for sm in machine.archs:
        if cuda.sm_range(sm - sm % 10)[0][: len(built_for)] > built_for:
            return Fault("gpu-arch-not-in-build", f"is older than the GPU, sm_{sm}", True)
    return None


def moves(machine: Machine) -> tuple[Move, ...]:
    """The versions of CUDA that both the GPUs and the driver support."""
    first = max((cuda.sm_range(sm - sm % 10)[0] for sm in machine.archs), default=())
    last = min(
        filter(None, (machine.driver_cuda[:2], *(cuda.sm_range(sm)[1] for sm in machine.archs))), default=()
    )
    if last and first > last:
        return ()
    bounds = (
        f"from {format_version(first)}" if first else "",
        f"up to {format_version(last)}" if last else "",
    )
    return (Move((" ".join(filter(None, ("a CUDA", *bounds))),)),)


def verdicts(file: Declarations, machine: Machine) -> Iterator[tuple[Declared, Unfit | None, str]]:
    """The line that decides, why it cannot run, and why it is not verified."""
    named = {each.name: each for each in file.requirements if each.is_conda}
    if cpu_only := named.get("cpuonly"):
        yield (
            cpu_only,
            Unfit(id="cpu-only-build", build="conda's pytorch", reason="is built for the CPU alone"),
            "",
        )
        return
    line = next((named[each] for each in _CUDA_PACKAGES if each in named and _cuda_of(named[each])), None)
    users = [each for name, each in named.items() if name in _USERS]
    if not line:
        yield from ((each, None, "conda chooses the CUDA") for each in users)
        return
    built_for = _cuda_of(line)
    fault = builds.fault(Build(name=line.name, version="0", cuda=built_for), machine)
    if fault := fault or _too_old(built_for, machine):
        unfit = Unfit(id=fault.id, build=f"conda's CUDA {format_version(built_for)}", reason=fault.reason)
        # The pytorch channel's builds carry no PTX. A wheel brings its own CUDA, and may be all that runs.
        is_pytorchs = "pytorch" in named and "pytorch" in named["pytorch"].conda_channels
        has_ptx = built_for >= _FORWARD_COMPATIBLE and not is_pytorchs and line.name != "pytorch-cuda"
        has_wheels = any(each.name in builds.names() for each in file.requirements if not each.is_conda)
        is_used = bool(users) or line.name == "pytorch-cuda" or not has_wheels
        is_certain = is_used and not (has_ptx and fault.may_pass_later)
        reason = fault.reason.replace(f"is built for CUDA {built_for[0]}, which ", "")
        yield line, replace(unfit, reason=reason, is_certain=is_certain, cuda=built_for), ""
    else:
        yield line, None, ""
