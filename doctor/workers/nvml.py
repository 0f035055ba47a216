"""Asks NVML about every GPU. A question that a card or driver cannot answer is left out."""

from __future__ import annotations

import contextlib
import ctypes
import sys
from typing import Any, Callable

_GPU_IS_LOST = 15
_UNKNOWN = 999  # A lost GPU's handle gives this too (NVIDIA/dcgm-exporter#604).
_RECOVERY_ACTION_FIELD = 230
_MOST_GPUS = 1024


def _processes(nvml: Any, handle: Any) -> list[dict[str, Any]]:
    found = {}
    for kind in ("Compute", "Graphics"):
        with contextlib.suppress(Exception):
            for each in getattr(nvml, f"nvmlDeviceGet{kind}RunningProcesses")(handle):
                found[each.pid] = {"pid": each.pid, "memory": each.usedGpuMemory}
    return list(found.values())


def _mig_uuids(nvml: Any, handle: Any) -> list[str]:
    uuids = []
    for index in range(nvml.nvmlDeviceGetMaxMigDeviceCount(handle)):
        with contextlib.suppress(nvml.NVMLError):
            uuids.append(nvml.nvmlDeviceGetUUID(nvml.nvmlDeviceGetMigDeviceHandleByIndex(handle, index)))
    return uuids


def _recovery_action(nvml: Any, handle: Any) -> int | None:
    field = nvml.nvmlDeviceGetFieldValues(handle, [_RECOVERY_ACTION_FIELD])[0]
    return None if field.nvmlReturn else int(field.value.uiVal)


def _fabric_state(nvml: Any, handle: Any) -> int:
    info = nvml.c_nvmlGpuFabricInfo_t()
    nvml.nvmlDeviceGetGpuFabricInfo(handle, ctypes.byref(info))
    return int(info.state)


def _questions(nvml: Any, gpu: Any) -> dict[str, Callable[[], Any]]:
    """Each key names the fields that its answer fills, in order."""

    def memory() -> tuple[int, int]:
        info = nvml.nvmlDeviceGetMemoryInfo(gpu)
        return info.total, info.free

    def sm() -> int:
        major, minor = nvml.nvmlDeviceGetCudaComputeCapability(gpu)
        return int(major * 10 + minor)

    return {
        "name": lambda: nvml.nvmlDeviceGetName(gpu),
        "uuid": lambda: nvml.nvmlDeviceGetUUID(gpu),
        "address": lambda: nvml.nvmlDeviceGetPciInfo(gpu).busId,
        "sm": sm,
        "memory free_memory": memory,
        "processes": lambda: _processes(nvml, gpu),
        "compute_mode": lambda: nvml.nvmlDeviceGetComputeMode(gpu),
        "mig_enabled": lambda: bool(nvml.nvmlDeviceGetMigMode(gpu)[0]),
        "uncorrected_errors": lambda: nvml.nvmlDeviceGetTotalEccErrors(
            gpu, nvml.NVML_MEMORY_ERROR_TYPE_UNCORRECTED, nvml.NVML_VOLATILE_ECC
        ),
        "remap_pending remap_failed": lambda: [bool(n) for n in nvml.nvmlDeviceGetRemappedRows(gpu)[2:]],
        "retirement_pending": lambda: bool(nvml.nvmlDeviceGetRetiredPagesPendingStatus(gpu)),
        "recovery_action": lambda: _recovery_action(nvml, gpu),
        "throttle_reasons": lambda: nvml.nvmlDeviceGetCurrentClocksThrottleReasons(gpu),
        "temperature": lambda: nvml.nvmlDeviceGetTemperature(gpu, nvml.NVML_TEMPERATURE_GPU),
        "power_limit": lambda: nvml.nvmlDeviceGetEnforcedPowerLimit(gpu),
        "default_power_limit": lambda: nvml.nvmlDeviceGetPowerManagementDefaultLimit(gpu),
        "fabric_state": lambda: _fabric_state(nvml, gpu),
    }


def _device(nvml: Any, index: int) -> dict[str, Any]:
    found: dict[str, Any] = {"index": index}
    try:
        handle = nvml.nvmlDeviceGetHandleByIndex(index)
    except nvml.NVMLError as error:
        return {**found, "lost": error.value in (_GPU_IS_LOST, _UNKNOWN)}
    for names, ask in _questions(nvml, handle).items():
        try:
            answer = ask()
        except Exception as error:  # Bindings and drivers of different ages raise in many ways.
            found["lost"] = found.get("lost") or getattr(error, "value", None) == _GPU_IS_LOST
        else:
            found.update(zip(names.split(), answer if " " in names else [answer]))
    if found.get("mig_enabled"):
        with contextlib.suppress(nvml.NVMLError):
            found["mig_uuids"] = _mig_uuids(nvml, handle)
    return found


def main(request: dict[str, Any], emit: Callable[[dict[str, Any]], None]) -> None:
    emit({"step": "dlopen"})
    try:
        library = ctypes.CDLL(request["library"])
    except OSError as error:
        emit({"failure": {"kind": "load", "step": "load", "detail": str(error)}})
        return

    sys.path.append(request["bindings"])
    import pynvml as nvml

    nvml.nvmlLib = library
    step = "nvmlInit"
    try:
        emit({"step": step})
        nvml.nvmlInit()
        step = "nvmlDeviceGetCount"
        emit({"step": "NVML's queries", "driver_version": nvml.nvmlSystemGetDriverVersion()})
        for index in range(min(nvml.nvmlDeviceGetCount(), _MOST_GPUS)):
            emit({"device": _device(nvml, index)})
    except nvml.NVMLError as error:
        detail = nvml.NVMLError._errcode_to_string.get(error.value, "")
        emit({"failure": {"kind": "error", "step": step, "code": error.value, "detail": detail}})
    emit({"finished": True})
