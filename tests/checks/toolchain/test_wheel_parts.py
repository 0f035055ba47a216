"""Headers and libraries that the toolkit lacks and NVIDIA's wheels have, with the real compilers."""

import shlex

import pytest

from support.edits import write
from support.elves import library
from support.fixing import in_process
from support.toolchains import Machine
from support.tools import program
from support.wheels import Venv

ID = "toolkit-dev-headers-missing"
# As NVIDIA's does, it takes one of the runtime's headers from beside itself.
CUBLAS = '#include "cuComplex.h"\nextern "C" int cublasCreate();\n'
MAIN = "#include <cublas_v2.h>\nint main() { return cublasCreate(); }\n"
MAKEFILE = """\
all:
\tnvcc a.cu -o a -lcublas && ./a
\tg++ -isystem $(CUDA_HOME)/targets/x86_64-linux/include -x c++ a.cu -o b -lcublas && ./b
"""
SETUP = "from torch.utils.cpp_extension import CUDAExtension\nCUDAExtension('a', ['src/a.cu'])\n"


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    machine.use("cuda-13")
    for name in ("mkdir", "ln"):
        (machine.bin / name).symlink_to(program(name))
    write(machine.project, {"a.cu": MAIN, "Makefile": MAKEFILE})
    if "cublas_v2.h: No such file" not in machine.run("g++ -E -x c++ a.cu").stdout:
        pytest.skip("this machine's compiler finds cublas_v2.h by itself")
    return machine


def wheels(machine, version, runtime="#error the wheel hides the toolkit's header\n"):
    venv, folder = Venv.create(machine.folder / "venv"), f"nvidia/cu{version // 1000}"
    venv.write(f"{folder}/include/cublas_v2.h", CUBLAS)
    venv.write(f"{folder}/include/cuda_runtime_api.h", f"#define CUDART_VERSION {version}\n{runtime}")
    for name in ("cuda_runtime.h", "cuComplex.h"):
        venv.write(f"{folder}/include/{name}", runtime)
    venv.write(f"{folder}/lib/libcudart_static.a", "not the toolkit's")
    library(venv.site / folder / "lib/libcublas.so.13", "int cublasCreate(void) { return 0; }")
    return venv


def check(machine, *flags):
    return machine.check(machine.project, "--arch", "90", *flags, select=f"{ID},ld-missing-cuda-library")


@pytest.mark.slow
@pytest.mark.parametrize("with_project", [True, False])
def test_another_minor_versions_wheels_give_only_what_the_toolkit_lacks(machine, with_project):
    flags = ("--python", wheels(machine, 13000).python)
    found = check(machine, *flags).json["findings"]
    assert [each["fixes"][0]["summary"].split()[0] for each in found] == ["Take"] * 3

    if not with_project:
        found = machine.check(*flags, select="build-environment").json["findings"]
    fixes = [each["fixes"][0 if with_project else 1] for each in found]
    for command in 2 * [command for fix in fixes for command in fix["commands"]]:
        assert machine.run(shlex.join(command["argv"])).returncode == 0
    machine.eval_env(*[machine.project] * with_project, "--arch", "90", *flags)
    done = machine.run("make" if with_project else "nvcc a.cu -o a -lcublas")
    assert done.returncode == 0, done.stdout
    assert check(machine, *flags).ids() == []


@pytest.mark.slow
def test_the_same_versions_headers_need_only_env(machine):
    venv = wheels(machine, 13020, runtime="")
    machine.eval_env(machine.project, "--arch", "90", "--python", venv.python)
    assert machine.run("nvcc -c a.cu").returncode == 0


def test_another_major_versions_wheels_are_not_offered(machine):
    result = check(machine, "--python", wheels(machine, 12090).python)
    assert {each["fixes"][0]["summary"].split()[0] for each in result.json["findings"]} == {"Install"}
    assert (
        "venv"
        not in in_process("env", "--for", "build", "--python", machine.folder / "venv", env=machine.env).out
    )


def test_a_wheel_with_a_folder_of_its_own_is_known_by_its_name(machine):
    machine.use("cuda-12.4")
    venv = Venv.create(machine.folder / "venv")
    header = venv.write("nvidia/cublas/include/cublas_v2.h", CUBLAS)
    venv.register("nvidia-cublas-cu12", "12.1.3.1", "nvidia/cublas")
    fix = check(machine, "--python", venv.python).finding(ID)["fixes"][0]
    assert [(each["name"], each["value"]) for each in fix["env"]] == [("CPATH", str(header.parent))]


@pytest.mark.parametrize(
    ("source", "status"),
    [('#include "ops.h"\n', "fail"), ('#ifdef EXTRA\n#include "ops.h"\n#endif\n', "warn"), ("", "warn")],
)
def test_a_header_that_a_source_includes_is_compiled(machine, source, status):
    (machine.project / "Makefile").unlink()
    files = {
        "setup.py": SETUP,
        "a.cu": "",
        "src/a.cu": source,
        "src/ops.h": "#ifndef OPS_H\n#define OPS_H\n#include <utils.h>\n#endif\n",
        "include/utils.h": "#pragma once\n#include <ATen/cuda/CUDAContext.h>\n",
    }
    write(machine.project, files)
    assert check(machine).finding(ID)["status"] == status
