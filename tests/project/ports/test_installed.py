"""What is gone, and what a header brings, is asked of the installed headers."""

import pytest

from support.edits import write
from support.fixing import assert_fix_is_sound, fix
from support.toolchains import Machine, script, toolkit_without

SETUP = """import torch
from torch.utils.cpp_extension import CUDAExtension
{}
setup(ext_modules=[CUDAExtension("a", ["a.cu"], extra_compile_args=["-std=c++17"])])
"""


@pytest.fixture
def machine(tmp_path):
    made = Machine(tmp_path)
    made.use("cuda-13")
    return made


def found(machine, select):
    report = machine.check(machine.project, select=select).json
    assert not [each for each in report["checks"] if each["status"] == "error"]
    return [(each["status"], each["summary"]) for each in report["findings"]]


def install_torch(machine, venv, version, headers):
    venv.add_package("torch", version=version)
    write(venv.site / "torch/include", headers)
    machine.env["VIRTUAL_ENV"] = str(venv.root)


def test_a_toolkit_that_still_has_a_name_is_believed(machine, tmp_path):
    machine.write(a_cu="void f() { cudaThreadExit(); }\n")
    assert found(machine, "cuda-api-removed") == [("fail", "cudaThreadExit was removed in CUDA 13.0")]
    root = machine.use(toolkit_without(tmp_path / "cuda", "cuda-13", "include/cuda_runtime_api.h"))
    write(next(root.glob("targets/*/include")), {"cuda_runtime_api.h": "cudaError_t cudaThreadExit(void);\n"})
    assert found(machine, "cuda-api-removed") == []


@pytest.mark.parametrize(
    ("version", "header", "expected"),
    [
        ("9.0.0", "#define AT_CHECK(x)\n", []),
        ("1.4.0", "// #define AT_CHECK(x)\n", [("fail", "AT_CHECK is not in torch 1.4")]),
        ("1.4.0", None, []),
        ("2.0.0", None, [("fail", "AT_CHECK was removed in torch 1.5")]),
    ],
)
def test_torchs_headers_decide_and_else_its_version(machine, empty, version, header, expected):
    install_torch(machine, empty, version, {"c10/util/Exception.h": header} if header else {})
    machine.write(a_cu="void f() { AT_CHECK(x); }\n")
    assert found(machine, "torch-api-removed") == expected


def test_ffi_has_no_port(machine, empty):
    install_torch(machine, empty, "2.0.0", {})
    machine.write(build_py="from torch.utils.ffi import create_extension\n")
    assert found(machine, "torch-api-removed") == [("fail", "torch.utils.ffi was removed in torch 1.0")]


@pytest.mark.parametrize(
    ("version", "least", "standard"),
    [("2.13.0", None, None), ("2.14.1", None, 20), ("2.14.1", "201703", None), ("9.0.0", "202302", 23)],
)
def test_the_standard_is_the_one_that_torch_asks_for(machine, empty, version, least, standard):
    header = f"#if !defined(_MSC_VER) && __cplusplus < {least}L\n#error Too old\n#endif\n"
    install_torch(machine, empty, version, {"ATen/ATen.h": header} if least else {})
    machine.write(setup_py=SETUP.format(""), a_cu="")
    expected = [("fail", f"The build asks for C++17, but needs C++{standard}")] if standard else []
    assert found(machine, "cxx-standard-too-old") == expected


@pytest.mark.parametrize(("libraries", "count"), [("${TORCH_LIBRARIES}", 1), ("TH luaT", 0)])
def test_cmake_needs_torchs_standard_only_for_libtorch(machine, empty, libraries, count):
    install_torch(machine, empty, "2.14.0", {})
    lists = f"set(CMAKE_CXX_STANDARD 14)\nfind_package(Torch)\ntarget_link_libraries(a {libraries})\n"
    machine.write(CMakeLists_txt=lists)
    assert len(found(machine, "cxx-standard-too-old")) == count


def test_the_standard_may_stand_in_a_module_that_setup_imports(machine, empty):
    install_torch(machine, empty, "2.13.0", {})
    flags = "cxx = ['-std=c++11']\n"
    machine.write(setup_py=SETUP.format("from flags import cxx"), flags_py=flags, other_py=flags, a_cu="")
    assert found(machine, "cxx-standard-too-old") == [("fail", "The build asks for C++11, but needs C++17")]


@pytest.mark.parametrize(
    ("test", "fails"),
    [
        ('if not torch.cuda.is_available():\n    raise RuntimeError("need a GPU")', True),
        ("assert torch.cuda.is_available()", True),
        ("if torch.cuda.is_available() and CUDA_HOME:\n    extension = CUDAExtension", True),
        ("if torch.cuda.is_available() or CUDA_HOME is not None:\n    extension = CUDAExtension", False),
        ("if torch.cuda.is_available():\n    with_cuda = torch.cuda.get_device_capability()", False),
        ('if not torch.cuda.is_available():\n    print("cross-compiling")', False),
    ],
)
def test_a_setup_that_needs_to_see_a_gpu(machine, test, fails):
    machine.write(setup_py=SETUP.format(test), a_cu="")
    assert [status for status, _ in found(machine, "setup-needs-visible-gpu")] == ["fail"] * fails
    if fails:
        flags = ("--for", "build", "--select", "setup-needs-visible-gpu")
        script = assert_fix_is_sound(machine.project, *flags, env=machine.env, unsafe=True)["setup.py"]
        assert b"(torch.cuda.is_available() or torch.version.cuda is not None)" in script


