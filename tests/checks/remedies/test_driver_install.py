"""The driver's packages, by card and distribution; and the container toolkit's."""

import subprocess

import msgspec
import pytest
from msgspec.structs import replace

from gpudoctor import api
from gpudoctor.checks.libraries.driver_version import update_driver
from gpudoctor.checks.remedies.container_toolkit import install_container_toolkit
from gpudoctor.checks.remedies.driver_install import install_driver, install_libraries
from gpudoctor.checks.remedies.kernel_module import module_for_this_kernel
from gpudoctor.data import table
from gpudoctor.data.driver_packages import Offer
from gpudoctor.facts.driver import DriverState, KernelDriver, KernelModule, PciDevice
from gpudoctor.facts.host import Host
from gpudoctor.facts.target import Target
from support.snapshots import varied

K80, GTX1080, RTX4090, H200, B200, RTX5090 = "0x102d", "0x1b80", "0x2684", "0x2335", "0x2901", "0x2b85"


def host(distro, version, manager, like="", codename="", repositories=(), **fields):
    base = {"distro_like": tuple(like.split()), "distro_codename": codename, "repositories": repositories}
    return Host(kernel="K", distro=distro, distro_version=version, package_manager=manager, **base, **fields)


UBUNTU, MINT = host("ubuntu", "24.04", "apt"), host("linuxmint", "22", "apt", "ubuntu debian", "noble")
DEBIAN_12, DEBIAN_13 = host("debian", "12", "apt"), host("debian", "13", "apt")
FEDORA, ROCKY, ARCH = host("fedora", "44", "dnf"), host("rocky", "9.6", "dnf"), host("arch", "", "pacman")
SUSE = host("opensuse-tumbleweed", "20261201", "zypper")


def state(system, *cards, version=None, driver=None, **module):
    pci = tuple(PciDevice(str(slot), card, driver=driver) for slot, card in enumerate(cards))
    kernel = KernelDriver(pci=pci, version=version, module_details=KernelModule(**module))
    return DriverState(host=system, kernel=kernel)


def lines(fix):
    return "".join(" ".join(command.argv) + "\n" for command in fix.commands)


@pytest.mark.parametrize(
    ("system", "cards", "expected"),
    [
        (UBUNTU, [RTX4090], "ubuntu-drivers install\n"),
        (UBUNTU, [B200], "ubuntu-drivers install nvidia:580-open\n"),
        (UBUNTU, ["0x4000"], "ubuntu-drivers install\n"),
        (MINT, [RTX4090, GTX1080], "ubuntu-drivers install nvidia:580\n"),
        (DEBIAN_12, [GTX1080], "linux-headers-K nvidia-driver libcuda1"),
        (DEBIAN_12, [K80], "nvidia-tesla-470-driver"),
        (DEBIAN_12, [H200], "nvidia-open"),
        (DEBIAN_13, [H200], "nvidia-driver libcuda1"),
        (DEBIAN_13, [RTX5090], "debian13/x86_64/cuda-keyring"),
        (host("debian", "12", "apt", repositories=("cuda",)), [GTX1080], "nvidia-driver-pinning-580"),
        (host("linuxmint", "7", "apt", "debian", "trixie"), [RTX5090], "debian13/x86_64/cuda-keyring"),
        (FEDORA, [GTX1080], "akmod-nvidia-580xx "),
        (FEDORA, [K80], "akmod-nvidia-470xx "),
        (FEDORA, [RTX5090], "rpmfusion-nonfree-release-44.noarch.rpm\ndnf install -y akmod-nvidia "),
        (host("fedora", "43", "dnf"), [GTX1080], "akmod-nvidia "),
        (ROCKY, [B200], "nvidia-driver:open-dkms\ndnf install -y kernel-devel-K nvidia-open"),
        (ROCKY, [GTX1080], "nvidia-driver:580-dkms\ndnf install -y kernel-devel-K cuda-drivers"),
        (host("almalinux", "10.1", "dnf"), [GTX1080], "versionlock add *nvidia*580*"),
        (host("ol", "9.5", "dnf", "fedora", machine="aarch64"), ["0x2342"], "rhel9/sbsa/cuda-rhel9.repo"),
        (host("amzn", "2023", "dnf", "fedora"), [H200], "cuda-amzn2023.repo"),
    ],
)
def test_the_driver_suits_the_cards_and_the_distribution(system, cards, expected):
    fix = install_driver(state(system, *cards))
    assert fix.grade == "unsafe" and expected in lines(fix)


