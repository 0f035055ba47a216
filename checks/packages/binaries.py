"""A GPU package's own files."""

import posixpath
from collections.abc import Iterator

from gpudoctor.checks.per_package import findings, ids_about, package_check
from gpudoctor.checks.project.pins import with_pins
from gpudoctor.checks.remedies import wheels
from gpudoctor.checks.remedies.frameworks import suitable
from gpudoctor.checks.remedies.system_packages import install_library
from gpudoctor.checks.remedies.variables import environment_fix
from gpudoctor.checks.rules import framework_rule, problem_rule
from gpudoctor.core.declare import TopicLine, check, summary
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.findings import Command, EnvChange, Finding, Fix, fail
from gpudoctor.core.paths import file_name
from gpudoctor.core.units import format_version
from gpudoctor.core.wording import listed
from gpudoctor.data.builds import FIRST_GLIBC_WITHOUT_EXECUTABLE_STACK
from gpudoctor.facts.frameworks import Framework
from gpudoctor.facts.job import Job
from gpudoctor.facts.packages import Package, Packages, Problem

_ALLOWS_STACK = "glibc.rtld.execstack=2"


@summary("packages")
def packages_summary(job: Job) -> TopicLine:
    packages = [each for each in job.packages.installed if not each.part_of]
    names = [each.aliases[0] if each.for_several_ranks and each.aliases else each.name for each in packages]
    tried = {each.framework: each for each in job.trials.trials if not each.error}
    if not job.trials.trials:
        text = f"read {', '.join(names) or 'only the frameworks'}; only --deep runs them"
    else:
        groups: dict[str, list[str]] = {"ran": [], "imported": [], "read": []}
        for name, each in zip(names, packages, strict=True):
            groups["ran" if job.ran(each.name) else "imported" if each.name in tried else "read"].append(name)
        text = "; ".join(f"{verb} {', '.join(group)}" for verb, group in groups.items() if group)
    return TopicLine(text or "only the frameworks", tuple(ids_about(job, packages)))


def _reinstall(job: Job, package: Package) -> Fix:
    if package.installer not in ("pip", "uv"):
        return Fix(f"Install or build {package.name} again")
    commands = wheels.reinstall(job.python, f"{package.name}=={package.version}")
    return Fix(f"Reinstall {package.name}", "unsafe", commands=commands)


@package_check(
    "package-damaged", "damaged", "other-python", "other-platform", "metadata", "own-module", "unlinked"
)
def damaged(job: Job, package: Package, problem: Problem) -> Finding:
    """A GPU package's files or metadata are lost or damaged, or it is for another Python or platform.

    A full disk or an interrupted install leaves them so, and so does uninstalling a wheel that shared
    its folder. Damaged metadata hides the package's requirements or files from the check, and warns
    unless the package is required.
    """
    name = file_name(problem.subject)
    text = {
        "damaged": f"{package} has a damaged file, {name}",
        "other-python": f"{package} was built for Python {problem.wanted}, not {problem.found}",
        "other-platform": f"{package} was built for {problem.wanted}",
        "metadata": f"{package} has no readable {name}, so it was only partly checked",
        "unlinked": f"{package} was linked without its own {problem.wanted}",
        "own-module": f"{package} has lost its module {problem.subject}",
    }[problem.kind]
    evidence = [] if problem.kind == "own-module" else [("file", problem.subject)]
    evidence += [("problem", problem.found)] if problem.kind == "damaged" else []
    # That release may have no other wheel.
    newer = wheels.upgrade(package, job.python) if problem.kind == "other-platform" else []
    return fail(text, evidence=evidence, fixes=[*newer, _reinstall(job, package)])


