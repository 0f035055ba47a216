"""Architectures, GPU ids and names whose meaning depends on the code around them."""

import pytest

from support.edits import write
from support.projects import ARCH_IDS, assert_becomes, findings

IDS = (*ARCH_IDS, "device-index-out-of-range", "cudnn-api-removed", "batch-too-large")
MACHINE = {"cuda": (13, 0), "arch": (90,), "gpus": 1}
CMAKE = "CMakeLists.txt"
OLD, NEW = "set(CMAKE_CUDA_ARCHITECTURES 35)\n", "set(CMAKE_CUDA_ARCHITECTURES 90)\n"
GEN_35, GEN_90 = (f"-gencode arch=compute_{sm},code=sm_{sm}" for sm in (35, 90))
FASTEST = "CUDNN_CONVOLUTION_FWD_PREFER_FASTEST"

# A file, and what stands in place of its `@` before and after the fix.
FIXED = [
    ("a.json", '{"device_id": @, "batch_size": 8}', "3", "0"),
    ("train.yaml", "device_id: @", "3", "0"),
    (CMAKE, "@add_executable(a a.cu)\n" + NEW, OLD, NEW),
    (CMAKE, "@project(a CUDA)\n" + NEW, OLD, NEW),
    (CMAKE, f"@if(FAST)\n{NEW}endif()", OLD, NEW),
    ("Makefile", "F = -arch=sm_@\nG := $(F)\nF = -arch=sm_90", "35", "90"),
    ("Makefile", "F = -arch=sm_@\nF ?= -arch=sm_90", "35", "90"),
    ("a.sh", "export CUDAARCHS=@\ncmake .\nexport CUDAARCHS=90", "35", "90"),
    ("a.sh", "CUDAARCHS=@ cmake .\nCUDAARCHS=90", "35", "90"),
    ("setup.py", 'os.environ["TORCH_CUDA_ARCH_LIST"] = "@"\nos.environ["A"] = "b"', "3.5", "9.0"),
    ("a.cu", "void f() { if (cudaSetDevice(@) != cudaSuccess) exit(1); }", "1", "0"),
    ("a.cu", 'void f() { if (cudaSetDevice(@)) { puts("cudaSetDevice() failed"); return; } }', "1", "0"),
    ("a.cu", "void f() { cudaSetDevice(@); if (slow) cudaSetDevice(0); }", "1", "0"),
    ("a.sh", f"nvcc @ a.cu && nvcc {GEN_90} b.cu", GEN_35, GEN_90),
    ("Makefile", f"a:\n\t$(CC) {GEN_90} a.cu; $(CC) @ b.cu", GEN_35, GEN_90),
    ("a.py", f'os.system("nvcc @ a.cu; nvcc {GEN_90} b.cu")', GEN_35, GEN_90),
    (CMAKE, f"add_custom_target(a COMMAND nvcc @ a.cu COMMAND nvcc {GEN_90} b.cu)", GEN_35, GEN_90),
    ("a.sh", "nvcc @ a.cu", "-gencode code=sm_35,arch=compute_35", GEN_90),
    ("Makefile", f"F = @{GEN_90}", "-gencode=code=[sm_35,compute_35],arch=compute_35 ", ""),
    (CMAKE, "cuda_select_nvcc_arch_flags(F @)", "3.5 5.0 9.0", "9.0"),
    (CMAKE, 'CUDA_SELECT_NVCC_ARCH_FLAGS(F "@")', "Kepler", "9.0+PTX"),
    (CMAKE, "cuda_select_nvcc_arch_flags(F @)", "8.0", "8.0;9.0"),
    (CMAKE, 'set(OURS "@")\ncuda_select_nvcc_arch_flags(F ${OURS})', "3.5;9.0", "9.0"),
]

