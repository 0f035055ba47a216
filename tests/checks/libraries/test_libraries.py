"""The verdict on a framework's libraries, against what the real loader does."""

import shutil

import pytest

from support.driver import fake_driver, fake_driver_folder
from support.elves import library, library_32_bit
from support.tools import tool
from support.wheels import Venv, cudnn, first_on_path, function


def old_cudnn(folder):
    return first_on_path(cudnn(folder, 1))


def one_cudnn_engine(folder):
    shutil.copy(cudnn(folder / "whole", 8) / "libcudnn_heuristic.so.9", folder)
    return first_on_path(folder)


def preloaded_old_cudnn(folder):
    return {"LD_PRELOAD": str(cudnn(folder, 1) / "libcudnn.so.9")}


def hollow_cudnn_engine(folder):
    library(folder / "libcudnn_heuristic.so.9", function("part_release") + "char padding[9999] = {1};")
    return first_on_path(folder)


def old_nvjitlink(folder):
    library(folder / "libnvJitLink.so.12", function("__nvJitLinkCreate_12_1"))
    return first_on_path(folder)


def old_nvjitlink_twice(folder):
    old_nvjitlink(folder / "a")
    old_nvjitlink(folder / "b")
    return first_on_path(folder / "a", folder / "b")


def old_nvjitlink_beside_the_driver(folder):
    shutil.copytree(fake_driver_folder(), folder)
    old_nvjitlink(folder)
    return {"LD_LIBRARY_PATH": str(folder)}


def stub_cublas(folder):
    stub = library(folder / "stubs/libcublasLt.so.12", function("cublasLtCreate", 50))
    (folder / stub.name).symlink_to(stub)
    return first_on_path(folder)


def text_cublas(folder):
    folder.mkdir()
    (folder / "libcublasLt.so.12").write_text("libcublasLt.so.12.4.5.8\n" * 9)
    return first_on_path(folder)


def preloaded_old_nccl(folder):
    return {"LD_PRELOAD": str(library(folder / "libnccl.so.2", function("ncclGetVersion")))}


@pytest.mark.parametrize(
    ("set_up", "cause"),
    [
        (old_cudnn, "cudnn-older-than-build"),
        (one_cudnn_engine, "cudnn-mixed-copies"),
        (preloaded_old_cudnn, "cudnn-older-than-build"),
        (hollow_cudnn_engine, "cudnn-mixed-copies"),
        (old_nvjitlink, "nvjitlink-mismatch"),
        (old_nvjitlink_twice, "nvjitlink-mismatch"),
        (old_nvjitlink_beside_the_driver, "nvjitlink-mismatch"),
        (stub_cublas, "stub-library-loaded"),
        (text_cublas, "library-unusable"),
        (preloaded_old_nccl, "library-too-old"),
    ],
)
@pytest.mark.slow
def test_a_fault_in_the_environment_is_named_and_cured(pristine, tmp_path, set_up, cause):
    env = set_up(tmp_path / "lib")
    result = pristine.check(env=env)
    assert not pristine.runs("import torch", env)
    assert result.code == 1
    assert [each["id"] for each in result.json["findings"] if "caused_by" not in each] == [cause]
    workload = "import torch, ctypes; ctypes.CDLL('libcuda.so.1')"
    assert pristine.runs(workload, env, after=pristine.cure(env))


def test_copies_that_the_loader_passes_over_are_no_fault(pristine, tmp_path):
    library(tmp_path / "libnccl.so.2", function("ncclGetVersion"))
    library(tmp_path / "libcublas.so.11")
    library_32_bit(tmp_path / "libnvJitLink.so.12")
    env = first_on_path(tmp_path)
    assert pristine.runs("import torch", env)
    result = pristine.check(env=env)
    assert (result.code, result.ids()) == (0, [])


def test_a_whole_newer_cudnn_works_and_only_warns(pristine, tmp_path):
    env = first_on_path(cudnn(tmp_path, 8))
    assert pristine.runs("import torch", env)
    result = pristine.check(env=env)
    assert (result.code, result.ids("warn")) == (0, ["cudnn-mixed-copies"])


def test_torch_own_preloads_are_read_from_its_source(venv, tmp_path):
    preloading = """
import ctypes, glob
def _preload_cuda_lib(folder, name):
    ctypes.CDLL(glob.glob(f"{glob.escape(__path__[0])}/../nvidia/{folder}/lib/{name}")[0])
open("/proc/self/maps").close()
_preload_cuda_lib("nvjitlink", "libnvJitLink.so.*[0-9]")
"""
    venv.write("torch/__init__.py", preloading + (venv.site / "torch/__init__.py").read_text())
    env = old_nvjitlink(tmp_path / "lib")
    assert venv.runs("import torch", env)
    assert venv.check(env=env).ids() == []


def test_a_lost_part_of_cudnn_is_reinstalled(venv):
    (venv.wheel("cudnn") / "libcudnn_cnn.so.9").unlink()
    result = venv.check()
    assert not venv.runs("import torch")
    assert result.code == 1
    if result.ids()[0] != "cudnn-mixed-copies":  # Where the system has a cuDNN, it fills the gap.
        command = result.finding("cudnn-major-missing")["fixes"][0]["commands"][-1]["argv"]
        assert command[-3:] == ["--force-reinstall", "--no-deps", "nvidia-cudnn-cu12==9.5.0.50"]


