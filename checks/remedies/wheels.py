"""Commands that install single requirements into the examined environment."""

from collections.abc import Iterable, Sequence

from gpudoctor.checks.remedies.releases import machine_of, pins_on, present_majors
from gpudoctor.checks.remedies.system_packages import conda_install
from gpudoctor.core.findings import Command, EnvChange, Fix
from gpudoctor.core.paths import is_windows_path
from gpudoctor.core.specifiers import can_meet
from gpudoctor.core.wording import listed
from gpudoctor.data import builds, cuda
from gpudoctor.data.installers import Commands, Installer, name_of
from gpudoctor.facts.job import Job
from gpudoctor.facts.packages import Package
from gpudoctor.facts.python import Distribution, PythonEnvironment

_LAST_PYTHON_WITH_NUMPY_1 = (3, 12)
BUILD_AGAIN = (
    "Build it again with CUDA_HOME, FORCE_CUDA=1 and TORCH_CUDA_ARCH_LIST set, "
    "and pip's --no-build-isolation and --no-cache-dir"
)


def installer(job: Job) -> Installer:
    return Installer.of(job.python, has_cache=not job.environment.variables.get("UV_NO_CACHE"))


def _by_conda(python: PythonEnvironment | None, requirements: Sequence[str]) -> list[str]:
    present = (python.distribution(name_of(each)) if python else None for each in requirements)
    return [
        line for line, each in zip(requirements, present, strict=True) if each and each.installer == "conda"
    ]


def install(python: PythonEnvironment | None, *requirements: str) -> Commands:
    """With conda for what conda installed, and else with pip or uv."""
    own = _by_conda(python, requirements)
    wheels = [each for each in requirements if each not in own]
    commands = conda_install(python.prefix, *own) if python and own else ()
    return (*commands, *(Installer.of(python).install(*wheels) if wheels else ()))


def reinstall(python: PythonEnvironment | None, *requirements: str) -> Commands:
    """Reinstalls these, and leaves their dependencies alone."""
    if python and _by_conda(python, requirements):
        return conda_install(python.prefix, "--force-reinstall", *requirements)
    return Installer.of(python).reinstall(*requirements)


def require(job: Job, requirement: str) -> Fix:
    """Manual where that release does not exist for this Python, or another package pins it otherwise."""
    name = name_of(requirement)
    specifier = requirement[len(name) :]
    against = [
        f"{user} requires {name}{pin}"
        for user, pin in pins_on(job, name, ()).items()
        if not can_meet(specifier, pin)
    ]
    if (
        name == "numpy"
        and job.python.version[:2] > _LAST_PYTHON_WITH_NUMPY_1
        and not can_meet(specifier, ">=2")
    ):
        return Fix(f"Use Python 3.12 or older, which has a wheel of {requirement}")
    commands = install(job.python, requirement)
    if against:
        return Fix(f"Install {requirement}; but {listed(against)}", commands=commands)
    return Fix(f"Install {requirement}", "unsafe", commands=commands)


def make_readable(path: str) -> Fix:
    """For files that were installed under a strict umask. Manual, because the owner must decide."""
    if is_windows_path(path):
        # S-1-5-32-545 is the group Users, in any language. Source: Microsoft's page on icacls.
        grant = Command(("icacls", path, "/grant", "*S-1-5-32-545:(OI)(CI)RX", "/T"), root=True)
        return Fix(f"Let this user read {path}", commands=(grant,))
    return Fix(f"Let this user read {path}", commands=(Command(("chmod", "-R", "a+rX", path), root=True),))


def cuda_major(job: Job) -> int | None:
    """The major version of CUDA to install: that of the wheels already there if it is usable."""
    machine = machine_of(job)
    return next(iter(present_majors(job) or cuda.usable_majors(machine.archs, machine.driver_cuda)), None)


def for_these_gpus(job: Job, requirements: Iterable[str]) -> list[str]:
    """With the bounds on those of NVIDIA's libraries whose later releases dropped them."""
    bounds = builds.library_bounds(job.target.archs)
    return [
        f"{each},{bounds[name_of(each)][0]}" if name_of(each) in bounds else each for each in requirements
    ]


def reach(job: Job, libraries: Iterable[str], major: int) -> tuple[EnvChange, ...]:
    """Puts on the loader's path the folders that NVIDIA's wheels of these libraries will make."""
    windows, site = job.host.is_windows, job.python.site_packages
    folders = sorted(filter(None, {cuda.wheel_folder(each, major, windows=windows) for each in libraries}))
    name, slash = ("PATH", "\\") if windows else ("LD_LIBRARY_PATH", "/")
    return tuple(EnvChange("prepend", name, site + slash + each) for each in folders if site)


def upgrade(package: Package | Distribution, python: PythonEnvironment) -> list[Fix]:
    """Manual, since nothing has shown that a newer release suits. None for what no index gave."""
    caveat = "a newer release may not cure it"
    if package.installer == "conda":
        commands = conda_install(python.prefix, f"{package.name}>{package.version}")
        return [Fix(f"Update {package.name} with conda; {caveat}", commands=commands)]
    if not package.version:
        return []
    # Replacing torch would break what else is built for it.
    torch = python.distribution("torch") if package.name != "torch" else None
    kept = [f"torch=={torch.version.partition('+')[0]}"] if torch else []
    summary = f"Upgrade {package.name}" + (" to its newest release for this torch" if kept else "")
    return [
        Fix(f"{summary}; {caveat}", commands=Installer.of(python).install("--upgrade", package.name, *kept))
    ]
