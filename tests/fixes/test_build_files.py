"""A folder's name stays text in the build files, as the real CMake and make read them."""

import subprocess

from msgspec.structs import replace

from gpudoctor.data import toolkits
from gpudoctor.facts.build_context import BuildContext
from gpudoctor.facts.target import Target
from gpudoctor.facts.toolchain import Toolchain
from gpudoctor.fixes.build_files import build_files
from support.edits import write
from support.tools import program

ODD = '/opt/my "cuda" ${HOME} $(shell touch ran) \\ # é\nx'


def rendered(folder, root):
    toolkit = replace(
        toolkits.described((12, 4)), root=root, nvcc=f"{root}/bin/nvcc", stub_dirs=(f"{root}/stubs",)
    )
    context = BuildContext(
        toolchain=Toolchain(toolkits=(toolkit,)), target=Target(archs=(86, 120)), caffe=True
    )
    write(folder, build_files(context))


def test_cmake_reads_back_any_folder(tmp_path):
    rendered(tmp_path, ODD)
    show = 'include(./toolchain.cmake)\nfile(WRITE out "${CUDAToolkit_ROOT}|${CMAKE_CUDA_ARCHITECTURES}")'
    write(tmp_path, {"show.cmake": show})
    subprocess.run([program("cmake"), "-P", "show.cmake"], cwd=tmp_path, check=True)
    assert (tmp_path / "out").read_text(encoding="utf-8") == ODD.replace("\\", "/") + "|86;90-virtual"


def test_make_is_not_given_a_folder_that_it_would_run(tmp_path):
    rendered(tmp_path, ODD)
    write(tmp_path, {"Makefile": "include Makefile.config\nall:\n\t@echo $(CUDA_DIR) $(CUDA_ARCH)\n"})
    said = subprocess.check_output([program("make"), "-s"], cwd=tmp_path, text=True).split()
    assert not (tmp_path / "ran").exists()
    assert said[::2] == ["/usr/local/cuda", "arch=compute_86,code=sm_86", "arch=compute_90,code=compute_90"]
