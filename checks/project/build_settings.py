"""Settings in build files that a newer CUDA, cuDNN or torch has made wrong."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import PurePosixPath

from gpudoctor.checks.project.sites import BUILD, by_line, is_safe_path, severity
from gpudoctor.core.declare import check
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.findings import Finding, Fix, fail, finding
from gpudoctor.core.units import format_version
from gpudoctor.data.build_plan import release
from gpudoctor.facts.build_context import BuildContext
from gpudoctor.facts.ports import Standards
from gpudoctor.facts.project import Project
from gpudoctor.facts.project_build import Cmake, ProjectBuild
from gpudoctor.facts.sites import (
    BuildModule,
    CudnnVersionRead,
    CxxStandard,
    Include,
    OldCmake,
    ToolkitIncludeFlag,
)
from gpudoctor.facts.toolchain import Toolkit

_BUILD_FILE = re.compile(r"(?:[Mm]akefile|CMakeLists\.txt|setup\.py)\Z")
_CCCL_3 = (13, 0)
_CUDNN_VERSION_HEADER = (8, 0)


def _toolkit(build: ProjectBuild) -> Toolkit:
    if not build.toolkit or not build.toolkit.version:
        raise Unavailable("there is no toolkit to check against; --cuda describes one")
    return build.toolkit


def _uses_cccl(project: Project, build: ProjectBuild) -> list[Include]:
    if any(path.endswith(("thrust/version.h", "cub/cub.cuh")) for path in project.sources):
        return []  # The project has its own copy.
    now = build.guard_context()
    return [site for site in project.all(Include) if site.library == "cccl" and now.can_reach(site.guard)]


def _builds(build_file: str, path: str, folders: set[str]) -> bool:
    """A source belongs to the builds above it. With none there, it belongs to the project's only build."""
    is_shared = len(folders) <= 1 and folders.isdisjoint(map(str, PurePosixPath(path).parents))
    return is_shared or _is_under(path, build_file)


def _is_under(path: str, build_file: str) -> bool:
    folder = posixpath.dirname(build_file).removesuffix("cmake").rstrip("/")
    return not folder or path.startswith(f"{folder}/")


def _year(standard: str) -> int:
    return {"98": 1998, "0x": 2011, "1y": 2014, "1z": 2017}.get(standard) or 2000 + int(standard)


@check("cxx-standard-too-old", topic="project", scope=BUILD)
def cxx_standard_too_old(project: Project, build: ProjectBuild, needs: Standards) -> Iterator[Finding]:
    """The build selects an older C++ standard than the headers need.

    Thrust, CUB, libcu++ and cooperative groups need C++17 from CUDA 13. torch's headers need C++17 from
    torch 2.1, and C++20 from 2.14. The standard is read from the installed headers. A project that uses
    none of them may keep its older one, and is not reported. The fix asks for the oldest standard that they
    take.
    """
    includes = _uses_cccl(project, build)
    folders = {posixpath.dirname(path) or "." for path in project.sources if _BUILD_FILE.search(path)}
    sites = [site for site in project.all(CxxStandard) if build.guard_context().can_reach(site.guard)]
    modules = {f"{each.at.text}.py" for each in project.all(BuildModule)} - {"setup.py"}
    for line in by_line(sites):
        at, reasons = line[0].at, {}
        for_torch = line[0].for_torch or posixpath.basename(at.path) in modules
        if not (for_torch or line[0].for_nvcc):
            continue
        if user := next((each.at for each in includes if _builds(at.path, each.at.path, folders)), None):
            reasons[needs.cccl] = f"{user.path}:{user.line} has {user.text}, which needs C++{needs.cccl}"
        if for_torch:
            reasons[needs.torch] = f"torch's headers need C++{needs.torch}"
        least = max(reasons, default=0)
        if old := [site.at for site in line if least and _year(site.at.text) < _year(str(least))]:
            yield finding(
                severity(project, at.path),
                f"The build asks for C++{old[0].text}, but needs C++{least}",
                evidence=[("because", reasons[least])],
                fixes=[
                    Fix(f"Ask for C++{least}", "safe", edits=tuple(each.replaced(str(least)) for each in old))
                ],
                location=at.location,
            )


