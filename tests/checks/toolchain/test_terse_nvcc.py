"""A toolkit whose nvcc tells little is judged by what it does tell."""

from support.cli import gpudoctor
from support.elves import library

NVCC = """#!/bin/sh
case "$1" in
--version) echo "Cuda compilation tools, release 14.1, V14.1.1" ;;
--list-gpu-arch) printf 'compute_90\\ncompute_130\\n' ;;
*) exit 1 ;;
esac
"""
SELECTED = "toolkit-dev-headers-missing,ld-missing-cudart,arch-too-new-for-toolkit"


def test_only_what_is_known_to_be_needed_is_missed(tmp_path):
    for name, text in (("bin/nvcc", NVCC), ("include/cuda_runtime.h", "")):
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text)
    (tmp_path / "bin/nvcc").chmod(0o755)
    library(tmp_path / "lib64/libcudart.so", "")
    env = {"PATH": f"{tmp_path}/bin:/usr/bin:/bin", "CUDA_HOME": tmp_path, "CUDACXX": None, "CUDA_PATH": None}

    def ids():
        flags = ("--for", "build", "--arch", "130", "--select", SELECTED, "--format", "json")
        return gpudoctor("check", *flags, env=env).ids()

    assert ids() == []
    (tmp_path / "include/cuda_runtime.h").write_text('#include "crt/host_config.h"\n')
    assert ids() == ["toolkit-dev-headers-missing"]
