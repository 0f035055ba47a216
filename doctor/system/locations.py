"""Where installers put the CUDA toolkit."""

import glob

_TOOLKITS = (
    "/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda*", "/usr/lib/cuda",
    "/opt/nvidia/hpc_sdk/*/*/cuda/[0-9]*",
)  # fmt: skip


def toolkit_roots() -> list[str]:
    return [root for pattern in _TOOLKITS for root in sorted(glob.glob(pattern))]
