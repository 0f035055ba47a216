"""Exact commands that install into the target interpreter, for this driver and GPU.

Each is safe to run twice. A conda environment gets wheels through its own pip, since the frameworks
publish their GPU builds as wheels.
"""

import re
from collections.abc import Iterable

from gpudoctor.checks.remedies.system_packages import conda_install
from gpudoctor.core.archs import Code, serves
from gpudoctor.core.findings import Command, Fix
from gpudoctor.core.settings import FRAMEWORKS
from gpudoctor.core.units import Version, parse_version
from gpudoctor.core.wording import listed
from gpudoctor.data import cuda, table
from gpudoctor.facts.packages import Package
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.facts.target import Target

_TORCH_INDEX = "https://download.pytorch.org/whl/"
_PADDLE_INDEX = "https://www.paddlepaddle.org.cn/packages/stable/"
_PADDLE_BUILDS = {11: "cu118", 12: "cu126", 13: "cu130"}
_FIRST_BLACKWELL = 100
_MAJORS = (13, 12, 11)
_TORCH_FAMILY = ("torch", "torchvision", "torchaudio")
# Distributions that write into one folder, so all must be uninstalled before one is installed.
_CONFLICTING = {
    "onnxruntime": ("onnxruntime", "onnxruntime-gpu", "onnxruntime-openvino", "onnxruntime-training"),
    "tensorflow": ("tensorflow-cpu", "tensorflow-gpu"),
    "cupy": ("cupy", "cupy-cuda11x", "cupy-cuda12x", "cupy-cuda13x"),
    "paddle": ("paddlepaddle", "paddlepaddle-gpu"),
    "jax": tuple(f"jax-cuda{major}-{part}" for major in (12, 13) for part in ("plugin", "pjrt")),
}

Commands = tuple[Command, ...]


def _pip(python: PythonEnvironment | None, verb: str, *words: str) -> Commands:
    executable = python.executable if python else "python3"
    if python and python.installer == "uv":
        return (Command(("uv", "pip", verb, "--python", executable, *words)),)
    first = [] if python is None or python.has_pip else [Command((executable, "-m", "ensurepip"))]
    agree = ["-y"] if verb == "uninstall" else []
    return (*first, Command((executable, "-m", "pip", verb, *agree, *words)))


def install(python: PythonEnvironment | None, *requirements: str, index: str | None = None) -> Commands:
    """Installs wheels with pip or uv. `requirements` may hold options that both take."""
    return _pip(python, "install", *requirements, *(("--index-url", index) if index else ()))


def reinstall(python: PythonEnvironment | None, *requirements: str, index: str | None = None) -> Commands:
    """Reinstalls these wheels, and leaves their dependencies alone."""
    return install(python, "--force-reinstall", "--no-deps", *requirements, index=index)


def uninstall(python: PythonEnvironment | None, *names: str) -> Commands:
    return _pip(python, "uninstall", *names) if names else ()


def make_readable(path: str) -> Fix:
    """For files that were installed under a strict umask. Manual, because the owner must decide."""
    return Fix(f"Let this user read {path}", commands=(Command(("chmod", "-R", "a+rX", path), root=True),))


def _driver_cuda(target: Target) -> Version:
    return target.driver_cuda or cuda.cuda_of_driver(target.driver)


def _runs(target: Target, version: Version) -> bool:
    driver = _driver_cuda(target)
    return (not driver or cuda.driver_runs(driver, version)) and not cuda.dropped(target.archs, version)


def cuda_major(target: Target, python: PythonEnvironment | None = None) -> int | None:
    """The major version of CUDA to install: that of the wheels already there if it is usable."""
    usable = [major for major in _MAJORS if _runs(target, (major, 0))]
    runtimes = {major: cuda.wheel("cudart", major) or "" for major in usable}
    present = [major for major in usable if python and python.distribution(runtimes[major])]
    return next(iter(present + usable), None)


def torch_index(target: Target) -> str | None:
    """The newest build that the driver fully supports and that has code for every GPU."""
    builds = [
        build
        for build in table("cuda")["torch"]
        if _runs(target, parse_version(build["cuda"]))
        and all(serves([Code("cubin", sm) for sm in build["sm"]], arch) for arch in target.archs)
    ]
    driver = _driver_cuda(target) or (13, 0)
    same_major = [build for build in builds if build["cuda"][:2] == builds[0]["cuda"][:2]]
    supported = [build for build in same_major if parse_version(build["cuda"]) <= driver]
    chosen = supported[:1] or same_major[-1:]
    return _TORCH_INDEX + chosen[0]["index"] if chosen else None


