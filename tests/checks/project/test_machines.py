"""A project against a driver, and against a snapshot of a machine."""

import pytest

from support.cli import gpudoctor
from support.driver import fake_driver
from support.edits import write
from support.toolchains import Machine


def test_base_images_against_the_driver(tmp_path):
    tags = {"Dockerfile.new": "13.0.1", "Dockerfile.minor": "12.8.0", "Dockerfile.old": "11.8.0"}
    write(tmp_path, {name: f"FROM nvidia/cuda:{tag}-runtime-ubuntu22.04\n" for name, tag in tags.items()})
    env = fake_driver(CUDA=12040, DRIVER="550.54.14")
    result = gpudoctor("check", tmp_path, "--select", "driver-too-old", "--format", "json", env=env)
    found = {
        each["location"]["path"]: each["status"] for each in result.json["findings"] if "location" in each
    }
    assert found == {"Dockerfile.new": "fail", "Dockerfile.minor": "note"}
    (failure,) = (each for each in result.json["findings"] if each["status"] == "fail")
    image, driver = (each["summary"] for each in failure["fixes"])
    assert "CUDA 12.4 or older" in image
    assert "580" in driver


def test_a_snapshot_is_judged_by_what_it_recorded_not_by_this_disk(tmp_path):
    machine = Machine(tmp_path)
    if machine.run("gcc -shared -x c /dev/null -o ../a -lnvidia-ml").returncode == 0:
        pytest.skip("this machine's linker finds -lnvidia-ml by itself")
    machine.use("cuda-12.4")
    snapshot, late = tmp_path / "machine.json", machine.folder / "cuda-9.0"
    assert gpudoctor("snapshot", "-o", snapshot, env=machine.env).code == 0
    late.mkdir()
    write(machine.project, {"Makefile": f"a:\n\tgcc a.c -I{late}/include -lnvidia-ml\n"})
    flags = ("--from", snapshot, "--select", "hardcoded-cuda-path,ld-missing-nvml", "--format", "json")
    assert sorted(gpudoctor("check", machine.project, *flags).ids()) == [
        "hardcoded-cuda-path",
        "ld-missing-nvml",
    ]
