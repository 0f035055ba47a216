"""Which copy of each framework is imported, whether it is a whole GPU build, and whether it runs."""

from collections.abc import Iterator

from gpudoctor.checks.libraries.library_faults import cause
from gpudoctor.checks.per_package import framework_check
from gpudoctor.checks.project.pins import with_pins
from gpudoctor.checks.remedies import wheels
from gpudoctor.checks.remedies.frameworks import suitable
from gpudoctor.checks.remedies.variables import environment_fix
from gpudoctor.checks.rules import predicted_by
from gpudoctor.core.declare import TopicLine, check, summary
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.findings import Finding, Fix, Status, fail, finding, note, warn
from gpudoctor.core.settings import FRAMEWORKS, Settings
from gpudoctor.core.units import format_version
from gpudoctor.core.wording import listed, suggestion
from gpudoctor.facts.frameworks import Framework, Frameworks
from gpudoctor.facts.host import Host
from gpudoctor.facts.job import Job
from gpudoctor.facts.packages import Packages
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.facts.target import Target

_UNKNOWN = PythonEnvironment(executable="python3")
_BUILDS = {"cpu": "CPU only", "other-gpu": "not for CUDA", "impostor": "hidden", "damaged": "damaged"}


def _describe(job: Job, framework: Framework) -> str:
    build = _BUILDS.get(framework.build) or f"CUDA {format_version(framework.cuda)}".strip()
    if job.ran(framework.name):
        build += ", ran"
    elif not framework.has_binaries:
        build += ", binaries not found"
    return f"{framework.name} {framework.version.partition('+')[0]}".strip() + f" ({build})"


@summary("frameworks")
def frameworks_summary(job: Job) -> TopicLine:
    if not (installed := job.frameworks.installed):
        raise Unavailable(f"none is installed in {job.python.executable}")
    faults = [cause(job, each, fault) for each in installed for fault in each.faults if not fault.only_for]
    faults += [predicted for each in installed if (predicted := predicted_by(job, each, ["driver-too-old"]))]
    if any(not (each.has_binaries or job.ran(each.name)) for each in installed):
        faults.append("framework-not-installed")
    text = f"{', '.join(_describe(job, each) for each in installed)} in {job.python.executable}"
    return TopicLine(text, tuple(faults))


@check("python-unusable", topic="frameworks", caused_by=("thread-limit-exceeded", "seccomp-blocks-threads"))
def python_unusable(python: PythonEnvironment, settings: Settings) -> Iterator[Finding]:
    """The target interpreter does not start, or no longer sees its packages.

    A virtual environment breaks when the Python that it was made from is removed or upgraded.
    """
    if python.problem:
        yield (fail if settings.python or settings.require else warn)(
            f"{python.executable} cannot be used, so its frameworks were not checked",
            evidence=[("result", f"it {python.problem}")],
            fixes=[Fix("Make the environment again, or name another with --python")],
        )


def _package_not_installed(
    name: str,
    python: PythonEnvironment | None,
    packages: Packages | None,
    settings: Settings,
    is_windows: bool,
) -> Iterator[Finding]:
    if python and not python.problem and packages is None:
        raise Unavailable("the packages were not read")
    if not (packages and (packages.called(name) or name in packages.brings)):
        problems = [one for each in packages.installed for one in each.problems] if packages else []
        known = [other for each in packages.installed for other in each.names] if packages else []
        problem = (
            "the snapshot has no such GPU package"
            if settings.stored and not settings.python_is_local
            else "is not installed"
        )
        yield fail(
            f"{name} is required, and {problem}{suggestion(name, [*FRAMEWORKS, *known])}",
            evidence=[("python", python.executable if python else "none was found")],
            fixes=[
                Fix(f"Install {name}" + ("-windows" if name == "triton" and is_windows else "")),
                Fix("Name another interpreter with --python"),
            ],
            caused_by="package-dependency-missing"
            if any(each.feature == name for each in problems)
            else None,
        )


