"""Which of a package's modules its users import, where its top module proves little."""

from collections.abc import Sequence

from gpudoctor.packages.distributions import commands
from gpudoctor.packages.distributions.core_modules import core_modules
from gpudoctor.packages.distributions.examples import first_example
from gpudoctor.packages.distributions.imports import Imports
from gpudoctor.packages.distributions.listing import NOT_ITS_JOB, Listing
from gpudoctor.packages.distributions.site import Site


def modules(listing: Listing, outermost: Sequence[str], site: Site, most_files: int) -> tuple[str, ...]:
    """Those of its README, or else of its command, and those that most of its files import.

    One that needs an absent extra is left out.
    """
    finder, tops = site.finder, {each.partition(".")[0] for each in outermost}
    used = first_example(listing.readme(), tops, finder)
    if not used and (command := commands.main_command(listing.entry_points(), listing.name)):
        used = commands.imported_by(*command, tops, finder)
    paths = (each for each in listing.source_paths() if not NOT_ITS_JOB.search(each))
    names = (each.removesuffix(".py").removesuffix("/__init__").replace("/", ".") for each in paths)
    own = [each for each in names if each.partition(".")[0] in tops]
    used += core_modules(finder, own) if len(own) <= most_files else []

    def needs_extra(module: str) -> bool:
        absent = Imports(finder, [module], most_files).missing
        return any(site.is_of_an_extra(listing, each) for each in absent if "." not in each)

    return tuple(each for each in dict.fromkeys(used) if each not in outermost and not needs_extra(each))
