"""Packages that no record describes, built with gcc and nvcc. The real import is the truth."""

import shutil
import subprocess

import pytest

from support.driver import fake_driver_folder
from support.elves import library, runpath
from support.tools import tool
from support.wheels import first_on_path, function

LOAD = "import ctypes\nctypes.CDLL(__path__[0] + '/libops.so')\n"


def needing(venv, path, soname):
    """A library that needs one which is then nowhere."""
    absent = library(venv.root / "gone" / soname)
    built = library(venv.site / path, "", absent)
    absent.unlink()
    return built


def only(result):
    (finding,) = result.json["findings"]
    return finding["status"], finding["id"], finding["summary"]


@pytest.mark.parametrize("imports_torch", [True, False])
def test_libraries_resolve_after_what_it_imports_first(venv, imports_torch):
    library(venv.site / "acme/libops.so", "", venv.wheel("cuda_runtime") / "libcudart.so.12")
    venv.add_package("acme", "import torch\n" * imports_torch + LOAD)
    assert venv.runs("import acme") == imports_torch
    result = venv.check()
    assert result.ids() == ([] if imports_torch else ["pip-cuda-libs-not-on-loader-path"])
    assert imports_torch or venv.runs("import acme", after=venv.cure(None))


def test_a_library_that_it_loads_from_a_required_wheel_counts(venv):
    blas = venv.wheel("cublas") / "libcublas.so.12"
    library(venv.site / "acme/libops.so", "", blas)
    venv.add_package(
        "acme", f"import ctypes\nctypes.CDLL({str(blas)!r})\n{LOAD}", requires=["nvidia-cublas-cu12"]
    )
    assert venv.runs("import acme") and venv.check().ids() == []


@pytest.mark.slow
def test_another_major_of_cuda_is_one_finding_that_names_the_package(venv):
    for name in ("libops.so", "libmore.so"):
        needing(venv, f"acme_kernels/{name}", "libcudart.so.11.0")
    venv.add_package("acme-kernels", "import torch\n" + LOAD)
    assert not venv.runs("import acme_kernels")
    status, id, summary = only(venv.check())
    assert (status, id) == ("fail", "cuda-major-mismatch") and "acme-kernels 1.0" in summary
    assert venv.check("--require", "torch").code == 0


def test_a_library_that_is_opened_by_name(venv):
    source = '#include <dlfcn.h>\nint run(void) { return !dlopen("libcublas.so.11", RTLD_NOW); }'
    library(venv.site / "acme/libops.so", source)
    venv.add_package("acme", LOAD.replace("ctypes.CDLL", "lib = ctypes.CDLL"))
    assert venv.runs("import acme") and not venv.runs("import acme; assert not acme.lib.run()")
    assert only(venv.check())[:2] == ("fail", "cuda-major-mismatch")


def test_a_broken_file_that_is_not_known_to_be_loaded_warns(venv):
    library(venv.site / "acme/libops.so", "", venv.wheel("cuda_runtime") / "libcudart.so.12")
    needing(venv, "acme/libextra.so", "libcufft.so.10")
    venv.add_package("acme", "import torch\n" + LOAD)
    result = venv.check()
    assert venv.runs("import acme") and (result.code, only(result)[0]) == (0, "warn")


@pytest.mark.parametrize("fits", [True, False])
def test_alternatives_are_broken_only_when_none_fits(venv, fits):
    needing(venv, "acme/libops_cu102.so", "libcudart.so.10.2")
    needing(venv, "acme/libops_cu118.so", "libcudart.so.11.0")
    if fits:
        library(venv.site / "acme/libops_cu124.so", "", venv.wheel("cuda_runtime") / "libcudart.so.12")
    venv.add_package("acme", "import torch\n")
    assert venv.check().ids() == ([] if fits else ["no-binary-for-cuda"])


