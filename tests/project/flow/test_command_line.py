"""The founding cases, as a user meets them: check, fix, and run the program."""

import subprocess

import pytest

from support.caffe import HEADER
from support.cli import gpudoctor
from support.elves import library
from support.fixing import assert_fix_is_sound
from support.sources import write
from support.tools import program
from support.wheels import Venv, machine

THREADS = ("--for", "project", "--select", "threads")
OPTIONS = ("--for", "project", "--select", "inference,device-index-out-of-range", "--gpus", "1")

SLOW_IN_A_WORKER = """
    #include <caffe/caffe.hpp>
    #include <thread>
    #include "caffe_api.h"

    caffe::Net<float> net;

    void demo(bool run_in_worker_thread) {
      if (run_in_worker_thread) {
        CaffeApi::set_mode(true, 0, 1234);
      }
      net.Forward();
    }

    int main() {
      CaffeApi::set_mode(true, 0, 1234);
      demo(false);
      std::thread worker(demo, false);
      worker.join();
    }
    --- caffe_api.h
    struct CaffeApi { static void set_mode(bool gpu, int device, unsigned seed); };
"""
WRAPPER = """
    #include <caffe/caffe.hpp>
    #include "caffe_api.h"
    void CaffeApi::set_mode(bool gpu, int device, unsigned) {
      caffe::Caffe::SetDevice(device);
      caffe::Caffe::set_mode(gpu ? caffe::Caffe::GPU : caffe::Caffe::CPU);
    }
"""


@pytest.mark.slow
def test_caffe_in_a_worker_thread(tmp_path):
    project, elsewhere = tmp_path / "my app", tmp_path / "sdk"
    write(project, SLOW_IN_A_WORKER, "main.cpp")
    write(elsewhere, WRAPPER, "wrapper.cpp")
    write(elsewhere, HEADER, "caffe/caffe.hpp")

    def run():
        build = [program("g++"), "-pthread", "-I.", "-I../sdk", "main.cpp", "../sdk/wrapper.cpp", "-o../app"]
        subprocess.run(build, cwd=project, check=True)
        return subprocess.check_output([tmp_path / "app"], text=True).split()

    assert run() == ["gpu0", "cpu0"]
    result = gpudoctor("check", project, *THREADS, "--fail-on", "warn", "--format", "json")
    assert (result.code, result.ids()) == (1, ["caffe-mode-not-set-in-thread"])
    assert result.finding("caffe-mode-not-set-in-thread")["location"] == {"path": "main.cpp", "line": 17}
    assert_fix_is_sound(project, *THREADS, unsafe=True)
    assert run() == ["gpu0", "gpu0"]


TUTORIAL = """
    import onnxruntime as ort

    options = {
        "device_id": 1,
        "arena_extend_strategy": "kNextPowerOfTwo",
        "gpu_mem_limit": 2e9,
        "cudnn_conv_algo_search": "DEFAULT",
        "do_copy_in_default_steam": True,
        "use_tf32": 0,  # gpudoctor: ignore[ort-provider-option-invalid]
    }
    options["user_compute_stream"] = str(stream)
    session = ort.InferenceSession("model.onnx", providers=[("CUDAExecutionProvider", options)])
    --- requirements.txt
    onnxruntime-gpu==1.17.0
    --- serve.yaml
    providers:
      - CUDAExecutionProvider: {device_id: 2}
"""


def test_provider_options_of_a_tutorial(tmp_path):
    write(tmp_path, TUTORIAL)

    def found():
        result = gpudoctor("check", tmp_path, *OPTIONS, "--format", "json")
        assert result.code == 1
        return sorted((*each["location"].values(), each["id"]) for each in result.json["findings"])

    too_new = ("main.py", 11, "ort-provider-option-invalid")
    assert found() == [
        ("main.py", 4, "device-index-out-of-range"),
        ("main.py", 6, "ort-provider-option-invalid"),
        ("main.py", 7, "ort-conv-search-slow"),
        ("main.py", 8, "ort-provider-option-invalid"),
        too_new,
        ("serve.yaml", 2, "device-index-out-of-range"),
    ]
    assert_fix_is_sound(tmp_path, *OPTIONS, unsafe=True)
    assert found() == [too_new]


def test_preload_is_offered_where_it_is_the_cure(tmp_path):
    venv, project = Venv.create(tmp_path / "env"), tmp_path / "project"
    venv.add_onnxruntime(library(venv.wheel("cublas") / "libcublas.so.12"))
    write(project, "import onnxruntime as rt\nrt.InferenceSession('m', providers=['CUDAExecutionProvider'])")
    flags = ("--python", venv.python, "--select", "libraries,ort-preload-missing")

    result = gpudoctor("check", project, *flags, "--format", "json", env=machine())
    assert result.finding("ort-preload-missing")["caused_by"] == "pip-cuda-libs-not-on-loader-path"
    patched = assert_fix_is_sound(project, *flags, env=machine())
    assert b"\nrt.preload_dlls()\nrt.InferenceSession" in patched["main.py"]
