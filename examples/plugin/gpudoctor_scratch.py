"""An example plugin, with the rules of one site: room in SCRATCH, and a data loader that imports."""

import shutil
from collections.abc import Iterator
from typing import ClassVar

from gpudoctor.api import (
    Deadline,
    Environment,
    Fact,
    Finding,
    Fix,
    Gpus,
    Python,
    Unavailable,
    check,
    fail,
    probe,
    run_command,
    warn,
)


class Scratch(Fact, frozen=True):
    key: ClassVar[str] = "example-scratch"
    folder: str
    free: int


@probe("the folder that SCRATCH names")
def scratch(environment: Environment) -> Scratch:
    folder = environment.get("SCRATCH") or ""
    try:
        return Scratch(folder, shutil.disk_usage(folder).free)
    except OSError:
        raise Unavailable("SCRATCH names no folder") from None


@check("scratch-too-small", topic="site", variables=["SCRATCH"])
def scratch_too_small(scratch: Scratch, gpus: Gpus) -> Iterator[Finding]:
    """The scratch folder cannot hold a checkpoint of the GPUs' memory.

    Jobs here write one to SCRATCH every hour, and die when it fills.
    """
    needed = sum(gpu.memory for gpu in gpus.devices)
    if scratch.free < needed:
        yield warn(
            f"{scratch.folder} has {scratch.free >> 30} GiB free, and a checkpoint takes {needed >> 30} GiB",
            evidence=[("folder", scratch.folder)],
            fixes=[Fix("Delete old checkpoints")],
        )


class Loader(Fact, frozen=True):
    key: ClassVar[str] = "example-loader"
    problem: str | None


@probe("importing the site's data loader", reads="python")
def loader(python: Python, deadline: Deadline) -> Loader:
    if not (python.may_start and python.distribution("site-loader")):
        raise Unavailable("site-loader is not installed, or may not be run")
    outcome = run_command([python.executable, "-c", "import site_loader"], deadline)
    return Loader(outcome.problem and f"it {outcome.problem}: {outcome.last_line}")


@check("site-loader-broken", topic="site")
def loader_broken(loader: Loader) -> Iterator[Finding]:
    """The site's data loader cannot be imported."""
    if loader.problem:
        yield fail("site-loader cannot be imported", evidence=[("result", loader.problem)])
