"""A container's faults, in projects that do and do not build without it."""

import pytest

from support.edits import write
from support.projects import ARCH_IDS, findings

DOCKERFILE = (
    "FROM nvidia/cuda:10.0-devel\nENV TORCH_CUDA_ARCH_LIST=9.0\n"
    "FROM nvidia/cuda:13.0.0-devel\nRUN nvcc -arch=sm_100 a.cu\n"
)


def statuses(path):
    found = findings(path, [*ARCH_IDS, "driver-too-old"], arch=(90,), driver=(535,))
    assert len(found) >= 3
    return {each.status for each in found}


@pytest.mark.parametrize(
    "build",
    [
        {"Makefile": "a.o:\n\tnvcc -c a.cu\n"},
        {"CMakeLists.txt": "project(a CUDA)\n"},
        {"CMakeLists.txt": "find_package(CUDA REQUIRED)\n"},
        {"setup.py": "from torch.utils.cpp_extension import CUDAExtension\n"},
    ],
)
def test_a_dockerfile_only_warns_beside_a_build(tmp_path, build):
    write(tmp_path, {"Dockerfile": DOCKERFILE, **build})
    assert statuses(tmp_path) == {"warn"}
    assert "fail" in statuses(tmp_path / "Dockerfile")


def test_a_makefile_that_only_runs_docker_is_no_build(tmp_path):
    write(tmp_path, {"Dockerfile": DOCKERFILE, "Makefile": "all:\n\tdocker build .\n"})
    assert "fail" in statuses(tmp_path)
