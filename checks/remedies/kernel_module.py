"""Fixes for an installed kernel module that does not suit the cards, or was not built for this kernel."""

from gpudoctor.checks.remedies.driver_install import (
    ENROL_KEY,
    INSTALL_HEADERS,
    card_needs,
    install_driver,
    managed_elsewhere,
)
from gpudoctor.checks.remedies.system_packages import as_root, kernel_headers, system_install
from gpudoctor.core.findings import Command, Fix
from gpudoctor.core.units import parse_version
from gpudoctor.data import gpu_generations
from gpudoctor.facts.driver import DriverState, KernelDriver

_NOUVEAU = {"nouveau", "nova_core", "NovaCore"}


def nouveau_holds_a_gpu(kernel: KernelDriver) -> bool:
    return any(device.driver in _NOUVEAU for device in kernel.pci)


def _why_unsuited(kernel: KernelDriver, version: str | None, kind: str | None) -> str | None:
    """Only for a module that serves no card: one that serves some is not why CUDA fails."""
    cards, branch = card_needs(kernel), next(iter(parse_version(version or "")), None)
    if not cards or not all(card.refuses(branch, kind) for card in cards):
        return None
    return f"it is {', '.join(filter(None, (version, kind)))}, and {cards[0].name} needs {cards[0]}"


def unsuited_module(state: DriverState) -> tuple[str, Fix] | None:
    """Why the loaded module, or else the installed one, cannot drive the cards; and the fix."""
    kernel, module = state.kernel, state.kernel.module
    if state.host.tegra:
        return None
    installed = _why_unsuited(kernel, kernel.installed_version or module.version, module.kind)
    why = _why_unsuited(kernel, kernel.version, module.loaded_kind) if kernel.version else installed
    if why is None:
        return None
    differs = kernel.installed_version != kernel.version or module.kind not in (None, module.loaded_kind)
    if kernel.installed_version and differs and not installed:
        return why, Fix("Reboot, to load the module that is now installed")
    return why, install_driver(state, replacing=True)


def _build(state: DriverState) -> tuple[Command, ...]:
    host, module = state.host, state.kernel.module
    headers = kernel_headers(host, module.kernel_package)
    install = system_install(host, apt=headers, dnf=headers, pacman=headers) if headers else ()
    if module.origin == "akmods":
        return (*install, Command(("akmods", "--force", "--kernels", host.kernel), root=True))
    return (*install, Command(("dkms", "autoinstall", "-k", host.kernel), root=True))


def _update_arch_package(state: DriverState) -> Fix:
    needs = gpu_generations.of_all(card_needs(state.kernel))
    if state.kernel.module.kernel_package != "linux" or needs is None or needs.last:
        return install_driver(state, replacing=True)
    upgrade = as_root("pacman -Syu --needed --noconfirm nvidia-open nvidia-utils")
    return Fix(
        "Upgrade the system, so that kernel and module match, and reboot", "unsafe", commands=(upgrade,)
    )


def module_for_this_kernel(state: DriverState) -> Fix:
    """Gets the module for the running kernel in the way that the installed one came."""
    host, kernel, module = state.host, state.kernel, state.kernel.module
    if elsewhere := managed_elsewhere(host):
        return elsewhere
    if module.kernel_is_removed:
        return Fix("Reboot: an update has removed the running kernel's modules")
    if module.origin == "arch":
        return _update_arch_package(state)
    if module.origin == "installer":
        return Fix("Run NVIDIA's .run installer again; with --dkms, later kernels get the module too")
    # Only a reboot takes the card from nouveau.
    load = () if nouveau_holds_a_gpu(kernel) else (as_root("modprobe nvidia"),)
    then = "load it" if load else "reboot"
    if module.origin == "ubuntu":
        install = system_install(host, apt=f"linux-modules-{module.package}-{host.kernel}")
        summary = f"Install the pre-built module for this kernel, and {then}; if there is none, run: "
        return Fix(summary + "ubuntu-drivers install", "unsafe", commands=(*install, *load))
    if module.origin in ("dkms", "akmods"):
        summary = (
            f"Build the module for this kernel, and {then}; an old driver may not build for a new kernel"
        )
        summary += "" if kernel_headers(host, module.kernel_package) else f"; {INSTALL_HEADERS}"
        summary += f"; {ENROL_KEY}" if kernel.secure_boot else ""
        return Fix(summary, "unsafe", commands=(*_build(state), *load))
    return Fix("Update or reinstall the package of the driver's module, or boot a kernel that has the module")
