"""Whether a framework that compiles with NVRTC finds the headers of CUDA's runtime.

Source: CuPy's `_environment.py` and `core.pyx`, 13.6 to 14.3. A place that any of them searches counts.
"""

import glob
import os
from collections.abc import Iterator

from gpudoctor.core.paths import resolved
from gpudoctor.core.units import format_version
from gpudoctor.data import cuda
from gpudoctor.facts.frameworks import Framework
from gpudoctor.facts.packages import Problem
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.facts.toolchain import DEFAULT_ROOT
from gpudoctor.system import programs

# From this release cuda_fp16.h includes the runtime's headers, so that a copy of it alone does not serve.
_FIRST_TO_NEED_THEM = (12, 2)
_HEADER = "vector_types.h"
_FOLDERS = ("include", "targets/*/include", "Library/include")


def problems(framework: Framework, python: PythonEnvironment) -> Iterator[Problem]:
    picked = {cuda.library_of(each.name): each for each in framework.libraries}
    if "nvrtc" not in picked or (release := picked["nvrtc"].version[:2]) < _FIRST_TO_NEED_THEM:
        return
    files = filter(None, (programs.which("nvcc"), *(each.path for each in picked.values())))
    beside = (os.path.dirname(os.path.dirname(resolved(each))) for each in files)
    named = filter(None, map(os.environ.get, ("CUDA_PATH", "CUDA_HOME", "CONDA_PREFIX")))
    wheels = (f"{each}/nvidia/{part}" for each in python.path for part in (f"cu{release[0]}", "cuda_runtime"))
    roots = (*wheels, python.prefix, *named, *beside, DEFAULT_ROOT)
    if not any(glob.glob(f"{folder}/{_HEADER}", root_dir=root) for root in roots for folder in _FOLDERS):
        yield Problem(kind="no-runtime-headers", subject=_HEADER, wanted=format_version(release))