@pytest.mark.parametrize(
    ("system", "cards", "expected"),
    [
        (UBUNTU, [GTX1080, RTX5090], "No driver serves all"),
        (ARCH, [GTX1080], "nvidia-580xx-dkms"),
        (SUSE, [RTX5090], "not verified"),
        (DEBIAN_13, [K80], "branch 470 at the latest with the proprietary"),
        (host("debian", "13", "apt", repositories=("cuda",)), [GTX1080], "no package of it is verified"),
        (host("gentoo", "2.17", None), [B200], "570 or later with the open"),
        (replace(UBUNTU, container="docker"), [B200], "on the host"),
    ],
)
def test_what_cannot_be_installed_for_certain_is_left_to_the_user(system, cards, expected):
    fix = install_driver(state(system, *cards))
    assert fix.grade == "manual" and expected in fix.summary


@pytest.mark.parametrize(
    ("kernel", "packages"), [("linux", "nvidia-open"), ("linux-zen", "linux-zen-headers nvidia-open-dkms")]
)
def test_archs_prebuilt_module_is_for_its_own_kernel_alone(kernel, packages):
    fix = install_driver(state(host("endeavouros", "", "pacman", "arch"), RTX4090, kernel_package=kernel))
    assert lines(fix).endswith(f"--noconfirm {packages} nvidia-utils\n")


def test_every_offer_is_well_formed():
    data = table("driver_packages")
    offers = [offer for family in data["families"] for offer in msgspec.convert(data[family], list[Offer])]
    assert {offer.source for offer in offers} == {"", *data["sources"]}
    assert {kind for offer in offers for kind in offer.modules} == {"either", "open", "proprietary"}
    assert all(offer.caveat for offer in offers if offer.by_hand)


@pytest.mark.parametrize(
    ("system", "version", "module", "expected"),
    [
        (MINT, "580.65.06", {"package": "nvidia-580-server-open"}, "libnvidia-compute-580-server"),
        (
            host("ubuntu", "24.04", "apt", repositories=("cuda",)),
            "595.45.04",
            {},
            "libnvidia-compute=595.45.04-*",
        ),
        (DEBIAN_12, "470.256.02", {"package": "nvidia-tesla-470"}, "libnvidia-tesla-470-ml1"),
        (FEDORA, "580.65.06", {"package": "nvidia-580xx"}, "xorg-x11-drv-nvidia-580xx-cuda-libs"),
        (ROCKY, "580.65.06", {}, "nvidia-driver-cuda-libs-580.65.06"),
        (ARCH, "580.65.06", {}, None),
        (UBUNTU, "580.65.06", {"origin": "installer"}, None),
    ],
)
def test_the_libraries_come_from_where_the_module_came(system, version, module, expected):
    fix = install_libraries(state(system, RTX4090, version=version, **module))
    assert (fix.commands[-1].argv[-1] if fix.commands else None) == expected


@pytest.mark.parametrize(
    ("system", "module", "expected"),
    [
        (UBUNTU, {"origin": "dkms"}, "linux-headers-K\ndkms autoinstall -k K\nmodprobe nvidia\n"),
        (UBUNTU, {"origin": "dkms", "driver": "nouveau"}, "dkms autoinstall -k K\n"),
        (
            UBUNTU,
            {"origin": "ubuntu", "package": "nvidia-580"},
            "linux-modules-nvidia-580-K\nmodprobe nvidia\n",
        ),
        (FEDORA, {"origin": "akmods"}, "kernel-devel-K\nakmods --force --kernels K\nmodprobe nvidia\n"),
        (
            ARCH,
            {"origin": "arch", "kernel_package": "linux"},
            "-Syu --needed --noconfirm nvidia-open nvidia-utils\n",
        ),
        (ARCH, {"origin": "arch", "kernel_package": "linux-lts"}, "nvidia-open-dkms nvidia-utils\n"),
    ],
)
def test_after_a_kernel_update_the_module_comes_as_it_came_before(system, module, expected):
    assert lines(module_for_this_kernel(state(system, RTX4090, **module))).endswith(expected)


