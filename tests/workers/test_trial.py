"""The programs that --deep runs."""

import subprocess

from gpudoctor.workers.trial import one_node_model
from support.tools import tool


def test_the_trials_hand_made_model_runs(tmp_path):
    (tmp_path / "model.onnx").write_bytes(one_node_model(b"MatMul"))
    code = """import onnxruntime, numpy
ones = numpy.ones((4, 4), "float32")
session = onnxruntime.InferenceSession("model.onnx", providers=["CPUExecutionProvider"])
print(session.run(None, {"a": ones, "b": ones})[0].max())"""
    python = tool("onnxruntime-gpu") / "bin/python"
    assert subprocess.check_output([python, "-c", code], cwd=tmp_path).strip() == b"4.0"
