"""Lists of architectures, in every spelling."""

import pytest

from support.edits import write
from support.projects import ARCH_IDS, assert_becomes, findings, fixed, places

CUDA_13, CUDA_12 = (13, 0), (12, 4)
CMAKE = "CMakeLists.txt"


def gen(sm, code=None):
    return f"-gencode arch=compute_{sm},code={code or f'sm_{sm}'}"


# A file before and after its fix, for CUDA 13 and an sm_90 GPU.
FIXED = [
    (
        "Makefile",
        f"A = {gen(35)} \\\n    {gen(50)} \\\n    {gen(80)}\n",
        f"A = {gen(90)} \\\n    {gen(80)}\n",
    ),
    ("Makefile", f"A = {gen(90)} \\\n\t{gen(35)} \\\n\t{gen(50)}\nB = 1\n", f"A = {gen(90)}\nB = 1\n"),
    ("Makefile", f"A = {gen(35)} {gen(80, 'compute_80')} # old\n", f"A = {gen(80, 'compute_80')} # old\n"),
    ("Makefile", f"A = {gen(35)}\nA += {gen(90)}\n", f"A = \nA += {gen(90)}\n"),
    ("Makefile", f"A = {gen(35)}\nA += {gen(52)}\n", f"A = {gen(90)}\nA += \n"),
    (
        "Makefile",
        f"A = {gen(35)}\nifdef NEW\nA += {gen(90)}\nendif\n",
        f"A = {gen(90)}\nifdef NEW\nA += {gen(90)}\nendif\n",
    ),
    ("Makefile", f"A = {gen(52, '[sm_52,compute_52]')}\n", f"A = {gen(90, '[sm_90,compute_90]')}\n"),
    (
        "Makefile",
        'A = -gencode=arch=compute_61,code=\\"sm_61,compute_61\\" -O2\n',
        "A = -gencode=arch=compute_90,code=[sm_90,compute_90] -O2\n",
    ),
    ("Makefile", "a:\n\tnvcc -arch=sm_35 a.cu\n", "a:\n\tnvcc -arch=sm_90 a.cu\n"),
    (
        "Makefile",
        "a:\n\t@echo building && nvcc -arch sm_35 a.cu\n",
        "a:\n\t@echo building && nvcc -arch sm_90 a.cu\n",
    ),
    (
        "Makefile",
        "F = --gpu-architecture=compute_50 --gpu-code=sm_50\n",
        "F = --gpu-architecture=compute_90 --gpu-code=sm_90\n",
    ),
    (
        "Makefile",
        "F = --generate-code arch=compute_50,code=sm_52\n",
        "F = --generate-code arch=compute_90,code=sm_90\n",
    ),
    ("Makefile", "SMS ?= 35 50 75 86\n", "SMS ?= 90 75 86\n"),
    (
        "Makefile",
        "GEN := 60 70\nF = $(foreach s,$(GEN),-gencode arch=compute_$(s),code=sm_$(s))\n",
        "GEN := 90\nF = $(foreach s,$(GEN),-gencode arch=compute_$(s),code=sm_$(s))\n",
    ),
    ("Makefile", "CC = 52\nF = -arch=sm_$(CC)\n", "CC = 90\nF = -arch=sm_$(CC)\n"),
    (
        "Makefile",
        "ARCH := sm_35\na:\n\tnvcc -arch=$(ARCH) a.cu\n",
        "ARCH := sm_90\na:\n\tnvcc -arch=$(ARCH) a.cu\n",
    ),
    ("Makefile", f"ifeq ($(GPU), 1)\nA = {gen(35)}\nendif\n", f"ifeq ($(GPU), 1)\nA = {gen(90)}\nendif\n"),
    ("Makefile", f"A = {gen(75)} {gen(80)}\n", f"A = {gen(75)} {gen(80)} {gen(90)}\n"),
    (CMAKE, "set(CMAKE_CUDA_ARCHITECTURES 35 52 75)\n", "set(CMAKE_CUDA_ARCHITECTURES 75)\n"),
    (
        CMAKE,
        'set(CMAKE_CUDA_ARCHITECTURES "52-real;80-real" CACHE STRING "60")\n',
        'set(CMAKE_CUDA_ARCHITECTURES "90-real;80-real" CACHE STRING "60")\n',
    ),
    (CMAKE, "set(CMAKE_CUDA_ARCHITECTURES 80-real)\n", "set(CMAKE_CUDA_ARCHITECTURES 80-real;90-real)\n"),
    (
        CMAKE,
        "set(CMAKE_CUDA_ARCHITECTURES\n  52 # Maxwell\n  80 # Ampere\n)\n",
        "set(CMAKE_CUDA_ARCHITECTURES\n   # Maxwell\n  80 # Ampere\n)\n",
    ),
    (CMAKE, 'set(CMAKE_CUDA_ARCHITECTURES "52" "80" "60")\n', 'set(CMAKE_CUDA_ARCHITECTURES "80")\n'),
    (
        CMAKE,
        "set(CMAKE_CUDA_ARCHITECTURES 80)\nlist(APPEND CMAKE_CUDA_ARCHITECTURES 61)\n",
        "set(CMAKE_CUDA_ARCHITECTURES 80)\nlist(APPEND CMAKE_CUDA_ARCHITECTURES )\n",
    ),
    (
        CMAKE,
        'set_target_properties(a PROPERTIES CUDA_ARCHITECTURES "35;50")\n',
        'set_target_properties(a PROPERTIES CUDA_ARCHITECTURES "90")\n',
    ),
    (
        CMAKE,
        "set_property(TARGET a PROPERTY CUDA_ARCHITECTURES 60 86)\n",
        "set_property(TARGET a PROPERTY CUDA_ARCHITECTURES 86)\n",
    ),
    (
        CMAKE,
        "if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)\nset(CMAKE_CUDA_ARCHITECTURES 61)\nendif()\n",
        "if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)\nset(CMAKE_CUDA_ARCHITECTURES 90)\nendif()\n",
    ),
    (CMAKE, 'set(Caffe_known_gpu_archs "20 21(20) 30 75")\n', 'set(Caffe_known_gpu_archs "90 75")\n'),
    (
        CMAKE,
        "set(F ${F};-gencode;arch=compute_30,code=sm_30;-gencode;arch=compute_90,code=sm_90)\n",
        "set(F ${F};-gencode;arch=compute_90,code=sm_90)\n",
    ),
    (CMAKE, f'list(APPEND F "{gen(30)}" "{gen(90)}")\n', f'list(APPEND F "{gen(90)}")\n'),
    (
        CMAKE,
        f'if(CUDA_VERSION VERSION_GREATER "7.5")\nset(F "${{F}} {gen(60)}")\nendif()\n',
        f'if(CUDA_VERSION VERSION_GREATER "7.5")\nset(F "${{F}} {gen(90)}")\nendif()\n',
    ),
    (
        "setup.py",
        'f = [\n    "-gencode", "arch=compute_35,code=sm_35",\n'
        '    "-gencode", "arch=compute_90,code=sm_90",\n]\n',
        'f = [\n    "-gencode", "arch=compute_90,code=sm_90",\n]\n',
    ),
    (
        "setup.py",
        "f = ['-gencode=arch=compute_90,code=sm_90', '-O3', '-gencode=arch=compute_60,code=sm_60', '-g']\n",
        "f = ['-gencode=arch=compute_90,code=sm_90', '-O3', '-g']\n",
    ),
    (
        "setup.py",
        'f.append("-gencode")\nf.append("arch=compute_70,code=sm_70")\n',
        'f.append("-gencode")\nf.append("arch=compute_90,code=sm_90")\n',
    ),
    (
        "setup.py",
        "print 'old'\nargs = {'nvcc': ['-arch=sm_35', '-c']}\n",
        "print 'old'\nargs = {'nvcc': ['-arch=sm_90', '-c']}\n",
    ),
    (
        "setup.py",
        'os.environ["TORCH_CUDA_ARCH_LIST"] = "6.0;7.0;8.6+PTX"\n',
        'os.environ["TORCH_CUDA_ARCH_LIST"] = "8.6+PTX"\n',
    ),
    (
        "setup.py",
        'os.environ.setdefault("TORCH_CUDA_ARCH_LIST", "Pascal Volta")\n',
        'os.environ.setdefault("TORCH_CUDA_ARCH_LIST", "9.0+PTX")\n',
    ),
    (
        "setup.py",
        'archs = ["52", "80"]\nf = [f"-gencode=arch=compute_{a},code=sm_{a}" for a in archs]\n',
        'archs = ["90", "80"]\nf = [f"-gencode=arch=compute_{a},code=sm_{a}" for a in archs]\n',
    ),
    (
        "build.sh",
        'export TORCH_CUDA_ARCH_LIST="7.0 7.5 8.0"\n',
        'export TORCH_CUDA_ARCH_LIST="9.0 7.5 8.0"\n',
    ),
    ("build.sh", 'export TORCH_CUDA_ARCH_LIST="8.0"\n', 'export TORCH_CUDA_ARCH_LIST="8.0;9.0"\n'),
    (
        "build.sh",
        'export TORCH_CUDA_ARCH_LIST="${TORCH_CUDA_ARCH_LIST:-7.0}"\n',
        'export TORCH_CUDA_ARCH_LIST="${TORCH_CUDA_ARCH_LIST:-9.0}"\n',
    ),
    ("build.sh", "cmake -DCMAKE_CUDA_ARCHITECTURES=61 ..\n", "cmake -DCMAKE_CUDA_ARCHITECTURES=90 ..\n"),
    (
        "build.sh",
        "TORCH_CUDA_ARCH_LIST=6.1 pip install . 2>log\n",
        "TORCH_CUDA_ARCH_LIST=9.0 pip install . 2>log\n",
    ),
    ("build.sh", f'nvcc "{gen(90)}" "{gen(35)}"\n', f'nvcc "{gen(90)}" "{gen(75)}"\n'),
    (
        "CMakePresets.json",
        '{"cacheVariables": {"CMAKE_CUDA_ARCHITECTURES": "61;86"}}\n',
        '{"cacheVariables": {"CMAKE_CUDA_ARCHITECTURES": "86"}}\n',
    ),
    (
        "env.yml",
        "variables:\n  TORCH_CUDA_ARCH_LIST: 7.0 8.0+PTX\n",
        "variables:\n  TORCH_CUDA_ARCH_LIST: 8.0+PTX\n",
    ),
    (
        "pyproject.toml",
        '[tool.scikit-build.cmake.define]\nCMAKE_CUDA_ARCHITECTURES = "70"\n',
        '[tool.scikit-build.cmake.define]\nCMAKE_CUDA_ARCHITECTURES = "90"\n',
    ),
    (
        "Dockerfile",
        'FROM nvidia/cuda:12.4.1-devel-ubuntu22.04\nENV TORCH_CUDA_ARCH_LIST="3.5;7.0;9.0"\n',
        'FROM nvidia/cuda:12.4.1-devel-ubuntu22.04\nENV TORCH_CUDA_ARCH_LIST="7.0;9.0"\n',
    ),
]

