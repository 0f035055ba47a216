"""Host compilers that a project's build names, against the real nvcc, make and CMake."""

import pytest

from support.edits import write
from support.fixing import assert_fix_is_sound, in_process
from support.projects import as_saved, findings
from support.toolchains import KERNEL, Machine, posing_gcc, script

ID = "host-compiler-not-found"
FLAGS = ("--for", "build", "--select", f"{ID},host-gcc-too-new", "--arch", "90")
MAIN = "int main(void) { return 0; }\n"
CMAKE = "cmake -S . -B ../out && cmake --build ../out"
RULE = "a.o: a.cu\n\tnvcc -ccbin $(HOST) -c a.cu\n"
SETUP = "import os\nfrom torch.utils.cpp_extension import CUDAExtension\n{}\nCUDAExtension('a', ['a.cu'])\n"


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    machine.use("cuda-13")
    write(machine.project, {"a.cu": KERNEL, "b.c": MAIN, "c.cpp": MAIN})
    return machine


def check(machine, *flags):
    result = in_process("check", machine.project, *FLAGS, *flags, "--format", "json", env=machine.env)
    assert result.code in (0, 1), result.out
    return [(each["id"], each["status"], *each["location"].values()) for each in result.json["findings"]]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "files"),
    [
        ("make", {"Makefile": f"HOST = /usr/bin/g++-5\n{RULE}"}),
        (
            "make",
            {"config.mk": "MINE := g++-4.8\n", "Makefile": f"include config.mk\nHOST = $(MINE)\n{RULE}"},
        ),
        ("make", {"Makefile": "F = --compiler-bindir=/opt/gcc-5/bin\na.o:\n\tnvcc $(F) -c a.cu\n"}),
        ("make", {"Makefile": "CC = gcc-4.9\nb: b.o\n"}),
        ("sh build.sh", {"build.sh": "nvcc -ccbin g++-5 -c a.cu\n"}),
        (
            CMAKE,
            {"CMakeLists.txt": "set(CMAKE_CXX_COMPILER g++-5)\nproject(a CXX)\nadd_executable(c c.cpp)\n"},
        ),
    ],
)
def test_the_build_passes_after_the_fix(machine, command, files):
    write(machine.project, files)
    assert machine.run(command).returncode != 0
    assert check(machine) == [(ID, "fail", next(iter(files)), 1)]
    assert_fix_is_sound(machine.project, *FLAGS, env=machine.env)
    done = machine.run(f"rm -rf ../out; {command}")
    assert done.returncode == 0, done.stdout
    assert check(machine) == []