def test_a_wheel_for_another_cuda_that_overwrote_a_library_is_the_root_cause(venv):
    library(venv.wheel("nccl") / "libnccl.so.2", function("ncclGetVersion"))
    venv.register("nvidia-nccl-cu11", "2.14.3", "nvidia/nccl")
    result = venv.check()
    assert not venv.runs("import torch")
    assert result.ids("fail") == ["nvidia-wheels-overwrite-each-other", "library-too-old"]
    assert "nvidia-nccl-cu11 overwrote nvidia-nccl-cu12" in result.json["findings"][0]["summary"]


def test_an_old_libstdcxx_is_taken_off_the_path(venv, tmp_path):
    def cxx(folder, version):
        script = tmp_path / "versions"
        script.write_text(f"{version} {{ global: *; }};")
        return library(tmp_path / folder / "libstdc++.so.6", function("f"), f"-Wl,--version-script={script}")

    new, old = cxx("new", "GLIBCXX_3.4.99"), cxx("old", "GLIBCXX_3.4")
    library(venv.site / "torch/lib/libtorch_global_deps.so", "int f(void);" + function("g", "f()"), new)
    env = first_on_path(old.parent, new.parent)
    assert not venv.runs("import torch", env)
    assert venv.check(env=env).ids() == ["libstdcxx-too-old"]
    assert venv.runs("import torch", env, after=venv.cure(env))


@pytest.mark.slow
def test_onnxruntime_does_not_reach_the_wheels_that_torch_does(venv):
    venv.add_onnxruntime(venv.wheel("cublas") / "libcublas.so.12", venv.wheel("cudnn") / "libcudnn.so.9")
    assert venv.runs("import torch") and not venv.runs("import onnxruntime")
    result = venv.check()
    assert (result.code, result.ids()) == (1, ["pip-cuda-libs-not-on-loader-path"])
    assert venv.runs("import onnxruntime", after=venv.cure({}))
    other = venv.check("--require", "torch")
    assert (other.code, other.ids("warn")) == (0, ["pip-cuda-libs-not-on-loader-path"])


def test_a_toolkit_that_only_cuda_home_names_is_put_on_the_path(empty, tmp_path):
    empty.add_onnxruntime(library(tmp_path / "cuda/lib64/libcublas.so.11"))
    env = {"CUDA_HOME": tmp_path / "cuda"}
    assert empty.check(env=env).ids() == ["cuda-libs-not-on-loader-path"]
    assert empty.runs("import onnxruntime", env, after=empty.cure(env))


def test_another_major_version_does_not_stand_in(venv, tmp_path):
    venv.add_onnxruntime(library(tmp_path / "libcublas.so.11"), library(tmp_path / "libcudnn.so.8"))
    result = venv.check()
    assert not venv.runs("import onnxruntime")
    assert result.ids("fail") == ["cuda-major-mismatch", "cudnn-major-missing"]
    assert result.finding("cudnn-major-missing")["caused_by"] == "cuda-major-mismatch"
    assert (
        result.finding("cudnn-major-missing")["fixes"][0]["commands"][-1]["argv"][-1]
        == "nvidia-cudnn-cu11==8.*"
    )


@pytest.mark.parametrize(("cuda", "ids"), [(11080, ["driver-too-old"]), (12000, [])])
def test_only_the_major_version_must_suit_the_driver(pristine, cuda, ids):
    result = pristine.check(env=fake_driver(CUDA=cuda, SM=80))
    assert result.ids() == ids
    if ids:
        assert result.finding(ids[0])["fixes"][1]["commands"][-1]["argv"][-1].endswith("/whl/cu118")


def test_the_real_onnxruntime_wheel_needs_its_libraries_reachable_and_whole(tmp_path):
    from gpudoctor.binaries import symbols
    from gpudoctor.binaries.elf import read_elf

    real = Venv(tool("onnxruntime-gpu"))
    [capi] = real.root.glob("lib/python*/site-packages/onnxruntime/capi")
    provider = read_elf(capi / "libonnxruntime_providers_cuda.so")
    wheels = tmp_path / "site/nvidia/cu13/lib"
    needed = [name for name in provider.needed if name.startswith("libcu") and name != "libcuda.so.1"]

    def stand_in(name, *, without=0):
        wanted = [each.name for each in symbols.imports(provider) if each.file == name][without:]
        (tmp_path / "versions").write_text(f"{name} {{ global: *; }};")
        library(wheels / name, "".join(map(function, wanted)), f"-Wl,--version-script={tmp_path}/versions")

    for name in needed:
        stand_in(name)
    env = {"PYTHONPATH": tmp_path / "site"}
    if real.check().code == 0:
        pytest.skip("this machine has the libraries on its loader's path")
    assert real.check(env=env).ids("fail") == ["pip-cuda-libs-not-on-loader-path"]
    env |= first_on_path(wheels)
    assert real.check(env=env).code == 0
    stand_in(next(name for name in needed if "cublasLt" in name), without=1)
    assert real.check(env=env).ids("fail") == ["library-too-old"]
