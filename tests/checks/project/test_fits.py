"""`--fits`, from the driver's report of a card's memory to the patched files."""

import pytest

from support.cli import gpudoctor
from support.driver import fake_driver
from support.edits import write

SCRIPT = 'gpus = "{}"\ngpulist = gpus.split(",")\nbatch_size = {}\naccum_batch_size = 32\n'
NET = 'layer {{\n  type: "Data"\n  include {{ phase: TRAIN }}\n  data_param {{ batch_size: {} }}\n}}\n'
SOLVER = 'net: "train.prototxt"\nsolver_mode: GPU\niter_size: {}\n'


def files(gpus, total, batch, steps):
    return {
        "ssd.py": "import caffe\n" + SCRIPT.format(gpus, total),
        "train.prototxt": NET.format(batch),
        "solver.prototxt": SOLVER.format(steps),
    }


@pytest.mark.parametrize(
    ("memory", "total", "batch", "steps"),
    [(4040, 8, 8, 4), (8110, 16, 16, 2), (12200, 16, 16, 2), (24500, 32, 32, 1)],
)
@pytest.mark.slow
def test_batches_are_scaled_to_the_card(tmp_path, memory, total, batch, steps):
    write(tmp_path, files("0,1,2,3", 32, 32, 1))
    flags = (
        "--fits",
        "16@8GiB",
        "--select",
        "batch-too-large,device-index-out-of-range",
        "--apply",
        "--unsafe",
    )
    expected = files("0", total, batch, steps)
    for _ in range(2):
        gpudoctor("fix", tmp_path, *flags, env=fake_driver(GPUS=1, MEMORY_MIB=memory))
        assert {name: (tmp_path / name).read_text() for name in expected} == expected
