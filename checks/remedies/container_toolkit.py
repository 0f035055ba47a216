"""Installs the NVIDIA Container Toolkit for Docker."""

from gpudoctor.checks.remedies.repositories import add_toolkit_repository
from gpudoctor.checks.remedies.system_packages import as_root, system_install
from gpudoctor.core.findings import Fix
from gpudoctor.facts.host import Host


def install_container_toolkit(host: Host) -> Fix:
    name = "nvidia-container-toolkit"
    install = system_install(host, apt=name, dnf=name, zypper=name, pacman=name)
    # WSL2 may run without systemd.
    restart = as_root("service docker restart" if host.wsl else "systemctl restart docker")
    repository = add_toolkit_repository(host)
    commands = (*repository, *install, as_root("nvidia-ctk runtime configure --runtime=docker"), restart)
    if not install:
        return Fix(f"Install {name} as NVIDIA's guide says; then set Docker up for it", commands=commands)
    source = " from NVIDIA's repository" if repository else ""
    summary = f"Install it{source}, and restart Docker, which stops the running containers"
    return Fix(summary, "unsafe", commands=commands)
