"""Commands that add the repositories of the driver and of the container toolkit, where a host lacks them."""

from gpudoctor.checks.remedies.system_packages import as_root, system_install
from gpudoctor.core.findings import Command
from gpudoctor.data.driver_packages import Distribution
from gpudoctor.facts.host import Host

_CUDA = "https://developer.download.nvidia.com/compute/cuda/repos"
_TOOLKIT = "https://nvidia.github.io/libnvidia-container"
_RPM_FOLDERS = {"dnf": "/etc/yum.repos.d", "zypper": "/etc/zypp/repos.d"}


def _download(url: str, path: str) -> Command:
    return as_root(f"curl -fsSL -o {path} {url}")


def add_rpm_fusion(system: Distribution) -> tuple[Command, ...]:
    urls = (
        f"https://mirrors.rpmfusion.org/{part}/fedora/rpmfusion-{part}-release-{system.release}.noarch.rpm"
        for part in ("free", "nonfree")
    )
    return (as_root(f"dnf install -y {' '.join(urls)}"),)


def add_cuda_repository(host: Host, system: Distribution) -> tuple[Command, ...]:
    """With EPEL on RHEL and its rebuilds, which have no DKMS of their own."""
    epel_release = f"https://dl.fedoraproject.org/pub/epel/epel-release-latest-{system.release}.noarch.rpm"
    epel = system_install(host, dnf=epel_release) if system.family == "rhel" else ()
    prefix = {"debian": "debian", "rhel": "rhel", "amazon": "amzn"}.get(system.family)
    if prefix is None or "cuda" in host.base.repositories:
        return epel
    name = f"{prefix}{system.release}"
    folder = f"{_CUDA}/{name}/{'sbsa' if host.machine == 'aarch64' else host.machine}"
    if system.family != "debian":
        return (*epel, _download(f"{folder}/cuda-{name}.repo", f"{_RPM_FOLDERS['dnf']}/cuda-{name}.repo"))
    keyring = "cuda-keyring_1.1-1_all.deb"
    saved = f"/var/cache/apt/archives/{keyring}"
    curl = system_install(host, apt="ca-certificates curl")
    return (*curl, _download(f"{folder}/{keyring}", saved), as_root(f"dpkg -i {saved}"))


def add_toolkit_repository(host: Host) -> tuple[Command, ...]:
    """Arch, JetPack and NVIDIA's CUDA repository have the toolkit already."""
    name, manager = "nvidia-container-toolkit", host.package_manager
    if host.tegra or {"cuda", "container-toolkit"} & set(host.base.repositories):
        return ()
    if manager in _RPM_FOLDERS:
        add = _download(f"{_TOOLKIT}/stable/rpm/{name}.repo", f"{_RPM_FOLDERS[manager]}/{name}.repo")
        trust = as_root("zypper --non-interactive --gpg-auto-import-keys refresh")
        return (add, trust) if manager == "zypper" else (add,)
    if manager != "apt":
        return ()
    key, sources = f"/usr/share/keyrings/{name}.asc", f"/etc/apt/sources.list.d/{name}.list"
    return (
        *system_install(host, apt="ca-certificates curl"),
        _download(f"{_TOOLKIT}/gpgkey", key),
        _download(f"{_TOOLKIT}/stable/deb/{name}.list", sources),
        Command(("sed", "-i", f"s#^deb https:#deb [signed-by={key}] https:#", sources), root=True),
    )
