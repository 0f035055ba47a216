"""Which of its modules a package's own README tells users to import first.

Many packages import little or nothing until a name is asked for, so their top module proves nothing.
"""

import re
from collections.abc import Container

from gpudoctor.packages.distributions.modules import FOR_TYPE_CHECKERS, Finder, source_of
from gpudoctor.packages.distributions.statements import statements

_IMPORT_LINES = re.compile(r"(?m)(?:^[ \t]*(?:>>> )?(?:from [\w.]+ )?import \w.*\n\n?)+")
_LINE_START = re.compile(r"\n[ \t]*(?:>>> )?")
_MOST_MODULES = 4


def _origin(finder: Finder, module: str, name: str) -> str:
    """The module that `from module import name` loads. A lazy package tells that to type checkers."""
    if finder.find(f"{module}.{name}"):
        return f"{module}.{name}"
    package = finder.find(module)
    source = source_of(package.path) if package and package.folders else ""
    if "__getattr__" in source or "Lazy" in source:
        told = "".join(f"\n{block}" for block in FOR_TYPE_CHECKERS.findall(source + "\n"))
        for inner, names in statements(_LINE_START.sub("\n", told), module):
            if name in names and inner.startswith(f"{module}.") and finder.find(inner):
                return _origin(finder, inner, name)
    return module


def first_example(readme: str, tops: Container[str], finder: Finder) -> list[str]:
    """From the first run of import statements that names one of `tops`. A README may be out of date."""
    for lines in _IMPORT_LINES.findall(readme + "\n"):
        found = statements(_LINE_START.sub("\n", f"\n{lines}"), "")
        if own := [(module, names) for module, names in found if module.partition(".")[0] in tops]:
            modules = (_origin(finder, module, name) for module, names in own for name in names or ["*"])
            return [each for each in dict.fromkeys(modules) if finder.find(each)][:_MOST_MODULES]
    return []
