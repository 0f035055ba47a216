"""The records of GPU packages that need more than their files tell. docs/packages.md describes each key."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from gpudoctor.core.specifiers import admits
from gpudoctor.data import table


class Ptxas(Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    file: str
    variable: str = ""
    first_sm: int = 0


class Place(Struct, frozen=True, forbid_unknown_fields=True):
    """Of a cache or a file. `variables` maps each that moves it, in their order, to its path below that."""

    variables: dict[str, str]
    default: str = ""


class Setting(Struct, frozen=True, forbid_unknown_fields=True):
    """At a `value`, the package imports a module, or looks in that folder for a file, or else uses no GPU."""

    variable: str
    value: str = ".*"
    imports: str = ""
    holds: str = ""


class Choice(Struct, frozen=True, forbid_unknown_fields=True):
    """The framework that it runs on: as `variable` says, or else `backend` in a JSON file, or `default`."""

    variable: str
    file: Place
    default: str = ""
    aliases: dict[str, str] = {}


class Jit(Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    """What a package needs to compile as it runs."""

    compilers: tuple[str, ...] = ()
    compiler_variable: str = ""
    programs: tuple[str, ...] = ()
    python_headers: bool = False
    links_driver: str = ""
    driver_variable: str = ""
    finds_driver_with: str = ""
    ptxas: tuple[Ptxas, ...] = ()
    newest_ptxas: int = 0
    nvcc: bool = False
    plain_nvcc: bool = False
    nvcc_from_wheel: bool = False
    cccl: bool = False
    nvcc_matches_torch: bool = False
    any_nvcc_variable: str = ""
    arch_variable: str = ""
    runtime_headers: bool = False
    nvvm: bool = False
    links_nvvm: bool = False
    trusts_cuda_home: bool = False
    caches: tuple[Place, ...] = ()
    unless: tuple[str, ...] = ()
    optional: bool = False


class Record(Struct, frozen=True, forbid_unknown_fields=True, rename="kebab"):
    name: str = ""
    distributions: tuple[str, ...] = ()
    install: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    framework: bool = False
    inside: str = ""
    modules: tuple[str, ...] | None = None
    main: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()
    per_cuda: str = ""
    cuda_variable: str = ""
    nearest_cuda: bool = False
    opens: tuple[str, ...] | None = None
    opens_for: dict[str, tuple[str, ...]] = {}
    unnumbered: tuple[str, ...] = ()
    finds: tuple[str, ...] = ()
    cpu_build: str = ""
    least_sm: int = 0
    requires: tuple[str, ...] = ()
    same_version: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    optional: bool = False
    on_request: bool = False
    for_several_ranks: bool = False
    variables: dict[str, str] = {}
    settings: tuple[Setting, ...] = ()
    back_end: Choice | None = None
    jit: Jit | None = None
    trial: str = ""

    def __post_init__(self) -> None:
        for pattern in (*self.variables.values(), *(each.value for each in self.settings)):
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None

    @property
    def all_variables(self) -> set[str]:
        jit = self.jit or Jit()
        names = {self.cuda_variable, jit.compiler_variable, jit.driver_variable, jit.any_nvcc_variable}
        names |= {jit.arch_variable, self.back_end.variable if self.back_end else ""}
        names |= {each.variable for each in jit.ptxas} | {each.variable for each in self.settings}
        return {*self.variables, *names} - {""}


def _merged(entry: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    inner = {key: entry.get(key, {}) | value for key, value in changes.items() if isinstance(value, dict)}
    return entry | changes | inner


class Entry:
    """A record, and what its `versions` table changes for some releases. Raises `ValueError`."""

    def __init__(self, name: str, entry: object) -> None:
        self._entry = {"name": name} | msgspec.convert(entry, dict[str, Any])
        self._versions = msgspec.convert(self._entry.pop("versions", {}), dict[str, dict[str, Any]])
        self.record = msgspec.convert(self._entry, Record)
        others = (msgspec.convert(self._entry | each, Record) for each in self._versions.values())
        self.all_variables = self.record.all_variables.union(*(each.all_variables for each in others))
        self._names = self.record.distributions or (self.record.name,)
        self._starts = tuple(re.split(r"[*?[]", each)[0] for each in self._names)

    def matches(self, distribution: str) -> bool:
        return distribution.startswith(self._starts) and any(
            fnmatchcase(distribution, each) for each in self._names
        )

    def for_version(self, version: str) -> Record:
        entry = self._entry
        for specifier, changes in self._versions.items():
            if admits(specifier, version):
                entry = _merged(entry, changes)
        return msgspec.convert(entry, Record)


def read(file: Path) -> list[Entry]:
    """A plugin's records. Raises `OSError` or `ValueError`."""
    import tomllib

    return _entries(tomllib.loads(file.read_text(encoding="utf-8-sig")))


def _entries(document: dict[str, Any]) -> list[Entry]:
    found = []
    for name, entry in document.items():
        try:
            found.append(Entry(name, entry))
        except msgspec.ValidationError as error:
            raise ValueError(f"[{name}]: {error}") from None
    return found


@cache
def load(files: tuple[str, ...] = ()) -> tuple[Entry, ...]:
    """The records in plugins' `files`, which take precedence, and then ours."""
    return (*(entry for file in files for entry in read(Path(file))), *_entries(table("packages")))


def find(entries: Iterable[Entry], distribution: str, version: str) -> Record | None:
    return next((each.for_version(version) for each in entries if each.matches(distribution)), None)
