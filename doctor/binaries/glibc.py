"""A glibc loader's built-in search settings, read from its file, and the subfolders it uses on this CPU."""

import re
from functools import cache, cached_property
from itertools import combinations

from msgspec import Struct

from gpudoctor.binaries.elf import Kind
from gpudoctor.binaries.reader import BinaryError, opened
from gpudoctor.core.units import MIB, parse_version

_LOADER_LIMIT = 4 * MIB
_LEGACY_HWCAPS_END = (2, 37)
# The default folders are stored one after another, each ending in a slash and a NUL.
_FOLDER_ROW = rb"\0/[-+./\w]+/\0(?:/[-+./\w]+/\0)*"
_LOADERS = {
    (64, "x86_64"): "/lib64/ld-linux-x86-64.so.2",
    (32, "i386"): "/lib/ld-linux.so.2",
    (64, "aarch64"): "/lib/ld-linux-aarch64.so.1",
    (64, "ppc64le"): "/lib64/ld64.so.2",
}
# Each level also needs those before it. The names are those of /proc/cpuinfo.
_X86_LEVELS = {
    "x86-64-v2": "cx16 lahf_lm popcnt sse4_1 sse4_2 ssse3",
    "x86-64-v3": "avx avx2 bmi1 bmi2 f16c fma abm movbe",
    "x86-64-v4": "avx512f avx512bw avx512cd avx512dq avx512vl",
}


def usual_loader(kind: Kind) -> str | None:
    return _LOADERS.get((kind.bits, kind.machine))


@cache
def _processor() -> frozenset[str]:
    """The words that describe the first processor: its vendor and its features among them."""
    try:
        with open("/proc/cpuinfo", errors="replace") as file:
            return frozenset(file.read(4096).split())
    except OSError:
        return frozenset()


class Glibc(Struct, frozen=True, dict=True):
    kind: Kind
    default_folders: tuple[str, ...]
    has_hwcaps: bool
    has_legacy_hwcaps: bool

    @property
    def lib(self) -> str:
        """The value of $LIB."""
        first = self.default_folders[0]
        return first[first.rindex("/lib") + 1 :]

    @property
    def platform(self) -> str:
        """The value of $PLATFORM."""
        if self.kind.machine == "i386":
            return "i686"
        return "haswell" if self._is_intel_with("x86-64-v3") else self.kind.machine

    @property
    def first_subfolders(self) -> tuple[str, ...]:
        """The first components of `subfolders`: a cheap test of whether a folder has any of them."""
        legacy = ("tls", "haswell", "avx512_1", self.kind.machine) if self.has_legacy_hwcaps else ()
        return ("glibc-hwcaps", *legacy)

    @cached_property
    def subfolders(self) -> tuple[str, ...]:
        """Those that are tried before each folder of a search path, best first."""
        found = [f"glibc-hwcaps/{level}" for level in reversed(self._levels)] if self.has_hwcaps else []
        if self.has_legacy_hwcaps:
            parts = ["tls", self.platform]
            parts += ["avx512_1"] if self._is_intel_with("x86-64-v4") else []
            parts += ["x86_64"] if self.kind.machine == "x86_64" else []
            indexes = range(len(parts))
            subsets = [subset for size in indexes for subset in combinations(indexes, size + 1)]
            subsets.sort(key=lambda subset: [index not in subset for index in indexes])
            found += ["/".join(parts[index] for index in subset) for subset in subsets]
        return tuple(dict.fromkeys(found))

    @cached_property
    def _levels(self) -> list[str]:
        levels = []
        for level, features in _X86_LEVELS.items():
            if self.kind.machine != "x86_64" or not _processor().issuperset(features.split()):
                break
            levels.append(level)
        return levels

    def _is_intel_with(self, level: str) -> bool:
        return level in self._levels and "GenuineIntel" in _processor()


@cache
def read_glibc(loader: str | None, kind: Kind) -> Glibc:
    """The loader is never run: a program may name any file as its own."""
    try:
        with opened(loader or "") as reader:
            content = reader.at_most(0, _LOADER_LIMIT)
    except BinaryError:
        content = b""
    rows = (row.decode()[1:].split("/\0")[:-1] for row in re.findall(_FOLDER_ROW, content))
    folders = next((row for row in rows if all("/lib" in folder for folder in row)), _usual_folders(kind))
    # Only glibc 2.33 and later, which brought glibc-hwcaps, state their version.
    release = re.search(rb"release version ([0-9.]+)", content)
    version = parse_version(release[1].decode()) if release else ()
    return Glibc(kind, tuple(folders), bool(version), version < _LEGACY_HWCAPS_END)


def _usual_folders(kind: Kind) -> list[str]:
    names = (f"lib/{kind.machine}-linux-gnu", f"lib{kind.bits}", "lib")
    return [f"{prefix}/{name}" for name in names for prefix in ("", "/usr")]