QUIET = [
    ("Makefile", f"A = $(if $(filter 11.%,$(CUDA_VERSION)),{gen(35)})\n"),
    (CMAKE, "add_compile_options($<$<VERSION_LESS:${CUDA_VERSION},12>:-arch=sm_35>)\n"),
    ("Makefile", "SM = 75\nF = -gencode arch=compute_$(SM),code=[sm_$(SM),compute_$(SM)]\n"),
    (CMAKE, 'set(MY_CUDA_ARCHS 80)\nset(KNOWN_GPU_ARCHS "Kepler" "Maxwell")\n'),
    ("Makefile", f"# A = {gen(35)} \\\n    {gen(30)}\nA = {gen(90)}\n"),
    ("Makefile", "F = -arch=native\n"),
    ("Makefile", "F = -arch=sm_80\n"),
    ("Makefile", "help:\n\t@echo 'make F=-arch=sm_35'\n"),
    ("Makefile", f"ifeq ($(shell expr $(CUDA_VERSION) \\< 12),1)\nA = {gen(35)}\nendif\n"),
    (
        "Makefile",
        'ifeq ($(shell test "0$(CUDA_MAJOR)" -ge 13; echo $$?),0)\n'
        f"A = {gen(90)}\nelse\nA = {gen(35)}\nendif\n",
    ),
    ("Makefile", f"OLD := $(shell nvcc --version | grep -c V11)\nifeq ($(OLD),1)\nA = {gen(35)}\nendif\n"),
    ("Makefile", f"ifeq ($(CARD),sm35)\nA = {gen(35)}\nendif\nifeq ($(ARCH),k80)\nA = {gen(37)}\nendif\n"),
    ("Makefile", f"A := $(filter-out {gen(35)},$(B))\n"),
    ("Makefile", "MIN_CUDA_ARCH = 35\nARCH = 64\nTARGET_ARCH = x86_64\n"),
    (
        CMAKE,
        "if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 13)\n  set(CMAKE_CUDA_ARCHITECTURES 52)\n"
        "else()\n  set(CMAKE_CUDA_ARCHITECTURES 75)\nendif()\n",
    ),
    (CMAKE, "#[[\nset(CMAKE_CUDA_ARCHITECTURES 52)\n]]\n"),
    (CMAKE, 'message(STATUS "try -DCMAKE_CUDA_ARCHITECTURES=52 or -arch=sm_35")\n'),
    (CMAKE, "set(CUDA_ARCHS 52 80)\nif(CUDA_VERSION GREATER 12)\nlist(REMOVE_ITEM CUDA_ARCHS 52)\nendif()\n"),
    (CMAKE, 'if(CMAKE_CUDA_ARCHITECTURES STREQUAL "52")\nendif()\n'),
    (CMAKE, "set(CMAKE_CUDA_ARCHITECTURES 87 110)\n"),
    (CMAKE, "if(WIN32)\nset(CMAKE_CUDA_ARCHITECTURES 52)\nendif()\n"),
    ("setup.py", '"""Build with -arch=sm_35."""\nprint("use -arch=sm_35")\n'),
    (
        "setup.py",
        'if int(cuda_major) < 12:\n    f += ["-gencode", "arch=compute_35,code=sm_35"]\n'
        'f += ["-arch=sm_80"]\n',
    ),
    (
        "setup.py",
        'if nvcc_version >= Version("13.0"):\n    f = ["-arch=sm_75"]\nelse:\n    f = ["-arch=sm_50"]\n',
    ),
    ("setup.py", 'f = "-arch=sm_75" if cuda_version >= (13, 0) else "-arch=sm_50"\n'),
    ("setup.py", 'p.add_argument("--flags", help="such as -arch=sm_35")\n'),
    ("build.sh", 'if [ "$CUDA_MAJOR" -lt 13 ]; then\n  export TORCH_CUDA_ARCH_LIST="7.0"\nfi\n'),
    ("build.sh", 'case $CUDA_VERSION in\n  11*) export TORCH_CUDA_ARCH_LIST="3.5";;\nesac\n'),
    ("build.sh", "cat <<EOF\nusage: -arch=sm_35\nEOF\n"),
    ("Dockerfile", 'FROM nvidia/cuda:11.8.0-devel-ubuntu22.04\nENV TORCH_CUDA_ARCH_LIST="3.5;9.0"\n'),
    (".github/workflows/wheels.yml", "env:\n  TORCH_CUDA_ARCH_LIST: 7.0\n"),
    ("README.md", "nvcc -arch=sm_35\n"),
    ("Makefile", f"# gpudoctor: ignore[arch-too-old-for-toolkit]\nA = {gen(90)} \\\n  {gen(35)}\n"),
]


