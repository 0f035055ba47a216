"""ONNX Runtime with its libraries in pip's folders alone, judged with the project that uses it."""

import pytest

CAUSE = "pip-cuda-libs-not-on-loader-path"
SESSION = "ort.InferenceSession('m.onnx', providers=['CUDAExecutionProvider'])\n"
PRELOAD = "ort.preload_dlls()\n"


@pytest.mark.parametrize(
    ("version", "code", "status"),
    [
        ("1.22.0", PRELOAD + SESSION, "warn"),
        ("1.20.0", "import torch\n" + SESSION, "warn"),
        ("1.20.0", PRELOAD + SESSION, "fail"),
        ("1.22.0", SESSION + PRELOAD + SESSION, "fail"),
        ("1.22.0", PRELOAD, "fail"),
    ],
)
def test_it_only_warns_when_every_session_has_them_loaded(venv, tmp_path, version, code, status):
    venv.add_onnxruntime(venv.wheel("cublas") / "libcublas.so.12", version=version)
    assert venv.runs("import torch, onnxruntime") and not venv.runs("import onnxruntime")
    (tmp_path / "project").mkdir()
    (tmp_path / "project/serve.py").write_text(f"import onnxruntime as ort\n{code}")
    result = venv.check(tmp_path / "project")
    assert (result.finding(CAUSE)["status"], result.code) == (status, int(status == "fail"))


def test_a_cpu_build_of_torch_loads_nothing(venv, tmp_path):
    venv.add_onnxruntime(venv.wheel("cublas") / "libcublas.so.12")
    venv.write("torch/version.py", "__version__ = '2.5.1+cpu'\ncuda = None\n")
    (tmp_path / "project").mkdir()
    (tmp_path / "project/serve.py").write_text(f"import torch, onnxruntime as ort\n{SESSION}")
    assert venv.check(tmp_path / "project").ids("fail") == [CAUSE]