@pytest.mark.parametrize(
    ("name", "text", "old", "new"),
    [
        ("Makefile", "HOST ?= {}\n" + RULE, "g++-5", "g++"),
        ("Makefile", "ifeq ($(shell uname),Linux)\nHOST = {}\nendif\n" + RULE, "g++-5", "g++"),
        ("Makefile", "b:\n\t@{} b.c\n", "gcc-5", "gcc"),
        ("Makefile", "GCC = ccache {}\nb:\n\t$(GCC) b.c\n", "/usr/local/bin/gcc-4.8", "gcc"),
        ("CMakeLists.txt", 'set(CUDA_HOST_COMPILER "{}")\n', "/usr/bin/gcc-4.8", "gcc"),
        ("CMakeLists.txt", "list(APPEND CUDA_NVCC_FLAGS -ccbin;{})\n", "g++-5", "g++"),
        ("CMakeLists.txt", "set(MINE {})\nset(CMAKE_CUDA_HOST_COMPILER ${{MINE}})\n", "g++-5", "g++"),
        ("build.sh", "cmake -DCMAKE_C_COMPILER={} ..\n", "gcc-5", "gcc"),
        ("build.sh", "CXX={} make\n", "g++-5", "g++"),
        ("build.sh", "export CXX=${{CXX:-{}}}\nmake\n", "g++-5", "g++"),
        ("setup.py", SETUP.format('os.environ["CXX"] = "{}"'), "g++-5", "g++"),
        ("setup.py", SETUP.format('flags = ["-ccbin", "{}"]'), "/usr/bin/gcc-5", "gcc"),
        ("setup.py", SETUP.format('host = "{}"\nflags = ["-ccbin=" + host]'), "g++-5", "g++"),
    ],
)
def test_each_way_to_name_one_is_patched(machine, name, text, old, new):
    for content, clean in as_saved(text.format(old)):
        write(machine.project, {name: content})
        assert in_process("fix", machine.project, *FLAGS, "--apply", env=machine.env).code == 0
        assert clean((machine.project / name).read_bytes()).decode() == text.format(machine.bin / new)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Makefile", f"HOST = /usr/bin/g++\n{RULE}"),
        ("Makefile", f"ifeq ($(shell uname),Darwin)\nHOST = g++-5\nendif\n{RULE}"),
        ("Makefile", f"ifneq ($(wildcard /usr/bin/g++-5),)\nHOST = /usr/bin/g++-5\nendif\n{RULE}"),
        ("Makefile", f"HOST = g++-5\nifeq ($(shell which $(HOST)),)\nHOST = g++\nendif\n{RULE}"),
        ("Makefile", f"HOST = g++-5\nHOST = g++\n{RULE}"),
        ("Makefile", f"MINE ?= g++-5\nHOST = $(MINE)\n{RULE}"),
        ("Makefile", f"ifndef MINE\nMINE = g++-5\nendif\nHOST = $(MINE)\n{RULE}"),
        ("Makefile", f"CXX ?= g++-5\nHOST = $(CXX)\n{RULE}"),
        ("Makefile", f"OLD = g++-5\nF = -ccbin g++-5\nCXX = g++-5\n{RULE}"),
        ("Makefile", f"HOST = riscv64-linux-gnu-g++-5\n{RULE}"),
        (
            "Makefile",
            "OUT = gcc-5\nb:\n\tgcc b.c -o $(OUT)/b -I/usr/include/c++/5 \\\n  $(OUT)\n\techo g++-5\n",
        ),
        ("CMakeLists.txt", "if(APPLE)\nset(CMAKE_CXX_COMPILER g++-5)\nendif()\n"),
        ("CMakeLists.txt", 'project(a CXX)\nset(CMAKE_CXX_COMPILER g++-5 CACHE PATH "")\n'),
        ("arm.cmake", "set(CMAKE_SYSTEM_NAME Linux)\nset(CMAKE_CXX_COMPILER /opt/arm/bin/g++)\n"),
        ("build.sh", "apt-get install -y g++-5\nCXX=g++-5 make\n"),
        ("build.sh", "CXX=g++-5\nmake\n"),
        ("build.sh", "case $(uname) in\nDarwin) export CXX=g++-5;;\nesac\n"),
        ("setup.py", SETUP.format('os.environ["CXX"] = os.getenv("MINE", "g++-5")')),
        ("Dockerfile", "FROM a\nENV CXX=g++-5\nRUN nvcc -ccbin g++-5 a.cu\n"),
        (".github/build.sh", "CXX=g++-5 make\n"),
    ],
)
def test_a_name_that_the_build_does_not_run_is_not_reported(machine, name, text):
    machine.env["MINE"] = "g++"
    write(machine.project, {name: text})
    assert check(machine) == []


def test_an_option_that_is_off_warns(machine):
    write(machine.project, {"Makefile": f"HOST = g++\nifeq ($(OLD),1)\nHOST = g++-5\nendif\n{RULE}"})
    assert check(machine) == [(ID, "warn", "Makefile", 3)]


def test_another_machine_is_not_judged_by_this_ones_compilers(machine):
    write(machine.project, {"Makefile": f"HOST = g++-5\n{RULE}"})
    assert check(machine, "--cuda", "13.0") == []
    assert findings(machine.project, ["project", "toolchain"], cuda=(13, 0)) == []


def test_the_named_program_is_never_run(machine):
    program = script(machine.project / "bin/g++-9", f": > {machine.folder}/ran")
    write(machine.project, {"Makefile": f"HOST = {program}\n{RULE}"})
    assert check(machine) == [] and not (machine.folder / "ran").exists()


@pytest.mark.slow
def test_one_that_is_too_new_is_replaced_only_for_nvcc(machine):
    posing_gcc(machine.bin, 40, "-40")
    write(machine.project, {"Makefile": f"HOST = g++-40\n{RULE}c:\n\tg++-40 c.cpp\n"})
    assert "unsupported GNU version" in machine.run("make").stdout
    assert check(machine) == [("host-gcc-too-new", "fail", "Makefile", 1)]
    assert_fix_is_sound(machine.project, *FLAGS, env=machine.env)
    assert machine.run("make").returncode == 0
