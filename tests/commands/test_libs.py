import os
import shutil
import sys
import sysconfig

import pytest

from support import elves
from support.cli import gpudoctor

CLEAN = {"LD_LIBRARY_PATH": None, "LD_PRELOAD": None}


def libs(*args, **env):
    result = gpudoctor("libs", *args, "--format", "json", env=CLEAN | env)
    return result.code, {each["name"]: each for each in result.json["libraries"]}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("libs é")
    inner = elves.library(root / "lib/libinner.so.1", "int inner;")
    outer = elves.library(
        root / "lib/libouter.so.1", "extern int inner; int outer() { return inner; }", inner
    )
    elves.library(root / "other/libinner.so.1")
    elves.executable(root / "bin/by-rpath", outer, inner.parent / inner.name, elves.rpath("$ORIGIN/../lib"))
    elves.executable(
        root / "bin/by-runpath", outer, "-Wl,--allow-shlib-undefined", elves.runpath("$ORIGIN/../lib")
    )
    module = root / "pkg/sub" / f"_fast{sysconfig.get_config_var('EXT_SUFFIX')}"
    elves.library(module, "int PyInit__fast;", inner, elves.runpath("$ORIGIN/../../lib"))
    (root / "pkg/__init__.py").write_text("raise SystemExit('imported')")
    (root / "pkg/sub/__init__.py").write_text("raise SystemExit('imported')")
    return root


def test_json_names_the_path_the_way_and_what_is_hidden(root):
    code, found = libs(root / "bin/by-rpath", LD_LIBRARY_PATH=root / "other")
    inner = found["libinner.so.1"]
    assert (code, inner["path"], inner["via"]) == (0, f"{root}/lib/libinner.so.1", "RPATH")
    assert inner["shadowed"] == [f"{root}/other/libinner.so.1"]
    assert found["libc.so.6"]["via"] in ("cache", "default")


def test_a_runpath_does_not_serve_a_librarys_own_needs(root):
    code, found = libs(root / "bin/by-runpath")
    assert (code, found["libinner.so.1"]["path"]) == (1, None)
    text = gpudoctor("libs", root / "bin/by-runpath", env=CLEAN).out
    assert "not found" in text and f"for    {root}/lib/libouter.so.1" in text and "FAILED: 1 of" in text


def test_symbols_are_checked_on_request(root):
    args, env = ("libs", root / "bin/by-runpath"), {"LD_LIBRARY_PATH": root / "other"}
    assert gpudoctor(*args, env=env).code == 0
    result = gpudoctor(*args, "--symbols", env=env)
    assert result.code == 1 and "inner   (needed by libouter.so.1)" in result.out


@pytest.mark.parametrize("name", ["pkg", "pkg.sub._fast"])
def test_an_import_name_is_found_without_importing(root, name):
    code, found = libs(name, "--python", sys.executable, PYTHONPATH=root)
    assert (code, found["libinner.so.1"]["path"]) == (0, f"{root}/lib/libinner.so.1")


def test_a_soname_and_a_command(root):
    assert (
        libs("libinner.so.1", LD_LIBRARY_PATH=root / "other")[1]["libinner.so.1"]["via"] == "LD_LIBRARY_PATH"
    )
    assert "libouter.so.1" in libs("by-rpath", PATH=f"{root}/bin:{os.environ['PATH']}")[1]


def test_a_broken_copy_ends_the_search(root, tmp_path):
    (tmp_path / "libouter.so.1").write_bytes((root / "lib/libouter.so.1").read_bytes()[:3000])
    code, found = libs(root / "bin/by-runpath", LD_LIBRARY_PATH=tmp_path)
    assert code == 1 and "truncated" in found["libouter.so.1"]["problem"]
    assert found["libouter.so.1"]["shadowed"] == [f"{root}/lib/libouter.so.1"]


def test_cudnn_parts_are_followed(tmp_path):
    cudnn = elves.library(tmp_path / "libcudnn.so.8", "", elves.runpath("$ORIGIN"))
    part = elves.library(tmp_path / "libcudnn_ops_infer.so.8")
    code, found = libs(cudnn)
    assert (code, found["libcudnn_cnn_infer.so.8"]["when"]) == (1, "run time")
    shutil.copy(part, tmp_path / "libcudnn_cnn_infer.so.8")
    assert libs(cudnn)[0] == 0


@pytest.mark.parametrize(
    ("target", "reason"),
    [
        ("script.sh", "it is a script"),
        ("./absent", "No such file"),
        ("absent.module", "there is no file, Python module or command"),
        ("textwrap", "written in Python"),
        (".", "no compiled Python module"),
    ],
)
def test_bad_input_exits_2(tmp_path, target, reason):
    (tmp_path / "script.sh").write_text("#!/bin/sh\n")
    result = gpudoctor("libs", target, cwd=tmp_path)
    assert (result.code, result.out) == (2, "") and reason in result.err
