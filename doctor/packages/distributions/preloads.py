"""Which libraries a package loads by path before its own, so that the loader need not find them.

Packages do this in too many ways to follow. So a library counts as loaded if the environment holds it and
the package shows any sign of knowing where.
"""

from gpudoctor.packages.distributions.binary import TORCH_LIBRARIES
from gpudoctor.packages.distributions.candidate import Candidate
from gpudoctor.packages.distributions.listing import Listing

_LOADING = (
    "CDLL",
    "LoadLibrary",
    "load_library",
    "pathfinder",
    "load_nvidia",
    "_load_lib",
    "add_dll_directory",
)


def imports_torch(candidate: Candidate) -> bool:
    needs = any(each.needs_torch for each in candidate.binaries)
    return candidate.site.torch is not None and (
        needs or candidate.imports.mentions("import torch", "from torch")
    )


def follows_torch(candidate: Candidate) -> bool:
    """Whether it is here only as a dependency of packages that import torch before it."""
    site, name = candidate.site, candidate.listing.name
    if site.torch is None or candidate.is_required or name not in site.dependencies:
        return False
    users = (each for each in site.listings.values() if name in site.required_by(each.name))
    either = {"torch", *candidate.modules}
    orders = (Candidate(each, None, site).imports.modules for each in users)
    return all(next(filter(either.__contains__, each), "") == "torch" for each in orders)


def _is_known(candidate: Candidate, name: str, holder: Listing) -> bool:
    imports, own = candidate.imports, candidate.listing.name
    # A wheel of libraries alone is loaded by another package, which knows where everything lies.
    if holder is candidate.listing or not (candidate.modules or imports.sources):
        return True
    loads = imports.mentions(*_LOADING) or "cuda-pathfinder" in candidate.site.required_by(own)
    if loads and holder.name in candidate.site.brings(own, extras=True):
        return True
    imported = (f"{verb} {module}" for module in holder.modules for verb in ("import", "from"))
    named = imports.mentions(
        name.partition(".so")[0].removesuffix(".dll"), "pathfinder"
    ) and imports.mentions(*_LOADING)
    return named or (holder.name != "torch" and imports.mentions(*imported))


def supplier(candidate: Candidate, name: str) -> str | None:
    """The file that the package is taken to load for the library `name`."""
    if name in TORCH_LIBRARIES and (own := candidate.site.of_torch(name)):
        return own
    holders = sorted(candidate.site.holders.get(name, ()), key=lambda each: each[0] is not candidate.listing)
    known = (path for holder, path in holders if _is_known(candidate, name, holder))
    # A wheel holds no links, so its libfoo.so.2.0.1 answers for libfoo.so.2 only once it is loaded.
    by_soname = (each.path for each in candidate.binaries if each.soname == name)
    return next(known, None) or (next(by_soname, None) if candidate.imports.mentions(*_LOADING) else None)