@pytest.mark.parametrize(
    ("symbol", "fits"), [("_ZN3c103oldEv", True), ("_ZN3c103newEv", False), ("torch_from_blob", False)]
)
def test_symbols_of_torch(venv, symbol, fits):
    torch = venv.site / "torch/lib"
    source = f"int {symbol}(void); " + function("run", f"{symbol}()")
    library(venv.site / "acme/libops.so", source, torch / "libtorch_cpu.so", runpath("$ORIGIN/../torch/lib"))
    venv.add_package("acme", "import torch\n" + LOAD)
    assert venv.runs("import acme") == fits
    assert venv.check().ids() == ([] if fits else ["cxx-abi-mismatch"])


@pytest.mark.slow
def test_symbols_of_another_package(venv):
    core = library(
        venv.site / "base/libbase.so",
        function("_Z3oldv"),
        venv.wheel("cuda_runtime") / "libcudart.so.12",
        runpath("$ORIGIN/../nvidia/cuda_runtime/lib"),
    )
    venv.add_package("base")
    library(
        venv.site / "acme/libops.so",
        "int _Z3newv(void); " + function("run", "_Z3newv()"),
        core,
        runpath("$ORIGIN/../base"),
    )
    venv.add_package("acme", LOAD)
    assert not venv.runs("import acme")
    summary = "acme 1.0 was built for another release of base than 1.0"
    assert only(venv.check()) == ("fail", "package-version-conflict", summary)
    library(core, function("_Z3newv"), venv.wheel("cuda_runtime") / "libcudart.so.12")
    env = first_on_path(venv.wheel("cuda_runtime"))
    assert venv.runs("import acme", env) and venv.check(env=env).ids() == []
    stray = library(venv.root / "stray/libbase.so", function("_Z3oldv"))
    env = first_on_path(stray.parent, venv.wheel("cuda_runtime"))
    assert not venv.runs("import acme", env)
    assert only(venv.check(env=env))[:2] == ("fail", "library-too-old")


def test_symbols_of_another_framework(empty):
    cudart = library(empty.site / "onnxruntime/libcudart.so.12")
    core = library(
        empty.site / "onnxruntime/libonnxruntime.so", function("_Z3oldv"), cudart, runpath("$ORIGIN")
    )
    empty.add_onnxruntime()
    empty.register("onnxruntime", "1.22.0", "onnxruntime")
    source = "int _Z3newv(void); " + function("run", "_Z3newv()")
    library(empty.site / "acme/libops.so", source, core, runpath("$ORIGIN/../onnxruntime"))
    empty.add_package("acme", LOAD)
    assert not empty.runs("import acme")
    assert "acme 1.0 was built for another release" in empty.check().finding("cxx-abi-mismatch")["summary"]


def test_of_broken_alternatives_the_one_whose_libraries_are_here_is_told(venv):
    source = "int _ZN3c103newEv(void); " + function("run", "_ZN3c103newEv()")
    for major, folder in ((6, venv.root / "ffmpeg"), (7, venv.root / "gone")):
        needs = library(folder / f"libcodec.so.{major}"), venv.site / "torch/lib/libtorch_cpu.so"
        library(venv.site / f"acme/libops{major}.so", source, *needs)
    venv.add_package("acme", "import torch")
    assert venv.check(env=first_on_path(venv.root / "ffmpeg")).ids() == ["cxx-abi-mismatch"]


@pytest.mark.parametrize(("otherwise", "status"), [("raise ImportError(path)", "fail"), ("return", "warn")])
def test_a_file_for_each_torch_that_the_import_picks_by_name(venv, otherwise, status):
    source = "int _ZN3c103newEv(void); " + function("run", "_ZN3c103newEv()")
    for release in ("2.0", "2.1"):
        library(
            venv.site / f"acme/libops_torch_{release}.so", source, venv.site / "torch/lib/libtorch_cpu.so"
        )
    library(venv.site / "acme/libcore.so", "", venv.wheel("cuda_runtime") / "libcudart.so.12")
    picks = "import os, torch\ndef load():\n    path = f'{__path__[0]}/libops_torch_{2.5}.so'\n"
    venv.add_package("acme", f"{picks}    if not os.path.exists(path):\n        {otherwise}\nload()\n")
    assert venv.runs("import acme") == (status == "warn")
    assert only(venv.check())[:2] == (status, "cxx-abi-mismatch")