@pytest.mark.parametrize(("name", "before", "after"), FIXED)
def test_list_is_repaired(tmp_path, name, before, after):
    assert_becomes(tmp_path, name, before, after, ARCH_IDS, cuda=CUDA_13, arch=(90,))


@pytest.mark.parametrize(("name", "content"), QUIET)
def test_sound_file_raises_nothing(tmp_path, name, content):
    assert_becomes(tmp_path, name, content, None, ARCH_IDS, cuda=CUDA_13, arch=(90,))


@pytest.mark.parametrize(
    ("before", "cuda", "arch", "after"),
    [
        (gen(35), CUDA_13, (), gen(75, "[sm_75,compute_75]")),
        (f"{gen(35)} {gen(80)}", CUDA_13, (), gen(80)),
        (gen(35), CUDA_13, (80, 90), f"{gen(80)} {gen(90)}"),
        ("-arch=sm_35", CUDA_13, (80, 90), "-arch=sm_80"),
        ("-arch=compute_50 -code=sm_50", CUDA_13, (80, 90), "-arch=compute_80 -code=sm_80,compute_80"),
        ("-arch=compute_80 -code=sm_80", CUDA_13, (80, 90), "-arch=compute_80 -code=sm_80,compute_80"),
        ("-arch=sm_90", CUDA_13, (80,), "-arch=sm_80"),
        (f"{gen(80)} {gen(120)}", CUDA_12, (80,), gen(80)),
        (gen(120), CUDA_12, (120,), gen(90, "[sm_90,compute_90]")),
        (gen(61), CUDA_13, (61,), gen(61)),
        (gen("100a"), CUDA_12, (90,), gen("100a")),
        (gen("90a"), CUDA_13, (80,), gen("90a")),
    ],
)
def test_repair_depends_on_toolkit_and_gpus(tmp_path, before, cuda, arch, after):
    assert_becomes(tmp_path, "Makefile", f"A = {before}\n", f"A = {after}\n", ARCH_IDS, cuda=cuda, arch=arch)


