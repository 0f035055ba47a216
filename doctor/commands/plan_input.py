"""Gathers what `plan` is asked for: from its arguments, from dependency files and from the installer's settings."""

from collections.abc import Iterable, Sequence
from functools import reduce
from pathlib import Path
from typing import NamedTuple

from packaging.requirements import Requirement

from gpudoctor.core.errors import InputError
from gpudoctor.data.installers import Installer
from gpudoctor.planning.indexes import Configured, Indexes
from gpudoctor.project.dependencies.files import read_file

_LONGEST = 2000


class Asked(NamedTuple):
    """`printed_indexes` are those of `indexes` that the installer will not find in its own settings."""

    requirements: tuple[str, ...]
    constraints: tuple[str, ...]
    indexes: Indexes
    printed_indexes: Indexes
    installer: Installer
    unread: tuple[str, ...]

    def without(self, urls: Iterable[str]) -> "Asked":
        own = [each for each in urls if each in self.printed_indexes.urls]
        return self._replace(printed_indexes=reduce(Indexes.without, own, self.printed_indexes))


def _requirement(text: str) -> str:
    try:
        if len(text) > _LONGEST:
            raise ValueError(f"it is longer than {_LONGEST} characters")
        if (
            Path(text).suffix.lower() in (".txt", ".toml", ".lock", ".yml", ".yaml", ".in")
            and Path(text).is_file()
        ):
            raise ValueError("it is a file; give it with -r")
        return str(Requirement(text))
    except (ValueError, OSError, RecursionError) as error:
        cause = str(error).partition("\n")[0]
        raise InputError(
            f"{text[:80]!r} is not a requirement such as torch or 'vllm>=0.10': {cause}"
        ) from None


def read_request(
    packages: Sequence[str],
    files: Sequence[Path],
    constraint_files: Sequence[Path],
    given: Indexes,
    configured: Configured,
    installer: Installer,
) -> Asked:
    requirements, constraints, unread = list(map(_requirement, packages)), [], []
    in_files = Indexes()
    of_pip = [Path(each) for each in configured.constraint_files if Path(each).is_file()]
    for file in (*files, *constraint_files, *of_pip):
        declared = read_file(file)
        unread += declared.unread
        in_files = in_files.then(
            Indexes(
                default=declared.index_url,
                extra=declared.extra_index_urls,
                find_links=declared.find_links,
                no_index=declared.no_index,
                merged=bool(declared.extra_index_urls),
            )
        )
        for each in declared.requirements:
            place = f"{each.at.path}:{each.at.line}"
            if each.is_conda:
                unread.append(f"{place}: {each.name} is a conda package, and plan resolves wheels")
            elif each.is_constraint or file not in files:
                constraints.append(each.name + each.specifier + (f"; {each.marker}" if each.marker else ""))
            elif not each.optional_group:
                extras = f"[{','.join(each.extras)}]" if each.extras else ""
                version = f" @ {each.url} " if each.url else each.specifier
                requirements.append(
                    _requirement(each.name + extras + version + (f"; {each.marker}" if each.marker else ""))
                )
    if not requirements:
        raise InputError(
            f"{files[0]} requires no wheel" if files else "name what to install, as in: gpudoctor plan torch"
        )
    given = in_files.then(given)
    every = configured.indexes.then(given)
    printed = given if configured.tool == installer.tool else every
    return Asked(
        tuple(dict.fromkeys(requirements)), tuple(constraints), every, printed, installer, tuple(unread)
    )
