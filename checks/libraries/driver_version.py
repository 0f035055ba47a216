"""Whether the driver is new enough for each framework's CUDA."""

import re
from collections.abc import Iterator

from gpudoctor.checks.per_package import findings
from gpudoctor.checks.project import base_images
from gpudoctor.checks.project.pins import pin_findings
from gpudoctor.checks.remedies.driver_install import update_driver
from gpudoctor.checks.remedies.frameworks import suitable
from gpudoctor.checks.rules import framework_rule
from gpudoctor.core.declare import check
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.findings import Finding, fail, warn
from gpudoctor.core.units import format_driver, format_version, parse_version
from gpudoctor.data import cuda
from gpudoctor.facts.frameworks import Framework
from gpudoctor.facts.host import Environment, Host
from gpudoctor.facts.job import Job
from gpudoctor.facts.pins import Pins
from gpudoctor.facts.project import Project
from gpudoctor.facts.target import Target


def driver_evidence(target: Target) -> tuple[str, str]:
    version = f"{format_driver(target.driver)}, " if target.driver else ""
    return "driver", f"{version}for CUDA up to {format_version(target.driver_cuda)}"


@framework_rule("driver-too-old", topic="libraries")
def _too_new_for_driver(job: Job, framework: Framework) -> Iterator[Finding]:
    driver = job.target.driver_cuda
    if (
        framework.build == "cuda"
        and framework.cuda
        and driver
        and not cuda.driver_runs(driver, framework.cuda)
    ):
        yield fail(
            f"{framework} is built for CUDA {format_version(framework.cuda)}, which this driver cannot run",
            evidence=[driver_evidence(job.target), ("imported", framework.location)],
            fixes=[
                *suitable(job, framework.name),
                update_driver(cuda.oldest_driver(framework.cuda), framework.cuda, job.target, job.host),
            ],
        )


@check("driver-too-old", topic="libraries", scope=("run", "project"))
def driver_too_old(
    job: Job | None,
    target: Target,
    environment: Environment | None,
    project: Project | None,
    pins: Pins | None,
    host: Host | None,
) -> Iterator[Finding]:
    """The driver is too old for the CUDA version that the program was built with.

    The driver is too old for the major version of CUDA that a framework is built for. CUDA 11 needs driver
    450 or later, CUDA 12 needs 525, and CUDA 13 needs 580. A newer minor version runs on an older driver of
    the same major one, and is not reported. Install a build of the framework for the older CUDA, or update
    the driver. An image whose NVIDIA_REQUIRE_CUDA asks for a newer major version is a warning, since its
    own libraries cannot run. A project's Dockerfiles and dependency files are judged too.
    """
    if not target.driver_cuda and not target.driver:
        raise Unavailable("no driver answered")
    found = findings(job, "driver-too-old") if job else []
    yield from found
    yield from base_images.images_too_new_for_driver(project, target, host)
    yield from pin_findings(pins, "driver-too-old")
    asked = re.search(r"cuda>=([\d.]+)", (environment and environment.get("NVIDIA_REQUIRE_CUDA")) or "")
    needed = parse_version(asked[1]) if asked else ()
    if not found and needed and target.driver_cuda and not cuda.driver_runs(target.driver_cuda, needed):
        yield warn(
            f"This image is made for CUDA {format_version(needed)}, which this driver cannot run",
            evidence=[driver_evidence(target)],
            fixes=[update_driver(cuda.oldest_driver(needed), needed, target, host)],
        )
