"""Builds that need a library or header which the toolkit lacks, against the real compiler and linker."""

import pytest

from support.edits import write
from support.elves import library
from support.fixing import in_process
from support.projects import findings, places
from support.toolchains import Machine

MAIN = "int main(void) { return 0; }\n"
SETUP = """\
from setuptools import setup
from torch.utils.cpp_extension import CUDAExtension

setup(name="a", ext_modules=[CUDAExtension("a", ["a.cu"])])
"""


@pytest.fixture
def machine(tmp_path):
    machine = Machine(tmp_path)
    machine.use("cuda-12.4")
    return machine


def check(machine):
    flags = ("--for", "build", "--select", "project", "--arch", "90", "--format", "json")
    return in_process("check", machine.project, *flags, env=machine.env)


@pytest.mark.parametrize(
    ("name", "id"), [("cudnn", "ld-missing-cudnn"), ("curand", "ld-missing-cuda-library")]
)
def test_a_library_that_the_linker_does_not_find(machine, name, id):
    write(machine.project, {"Makefile": f"a: a.c\n\tgcc a.c -o a -l{name}\n", "a.c": MAIN})
    done = machine.run("make")
    if done.returncode == 0:
        pytest.skip(f"this machine's linker finds -l{name} by itself")
    assert f"cannot find -l{name}" in done.stdout
    result = check(machine)
    assert result.ids() == result.ids("fail") == [id]
    assert result.finding(id)["location"] == {"path": "Makefile", "line": 2}

    machine.env["LIBRARY_PATH"] = str(library(machine.folder / f"lib/lib{name}.so").parent)
    assert machine.run("make").returncode == 0
    assert check(machine).ids() == []


def test_a_cudnn_header_that_the_compiler_does_not_find(machine):
    write(machine.project, {"Makefile": "a.o: a.c\n\tgcc -c a.c\n", "a.c": f"#include <cudnn.h>\n{MAIN}"})
    if "cudnn.h: No such file" not in machine.run("make").stdout:
        pytest.skip("this machine's compiler finds cudnn.h by itself")
    result = check(machine)
    assert result.ids() == result.ids("fail") == ["cudnn-header-missing"]
    assert result.finding("cudnn-header-missing")["location"] == {"path": "a.c", "line": 1}

    machine.env["CPATH"] = str(write(machine.folder / "include", {"cudnn.h": "#define CUDNN_MAJOR 7\n"}))
    assert machine.run("make").returncode == 0
    assert check(machine).ids() == []


def test_an_isolated_build_has_torch_only_if_it_requires_it(tmp_path):
    id = "build-isolation-hides-torch"
    [found] = findings(write(tmp_path, {"setup.py": SETUP, "a.cu": ""}), [id])
    assert (found.id, found.status, found.location.path) == (id, "note", "setup.py")

    write(tmp_path, {"pyproject.toml": '[build-system]\nrequires = ["setuptools", "torch"]\n'})
    assert places(findings(tmp_path, [id])) == []
