"""What programs written against the first release rely on. These tests and their fixtures never change."""

import json
import shutil
import subprocess
import sys

import pytest

from gpudoctor import api
from support import interface
from support.cli import gpudoctor
from support.driver import fake_driver
from support.tools import ROOT

V1 = ROOT / "tests/fixtures/v1"
IDS = json.loads((V1 / "ids.json").read_text())
EXPLAIN_EACH = """
import runpy, sys
for id in sys.argv[1:]:
    sys.argv[1:] = ["explain", id]
    try:
        runpy.run_module("gpudoctor", run_name="__main__")
    except SystemExit as end:
        assert not end.code, id
"""


def test_every_command_flag_json_key_and_python_name_is_kept():
    released = (V1 / "interface.txt").read_text().splitlines()
    assert sorted(set(released) - set(interface.lines())) == []


def test_every_check_keeps_its_id_and_topic():
    report = api.diagnose(snapshot=V1 / "snapshot.json")
    assert {each.id: each.topic for each in report.checks}.items() >= IDS["checks"].items()


def test_every_id_is_explained():
    ids = [*IDS["checks"], *IDS["causes"]]
    printed = subprocess.check_output([sys.executable, "-c", EXPLAIN_EACH, *ids], text=True)
    assert [id for id in ids if id not in printed] == []


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        (["--from", V1 / "snapshot.json", "--require", "torch", "--min-gpus", "1"], 0),
        (["--from", V1 / "snapshot.json", "--min-gpus", "2"], 1),
        (["--from", V1 / "plugin.py"], 2),
        (["--select", "no-such-check"], 2),
    ],
)
def test_exit_codes(arguments, code):
    assert gpudoctor("check", *arguments).code == code


def test_the_released_example_plugin_runs_here_and_on_a_snapshot(tmp_path):
    shutil.copy(V1 / "plugin.py", tmp_path / "scratch.py")
    (tmp_path / "scratch-1.dist-info").mkdir()
    (tmp_path / "scratch-1.dist-info/METADATA").write_text("Name: scratch\nVersion: 1\n")
    (tmp_path / "scratch-1.dist-info/entry_points.txt").write_text("[gpudoctor.checks]\nscratch = scratch\n")
    env = {**fake_driver(MEMORY_MIB=2**40), "PYTHONPATH": tmp_path, "SCRATCH": tmp_path}
    assert gpudoctor("snapshot", "-o", tmp_path / "s.json", env=env).code == 0
    for source in ([], ["--from", tmp_path / "s.json"]):
        result = gpudoctor("check", *source, "--select", "site", "--format", "json", env=env)
        assert (result.code, result.ids("warn")) == (0, ["scratch-too-small"])
