"""Source and build files that were written for an older CUDA, cuDNN, torch or pip."""

import posixpath
from collections.abc import Iterator

from gpudoctor.checks.project.sites import BUILD, by_line, is_safe_path, severity
from gpudoctor.core.declare import check
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.findings import Finding, Fix, fail, finding
from gpudoctor.core.units import Version, format_version
from gpudoctor.core.wording import listed
from gpudoctor.data.build_plan import release
from gpudoctor.data.removed_apis import removed_apis
from gpudoctor.facts.guards import Truth
from gpudoctor.facts.project import Project
from gpudoctor.facts.project_build import ProjectBuild
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.facts.sites import ApiShim, ApiUse, CudnnVersionRead, CxxStandard, Include, ToolkitIncludeFlag
from gpudoctor.facts.toolchain import Toolkit

_TITLES = {"cuda": "CUDA", "cudnn": "cuDNN", "torch": "torch"}
_CCCL_3 = (13, 0)
_TORCH_NEEDS_CXX17 = (2, 1)
_CUDNN_VERSION_HEADER = (8, 0)


def _toolkit(build: ProjectBuild) -> Toolkit:
    if not build.toolkit or not build.toolkit.version:
        raise Unavailable("there is no toolkit to check against; --cuda describes one")
    return build.toolkit


def _torch(python: PythonEnvironment | None) -> Version:
    installed = python.distribution("torch", "pytorch") if python else None
    return installed.release if installed else ()


def _removed(
    library: str, version: Version | None, project: Project, build: ProjectBuild
) -> Iterator[Finding]:
    """Reports uses of removed APIs. With no `version`, all removals are reported."""
    table, now = removed_apis(), build.guard_context()
    own = {site.name for site in project.all(ApiShim)}
    headers = {use.name for use in project.all(ApiUse) if table[use.name].kind == "header"}
    own |= {name for name in headers if any(path.endswith(name) for path in project.sources)}
    uses = [
        use
        for use in project.all(ApiUse)
        if table[use.name].library == library
        and (version is None or (*version, 0) >= table[use.name].since)
        and use.name not in own
        and now.can_reach(use.guard)
    ]
    for line in by_line(uses):
        rows = {use.name: table[use.name] for use in line}
        edits = tuple(use.at.replaced(new) for use in line if (new := rows[use.name].rename))
        renames = [row.rename for row in rows.values() if row.rename]
        fixes = [Fix(f"Use {listed(renames)}, which does the same", "safe", edits=edits)] if edits else []
        since = format_version(max(row.since for row in rows.values()))
        is_optional = now.truth(line[0].guard) == Truth.OFF
        names = [
            f"{name} with {row.arguments} arguments" if row.arguments else name for name, row in rows.items()
        ]
        when = " when its build option is on" if is_optional else ""
        yield finding(
            "warn" if is_optional else "fail",
            f"{listed(names)} {'was' if len(rows) == 1 else 'were'} removed in {_TITLES[library]} {since}",
            evidence=[("result", f"the file does not compile{when}")],
            fixes=[*fixes, *(Fix(row.advice) for row in rows.values() if not row.rename)],
            location=line[0].at.location,
        )


@check("cuda-api-removed", topic="project", scope=BUILD)
def cuda_api_removed(project: Project, build: ProjectBuild) -> Iterator[Finding]:
    """The source uses a function, field or header that this CUDA no longer has.

    CUDA 12 removed texture references. CUDA 13 removed `cudaThreadSynchronize` and similar calls, several
    fields of `cudaDeviceProp`, and old parts of Thrust and CUB. Comments, strings, code that `#if` excludes
    for this version, and names that the project defines itself are not reported.

    Plain renames are patched. For the rest, the finding says what to use.
    """
    return _removed("cuda", _toolkit(build).version, project, build)


@check("cudnn-api-removed", topic="project", scope=BUILD)
def cudnn_api_removed(project: Project, build: ProjectBuild) -> Iterator[Finding]:
    """The source calls a function that this cuDNN no longer has.

    cuDNN 8 removed `cudnnGetConvolutionForwardAlgorithm` and similar calls, and cuDNN 9 the old RNN API.
    Without cuDNN's headers to read, the oldest cuDNN that exists for the toolkit is assumed. Port the
    call as the finding says, or build without cuDNN.
    """
    if not build.cudnn:
        raise Unavailable("there is no cuDNN or toolkit to check against")
    return _removed("cudnn", build.cudnn, project, build)


@check("torch-thc-headers-removed", topic="project", scope=BUILD)
def torch_thc_headers_removed(
    project: Project, build: ProjectBuild, python: PythonEnvironment | None
) -> Iterator[Finding]:
    """The extension uses the THC API, which torch 1.11 removed.

    The build stops with `THC/THC.h: No such file or directory`, unless the installed torch is older. The
    functions moved to ATen under other names, so the code must be ported by hand.
    """
    return _removed("torch", _torch(python) or None, project, build)


def _uses_cccl(project: Project, build: ProjectBuild) -> list[Include]:
    if any(path.endswith(("thrust/version.h", "cub/cub.cuh")) for path in project.sources):
        return []  # The project has its own copy.
    now = build.guard_context()
    return [site for site in project.all(Include) if site.library == "cccl" and now.can_reach(site.guard)]


def _is_under(path: str, build_file: str) -> bool:
    folder = posixpath.dirname(build_file).removesuffix("cmake").rstrip("/")
    return not folder or path.startswith(f"{folder}/")


@check("cxx-standard-too-old", topic="project", scope=BUILD)
def cxx_standard_too_old(
    project: Project, build: ProjectBuild, python: PythonEnvironment | None
) -> Iterator[Finding]:
    """The build selects an older C++ standard than the headers need.

    The build asks for a C++ standard before C++17, which its libraries need. Thrust, CUB and libcu++ need
    C++17 from CUDA 13, and torch's headers from torch 2.1. A project that uses none of them may keep its
    older standard, and is not reported. The fix asks for C++17.
    """
    includes = _uses_cccl(project, build) if build.toolkit and build.toolkit.version >= _CCCL_3 else []
    sites = [site for site in project.all(CxxStandard) if build.guard_context().can_reach(site.guard)]
    for line in by_line(sites):
        at = line[0].at
        if line[0].for_torch and _torch(python) >= _TORCH_NEEDS_CXX17:
            reason = f"torch {format_version(_torch(python))} needs C++17"
        elif user := next((each.at for each in includes if _is_under(each.at.path, at.path)), None):
            cuda = release(_toolkit(build))
            reason = f"{user.path}:{user.line} has {user.text}, which needs C++17 in {cuda}"
        else:
            continue
        yield finding(
            severity(project, at.path),
            f"The build asks for C++{at.text}, but needs C++17",
            evidence=[("because", reason)],
            fixes=[Fix("Ask for C++17", "safe", edits=tuple(site.at.replaced("17") for site in line))],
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
