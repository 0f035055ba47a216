"""CuPy, which compiles its kernels with NVRTC and loads each other library on first use."""

import os
import re

from msgspec.structs import replace

from gpudoctor.core.paths import absolute
from gpudoctor.core.specifiers import release_of
from gpudoctor.core.units import Version, parse_version
from gpudoctor.data import cuda, table
from gpudoctor.facts.frameworks import Framework
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.packages import caches, contents, metadata, package
from gpudoctor.packages.session import Session
from gpudoctor.system import text_files

_WHEELS = ("cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x")
_FIRST_TO_MAKE_CACHE_AT_IMPORT = (14, 1)
# Each library, those that cuda-pathfinder loads before it, and what alone needs it.
LIBRARIES = (
    ("nvrtc", (), ""),
    ("cublas", ("cublasLt",), ""),
    ("curand", (), "cupy.random"),
    ("cufft", (), "cupy.fft"),
    ("cusparse", ("nvJitLink",), "sparse matrices"),
    ("cusolver", (), "cupy.linalg"),
)


def _cuda(folder: str, python: PythonEnvironment, wheel: str) -> Version:
    recorded = re.search(r'"cuda": *"(\d+)', text_files.read(f"{folder}/.data/_wheel.json"))
    named = re.search(r"cuda(1\d)", wheel)
    conda = python.distribution("cuda-version", "cudatoolkit")
    # In conda's build the wheel's record may name another CUDA than the one that it loads.
    if conda and not named:
        return parse_version(conda.version)[:1]
    return parse_version((recorded or named or ["", ""])[1])[:1]


def identify(folder: str, python: PythonEnvironment) -> Framework | None:
    distribution = metadata.distribution_of(python, folder, "cupy")
    version = metadata.assigned(text_files.read(f"{folder}/_version.py"), "__version__")
    if not version and distribution is None:
        return None
    wheel = distribution.name if distribution else ""
    return Framework(
        name="cupy",
        version=version or (distribution.version if distribution else ""),
        location=folder,
        build="other-gpu" if "rocm" in wheel else "cuda",
        cuda=_cuda(folder, python, wheel),
    )


def examine(cupy: Framework, python: PythonEnvironment) -> Framework:
    folder = cupy.location
    wheels = [each for each in python.distributions if each.name in _WHEELS]
    wheels = [each for each in wheels if each.location == os.path.dirname(folder)]
    kernels = contents.kernels(package.extension(f"{folder}/cuda", "cub", python) or "")
    return replace(
        package.with_damage(cupy, f"{folder}/_core", "core", python, next(iter(wheels), None)),
        code=kernels.code,
        ptx_cuda=kernels.ptx_cuda,
        overwrite=metadata.overwrite(wheels) if wheels[1:] else None,
        unwritable_cache=_unwritable_cache(release_of(cupy.version)),
    )


def _unwritable_cache(version: Version) -> str:
    folder = absolute(os.environ.get("CUPY_CACHE_DIR") or os.path.expanduser("~/.cupy/kernel_cache"))
    writable = not caches.why_unwritable(folder)
    in_memory = os.environ.get("CUPY_CACHE_IN_MEMORY") == "1"
    unused = in_memory and version < _FIRST_TO_MAKE_CACHE_AT_IMPORT
    # One that holds kernels may hold all that the job needs.
    usable = writable or unused or text_files.names(folder) or (in_memory and os.path.isdir(folder))
    return "" if usable else folder


def simulate(cupy: Framework, python: PythonEnvironment, session: Session) -> None:
    core = package.extension(f"{cupy.location}/_core", "core", python)
    package.load_present(session, core)
    if not cupy.cuda:
        return
    has_pathfinder = "pathfinder" in text_files.read(f"{cupy.location}/_environment.py")
    modules = f"{cupy.location}_backends/cuda/libs"
    for library, first, only_for in LIBRARIES:
        if has_pathfinder:
            for each in (*first, library):
                find_as_pathfinder(session, each, cupy.cuda[0])
        module = package.extension(modules, library, python)
        package.load_present(session, module, only_for=only_for)
        session.load(cuda.soname(library, cupy.cuda[0]), module or core, only_for=only_for)
    package.open_nvrtc_builtins(session, cupy)


def find_as_pathfinder(session: Session, library: str, major: int, caller: str | None = None) -> str | None:
    """Its order: what is loaded, NVIDIA's wheels, conda, the loader's search, then the toolkit's folder."""
    platform = session.platform
    name = platform.cuda_file(library, major)
    searched = session.process.find(name, caller)
    if searched.already_loaded:
        return None
    environment = session.process.environment
    wheel = table("cuda")["wheel"][library].removeprefix("nvidia-").replace("-", "_")
    early = [session.in_wheels(f"nvidia/cu{major}", f"nvidia/{wheel}", name=name)]
    prefix = environment.get("CONDA_PREFIX")
    early += [f"{prefix}/{folder}/{name}" for folder in platform.conda_folders if prefix]
    root = environment.get("CUDA_PATH") or environment.get("CUDA_HOME")
    late = [f"{root}/{folder}/{name}" for folder in platform.toolkit_folders if root]
    usable = searched.path if searched.file else None
    found = next((path for path in (*early, usable, *late) if path and os.path.exists(path)), None)
    return found if session.preload(found) else None


READER = package.Reader(_WHEELS, identify, examine, simulate)
