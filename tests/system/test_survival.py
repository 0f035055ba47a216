"""The doctor outlives the patient, and leaves no child behind."""

import os
import signal
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from support.cli import environment
from support.driver import check_machine, fake_driver, fake_driver_folder


@pytest.fixture
def mark():
    """A variable by which a test knows its own processes."""
    return {"SURVIVAL_MARK": uuid.uuid4().hex}


def marked(mark):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if mark["SURVIVAL_MARK"].encode() in (process / "environ").read_bytes():
                found.append(int(process.name))
    return found


def eventually(condition):
    for _ in range(3000):
        if condition():
            return True
        time.sleep(0.01)
    return False


@pytest.mark.parametrize(
    ("function", "how", "id", "library"),
    [
        ("cuInit", "hang", "driver-timeout", "libcuda.so.1"),
        ("cuCtxSynchronize", "fork", "driver-timeout", "libcuda.so.1"),
        ("nvmlInitWithFlags", "hang", "driver-timeout", "libnvidia-ml.so.1"),
        ("cuInit", "segfault", "driver-crashed", "libcuda.so.1"),
        ("cuLaunchKernel", "exit", "driver-crashed", "libcuda.so.1"),
        ("nvmlInitWithFlags", "segfault", "driver-crashed", "libnvidia-ml.so.1"),
    ],
)
@pytest.mark.slow
def test_a_hang_or_a_crash_is_a_finding(mark, function, how, id, library):
    timeout = "5" if id == "driver-timeout" else "60"
    result = check_machine({**fake_driver(**{function: how}), **mark}, "--timeout", timeout)
    assert (result.code, result.ids()) == (1, [id])
    assert str(fake_driver_folder() / library) in result.finding(id)["summary"]
    assert eventually(lambda: not marked(mark))


def test_rubbish_on_stdout_changes_nothing():
    result = check_machine(fake_driver(cuInit="babble", nvmlInitWithFlags="babble"))
    assert (result.code, result.ids(), result.err) == (0, [], "")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_children_die_with_us(mark, number):
    command = [sys.executable, "-m", "gpudoctor", "check", "--select", "driver", "--timeout", "100"]
    env = environment({**fake_driver(cuInit="hang"), **mark})

    def hangs_in_the_driver():
        with suppress(OSError):
            return any("libcuda" in Path(f"/proc/{pid}/maps").read_text() for pid in marked(mark))

    def default_interrupt():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, preexec_fn=default_interrupt) as doctor:
        assert eventually(hangs_in_the_driver)
        os.kill(doctor.pid, number)
        assert b"Traceback" not in doctor.stderr.read()
    assert eventually(lambda: not marked(mark))


@pytest.mark.parametrize("fault", [{"nvmlInitWithFlags": "segfault"}, {"nvmlInitWithFlags": 999}])
def test_fixing_nvml_never_takes_away_the_only_libcuda(fault):
    (finding,) = check_machine(fake_driver(**fault)).json["findings"]
    assert "remove" not in [change["action"] for fix in finding["fixes"] for change in fix["env"]]


def test_nvml_that_answers_with_rubbish_is_a_finding():
    result = check_machine(fake_driver(DRIVER=os.fsdecode(b"\xff")))
    assert (result.code, result.ids()) == (3, ["nvml-missing"])  # health is selected, and needs NVML.
