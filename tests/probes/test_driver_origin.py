"""Where the kernel module and the distribution came from, read from a tree of files."""

import pytest

from gpudoctor.facts.host import DistroBase
from gpudoctor.probes.linux import kernel
from gpudoctor.probes.linux.host import read_distro_base
from gpudoctor.system.children import Deadline

GPU = {"sys/bus/pci/devices/0/vendor": "0x10de", "sys/bus/pci/devices/0/class": "0x030000"}


def write(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def read(root, files, release="6.8.0-10"):
    return kernel.read_kernel_driver(write(root, GPU | files), release, Deadline.after(5))


@pytest.mark.parametrize(
    ("path", "beside", "origin", "package"),
    [
        ("kernel/nvidia-580srv-open/nvidia.ko", "x", "ubuntu", "nvidia-580-server-open"),
        (
            "updates/dkms/nvidia-tesla-470.ko",
            "var/lib/dkms/nvidia-tesla-470/470.1/source",
            "dkms",
            "nvidia-tesla-470",
        ),
        ("extra/nvidia.ko.xz", "var/lib/dkms/nvidia/580.1/source", "dkms", "nvidia"),
        (
            "extra/nvidia-580xx/nvidia.ko.xz",
            "usr/src/akmods/nvidia-580xx-kmod.latest",
            "akmods",
            "nvidia-580xx",
        ),
        ("extramodules/nvidia.ko.zst", "x", "arch", ""),
        ("kernel/drivers/video/nvidia.ko", "var/lib/dkms/nvidia/535.1/left-over", "installer", ""),
        ("weak-updates/nvidia.ko", "var/lib/dkms/nvidia-fs/2.1/source", "", ""),
    ],
)
def test_the_files_tell_where_the_module_came_from(tmp_path, path, beside, origin, package):
    found = read(
        tmp_path, {"lib/modules/6.8.0-9/modules.dep": f"a/nvidia-uvm.ko: {path}\n{path}:", beside: ""}
    )
    assert (found.built_for, found.module.origin, found.module.package) == (("6.8.0-9",), origin, package)
    assert found.module.kernel_is_removed


@pytest.mark.parametrize(("running", "installed"), [("6.8.0-10", "595.45.04"), ("6.8.0-11", None)])
def test_the_running_kernels_module_is_described_or_else_the_newest(
    tmp_path, monkeypatch, running, installed
):
    answers = {"version": "595.45.04\n", "license": "Dual MIT/GPL\n"}
    monkeypatch.setattr(kernel, "_modinfo", lambda field, file, _: answers[field])
    files = {
        "lib/modules/6.8.0-9/modules.dep": "kernel/nvidia-550/nvidia.ko:",
        "lib/modules/6.8.0-10/modules.dep": "kernel/nvidia-595-open/nvidia.ko:",
        "lib/modules/6.8.0-11/modules.dep": "",
    }
    found = read(tmp_path, files, running)
    assert (found.installed_version, found.module.version) == (installed, "595.45.04")
    assert (found.module.kind, found.module.package) == ("open", "nvidia-595-open")
    assert not found.module.kernel_is_removed


@pytest.mark.parametrize(
    ("words", "kind"), [("Open Kernel Module for x86_64", "open"), ("x86_64 Kernel Module", "proprietary")]
)
def test_the_loaded_modules_banner_tells_its_kind(tmp_path, words, kind):
    banner = f"NVRM version: NVIDIA UNIX {words}  580.65.06"
    assert read(tmp_path, {"proc/driver/nvidia/version": banner}).module.loaded_kind == kind


def test_a_derivatives_base_is_read(tmp_path):
    release = 'ID=linuxmint\nID_LIKE="ubuntu debian"\nVERSION_CODENAME=wilma\nUBUNTU_CODENAME=noble\n'
    base = read_distro_base(write(tmp_path, {"etc/os-release": release}))
    assert base == DistroBase(ids=("ubuntu", "debian"), codename="noble")


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("apt/sources.list.d/a.list", "deb https://h/compute/cuda/repos/debian12/x86_64/ /", ("cuda",)),
        ("apt/sources.list.d/a.list", "# deb https://h/compute/cuda/repos/debian12/x86_64/ /", ()),
        ("apt/sources.list.d/a.list.save", "deb https://h/compute/cuda/repos/debian12/x86_64/ /", ()),
        ("apt/sources.list.d/a.sources", "URIs: https://h/compute/cuda/repos/x\nEnabled: no", ()),
        (
            "yum.repos.d/a.repo",
            "[a]\nbaseurl=/libnvidia-container/stable/rpm\n[b]\nenabled=0",
            ("container-toolkit",),
        ),
    ],
)
def test_only_enabled_repositories_count(tmp_path, name, text, expected):
    assert read_distro_base(write(tmp_path, {f"etc/{name}": text})).repositories == expected
