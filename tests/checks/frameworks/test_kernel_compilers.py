"""What frameworks need in order to compile kernels as they run: XLA's tools, NVRTC, and CuPy's cache."""

import os

from support.edits import write
from support.elves import library, runpath
from support.fixing import in_process
from support.wheels import machine

LIBDEVICE, CACHE = "xla-libdevice-missing", "kernel-cache-unwritable"


def changes(finding):
    return {each["name"]: each["value"] for each in finding["fixes"][0]["env"]}


def test_xla_is_pointed_at_a_toolkit_that_it_does_not_search(empty, tmp_path, monkeypatch):
    # XLA always searches these two, so a toolkit there is hidden.
    exists, hidden = os.path.exists, ("/usr/local/cuda/", "/opt/cuda/")
    monkeypatch.setattr(os.path, "exists", lambda path: not str(path).startswith(hidden) and exists(path))
    empty.write("jax/__init__.py")
    empty.register("jax", "0.4.38", "jax")
    empty.register("jax-cuda12-plugin", "0.4.38")
    toolkit = write(tmp_path / "toolkit", {"nvvm/libdevice/libdevice.10.bc": "", "bin/ptxas": ""})
    env = {"CUDA_PATH": toolkit, "CUDA_ROOT": None, "XLA_FLAGS": "--xla_dump_to=dump"}
    command = ("check", "--python", empty.python, "--select", LIBDEVICE, "--format", "json")

    found = in_process(*command, env=machine(env)).finding(LIBDEVICE)
    assert found["status"] == "fail"
    assert changes(found) == {"XLA_FLAGS": f"--xla_dump_to=dump --xla_gpu_cuda_data_dir={toolkit}"}
    assert in_process(*command, env=machine(env | changes(found))).ids() == []


def add_cupy(venv):
    venv.write("cupy/__init__.py")
    venv.write("cupy/_version.py", "__version__ = '13.3.0'\n")
    venv.register("cupy-cuda12x", "13.3.0", "cupy")


def test_a_read_only_cache_serves_cupy_only_if_it_holds_kernels(empty, tmp_path, monkeypatch):
    add_cupy(empty)
    cache = tmp_path / "cache"
    cache.mkdir()
    # A folder's mode would not stop root.
    access = os.access
    monkeypatch.setattr(os, "access", lambda path, mode: str(path) != str(cache) and access(path, mode))
    env = machine({"CUPY_CACHE_DIR": cache, "CUPY_CACHE_IN_MEMORY": None})
    command = ("check", "--python", empty.python, "--select", CACHE, "--format", "json")
    assert in_process(*command, env=env).ids("fail") == [CACHE]
    (cache / "kernel.cubin").touch()
    assert in_process(*command, env=env).ids() == []


def test_cupy_needs_a_cache_folder_that_can_be_made(empty, tmp_path):
    add_cupy(empty)
    env = {"HOME": tmp_path, "CUPY_CACHE_DIR": None, "CUPY_CACHE_IN_MEMORY": None}
    assert CACHE not in empty.check(env=env).ids()

    # A file in the way stops root too, which a folder's mode would not.
    (tmp_path / ".cupy").touch()
    found = empty.check(env=env).finding(CACHE)
    assert found["status"] == "fail"
    assert CACHE not in empty.check(env=env | changes(found)).ids()


def test_torch_warns_where_its_nvrtc_has_lost_its_builtins(venv):
    folder, name = venv.wheel("cuda_nvrtc"), "libnvrtc-builtins.so.12.77"
    nvrtc = library(folder / "libnvrtc.so.12", f'const char *other_half = "{name}";')
    builtins = library(folder / name)
    venv.register("nvidia-cuda-nvrtc-cu12", "12.77.1", "nvidia/cuda_nvrtc")
    library(venv.site / "torch/lib/libcaffe2_nvrtc.so", "", nvrtc, runpath(str(folder)))
    assert venv.check().ids() == []
    builtins.unlink()
    (found,) = venv.check().json["findings"]
    assert found["status"] == "warn" and name in str(found)
