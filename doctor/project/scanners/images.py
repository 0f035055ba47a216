"""The CUDA images that Dockerfiles and Compose files start from."""

import re
from collections.abc import Iterator
from functools import lru_cache

from gpudoctor.core.units import Version, parse_version
from gpudoctor.facts.sites import BaseImage
from gpudoctor.project.scanners import scanner
from gpudoctor.project.source import Source
from gpudoctor.project.statements import runs_elsewhere

_INSTRUCTION = re.compile(
    rb"""(?im)^[ \t\r]*(?:ARG[ \t]+(?P<name>\w+)=["']?(?P<value>[^\s"']*)"""
    rb"|FROM[ \t]+(?:--\S+[ \t]+)*(?P<image>\S+)(?:[ \t]+AS[ \t]+(?P<stage>\S+))?)"
)
_COMPOSE = re.compile(rb"""(?m)^[ \t]+image:[ \t]*["']?([^\s"']+)""")
_VARIABLE = re.compile(r"\$\{(\w+)(?::?-([^}]*))?\}|\$(\w+)")
_CUDA_TAG = re.compile(r"(?:nvidia/cuda(?:gl)?:|:(?:\S*[-_])?cuda[-_]?)(\d{1,2}\.\d)(?!\d)")
_MAX_NAME = 500


def _cuda_of(image: str) -> Version:
    match = _CUDA_TAG.search(image)
    return parse_version(match[1]) if match else ()


@lru_cache(maxsize=1)
def _stages(source: Source) -> list[tuple[BaseImage, bool]]:
    """Every FROM, and whether it names an image, not an earlier stage."""
    arguments: dict[str, str] = {}
    named: dict[str, Version] = {}
    stages = []

    def expand(text: bytes) -> str:
        written = text[:_MAX_NAME].decode(errors="replace")
        return _VARIABLE.sub(lambda use: arguments.get(use[1] or use[3]) or use[2] or "", written)[:_MAX_NAME]

    for match in _INSTRUCTION.finditer(source.code):
        if match["name"]:
            arguments.setdefault(match["name"].decode(), expand(match["value"]))
            continue
        image = expand(match["image"])
        cuda = named.get(image) or _cuda_of(image)
        stages.append((BaseImage(source.span(*match.span("image")), image, cuda), image not in named))
        named[expand(match["stage"] or b"")] = cuda
    return stages


def cuda_at(source: Source, offset: int) -> Version:
    """The CUDA of the image in which a Dockerfile's instruction runs; empty if its name does not say."""
    return next((stage.cuda for stage, _ in reversed(_stages(source)) if stage.at.start < offset), ())


@scanner("docker", triggers=[b"cuda"])
def dockerfiles(source: Source) -> Iterator[BaseImage]:
    if not runs_elsewhere(source):
        yield from (stage for stage, is_image in _stages(source) if is_image and stage.cuda)


@scanner("yaml", triggers=[b"image:"])
def compose_files(source: Source) -> Iterator[BaseImage]:
    if "compose" not in source.name:
        return
    for match in _COMPOSE.finditer(source.code):
        image = match[1][:_MAX_NAME].decode(errors="replace")
        if cuda := _cuda_of(image):
            yield BaseImage(source.span(*match.span(1)), image, cuda)
