"""Extensions against a torch of one class, both compiled by g++, with the real import as the truth."""

import subprocess
import sys

import pytest

from gpudoctor.checks.libraries.old_libstdcxx import old_libstdcxx
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.probes.extensions import extensions
from support import elves
from support.cli import gpudoctor
from support.tools import program

HEADER = """#include <string>
namespace c10 { struct SourceLocation {}; struct Error { Error(SourceLocation, std::string); };
void newer(); }
"""


def compile_cxx(path, source, abi, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    command = [
        program("g++"),
        "-shared",
        "-fPIC",
        f"-D_GLIBCXX_USE_CXX11_ABI={abi}",
        "-x",
        "c++",
        "-",
        "-x",
        "none",
    ]
    subprocess.run([*command, "-o", path, *flags], input=(HEADER + source).encode(), check=True)
    return path


@pytest.fixture(scope="module")
def c10(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    source = "c10::Error::Error(SourceLocation, std::string) {}"
    library = compile_cxx(site / "torch/lib/libc10.so", source, 1, "-Wl,-soname=libc10.so")
    (site / "torch/__init__.py").touch()
    return library


@pytest.mark.parametrize(
    ("abi", "call", "said"),
    [(1, "", None), (0, "", "other C++ string ABI"), (1, "c10::newer();", "another torch")],
)
@pytest.mark.slow
def test_the_check_agrees_with_the_import(c10, abi, call, said):
    site = c10.parents[2]
    module = compile_cxx(
        site / "flash_attn_2_cuda.so", f'void f() {{ c10::Error({{}}, "x"); {call} }}', abi, c10
    )
    script = f"import ctypes; ctypes.CDLL({str(c10)!r}); ctypes.CDLL({str(module)!r})"
    assert (subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == 0) == (not said)

    args = ("--select", "cxx-abi-mismatch", "--python", sys.executable, "--format", "json")
    result = gpudoctor("check", *args, env={"PYTHONPATH": site})
    assert result.code == bool(said)
    assert not said or said in result.finding("cxx-abi-mismatch")["summary"]


def test_a_cached_extension_that_gets_an_older_libstdcxx(c10, tmp_path, monkeypatch):
    module = tmp_path / "cache/plugin/plugin.so"
    compile_cxx(module, 'void f() { c10::Error({}, "x"); }', 1, c10)
    (tmp_path / "map").write_text("GLIBCXX_3.4 { old; };")
    elves.library(tmp_path / "lib/libstdc++.so.6", "int old;", f"-Wl,--version-script={tmp_path}/map")
    python = PythonEnvironment(
        executable=sys.executable, binary=sys.executable, prefix=str(tmp_path), kind="conda",
        modules={"torch": (str(c10.parents[1]),)},
    )  # fmt: skip
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path / "cache"))
    assert list(old_libstdcxx(extensions.function(python), python)) == []
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path / "lib"))
    (finding,) = old_libstdcxx(extensions.function(python), python)
    assert "GLIBCXX_3.4.21" in finding.evidence[-1].text and finding.fixes[0].commands[0].argv[0] == "conda"
