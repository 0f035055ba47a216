"""Modules, and the .pth files that lead to them, that a distribution's RECORD lists and that are gone."""

import os
import re
from collections.abc import Iterator

from gpudoctor.core.specifiers import canonical
from gpudoctor.facts.packages import Problem
from gpudoctor.packages.distributions.candidate import Candidate
from gpudoctor.packages.distributions.listing import NOT_ITS_JOB, Listing
from gpudoctor.system import text_files

# An empty `__init__.py` may go unnoticed, and people take tests and the like out of images.
_MODULE = re.compile(
    r"(?m)^((?:\w+/)*\w+\.(?:py|(?:cpython-[\w-]+|abi3)\.so|cp[\w-]+\.pyd)|\w+\.pth),[^,\n]*,[1-9]"
)


def _is_wanted(candidate: Candidate) -> bool:
    """Whether it is required, or holds the code of a required distribution that has none."""
    site = candidate.site
    return candidate.is_required or any(
        candidate.listing.name in site.required_by(name) and not site.listings[name].modules
        for name in site.required
        if name in site.listings
    )


def _may_be_stale(listing: Listing) -> bool:
    """Installing one release over another, as conda does over pip's, leaves the metadata of both."""
    names = text_files.names(listing.distribution.location)
    infos = (each.partition("-")[0] for each in names if each.endswith((".dist-info", ".egg-info")))
    return sum(canonical(each) == listing.name for each in infos) > 1


def lost_modules(candidate: Candidate) -> Iterator[Problem]:
    """pip deletes files that two distributions share when it removes or upgrades either."""
    listing = candidate.listing
    if listing.folders or listing.distribution.installer not in ("pip", "uv") or not _is_wanted(candidate):
        return
    for name in _MODULE.findall(listing.rows()):
        path = f"{listing.distribution.location}/{name}"
        if not (os.path.lexists(path) or os.path.exists(f"{path}c") or NOT_ITS_JOB.search(name)):
            if not _may_be_stale(listing):
                yield Problem(kind="damaged", subject=path, found="it is gone")
            return