def test_each_line_has_its_finding(tmp_path):
    write(tmp_path, {"Makefile": f"A = {gen(30)} {gen(35)} \\\n {gen(80)} \\\n {gen(120)}\n"})
    assert places(findings(tmp_path, ARCH_IDS, cuda=CUDA_12)) == [
        ("arch-too-old-for-toolkit", "Makefile", 1),
        ("arch-too-new-for-toolkit", "Makefile", 3),
    ]


def test_without_a_toolkit_or_for_one_past_the_tables_nothing_is_claimed(tmp_path):
    write(tmp_path, {"Makefile": f"A = {gen(130)}\n", "old/Makefile": f"A = {gen(35)}\n"})
    assert findings(tmp_path, ARCH_IDS) == []
    assert places(findings(tmp_path, ARCH_IDS, cuda=(19, 0))) == [
        ("arch-too-old-for-toolkit", "old/Makefile", 1)
    ]


def test_a_package_beside_the_main_one_only_warns(tmp_path):
    write(tmp_path, {"setup.py": "", "extra/setup.py": "f = ['-arch=sm_35']\n"})
    assert [each.status for each in findings(tmp_path, ARCH_IDS, cuda=CUDA_13)] == ["warn"]


def test_comments_in_other_encodings_stay(tmp_path):
    comment = "# 架构\n".encode("gbk")
    files = {"Makefile": comment + b"F = -arch=sm_35\n", "a.yml": comment + b"CUDAARCHS: 35\n"}
    assert fixed(tmp_path, files, ARCH_IDS, cuda=CUDA_13, arch=(90,)) == {
        name: content.replace(b"35", b"90") for name, content in files.items()
    }