@package_check("no-binary-for-cuda", "no-binary", "no-binary-for-variable")
def no_binary(job: Job, package: Package, problem: Problem) -> Finding:
    """A package ships a library for each version of CUDA, and none for this one.

    bitsandbytes, for one, picks its library by torch's CUDA, or by BNB_CUDA_VERSION. A release that is
    older than that CUDA has none, imports all the same, and fails at its first operation on the GPU.
    """
    versions = problem.found.split()
    span = f"{versions[0]} to {versions[-1]}" if versions[2:] else listed(versions)
    has = ("has", f"libraries for CUDA {span}" if versions else "no library for CUDA")
    if problem.kind == "no-binary-for-variable":
        text = f"{package} has no library for CUDA {problem.wanted}, which {problem.subject} asks for"
        return fail(text, evidence=[has], fixes=environment_fix(EnvChange("unset", problem.subject)))
    return fail(
        f"{package} has no library for CUDA {problem.wanted}, which {job.framework('torch')} uses",
        evidence=[*([("needs", problem.subject)] if problem.subject else []), has],
        fixes=wheels.upgrade(package, job.python) or [Fix(f"Build {package.name} for CUDA {problem.wanted}")],
    )


@package_check("extension-built-without-cuda", "no-cuda", "not-built", "unlinked-kernels")
def built_without_cuda(job: Job, package: Package, problem: Problem) -> Finding:
    """A package was built without its CUDA operations.

    A source install that sees no GPU or no toolkit, as in a Docker build, leaves them out in silence. The
    package then raises "Not compiled with GPU support", lacks its compiled module, or runs on the CPU.
    One that is also meant for the CPU, such as llama-cpp-python, warns unless it is required.
    """
    evidence = {
        "not-built": ("lacks", f"the compiled module {problem.subject}"),
        "unlinked-kernels": ("file", f"{problem.subject} holds no GPU code, and lacks {problem.wanted}"),
        "no-cuda": ("file", f"{problem.subject} holds no GPU code"),
    }[problem.kind]
    advice = problem.wanted if problem.kind != "unlinked-kernels" and problem.wanted else wheels.BUILD_AGAIN
    return fail(f"{package} was built without CUDA", evidence=[evidence], fixes=[Fix(advice)])


@problem_rule("cpu-only-build", "cpu-torch", topic="frameworks")
def _needs_cuda_torch(job: Job, package: Package, problem: Problem) -> Finding:
    return fail(
        f"{package} needs a torch for CUDA, and {problem.found} is not built for it",
        evidence=[("file", problem.subject)],
        fixes=suitable(job, "torch"),
    )


@problem_rule("cpu-only-build", "for-cpu", topic="frameworks")
def _named_for_cpu(_: Job, package: Package, problem: Problem) -> Finding:
    return fail(
        f"{package} is built for the CPU alone",
        fixes=[Fix(f"Uninstall {problem.subject}, and install its build for CUDA")],
    )


@problem_rule("library-missing", "unnumbered-library", topic="libraries")
def _unnumbered(job: Job, package: Package, problem: Problem) -> Finding:
    name, folder = problem.subject, posixpath.dirname(problem.found)
    text = f"{package} opens {name}, a name that the loader does not find"
    if not problem.found:
        return fail(text, fixes=[install_library(job.host, name)])
    link = Command(
        ("ln", "-s", posixpath.basename(problem.found), f"{folder}/{name}"),
        root=not folder.startswith(f"{job.python.prefix}/"),
    )
    return fail(
        text,
        evidence=[("found", problem.found)],
        fixes=[
            Fix(f"Give the library that name too, and keep {folder} on the loader's path", commands=(link,))
        ],
    )


@problem_rule("cuda-libs-not-on-loader-path", "off-path", topic="libraries")
def _off_path(_: Job, package: Package, problem: Problem) -> Finding:
    return fail(
        f"{package} does not find {problem.subject}, installed off the loader's path",
        evidence=[("found", problem.found)],
        fixes=environment_fix(EnvChange("prepend", "LD_LIBRARY_PATH", posixpath.dirname(problem.found))),
    )


@problem_rule("stub-library-loaded", "stub-driver", topic="libraries")
def _stub_driver(job: Job, package: Package, problem: Problem) -> Finding:
    folder = posixpath.dirname(problem.subject)
    entries = (job.environment.get("LD_LIBRARY_PATH") or "").split(":")
    changes = (EnvChange("remove", "LD_LIBRARY_PATH", each) for each in entries if each.rstrip("/") == folder)
    return fail(
        f"{package} gets a link-time stub for libcuda.so",
        evidence=[("picked", problem.subject)],
        fixes=environment_fix(*changes) or [Fix(f"Take {folder} off the loader's path")],
    )


def _unhide(path: str) -> Fix:
    return Fix(f"Rename {path}, or take its folder off the import path")