def test_a_name_without_its_number_is_not_in_the_wheels(venv):
    venv.add_extension("acme", "import ctypes\nblas = ctypes.CDLL('libcublas.so')")
    env = first_on_path(venv.wheel("cublas"))
    assert not venv.runs("import acme", env)
    (command,) = venv.check(env=env).finding("library-missing")["fixes"][0]["commands"]
    subprocess.run(command["argv"], check=True)
    assert venv.runs("import acme", env) and venv.check(env=env).ids() == []


@pytest.mark.parametrize(("build", "ids"), [("cpu_mkl_h26_1", ["cpu-only-build"]), ("h26_1", [])])
def test_condas_build_for_the_cpu_of_the_library_behind_a_package(empty, build, ids):
    empty.add_package("acme-cpp-python")
    (empty.root / "conda-meta").mkdir()
    for name in (f"acme.cpp-61-{build}", "libarrow-21.0-h1_cpu"):
        (empty.root / f"conda-meta/{name}.json").write_text("{}")
    assert empty.check().ids() == []
    assert empty.check("--require", "acme-cpp-python").ids("fail") == ids


@pytest.mark.parametrize(("installer", "ids"), [("conda", []), ("pip", ["package-damaged"])])
def test_conda_may_leave_out_a_part_that_the_record_lists(empty, installer, ids):
    part = library(empty.site / "acme/fused.so")
    empty.add_extension("acme", "")
    empty.write("acme-1.0.dist-info/INSTALLER", installer)
    part.unlink()
    assert empty.check().ids() == ids


@pytest.mark.parametrize(("record", "code"), [("openmm-8.6.0-py311h5a_0", 0), ("zlib-1.3-h25_3", 1)])
def test_condas_package_with_an_egg_info_needs_no_extra(empty, record, code):
    empty.write("openmm/__init__.py")
    fields = 'Name: OpenMM\nVersion: 8.6.0\nRequires-Dist: OpenMM-CUDA-12; extra == "cuda12"\n'
    empty.write("OpenMM-8.6.0-py3.11.egg-info/PKG-INFO", fields)
    (empty.root / "conda-meta").mkdir()
    (empty.root / f"conda-meta/{record}.json").write_text("{}")
    assert empty.check("--require", "openmm").code == code


def test_a_missing_system_library_is_no_effect_of_absent_cuda(empty):
    needing(empty, "paddle/fluid/libpaddle.so", "libssl.so.1.1")
    empty.write("paddle/version.py", "full_version = '2.5.1'\ncuda_version = '11.8'\n")
    empty.add_package("paddle")
    assert not empty.check().finding("library-missing").get("caused_by")


def test_a_module_that_was_linked_without_its_kernels(venv):
    source = "int _Z6launchv(void); " + function("PyInit_ops", "_Z6launchv()")
    library(venv.site / "acme/ops.abi3.so", source, venv.wheel("cuda_runtime") / "libcudart.so.12")
    venv.add_package("acme", "import torch\nfrom . import ops\n")
    assert not venv.runs("import acme")
    assert only(venv.check())[:2] == ("fail", "extension-built-without-cuda")


def compile_kernel(venv, toolkit, *flags):
    source = venv.write("acme/ops.cu", "__global__ void kernel() {}")
    command = [
        tool(toolkit) / "bin/nvcc",
        "-shared",
        "-Xcompiler=-fPIC",
        source,
        "-o",
        source.with_name("libops.so"),
    ]
    subprocess.run([*command, *flags], check=True)
    venv.add_package("acme", LOAD)


@pytest.mark.slow
def test_code_for_the_card(empty):
    compile_kernel(empty, "cuda-12.4", "-gencode=arch=compute_80,code=sm_80")
    assert empty.check(env={"FAKE_SM": 86}).ids() == []
    assert only(empty.check(env={"FAKE_SM": 90})) == (
        "fail",
        "gpu-arch-not-in-build",
        "acme 1.0 has no code for this GPU, sm_90",
    )


@pytest.mark.slow
def test_machine_code_alone_shows_that_it_needs_cuda_13(empty):
    compile_kernel(empty, "cuda-13", "-gencode=arch=compute_90,code=sm_90")
    assert empty.check(env={"FAKE_SM": 90, "FAKE_CUDA": 13000}).ids() == []
    assert empty.check(env={"FAKE_SM": 90, "FAKE_CUDA": 12020}).ids() == ["driver-too-old"]


