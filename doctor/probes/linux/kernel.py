"""The kernel's side of the driver: the bus, the module, the device nodes and the log."""

import errno
import os
import re
import shutil
import stat
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.core.declare import probe
from gpudoctor.core.errors import Unavailable
from gpudoctor.facts.driver import KernelDriver, KernelLog, KernelModule, PciDevice, Xid
from gpudoctor.probes.linux.kernel_module import module_files, origin_of
from gpudoctor.system.children import Deadline, run_command
from gpudoctor.system.text_files import fields, names, read

_NVIDIA = "0x10de"
_DISPLAY_CLASS, _BRIDGE_CLASS = "0x03", "0x0680"
_MEMORY_DEVICES_MAJOR = 1  # /dev/null and its kin, which sandboxes mount over what they hide.
_SECURE_BOOT = "sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
_KIND_BY_LICENCE = {"Dual MIT/GPL": "open", "NVIDIA": "proprietary"}
_DRIVER_VERSION = r"\b\d{3,4}\.\d+(?:\.\d+)?\b"


def _pci(root: Path) -> Iterator[PciDevice]:
    bus = root / "sys/bus/pci/devices"
    for address in names(bus):
        device = bus / address
        if read(device / "vendor") != _NVIDIA:
            continue
        kind = read(device / "class")
        if kind.startswith((_DISPLAY_CLASS, _BRIDGE_CLASS)):
            driver = Path(os.readlink(device / "driver")).name if os.path.islink(device / "driver") else None
            is_gpu = kind.startswith(_DISPLAY_CLASS)
            yield PciDevice(address, read(device / "device"), "gpu" if is_gpu else "nvswitch", driver)


def _loaded_version(root: Path) -> str | None:
    text = read(root / "proc/driver/nvidia/version").partition("\n")[0] or read(
        root / "sys/module/nvidia/version"
    )
    return match[0] if (match := re.search(_DRIVER_VERSION, text)) else None


def _node_state(path: Path) -> str:
    try:
        status = path.stat()
        if not stat.S_ISCHR(status.st_mode) or os.major(status.st_rdev) == _MEMORY_DEVICES_MAJOR:
            return "not a device"
        if path.name == "nvidiactl":
            # Only opening shows a cgroup's refusal. Opening a GPU's own node would wake the card.
            os.close(os.open(path, os.O_RDWR | os.O_NONBLOCK))
        return "ok" if os.access(path, os.R_OK | os.W_OK) else "EACCES"
    except OSError as error:
        return errno.errorcode.get(error.errno or 0, "unreadable")


def _nodes(root: Path) -> dict[str, str]:
    wanted = [name for name in names(root / "dev") if re.fullmatch(r"nvidia(\d+|ctl|-uvm)|dxg", name)]
    return {f"/dev/{name}": _node_state(root / "dev" / name) for name in wanted}


def _loaded_kind(root: Path) -> str | None:
    banner = read(root / "proc/driver/nvidia/version").partition("\n")[0]
    if "Open Kernel Module" in banner:
        return "open"
    return "proprietary" if "Kernel Module" in banner else None


def _modinfo(field: str, file: Path, deadline: Deadline) -> str:
    modinfo = shutil.which("modinfo", path=f"/usr/sbin:/sbin:{os.defpath}")
    return run_command([modinfo, "-F", field, str(file)], deadline.within(0.5)).output if modinfo else ""


def _version_on_disk(file: Path, deadline: Deadline) -> str | None:
    output = _modinfo("version", file, deadline)
    return match[0] if (match := re.search(f"(?m)^{_DRIVER_VERSION}$", output)) else None


def _module(root: Path, release: str, file: Path | None, deadline: Deadline) -> KernelModule:
    module, kernels = origin_of(root, file), names(root / "lib/modules")
    if file:
        licence = _modinfo("license", file, deadline).strip()
        version = _version_on_disk(file, deadline) or module.version
        module = replace(module, version=version, kind=_KIND_BY_LICENCE.get(licence))
    return replace(
        module,
        loaded_kind=_loaded_kind(root),
        kernel_package=read(root / "lib/modules" / release / "pkgbase"),
        kernel_is_removed=bool(kernels) and release not in kernels,
    )


def _secure_boot(root: Path) -> bool:
    return read(root / _SECURE_BOOT).endswith("\x01")


def read_kernel_driver(root: Path, release: str, deadline: Deadline) -> KernelDriver:
    """`release` is the running kernel's."""
    version, pci = _loaded_version(root), tuple(_pci(root))
    # Each kernel's list of modules is long, so the others' are read only to tell why none is loaded.
    files = module_files(root, only=release if version else None) if pci else {}
    file = files.get(release) or next(reversed(files.values()), None)
    module = _module(root, release, file, deadline) if pci else KernelModule()
    gpus = root / "proc/driver/nvidia/gpus"
    uuids = (fields(gpus / address / "information").get("GPU UUID", "") for address in names(gpus))
    suspends = read(root / "sys/power/suspend_stats/success")
    return KernelDriver(
        pci=pci,
        version=version,
        installed_version=module.version if release in files else None,
        built_for=() if version else tuple(files),
        uuids=tuple(uuids),
        nodes=_nodes(root),
        secure_boot=_secure_boot(root),
        suspends=int(suspends) if suspends.isdigit() else None,
        module_details=module,
    )


@probe("/sys/bus/pci, /proc/driver/nvidia, /dev, /lib/modules and modinfo")
def kernel_driver(deadline: Deadline) -> KernelDriver:
    return read_kernel_driver(Path("/"), os.uname().release, deadline)


def parse_xids(records: Iterable[str], uptime: float) -> tuple[Xid, ...]:
    """The Xid errors in /dev/kmsg's records, which read `level,number,microseconds,flags;text`."""
    counts: Counter[tuple[str, int]] = Counter()
    latest = {}
    for record in records:
        match = re.match(
            r"\d+,\d+,(\d{1,20}),[^;]*;NVRM: Xid \((?:PCI:)?([\w:.]+)[^)]*\): (\d{1,9})\b", record
        )
        if match:
            key = (match[2].lower(), int(match[3]))
            counts[key] += 1
            latest[key] = max(0, round(uptime - int(match[1]) / 1e6))
    return tuple(Xid(*key, count, latest[key]) for key, count in counts.items())


def _driver_records(descriptor: int) -> Iterator[str]:
    while True:
        try:
            record = os.read(descriptor, 8192)
        except BrokenPipeError:  # The ring moved on; the next read gives its oldest record.
            continue
        except BlockingIOError:
            return
        if not record:
            return
        if b"NVRM" in record:
            yield record.decode(errors="replace")


@probe("/dev/kmsg")
def kernel_log() -> KernelLog:
    try:
        with open(os.open("/dev/kmsg", os.O_RDONLY | os.O_NONBLOCK), "rb", buffering=0) as log:
            return KernelLog(parse_xids(_driver_records(log.fileno()), time.monotonic()))
    except OSError as error:
        raise Unavailable(f"the kernel log cannot be read: {error.strerror}") from None
