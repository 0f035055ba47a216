"""The CUDA libraries that a package's trial missed, where its own files did not show that it needs them."""

import re

from msgspec.structs import replace

from gpudoctor.data import cuda
from gpudoctor.facts.frameworks import Fault, Frameworks
from gpudoctor.facts.job import Trial, Trials
from gpudoctor.facts.packages import Packages

_NOT_FOUND = re.compile(r"(?<![\w/])(lib[\w+-]+\.so\.[.\d]+): cannot open shared object file")


def _missed(trial: Trial) -> str:
    found = None if trial.cure else _NOT_FOUND.search(trial.error)
    return found[1] if found and cuda.has_wheel(found[1]) else ""


def with_missed(packages: Packages, frameworks: Frameworks, tried: Trials) -> Packages:
    """Each becomes a fault like any other, so that its cause is read from the machine, not from a message."""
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
