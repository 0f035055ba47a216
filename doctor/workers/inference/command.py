"""Runs the user's command once, for its peak GPU memory. Its output is this worker's."""

from __future__ import annotations

import contextlib
import ctypes
import glob
import os
import signal
import subprocess
import time

from .memory import Meter, NoMeter
from .trial import Emit, Record

_PR_SET_CHILD_SUBREAPER = 36
_POLL_SECONDS = 0.05
# A program that is over the limit runs on briefly, since its full peak guides the next trial.
_OVER_LIMIT_SECONDS = 3.0
_STOP_SECONDS = 10.0
_MAX_SAMPLE_AGE_SECONDS = 0.1
_LONGEST_PAUSE_SECONDS = 10.0


def _descendants() -> set[int]:
    """Our living descendants, those in sessions of their own too, as torchrun starts them."""
    children: dict[int, list[int]] = {}
    for path in glob.glob("/proc/[0-9]*/stat"):
        with contextlib.suppress(OSError, IndexError), open(path, "rb") as file:
            parent = int(file.read().rpartition(b")")[2].split()[1])
            children.setdefault(parent, []).append(int(path.split("/")[2]))
    found = list(children.get(os.getpid(), ()))
    for pid in found:
        found += children.get(pid, ())
    return set(found)


def _send(number: int, pids: set[int]) -> None:
    for pid in pids:
        with contextlib.suppress(OSError):
            os.kill(pid, number)


def _wait_for_meter(meter: Meter, pids: set[int]) -> None:
    """Pauses the program while NVML does not answer.

    While other processes start on the GPU, a query can take longer than a short program lives.
    """
    started = time.monotonic()
    if started - meter.sampled_at < _MAX_SAMPLE_AGE_SECONDS:
        return
    _send(signal.SIGSTOP, pids)
    while meter.sampled_at < started and time.monotonic() < started + _LONGEST_PAUSE_SECONDS:
        time.sleep(_POLL_SECONDS / 10)
    _send(signal.SIGCONT, pids)


def _stop_all() -> None:
    """Kills what is left of the program, and waits until its GPU memory is free again."""
    end = time.monotonic() + _STOP_SECONDS
    with contextlib.suppress(ChildProcessError):
        while time.monotonic() < end:
            _send(signal.SIGKILL, _descendants())
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            time.sleep(_POLL_SECONDS)


def main(request: Record, emit: Emit) -> None:
    emit({"pid": os.getpid()})
    try:
        meter = Meter(request["device"])
    except NoMeter as error:
        emit({"failure": {"kind": "no-gpu", "message": str(error)}})
        return
    if request["hold"]:
        meter.hold_all_but(request["limit"], for_this_process=False)
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)
    try:
        program = subprocess.Popen(request["argv"], stdin=subprocess.DEVNULL)
    except OSError as error:
        message = f"cannot run {request['argv'][0]}: {error.strerror}"
        emit({"failure": {"kind": "usage", "message": message}})
        return
    pids = {program.pid}
    meter.watch(lambda: pids)
    end = time.monotonic() + request["seconds"]
    while program.poll() is None and time.monotonic() < end:
        if (now := _descendants()) != pids:
            pids = now
            emit({"pids": sorted(pids)})
        if meter.peak > request["limit"]:
            end = min(end, time.monotonic() + _OVER_LIMIT_SECONDS)
        time.sleep(_POLL_SECONDS)
        _wait_for_meter(meter, pids)
    status = program.poll()
    _stop_all()
    emit({"result": {"peak": meter.peak, "status": status}, "pids": []})
