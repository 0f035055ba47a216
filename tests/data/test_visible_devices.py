"""Our reading of CUDA_VISIBLE_DEVICES, against answers recorded from driver 580 and against a real GPU."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.data.visible_devices import select
from support.cli import environment, gpudoctor
from support.tools import need_gpu

UUID = "GPU-a0112233-4455-6677-8899-aabbccddeeff"
ONE_DEVICE = ["0", "0,", " 0", "00", "+0", "-0", "0.0", "0abc", "0;1", "0,1", "0 ,1", "0,-1,1", "0,1,0"]
ONE_DEVICE += ["4294967296", "{uuid}", "{upper}", "{uuid:.8}", "{uuid},0", "0,{uuid}", "0,GPU-zz,0"]
ONE_DEVICE += ["MIG-{bare}", "MIG-{bare:.4}"]
NONE = ["", " ", ",0", "-1", "1", "1,0", "1,1", "all", "none", '"0"', "[0]", "GPU", "GPU-", "MIG-z", "{bare}"]
REPEATED = ["0,0", "0,00", "0,0x", "{uuid},{uuid}"]


def spelt(value, uuid):
    return value.format(uuid=uuid, upper=uuid.upper(), bare=uuid[4:])


def predicted_code(value, uuids):
    chosen = select(value, uuids)
    return 101 if chosen.repeated else 0 if chosen.positions else 100


@pytest.mark.parametrize(("values", "code"), [(ONE_DEVICE, 0), (NONE, 100), (REPEATED, 101)])
def test_recorded_answers(values, code):
    assert {value: predicted_code(spelt(value, UUID), [UUID]) for value in values} == dict.fromkeys(
        values, code
    )


def test_the_real_driver_agrees():
    need_gpu()
    listing = subprocess.run(["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"], capture_output=True)
    uuids = listing.stdout.decode().split()
    init = "import ctypes; print(ctypes.CDLL('libcuda.so.1').cuInit(0))"
    values = [spelt(value, uuids[0]) for value in ONE_DEVICE + NONE + REPEATED]
    answers = {
        value: int(
            subprocess.check_output(
                [sys.executable, "-Sc", init], env=environment({"CUDA_VISIBLE_DEVICES": value})
            )
        )
        for value in values
    }
    assert answers == {value: predicted_code(value, uuids) for value in values}


def test_the_real_gpu_passes_the_proof():
    need_gpu()
    result = gpudoctor("check", "--select", "driver,devices")
    assert result.code == 0
    assert "a test kernel ran" in result.out


@given(
    st.permutations(range(8)), st.integers(0, 8), st.sampled_from(["-1", "8", "x", "", "GPU-0"]), st.text()
)
def test_the_list_ends_at_the_first_bad_entry(order, length, bad, rest):
    value = ",".join([*map(str, order[:length]), bad, rest])
    assert select(value, [f"GPU-f{index}" for index in range(8)]).positions == tuple(order[:length])


@given(st.text())
def test_any_text_selects_distinct_gpus_that_exist(value):
    positions = select(value, ["GPU-a", "GPU-b"]).positions
    assert len(set(positions)) == len(positions)
    assert set(positions) <= {0, 1}
