"""On a real GPU, programs give the right results after the rewrites that could change them."""

import importlib.util
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from support.fixing import fix
from support.tools import missing, need_gpu, program

PROGRAMS = Path(__file__).with_name("programs")


def assert_runs_once_ported(folder, name, *flags):
    need_gpu()
    for each in (name, "check.h"):
        shutil.copy(PROGRAMS / each, folder)
    ids = "cuda-api-removed,torch-thc-headers-removed"
    flags_of_fix = ("--apply", "--unsafe", "--select", ids, "--python", sys.executable, "--format", "json")
    assert not fix(folder, *flags_of_fix).json["remaining"]
    subprocess.run([program("nvcc"), "-w", "-arch=native", name, "-o", "run", *flags], cwd=folder, check=True)
    done = subprocess.run([folder / "run"], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout.endswith("results agree\n")) == (0, True), done.stdout + done.stderr


@pytest.mark.parametrize("name", ["textures.cu", "warps.cu", "runtime.cu"])
def test_cuda(tmp_path, name):
    assert_runs_once_ported(tmp_path, name)


def test_blas(tmp_path):
    need_gpu()
    spec = importlib.util.find_spec("torch") or missing("torch", "GPUDOCTOR_REQUIRE_GPU")
    torch = Path(spec.origin).parent
    linker = f"-rpath={torch}/lib,--no-as-needed,-ltorch_cuda,--allow-shlib-undefined"
    libraries = ["-ltorch_cpu", "-lc10", "-lc10_cuda", "-lcublas"]
    flags = ["-std=c++20", f"-I{torch}/include", f"-L{torch}/lib", "-Xlinker", linker, *libraries]
    assert_runs_once_ported(tmp_path, "blas.cpp", *flags)
