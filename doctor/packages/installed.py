"""Lists the distributions of an environment, from the names of their metadata folders."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from msgspec.structs import replace

from gpudoctor.core.specifiers import canonical
from gpudoctor.facts.python import Distribution
from gpudoctor.system import text_files

Wanted = Callable[[str], bool]


def _in_folder(folder: str, wanted: Wanted) -> Iterator[Distribution]:
    for entry in text_files.names(folder):
        if entry.endswith((".dist-info", ".egg-info")):
            name, _, rest = entry.rpartition(".")[0].partition("-")
            if wanted(name := canonical(name)):
                info = f"{folder}/{entry}"
                version = rest.partition("-")[0] or text_files.fields(f"{info}/PKG-INFO").get("Version", "")
                yield Distribution(name, version, folder, info, text_files.read(f"{info}/INSTALLER")[:20])


def on_path(path: Iterable[str], condas: Sequence[list[str]], wanted: Wanted = bool) -> list[Distribution]:
    """An egg-info folder names no installer, so `condas` says whether it was conda."""
    releases = {(canonical(name), version) for name, version, _ in condas}
    return [
        replace(each, installer="conda")
        if not each.installer and (each.name, each.version) in releases
        else each
        for folder in path
        for each in _in_folder(folder, wanted)
    ]


def conda_packages(prefix: str) -> list[list[str]]:
    """Each one's name, version and build string. The last ends in `.json`, as its file's name does."""
    entries = (each.rsplit("-", 2) for each in text_files.names(f"{prefix}/conda-meta"))
    return [each for each in entries if len(each) == 3]


def distributions(path: Iterable[str], prefix: str, wanted: Wanted = bool) -> tuple[Distribution, ...]:
    """Those on the import path, and then conda's other packages."""
    condas = conda_packages(prefix)
    found = on_path(path, condas, wanted)
    known = {each.name for each in found}
    for name, version, _ in condas:
        if wanted(name := canonical(name)) and name not in known:
            found.append(Distribution(name, version, prefix, installer="conda"))
    return tuple(found)


def mapped_by_finder(source: str) -> list[tuple[str, str]]:
    """The modules that one of setuptools' editable finders maps, and their folders."""
    mapping = re.search(r"^MAPPING\b.*", source, re.MULTILINE)
    return re.findall(r"'(\w+)': '([^']+)'", mapping[0] if mapping else "")
