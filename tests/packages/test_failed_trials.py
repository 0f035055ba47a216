"""What a trial printed, and the search for the variable that stops it."""

import os
import random

import pytest

from gpudoctor.core.findings import EnvChange
from gpudoctor.packages import culprits
from gpudoctor.packages.complaints import complaint
from gpudoctor.packages.culprits import Reached

FAILURE = Reached(2, "no back end at 0x7f01")


@pytest.mark.parametrize(
    ("line", "complains"),
    [
        ("[KeOps] Warning : CUDA libraries not found or could not be loaded; Switching to CPU only.", True),
        ("UserWarning: GPU not available", True),
        ("Arch=[<Arch.cuda: 3>] is not supported, falling back to CPU", True),
        ("WARNING[XFORMERS]: xFormers can't load C++/CUDA extensions.", True),
        ("UserWarning: Disabling GPU support because of 'libcublas.so.12'", True),
        ("GPU available: True (cuda), used: True", False),
        ("Failed to load image Python extension", False),
        ("This TensorFlow binary is optimized to use available CPU instructions", False),
        ("  warnings.warn('CUDA not available' if x else 'slow')", False),
    ],
)
def test_a_complaint_is_told_from_chatter(line, complains):
    assert complaint(f"hello\r\n{line}\r\nbye") == (line if complains else "")


def test_a_package_without_kernels_may_lack_an_extension():
    assert not complaint("CUDA extension not available", has_kernels=False)


@pytest.mark.parametrize("seed", range(20))
def test_the_culprit_is_found_among_many(seed):
    changes = [EnvChange("unset", f"V{number}") for number in range(256)]
    culprit = random.Random(seed).choice(changes) if seed else changes[-1]
    assert culprits.cure(
        FAILURE,
        changes,
        lambda gone: Reached(3, "later") if culprit in gone else Reached(2, "no back end at 0x7fab"),
    ) == (culprit,)


def test_a_failure_that_no_variable_touches_costs_one_try():
    tries = []
    changes = culprits.suspects({"A": "1", "B": "2"})
    assert culprits.cure(FAILURE, changes, lambda gone: tries.append(gone) or FAILURE) == ()
    assert len(tries) == 1


def test_a_failure_that_goes_by_itself_blames_nothing():
    assert culprits.cure(FAILURE, culprits.suspects({"A": "1"}), lambda _: Reached(3, "")) == ()


def test_the_choice_of_gpus_and_the_driver_stay(tmp_path):
    (tmp_path / "libcuda.so.1").touch()
    variables = {"CUDA_VISIBLE_DEVICES": "1", "https_proxy": "x", "HF_HUB_OFFLINE": "1", "A": "1"}
    variables["LD_LIBRARY_PATH"] = os.pathsep.join(("/old", str(tmp_path)))
    changed = culprits.changed(variables, culprits.suspects(variables))
    assert changed == {"A": None, "LD_LIBRARY_PATH": str(tmp_path)}
