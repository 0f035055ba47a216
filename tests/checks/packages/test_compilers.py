"""What packages compile with as they run, against the real gcc, linker and ptxas."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

from support.cli import environment, gpudoctor
from support.elves import library
from support.node import unshare
from support.tools import tool
from support.wheels import Venv, machine


def add_triton(venv, version="3.6.0"):
    """As torch's dependency."""
    venv.add_package("triton", version=version)
    venv.register("torch", "2.5.1", "torch", requires=["triton"])


def statuses(result):
    return [(each["status"], each["id"]) for each in result.json["findings"]]


@pytest.mark.slow
def test_triton_is_optional_until_something_needs_it(venv):
    add_triton(venv)
    env = {"CC": "/no/compiler"}
    assert venv.check().ids() == []
    assert statuses(venv.check(env=env)) == [("warn", "jit-needs-c-compiler")]
    assert venv.check("--require", "torch", env=env).code == 0
    assert venv.check("--require", "triton", env=env).code == 1
    venv.add_package("fused", "import triton", requires=["triton"])
    assert statuses(venv.check(env=env)) == [("fail", "jit-needs-c-compiler")]


def test_a_triton_that_torch_does_not_accept_is_tritons_finding(venv):
    venv.add_package("triton", version="3.6.0")
    venv.register("torch", "2.5.1", "torch", requires=["triton==3.1.0"])
    assert statuses(venv.check()) == [("warn", "package-version-conflict")]
    assert venv.check("--require", "triton").code == 1


def test_a_compiler_without_the_c_librarys_headers(venv, tmp_path):
    add_triton(venv)
    (tmp_path / "cc").write_text('#!/bin/sh\nexec gcc -nostdinc "$@"\n')
    (tmp_path / "cc").chmod(0o755)
    finding = venv.check(env={"CC": tmp_path / "cc"}).finding("jit-needs-c-compiler")
    assert "stdlib.h" in finding["evidence"][-1]["text"]


