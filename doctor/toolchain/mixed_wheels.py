"""Whether the wheels that make up a toolkit work together. nvidia-cuda-nvcc pins none of those it needs.

Source: compiling with mixes of the wheels of CUDA 13.0 to 13.5.
"""

import os
import re

from gpudoctor.core.units import Version, format_version, parse_version
from gpudoctor.data.toolkits import added_flags
from gpudoctor.facts.toolchain import COMPILER_WHEELS, MixedWheels
from gpudoctor.system.text_files import names

_SHARED_FOLDER = re.compile(r"(.*)[/\\]nvidia[/\\]cu[0-9]{2}[/\\]?")
# cicc writes the calls of `__cudaLaunch`, a macro in crt's headers that gained an argument.
_NEW_LAUNCH = (13, 1)


def _releases(site: str) -> dict[str, Version]:
    infos = (each.partition("-") for each in names(site) if each.endswith(".dist-info"))
    return {name.replace("_", "-"): parse_version(version)[:2] for name, _, version in infos}


def of_toolkit(root: str) -> MixedWheels | None:
    """None for a toolkit whose wheels suit each other, or that is not made of wheels."""
    shared = _SHARED_FOLDER.fullmatch(root)
    releases = _releases(shared[1]) if shared else {}
    if not (nvcc := releases.get(COMPILER_WHEELS[0])):
        return None
    nvvm, crt, runtime = (releases.get(name) or nvcc for name in COMPILER_WHEELS[1:])
    # ptxas, which comes with nvcc, cannot read the PTX of a later cicc.
    stops_all = nvvm > nvcc or (nvvm >= _NEW_LAUNCH) != (crt >= _NEW_LAUNCH)
    flags = added_flags(os.environ.get)
    if not stops_all and (runtime == nvcc or "CCCL_DISABLE_CTK_COMPATIBILITY_CHECK" in flags):
        return None
    return MixedWheels(tuple(map(format_version, (nvcc, nvvm, crt, runtime))), stops_all)