@check("framework-not-installed", topic="frameworks", caused_by=("python-unusable",))
def not_installed(
    python: PythonEnvironment | None,
    job: Job | None,
    packages: Packages | None,
    target: Target,
    settings: Settings,
    host: Host,
) -> Iterator[Finding]:
    """A framework or package that `--require` names is not installed in the target interpreter.

    Often it is installed, but in another environment than the active one: compare the interpreter
    that the report names with the one that the job runs in, and pass that as `--python`. One that is
    listed but whose binaries are not found, such as an editable install whose folder is gone, fails too,
    unless `--deep` runs it.
    """
    if python and not python.problem and job is None:
        raise Unavailable("the frameworks could not be read")
    installed = {each.name: each for each in job.frameworks.installed} if job else {}
    for name in settings.require:
        if name not in FRAMEWORKS:
            yield from _package_not_installed(name, python, packages, settings, host.is_windows)
            continue
        found = installed.get(name)
        if (found and (found.has_binaries or found.build != "cuda")) or (job and job.ran(name)):
            continue
        listing = found or (python and python.distribution(name))
        evidence = [("python", python.executable if python else "none was found")]
        fixes = [
            *suitable(
                job or Job(python=python or _UNKNOWN, frameworks=Frameworks(), target=target, host=host),
                name,
                force=True,
            ),
            Fix("Name another interpreter with --python"),
        ]
        if listing:
            evidence.append(("listed", f"{listing} in {listing.location}"))
            fixes.append(Fix("If an import hook maps it, prove that it runs with --deep"))
        problem = "its binaries are not found" if listing else "is not installed"
        yield fail(f"{name} is required, and {problem}", evidence=evidence, fixes=fixes)


def _hidden(framework: Framework) -> list[tuple[str, str]]:
    others = [
        ("hides", f"{each.location}   ({each.version}, {'for CUDA' if each.gpu else 'CPU only'})")
        for each in framework.hides
    ]
    return [("imported", framework.location), *others]


def _unhide(framework: Framework) -> list[Fix]:
    return environment_fix(*framework.cure) or [Fix(f"Uninstall or move {framework.location}")]


def _hides_gpu_build(framework: Framework) -> bool:
    sharers = framework.overwrite.distributions if framework.overwrite else ()
    return any(each.gpu for each in framework.hides) or any(name.endswith("-gpu") for name in sharers)


@framework_check("ort-cpu-wheel-shadows-gpu", topic="frameworks")
def ort_shadowed(job: Job, ort: Framework) -> Iterator[Finding]:
    """onnxruntime's CPU wheel has overwritten onnxruntime-gpu, or took its files when it was uninstalled.

    The two write the same folder, so the later one wins while pip lists both, and uninstalling either
    takes the other's files. Many packages require the CPU wheel and so bring it back. The RECORDs say
    whose files are on disk. Where the GPU wheel won it is a warning. Uninstall both, then install one.
    """
    if ort.name != "onnxruntime":
        return
    sharers = ort.overwrite.distributions if ort.overwrite else ()
    evidence = _hidden(ort)
    if sharers:
        evidence.append(("installed", listed(sharers)))
    if ort.wanted_by:
        evidence.append(("wanted", f"onnxruntime is required by {listed(ort.wanted_by)}"))
    reinstall = suitable(job, ort.name)
    if ort.build == "cpu" and _hides_gpu_build(ort):
        yield fail(
            "The CPU wheel of onnxruntime is imported in the place of onnxruntime-gpu",
            evidence=[*evidence, ("result", "CUDAExecutionProvider is not among the available providers")],
            fixes=reinstall if sharers else _unhide(ort),
        )
    elif ort.build == "cuda" and sharers:
        text = "onnxruntime-gpu shares its folder with another wheel, whose next update will replace it"
        yield warn(text, evidence=evidence, fixes=reinstall)
    elif _lost_to_uninstall(job, ort):
        text = f"onnxruntime-gpu is listed as installed, but {ort.problem}"
        cause = ("cause", "uninstalling the CPU wheel removes the files that the two share")
        yield fail(text, evidence=[cause], fixes=reinstall)


def _lost_to_uninstall(job: Job, framework: Framework) -> bool:
    has_wheel = framework.name == "onnxruntime" and job.python.distribution("onnxruntime-gpu") is not None
    return has_wheel and framework.problem_code == "files-lost"


