"""Real wheels from PyPI, beside a small torch."""

import json
import sysconfig

import pytest

from support.cli import gpudoctor
from support.elves import library, runpath
from support.wheels import machine


def said(result):
    """All that the one finding says."""
    (finding,) = result.json["findings"]
    return finding["id"], " ".join([finding["summary"], *(each["text"] for each in finding["evidence"])])


@pytest.mark.slow
def test_bitsandbytes_picks_its_library_by_torchs_cuda(venv):
    venv.add_real("bitsandbytes")
    venv.write("torch/version.py", "__version__ = '2.11.0+cu130'\ncuda = '13.0'\n")
    id, text = said(venv.check("--select", "no-binary-for-cuda"))
    assert id == "no-binary-for-cuda" and "libbitsandbytes_cuda130.so" in text and "11.7 to 12.8" in text


@pytest.mark.slow
def test_ctranslate2_opens_cublas_by_name_and_asks_for_an_executable_stack(empty, tmp_path):
    empty.add_real("ctranslate2")
    if empty.runs("import ctypes; ctypes.CDLL('libcublas.so.12')"):
        pytest.skip("this machine has cuBLAS 12")
    assert "libcublas.so.12" in said(empty.check())[1]
    file = tmp_path / "machine.json"
    gpudoctor("snapshot", "--python", empty.python, "-o", file, env=machine())
    snapshot = json.loads(file.read_text())
    for glibc, refused in (([2, 40], False), ([2, 41], True)):
        snapshot["facts"]["host"]["value"]["glibc"] = glibc
        file.write_text(json.dumps(snapshot))
        result = gpudoctor("check", "--from", file, "--format", "json")
        assert ("executable-stack-refused" in result.ids("fail")) == refused


def test_torchtext_was_built_for_another_torch(venv):
    venv.add_real("torchtext")
    for name in ("libc10.so", "libtorch.so", "libtorch_python.so"):
        library(venv.site / "torch/lib" / name)
    assert said(venv.check())[0] == "cxx-abi-mismatch"


def test_files_for_other_releases_of_torch_raise_no_alarm(venv):
    venv.add_real("torch_c_dlpack_ext")
    assert venv.check().ids() == []


def test_torchcodec_has_a_file_for_each_ffmpeg(venv):
    venv.add_real("torchcodec")
    for name in ("libc10.so", "libtorch.so", "libtorch_python.so"):
        library(venv.site / "torch/lib" / name)
    if any(venv.runs(f"import ctypes; ctypes.CDLL('libavutil.so.{major}')") for major in range(56, 60)):
        pytest.skip("this machine has FFmpeg")
    assert "libavutil.so.59" in said(venv.check())[1]


def test_numba_cuda_does_not_work_under_numpy_2_5(empty):
    empty.add_real("numba_cuda")
    empty.add_package("numpy", version="2.5.2")
    assert (
        "requires numpy<2.5"
        in said(
            empty.check(
                "--select", "package-version-conflict", "--ignore", "package-dependency-missing,libraries"
            )
        )[1]
    )


def test_a_module_that_was_built_for_numpy_1(venv):
    """No small GPU wheel was, so numexpr is given a library for the GPU."""
    venv.add_real("numexpr")
    assert not venv.runs("import numexpr", {"PYTHONPATH": sysconfig.get_path("purelib")})
    library(
        venv.site / "numexpr/libgpu.so",
        "",
        venv.wheel("cuda_runtime") / "libcudart.so.12",
        runpath("$ORIGIN/../nvidia/cuda_runtime/lib"),
    )
    venv.register("numexpr", "2.8.4", "numexpr")
    venv.add_package("numpy", version="1.26.4")
    assert venv.check().ids() == []
    (venv.site / "numpy-1.26.4.dist-info").rename(venv.site / "numpy-2.0.0.dist-info")
    assert venv.check().ids("fail") == ["numpy-abi-mismatch"]


def test_an_imported_requirement_that_was_built_for_numpy_1(venv):
    venv.add_real("numexpr")
    venv.add_package("numpy", version="2.0.0")
    venv.add_package("trainer", "try:\n    import numexpr\nfinally:\n    pass\n", requires=["numexpr"])
    assert venv.check("--require", "trainer").ids("warn") == ["numpy-abi-mismatch"]
    venv.add_package("trainer", "import numexpr\n", requires=["numexpr"])
    assert not venv.runs("import trainer", {"PYTHONPATH": sysconfig.get_path("purelib")})
    result = venv.check("--require", "trainer")
    assert result.ids("fail") == ["numpy-abi-mismatch"]
    assert "trainer 1.0 imports numexpr, which was built for numpy 1" in said(result)[1]


def test_an_undeclared_requirement_is_for_the_cuda_of_torch(venv):
    venv.add_package("transformer-engine", version="2.5.0")
    venv.write("torch/version.py", "__version__ = '2.5.1+cu130'\ncuda = '13.0'\n")
    assert "requires transformer-engine-cu13" in said(venv.check("--ignore", "libraries,frameworks"))[1]
