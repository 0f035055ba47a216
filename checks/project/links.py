"""Folders that a project names and this machine lacks, and libraries that its build will not find."""

import posixpath
from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.checks.per_package import with_packages
from gpudoctor.checks.project.sites import by_line, is_safe_path, severity
from gpudoctor.checks.toolchain import machine_findings
from gpudoctor.core.declare import check
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.findings import Edit, EnvChange, Finding, Fix, finding
from gpudoctor.core.settings import Settings
from gpudoctor.core.units import format_version
from gpudoctor.core.wording import listed, plural
from gpudoctor.data.build_plan import release
from gpudoctor.facts.build_context import BuildContext
from gpudoctor.facts.guards import Truth
from gpudoctor.facts.job import Job
from gpudoctor.facts.project import Project, Span
from gpudoctor.facts.project_build import DRIVER_LIBRARIES, ProjectBuild
from gpudoctor.facts.sites import CudaFolder, Include, LinkFlag, ToolkitIncludeFlag
from gpudoctor.facts.toolchain import WATCHED_LIBRARIES, Toolkit

HARDCODED = "hardcoded-cuda-path"
_TOOLKIT_CAUSES = ("cuda-home-not-set", "toolkit-dev-headers-missing")
# The first release without each.
_RETIRED = {"cublas_device": (10, 0), "nvToolsExt": (12, 9)}
_WITH_OWN_ID = ("nvidia-ml", "cuda", "cudart", "cudnn")

_IncludeFlags = dict[str, list[Span]]


def _is_absent(site: CudaFolder, context: BuildContext, build: ProjectBuild) -> bool:
    if context.overrides(site.default_of) or (site.root in build.clashing and site.role != "flag"):
        return False
    # A test that the toolkit exists does not cover the driver's folders.
    is_tested = site.kind == "toolkit" and not build.guard_context("exists").can_reach(site.guard)
    is_reachable = build.guard_context().can_reach(site.guard)
    return site.root + site.rest in build.absent and is_reachable and not is_tested


def _driver_folders(line: list[CudaFolder], needed: set[str]) -> Finding:
    what = line[0].root if len(line) == 1 else f"any of {plural(len(line), 'driver folder')}"
    return finding(
        "warn" if needed else "note",
        f"This machine does not have {what}" + ("" if needed else ", but the build does not need it"),
        evidence=[("names", " ".join(site.root for site in line))],
        fixes=[
            Fix("Link against the toolkit's stubs, which survive driver upgrades, and drop these folders")
        ],
        caused_by=("ld-missing-nvml" if "nvidia-ml" in needed else "ld-missing-libcuda") if needed else None,
        location=line[0].at.location,
    )


def _include_edits(line: list[CudaFolder], flags: _IncludeFlags, toolkit: Toolkit) -> list[Edit]:
    """A build that is given the toolkit's root looks for its headers in ROOT/include.

    A folder's flags are taken out of `flags`, so that only the first root there edits them.
    """
    folders = toolkit.include_dirs
    is_root = any(not site.rest.strip("/") for site in line)
    if not is_root or not folders or not is_safe_path(folders[0]):
        return []
    near = flags.pop(posixpath.dirname(line[0].at.path), [])
    return [flag.followed_by(f" -I{folders[0]}") for flag in near if b"$" in flag.raw]


def _new_path_fix(line: list[CudaFolder], flags: _IncludeFlags, build: ProjectBuild) -> Fix:
    if not (toolkit := build.toolkit):
        return Fix("Install a CUDA toolkit")
    # The stubs must stay off the paths that programs are loaded from.
    movable = (site for site in line if not (site.role == "search" and "stubs" in site.rest))
    places = ((site, build.absent[site.root + site.rest]) for site in movable)
    if edits := [site.at.replaced(new) for site, new in places if new and is_safe_path(new)]:
        edits += _include_edits(line, flags, toolkit) if build.root_lacks_headers else []
        return Fix(f"Name the toolkit at {toolkit.root}", "safe", edits=tuple(edits))
    return Fix(f"Name the matching folder of the toolkit at {toolkit.root}")


