"""Signs that a package whose import passes was built without its part for the GPU."""

import ast
import re
from collections.abc import Iterator

from gpudoctor.facts.packages import Problem
from gpudoctor.packages.distributions.candidate import Candidate
from gpudoctor.packages.distributions.files import MOST_FILES
from gpudoctor.packages.distributions.imports import COMPILED_NAME
from gpudoctor.packages.distributions.modules import top_level
from gpudoctor.packages.distributions.statements import statements

_SWITCH = re.compile(r"(?<![\w-])(?:-D)?[A-Z_]{0,30}_(?:CUDA|CUBLAS)=(?:1|ON|on|True)\b")
_BY_NAME = re.compile(r"""import_module\(["']([\w.]+_(?:cuda|gpu))["']\)""")


def _stubbed(source: str) -> Iterator[list[ast.stmt]]:
    """The body of each `try` whose handler puts functions that raise in the place of CUDA's."""
    nodes = top_level(source) if "\ntry:" in source and "CUDA" in source else []
    for block in (each for each in nodes if isinstance(each, ast.Try)):
        errors = (each for one in block.handlers for each in ast.walk(one) if isinstance(each, ast.Raise))
        if any("CUDA" in ast.unparse(each) for each in errors):
            yield block.body


def _tried(candidate: Candidate) -> Iterator[str]:
    for path, source in candidate.imports.sources.items():
        for body in _stubbed(source):
            text = "".join(f"\n{ast.unparse(each)}" for each in body)
            for module, names in statements(text, candidate.imports.packages[path]):
                for name in (module, *(f"{module}.{each}" for each in names)):
                    last = name.rpartition(".")[2]
                    if COMPILED_NAME.fullmatch(last) or last.removeprefix("lib") in {*candidate.modules} - {
                        name
                    }:
                        yield name


def problems(candidate: Candidate, *, has_other_way: bool) -> Iterator[Problem]:
    """For one without a file for the GPU. Beside a framework, a module or a switch may be a mere option."""
    name, files = candidate.listing.name, candidate.binaries
    sources = () if has_other_way else candidate.imports.sources.values()
    modules = (*_tried(candidate), *(module for each in sources for module in _BY_NAME.findall(each)))
    for module in modules:
        if module.partition(".")[0] in candidate.modules and not candidate.site.finder.find(module):
            yield Problem(kind="not-built", subject=module, feature=name)
            return
    switch = _SWITCH.search(candidate.listing.readme()) if files and not has_other_way else None
    if switch and not any(each.problem or each.opens_driver or each.opens for each in files[:MOST_FILES]):
        advice = f"Build {name} from source with {switch[0]}, as its README says"
        yield Problem(kind="no-cuda", subject=files[0].path, wanted=advice, feature=name)