@pytest.mark.parametrize(
    ("image", "sm", "expected"),
    [
        ("nvidia/cuda:10.2-devel", 90, [("arch-too-new-for-toolkit", "fail")]),
        ("pytorch/pytorch:2.1.0-cuda12.1-cudnn8-devel", 120, [("arch-too-new-for-toolkit", "warn")]),
        ("nvidia/cuda:${V}-devel", 70, [("arch-too-old-for-toolkit", "fail")]),
        ("nvidia/cuda:11.0.3-devel", 86, []),
        ("ubuntu:22.04", 90, []),
    ],
)
def test_base_image_against_the_gpu(tmp_path, image, sm, expected):
    write(
        tmp_path, {"Dockerfile": f"ARG V=13.0.1\n# FROM nvidia/cuda:8.0\nFROM {image} AS base\nFROM base\n"}
    )
    found = findings(tmp_path, ARCH_IDS, arch=(sm,))
    assert [(each.id, each.status) for each in found] == expected
    assert all(each.location.line == 3 for each in found)


def test_a_long_list_is_repaired_by_its_first_finding_alone(tmp_path):
    lines = "-gencode arch=compute_35,code=sm_35 -DA \\\n" * 100
    files = {"Makefile": f"A = {lines} -gencode arch=compute_90,code=sm_90\n"}
    found = findings(write(tmp_path, files), ARCH_IDS, cuda=(13, 0), arch=(90,))
    assert [bool(each.fixes[0].edits) for each in found] == [True] + [False] * 99
    assert b"sm_35" not in fixed(tmp_path, files, ARCH_IDS, cuda=(13, 0), arch=(90,))["Makefile"]