@problem_rule("framework-shadowed", "hidden", topic="frameworks")
def _hidden(_: Job, package: Package, problem: Problem) -> Finding:
    return fail(
        f"{package} is hidden by {problem.subject}, which is imported in its place",
        evidence=[("hides", package.location)],
        fixes=[_unhide(problem.subject)],
    )


@problem_rule("framework-shadowed", "hidden-requirement", topic="frameworks")
def _hidden_requirement(_: Job, package: Package, problem: Problem) -> Finding:
    return fail(
        f"{package} imports {problem.subject}, which is hidden by {problem.found}",
        fixes=[_unhide(problem.found)],
    )


@problem_rule("cpu-only-build", "overwritten-for-cpu", topic="frameworks")
@problem_rule("package-version-conflict", "overwritten")
def _overwritten(job: Job, package: Package, problem: Problem) -> Finding:
    again = f"{package.name}=={package.version}"
    commands = wheels.installer(job).replace([again], [problem.subject], [again])
    return fail(
        f"{problem.subject} has overwritten {package}, which installs into the same folder",
        evidence=[("file", problem.found)],
        fixes=[
            Fix(f"Uninstall {problem.subject}, and reinstall {package.name}", "unsafe", commands=commands)
        ],
    )


@package_check("numpy-abi-mismatch", "numpy-1")
def numpy_abi(job: Job, package: Package, problem: Problem) -> Finding:
    """A binary was built for the other major version of numpy.

    A module that was compiled with numpy 1 fails under numpy 2, with "_ARRAY_API not found" or
    "numpy.core.multiarray failed to import". One that was compiled with numpy 2 works under both. It warns
    where the module asks for numpy only when it is given an array. The requirements that a GPU package
    imports are read too.
    """
    older = wheels.require(job, "numpy<2")
    built, newer = str(package), wheels.upgrade(package, job.python)
    if other := problem.wanted:
        built = f"{package} {'imports' if problem.certain else 'requires'} {other}, which"
        newer = [
            Fix(
                f"Upgrade {other}; a newer release may not cure it",
                commands=wheels.installer(job).install("--upgrade", other),
            )
        ]
    return fail(
        f"{built} was built for numpy 1, and {problem.found} is installed",
        evidence=[("file", problem.subject)],
        fixes=[older, *newer],
    )


@package_check("executable-stack-refused", "executable-stack")
def executable_stack(job: Job, package: Package, problem: Problem) -> Finding | None:
    """A library asks for an executable stack, which glibc 2.41 and later refuse.

    The import fails with "cannot enable executable stack as shared object requires". Few libraries need
    one: the mark mostly comes from an assembly file that does not say otherwise.
    """
    if job.host.glibc < FIRST_GLIBC_WITHOUT_EXECUTABLE_STACK or _ALLOWS_STACK in (
        job.environment.get("GLIBC_TUNABLES") or ""
    ):
        return None
    clear = Command(("patchelf", "--clear-execstack", problem.subject))
    return fail(
        f"{package} asks for an executable stack, which glibc {format_version(job.host.glibc)} refuses",
        evidence=[("file", problem.subject)],
        fixes=[*wheels.upgrade(package, job.python), Fix("Clear the mark in the file", commands=(clear,))],
    )


@framework_rule("gpu-lacks-feature", topic="packages")
def _too_old(job: Job, package: Framework) -> Iterator[Finding]:
    if isinstance(package, Package) and (old := [sm for sm in job.target.archs if sm < package.least_sm]):
        yield fail(
            f"{package} needs sm_{package.least_sm} or later, and this GPU is sm_{old[0]}",
            fixes=[Fix(f"Use a newer GPU, or an older release of {package.name}, if one supports this GPU")],
        )


@with_pins
@check("gpu-lacks-feature", topic="packages")
def lacks_feature(job: Job, _: Packages) -> Iterator[Finding]:
    """The GPU is too old for a package.

    Some packages use instructions that came with a later architecture: FlashAttention needs sm_80, and
    Triton sm_70. No build of them runs on an older card.
    """
    if not job.target.archs or not job.packages.installed:
        raise Unavailable("no GPU is known, or no GPU package is installed")
    yield from findings(job, "gpu-lacks-feature")