@with_pins
@framework_check("cpu-only-build", topic="frameworks")
def cpu_only(job: Job, framework: Framework) -> Iterator[Finding]:
    """A framework is installed in a build that cannot use an NVIDIA GPU.

    PyPI's `onnxruntime`, `jax` and `paddlepaddle`, and torch from its CPU index, run on the CPU without
    a word. On Windows so do PyPI's torch, and TensorFlow from 2.11. On a machine with a GPU that is a
    warning, since it may be meant. It fails when the framework is required, or when this copy hides a GPU
    build further down the import path.
    """
    hides = _hides_gpu_build(framework)
    if framework.build not in ("cpu", "other-gpu") or (hides and framework.name == "onnxruntime"):
        return
    target, needed = job.target, hides or job.requires(framework.name)
    if needed or target.installed or target.visible or target.archs:
        status: Status = "fail" if needed else "warn"
        what = "for the CPU alone" if framework.build == "cpu" else "for another maker's GPUs"
        on_the_path = any(each.gpu for each in framework.hides)
        yield finding(
            status,
            f"{framework} is built {what}" + (", and hides a build for CUDA" if hides else ""),
            evidence=_hidden(framework),
            fixes=_unhide(framework) if on_the_path else suitable(job, framework.name),
        )


@framework_check("framework-shadowed", topic="frameworks")
def shadowed(job: Job, framework: Framework) -> Iterator[Finding]:
    """Something earlier on the import path hides an installed framework or GPU package.

    A file or folder of its name on PYTHONPATH, such as a source checkout that was never
    built, is imported in its place. A second working copy, as in the user's site folder, is a note.
    """
    if framework.build == "impostor":
        text = f"import {framework.name} takes {framework.location}, which is not {framework.name}"
        make = fail if any(each.gpu for each in framework.hides) or job.required else warn
        yield make(text, evidence=_hidden(framework), fixes=_unhide(framework))
    elif framework.build == "cuda" and framework.hides:
        yield note(f"{framework} hides another copy of {framework.name}", evidence=_hidden(framework))
    elif framework.name == "cupy" and framework.overwrite:
        yield warn(
            f"{listed(framework.overwrite.distributions)} are installed in one folder",
            evidence=[("on disk", framework.overwrite.winner or "files of each")],
            fixes=suitable(job, framework.name),
        )


@framework_check("framework-damaged", topic="frameworks")
def damaged(job: Job, framework: Framework) -> Iterator[Finding]:
    """A framework cannot be imported: its files are lost, closed to this user, or for another Python.

    An interrupted install, or the removal of a wheel that shared its folder, leaves a RECORD that lists
    files which are gone. PYTHONPATH that leads into another environment brings modules for another Python.
    """
    if framework.build == "damaged" and not _lost_to_uninstall(job, framework):
        reinstall = suitable(job, framework.name, force=True)
        for_gpu = framework.cuda or framework.hides or framework.closed or job.requires(framework.name)
        yield (fail if for_gpu else warn)(
            f"{framework} cannot be imported: {framework.problem}",
            evidence=_hidden(framework),
            fixes=[wheels.make_readable(framework.location)]
            if framework.closed
            else [*environment_fix(*framework.cure), *reinstall],
        )


def _mismatches(job: Job, framework: Framework) -> Iterator[Finding]:
    for each in framework.companions:
        if each.mismatch:
            yield finding(
                "fail" if each.fatal and not job.ran(each.name) else "warn",
                f"{each.name} {each.version} does not go with {framework}",
                evidence=[
                    ("problem", each.mismatch),
                    *([("imported", each.location)] if each.location else []),
                ],
                fixes=suitable(job, framework.name),
            )


@framework_check("torch-torchvision-mismatch", topic="frameworks", follows=("cpu-only-build",))
def torchvision_mismatch(job: Job, framework: Framework) -> Iterator[Finding]:
    """torchvision or torchaudio was built for another torch, or another CUDA.

    Their import then fails, often with "operator torchvision::nms does not exist". Their pin on torch
    and their CUDA tag are compared with the installed torch, and the symbols that they import from it
    are looked up. Install them together, from one index.
    """
    if framework.name == "torch":
        yield from _mismatches(job, framework)


@framework_check("jax-plugin-mismatch", topic="frameworks")
def jax_plugin_mismatch(job: Job, framework: Framework) -> Iterator[Finding]:
    """jax, jaxlib and the CUDA plugin are of different releases.

    Upgrading `jax` without its CUDA extra leaves the old plugin behind, which JAX then rejects in part
    or in whole. Install them together, as `jax[cuda13]` or `jax[cuda12]`.
    """
    if framework.name == "jax":
        yield from _mismatches(job, framework)
