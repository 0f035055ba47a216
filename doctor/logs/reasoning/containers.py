"""Why a container with a GPU did not start, from the file or the step that its runtime names."""

import re
from collections.abc import Iterator

from gpudoctor.logs.reasoning.conclusion import Conclusion
from gpudoctor.logs.structure import Structure

_RUNTIME = re.compile(
    r"OCI runtime|\b(?:crun|runc)\b|nvidia-container-(?:cli|runtime)|response from daemon|\bCDI\b|"
    r"failed to create (?:containerd |shim )?task|unable to start container|container init",
    re.I,
)
_OF_NVIDIA = re.compile(r"nvidia|\bgpus?\b|libcuda|\bcdi\b", re.I)
_DRIVER_FILE = re.compile(r"(?:\.so\.|/nvidia/)([3-9]\d\d\.\d{2,3}(?:\.\d\d)?)|/usr/lib/wsl/drivers/nv")
_ABSENT = re.compile(r"no such file|not found|cannot stat|failed to stat|stat'ing|failed to fulfil", re.I)


def conclusions(log: Structure) -> Iterator[Conclusion]:
    for line in log.lines:
        if line.harmless or not (_RUNTIME.search(line.text) and _OF_NVIDIA.search(line.text)):
            continue
        stale = _DRIVER_FILE.search(line.text)
        if stale and _ABSENT.search(line.text) and "nvidia-container-cli" not in line.text:
            which = f"driver {stale[1]}" if stale[1] else "an earlier driver"
            because = f"the runtime was told to mount a file of {which}, which the host no longer has"
            yield Conclusion(line, ("cdi-spec-stale",), because=because)
            return
        if re.search(r"error|failed|unable", line.text, re.I):
            causes = ("container-runtime-misconfigured", "container-toolkit-missing", "driver-not-loaded")
            yield Conclusion(line, causes, "generic", overrules=False)
            return
