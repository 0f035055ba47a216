"""The import path that we work out, against the interpreter's own."""

import json
import os
import subprocess

import pytest

from gpudoctor.core.settings import Settings
from gpudoctor.probes.python import python_environment
from gpudoctor.system.children import Deadline


def read(python):
    return python_environment.function(Settings(python=python), Deadline.after(60))


def real_path(python):
    code = "import sys, json, os; print(json.dumps([os.path.dirname(os.__file__), *sys.path[1:]]))"
    stdlib, *path = json.loads(subprocess.check_output([python, "-c", code]))
    return tuple(
        each
        for each in dict.fromkeys(path)
        if os.path.isdir(each) and each not in (stdlib, f"{stdlib}/lib-dynload")
    )


@pytest.mark.parametrize("kind", ["plain", "pth", "code", "system-site", "shim"])
def test_the_path_is_the_interpreters_own(empty, tmp_path, monkeypatch, kind):
    for name in ("first", "ünï code", "last"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYTHONPATH", f"first::{tmp_path}/first:/nowhere")
    python = empty.python
    if kind == "pth":
        empty.write("b.pth", f"# comment\r\n{tmp_path}/last\r\nimport os\r\n/nowhere\r\n")
        empty.write("a.pth", os.path.relpath(tmp_path / "ünï code", empty.site))
    elif kind == "code":
        empty.write("a.pth", f"import sys; sys.path.insert(0, {str(tmp_path / 'last')!r})")
    elif kind == "system-site":
        settings = empty.root / "pyvenv.cfg"
        settings.write_text(settings.read_text().replace("= false", "= true"))
    elif kind == "shim":
        python = tmp_path / "shim"
        python.write_text(f'#!/bin/sh\necho noise >&2; exec "{empty.python}" "$@"\n')
        python.chmod(0o755)
    found = read(python)
    assert found.path == real_path(python)
    assert (found.kind, found.binary) == ("venv", os.path.realpath(empty.python))
    assert found.site_packages == str(empty.site)


def test_an_editable_install_is_found_after_the_path(empty, tmp_path):
    (tmp_path / "src/torch").mkdir(parents=True)
    (tmp_path / "src/torch/__init__.py").touch()
    mapping = {"torch": str(tmp_path / "src/torch")}
    empty.write("__editable___torch_2_9_finder.py", f"MAPPING: dict[str, str] = {mapping!r}\n")
    empty.write("torch/__init__.py")
    assert read(empty.python).modules["torch"] == (str(empty.site / "torch"), mapping["torch"])


def test_only_distributions_that_bear_on_gpu_work_are_listed(empty):
    empty.register("nvidia-cudnn-cu12", "9.1.0.70")
    empty.register("our-private-package", "1.0")
    assert [str(each) for each in read(empty.python).distributions] == ["nvidia-cudnn-cu12 9.1.0.70"]