@check("cccl-headers-moved", topic="project", scope=BUILD)
def cccl_headers_moved(project: Project, build: ProjectBuild) -> Iterator[Finding]:
    """A file that the host compiler builds includes Thrust or CUB, which CUDA 13 moved to include/cccl.

    nvcc looks there by itself, but g++ stops with `thrust/...: No such file or directory`. This is
    reported where a makefile or script gives the host compiler the toolkit's `include` and never mentions
    `cccl`. The fix adds that folder.
    """
    toolkit = _toolkit(build)
    includes = _uses_cccl(project, build) if toolkit.version >= _CCCL_3 else []
    on_host = [site.at for site in includes if site.at.path.endswith((".cpp", ".cc", ".cxx"))]
    folders = (folder for folder in toolkit.include_dirs if folder.endswith("/cccl"))
    found = next(filter(is_safe_path, folders), None)
    for flag in (site.at for site in project.all(ToolkitIncludeFlag)):
        if user := next((each for each in on_host if _is_under(each.path, flag.path)), None):
            added = f"-I{found} ".encode() if found else flag.raw.rstrip(b"/") + b"/cccl "
            yield fail(
                f"{release(toolkit)} keeps Thrust and CUB in include/cccl, where g++ does not look",
                evidence=[("flag", flag.text), ("needed by", f"{user.path}:{user.line} {user.text}")],
                fixes=[Fix("Search include/cccl too", "safe", edits=(flag.preceded_by(added),))],
                location=flag.location,
            )


@check("cudnn-version-header-moved", topic="project", scope=BUILD)
def cudnn_version_header_moved(project: Project, build: ProjectBuild) -> Iterator[Finding]:
    """A build file reads cuDNN's version from cudnn.h, which has not held it since cuDNN 8.

    The build then finds an empty version, and refuses cuDNN or goes on without it. The fix reads
    cudnn_version.h.
    """
    if (*build.cudnn, 0) < _CUDNN_VERSION_HEADER:
        return
    for site in project.all(CudnnVersionRead):
        if build.guard_context().can_reach(site.guard):
            yield fail(
                "CUDNN_MAJOR is read from cudnn.h, but cuDNN 8 moved it to cudnn_version.h",
                evidence=[("result", "the version comes out empty")],
                fixes=[Fix("Read cudnn_version.h", "safe", edits=(site.at.replaced("cudnn_version.h"),))],
                location=site.at.location,
            )


@check("cmake-minimum-too-old", topic="project", scope=("build",), variables=["CMAKE_POLICY_VERSION_MINIMUM"])
def cmake_minimum_too_old(
    project: Project, context: BuildContext, build: ProjectBuild, cmake: Cmake
) -> Iterator[Finding]:
    """A CMake file asks for the behaviour of a version before 3.5, which CMake 4 no longer has.

    CMake stops with "Compatibility with CMake < 3.5 has been removed". The fix writes a range, as
    `2.8...3.5`, which older releases also take. A file below the top only warns, since it may not be read.
    """
    if cmake.version < (4,) or context.environment.variables.get("CMAKE_POLICY_VERSION_MINIMUM"):
        return
    depth = min((path.count("/") for path in project.sources if path.endswith("CMakeLists.txt")), default=0)
    for site in project.all(OldCmake):
        if build.guard_context().can_reach(site.guard):
            yield finding(
                "fail" if site.at.path.count("/") == depth else "warn",
                f"CMake {format_version(cmake.version[:2])} no longer behaves as {site.at.text} did",
                fixes=[
                    Fix("Accept the policies of CMake 3.5", "safe", edits=(site.at.followed_by("...3.5"),))
                ],
                location=site.at.location,
            )
