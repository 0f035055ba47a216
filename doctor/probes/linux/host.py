"""The operating system, its package manager, and whether this is a container."""

import os
import re
import shutil
import sys
from pathlib import Path

from gpudoctor.core.declare import probe
from gpudoctor.core.units import parse_version
from gpudoctor.facts.host import DistroBase, Host
from gpudoctor.system.text_files import cgroup_folders, fields, names, read

_MANAGERS = {"apt-get": "apt", "dnf": "dnf", "zypper": "zypper", "pacman": "pacman"}
_CONTAINER_VARIABLES = {
    "KUBERNETES_SERVICE_HOST": "kubernetes",
    "APPTAINER_CONTAINER": "apptainer",
    "SINGULARITY_CONTAINER": "singularity",
}
_CONTAINER_FILES = {"/.dockerenv": "docker", "/run/.containerenv": "podman"}
_CGROUP_WORDS = {"kubepods": "kubernetes", "/docker/": "docker", "/lxc/": "lxc"}
_REPOSITORY_FOLDERS = ("etc/apt/sources.list.d", "etc/yum.repos.d", "etc/zypp/repos.d")
_REPOSITORIES = {"cuda": "/compute/cuda/repos/", "container-toolkit": "/libnvidia-container/stable/"}


def _container() -> str | None:
    cgroup = read("/proc/1/cgroup")
    signs = [kind for name, kind in _CONTAINER_VARIABLES.items() if os.environ.get(name)]
    signs += [kind for path, kind in _CONTAINER_FILES.items() if os.path.exists(path)]
    signs += [kind for word, kind in _CGROUP_WORDS.items() if word in cgroup]
    signs += [kind for kind in (os.environ.get("container"), read("/run/systemd/container")) if kind]  # noqa: SIM112
    if " / overlay " in read("/proc/self/mounts") or "NVIDIA_VISIBLE_DEVICES" in os.environ:
        signs.append("container")
    return next((kind for kind in signs if kind != "wsl"), None)


def _memory() -> tuple[int | None, int | None]:
    """Total and available bytes, of the machine or of the tightest cgroup."""
    meminfo = fields("/proc/meminfo")
    totals = [number << 10 for number in parse_version(meminfo.get("MemTotal", ""))]
    rooms = [number << 10 for number in parse_version(meminfo.get("MemAvailable", ""))]
    for folder in cgroup_folders("memory"):
        limit = read(folder / "memory.max") or read(folder / "memory.limit_in_bytes")
        if limit.isdigit():
            # The rest of a cgroup's usage is page cache, which gives way.
            stat = fields(folder / "memory.stat", " ")
            totals.append(int(limit))
            rooms.append(max(0, int(limit) - int(stat.get("anon") or stat.get("total_rss") or 0)))
    return min(totals, default=None), min(rooms, default=None)


def _glibc() -> tuple[int, ...]:
    try:
        return parse_version(os.confstr("CS_GNU_LIBC_VERSION") or "")
    except (ValueError, OSError):
        return ()


def _enabled_sources(root: Path) -> str:
    """The package managers' added sources, without comments and what is switched off."""
    files = (root / folder / name for folder in _REPOSITORY_FOLDERS for name in names(root / folder))
    text = "\n\n".join(read(file) for file in files if file.suffix in (".list", ".sources", ".repo"))
    entries = re.split(r"\n\s*\n|\n(?=\[)", re.sub(r"(?m)^[ \t]*#.*\n?", "", text))
    return "\n".join(each for each in entries if not re.search(r"(?im)^enabled *[=:] *(0|no|false)", each))


def read_distro_base(root: Path) -> DistroBase:
    release, sources = fields(root / "etc/os-release", "="), _enabled_sources(root)
    codenames = (release.get(f"{name}_CODENAME") for name in ("UBUNTU", "DEBIAN", "VERSION"))
    return DistroBase(
        ids=tuple(release.get("ID_LIKE", "").split()),
        codename=next(filter(None, codenames), ""),
        repositories=tuple(name for name, address in _REPOSITORIES.items() if address in sources),
    )


@probe("/etc/os-release, /proc and cgroups")
def host() -> Host:
    release, uname = fields("/etc/os-release", "="), os.uname()
    total, available = _memory()
    base = read_distro_base(Path("/"))
    return Host(
        os=sys.platform,
        kernel=uname.release,
        machine=uname.machine,
        distro=release.get("ID", ""),
        distro_version=release.get("VERSION_ID", ""),
        glibc=_glibc(),
        package_manager=next((name for command, name in _MANAGERS.items() if shutil.which(command)), None),
        container=_container(),
        wsl="microsoft" in read("/proc/version").lower(),
        tegra=os.path.exists("/etc/nv_tegra_release")
        or "nvidia,tegra" in read("/proc/device-tree/compatible"),
        cpus=len(os.sched_getaffinity(0)),
        memory_total=total,
        memory_available=available,
        distro_like=base.ids,
        distro_codename=base.codename,
        repositories=base.repositories,
    )
