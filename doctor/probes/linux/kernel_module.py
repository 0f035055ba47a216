"""The driver's kernel module on disk: which kernels have it, and how it got there."""

import os
import re
from pathlib import Path

from gpudoctor.core.units import parse_version
from gpudoctor.facts.driver import KernelModule
from gpudoctor.system.text_files import names, read

# Debian adds its package's name to the file's.
_FILE = re.compile(r"(?:^|/)nvidia(?:-current(?:-open)?|-(?:tesla|legacy)(?:-\d+x*)?)?\.ko(?:\.\w+)?$")
_UBUNTU_FOLDER = re.compile(r"kernel/(nvidia-\d+)(srv)?(-open)?/")


def module_files(root: Path, only: str | None = None) -> dict[str, Path]:
    """The module's file by kernel release, the oldest kernel first."""
    files = {}
    releases = [only] if only else names(root / "lib/modules")
    for release in sorted(releases, key=lambda name: parse_version(name.replace("-", "."))):
        folder = root / "lib/modules" / release
        modules = (
            line.partition(":")[0] for line in read(folder / "modules.dep").splitlines() if "nvidia" in line
        )
        if path := next(filter(_FILE.search, modules), None):
            files[release] = folder / path
    return files


def _registered(root: Path) -> KernelModule | None:
    """Source code that akmods or DKMS builds for each new kernel."""
    for name in names(root / "usr/src/akmods"):
        if match := re.fullmatch(r"(nvidia(?:-open|-\d+xx)?)-kmod\.latest", name):
            return KernelModule(origin="akmods", package=match[1])
    for name in names(root / "var/lib/dkms"):
        if re.fullmatch(r"nvidia(-(current|open|srv|tesla|legacy|\d+x*))*", name):
            folder = root / "var/lib/dkms" / name
            # A removed driver can leave its folder, with a link that leads nowhere.
            versions = [each for each in names(folder) if os.path.exists(folder / each / "source")]
            if versions:
                return KernelModule(origin="dkms", package=name, version=max(versions, key=parse_version))
    return None


def origin_of(root: Path, file: Path | None) -> KernelModule:
    """Where the module in `file` came from; without a file, whether one waits to be built."""
    path = file.as_posix() if file else ""
    if match := _UBUNTU_FOLDER.search(path):
        return KernelModule(
            origin="ubuntu", package=f"{match[1]}{'-server' if match[2] else ''}{match[3] or ''}"
        )
    if "/extramodules/" in path:
        return KernelModule(origin="arch")
    return _registered(root) or KernelModule(origin="installer" if "/kernel/drivers/video/" in path else "")