def test_ptx_from_an_nvrtc_that_is_newer_than_the_driver(empty):
    nvrtc = library(empty.site / "nvidia/cuda_nvrtc/lib/libnvrtc.so.12", function("nvrtcGetPTX"))
    empty.register("nvidia-cuda-nvrtc-cu12", "12.8.93", "nvidia/cuda_nvrtc")
    source = "int nvrtcGetPTX(void); " + function("run", "nvrtcGetPTX()")
    library(empty.site / "acme/libops.so", source, nvrtc, runpath("$ORIGIN/../nvidia/cuda_nvrtc/lib"))
    empty.add_package("acme", LOAD)
    assert empty.check(env={"FAKE_CUDA": 12080}).ids() == []
    assert empty.check(env={"FAKE_CUDA": 12040}).ids() == ["ptx-newer-than-driver"]


def test_an_extension_that_left_out_its_cuda_code(venv):
    source = 'const char *run(void) { return "Not compiled with GPU support"; }'
    library(venv.site / "acme/libops.so", source, venv.site / "torch/lib/libtorch_cpu.so")
    venv.add_package("acme", "import torch\n")
    assert only(venv.check()) == ("fail", "extension-built-without-cuda", "acme 1.0 was built without CUDA")


def test_a_source_install_that_built_no_extension(venv):
    venv.add_package("ninja")
    venv.add_package("acme", "import torch\nimport acme_cuda\n", requires=["torch", "ninja"])
    assert not venv.runs("import acme")
    assert venv.check().ids() == ["extension-built-without-cuda"]


def test_an_editable_install_is_read_in_its_own_folder(venv, tmp_path):
    project = tmp_path / "project"
    needing(venv, project / "acme/libops.so", "libcudart.so.11.0")
    (project / "acme/__init__.py").write_text(LOAD)
    venv.write("__editable__.acme-1.0.pth", f"{project}\n")
    venv.register("acme", "1.0", "__editable__.acme-1.0.pth")
    assert not venv.runs("import acme")
    assert only(venv.check())[1] == "cuda-major-mismatch"


def test_damage_is_its_own_finding_and_the_others_are_still_judged(venv):
    cudart = venv.wheel("cuda_runtime") / "libcudart.so.12"
    for name in ("cut", "unlisted"):
        library(venv.site / name / "libops.so", "", cudart)
    needing(venv, "acme/libops.so", "libcudart.so.11.0")
    for name in ("cut", "unlisted", "acme"):
        venv.add_package(name, "import torch\n" + LOAD)
    venv.write("cut/libops.so", (venv.site / "cut/libops.so").read_bytes()[:4000])
    venv.write("unlisted-1.0.dist-info/RECORD", b"\0\xff" * 99)
    found = {
        (each["summary"].split()[0], each["id"], each["status"]) for each in venv.check().json["findings"]
    }
    assert found == {
        ("acme", "cuda-major-mismatch", "fail"),
        ("cut", "package-damaged", "fail"),
        ("unlisted", "package-damaged", "warn"),
    }


@pytest.mark.parametrize(("module", "rival"), [("acme", "acme-cpu"), ("acme_sim", "acme-sim")])
def test_a_wheel_for_the_cpu_that_overwrote_it(venv, module, rival):
    library(venv.site / module / "libops.so", "", venv.wheel("cuda_runtime") / "libcudart.so.12")
    venv.write(f"{module}/__init__.py", "import torch\n" + LOAD)
    venv.register(f"{module}-gpu", "1.0", module)
    library(venv.site / module / "libops.so", function("on_the_cpu"))
    venv.register(rival, "1.0", module)
    assert only(venv.check())[:2] == ("fail", "cpu-only-build")


