"""Libraries that CMake finds itself, and libraries that toolkits no longer have."""

import pytest

from support.edits import write
from support.elves import library
from support.fixing import assert_fix_is_sound, in_process
from support.projects import as_saved
from support.toolchains import Machine

ID = "ld-missing-cuda-library"
FLAGS = ("--for", "build", "--select", ID, "--arch", "90")
CMAKE = "rm -rf ../out; cmake -S . -B ../out && cmake --build ../out"
LISTS = (
    "cmake_minimum_required(VERSION 3.18)\nproject(a C)\n"
    "find_package({} REQUIRED)\nadd_executable(a a.c)\n{}\n"
)
SETUP = "from setuptools import Extension\nExtension('a', ['a.c'], {})\n"


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    machine.use("cuda-13")
    write(machine.project, {"a.c": "int main(void) { return 0; }\n"})
    if machine.run("gcc a.c -o ../a -lcurand || gcc a.c -o ../a -lnvToolsExt").returncode == 0:
        pytest.skip("this machine has a whole toolkit in the linker's own folders")
    return machine


def check(machine):
    result = in_process("check", machine.project, *FLAGS, "--format", "json", env=machine.env)
    assert result.code in (0, 1), result.out
    return [(each["status"], each["location"]["line"]) for each in result.json["findings"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("module", "line", "name"),
    [
        ("CUDA", "target_link_libraries(a ${CUDA_curand_LIBRARY})", "curand"),
        ("CUDA", "set(L ${CUDA_CUFFT_LIBRARIES})\ntarget_link_libraries(a ${L})", "cufft"),
        ("CUDA", "cuda_add_cublas_to_target(a)", "cublas"),
        ("CUDAToolkit", "target_link_libraries(a PRIVATE CUDA::curand)", "curand"),
    ],
)
def test_a_library_is_looked_up_where_cmake_looks(machine, module, line, name):
    write(machine.project, {"CMakeLists.txt": LISTS.format(module, line)})
    machine.env["LIBRARY_PATH"] = str(library(machine.folder / f"lib/lib{name}.so").parent)
    assert machine.run(CMAKE).returncode != 0
    assert check(machine) == [("fail", 5)]
    machine.eval_env(machine.project, "--arch", "90")
    done = machine.run(CMAKE)
    assert done.returncode == 0, done.stdout
    assert check(machine) == []


@pytest.mark.parametrize(
    "line",
    [
        "if(TARGET CUDA::curand)\ntarget_link_libraries(a CUDA::curand)\nendif()",
        "if(CUDA_curand_LIBRARY)\ntarget_link_libraries(a ${CUDA_curand_LIBRARY})\nendif()",
        "set(CUDA_curand_LIBRARY m)\ntarget_link_libraries(a ${CUDA_curand_LIBRARY})",
        "target_link_libraries(a ${CUDA_CURAND_LIBRARY} ${CUDA_LIBRARIES})",
        'message(STATUS "${CUDA_curand_LIBRARY}")\nset(UNUSED ${CUDA_CUBLAS_LIBRARIES})',
    ],
)
def test_a_build_that_works_raises_nothing(machine, line):
    write(machine.project, {"CMakeLists.txt": LISTS.format("CUDA", line)})
    assert machine.run(CMAKE).returncode == 0
    assert check(machine) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "name", "text"),
    [
        ("make", "Makefile", "a: a.c\n\tgcc a.c -o a -lcublas_device -lnvToolsExt\n"),
        (
            CMAKE,
            "CMakeLists.txt",
            LISTS.format("CUDA", "target_link_libraries(a ${CUDA_nvToolsExt_LIBRARY})"),
        ),
        (
            CMAKE,
            "CMakeLists.txt",
            LISTS.format("CUDAToolkit", "target_link_libraries(a CUDA::nvToolsExt cublas_device)"),
        ),
    ],
)
def test_the_build_passes_without_a_retired_library(machine, command, name, text):
    write(machine.project, {name: text})
    assert machine.run(command).returncode != 0
    assert_fix_is_sound(machine.project, *FLAGS, env=machine.env)
    done = machine.run(command)
    assert done.returncode == 0, done.stdout
    assert check(machine) == []


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("Makefile", "L = -lm -lcublas_device -lnvToolsExt\n", "L = -lm -ldl\n"),
        ("build.sh", 'gcc a.c "-lcublas_device"\nL="-lcublas_device"\n', 'gcc a.c \nL=""\n'),
        (
            "setup.py",
            SETUP.format("libraries=['cublas_device', 'nvToolsExt']"),
            SETUP.format("libraries=['dl']"),
        ),
        (
            "CMakeLists.txt",
            LISTS.format("CUDA", "target_link_libraries(a m ${CUDA_cublas_device_LIBRARY})"),
            LISTS.format("CUDA", "target_link_libraries(a m)"),
        ),
    ],
)
def test_each_spelling_of_a_retired_library_is_patched(machine, name, before, after):
    for content, clean in as_saved(before):
        write(machine.project, {name: content})
        in_process("fix", machine.project, *FLAGS, "--apply", env=machine.env)
        assert clean((machine.project / name).read_bytes()).decode() == after


def test_a_toolkit_that_should_have_nvtx_is_told_to_install_it(machine):
    machine.use("cuda-12.4")
    write(machine.project, {"Makefile": "L = -lnvToolsExt\n"})
    assert check(machine) == [("fail", 1)]
    assert not in_process("fix", machine.project, *FLAGS, "--format", "json", env=machine.env).json["files"]
