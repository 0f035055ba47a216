"""The variables that a package reads, where their values stop it or keep it off the GPU."""

import os
import re
from collections.abc import Iterator
from fnmatch import filter as matching

from gpudoctor.data.package_records import Setting
from gpudoctor.facts.packages import Problem
from gpudoctor.packages.distributions.candidate import Candidate
from gpudoctor.system import text_files

_FOR_LIBRARIES = re.compile(r"(\w+?)_(?:PLUGIN|LIB|LIBRARY|BACKEND)S?_(?:DIR|PATH)")
_FOR_A_COMPILER = re.compile(r"(?i)(\w+_)?(nvcc|ptxas)(_path|_bin)?")


def problems(candidate: Candidate) -> Iterator[Problem]:
    record = candidate.record
    for name, pattern in record.variables.items():
        if name in os.environ and not re.fullmatch(pattern, os.environ[name]):
            yield Problem(kind="variable", subject=name, wanted=pattern.removeprefix("(?i)"))
    for each in record.settings:
        if each.variable in os.environ and re.fullmatch(each.value, os.environ[each.variable]):
            yield from _unmet(candidate, each)
    if not record.framework:
        yield from _misleading(candidate)
    if candidate.is_required and not candidate.has_record:
        yield from _absent_compilers(candidate)


def _absent_compilers(candidate: Candidate) -> Iterator[Problem]:
    """A variable that it reads names an nvcc or a ptxas that is not there."""
    for name in filter(_FOR_A_COMPILER.fullmatch, os.environ):
        path = os.environ[name]
        is_absent = os.path.isabs(path) and " -" not in path and not os.path.exists(path)
        if is_absent and any(f'"{name}"' in each or f"'{name}'" in each for each in candidate.sources()):
            yield Problem(kind="variable-program", subject=name, found=path)


def _unmet(candidate: Candidate, setting: Setting) -> Iterator[Problem]:
    name = setting.variable
    if setting.imports:
        if not candidate.site.finder.find(setting.imports):
            yield Problem(kind="variable-module", subject=name, wanted=setting.imports)
    elif setting.holds:
        if not _holds(name, setting.holds):
            yield Problem(kind="variable-folder", subject=name, wanted=setting.holds, found=os.environ[name])
    else:
        yield Problem(kind="variable-for-cpu", subject=name, feature=candidate.listing.name)


def _holds(variable: str, pattern: str) -> bool:
    folders = os.environ[variable].split(os.pathsep)
    return any(os.path.isfile(each) or matching(text_files.names(each), pattern) for each in folders)


def _misleading(candidate: Candidate) -> Iterator[Problem]:
    """Its own variable for where its libraries lie names a folder with none. It may look elsewhere too."""
    pattern = "*.dll" if os.name == "nt" else "*.so*"
    for name in filter(_FOR_LIBRARIES.fullmatch, os.environ):
        if (
            name.lower().startswith(tuple(f"{each}_" for each in candidate.modules))
            and os.environ[name]
            and name not in candidate.record.all_variables
            and not _holds(name, pattern)
            and candidate.imports.mentions(name)
        ):
            yield Problem(
                kind="variable-folder", subject=name, wanted=pattern, found=os.environ[name], certain=False
            )
