"""The package as users get it: installed from a git URL, away from the checkout."""

import json
import shutil
import subprocess
import sys
import sysconfig
import venv
from importlib.resources import files
from pathlib import Path

import jsonschema
import pytest

from support.cli import environment, gpudoctor
from support.driver import fake_driver
from support.snapshots import REAL
from support.tools import ROOT, program

FOLDERS = {"doctor": "gpudoctor", "checks": "gpudoctor/checks", "templates": "gpudoctor/templates"}


@pytest.mark.slow
def test_an_install_from_git_holds_every_file_and_runs(tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in FOLDERS:
        shutil.copytree(ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore", ".gitattributes"):
        shutil.copy(ROOT / name, source)
    git = [program("git"), "-C", source, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "test"]):
        subprocess.run([*git, *words], check=True)
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", *offline, "--target", site, f"git+{source.as_uri()}"],
        check=True,
    )

    wanted = {
        Path(package, file.relative_to(source / folder))
        for folder, package in FOLDERS.items()
        for file in (source / folder).rglob("*")
        if file.is_file()
    }
    assert {file.relative_to(site) for file in (site / "gpudoctor").rglob("*") if file.is_file()} == wanted

    # Folders on PYTHONPATH lend the dependencies, and no .pth file leads back to the checkout.
    venv.create(tmp_path / "bare", symlinks=True)
    env = environment(
        {**fake_driver(), "PYTHONPATH": f"{site}:{sysconfig.get_path('purelib')}", "CUDA_VISIBLE_DEVICES": ""}
    )
    command = [tmp_path / "bare/bin/python", "-m", "gpudoctor", "env"]
    assert "unset CUDA_VISIBLE_DEVICES" in subprocess.check_output(
        command, env=env, cwd=tmp_path / "bare", text=True
    )


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("check", ["check", "."]),
        ("fix", ["fix", "."]),
        ("env", ["env"]),
        ("snapshot", ["snapshot"]),
        ("libs", ["libs", sys.executable]),
        ("explain-id", ["explain", "no-gpu"]),
        ("explain-log", ["explain", "log.txt"]),
        ("bench", ["bench"]),
        ("diff", ["diff", REAL, REAL]),
    ],
)
@pytest.mark.slow
def test_json_meets_the_shipped_schema(tmp_path, name, arguments):
    (tmp_path / "log.txt").write_text("/usr/bin/ld: cannot find -lnvidia-ml\n")
    (tmp_path / "a.cu").write_text("void f() { cudaThreadSynchronize(); }\n")
    env = {**fake_driver(), "CUDA_VISIBLE_DEVICES": ""}
    document = gpudoctor(*arguments, "--format", "json", env=env, cwd=tmp_path).json
    assert document["schema"] == 1
    jsonschema.validate(document, json.loads((files("gpudoctor") / f"schemas/{name}.json").read_text()))