@pytest.mark.parametrize(
    ("card", "module", "expected"),
    [
        (RTX4090, {"origin": "arch", "kernel_is_removed": True}, "Reboot"),
        (RTX4090, {"origin": "installer"}, ".run installer"),
        (GTX1080, {"origin": "arch", "kernel_package": "linux"}, "nvidia-580xx-dkms"),
    ],
)
def test_some_kernel_updates_have_no_command(card, module, expected):
    fix = module_for_this_kernel(state(ARCH, card, **module))
    assert expected in fix.summary and not fix.commands


@pytest.mark.parametrize(
    ("sm", "needed", "system", "expected"),
    [
        (89, (13, 0), None, "Update the driver to 580 or later"),
        (37, (12, 4), UBUNTU, "No driver update helps: CUDA 12.4 dropped sm_37, so use CUDA 11.8"),
        (70, (13, 0), Host(wsl=True), "No driver update helps"),
        (61, (12, 9), UBUNTU, "Pascal needs driver branch 580 at the latest"),
        (87, (13, 0), Host(tegra=True, container="docker"), "Update JetPack"),
        (
            89,
            (13, 0),
            Host(wsl=True, container="docker"),
            "on Windows, never inside WSL, to one for CUDA 13.0",
        ),
        (89, (13, 0), Host(container="docker"), "the host's driver"),
    ],
)
def test_an_update_respects_the_card_and_the_place(sm, needed, system, expected):
    assert expected in update_driver("580", needed, Target(archs=(sm,)), system).summary


@pytest.mark.parametrize(
    ("system", "adds_repository"),
    [
        (UBUNTU, True),
        (FEDORA, True),
        (SUSE, True),
        (ARCH, False),
        (replace(UBUNTU, tegra=True), False),
        (host("debian", "13", "apt", repositories=("container-toolkit",)), False),
    ],
)
def test_the_container_toolkit_gets_its_repository_and_a_restart(system, adds_repository):
    script = lines(install_container_toolkit(system))
    assert ("nvidia.github.io" in script) == adds_repository
    assert script.endswith(
        "toolkit\nnvidia-ctk runtime configure --runtime=docker\nsystemctl restart docker\n"
    )


def test_the_toolkits_apt_source_is_given_its_key_once(tmp_path):
    sources = tmp_path / "toolkit.list"
    sources.write_text("deb https://example.invalid/$(ARCH) /\n")
    (sed,) = (each.argv for each in install_container_toolkit(UBUNTU).commands if each.argv[0] == "sed")
    for _ in range(2):
        subprocess.run([*sed[:-1], sources], check=True)
    key = "/usr/share/keyrings/nvidia-container-toolkit.asc"
    assert sources.read_text() == f"deb [signed-by={key}] https://example.invalid/$(ARCH) /\n"


def test_the_first_releases_snapshot_still_gets_advice(tmp_path):
    def unload(facts):
        facts["host"].update(distro="ubuntu", distro_version="24.04", package_manager="apt", container=None)
        facts["kernel"].update(version=None, nodes={})
        facts["kernel"]["pci"][0].update(device_id=GTX1080, driver=None)
        facts["cuda"].update(
            devices=[], failure={"kind": "error", "step": "cuInit", "code": 100, "detail": ""}
        )
        facts["nvml"].update(devices=[])

    finding = api.diagnose(snapshot=varied(tmp_path / "s.json", unload)).findings[0]
    assert (finding.id, finding.fixes[0].commands[-1].argv[-1]) == ("driver-not-loaded", "nvidia:580")
