"""Checks a container's CUDA base image against the driver and the GPU."""

from collections.abc import Iterator

from gpudoctor.checks.project.sites import builds_outside_containers
from gpudoctor.checks.remedies.driver_install import update_driver
from gpudoctor.core.findings import Finding, Fix, Status, finding
from gpudoctor.core.units import format_version
from gpudoctor.data import cuda, toolkits
from gpudoctor.facts.host import Host
from gpudoctor.facts.project import Project
from gpudoctor.facts.sites import BaseImage
from gpudoctor.facts.target import Target

# From this release on, NVIDIA's libraries carry PTX that runs on every later GPU.
_FORWARD_COMPATIBLE = (11, 0)


def _images(project: Project | None) -> list[tuple[BaseImage, Status]]:
    """Each image, with the status of a fault that stops it."""
    if not project:
        return []
    status: Status = "warn" if builds_outside_containers(project) else "fail"
    return [(image, status) for image in project.all(BaseImage)]


def _evidence(image: BaseImage) -> tuple[str, str]:
    return "image", f"{image.image} has CUDA {format_version(image.cuda)}"


def images_too_new_for_driver(
    project: Project | None, target: Target, host: Host | None
) -> Iterator[Finding]:
    """`driver-too-old`. A newer minor version is only noted: its programs run, if the container starts."""
    if not target.driver_cuda:
        return
    for image, status in _images(project):
        if image.cuda > target.driver_cuda[:2]:
            newest = format_version(target.driver_cuda[:2])
            works = image.cuda[0] == target.driver_cuda[0] and image.cuda >= _FORWARD_COMPATIBLE
            may_not_start = "the container may refuse to start (NVIDIA_REQUIRE_CUDA)"
            yield finding(
                "note" if works else status,
                f"The base image's CUDA {format_version(image.cuda)} is newer than the driver's {newest}",
                evidence=[
                    _evidence(image),
                    ("result", may_not_start if works else "CUDA fails with error 35"),
                ],
                fixes=[
                    Fix(f"Start from an image with CUDA {newest} or older"),
                    update_driver(
                        None if works else cuda.oldest_driver(image.cuda), image.cuda, target, host
                    ),
                ],
                location=image.at.location,
            )


def images_that_dropped_gpu(project: Project | None, target: Target) -> Iterator[Finding]:
    for image, status in _images(project):
        for sm in target.archs:
            span = toolkits.lifetime(f"sm_{sm}")
            if span and span[1] and not toolkits.described(image.cuda).code_for(sm) and image.cuda > span[1]:
                yield finding(
                    status,
                    f"The base image's CUDA {format_version(image.cuda)} dropped the GPU (sm_{sm})",
                    evidence=[_evidence(image)],
                    fixes=[Fix(f"Start from an image with CUDA {format_version(span[1])} or older")],
                    location=image.at.location,
                )


def images_older_than_gpu(project: Project | None, target: Target) -> Iterator[Finding]:
    for image, status in _images(project):
        for sm in target.archs:
            span, code = toolkits.lifetime(f"sm_{sm}"), toolkits.described(image.cuda).code_for(sm)
            if span and image.cuda < span[0] and not (code and code.kind == "cubin"):
                yield finding(
                    "warn" if image.cuda >= _FORWARD_COMPATIBLE else status,
                    f"The base image's CUDA {format_version(image.cuda)} is older than the GPU (sm_{sm})",
                    evidence=[
                        _evidence(image),
                        ("result", "only code that carries PTX runs, after a slow first start"),
                    ],
                    fixes=[Fix(f"Start from an image with CUDA {format_version(span[0])} or newer")],
                    location=image.at.location,
                )