def test_a_python_without_its_headers(tmp_path):
    """A copy of our Python, less its include folder."""
    base, stdlib = tmp_path / "base", Path(sysconfig.get_path("stdlib"))
    (base / "bin").mkdir(parents=True)
    (base / "lib").mkdir()
    (base / "lib" / stdlib.name).symlink_to(stdlib)
    python = shutil.copy(os.path.realpath(sys.executable), base / "bin/python")
    subprocess.run([python, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    venv = Venv(tmp_path / "env")
    venv.add_package("triton", version="3.6.0")
    assert venv.check().ids("fail") == ["jit-needs-python-headers"]
    assert venv.check(env={"CPATH": sysconfig.get_path("include")}).ids() == []


@pytest.mark.parametrize(
    ("version", "toolkit", "sm", "cuda", "usable"),
    [
        ("3.4.0", "cuda-12.4", 90, 12040, True),
        ("3.4.0", "cuda-12.4", 120, 13000, False),
        ("3.4.0", "cuda-13", 90, 13000, False),
        ("3.6.0", "cuda-13", 90, 13000, True),
        ("3.6.0", "cuda-13", 90, 12040, False),
    ],
)
def test_ptxas_against_the_package_the_card_and_the_driver(empty, version, toolkit, sm, cuda, usable):
    empty.add_package("triton", version=version)
    env = {"TRITON_PTXAS_PATH": tool(toolkit) / "bin/ptxas", "FAKE_SM": sm, "FAKE_CUDA": cuda}
    assert empty.check(env=env).ids() == ([] if usable else ["jit-ptxas-unusable"])


def test_its_own_ptxas_that_lost_its_mode(empty):
    ptxas = empty.write("triton/backends/nvidia/bin/ptxas")
    shutil.copy(tool("cuda-12.4") / "bin/ptxas", ptxas)
    empty.add_package("triton", version="3.6.0")
    assert empty.check().ids() == []
    ptxas.chmod(0o644)
    assert empty.check().ids() == ["jit-ptxas-unusable"]


def test_a_cache_that_cannot_be_made(empty):
    empty.add_package("triton", version="3.6.0")
    for folder in ("/proc/triton", empty.python / "cache"):
        with pytest.raises(OSError):
            os.makedirs(folder)
        assert empty.check(env={"TRITON_CACHE_DIR": folder}).ids() == ["kernel-cache-unwritable"]


def run_check(venv, env, *args):
    return gpudoctor(
        "check", "--for", "run", "--format", "json", "--python", venv.python, *args, env=machine(env)
    )


def test_what_older_tritons_back_ends_import(empty):
    empty.write("triton/runtime/__init__.py")
    empty.write("triton/runtime/build.py", "import setuptools")
    empty.add_package("triton", version="3.1.0")
    found = empty.check("--require", "triton").finding("package-dependency-missing")
    assert found["summary"] == "triton 3.1.0 imports setuptools, which is not installed"


def test_older_triton_links_the_unversioned_libcuda(empty, tmp_path):
    empty.add_package("triton", version="3.4.0")
    env = {"TRITON_LIBCUDA_PATH": tmp_path, "LIBRARY_PATH": None}
    if "ld-missing-libcuda" not in run_check(empty, env).ids("fail"):
        pytest.skip("the linker has a libcuda.so of this machine's")
    (tmp_path / "libcuda.so").symlink_to(f"{machine()['LD_LIBRARY_PATH']}/libcuda.so.1")
    assert "ld-missing-libcuda" not in run_check(empty, env).ids()


def test_deepspeed_needs_torchs_nvcc(venv):
    venv.add_package("deepspeed", version="0.18.0")
    (venv.root / "bin/ninja").touch(0o755)
    select = ("--select", "cuda-home-not-set,torch-cuda-version-mismatch")
    assert run_check(venv, {"CUDA_HOME": tool("cuda-12.4")}, *select).ids() == []
    assert statuses(run_check(venv, {"CUDA_HOME": venv.root}, *select)) == [("fail", "cuda-home-not-set")]
    other = {"CUDA_HOME": tool("cuda-13")}
    assert statuses(run_check(venv, other, *select)) == [("warn", "torch-cuda-version-mismatch")]
    assert run_check(venv, other, "--select", "driver", "--require", "deepspeed").code == 1


@pytest.mark.parametrize(
    ("archs", "ids"), [("7.5;8.0", ["gpu-arch-not-in-build"]), ("8.0+PTX", []), ("Hopper", [])]
)
def test_torchs_list_of_architectures_must_reach_the_card(venv, archs, ids):
    assert venv.check(env={"TORCH_CUDA_ARCH_LIST": archs}).ids("warn") == ids


@pytest.mark.parametrize(
    ("source", "requires", "status"),
    [
        ("if sys.platform != 'darwin':\n    from . import kernels", ["triton"], "fail"),
        ("if sys.platform != 'darwin':\n    from . import kernels", [], "warn"),
        ("if TYPE_CHECKING:\n    from . import kernels", ["triton"], "warn"),
        ("def align():\n    from . import kernels", ["triton"], "warn"),
        ("from . import kernels", [], "fail"),
    ],
)
def test_a_required_package_needs_the_triton_that_its_import_brings(venv, source, requires, status):
    add_triton(venv)
    venv.write("fused/kernels.py", "import triton")
    venv.add_package("fused", source, requires=requires)
    result = venv.check("--require", "fused", env={"CC": "/no/compiler"})
    assert statuses(result) == [(status, "jit-needs-c-compiler")]


@pytest.mark.parametrize(("modules", "ids"), [(0, ["nvcc-not-on-path"]), (20, [])])
def test_a_package_of_kernels_that_runs_plain_nvcc(venv, tmp_path, modules, ids):
    """With many other modules, the kernels are taken to be one feature."""
    source = "import subprocess\nsubprocess.call(['nvcc', '--version'])\n"
    venv.write("rays/backend.py", source + "from torch.utils.cpp_extension import load\n")
    for name in ("march.cu", *(f"module{number}.py" for number in range(modules))):
        venv.write(f"rays/{name}")
    venv.add_package("rays", source, requires=["torch"])
    for name in ("c++", "sh"):
        (tmp_path / name).symlink_to(shutil.which(name))
    env = {"PATH": tmp_path, "CUDA_HOME": tool("cuda-12.4")}
    select = ("--select", "nvcc-not-on-path")
    assert not venv.runs("import rays", env)
    assert run_check(venv, env, *select).ids() == ids
    lacking = run_check(venv, env, "--select", "package-dependency-missing").json["findings"]
    assert ["runs ninja" in each["summary"] for each in lacking] == [True] * len(ids)
    cure = gpudoctor("env", "--shell", "sh", "--python", venv.python, *select, env=machine(env)).out
    assert venv.runs("import rays", env, after=cure) == bool(ids)
    env["PATH"] = f"{tmp_path}:{tool('cuda-12.4')}/bin"
    assert venv.runs("import rays", env) and run_check(venv, env, *select).ids() == []


@pytest.mark.parametrize(
    ("archs", "ids"),
    [("8.0 8.9", ["gpu-arch-not-in-build"]), ("8.0 9.0a", []), ("8.0;9.0", ["framework-variable-invalid"])],
)
def test_flashinfers_list_of_architectures_must_reach_the_card(venv, archs, ids):
    venv.add_package("flashinfer", version="0.5.3")
    env = {"FLASHINFER_CUDA_ARCH_LIST": archs, "CUDA_HOME": tool("cuda-12.4")}
    assert run_check(venv, env, "--select", "frameworks", "--require", "flashinfer").ids() == ids


def test_pycuda_runs_the_nvcc_on_the_path(empty, tmp_path):
    empty.add_package("pycuda")
    env, select = {"PATH": tmp_path, "CUDA_HOME": tool("cuda-12.4")}, ("--select", "nvcc-not-on-path")
    assert statuses(run_check(empty, env, *select)) == [("warn", "nvcc-not-on-path")]
    assert run_check(empty, env, *select, "--require", "pycuda").code == 1
    assert run_check(empty, env | {"CUDA_HOME": tmp_path}, *select).ids() == []


@pytest.mark.parametrize(
    ("name", "content", "found"),
    [
        ("add.json", '{"name": "add"}\n', []),
        ("add.json", '{"name": "a', [("warn", "kernel-cache-damaged")]),
        ("add.json", "\0" * 64, [("warn", "kernel-cache-damaged")]),
        ("add.cubin", "", [("warn", "kernel-cache-damaged")]),
        ("lock", "", []),
    ],
)
def test_an_entry_of_tritons_cache_that_was_cut_short(empty, tmp_path, name, content, found):
    empty.add_package("triton", version="3.6.0")
    (tmp_path / "cache" / "KEY").mkdir(parents=True)
    (tmp_path / "cache" / "KEY" / name).write_text(content)
    env = {"TRITON_CACHE_DIR": tmp_path / "cache"}
    assert statuses(empty.check(env=env)) == found
    shutil.rmtree(tmp_path / "cache")
    assert empty.check(env=env).ids() == []


@pytest.mark.parametrize(
    ("builder", "extension", "age", "fails"),
    [
        ("FileBaton", "fused_adam", 7200, True),
        ("FileBaton", "fused_adam", 60, False),
        ("FileBaton", "of_another", 7200, False),
        ("FileLock", "fused_adam", 7200, False),
    ],
)
def test_the_lock_of_a_build_that_was_stopped(venv, tmp_path, builder, extension, age, fails):
    venv.write("torch/utils/cpp_extension.py", f"from .locks import {builder}")
    venv.write("deepspeed/ops/fused_adam.py")
    venv.add_package("deepspeed")
    own = "py{}{}_cu124".format(*sys.version_info)
    lock = tmp_path / "cache" / "torch_extensions" / own / extension / "lock"
    lock.parent.mkdir(parents=True)
    lock.touch()
    os.utime(lock, (0, lock.stat().st_mtime - age))
    flags, env = ("--select", "kernel-cache-damaged"), {"XDG_CACHE_HOME": tmp_path / "cache"}
    assert venv.check(*flags, env=env).ids("fail") == ["kernel-cache-damaged"] * fails
    lock.unlink()
    assert venv.check(*flags, env=env).ids("fail") == []


@pytest.mark.parametrize(
    ("variable", "status"), [("TORCHINDUCTOR_CACHE_DIR", "warn"), ("TRITON_CACHE_DIR", "fail")]
)
def test_a_cache_that_forbids_code(empty, tmp_path, variable, status):
    empty.add_package("triton", version="3.6.0")
    (folder := tmp_path / "cache").mkdir()
    mount = [*unshare(), "sh", "-ec", 'mount -t tmpfs -o noexec none "$0"; exec "$@"', folder]
    check = [sys.executable, "-m", "gpudoctor", "check", "--format=json", "--python", empty.python]
    env = environment(machine({variable: folder}))
    done = subprocess.run([*mount, *check, "--select=kernel-cache-unwritable"], env=env, capture_output=True)
    assert [each["status"] for each in json.loads(done.stdout)["findings"]] == [status]


def test_tritons_binding_for_numpy_1_is_told_only_if_it_is_required(venv):
    """pybind11 looks numpy up when an array is passed."""
    source = """void *PyCapsule_GetPointer(const char *, const char *);
        void *init(void) { return PyCapsule_GetPointer("numpy.core.multiarray", "_ARRAY_API"); }"""
    library(venv.site / "triton/_C/libtriton.so", source)
    venv.write("triton/_C/__init__.py")
    venv.add_package("triton", "from ._C import libtriton", version="3.6.0")
    venv.register("torch", "2.5.1", "torch", requires=["triton"])
    venv.add_package("numpy", version="2.0.0")
    assert venv.check().ids() == []
    assert statuses(venv.check("--require", "triton")) == [("warn", "numpy-abi-mismatch")]
