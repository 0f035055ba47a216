"""A package's own compiled module for the GPU, where that was not built and its import passes without."""

import ast
import re
from collections.abc import Iterator

from gpudoctor.packages.distributions.candidate import Candidate
from gpudoctor.packages.distributions.imports import COMPILED_NAME, statements
from gpudoctor.packages.distributions.modules import top_level

_BY_NAME = re.compile(r"""import_module\(["']([\w.]+_(?:cuda|gpu))["']\)""")


def _stubbed(source: str) -> Iterator[list[ast.stmt]]:
    """The body of each `try` whose handler puts functions that raise in the place of CUDA's."""
    for block in top_level(source) if "\ntry:" in source and "CUDA" in source else ():
        handlers = block.handlers if isinstance(block, ast.Try) else []
        errors = (each for one in handlers for each in ast.walk(one) if isinstance(each, ast.Raise))
        if isinstance(block, ast.Try) and any("CUDA" in ast.unparse(each) for each in errors):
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


def lacking(candidate: Candidate, *, has_other_way: bool) -> str:
    """One that it picks by name may be one back end of several, and counts only without another way."""
    sources = () if has_other_way else candidate.imports.sources.values()
    names = (*_tried(candidate), *(name for each in sources for name in _BY_NAME.findall(each)))
    own = (each for each in names if each.partition(".")[0] in candidate.modules)
    return next((each for each in own if not candidate.site.finder.find(each)), "")