def test_a_setup_that_asks_the_gpu_gets_advice(machine):
    machine.write(setup_py=SETUP.format("arch = torch.cuda.get_device_capability()"), a_cu="")
    summary = "setup.py calls torch.cuda.get_device_capability, and no GPU is visible"
    assert found(machine, "setup-needs-visible-gpu") == [("fail", summary)]


def test_force_cuda_is_honoured(machine):
    test = 'if torch.cuda.is_available() or os.getenv("FORCE_CUDA") == "1":\n    extension = CUDAExtension'
    machine.write(setup_py=SETUP.format(test), a_cu="")
    assert found(machine, "setup-needs-visible-gpu")
    machine.eval_env(machine.project, "--select", "setup-needs-visible-gpu")
    assert machine.env["FORCE_CUDA"] == "1" and not found(machine, "setup-needs-visible-gpu")


@pytest.mark.slow
@pytest.mark.parametrize(
    "files",
    [
        {"a_cu": "#include <thrust/device_ptr.h>\nvoid f(int *p) { thrust::sort(p, p + 1); }\n"},
        {"a_cu": "__global__ void k(float *p) { *p = FLT_MAX; }\n"},
        {"a_cu": '#include "b.h"\n#include <stdint.h>\n', "b_h": "#pragma once\nuint32_t x;\n"},
        {"a_cu": '#include <vector>\nvoid f() { throw std::runtime_error(""); }\n'},
    ],
)
def test_a_lost_include_is_added(machine, files):
    machine.write(**files)
    assert machine.run("nvcc -c a.cu -o ../a.o").returncode
    assert [status for status, _ in found(machine, "std-header-not-included")] == ["fail"]
    assert_fix_is_sound(
        machine.project, "--for", "build", "--select", "std-header-not-included", env=machine.env
    )
    assert machine.run("nvcc -c a.cu -o ../a.o").returncode == 0


@pytest.mark.parametrize(
    "text",
    [
        '#include <system_error>\nvoid f() { throw std::runtime_error(""); }\n',
        "int most = INT_MAX;\n",
        "typedef unsigned uint32_t;\nuint32_t x;\n",
        "#include <unknown/library.h>\nuint32_t x;\n",
        "#ifdef OPTION\nuint32_t x;\n#endif\n",
    ],
)
def test_a_name_that_may_be_there_is_not_reported(machine, text):
    machine.write(a_cu=text)
    assert found(machine, "std-header-not-included") == []


@pytest.mark.parametrize(
    "other",
    [
        {"main_cu": '#include <stdint.h>\n#include "a.cu"\n'},
        {"Makefile": "a.o:\n\tnvcc -include common.h -c a.cu\n"},
        {"run_py": "cupy.RawModule(code=PRELUDE + open('a.cu').read())\n"},
    ],
)
def test_a_source_that_gets_its_headers_from_elsewhere_is_not_reported(machine, other):
    machine.write(a_cu="uint32_t x;\n", **other)
    assert found(machine, "std-header-not-included") == []


@pytest.mark.slow
def test_the_compiler_finds_the_lost_includes_that_reading_cannot(machine):
    machine.write(
        a_cu="#ifdef OPTION\nuint32_t x;\n#endif\n", Makefile="a.o:\n\tnvcc -DOPTION -c a.cu -o ../a.o\n"
    )
    flags = (
        "--for",
        "build",
        "--select",
        "std-header-not-included",
        "--compile",
        "--apply",
        "--format",
        "json",
    )
    report = fix(machine.project, *flags, env=machine.env).json
    assert (report["files"], report["remaining"], machine.run("make").returncode) == (["a.cu"], [], 0)


EXTENSION = """import os
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
setup(ext_modules=[CUDAExtension("a", ["src/a.cu"], {})], cmdclass={{"build_ext": BuildExtension}})
"""


@pytest.mark.parametrize(
    ("folders", "has_ninja", "fails"),
    [
        ('include_dirs=["include"]', True, True),
        ('extra_compile_args={"nvcc": ["-I{}".format("include")]}', True, True),
        ('include_dirs=["include"]', False, False),
        ('include_dirs=["include", os.path.abspath("include")]', True, False),
        ('include_dirs=["src"]', True, False),
    ],
)
def test_a_relative_include_folder_under_ninja(machine, folders, has_ninja, fails):
    files = {"src/a.cu": '#include "b.h"\n', "src/b.h": '#include "c.h"\n', "include/c.h": ""}
    write(machine.project, files | {"setup.py": EXTENSION.format(folders)})
    if has_ninja:
        script(machine.bin / "ninja", "")
    assert [status for status, _ in found(machine, "setup-relative-include")] == ["fail"] * fails
    if fails:
        flags = ("--for", "build", "--select", "setup-relative-include")
        changed = assert_fix_is_sound(machine.project, *flags, env=machine.env)
        assert b": BuildExtension.with_options(use_ninja=False)}" in changed["setup.py"]
