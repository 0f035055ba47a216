"""The kernel's side: read from a tree of files like /proc and /sys, and judged from facts."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.core.fact import Reading
from gpudoctor.core.settings import Settings
from gpudoctor.core.units import GIB, MIB
from gpudoctor.engine import examination
from gpudoctor.facts.driver import (
    ContainerHost,
    CudaDevice,
    CudaProof,
    DriverCopy,
    DriverLibraries,
    Failure,
    KernelDriver,
    KernelLog,
    KernelModule,
    Limits,
    Lookup,
    Nvml,
    NvmlDevice,
    PciDevice,
    Xid,
)
from gpudoctor.facts.host import Environment, Host
from gpudoctor.fixes.scripts import script_files
from gpudoctor.probes.linux.kernel import parse_xids, read_kernel_driver
from gpudoctor.system.children import Deadline

VERSION = "580.65.06"
NODES = {"/dev/nvidia0": "ok", "/dev/nvidiactl": "ok", "/dev/nvidia-uvm": "ok"}
BOUND, UNBOUND = (PciDevice("0000:01:00.0", driver="nvidia"),), (PciDevice("0000:01:00.0"),)
REAL = DriverCopy(path="/usr/lib/x86_64-linux-gnu/libcuda.so.1", version=VERSION, via="ld.so.cache")
UBUNTU = Host(kernel="6.8.0-2", distro="ubuntu", package_manager="apt")
DKMS = KernelModule(origin="dkms")
DOCKER = Host(container="docker")
NOT_FOUND = CudaProof(failure=Failure("load", "load", detail="cannot open shared object file"))
NO_NVML = Nvml(failure=Failure("load", "load"))
HEALTHY = (
    UBUNTU,
    Environment(),
    KernelDriver(pci=BOUND, version=VERSION, nodes=NODES, suspends=0),
    DriverLibraries(cuda=Lookup(REAL), unversioned_cuda=Lookup(REAL)),
    CudaProof(
        version=(13, 0), devices=(CudaDevice(ordinal=0, uuid="GPU-1", memory=8 * GIB, free_memory=7 * GIB),)
    ),
    Nvml(driver_version=VERSION, devices=(NvmlDevice(index=0, uuid="GPU-1"),)),
    Limits(),
    KernelLog(),
)


def init_returns(code):
    return CudaProof(failure=Failure("error", "cuInit", code))


def judged(*changes):
    stored = {fact.key: Reading("ok", fact) for fact in (*HEALTHY, *changes)}
    report, _ = examination.examine(Settings(select=("driver", "devices", "health", "memory")), stored)
    assert not [each for each in report.checks if each.status == "error" and each.topic != "gate"]
    return report.findings


def kernel(**fields):
    return KernelDriver(**{"pci": BOUND, "version": VERSION, "nodes": NODES, **fields})


NO_DRIVER = (DriverLibraries(), NOT_FOUND, NO_NVML)


@pytest.mark.parametrize(
    ("facts", "expected"),
    [
        ((), None),
        ((KernelDriver(), *NO_DRIVER), "fail no-gpu"),
        ((KernelDriver(), DOCKER, *NO_DRIVER), "fail no-gpu"),
        ((KernelDriver(pci=UNBOUND), *NO_DRIVER), "fail driver-not-loaded"),
        ((KernelDriver(pci=UNBOUND), init_returns(100), NO_NVML), "fail driver-not-loaded"),
        ((kernel(nodes={}), DOCKER, *NO_DRIVER), "fail container-started-without-gpu"),
        ((DOCKER, DriverLibraries(), NOT_FOUND), "fail container-started-without-gpu"),
        ((DriverLibraries(), NOT_FOUND), "fail libcuda-missing"),
        ((NO_NVML,), "warn nvml-missing"),
        (
            (kernel(nodes={**NODES, "/dev/nvidiactl": "EPERM"}), init_returns(100), NO_NVML),
            "fail container-lost-device-cgroup",
        ),
        (
            (kernel(nodes=dict.fromkeys(NODES, "EACCES")), init_returns(100), NO_NVML),
            "fail device-nodes-forbidden",
        ),
        (
            (kernel(nodes={**NODES, "/dev/nvidia-uvm": "not a device"}), init_returns(999)),
            "fail device-nodes-missing",
        ),
        ((kernel(suspends=2), init_returns(999)), "fail driver-broken-after-suspend"),
        ((init_returns(999),), "fail cuda-init-failed"),
        ((kernel(version="570.26"), init_returns(999), NO_NVML), "fail driver-library-version-mismatch"),
        ((Limits(address_space=4 * GIB), init_returns(2)), "fail address-space-limit"),
        ((Limits(address_space=4096 * GIB),), None),
        ((Limits(shm_size=64 * MIB, shm_free=64 * MIB),), "warn dev-shm-too-small"),
        ((KernelLog((Xid("0000:01:00", 79),)),), "warn gpu-xid-logged"),
        ((KernelLog((Xid("0000:01:00", 13),)),), "note gpu-xid-logged"),
        ((KernelLog((Xid("0000:01:00", 79),)), init_returns(100)), "fail gpu-fell-off-bus"),
        ((ContainerHost(),), "warn container-toolkit-missing"),
        ((ContainerHost(hook=True),), None),
        ((ContainerHost(hook=True, systemd_cgroups=True),), "note container-lost-device-cgroup"),
        ((Host(wsl=True), KernelDriver(nodes={"/dev/dxg": "ok"})), None),
        ((Host(wsl=True), KernelDriver(nodes={"/dev/dxg": "ok"}), *NO_DRIVER), "fail no-gpu"),
        (
            (Host(wsl=True), KernelDriver(), DriverLibraries(cuda=Lookup(REAL))),
            "warn wsl-libcuda-so-not-found",
        ),
        ((Host(tegra=True), KernelDriver(), NO_NVML), None),
    ],
)
def test_one_fault_gives_one_root_cause(facts, expected):
    roots = [f"{each.status} {each.id}" for each in judged(*facts) if each.caused_by is None]
    assert roots == [expected] * bool(expected)


@pytest.mark.parametrize(
    ("host", "fields", "command"),
    [
        (UBUNTU, {}, "as_root ubuntu-drivers install"),
        (UBUNTU, {"built_for": ("6.8.0-1",)}, "# By hand: Update or reinstall the package"),
        (UBUNTU, {"built_for": ("6.8.0-1",), "module_details": DKMS}, "as_root dkms autoinstall -k 6.8.0-2"),
        (UBUNTU, {"module_details": DKMS}, "as_root apt-get install -y linux-headers-6.8.0-2"),
        (UBUNTU, {"built_for": ("6.8.0-2",)}, "as_root modprobe nvidia"),
        (UBUNTU, {"built_for": ("6.8.0-2",), "secure_boot": True}, "# By hand: Enrol"),
    ],
)
def test_the_fix_follows_why_the_module_is_not_loaded(host, fields, command):
    findings = judged(host, KernelDriver(pci=UNBOUND, **fields), *NO_DRIVER)
    assert command in script_files(findings)["fix.sh"]


@pytest.mark.parametrize(
    ("card", "version", "kind", "wanted"),
    [
        ("0x1b80", "595.45.04", None, "Pascal needs driver branch 580 at the latest"),
        ("0x1b80", VERSION, "open", "with the proprietary kernel module"),
        ("0x2901", VERSION, "proprietary", "with the open kernel module"),
        ("0x2b85", "550.163.01", "open", "Blackwell needs driver 570 or later"),
    ],
)
@pytest.mark.parametrize("built_for", ["6.8.0-1", "6.8.0-2"])
def test_a_module_that_cannot_drive_the_card_is_not_loaded_or_rebuilt(card, version, kind, wanted, built_for):
    module = KernelModule(origin="dkms", version=version, kind=kind)
    unloaded = KernelDriver(pci=(PciDevice("0", card),), built_for=(built_for,), module_details=module)
    (finding,) = judged(unloaded, *NO_DRIVER)
    script = script_files([finding])["fix.sh"]
    assert wanted in finding.evidence[-1].text
    assert "# By hand: Remove the installed driver" in script
    assert "modprobe" not in script and "dkms" not in script


def test_a_module_that_serves_one_of_the_cards_is_loaded():
    pci = (PciDevice("0", "0x128b"), PciDevice("1", "0x2684"), PciDevice("2", "0x1b80", driver="vfio-pci"))
    (finding,) = judged(KernelDriver(pci=pci, installed_version=VERSION), *NO_DRIVER)
    assert finding.fixes[0].commands[0].argv == ("modprobe", "nvidia")


@pytest.mark.parametrize("nodes", [NODES, {}])
@pytest.mark.parametrize(
    ("on_disk", "advice"), [("proprietary", "(open module)"), ("open", "Reboot, to load")]
)
def test_a_loaded_proprietary_module_on_blackwell_is_named(nodes, on_disk, advice):
    loaded = kernel(
        pci=(PciDevice("0", "0x2901", driver="nvidia"),),
        nodes=nodes,
        installed_version=VERSION,
        module_details=KernelModule(kind=on_disk, loaded_kind="proprietary"),
    )
    host = Host(distro="ubuntu", distro_version="24.04", package_manager="apt")
    (finding,) = judged(host, loaded, init_returns(100), Nvml())
    assert advice in finding.fixes[0].summary


@pytest.mark.parametrize(
    "facts",
    [
        NO_DRIVER,
        (init_returns(803),),
        (init_returns(804),),
        (CudaProof(failure=Failure("crash", "cuInit")),),
    ],
)
@pytest.mark.parametrize(("place", "word"), [({"tegra": True}, "JetPack"), ({"wsl": True}, "on Windows")])
def test_a_jetson_and_wsl_get_no_desktop_driver(facts, place, word):
    findings = judged(Host(distro="ubuntu", package_manager="apt", **place), *facts)
    fixes = [fix for finding in findings for fix in finding.fixes]
    assert word in fixes[-1].summary
    assert not any(fix.commands for fix in fixes)


def test_an_upgrade_without_a_reboot_asks_for_one():
    (finding,) = judged(kernel(version="570.26", installed_version=VERSION), init_returns(803), NO_NVML)
    assert finding.fixes[0].summary.startswith("Reboot, to load")


def test_a_compat_copy_in_the_cache_is_beaten_by_a_preload():
    compat = DriverCopy(path="/usr/local/cuda/compat/libcuda.so.1", kind="compat", via="ld.so.cache")
    (finding,) = judged(DriverLibraries(cuda=Lookup(compat, (REAL,))), init_returns(803))
    assert [(each.name, each.value) for each in finding.fixes[0].env] == [("LD_PRELOAD", REAL.path)]


def test_a_driver_folder_off_the_path_is_put_on_it():
    mounted = DriverCopy(path="/usr/local/nvidia/lib64/libcuda.so.1", version=VERSION)
    (finding,) = judged(DOCKER, DriverLibraries(cuda=Lookup(None, (mounted,))), NOT_FOUND, NO_NVML)
    assert (finding.id, finding.fixes[0].env[0].value) == ("libcuda-missing", "/usr/local/nvidia/lib64")


def test_reading_the_kernels_files(tmp_path):
    files = {
        "sys/bus/pci/devices/0000:01:00.0/vendor": "0x10de\n",
        "sys/bus/pci/devices/0000:01:00.0/class": "0x030200\n",
        "sys/bus/pci/devices/0000:01:00.1/vendor": "0x10de\n",
        "sys/bus/pci/devices/0000:01:00.1/class": "0x040300\n",
        "sys/bus/pci/devices/0000:02:00.0/vendor": "0x8086\n",
        "sys/bus/pci/devices/0000:02:00.0/class": "0x030000\n",
        "lib/modules/6.8.0-1/modules.dep": "updates/dkms/nvidia.ko.zst:\n",
        "lib/modules/6.8.0-2/modules.dep": "kernel/drivers/video/fbdev/nvidia/nvidiafb.ko:\n",
        "dev/nvidia0": "",
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    (tmp_path / "sys/bus/pci/devices/0000:01:00.0/driver").symlink_to("../../drivers/nouveau")
    found = read_kernel_driver(tmp_path, "6.8.0-2", Deadline.after(5))
    assert found.pci == (PciDevice("0000:01:00.0", driver="nouveau"),)
    assert (found.version, found.built_for, found.gpu_nodes) == (None, ("6.8.0-1",), [])

    (tmp_path / "proc/driver/nvidia").mkdir(parents=True)
    banner = (
        "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.178.04  Release Build\nGCC 12.3.0\n"
    )
    (tmp_path / "proc/driver/nvidia/version").write_text(banner)
    assert read_kernel_driver(tmp_path, "6.8.0-2", Deadline.after(5)).version == "580.178.04"


@given(st.lists(st.tuples(st.integers(1, 200), st.integers(0, 10**9), st.text())))
@pytest.mark.slow
def test_xids_are_counted_among_any_noise(events):
    records = []
    for code, microseconds, noise in events:
        records += [
            f"4,1,{microseconds},-;NVRM: Xid (PCI:0000:3B:00): {code}, pid=1, {noise}\n",
            f"6,2,3,-; {noise}",
        ]
    xids = parse_xids(records, uptime=2000)
    assert sum(xid.count for xid in xids) == len(events)
    assert {(xid.address, xid.code) for xid in xids} == {("0000:3b:00", code) for code, *_ in events}