@pytest.mark.parametrize("init", ["", "__path__ = __import__('pkgutil').extend_path(__path__, __name__)"])
def test_wheels_that_share_a_namespace_have_not_overwritten_each_other(venv, init):
    cudart = venv.wheel("cuda_runtime") / "libcudart.so.12"
    library(venv.site / "vendor/codec/libops.so", "", cudart, runpath(str(cudart.parent)))
    venv.write("vendor/codec/__init__.py", LOAD)
    venv.write("vendor/__init__.py", "# A licence.")
    venv.register("vendor-codec-cu12", "1.0", "vendor")
    library(venv.site / "vendor/math/libmath.so", function("on_the_cpu"))
    venv.write("vendor/__init__.py", init)
    venv.register("vendor-math", "1.0", "vendor/math", "vendor/__init__.py")
    assert venv.runs("import vendor.codec")
    assert venv.check().ids() == []


@pytest.mark.parametrize(
    "preload", ["import ctypes; ctypes.CDLL(__path__[0] + '/own/libdenoise.so.2.0.1')", ""]
)
def test_its_own_library_under_a_longer_name_than_its_soname(empty, preload):
    own = library(empty.site / "acme/own/libdenoise.so.2")
    cudart = library(empty.site / "acme/libcudart.so.12", function("cudaMalloc"))
    init = "void *PyModuleDef_Init(void *); void *PyInit_core(void) {"
    init += ' static void *def[13] = {(void *)1, [5] = "core"}; return PyModuleDef_Init(def); }'
    library(empty.site / "acme/core.so", init, own, cudart, runpath("$ORIGIN"))
    own.rename(f"{own}.0.1")
    empty.add_package("acme", f"{preload}\nfrom . import core")
    assert empty.runs("import acme") == bool(preload)
    assert empty.check().ids() == ([] if preload else ["library-missing"])


def test_a_second_finding_is_shown_when_the_first_is_ignored(venv):
    needing(venv, "acme/libops.so", "libcudart.so.11.0")
    venv.add_package("acme", LOAD + "import absent\n")
    report = venv.check()
    assert report.ids() == ["cuda-major-mismatch"]
    assert report.finding("cuda-major-mismatch")["fixes"][-1]["summary"].startswith(
        "If a fault remains, install"
    )
    assert venv.check("--ignore", "cuda-major-mismatch").ids() == ["package-dependency-missing"]


def test_a_file_without_a_number_is_one_of_the_alternatives(venv):
    library(venv.site / "acme/libops_cu12.so", "", venv.wheel("cuda_runtime") / "libcudart.so.12")
    for name in ("libops.so", "libops_cu11.so"):
        needing(venv, f"acme/{name}", "libcudart.so.11.0")
    venv.add_package("acme", "import torch\n" + LOAD.replace("libops", "libops_cu12"))
    assert venv.runs("import acme") and venv.check().ids() == []


def test_a_package_that_requires_pathfinder_finds_the_wheels_that_it_requires(venv):
    library(venv.site / "acme/libops.so", "", venv.wheel("nccl") / "libnccl.so.2")
    venv.add_package("cuda-pathfinder")
    venv.add_package("acme", requires=["nvidia-nccl-cu12"])
    assert venv.check().ids() == ["pip-cuda-libs-not-on-loader-path"]
    venv.add_package("acme", requires=["nvidia-nccl-cu12", "cuda.pathfinder"])
    assert venv.check().ids() == []


def test_an_unused_file_for_another_python_is_no_fault(venv):
    library(venv.site / "torchao/_C.cpython-39-x86_64-linux-gnu.so")
    venv.add_package("torchao")
    assert venv.check().ids() == []


def test_the_binding_of_its_library_for_the_gpu_is_for_another_python(venv):
    ops = library(venv.site / "acme/libops.so", "", venv.wheel("cuda_runtime") / "libcudart.so.12")
    library(venv.site / "acme/_ops.cpython-39-x86_64-linux-gnu.so", "", ops)
    venv.add_package("acme", "import torch\ntry:\n    from . import _ops\nexcept ImportError:\n    pass")
    assert "Python 3.9" in venv.check().finding("package-damaged")["summary"]
    library(venv.site / "acme/_main.abi3.so", "", ops, runpath("$ORIGIN"))
    venv.add_package("acme", "import torch")
    assert "package-damaged" not in venv.check().ids()


