"""The modules that most of a package stands on. If one cannot be imported, little of the package can."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from gpudoctor.packages.distributions.modules import Finder, source_of
from gpudoctor.packages.distributions.statements import statements

_FEWEST_FILES, _MOST_MODULES = 8, 4


def _importers(finder: Finder, names: set[str]) -> dict[str, set[str]]:
    """For each module, those whose import first imports it. That includes a package's own submodules."""
    found: dict[str, set[str]] = defaultdict(set)
    for name in names:
        if module := finder.find(name):
            parent = name.rpartition(".")[0]
            found[parent].add(name)
            for other, taken in statements(source_of(module.path), name if module.folders else parent):
                for each in names.intersection((other, *(f"{other}.{one}" for one in taken))):
                    found[each].add(name)
    return found


def _dependants(name: str, importers: Mapping[str, set[str]]) -> set[str]:
    found, left = {name}, [name]
    while left:
        new = importers.get(left.pop(), set()) - found
        found |= new
        left += new
    return found


def core_modules(finder: Finder, modules: Iterable[str]) -> list[str]:
    """Those of `modules` that most of them need, less the ones that another of the result imports."""
    names = set(modules)
    if len(names) < _FEWEST_FILES:
        return []
    importers = _importers(finder, names)
    core = {name: users for name in names if 2 * len(users := _dependants(name, importers)) > len(names)}
    found: list[str] = []
    for name in sorted(core, key=lambda each: (len(core[each]), each)):
        if core[name].isdisjoint(found):
            found.append(name)
    return found[:_MOST_MODULES]
