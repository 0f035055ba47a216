"""Removed APIs, and build settings that newer releases made wrong."""

import re

import pytest

from gpudoctor.data import rewrites
from support.edits import write
from support.projects import assert_becomes, findings, fixed, places
from support.tools import tool

APIS = ["cuda-api-removed", "cudnn-api-removed", "torch-thc-headers-removed", "torch-api-removed"]
CUDA_13 = (13, 0)
SYNC = "void f() { cudaThreadSynchronize(); }\n"
THRUST = {"a.cu": "#include <thrust/sort.h>\n"}


@pytest.mark.parametrize(
    "around",
    [
        "{}",
        "#ifdef GPU\n{}#endif\n",
        "#if CUDART_VERSION >= 4000\n{}#endif\n",
        "#ifndef A_H\n#define A_H\n{}#endif\n",
    ],
)
def test_plain_rename_is_patched(tmp_path, around):
    after = around.format(SYNC.replace("Thread", "Device"))
    assert_becomes(tmp_path, "a.cu", around.format(SYNC), after, APIS, cuda=CUDA_13)


@pytest.mark.parametrize(
    "content",
    [
        f"// {SYNC}/* {SYNC} */\n",
        'const char *s = "cudaThreadSynchronize()";\n',
        f"#if CUDART_VERSION < 13000\n{SYNC}#endif\n",
        f"#if defined(CUDA_VERSION) && (CUDA_VERSION >= 10000)\n#else\n{SYNC}#endif\n",
        f"#if __CUDACC_VER_MAJOR__ >= 13\n#elif X\n{SYNC}#endif\n",
        f"#if 0\n{SYNC}#endif\n",
        f"#ifdef __HIP_PLATFORM_AMD__\n{SYNC}#endif\n",
        f"#define cudaThreadSynchronize cudaDeviceSynchronize\n{SYNC}",
        "void f() { my_cudaThreadSynchronize(); cudaThreadExchangeStreamCaptureMode(&m); }\n",
        "void f(cudaDeviceProp p, Mine m) { int clockRate = m.clockRate + p.major; }\n",
        "void f() { cuCtxCreate(&c, NULL, 0, pick(a, b)); }\n",
        "#if __CUDA_ARCH__ < 700\nint x = __shfl(a, 0);\n#endif\n",
        "#if CUDNN_VERSION_MIN(8, 0, 0)\n#else\nint x = cudnnGetConvolutionForwardAlgorithm(h);\n#endif\n",
        "#if CUDNN_MAJOR < 8\nint x = cudnnGetConvolutionForwardAlgorithm(h);\n#endif\n",
        "int x = cudnnGetConvolutionForwardAlgorithm_v7(h);\n#include <THC/THCAtomics.cuh>\n",
    ],
)
def test_sound_source_raises_nothing(tmp_path, content):
    assert_becomes(tmp_path, "a.cu", content, None, APIS, cuda=CUDA_13)


@pytest.mark.parametrize(
    ("line", "id", "quiet_on", "grade"),
    [
        ("int f(const cudaDeviceProp &p) { return p.clockRate; }", "cuda-api-removed", (12, 4), "safe"),
        ("int x = at::cuda::getCurrentDeviceProperties()->computeMode;", "cuda-api-removed", (12, 4), "safe"),
        ("texture<float, 2, cudaReadModeElementType> image;", "cuda-api-removed", (11, 8), "unsafe"),
        ("int x = cuCtxCreate(&c, 0, d);", "cuda-api-removed", (12, 4), "safe"),
        ("int x = cudnnGetConvolutionForwardAlgorithm(h);", "cudnn-api-removed", (10, 2), "manual"),
        ("#include <THC/THC.h>", "torch-thc-headers-removed", None, "safe"),
    ],
)
def test_each_kind_is_found_at_its_line(tmp_path, line, id, quiet_on, grade):
    (found,) = findings(write(tmp_path, {"a.cu": f"\n{line}\n"}), APIS, cuda=CUDA_13)
    assert (found.id, found.status, found.location.line, found.fixes[0].grade) == (id, "fail", 2, grade)
    assert quiet_on is None or findings(tmp_path, APIS, cuda=quiet_on) == []