def onnxruntime_requirement(target: Target, python: PythonEnvironment | None = None) -> str | None:
    """The newest onnxruntime-gpu for this driver and GPU, on the CUDA already installed if possible."""
    builds = [
        build
        for build in table("cuda")["onnxruntime"]
        if _runs(target, parse_version(build["cuda"]))
        and all(serves(filter(None, map(Code.parse, build["code"])), arch) for arch in target.archs)
    ]
    major = cuda_major(target, python)
    builds.sort(key=lambda build: parse_version(build["cuda"])[0] != major)
    return str(builds[0]["requirement"]) if builds else None


def cuda_wheels(libraries: Iterable[str], major: int, cudnn: int = 9) -> list[str]:
    """The requirements that bring these libraries, named as `cublas` or `cudnn`."""
    names = {library: cuda.wheel(library, major) for library in libraries}
    requirements = []
    for library, name in names.items():
        if library == "cudnn":
            requirements.append(f"{name}=={cudnn}.*")
        elif name and library in table("cuda")["soname"] and not name.endswith(f"-cu{major}"):
            # These names serve every later CUDA too, so the version must say which is meant.
            series = parse_version(cuda.soname(library, major))[0]
            requirements.append(f"{name}=={series}.*" if series else name)
        elif name:
            requirements.append(name)
    return sorted(set(requirements))


def _gpu_build(name: str, python: PythonEnvironment | None, target: Target) -> tuple[list[str], str | None]:
    """The requirements for a framework's GPU build, and their index. Empty if no build is suitable."""
    major = cuda_major(target, python)
    if name == "torch":
        family = [each for each in _TORCH_FAMILY if each == name or (python and python.distribution(each))]
        index = torch_index(target)
        return family if index else [], index
    if name == "onnxruntime":
        return list(filter(None, [onnxruntime_requirement(target, python)])), None
    if name == "tensorflow":
        return ["tensorflow[and-cuda]"] if _runs(target, (12, 0)) else [], None
    if major is None:
        return [], None
    if name == "jax":
        return [f"jax[cuda{major}]"] if major >= 12 else [], None
    if name == "cupy":
        return [f"cupy-cuda{major}x" + ("[ctk]" if major >= 12 else "")], None
    blackwell = major == 12 and max(target.archs, default=0) >= _FIRST_BLACKWELL
    return ["paddlepaddle-gpu"], f"{_PADDLE_INDEX}{'cu129' if blackwell else _PADDLE_BUILDS[major]}/"


def _kept(python: PythonEnvironment | None) -> list[str]:
    """A pin that keeps an installer from replacing torch, which would break what else is built for it."""
    torch = python.distribution("torch") if python else None
    return [f"torch=={torch.version.partition('+')[0]}"] if torch else []


def upgrade(package: Package, python: PythonEnvironment) -> list[Fix]:
    """Manual, since nothing has shown that a newer release suits. None for what no index gave."""
    if package.installer == "conda":
        return [Fix(f"Update {package.name} with conda", commands=conda_install(python.prefix, package.name))]
    if not package.version:
        return []
    kept = [] if package.name == "torch" else _kept(python)
    summary = f"Upgrade {package.name}" + (" to its newest release for this torch" if kept else "")
    return [Fix(summary, commands=install(python, "--upgrade", package.name, *kept))]


def _other_build(name: str, python: PythonEnvironment | None, target: Target) -> Fix:
    major = cuda_major(target, python)
    other = re.sub(r"(?<=-cu)1\d(?=-|$)", str(major), name) if major else name
    if other != name:
        return Fix(
            f"Install {other} in the place of {name}",
            commands=(*uninstall(python, name), *install(python, other)),
        )
    wanted = listed([*(f"sm_{sm}" for sm in target.archs), *([f"CUDA {major}"] if major else [])])
    return Fix(f"Install a build of {name} for {wanted or 'this driver and GPU'}, or build it here")


def framework(name: str, python: PythonEnvironment | None, target: Target, *, force: bool = False) -> Fix:
    """Replaces any other build with one for this driver and GPU. `force` also reinstalls the same build."""
    if name not in FRAMEWORKS:
        return _other_build(name, python, target)
    requirements, index = _gpu_build(name, python, target)
    if not requirements:
        return Fix(f"No published build of {name} suits this driver and GPU: update the driver, or build it")
    conflicting = requirements if name == "torch" else _CONFLICTING[name]
    conflicting = list(dict.fromkeys((*conflicting, name))) if force else conflicting
    present = [each for each in conflicting if python and python.distribution(each)]
    commands = dict.fromkeys((*uninstall(python, *present), *install(python, *requirements, index=index)))
    summary = f"Install {' '.join(requirements)}" + (f" from {index}" if index else "")
    if python and python.externally_managed:
        return Fix(f"{summary}, in a virtual environment: this Python is the system's", commands=(*commands,))
    return Fix(summary, "unsafe" if present else "safe", commands=(*commands,))
