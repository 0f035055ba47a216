"""Finds Microsoft's C++ compilers: the one on PATH, and each toolset of each Visual Studio."""

import glob
import os
import re

from msgspec.structs import replace

from gpudoctor.core.paths import resolved
from gpudoctor.core.units import Version, parse_version
from gpudoctor.data.toolkits import added_flags
from gpudoctor.facts.toolchain import VISUAL_STUDIO, Compiler
from gpudoctor.system.children import Deadline, run_command
from gpudoctor.system.programs import which
from gpudoctor.system.text_files import names, read

_IN_TOOLSET = re.compile(
    r"(?i)(.*[\\/]VC[\\/]Tools[\\/]MSVC[\\/]14\.(\d\d)\.\d+)[\\/]bin[\\/]Host\w+[\\/](\w+)"
)
_CCBIN = re.compile(r'(?:-ccbin|--compiler-bindir)[= ]+(?:"([^"]*)"|(\S+))')
_VSWHERE = ("-products", "*", "-prerelease", "-utf8", "-property", "installationPath")


def parse_banner(text: str) -> tuple[Version, str]:
    """The version, and the processor that it builds for. The words around them are translated."""
    line = re.search(r"(?m)^.*?(?<![0-9])([0-9]{2}\.[0-9]{2})\.[0-9]{5}.*", text)
    target = re.search(r"(?i)(?<![a-z0-9])(x64|x86|arm64|arm)(?![a-z0-9])", line[0]) if line else None
    return parse_version(line[1]) if line else (), target[1].lower() if target else ""


def parse_oldest_cuda(yvals_core: str) -> Version:
    """Microsoft's C++ library stops at an older nvcc, with error STL1002."""
    found = re.search(r"expected CUDA (\d{1,3}\.\d{1,2})", yvals_core)
    return parse_version(found[1]) if found else ()


def _described(path: str, version: Version = (), target: str = "") -> Compiler:
    """What is not given is taken from the folder: toolset 14.NN has compiler 19.NN."""
    oldest_cuda: Version = ()
    if place := _IN_TOOLSET.match(resolved(path)):
        version, target = version or (19, int(place[2])), target or place[3].lower()
        oldest_cuda = parse_oldest_cuda(read(os.path.join(place[1], "include", "yvals_core.h")))
    return Compiler(
        path=path,
        family="msvc" if version else "other",
        version=version,
        problem=f"builds for {target}, and CUDA needs x64" if target not in ("", "x64") else "",
        cc=path,
        cxx=path,
        oldest_cuda=oldest_cuda,
    )


def _asked(name: str, deadline: Deadline) -> Compiler:
    """With no arguments, cl prints its banner. nvcc also takes its folder for its name."""
    path = which(os.path.join(name, "cl") if os.path.isdir(name) else name)
    if not path:
        return Compiler(path=name, problem="was not found")
    return _described(path, *parse_banner(run_command([path], deadline).output))


def _visual_studios(deadline: Deadline) -> list[str]:
    """vswhere, which has a fixed place, also knows those that were installed on another drive."""
    programs = filter(None, map(os.environ.get, ("PROGRAMFILES(X86)", "PROGRAMFILES")))
    found = [os.environ.get("VSINSTALLDIR", "")]
    for folder in (os.path.join(each, "Microsoft Visual Studio") for each in programs):
        found += glob.glob(os.path.join(glob.escape(folder), "[0-9]*", "*"))
        if os.path.isfile(vswhere := os.path.join(folder, "Installer", "vswhere.exe")):
            found += run_command([vswhere, *_VSWHERE], deadline).output.splitlines()
    return list(dict.fromkeys(map(resolved, filter(os.path.isdir, found))))


def _without_integration(studio: str) -> str:
    pattern = os.path.join(glob.escape(studio), "MSBuild", "Microsoft", "VC", "v*", "BuildCustomizations")
    folder = max(glob.glob(pattern), default="")
    return "" if any(name.startswith("CUDA ") for name in names(folder)) else folder


def _toolsets(studio: str) -> list[Compiler]:
    """The one that vcvarsall.bat takes comes first. It goes by VCToolsVersion, and else by a file."""
    default = read(os.path.join(studio, "VC", "Auxiliary", "Build", "Microsoft.VCToolsVersion.default.txt"))
    pattern = os.path.join(
        glob.escape(studio), "VC", "Tools", "MSVC", "14.*", "bin", "Hostx64", "x64", "cl.exe"
    )
    paths = sorted(glob.glob(pattern), reverse=True)
    wanted = list(filter(None, (os.environ.get("VCTOOLSVERSION"), default)))
    paths.sort(key=lambda path: [f"MSVC{os.sep}{each}" not in path for each in wanted])
    return [replace(_described(path), lacks_integration=_without_integration(studio)) for path in paths]


def _given_to_nvcc() -> str:
    flags = added_flags(os.environ.get)
    named = _CCBIN.search(flags)
    return (named[1] or named[2]) if named else os.environ.get("NVCC_CCBIN", "")


def compilers(deadline: Deadline) -> list[Compiler]:
    """Only those that the environment names are run."""
    named = {"nvcc": _given_to_nvcc() or "cl.exe", "CUDAHOSTCXX": os.environ.get("CUDAHOSTCXX", "")}
    found = [replace(_asked(name, deadline), via=(way,)) for way, name in named.items() if name]
    studios = sorted(
        filter(None, map(_toolsets, _visual_studios(deadline))),
        key=lambda toolsets: max(each.version for each in toolsets),
        reverse=True,
    )
    installed = [each for toolsets in studios for each in toolsets]
    # setuptools and CMake take the newest Visual Studio.
    return [*found, *(replace(each, via=(VISUAL_STUDIO,)) for each in installed[:1]), *installed[1:]]