@pytest.mark.parametrize(("setting", "status"), [("0", "warn"), ("1", "fail")])
def test_an_option_that_is_off_only_warns(tmp_path, setting, status):
    source = "#ifdef CUDNN\nint x = cudnnGetConvolutionForwardAlgorithm(h);\n#endif\n"
    write(tmp_path, {"a.c": source, "Makefile": f"CUDNN={setting}\n"})
    assert [each.status for each in findings(tmp_path, APIS, cuda=CUDA_13)] == [status]


def test_table_agrees_with_the_real_headers():
    def declared(name):
        folder = next(tool(name).glob("targets/*/include"))
        text = "".join((folder / each).read_text() for each in ("cuda_runtime_api.h", "driver_types.h"))
        return set(re.findall(r"\w+", re.sub(r"(?s)/\*.*?\*/", "", text))) | {
            each.name for each in folder.iterdir()
        }

    old, new = declared("cuda-12.4"), declared("cuda-13")
    for row in rewrites.load():
        is_plain = not (row.has or row.lacks) and row.since
        if is_plain and {"cuda_runtime_api.h", "driver_types.h", "cuda_runtime.h"} & set(row.headers):
            assert row.name not in new and (row.name in old) == (row.version >= CUDA_13), row.name


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Makefile", "NVCCFLAGS = -O2 -std=c++{}\nCXXFLAGS = -std=c++11\n"),
        ("Makefile", "COMMON = --std=c++{}\na:\n\t$(NVCC) $(COMMON) a.cu\n"),
        ("CMakeLists.txt", 'find_package(CUDA)\nset(CMAKE_CXX_FLAGS "-O2 -std=c++{}")\n'),
        ("CMakeLists.txt", "set(CMAKE_CUDA_STANDARD {})\nset(CMAKE_CXX_STANDARD 11)\n"),
    ],
)
def test_standard_is_raised_only_for_thrust_on_cuda_13(tmp_path, name, text):
    select = ["cxx-standard-too-old"]
    assert findings(write(tmp_path, {name: text.format(14)}), select, cuda=CUDA_13) == []
    assert findings(write(tmp_path, THRUST), select, cuda=(12, 4)) == []
    assert fixed(tmp_path, {name: text.format(14)}, select, cuda=CUDA_13)[name] == text.format(17).encode()


@pytest.mark.parametrize(
    ("header", "other", "fails"),
    [
        ("cooperative_groups.h", {}, True),
        ("cuda/atomic", {}, True),
        ("cuda/mine.h", {}, False),
        ("cuda/atomic", {"src/Makefile": ""}, False),
    ],
)
def test_what_reaches_libcudacxx_needs_its_standard(tmp_path, header, other, fails):
    files = {"linux/Makefile": "NVCCFLAGS = -std=c++11\n", "src/a.cu": f"#include <{header}>\n"}
    assert len(findings(write(tmp_path, files | other), ["cxx-standard-too-old"], cuda=CUDA_13)) == fails


def test_cudnn_version_is_read_from_its_new_header(tmp_path):
    text = "find_path(D cudnn.h)\nfile(READ ${{D}}/{} T)\n"
    text += 'string(REGEX MATCH "CUDNN_MAJOR ([0-9]+)" M "${{T}}")\n'
    select = ["cudnn-version-header-moved"]
    assert_becomes(
        tmp_path, "F.cmake", text.format("cudnn.h"), text.format("cudnn_version.h"), select, cuda=CUDA_13
    )
    assert places(findings(write(tmp_path, {"F.cmake": text.format("cudnn.h")}), select, cuda=(10, 2))) == []
