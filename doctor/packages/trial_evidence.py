"""What failed trials show a package to need, where its own files did not: libraries and other packages."""

import re
from collections.abc import Sequence

from msgspec.structs import replace

from gpudoctor.data import cuda
from gpudoctor.facts.frameworks import Fault, Frameworks
from gpudoctor.facts.job import IMPORT, Trial, Trials
from gpudoctor.facts.packages import Package, Packages

_NOT_FOUND = re.compile(r"(?<![\w/])(lib[\w+-]+\.so\.[.\d]+): cannot open shared object file")


def _missed(trial: Trial) -> str:
    found = None if trial.cure else _NOT_FOUND.search(trial.error)
    return found[1] if found and cuda.has_wheel(found[1]) else ""


def _with_missed(packages: Packages, frameworks: Frameworks, tried: Trials) -> Packages:
    """A library becomes a fault like any other, whose cause is read from the machine, not from a message."""
    every = (*frameworks.installed, *packages.installed)
    known = {fault.library for each in every for fault in each.faults if not fault.only_for}
    missed = {each.framework: name for each in tried.trials if (name := _missed(each)) and name not in known}
    installed = (
        replace(each, faults=(Fault(kind="missing", library=missed[each.name]), *each.faults))
        if each.name in missed and not any(one.certain and not one.feature for one in each.problems)
        else each
        for each in packages.installed
    )
    return replace(packages, installed=tuple(installed))


def _failed_in(own: Trial, other: Package, theirs: Trial) -> bool:
    """Whether an import stopped as the other's does, and in the other's code."""
    is_blamed = own.misfit is not None and own.misfit.user.name == other.name
    modules = (f"{other.part_of}/",) if other.part_of else other.modules
    is_named = any(f"/{each.partition('.')[0]}" in theirs.error for each in modules)
    return (theirs.error in own.error or theirs.error in own.log) and (is_blamed or is_named)


def _with_imported(packages: Packages, tried: Trials, required: Sequence[str]) -> Packages:
    """Many import another if it is installed, as kornia does flash-attn, and then fail with it."""
    failed = {each.framework: each for each in tried.trials if each.error and each.stage == IMPORT}
    brings = dict(packages.brings)
    for name in failed.keys() & packages.covered_by(tuple(required)):
        others = (each for each in packages.installed if each.name in failed.keys() - {name})
        met = (each.name for each in others if _failed_in(failed[name], each, failed[each.name]))
        brings[name] = tuple(sorted({*brings.get(name, ()), *met}))
    return replace(packages, brings=brings)


def completed(packages: Packages, frameworks: Frameworks, tried: Trials, required: Sequence[str]) -> Packages:
    return _with_imported(_with_missed(packages, frameworks, tried), tried, required)
