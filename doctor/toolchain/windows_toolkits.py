"""The CUDA toolkits on Windows, where nvcc shows no dry run without a compiler, so its files are read.

Source: NVIDIA's "CUDA Installation Guide for Microsoft Windows", and the files of its wheels.
"""

import glob
import os
import re
from collections.abc import Sequence

from gpudoctor.binaries.linker import existing
from gpudoctor.core.paths import resolved
from gpudoctor.facts.toolchain import WATCHED_LIBRARIES, Library, Toolkit
from gpudoctor.system.children import Deadline
from gpudoctor.system.locations import toolkit_roots
from gpudoctor.system.programs import which
from gpudoctor.system.text_files import read
from gpudoctor.toolchain import mixed_wheels, nvcc_search


def installed(prefixes: list[str]) -> list[str]:
    """Each nvcc that NVIDIA's installer left, and those in the environments at `prefixes`."""
    roots = [
        *toolkit_roots(),
        *(value for name, value in os.environ.items() if name.startswith("CUDA_PATH_V")),
    ]
    for prefix in prefixes:
        wheels = glob.glob(os.path.join(glob.escape(prefix), "Lib", "site-packages", "nvidia", "cu[0-9]*"))
        roots += [os.path.join(prefix, "Library"), prefix, *sorted(wheels)]
    return list(filter(os.path.isfile, map(nvcc_search.nvcc_in, roots)))


def _layout(root: str) -> str:
    if "site-packages" in root.lower():
        return "pip"
    is_conda = os.path.isdir(os.path.join(root.removesuffix("\\Library"), "conda-meta"))
    return "conda" if is_conda else "nvidia"


def ask(nvcc: str, deadline: Deadline) -> Toolkit:
    real = resolved(nvcc)
    root = os.path.dirname(os.path.dirname(real))
    version, problem = nvcc_search.version_of(nvcc, deadline)
    profile = read(os.path.join(root, "bin", "nvcc.profile"))
    parts = [*re.findall(r'"-I\$\(TOP\)/([^"$]+)"', profile), "include"]
    usual = os.path.join(root, "lib", "x64")
    library_dirs = existing([usual, os.path.join(root, "lib")])
    stages = os.pathsep.join(os.path.join(root, part) for part in ("bin", "nvvm/bin"))
    return Toolkit(
        nvcc=real,
        command=nvcc,
        root=root,
        version=version,
        layout=_layout(root),
        archs=nvcc_search.archs_of(nvcc, version, deadline) if version else (),
        include_dirs=existing(os.path.join(root, part) for part in parts),
        library_dirs=library_dirs,
        nvcc_link_dirs=library_dirs,
        usual_folders=os.path.isfile(os.path.join(usual, "cudart.lib")),
        missing_programs=tuple(name for name in nvcc_search.STAGES if not which(name, stages)),
        mixed_wheels=mixed_wheels.of_toolkit(root),
        problem=problem,
    )


def libraries(folders: Sequence[str]) -> tuple[Library, ...]:
    paths = ((name, os.path.join(folder, f"{name}.lib")) for folder in folders for name in WATCHED_LIBRARIES)
    return tuple(Library(name=name, path=path) for name, path in paths if os.path.isfile(path))


def cudnn_folders(prefixes: Sequence[str]) -> list[str]:
    """Where its installer, its wheel and conda put its headers. The installer has a folder for each CUDA."""
    programs = glob.escape(os.environ.get("PROGRAMFILES", ""))
    patterns = [rf"{programs}\NVIDIA\CUDNN\v*\include{part}" for part in ("", r"\*")]
    for prefix in map(glob.escape, prefixes):
        patterns += [rf"{prefix}\Library\include", rf"{prefix}\Lib\site-packages\nvidia\cudnn\include"]
    return [folder for pattern in patterns for folder in sorted(glob.glob(pattern), reverse=True)]