def test_a_missing_system_library_is_named_by_its_package(venv):
    cudart, numa = venv.wheel("cuda_runtime") / "libcudart.so.12", library(venv.root / "libnuma.so.99")
    library(venv.site / "acme/libops.so", "", cudart, numa)
    venv.add_package("acme", "import torch\n" + LOAD)
    assert venv.check().finding("library-missing")["fixes"][0]["summary"] == "Install libnuma"


@pytest.mark.parametrize("compiles", [False, True])
def test_cuda_source_that_nothing_compiled(venv, compiles):
    venv.write("acme/csrc/ops.cu")
    venv.write(
        "acme/ops.py", "ext = load_ext('_ext')\n" + "from torch.utils.cpp_extension import load" * compiles
    )
    venv.add_package("acme")
    assert venv.check("--require", "acme").ids("fail") == (
        [] if compiles else ["extension-built-without-cuda"]
    )


def test_a_cuda_wheel_of_a_framework_that_lost_all_its_files_fails(empty):
    library(empty.site / "cupy/_core/core.so")
    empty.write("cupy/__init__.py")
    empty.register("cupy-cuda12x", "13.6.0", "cupy")
    shutil.rmtree(empty.site / "cupy")
    assert empty.check().ids("fail") == ["framework-damaged"]


@pytest.mark.parametrize(
    ("name", "order", "gets_stub"),
    [
        ("acme-cuda", ["libcuda.so"], True),
        ("acme-cuda", ["libcuda.so.1", "libcuda.so"], False),
        ("warp-lang", ["libcuda.so", "libcuda.so.1"], True),
    ],
)
@pytest.mark.slow
def test_the_stub_is_loaded_by_who_asks_for_the_driver_without_its_number(venv, name, order, gets_stub):
    stubs = library(venv.root / "stubs/libcuda.so", function("cuInit", 34)).parent
    opens = "".join(f'if (!driver) driver = dlopen("{each}", RTLD_NOW);' for each in order)
    source = f"""#include <dlfcn.h>
        int start(void) {{ void *driver = 0; {opens} return ((int (*)(int))dlsym(driver, "cuInit"))(0); }}"""
    library(venv.site / "warp/libops.so", source)
    venv.write("warp/__init__.py", LOAD)
    venv.register(name, "1.5", "warp")
    metadata = next(venv.site.glob("*-1.5.dist-info")) / "METADATA"
    metadata.write_text("Summary: For the GPU\n" + metadata.read_text())
    # A real driver has this link too.
    (venv.root / "libcuda.so").symlink_to(fake_driver_folder() / "libcuda.so.1")
    env = first_on_path(stubs, venv.root)
    start = "import ctypes, warp; assert ctypes.CDLL(warp.__path__[0] + '/libops.so').start() == 0"
    assert venv.runs(start, env) != gets_stub
    assert venv.check(env=env).ids("fail") == (["stub-library-loaded"] if gets_stub else [])
    assert venv.runs(start, env, after=venv.cure(env))
    assert venv.check().ids() == []


@pytest.mark.parametrize("user", ["import torch, ops", "import ops", "import ops, torch"])
def test_a_dependency_that_is_loaded_after_torch(venv, user):
    library(venv.site / "ops/libops.so", "", venv.wheel("cuda_runtime") / "libcudart.so.12")
    venv.add_package("ops", LOAD)
    venv.add_package("layers", user, requires=["ops"])
    assert not venv.runs("import ops")
    assert venv.check().code == (not venv.runs("import layers")) == (user != "import torch, ops")
    assert venv.check("--require", "ops").code == 1


def test_a_record_that_opens_the_driver_only_without_its_number(empty):
    empty.add_package("taichi", "import ctypes")
    if empty.runs("import ctypes; ctypes.CDLL('libcuda.so')"):
        pytest.skip("this machine has a libcuda.so")
    assert empty.check().ids() == []
    assert empty.check("--require", "taichi").ids("fail") == ["library-missing"]
    (empty.root / "libcuda.so").symlink_to(fake_driver_folder() / "libcuda.so.1")
    assert empty.check("--require", "taichi", env=first_on_path(empty.root)).ids() == []