def _toolkit_folders(
    line: list[CudaFolder], project: Project, flags: _IncludeFlags, build: ProjectBuild
) -> Finding:
    first = line[0]
    is_optional = build.guard_context().truth(first.guard) == Truth.OFF
    breaks = not is_optional and any(site.role != "search" for site in line)
    in_use = f"{release(build.toolkit)} at {build.toolkit.root}" if build.toolkit else "no toolkit"
    summary = f"This machine does not have {listed(dict.fromkeys(site.root for site in line))}"
    if version := build.clashing.get(first.root):
        cuda = format_version(version[:2])
        summary = f"{first.root} is another toolkit (CUDA {cuda}) than the one that compiles"
    return finding(
        severity(project, first.at.path) if breaks else "warn",
        summary,
        evidence=[("names", " ".join(site.at.text for site in line)), ("in use", in_use)],
        fixes=[_new_path_fix(line, flags, build)],
        location=first.at.location,
    )


@check(HARDCODED, topic="project", scope=("build",), caused_by=("cuda-home-not-set",))
def hardcoded_cuda_path(project: Project, context: BuildContext, build: ProjectBuild) -> Iterator[Finding]:
    """A build file or script names a toolkit or driver folder that this machine does not have.

    Paths such as /usr/local/cuda-9.0 and /usr/lib/nvidia-396 were right on the author's machine. A path
    is not reported if the project first tests that it exists, or if it is the default of a variable
    that is set here. An `-I` or `-L` into a toolkit other than nvcc's is reported too, if that one has
    another major version or lacks a library that the build links.

    The fix names the same part of the toolkit in use. A driver's folder is harmless by itself; if the
    build needed a library from it, the fix for that library points the linker at the toolkit's stubs.
    """
    absent = [site for site in project.all(CudaFolder) if _is_absent(site, context, build)]
    flags: _IncludeFlags = {}
    for flag in project.all(ToolkitIncludeFlag):
        flags.setdefault(posixpath.dirname(flag.at.path), []).append(flag.at)
    needed = {flag.name for flag in build.unresolved if flag.name in DRIVER_LIBRARIES}
    for line in by_line(absent):
        if toolkit := [site for site in line if site.kind == "toolkit"]:
            yield _toolkit_folders(toolkit, project, flags, build)
        else:
            yield _driver_folders(line, needed)


def _folder_for(name: str, context: BuildContext, build: ProjectBuild) -> str | None:
    """The folder to add so that the linker finds the library, unless that would mix two toolkits."""
    fixes = machine_findings.library_missing(context, name).fixes
    folder = next((fix.env[0].value for fix in fixes if fix.env and not fix.commands), None)
    installed = context.toolchain.toolkits if context.toolchain else ()
    in_other = any(
        folder in (*each.library_dirs, *each.stub_dirs) for each in installed if each != build.toolkit
    )
    mixes = in_other and name not in DRIVER_LIBRARIES
    return folder if folder and is_safe_path(folder) and not mixes else None


def _link_fixes(flags: list[LinkFlag], context: BuildContext, build: ProjectBuild) -> dict[LinkFlag, Fix]:
    """Each folder is added once to a line, by an edit that all the flags there share."""
    folders = {name: _folder_for(name, context, build) for name in {flag.name for flag in flags}}
    lines: dict[tuple[str, int], list[tuple[LinkFlag, Span, str]]] = {}
    for flag in flags:
        if flag.slot and (folder := folders[flag.name]):
            lines.setdefault((flag.slot.path, flag.slot.line), []).append((flag, flag.slot, folder))
    fixes: dict[LinkFlag, Fix] = {}
    for line in lines.values():
        first, slot, _ = line[0]
        added = list(dict.fromkeys(folder for _, _, folder in line))
        if first.template.startswith("library_dirs"):
            text = first.template % '", "'.join(added)
        else:
            text = "".join(first.template % folder for folder in added)
        fix = Fix(f"Have the linker search {listed(added)}", "safe", edits=(slot.replaced(text),))
        fixes |= {flag: fix for flag, _, _ in line}
    return fixes


