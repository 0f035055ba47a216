"""`dlink-arch-missing`."""

import pytest

from support.edits import write
from support.fixing import assert_fix_is_sound
from support.projects import ARCH_IDS, assert_becomes, findings
from support.toolchains import Machine

ID = "dlink-arch-missing"
FLAGS = {"cuda": (13, 0), "arch": (90,)}
VARIABLE = "SM = %s\nl.o: k.cu\n\tnvcc -arch=sm_$(SM) -rdc=true -c k.cu -o k.o\n\tnvcc%s -dlink k.o -o l.o\n"
LITERAL = "all:\n\t@nvcc %s -dc k.cu\n\t@nvcc%s k.o -o app\n"
LOOP = """NVCC = nvcc
F = -O2 -gencode=arch=%s
all:
	for f in k.cu; do\\
		${NVCC} -c $$f -o $$f".o" ${F} -rdc=true;\\
	done
	${NVCC}%s -dlink -o l.o *.cu.o
"""
TWO = "-gencode arch=compute_35,code=sm_35 \\\n\t  -gencode arch=compute_90,code=sm_90"
NINETY = "-gencode arch=compute_90,code=sm_90"
FILTERED = "F = -arch=sm_90 -dc\napp: k.o\n\tnvcc%s $^ -o $@\n%%.o: %%.cu\n\tnvcc $(F) $< -o $@\n"
ARCHIVE = "all:\n\tnvcc -arch sm_90 -dc k.cu && ar rcs libk.a k.o && nvcc%s -L. -lk -o app\n"
CASES = {
    "variable": (VARIABLE % (35, ""), VARIABLE % (90, " -arch=sm_$(SM)")),
    "literal": (LITERAL % ("-arch=sm_35", ""), LITERAL % ("-arch=sm_90", " -arch=sm_90")),
    "list": (LITERAL % (TWO, ""), LITERAL % (NINETY, f" {NINETY}")),
    "loop": (LOOP % ('compute_30,code=\\"sm_30\\"', ""), LOOP % ("compute_90,code=sm_90", " ${F}")),
    "filtered": (FILTERED % "", FILTERED % " $(filter-out -dc,$(F))"),
    "archive": (ARCHIVE % "", ARCHIVE % " -arch sm_90"),
}
OLD, NEW = "-gencode arch=compute_75,code=sm_75", f"-gencode arch=compute_75,code=sm_75 {NINETY}"
CASES["about to differ"] = (LITERAL % (OLD, ""), LITERAL % (NEW, f" {NEW}"))


@pytest.mark.parametrize(("before", "after"), CASES.values(), ids=CASES)
def test_the_link_gets_the_compile_command_s_words(tmp_path, before, after):
    for index in range(3):
        write(tmp_path / str(index), {"k.cu": ""})
    assert_becomes(tmp_path, "Makefile", before, after, (ID, *ARCH_IDS), **FLAGS)


def test_a_script_is_patched_too(tmp_path):
    text = 'A="-arch=sm_90"\nnvcc $A -dc k.cu\nnvcc%s -dlink k.o \\\n  -o l.o\n'
    assert_becomes(tmp_path, "build.sh", text % "", text % " $A", [ID], **FLAGS)


@pytest.mark.parametrize(
    "recipe",
    [
        "nvcc -arch=sm_90 -dc k.cu; nvcc -arch=sm_90 -dlink k.o",
        "nvcc -arch=sm_75 -dc k.cu; nvcc -dlink k.o",
        "nvcc -dc k.cu; nvcc -dlink k.o",
        "nvcc -arch=sm_90 -rdc=false -c k.cu; nvcc k.o",
        "nvcc -arch=sm_90 -dc k.cu; nvcc $(shell ./archs) -dlink k.o",
        "nvcc -arch=sm_90 -dc k.cu; nvcc -arch=sm_90 -dlink k.o -o l.o; nvcc k.o l.o",
        "nvcc -arch=sm_90 -dc k.cu; nvcc -lib k.o -o k.a; nvcc other.o",
    ],
)
def test_a_sound_link_is_not_reported(tmp_path, recipe):
    assert_becomes(tmp_path, "Makefile", f"all:\n\t{recipe}\n", None, [ID], **FLAGS)


def test_words_that_mean_something_else_in_the_link_give_advice(tmp_path):
    text = "app: k.o\n\tnvcc k.o\nk.o: F = -arch=sm_90\nk.o:\n\tnvcc $(F) -dc k.cu\n"
    [found] = findings(write(tmp_path, {"Makefile": text}), [ID], **FLAGS)
    assert (found.status, found.location.line, found.fixes[0].grade) == ("fail", 2, "manual")


def test_flags_come_from_the_makefile_above_and_another_goal_only_warns(tmp_path):
    files = {
        "Makefile": "export F = -arch=sm_90\nall:\nmore:\n\tmake --directory lib\n",
        "lib/Makefile": "all:\n\tnvcc $(F) -dc k.cu\n\tnvcc -dlink k.o\n",
    }
    [found] = findings(write(tmp_path, files), [ID], **FLAGS)
    assert (found.status, found.fixes[0].summary) == ("warn", "Link with $(F) too")


@pytest.mark.slow
def test_one_fix_yields_kernels(tmp_path):
    machine = Machine(tmp_path)
    machine.use("cuda-13")
    source = "__global__ void the_kernel(int *p) { *p = 1; }\n"
    root = write(machine.project, {"Makefile": VARIABLE % (90, ""), "k.cu": source})
    assert machine.run("make").returncode == 0 and b"the_kernel" not in (root / "l.o").read_bytes()
    write(root, {"Makefile": VARIABLE % (35, "")})
    assert_fix_is_sound(root, "--for", "project", "--cuda", "13.0", "--arch", "90")
    assert machine.run("make -B").returncode == 0 and b"the_kernel" in (root / "l.o").read_bytes()
