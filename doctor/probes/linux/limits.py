"""The process's limits, and what a Docker host offers its containers."""

import os
import re
import shutil

from gpudoctor.core.declare import probe
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.path_lists import own_entries
from gpudoctor.facts.driver import ContainerHost, Limits
from gpudoctor.system.text_files import fields, names, read


def _shm() -> tuple[int | None, int | None]:
    try:
        room = os.statvfs("/dev/shm")
    except OSError:
        return 0, 0
    # A tmpfs without a limit counts no blocks.
    return (room.f_blocks * room.f_frsize, room.f_bavail * room.f_frsize) if room.f_blocks else (None, None)


@probe("getrlimit, /dev/shm and /proc/net/dev")
def limits() -> Limits:
    import resource

    def pair(kind: int) -> list[int | None]:
        return [None if value == resource.RLIM_INFINITY else value for value in resource.getrlimit(kind)]

    address_space, open_files, shm = pair(resource.RLIMIT_AS), pair(resource.RLIMIT_NOFILE), _shm()
    preloads = own_entries("LD_PRELOAD")
    # Names such as enx0123456789ab hold the card's MAC address.
    interfaces = (re.sub(r"(?<=x)[0-9a-f]{12}$", "", name) for name in fields("/proc/net/dev"))
    return Limits(
        address_space=address_space[0],
        address_space_hard=address_space[1],
        open_files=open_files[0],
        open_files_hard=open_files[1],
        shm_size=shm[0],
        shm_free=shm[1],
        network_interfaces=tuple(name for name in interfaces if not name.startswith(("veth", "cali"))),
        missing_preloads=tuple(
            entry for entry in preloads if "/" in entry and "$" not in entry and not os.path.exists(entry)
        ),
    )


@probe("PATH, /etc/docker, /etc/cdi and /dev/char")
def container_host() -> ContainerHost:
    snap = os.path.exists("/snap/docker/current")
    if not snap and not shutil.which("dockerd"):
        raise Unavailable("no Docker engine is installed")
    specs = names("/etc/cdi") + names("/var/run/cdi")
    unified_systemd = os.path.exists("/sys/fs/cgroup/cgroup.controllers") and os.path.isdir(
        "/run/systemd/system"
    )
    return ContainerHost(
        snap=snap,
        hook=any(map(shutil.which, ("nvidia-container-runtime-hook", "nvidia-container-runtime"))),
        cdi=any("nvidia" in name for name in specs),
        systemd_cgroups=unified_systemd and "cgroupdriver=cgroupfs" not in read("/etc/docker/daemon.json"),
        char_links=any(name.startswith("195:") for name in names("/dev/char")),
    )
