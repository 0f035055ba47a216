"""JAX, TensorFlow, CuPy and Paddle, in the layouts of their wheels."""

import shutil

import pytest

from gpudoctor.binaries.ldcache import read_cache
from gpudoctor.data import cuda
from support.cli import gpudoctor
from support.elves import library, rpath, runpath
from support.tools import need_gpu
from support.wheels import first_on_path, function

OTHER_WHEELS = {"cufft": "cufft", "cupti": "cuda_cupti", "cusolver": "cusolver", "curand": "curand"}


@pytest.fixture
def wheels(venv):
    """Every wheel of CUDA 12, the compiler's included, and no torch."""
    for name in ("torch", "torch-2.5.1.dist-info"):
        shutil.rmtree(venv.site / name)
    for name, folder in {**OTHER_WHEELS, "nvrtc": "cuda_nvrtc"}.items():
        library(venv.wheel(folder) / cuda.soname(name, 12))
    venv.write("nvidia/cuda_nvcc/nvvm/libdevice/libdevice.10.bc")
    venv.write("nvidia/cuda_nvcc/bin/ptxas")
    return venv


def into_wheels(venv, up):
    return ":".join(f"$ORIGIN/{up}/nvidia/{each.name}/lib" for each in (venv.site / "nvidia").iterdir())


def add_jax(venv, plugin="0.6.2"):
    venv.write("jax/__init__.py")
    venv.write("jaxlib/__init__.py")
    library(venv.site / "jaxlib/libjax_common.so", 'const char *flags[] = {"xla_dump_to", "xla_known"};')
    venv.write(
        "jax_plugins/xla_cuda12/__init__.py", '_load("cublas", ["libcublas.so.12", "libcublasLt.so.12"])'
    )
    library(venv.site / "jax_plugins/xla_cuda12/xla_cuda_plugin.so", "", rpath(into_wheels(venv, "../..")))
    venv.register("jax", "0.6.2", requires=["jaxlib<=0.6.2,>=0.6.2"])
    venv.register("jaxlib", "0.6.2")
    venv.register("jax-cuda12-plugin", plugin, requires=["nvidia-cudnn-cu12<10,>=9.1; extra == 'with-cuda'"])


@pytest.mark.slow
def test_jax_preloads_cublas_before_cublaslt_and_so_meets_the_loaders_path(wheels, tmp_path):
    add_jax(wheels)
    assert wheels.check(env={"XLA_FLAGS": "--xla_known=1"}).ids() == []
    whole = library(tmp_path / "whole.so", function("cublasLtCreate")).read_bytes()
    (tmp_path / "libcublasLt.so.12").write_bytes(whole[:2000])
    env = {**first_on_path(tmp_path), "XLA_FLAGS": "--xla_known=1 --xla_gone"}
    preload = f"import ctypes; ctypes.CDLL('{wheels.wheel('cublas')}/libcublas.so.12')"
    assert not wheels.runs(preload, env)
    assert wheels.check(env=env).ids("fail") == ["library-unusable", "framework-variable-invalid"]
    kept = "; import os; assert os.environ['XLA_FLAGS'] == '--xla_known=1'"
    assert wheels.runs(preload + kept, env, after=wheels.cure(env))


def test_a_jax_plugin_of_another_release_fails(wheels):
    add_jax(wheels, plugin="0.5.3")
    assert wheels.check().ids("fail") == ["jax-plugin-mismatch"]


def test_a_jaxlib_that_is_newer_than_a_jax_without_a_pin_fails(wheels):
    add_jax(wheels)
    shutil.rmtree(wheels.site / "jax-0.6.2.dist-info")
    wheels.register("jax", "0.4.21")
    summary = wheels.check().finding("jax-plugin-mismatch")["summary"]
    assert summary == "jaxlib 0.6.2 does not go with jax 0.4.21"


@pytest.mark.parametrize("with_extras", [True, False])
@pytest.mark.slow
def test_tensorflow_needs_every_library_that_it_opens(wheels, with_extras):
    wheels.write("tensorflow/__init__.py")
    info = "[('cudnn_version', '9'), "
    info += "('cuda_compute_capabilities', ['sm_80', 'compute_90']), ('cuda_version', '12.5.1')]"
    wheels.write("tensorflow/python/platform/build_info.py", f"build_info = OrderedDict({info})")
    library(wheels.site / "tensorflow/libtensorflow_framework.so.2", "", runpath(into_wheels(wheels, "..")))
    wheels.register("tensorflow", "2.19.0")
    if with_extras:
        wheels.register("nvidia-cuda-nvcc-cu12", "12.5.82")
    assert wheels.check().ids() == []
    assert wheels.check("--arch", "70").ids() == ["gpu-arch-not-in-build"]
    shutil.rmtree(wheels.wheel("cusolver"))
    result = wheels.check()
    assert (result.code, len(result.ids())) == (int(with_extras), 1)


@pytest.mark.parametrize(
    ("source", "ids"), [("import cuda.pathfinder", []), ("", ["pip-cuda-libs-not-on-loader-path"])]
)
def test_cupy_reaches_the_wheels_only_through_pathfinder(wheels, source, ids):
    wheels.write("cupy/__init__.py")
    wheels.write("cupy/_environment.py", source)
    wheels.register("cupy-cuda12x", "13.6.0")
    assert wheels.check().ids() == ids


def test_paddle_takes_cudnn_by_its_plain_name_too(empty, tmp_path):
    empty.write("paddle/__init__.py")
    empty.write(
        "paddle/version/__init__.py", "full_version = '2.6.2'\ncuda_version = '11.8'\ncudnn_version = '8.6'"
    )
    library(tmp_path / "libcublas.so.11")
    assert (
        empty.check(env=first_on_path(tmp_path)).ids("fail") == ["cudnn-major-missing"]
        or "libcudnn.so" in read_cache()
    )
    library(tmp_path / "libcudnn.so")
    assert empty.check(env=first_on_path(tmp_path)).ids() == []


def test_on_a_gpu_the_files_and_the_trials_agree():
    need_gpu()
    args = ("check", "--format", "json", "--select", "libraries,frameworks,packages", "--timeout", "120")
    assert gpudoctor(*args).code == gpudoctor(*args, "--deep").code
