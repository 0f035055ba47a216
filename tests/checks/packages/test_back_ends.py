"""Packages whose import passes without their back end, or whose variables take it away."""

from ctypes.util import find_library

import pytest

from support.driver import fake_driver_folder
from support.elves import library
from support.wheels import first_on_path, function

pytestmark = pytest.mark.slow


def test_a_folder_of_plugins_must_hold_the_one_for_cuda(empty, tmp_path):
    empty.add_package("openmm")
    env = {"OPENMM_PLUGIN_DIR": str(tmp_path)}
    assert empty.check("--require", "openmm", env=env).ids("fail") == ["framework-variable-invalid"]
    (tmp_path / "libOpenMMCUDA.so").touch()
    assert empty.check("--require", "openmm", env=env).ids() == []


def test_an_unknown_package_s_folder_without_libraries_warns(empty, tmp_path):
    empty.add_extension("acme", "import os\nos.getenv('ACME_PLUGIN_DIR')")
    env = {"ACME_PLUGIN_DIR": str(tmp_path / "absent"), "ACME_LIB_DIR": "/unread"}
    found = empty.check(env=env).finding("framework-variable-invalid")
    assert found["status"] == "warn" and "ACME_LIB_DIR" not in str(found)


@pytest.mark.parametrize("env", [{"TI_ARCH": "x64"}, {"TI_ENABLE_CUDA": "0"}], ids=str)
def test_a_variable_may_keep_a_required_package_off_the_gpu(empty, env):
    empty.add_package("taichi")
    (empty.root / "libcuda.so").symlink_to(fake_driver_folder() / "libcuda.so.1")
    env = env | first_on_path(empty.root)
    assert empty.check(env=env).ids() == []
    assert empty.check("--require", "taichi", env=env).ids() == ["framework-forced-to-cpu"]


def test_a_variable_may_ask_for_a_module(empty):
    empty.add_package("vllm")
    env = {"VLLM_USE_MODELSCOPE": "True"}
    assert "modelscope" in empty.check(env=env).finding("framework-variable-invalid")["summary"]
    empty.add_package("modelscope")
    assert "framework-variable-invalid" not in empty.check(env=env).ids()


def test_a_library_that_plain_python_opens_must_be_somewhere(empty):
    empty.add_package("acme", "import ctypes.util\ndef start():\n    ctypes.util.find_library('cublas')")
    if find_library("cublas"):
        pytest.skip("this machine has cuBLAS")
    assert empty.check("--require", "acme").ids("fail") == ["cuda-runtime-not-installed"]
    empty.add_cuda_12()
    assert empty.check("--require", "acme").ids() == []


def test_a_library_that_only_find_library_gives_it_must_be_on_the_path(empty, tmp_path):
    source = "import ctypes.util\nctypes.CDLL(ctypes.util.find_library('cublas')).cublasCreate"
    empty.add_package("acme", source)
    if find_library("cublas"):
        pytest.skip("this machine has cuBLAS")
    real = library(tmp_path / "cuda/lib64/libcublas.so.12", function("cublasCreate"))
    real.with_suffix("").symlink_to(real.name)
    env = {"CUDA_PATH": str(tmp_path / "cuda")}
    assert not empty.runs("import acme", env)
    assert empty.check("--require", "acme", env=env).ids("fail") == ["cuda-libs-not-on-loader-path"]
    assert empty.runs("import acme", env, after=empty.check("--require", "acme", env=env, command="env").out)


def test_a_variable_that_names_no_nvcc(empty):
    empty.add_package("acme", "import os\nos.getenv('nvcc_path')")
    env = {"nvcc_path": "/usr/loca/cuda/bin/nvcc", "OTHER_NVCC": "/unread"}
    found = empty.check("--require", "acme", env=env).finding("framework-variable-invalid")
    assert found["status"] == "fail" and "OTHER_NVCC" not in str(found)
    assert empty.check("--require", "acme", env={"nvcc_path": str(empty.python)}).ids() == []


def test_a_lost_module_fails_what_is_required(empty):
    for name in ("extra", "tests/test_all"):
        empty.write(f"acme/{name}.py", "x = 1")
    empty.add_extension("acme", "")
    empty.register("acme-all", "1.0", requires=["acme"])
    (empty.site / "acme/tests/test_all.py").unlink()
    assert empty.check("--require", "acme").ids() == []
    (empty.site / "acme/extra.py").unlink()
    assert empty.check().ids() == []
    assert empty.check("--require", "acme-all").ids("fail") == ["package-damaged"]
    empty.register("acme", "2.0", "acme")
    assert empty.check("--require", "acme").ids("fail") == []


