"""How much it matters that a requirement cannot run, given what else the project offers."""

import posixpath
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gpudoctor.core.findings import SEVERITY, Status
from gpudoctor.facts.declarations import BRANCH
from gpudoctor.facts.pins import Pin, Pins, Unfit

_VARIANT = re.compile(r"(?:cu|cuda|gpu|cpu|nvidia|torch|py)?[\d._-]*(?![a-z])")
_PLAIN_NAME = re.compile(r"(?:requirements|constraints|environment|dockerfile)(?:\.(?:txt|in|ya?ml))?")
_WITH = {"torchvision": {"torch"}, "torchaudio": {"torch"}, "nvidia-cudnn": {"torch", "jax", "tensorflow"}}
_DEVELOPMENT = ("dev", "develop", "development")


class Graded(NamedTuple):
    pin: Pin
    unfit: Unfit
    status: Status
    why: str = ""
    """Why it is no failure."""
    instead: Pin | None = None


def _are_alternative_files(one: Pin, other: Pin) -> bool:
    """As requirements-cu118.txt and requirements-cu128.txt, or cuda11/Dockerfile and cuda12/Dockerfile."""
    if one.kind != other.kind:
        return False
    if posixpath.dirname(one.file) == posixpath.dirname(other.file):
        is_variant = not _has_plain_name(one) and other.file_purpose != "side"
        if is_variant or other.file_purpose == "gpu":
            return True
    return _VARIANT.sub("", one.file.lower()) == _VARIANT.sub("", other.file.lower())


def _alternatives(pin: Pin, pins: Sequence[Pin]) -> list[Pin]:
    """The other ways to install it that run, and then those that may."""
    found = [
        each
        for each in pins
        if each.family == pin.family
        and not each.is_for_elsewhere
        and not (each.unfit and each.unfit.is_certain)
        and each is not pin
        and (
            each.file == pin.file or each.declared.at == pin.declared.at or _are_alternative_files(pin, each)
        )
    ]
    return sorted(found, key=lambda each: bool(each.doubt or each.unfit))


def _is_side_group(pin: Pin, in_file: Sequence[Pin]) -> bool:
    """A group that is not named for a GPU is the project's GPU job only if nothing else is."""
    group = pin.declared.optional_group
    if not group or pin.group_purpose == "gpu":
        return False
    others = (each for each in in_file if each.declared.optional_group != group and not each.is_for_elsewhere)
    is_side = group in (BRANCH, *_DEVELOPMENT) or pin.group_purpose == "side"
    return is_side or any(not (each.unfit and each.unfit.is_certain) for each in others)


def _has_plain_name(pin: Pin) -> bool:
    return _PLAIN_NAME.fullmatch(posixpath.basename(pin.file).lower()) is not None


def _is_side_file(pin: Pin, pins: Sequence[Pin]) -> bool:
    """By its name, or because the files at the top of the project ask for what may run."""
    if pin.file_purpose == "side" or pin.kind == "docker":
        return pin.file_purpose == "side"
    at_top = [each for each in pins if "/" not in each.file and not (each.unfit and each.unfit.is_certain)]
    if "/" in pin.file and not pin.file.startswith("requirements/"):
        return any(each.family == pin.family and not each.unfit for each in at_top)
    # As requirements/vllm.txt, which adds a feature.
    is_feature = pin.kind == "requirements" and pin.file_purpose == "main" and not _has_plain_name(pin)
    return is_feature and any(each.family != pin.family and each.file != pin.file for each in at_top)


def _why_it_may_work(pin: Pin, in_file: Sequence[Pin], pins: Sequence[Pin]) -> str:
    failing = {
        python for each in in_file if each.unfit and each.family == pin.family for python in each.pythons
    }
    if _is_side_file(pin, pins):
        return "the project itself does not install from this file"
    if _is_side_group(pin, in_file):
        return f"it is optional ({pin.declared.optional_group})"
    if pin.declared.is_constraint and pin.declared.at.path != pin.file:
        return "it is a constraint, and may not be installed"
    if pin.is_optional:
        return f"the project may run without {pin.declared.name}'s GPU code"
    return "" if failing >= pin.usual_pythons else "it is installed only under some versions of Python"


def _graded(pin: Pin, unfit: Unfit, pins: Pins, in_file: Sequence[Pin]) -> Graded | None:
    is_required = not {pin.family, pin.declared.name}.isdisjoint(pins.required)
    other = next(iter(_alternatives(pin, pins.pins)), None)
    is_cpu = unfit.id == "cpu-only-build"
    has_gpu_fork = any(
        each.family == pin.family and each.unfit and each.unfit.id != unfit.id for each in in_file
    )
    if pin.is_for_elsewhere and (other or not is_required):
        return None
    if is_cpu and (other or has_gpu_fork or not (pins.target.archs or is_required)):
        return None
    if other and not (other.unfit and other.declared.at == pin.declared.at):
        is_same_line = other.declared.at == pin.declared.at and other.file != pin.file
        suits = not other.doubt and not other.unfit and not (is_same_line and unfit.is_certain)
        return Graded(pin, unfit, "note" if suits else "warn", instead=other)
    if not unfit.is_certain or is_required:
        return Graded(pin, unfit, "fail" if unfit.is_certain else "warn")
    why = "it may be meant to run on the CPU" if is_cpu else _why_it_may_work(pin, in_file, pins.pins)
    if not why and pins.required:
        why = "--require does not name it"
    return Graded(pin, unfit, "warn" if why else "fail", why)


def _follows_another(pin: Pin, in_file: Sequence[Pin]) -> bool:
    """torchvision and cuDNN come with a framework, and a package's parts together. One line is reported."""
    leaders = [each for each in in_file if each.unfit and each.declared.name != pin.declared.name]
    if pin.family in _WITH:
        return any(each.family in _WITH[pin.family] for each in leaders)
    return any(
        (each.family, each.declared.optional_group) == (pin.family, pin.declared.optional_group)
        and each.declared.at.line < pin.declared.at.line
        for each in leaders
    )


def graded(pins: Pins, id: str) -> Iterator[Graded]:
    """One for each requirement, however many files include it."""
    files: dict[str, list[Pin]] = {}
    for each in pins.pins:
        files.setdefault(each.file, []).append(each)
    places: dict[object, list[Graded]] = {}
    for pin in pins.pins:
        if not pin.unfit or pin.unfit.id != id or _follows_another(pin, files[pin.file]):
            continue
        if found := _graded(pin, pin.unfit, pins, files[pin.file]):
            places.setdefault((pin.declared.at, pin.declared.name), []).append(found)
    for alike in places.values():
        # A file that has an alternative has it whatever includes the file.
        alike = [
            each for each in alike if each.instead and each.pin.file == each.pin.declared.at.path
        ] or alike
        # The requirements file that includes the most knows the most companions.
        yield max(
            alike,
            key=lambda each: (SEVERITY[each.status], each.pin.kind != "docker", len(files[each.pin.file])),
        )
