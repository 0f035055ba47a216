"""Files that the first release wrote still open. These tests and their fixtures never change.

snapshot.json and bench-baseline.json come from a real H200. The broken machines had the tests' fake
driver and small wheels, and the model's files come from the simulated CUDA provider.
"""

import json
import shutil

import pytest

from support import onnx_models
from support.cli import gpudoctor
from support.driver import fake_driver
from support.inference import simulated
from support.tools import ROOT

V1 = ROOT / "tests/fixtures/v1"
VERDICTS = json.loads((V1 / "broken-verdicts.json").read_text())


@pytest.mark.parametrize("row", VERDICTS, ids=lambda row: " ".join((row["snapshot"], *row["arguments"])))
def test_a_broken_machine_keeps_its_verdict_and_its_cure(row):
    words = ("--from", V1 / f"broken/{row['snapshot']}.json", "--format", "json", *row["arguments"])
    result = gpudoctor("check", *words)
    found = [[each["id"], each["status"], each.get("caused_by")] for each in result.json["findings"]]
    assert (result.code, found[0]) == (row["exit_code"], row["findings"][0])
    assert [each for each in row["findings"] if each not in found] == []
    assert [each["id"] for each in result.json["checks"] if each["status"] == "error"] == []
    if row["env"]:
        assert gpudoctor("env", *words).json["changes"] == row["env"]


def test_the_healthy_machine_passes_and_differs_from_a_broken_one():
    assert gpudoctor("check", "--from", V1 / "snapshot.json", "--require", "torch,jax,cupy").code == 0
    result = gpudoctor("diff", V1 / "snapshot.json", V1 / "broken/stub-first.json", "--format", "json")
    assert (result.code, result.ids()) == (1, ["stub-libcuda-loaded", "machine-differs"])


def test_the_benchmarks_baseline_is_read():
    result = gpudoctor("bench", "--baseline", V1 / "bench-baseline.json", env=fake_driver(NAME="Other"))
    assert (result.code, "has no rates for the Other, only for the NVIDIA H200" in result.err) == (2, True)


def test_the_models_baseline_and_tuned_config_are_read(tmp_path):
    stored = ("--baseline", V1 / "model-baseline.json", "--config", V1 / "tuned-config.json")
    model = onnx_models.conv(tmp_path / "m.onnx")
    result = gpudoctor(
        "bench", model, *stored, "--duration", "0.1", "--format", "json", env=simulated(tmp_path)
    )
    assert (result.code, result.json["baseline_ms"]) == (0, pytest.approx(4.5))
    assert result.json["config"].items() >= json.loads((V1 / "tuned-config.json").read_text()).items()


def test_the_undo_journal_restores_the_files(tmp_path):
    root = shutil.copytree(V1 / "undo/fixed", tmp_path / "project")
    (root / ".gpudoctor").mkdir()
    shutil.copy(V1 / "undo/000001.applied.json", root / ".gpudoctor")
    assert gpudoctor("fix", root, "--undo").code == 0
    for name in ("Makefile", "scripts/train.sh"):
        assert (root / name).read_bytes() == (V1 / "undo/original" / name).read_bytes()


def test_the_folder_of_fixes_is_known_as_ours_and_replaced(tmp_path):
    folder = shutil.copytree(V1 / "fix-output", tmp_path / "out")
    assert gpudoctor("fix", "--from", V1 / "broken/gpus-hidden.json", "--out", folder).code == 0
    assert "CUDA_VISIBLE_DEVICES" in (folder / "env.sh").read_text()


def test_the_settings_are_read():
    same = (V1 / "snapshot.json", V1 / "snapshot.json")
    result = gpudoctor("diff", *same, "--config", V1 / "gpudoctor.toml", "--format", "json")
    assert (result.code, result.ids()) == (1, ["too-few-gpus"])