def test_a_lost_pth_file_fails_what_is_required(empty):
    empty.write("acme_files/acme/__init__.py")
    link = empty.write("acme.pth", "acme_files")
    empty.register("acme", "1.0", "acme_files", "acme.pth")
    empty.write("acme-1.0.dist-info/INSTALLER", "pip")
    assert empty.runs("import acme") and empty.check("--require", "acme").ids() == []
    link.unlink()
    assert not empty.runs("import acme")
    assert empty.check("--require", "acme").ids("fail") == ["package-damaged"]


def test_a_gcc_without_its_cxx_warns_for_torch(venv, tmp_path):
    (tmp_path / "bin").mkdir()
    for name, text in {
        "gcc": "echo \"gcc: fatal error: cannot execute 'cc1plus'\"; exit 1",
        "nvcc": "",
    }.items():
        (tmp_path / "bin" / name).write_text(f"#!/bin/sh\n{text}\n")
        (tmp_path / "bin" / name).chmod(0o755)
    env = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "CC": None}
    assert venv.check(env=env).finding("jit-needs-c-compiler")["status"] == "warn"


def test_a_back_end_for_an_absent_framework_is_not_what_fails(venv):
    cudart = venv.wheel("cuda_runtime") / "libcudart.so.12"
    library(venv.site / "acme/liba_tf.so", "", cudart, library(venv.root / "libtensorflow_framework.so.2"))
    source = "int _ZN3c104goneEv(void); " + function("run", "_ZN3c104goneEv()")
    library(venv.site / "acme/libb_pt.so", source, venv.site / "torch/lib/libtorch_cpu.so")
    venv.add_package("acme", "import torch")
    assert venv.check().ids() == ["cxx-abi-mismatch"]


def test_a_framework_that_is_unknown_is_judged_with_what_requires_it(empty):
    library(empty.site / "arrays/core.abi3.so", "", library(empty.root / "libarrays.so"))
    empty.add_package("arrays", requires=['arrays-cuda; extra == "cuda"'])
    empty.add_package("server", "import arrays.core", requires=["arrays"])
    assert not empty.runs("import server")
    assert "libarrays.so" in empty.check("--require", "server").finding("library-missing")["summary"]


@pytest.mark.parametrize(("sources", "status"), [(1, "fail"), (30, "warn")])
def test_kernels_that_were_not_built_fail_a_required_package_that_is_mostly_those(venv, sources, status):
    library(venv.site / "acme/sort_cpu.abi3.so", "", venv.site / "torch/lib/libtorch_cpu.so")
    for name in ("sort_cuda.cu", *(f"part{number}.py" for number in range(sources))):
        venv.write(f"acme/{name}")
    venv.add_package("acme", "import torch")
    assert venv.check().ids("fail") == []
    assert venv.check("--require", "acme").finding("extension-built-without-cuda")["status"] == status


def test_a_library_of_triton_kernels_needs_triton_whatever_its_import_does(venv):
    venv.add_package("triton", version="3.6.0")
    venv.register("torch", "2.5.1", "torch", requires=["triton"])
    for kernels, code in ((1, 0), (5, 1)):
        for number in range(8):
            venv.write(f"acme/op{number}.py", "import triton" * (number < kernels))
        venv.add_package("acme", requires=["torch"])
        result = venv.check("--require", "acme", env={"CC": "/absent"})
        assert (result.code, result.ids()) == (code, ["jit-needs-c-compiler"])


@pytest.mark.parametrize(("use", "code"), [("backend.has_cuda()", 1), ("backend.solve()", 0)])
def test_an_extension_that_is_asked_whether_it_was_built_with_cuda(venv, use, code):
    library(venv.site / "acme/backend.abi3.so", "", venv.site / "torch/lib/libtorch_cpu.so")
    venv.add_package("acme", f"import torch\nfrom . import backend\ndef solve(): return {use}")
    assert venv.check().ids() == []
    assert venv.check("--require", "acme").ids() == ["extension-built-without-cuda"] * code


@pytest.mark.parametrize(("nvvm", "ids"), [("13.2.78", ["nvjitlink-mismatch"]), ("13.0.88", [])])
def test_nvjitlink_must_read_what_nvvm_writes(empty, nvvm, ids):
    library(empty.site / "nvidia_nvvm/libnvvm.so.4")
    empty.add_package("nvidia-nvvm", version=nvvm)
    empty.add_package("nvidia-nvjitlink", version="13.0.88")
    empty.write("numba/cuda.py")
    empty.add_package("numba-cuda", version="0.31.0")
    assert empty.check().ids() == ids