def _is_retired(flag: LinkFlag, build: ProjectBuild) -> bool:
    return bool(flag.retired and build.toolkit and build.toolkit.version >= _RETIRED[flag.name])


def _for_cmake(fix: Fix, name: str) -> Fix:
    """The stubs stay on LIBRARY_PATH too, which keeps CMake from putting them into the RUNPATH."""
    linker = [each for each in fix.env if each.name == "LIBRARY_PATH"]
    cmake = [EnvChange("prepend", "CMAKE_LIBRARY_PATH", each.value) for each in linker]
    kept = [each for each in fix.env if each not in linker or name in DRIVER_LIBRARIES]
    summary = fix.summary.replace("LIBRARY_PATH, which only the linker reads", "CMAKE_LIBRARY_PATH")
    return replace(fix, summary=summary, env=(*cmake, *kept))


def _missing(flag: LinkFlag, context: BuildContext, build: ProjectBuild) -> Finding:
    missing = machine_findings.library_missing(context, flag.name)
    if flag.by_cmake:
        missing = replace(
            missing,
            summary=f"CMake will not find lib{flag.name}, which {flag.at.text} links",
            evidence=tuple(each for each in missing.evidence if each.label != "searched"),
            fixes=tuple(_for_cmake(fix, flag.name) for fix in missing.fixes),
        )
    if not (flag.retired and _is_retired(flag, build)):
        return missing
    action = "Link libdl, which the header-only NVTX 3 needs, in its place"
    fix = Fix(action if flag.retired.replacement else "Stop linking it", "safe", edits=(flag.retired,))
    evidence = [("removed", f"in CUDA {format_version(_RETIRED[flag.name])}")]
    if flag.by_cmake and flag.name == "cublas_device":
        summary = f"{flag.at.text} names a library that is gone; only an old FindCUDA stops at it"
        return finding("warn", summary, evidence=evidence, fixes=[fix])
    return finding("fail", missing.summary, evidence=evidence, fixes=[fix])


def _unresolved(
    names: tuple[str, ...], project: Project, context: BuildContext, build: ProjectBuild
) -> Iterator[Finding]:
    now, on_disk = build.guard_context(), build.guard_context("exists")
    flags = [flag for flag in build.unresolved if now.can_reach(flag.guard) and on_disk.can_reach(flag.guard)]
    movable = [
        flag for flag in flags if flag not in build.fixed_by_new_paths and not _is_retired(flag, build)
    ]
    fixes = _link_fixes(movable, context, build)
    for flag in flags:
        is_optional = now.truth(flag.guard) == Truth.OFF
        if flag.name not in names or (is_optional and flag not in fixes and not _is_retired(flag, build)):
            continue
        missing = _missing(flag, context, build)
        yield replace(
            missing,
            status="warn" if is_optional or missing.status == "warn" else severity(project, flag.at.path),
            fixes=(fixes[flag], *missing.fixes) if flag in fixes else missing.fixes,
            caused_by=HARDCODED if flag in build.fixed_by_new_paths else None,
            location=flag.at.location,
        )


@check("ld-missing-nvml", topic="project", scope=("build",), caused_by=("cuda-home-not-set",))
def ld_missing_nvml(project: Project, context: BuildContext, build: ProjectBuild) -> Iterator[Finding]:
    """The linker will not find -lnvidia-ml.

    `-l` searches the `-L` folders, LIBRARY_PATH and the linker's own, and wants libnvidia-ml.so with no
    version after it. It reads neither LD_LIBRARY_PATH nor ld.so.conf, so a driver that works may still
    not link. The search is repeated here with the folders that the project's build files name.

    The fix links against the toolkit's stub, with `-L` alone, so that programs still load the real driver.
    """
    return _unresolved(("nvidia-ml",), project, context, build)


