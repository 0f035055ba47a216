"""CUDA's libraries that a package's Python source looks up by name, on Linux."""

import os
import re
from collections.abc import Iterator, Mapping
from itertools import islice

from gpudoctor.binaries import ldcache
from gpudoctor.core.path_lists import own_entries
from gpudoctor.facts.frameworks import CudaLibraries
from gpudoctor.facts.packages import Problem
from gpudoctor.packages.distributions.candidate import Candidate
from gpudoctor.system import text_files

_MOST_SOURCES = 600
_OPENS = re.compile(r"find_library|CDLL|LoadLibrary")
_NAMED = re.compile(r"""\( *["'](?:lib)?(nvrtc|cublas)(?:\.so[.\d]*)?["']""")
_FOUND_AND_OPENED = r"""\n(?=\S)[^\n]*CDLL\([\w.]*find_library\(["']{}["']\)\)"""


def named_in_source(candidate: Candidate) -> dict[str, bool]:
    """Those that it, or a distribution of plain Python that it imports, passes to ctypes.

    True for one that it opens as `find_library` gives it, and looks for nowhere else.
    """
    listings = (candidate.listing, *(candidate.site.listings[each] for each in candidate.always_imported))
    sources = (source for each in listings if not each.libraries for source in each.sources())
    opening = filter(_OPENS.search, islice(sources, _MOST_SOURCES))
    found: dict[str, bool] = {}
    for source in opening:
        for name in _NAMED.findall(source):
            is_only_way = bool(re.search(_FOUND_AND_OPENED.format(name), f"\n{source}"))
            found[name] = found.get(name, True) and is_only_way
    return found


def _is_found(candidate: Candidate, name: str) -> bool:
    """As by `ctypes.util.find_library`: outside the loader's cache, only under the name without a number."""
    python = candidate.site.python
    folders = [*own_entries("LD_LIBRARY_PATH"), *own_entries("LIBRARY_PATH")]
    folders += [f"{python.prefix}/lib"] if python.kind == "conda" else []
    return any(each.startswith(name) for each in ldcache.read_cache()) or any(
        name in text_files.names(each) for each in folders
    )


def problems(candidate: Candidate, libraries: Mapping[str, bool], known: CudaLibraries) -> Iterator[Problem]:
    """`libraries` says of each whether only `find_library` finds it. Else any copy is taken to serve."""
    own = candidate.listing.name
    for library, is_only_way in sorted(libraries.items()):
        if _is_found(candidate, name := f"lib{library}.so"):
            continue
        copies = (f"{each.path}/{one}" for each in known.folders for one in each.libraries)
        copy = next((each for each in copies if f"/{name}" in each), "")
        if not copy:
            yield Problem(kind="no-cuda-library", subject=name, feature=own)
        elif is_only_way:
            kind = "off-path" if os.path.exists(f"{os.path.dirname(copy)}/{name}") else "unnumbered-library"
            yield Problem(kind=kind, subject=name, found=copy, feature=own)
