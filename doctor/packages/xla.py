"""What JAX and TensorFlow share: the XLA compiler, its flags, and the toolkit files that it reads."""

import contextlib
import os
import re
import shlex
import shutil
from collections.abc import Iterable

from msgspec.structs import replace

from gpudoctor.binaries.reader import BinaryError
from gpudoctor.core.paths import resolved
from gpudoctor.facts.frameworks import Framework
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.packages import contents
from gpudoctor.system.locations import toolkit_roots

LIBDEVICE = "nvvm/libdevice/libdevice.10.bc"


def flags(value: str) -> list[str]:
    """The words of XLA_FLAGS, up to the first that is no flag."""
    try:
        words = shlex.split(value)
    except ValueError:
        words = value.split()
    return words[: next((at for at, word in enumerate(words) if not word.startswith("-")), len(words))]


def unknown_flags(library: str) -> tuple[str, ...]:
    """XLA aborts on a flag that it does not know, and knows only those whose names it holds."""
    names = {word: word.partition("=")[0] for word in flags(os.environ.get("XLA_FLAGS", ""))}
    if not names:
        return ()
    with contextlib.suppress(BinaryError):
        sought = [f"{name.removeprefix('--')}\0" for name in (*names.values(), "--xla_dump_to")]
        known = contents.strings_in(library, sought)
        if sought[-1] in known:  # Or else this is not the library that reads them.
            return tuple(word for word, name in names.items() if f"{name.removeprefix('--')}\0" not in known)
    return ()


def with_tools(framework: Framework, python: PythonEnvironment, roots: Iterable[str | None]) -> Framework:
    """Looks for libdevice and ptxas where XLA does: under `roots`, after the folder that its flag names."""
    named = re.findall(r"--xla_gpu_cuda_data_dir=(.*)", "\n".join(flags(os.environ.get("XLA_FLAGS", ""))))
    wheels = [f"{entry}/nvidia/{name}" for entry in python.path for name in ("cuda_nvcc", "cu13")]
    searched = [root for root in (*named[-1:], *roots, *wheels, "/usr/local/cuda", ".") if root]
    found = {
        "libdevice": any(os.path.exists(f"{root}/{LIBDEVICE}") for root in searched),
        "ptxas": any(os.path.exists(f"{root}/bin/ptxas") for root in searched) or shutil.which("ptxas"),
    }
    missing = tuple(name for name, present in found.items() if not present)
    return replace(framework, missing_tools=missing, tools_root=_other_root(python) if missing else "")


def _other_root(python: PythonEnvironment) -> str:
    nvcc = shutil.which("nvcc")
    roots = [
        *(os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX")),
        python.prefix,
        nvcc and os.path.dirname(os.path.dirname(resolved(nvcc))),
        *reversed(toolkit_roots()),
    ]
    return next((root for root in roots if root and os.path.exists(f"{root}/{LIBDEVICE}")), "")