@check("ld-missing-libcuda", topic="project", scope=("build", "run"), caused_by=("cuda-home-not-set",))
def ld_missing_libcuda(
    project: Project | None,
    context: BuildContext,
    build: ProjectBuild | None,
    job: Job | None,
    settings: Settings,
) -> Iterator[Finding]:
    """The linker will not find -lcuda.

    libcuda belongs to the driver, which a build machine or a container being built does not have. The
    linker's search is repeated here with the folders that the project's build files name.

    The fix links against the toolkit's stub, with `-L` alone, so that programs still load the real driver.
    Triton links against it too, before its first kernel.
    """

    def in_project() -> Iterator[Finding]:
        if project is None or build is None:
            raise Unavailable("no project's build was read")
        return _unresolved(("cuda",), project, context, build)

    return with_packages("ld-missing-libcuda", job, settings, in_project)


@check("ld-missing-cudart", topic="project", scope=("build",), caused_by=_TOOLKIT_CAUSES)
def ld_missing_cudart(
    context: BuildContext, project: Project | None, build: ProjectBuild | None
) -> Iterator[Finding]:
    """The linker cannot find the toolkit's libraries.

    The linker will not find -lcudart. nvcc knows where the CUDA runtime is, but gcc does not, and toolkits
    from conda and pip keep it in `lib`, where most build files say `lib64`. The fix adds the right folder;
    if the toolkit lacks the library, it installs it.
    """
    in_project = list(_unresolved(("cudart",), project, context, build)) if project and build else []
    yield from in_project or machine_findings.cudart_missing(context)


@check("ld-missing-cudnn", topic="project", scope=("build",), caused_by=("cudnn-header-missing",))
def ld_missing_cudnn(project: Project, context: BuildContext, build: ProjectBuild) -> Iterator[Finding]:
    """The linker will not find -lcudnn.

    cuDNN is not part of the toolkit, and its wheel has libcudnn.so.9 but not the plain libcudnn.so
    that `-l` wants. Nothing is reported where cuDNN is an option that the project has turned off.
    """
    return _unresolved(("cudnn",), project, context, build)


@check("ld-missing-cuda-library", topic="project", scope=("build",), caused_by=_TOOLKIT_CAUSES)
def ld_missing_cuda_library(
    project: Project, context: BuildContext, build: ProjectBuild
) -> Iterator[Finding]:
    """The linker will not find cuBLAS, cuRAND, NCCL or another of NVIDIA's libraries.

    Toolkits from conda, pip and distributions come in parts, and the build may name a folder that this
    one lacks. The fix adds the folder that holds the library, or installs the part.

    FindCUDA's variables and macros, and targets such as `CUDA::cublas`, are looked up where CMake looks.
    cublas_device and nvToolsExt are gone from current toolkits, and the fix stops linking them.
    """
    others = tuple(name for name in WATCHED_LIBRARIES if name not in _WITH_OWN_ID)
    return _unresolved(others, project, context, build)


@check("cudnn-header-missing", topic="project", scope=("build",), caused_by=("cuda-home-not-set",))
def cudnn_header_missing(project: Project, context: BuildContext, build: ProjectBuild) -> Iterator[Finding]:
    """The project includes cudnn.h, which the compiler will not find.

    cuDNN is not part of the toolkit. This is reported only if the project includes the header whatever
    its options, or under one that its makefile turns on. The fix puts a copy that is already here on
    CPATH, or installs cuDNN.
    """
    includes = [site for site in project.all(Include) if site.library == "cudnn"]
    needed = next((site for site in includes if build.guard_context().reaches_by_default(site.guard)), None)
    has_own = build.has_cudnn_header or any(path.endswith("/cudnn.h") for path in project.sources)
    if needed and not has_own and not context.builds("torch"):
        for each in machine_findings.cudnn_header_missing(context):
            yield replace(each, location=needed.at.location)