def test_numba_takes_the_toolkit_that_cuda_home_names(empty, tmp_path):
    library(empty.site / "nvvm/libnvvm.so.4")
    empty.add_package("nvvm")
    empty.add_package("numba")
    env = {"CUDA_HOME": str(tmp_path)}
    assert empty.check(env=env).ids() == []
    assert empty.check("--require", "numba", env=env).ids() == ["cuda-home-not-set"]
    (tmp_path / "nvvm/libdevice").mkdir(parents=True)
    (tmp_path / "nvvm/libdevice/libdevice.10.bc").touch()
    assert empty.check("--require", "numba", env=env).ids() == []


@pytest.mark.parametrize(
    ("variable", "saved", "works"),
    [
        (None, "", False),
        ("torch", "", True),
        (None, '{"backend": "torch"}', True),
        ("jax", '{"backend": "torch"}', False),
        (None, "[", False),
    ],
)
def test_keras_needs_the_framework_that_it_is_set_to(venv, tmp_path, variable, saved, works):
    venv.add_package("keras", version="3.5.0")
    (tmp_path / "keras.json").write_text(saved)
    env = {"KERAS_BACKEND": variable, "KERAS_HOME": tmp_path}
    assert venv.check("--require", "keras", env=env).ids() == (
        [] if works else ["package-dependency-missing"]
    )
    assert venv.check(env=env).ids() == []


@pytest.mark.parametrize(("variable", "works"), [(None, True), ("pytorch", True), ("tensorflow", False)])
def test_dgl_has_its_own_name_for_torch(venv, tmp_path, variable, works):
    venv.add_package("dgl", version="2.1.0")
    found = venv.check("--require", "dgl", env={"DGLBACKEND": variable, "DGLDEFAULTDIR": tmp_path})
    assert found.ids() == ([] if works else ["package-dependency-missing"])


def test_requiring_keras_requires_that_framework(venv):
    venv.add_package("keras", version="3.5.0")
    (venv.wheel("nccl") / "libnccl.so.2").unlink()
    assert venv.check("--require", "keras", env={"KERAS_BACKEND": "torch"}).ids("fail") == ["library-missing"]


STUBBED = """
import torch
try:
    from acme import libacme
except ImportError:
    def attend():
        raise ImportError("It was built without the CUDA back end")
"""
PICKED = "import importlib\ndef load():\n    return importlib.import_module('acme.acme_cuda')"


@pytest.mark.parametrize(
    ("source", "module", "fails"),
    [
        (STUBBED, "libacme", True),
        (STUBBED.replace("raise ImportError", "print"), "libacme", False),
        (PICKED, "acme_cuda", True),
        (f"import torch\n{PICKED}", "acme_cuda", False),
    ],
)
def test_its_own_module_for_the_gpu_was_not_built(venv, source, module, fails):
    venv.add_package("acme", source)
    assert venv.check().ids() == []
    assert venv.check("--require", "acme").ids("fail") == ["extension-built-without-cuda"] * fails
    venv.write(f"acme/{module}.py")
    assert venv.check("--require", "acme").ids() == []


def test_numba_gets_the_stub_of_the_driver(empty):
    empty.add_package("numba")
    env = first_on_path(library(empty.root / "stubs/libcuda.so", function("cuInit", 34)).parent)
    assert empty.check(env=env).ids() == []
    assert "stub-library-loaded" in empty.check("--require", "numba", env=env).ids("fail")


@pytest.mark.parametrize(
    ("readme", "ids"),
    [("GGML_CUDA=1 pip install .", ["extension-built-without-cuda"]), ("Set CUDA_VISIBLE_DEVICES=1.", [])],
)
def test_its_readme_tells_how_to_build_it_with_cuda(empty, readme, ids):
    library(empty.site / "acme/libops.so")
    empty.add_package("acme")
    metadata = empty.site / "acme-1.0.dist-info/METADATA"
    metadata.write_text(f"{metadata.read_text()}\n\n{readme}")
    assert empty.check().ids() == []
    assert empty.check("--require", "acme").ids("fail") == ids


@pytest.mark.parametrize(
    ("name", "source", "flags", "code"),
    [
        ("speakers", "", [], 0),
        ("speakers", "", ["--require", "speakers"], 1),
        ("sglang", "", ["--require", "sglang"], 0),
        ("sglang", "import torchcodec", [], 1),
    ],
)
def test_who_needs_a_codec_that_does_not_load(empty, name, source, flags, code):
    ffmpeg = library(empty.root / "gone/libavutil.so.59")
    library(empty.site / "torchcodec/libtorchcodec_core7.so", "", ffmpeg)
    empty.add_package("torchcodec", "import ctypes\nctypes.CDLL(__path__[0] + '/libtorchcodec_core7.so')")
    empty.add_package(name, source, requires=["torchcodec"])
    assert not empty.runs("import torchcodec")
    result = empty.check(*flags)
    assert (result.code, result.ids()) == (code, ["library-missing"])
