"""Whether an import takes something else in a package's place."""

import os

from gpudoctor.packages.distributions.candidate import Candidate
from gpudoctor.packages.distributions.listing import libraries_below


def hidden_by(candidate: Candidate) -> str:
    """The .py file or unbuilt checkout that is imported instead; empty if there is none.

    A copy with binaries of its own is not reported, since the user may have put it first on purpose.
    """
    listing = candidate.listing
    for top in dict.fromkeys(each.partition(".")[0] for each in candidate.modules):
        own, found = f"{listing.distribution.location}/{top}", candidate.site.finder.find(top)
        if listing.folders or not found or own in found.folders or not os.path.isdir(own):
            continue
        if not found.folders:
            is_own_file = found.path == f"{own}.py" and f"\n{top}.py," in f"\n{listing.rows()}"
            if not is_own_file:
                return found.path if found.path.endswith(".py") else ""
        elif any(each.startswith(f"{own}/") for each in candidate.libraries):
            extends_path = candidate.imports.mentions("extend_path", "declare_namespace")
            if not extends_path and not any(libraries_below(found.folders[0])):
                return found.folders[0]
    return ""
