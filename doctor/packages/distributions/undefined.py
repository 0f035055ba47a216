"""The symbols that a package's file imports and that nothing defines.

torch and other C++ libraries keep their names from release to release, and not their symbols.
"""

import re
from collections.abc import Iterator
from contextlib import suppress

from gpudoctor.binaries import symbols
from gpudoctor.binaries.elf import Elf
from gpudoctor.binaries.load import Library, Load
from gpudoctor.binaries.reader import BinaryError
from gpudoctor.binaries.search import tidy
from gpudoctor.binaries.symbols import Symbol
from gpudoctor.facts.packages import Problem
from gpudoctor.packages import inventory
from gpudoctor.packages.distributions.binary import TORCH_LIBRARIES, Binary, plain_name
from gpudoctor.packages.distributions.candidate import Candidate
from gpudoctor.packages.distributions.listing import Listing
from gpudoctor.packages.session import Session

_PREFIXES = (b"_Z", b"aoti_torch_", b"torch_", b"THP", b"THC")
_OF_TORCH = re.compile(r"_Z[A-Z]{0,4}(3c10|2at|5torch|4c10d|6caffe2|8pybind116detail)|_Z\d+TH|[^_]")
_NEW_ABI_MARK, _OLD_STRING = "cxx11", "Ss"
_NEW_ABI_SYMBOL = "_ZN3c105ErrorC2ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
_SHOWN = 3


def _borrowed(candidate: Candidate, file: Binary, load: Load) -> list[Library]:
    """What it needs of other distributions, less torch's libraries and CUDA's."""
    holders = candidate.site.holders
    names = (
        name
        for name in file.needed
        if name not in TORCH_LIBRARIES and not inventory.is_cuda_library(plain_name(name))
    )
    others = (
        name
        for name in names
        if name in holders and all(each is not candidate.listing for each, _ in holders[name])
    )
    return [library for library in map(load.get, others) if library and library.elf]


def _holder(candidate: Candidate, library: Library) -> Listing | None:
    """None for a copy from outside the environment."""
    held = candidate.site.holders.get(library.name, ())
    return next((listing for listing, path in held if path == tidy(library.path or "")), None)


def _left(elf: Elf, likeliest: list[Elf | None], load: Load) -> list[Symbol]:
    left = [each for each in symbols.imports(elf, prefixes=_PREFIXES) if not (each.version or each.weak)]
    for library in filter(None, likeliest):
        left = left and symbols.lacking(library, left)
    return load.undefined(left)


def _of_torch(elf: Elf, lacking: list[Symbol], c10: Elf) -> Problem:
    is_new = symbols.defines(c10, _NEW_ABI_SYMBOL)
    has_new = any(_NEW_ABI_MARK in each.name for each in symbols.imports(elf))
    has_string = any(_NEW_ABI_MARK in each.name or _OLD_STRING in each.name for each in lacking)
    return Problem(
        kind="string-abi" if has_string and has_new != is_new else "torch-symbols",
        subject=elf.path,
        wanted=" ".join(each.name for each in lacking[:_SHOWN]),
        found=str(int(is_new)),
    )


def problems(candidate: Candidate, root: Binary, load: Load, session: Session) -> Iterator[Problem]:
    """What another distribution's library lacks is added to the session's faults."""
    torch = candidate.site.torch_libraries
    for file in candidate.closure(root):
        others = _borrowed(candidate, file, load) if candidate.effort.borrowed_symbols else []
        is_alone = file is root and root.is_module and root.needs_cuda
        if file.elf is None or not (file.needs_torch or others or is_alone):
            continue
        with suppress(BinaryError):
            left = _left(
                file.elf, [*(torch if file.needs_torch else ()), *(each.elf for each in others)], load
            )
            theirs = [each for each in left if _OF_TORCH.match(each.name)]
            if theirs and torch:
                yield _of_torch(file.elf, theirs, torch[0])
                return
            if (
                not left
                or theirs
                or not candidate.effort.borrowed_symbols
                or not load.ok
                or candidate.imports.mentions("RTLD_GLOBAL", "RTLD_LAZY")
            ):
                continue
            if others and (holder := _holder(candidate, others[0])):
                is_framework = holder.name in candidate.site.frameworks
                kind = "framework-symbols" if is_framework else "package-symbols"
                yield Problem(kind=kind, subject=file.path, wanted=left[0].name, found=str(holder))
            elif others:
                session.add_fault("symbols", others[0], f"it lacks {left[0].name}", file.path)
            elif root.is_module and len(candidate.binaries) == 1:
                yield Problem(
                    kind="unlinked" if file.has_kernels else "unlinked-kernels",
                    subject=file.path,
                    wanted=left[0].name,
                )
