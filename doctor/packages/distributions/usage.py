"""Which of a package's modules its users import, where its top module proves little."""

from collections.abc import Iterable, Sequence

from gpudoctor.packages.distributions import commands
from gpudoctor.packages.distributions.core_modules import core_modules
from gpudoctor.packages.distributions.examples import first_example
from gpudoctor.packages.distributions.imports import Imports
from gpudoctor.packages.distributions.listing import NOT_ITS_JOB, Listing
from gpudoctor.packages.distributions.site import Site

_FEW_FILES = 24
"""An import of more is taken to hold the core, which takes long to find."""


def modules(listing: Listing, outermost: Sequence[str], site: Site, most_files: int) -> tuple[str, ...]:
    """Those of its README, or else of its command, and those that most of its files import.

    One that needs an absent extra is left out.
    """
    finder, tops = site.finder, {each.partition(".")[0] for each in outermost}
    used = first_example(listing.readme(), tops, finder)
    if not used and (command := commands.main_command(listing.entry_points(), listing.name)):
        used = commands.imported_by(*command, tops, finder)

    def needs_extra(module: str) -> bool:
        absent = Imports(finder, [module], most_files).missing
        return any(site.is_of_an_extra(listing, each) for each in absent if "." not in each)

    def usable(names: Iterable[str]) -> list[str]:
        return [each for each in dict.fromkeys(names) if each not in outermost and not needs_extra(each)]

    used = usable(used)
    if len(Imports(finder, [*outermost, *used], _FEW_FILES).sources) < _FEW_FILES:
        paths = (each for each in listing.source_paths() if not NOT_ITS_JOB.search(each))
        names = (each.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for each in paths)
        own = [each for each in names if each.partition(".")[0] in tops]
        core = core_modules(finder, own) if len(own) <= most_files else []
        used += usable(each for each in core if each not in used)
    return tuple(used)