QUIET = [
    ("a.json", '{"device_id": 3, "model": "TH-1"}'),
    ("a.yaml", "lamp:\n  device_ids: [2, 3]\ndevices: 4"),
    ("a.toml", "target_device_id = 2"),
    (CMAKE, OLD + 'message("hello")\n' + NEW),
    (CMAKE, f"if(UNIX)\n{OLD}endif()\n{NEW}"),
    (CMAKE, f"if(UNIX)\n{OLD}{NEW}endif()"),
    ("Makefile", "F = -arch=sm_35\na:\n\tnvcc $(F) a.cu\nF = -arch=sm_90"),
    ("Makefile", "F ?= -arch=sm_35\nF := -arch=sm_90"),
    ("a.sh", 'F="-arch=sm_35"\nF="-arch=sm_90"\nnvcc $F a.cu'),
    ("setup.py", 'f = ["-arch=sm_35"]\nf = ["-arch=sm_90"]'),
    ("a.cu", "void f() { if (cudaSetDevice(1) != cudaSuccess) cudaSetDevice(0); }"),
    ("a.cu", "void f() { cudaError_t e = cudaSetDevice(1);\n// Or:\nif (e) { cudaSetDevice(0); } }"),
    ("a.cu", "int f() { if (cudaSuccess != cudaSetDevice(1)) return on_cpu(); return 0; }"),
    ("a.cu", "void f() { if (cudaSetDevice(1) == cudaSuccess) second(); }"),
    ("a.cu", "void f() { int d = 1; if (cudaSetDevice(d) != cudaSuccess) cudaSetDevice(0); }"),
    (CMAKE, "cuda_select_nvcc_arch_flags(F Auto)"),
    ("a.sh", "for s in 0 1 2 3; do CUDA_VISIBLE_DEVICES=0 ./a $s; done"),
    ("a.sh", "for g in 0 1 2 3; do CUDA_VISIBLE_DEVICES=$((g % 1)) ./a $g; done"),
    ("a.sh", "for g in 0 1; do\n[ $g -lt $NUM_GPUS ] || continue\nCUDA_VISIBLE_DEVICES=$g ./a\ndone"),
    ("a.py", 'for g in range(4):\n    env["CUDA_VISIBLE_DEVICES"] = str(g % n)'),
    ("a.cpp", f"#if CUDNN_MAJOR < 8\nint p = {FASTEST};\n#endif"),
    ("a.cpp", f"typedef enum {{ A, {FASTEST} = 1 }} cudnnConvolutionFwdPreference_t;\nint p = {FASTEST};"),
]

# A file, and the status and grade of its only finding.
JUDGED = [
    (CMAKE, f'option(LEGACY "Old cards" OFF)\n{NEW}if(LEGACY)\n{OLD}endif()', "warn", "unsafe"),
    (CMAKE, f'option(LEGACY "Old cards")\nif(LEGACY)\n{OLD}endif()', "warn", "unsafe"),
    (CMAKE, f'set(MODERN ON CACHE BOOL "")\nif(MODERN)\n{NEW}else()\n{OLD}endif()', "warn", "unsafe"),
    ("Makefile", "LEGACY ?= 0\nifeq ($(LEGACY),1)\nF = -arch=sm_35\nendif", "warn", "unsafe"),
    (CMAKE, f'option(LEGACY "Old cards" ON)\nif(LEGACY)\n{OLD}endif()', "fail", "safe"),
    (CMAKE, f'option(LEGACY "" OFF)\nset(LEGACY ON)\nif(LEGACY)\n{OLD}endif()', "fail", "safe"),
    (CMAKE, f'option(OUR_CUDA "" OFF)\nif(OUR_CUDA)\n{OLD}endif()', "fail", "safe"),
    (CMAKE, f"if(UNIX)\n{OLD}endif()", "fail", "safe"),
    ("a.sh", "for g in 0 1 2 3; do\n  CUDA_VISIBLE_DEVICES=$g ./a --shard $g &\ndone", "fail", "manual"),
    (
        "a.sh",
        'for g in {0..3}; do CUDA_VISIBLE_DEVICES="${g}" ./a --global_batch_size 8; done',
        "fail",
        "manual",
    ),
    ("a.sh", "for g in $(seq 0 3)\ndo\n  export CUDA_VISIBLE_DEVICES=$g\ndone", "fail", "manual"),
    ("Makefile", "a:\n\tfor g in 0 1; do CUDA_VISIBLE_DEVICES=$$g ./a; done", "fail", "manual"),
    ("a.py", 'for g in [0, 1]:\n    env["CUDA_VISIBLE_DEVICES"] = str(g)', "fail", "manual"),
    ("a.cpp", f"int p = {FASTEST};", "fail", "manual"),
    ("a.cpp", "cudnnConvolutionBwdDataPreference_t p;", "fail", "manual"),
    ("a.cpp", f"void f() {{ cudnnGetConvolutionForwardAlgorithm(h,\n{FASTEST}, 0); }}", "fail", "manual"),
]


@pytest.mark.parametrize(("name", "text", "old", "new"), FIXED)
def test_is_found_and_fixed(tmp_path, name, text, old, new):
    before, after = (text.replace("@", each) + "\n" for each in (old, new))
    assert_becomes(tmp_path, name, before, after, IDS, **MACHINE)


@pytest.mark.parametrize(("name", "text"), QUIET)
def test_raises_nothing(tmp_path, name, text):
    assert_becomes(tmp_path, name, text + "\n", None, IDS, **MACHINE)


@pytest.mark.parametrize(("name", "text", "status", "grade"), JUDGED)
def test_has_one_finding(tmp_path, name, text, status, grade):
    found = findings(write(tmp_path, {name: text + "\n"}), IDS, **MACHINE)
    assert [(each.status, each.fixes[0].grade) for each in found] == [(status, grade)]
