"""Toolkits made of real wheels of two releases. The real nvcc says what each compiles."""

import subprocess
import sys

import pytest

from support.cli import gpudoctor
from support.edits import write
from support.toolchains import KERNEL, Machine
from support.tools import tool
from support.wheels import Venv, machine

pytestmark = pytest.mark.slow

ID = "toolkit-parts-mixed"
PARTS = ("cuda_nvcc", "nvvm", "cuda_crt", "cuda_runtime", "cuda_cccl")


def toolkit(folder, newer):
    """A venv with the toolkit of CUDA 13.0, but for the `newer` parts."""
    venv = Venv.create(folder / "venv")
    files = [next(tool(f"nvcc-13.{2 * (part in newer)}").glob(f"nvidia_{part}-*")) for part in PARTS]
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--no-index", "--target", venv.site]
    subprocess.run([*install, *files], check=True)
    return venv, venv.site / "nvidia/cu13"


@pytest.mark.parametrize(
    "newer", [(), ("nvvm", "cuda_crt"), ("cuda_crt",), ("cuda_nvcc", "cuda_runtime"), PARTS[:3]], ids=str
)
def test_the_verdict_is_nvccs(tmp_path, newer):
    venv, root = toolkit(tmp_path, newer)
    host = Machine(tmp_path)
    host.env["CUDA_HOME"] = str(root)
    for header in ("cuda_runtime.h", "thrust/version.h"):
        makefile = "all:\n\t$(CUDA_HOME)/bin/nvcc -arch=sm_90 -c a.cu\n"
        write(host.project, {"a.cu": f"#include <{header}>\n{KERNEL}", "Makefile": makefile})
        built = host.run("make")
        result = host.check(host.project, "--arch", "90", "--python", venv.python, select=ID)
        assert result.ids("fail") == ([ID] if built.returncode else []), built.stdout
        if built.returncode:
            words = ("explain", "--format", "json", "--python", venv.python)
            first = gpudoctor(*words, stdin=built.stdout.encode(), env=machine(host.env)).json["findings"][0]
            assert (first["id"], first["verdict"]) == (ID, "confirmed")
            pins = result.finding(ID)["fixes"][-1]["commands"][-1]["argv"][-4:]
            assert {each.partition("==")[2] for each in pins} == {"13.0.*"}


@pytest.mark.parametrize(
    ("newer", "failing"), [(("nvvm",), ["flashinfer", "tilelang"]), (PARTS[:3], ["flashinfer"])], ids=str
)
def test_packages_that_compile_with_it(tmp_path, newer, failing):
    venv, root = toolkit(tmp_path, newer)
    # tilelang finds the wheel's nvcc by itself.
    for name, home in (("flashinfer", root), ("tilelang", None)):
        venv.add_package(name)
        env = machine({"CUDA_HOME": home, "CUDA_PATH": None, **venv.without_uv})
        words = ("--python", venv.python, "--select", ID, "--require", name, "--format", "json")
        assert gpudoctor("check", *words, env=env).ids("fail") == [ID] * (name in failing)


def test_a_toolkit_of_wheels_links_its_own_runtime_after_the_fix(tmp_path):
    venv, root = toolkit(tmp_path, ())
    host = Machine(tmp_path)
    host.env["CUDA_HOME"] = str(root)
    write(host.project, {"a.cu": KERNEL, "Makefile": "all:\n\t$(CUDA_HOME)/bin/nvcc a.cu\n"})
    if not host.run("make").returncode:
        pytest.skip("this machine's linker finds a runtime by itself")
    found = host.check("--python", venv.python, select="ld-missing-cudart").finding("ld-missing-cudart")
    (change,) = found["fixes"][0]["env"]
    host.env[change["name"]] = change["value"]
    assert host.run("make").returncode == 0
