"""The Makefile reader, against GNU make."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.core.findings import Location
from gpudoctor.project.builds.make_values import Values
from gpudoctor.project.builds.reading import MAX_STEPS, Reading
from gpudoctor.project.builds.shell import Shell
from support.builds import MACHINE, as_make_prints, by_name, doubt, read
from support.projects import as_saved
from support.tools import program

SOURCES = dict.fromkeys(("a.cu", "b.cpp", "c.c", "src/d.cu", "src/e.cu", "lib/f.cu"), "")
MAKEFILES = {
    "assignments": "A = -DA $(B)\nB := -DB\nB += -DC\nB ?= -DNO\nall: ; nvcc $(A) -c a.cu # -DNO\n",
    "conditionals": """X = 1
ifeq ($(X), 2)
F = -DTWO
else ifneq "$(X)" "1"
F = -DOTHER
else
  ifdef X
\tF = -DONE
  endif
endif
all:
ifndef F
\tnvcc -DNO -c a.cu
else
\t@nvcc $(F) \\
\t  -c a.cu
endif
""",
    "pattern": "O = $(patsubst src/%.cu,obj/%.o,$(wildcard src/*.cu))\napp: $(O) | obj\nobj: ; mkdir obj\n"
    "obj/%.o: src/%.cu\n\tnvcc -D$* -I$(<D) -c $< -o $@\n",
    "static pattern": "O = src/d.o src/e.o\nall: $(O)\n$(O): %.o: %.cu\n\tnvcc -c $^\n",
    "suffix": ".SUFFIXES: .cu\n.cu.o:\n\tnvcc -c $<\nall: a.o\n",
    "built in": "CXXFLAGS = -O2\nCPPFLAGS = -DP\nall: b.o c\n",
    "chain": "all: a.fat\n%.fat: %.ptx\n\ttouch $@\n%.ptx: %.cu\n\tnvcc -ptx $<\n",
    "search path": "VPATH = lib\nvpath %.cu src\nall: d.o f.o\n%.o: %.cu\n\tnvcc -c $<\n",
    "specific": "F = -DF\nall: F += -DALL\nall: a.o lib/f.o\nlib/%.o: F := -DLIB\n"
    "%.o: %.cu\n\tnvcc $(F) -c $<\n",
    "eval": "define R\n$(1).o: $(1).cu\n\tnvcc -DN=$(notdir $(1)) -c $$<\nendef\nall: a.o src/d.o\n"
    "$(foreach s,a src/d,$(eval $(call R,$(s))))\n",
    "include": "include lib/flags.mk\n-include none.mk\n.DEFAULT_GOAL = two\none: ; cc -c c.c\n"
    "two: ; nvcc $(F) -c a.cu\n",
    "recursion": "export F = -DF\nG = -DNO\nall:\n\t$(MAKE) -C src H=-DH\n\tcd lib && $(MAKE) -f Other two\n",
    "loop": "all:\n\tfor f in src/*.cu; do\\\n"
    '\t\tnvcc -I$(shell pwd)/lib -DS=\\"x\\" -c $$f -o $$f".o";\\\n\tdone\n',
    "second expansion": ".SECONDEXPANSION:\na.o: $$(basename $$@).cu\n\tnvcc -c $<\n",
    "wildcard in a pattern": "all: c.o\n%.o: %.[ch]\n\tgcc -DOWN -c $<\n",
}
OTHERS = {
    "lib/flags.mk": "F = -I$(dir $(lastword $(MAKEFILE_LIST)))\n",
    "src/Makefile": "all:\n\tnvcc $(F) $(G) $(H) -c d.cu\n",
    "lib/Other": "one:\ntwo:\n\tnvcc $(F) -c f.cu\n",
}


def commands(units):
    return {name: (unit.driver, unit.flags, unit.folder) for name, unit in units.items()}


@pytest.mark.parametrize("text", MAKEFILES.values(), ids=MAKEFILES)
def test_reads_what_make_prints_however_the_file_is_saved(tmp_path, text):
    plain, *others = (content for content, _ in as_saved(text))
    mine = by_name(read(tmp_path, {"Makefile": plain, **SOURCES, **OTHERS}))
    real = as_make_prints(tmp_path)
    assert real and commands(real) == commands({name: each for name, each in mine.items() if name in real})
    assert all(each.optional for name, each in mine.items() if name not in real)
    assert not any(map(doubt, mine.values()))
    for content in others:
        assert by_name(read(tmp_path, {"Makefile": content})) == mine


@pytest.mark.parametrize(
    ("head", "is_on"),
    [
        ("GPU=0\nifeq ($(GPU), 1)", True),
        ("ifdef gpu", True),
        ("USE_CUDA ?= no\nifneq ($(USE_CUDA),no)", True),
        ("ifeq ($(BUILD_CUDA),yes)", True),
        ("ifdef NO_CUDA", False),
        ("ifeq ($(CUDNN),1)", False),
    ],
)
def test_options_that_turn_the_gpu_on_count_as_on(tmp_path, head, is_on):
    reading = read(tmp_path, {"Makefile": f"{head}\nF = -DON\nendif\nall: ; nvcc $(F) -c a.cu\n"})
    assert ("-DON" in reading.units[0].flags) == is_on


def test_other_goals_are_walked_only_for_want_of_cuda_and_are_optional(tmp_path):
    text = "cpu:\n\tcc -c c.c\ngpu:\n\tnvcc -c a.cu\n"
    units = by_name(read(tmp_path, {"Makefile": text}))
    assert [units[name].optional for name in ("c.c", "a.cu")] == [False, True]
    assert units["a.cu"].origin == Location("Makefile", 4)
    assert list(by_name(read(tmp_path, {"Makefile": f"all: gpu\n{text}"}))) == ["a.cu"]


@pytest.mark.parametrize(
    ("head", "has_doubt"),
    [
        ("F = $(shell touch ran)", True),
        ("F = `touch ran`", True),
        ("F != touch ran", True),
        ("F = -I$(patsubst %/bin,%,$(shell touch ran))/include", True),
        ("ifeq ($(shell touch ran),1)\nF = -DA\nendif", True),
        ("ifeq ($(shell touch ran),1)\nG = 1\nendif\nF := $(G)", True),
        ("include config.mk", True),
        ("F = -L$(shell touch ran) -arch=sm_$(shell touch ran)", False),
        ("ifeq ($(shell uname | tr A-Z a-z),darwin)\nF = $(shell touch ran)\nendif", False),
    ],
)
def test_nothing_is_run_and_what_that_hides_is_a_doubt(tmp_path, head, has_doubt):
    reading = read(tmp_path, {"Makefile": f"{head}\nall:\n\ttouch ran\n\tnvcc $(F) -c a.cu\n"})
    assert bool(doubt(reading.units[0])) == has_doubt
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "text",
    [
        "include Makefile\n",
        "all:\n\t$(MAKE) N=x$(N)\n",
        "A := x\n" + "A := $(A)$(A)\n" * 80,
        "F = $(call F,$(1))$(call F,$(1))\nA := $(call F,x)\n",
        "A := " + "$(" * 5000,
        "".join(f"V{n} = $(V{n + 1})$(V{n + 1})\n" for n in range(40)) + "$(V0):\n",
    ],
)
def test_a_makefile_without_end_stops_at_a_limit(tmp_path, text):
    assert not read(tmp_path, {"Makefile": text}, steps=20_000).is_whole


def test_the_work_is_linear_in_the_length(tmp_path):
    def steps(count):
        lines = (f"O += {n}.o\n{n}.o: a.cu\n\tnvcc -c $< -o $@\n" for n in range(count))
        return MAX_STEPS - read(tmp_path, {"Makefile": f"all:\n{''.join(lines)}all: $(O)\n"}).steps_left

    assert steps(1000) < 11 * steps(100)


WORDS = st.lists(st.sampled_from(["a.c", "b/c.cu", "%.c", "x", "$(A)", "$(A:.c=.o)", "${B}"]), max_size=3)
FUNCTIONS = {
    **dict.fromkeys(("strip", "sort", "words", "firstword", "lastword", "dir", "notdir", "suffix"), 1),
    **dict.fromkeys(("filter", "filter-out", "or", "and"), 2),
    **dict.fromkeys(("subst .c,.h,", "patsubst %.c,o/%.o,", "word 2,", "wordlist 2,3,", "addprefix -I,"), 1),
    **dict.fromkeys(("foreach A,p.c q,", "findstring c,", "addsuffix .d,"), 1),
    "if": 3,
}


def calls(inner):
    def call(name, arguments):
        return f"$({name}{' ' * (name[-1] != ',')}{','.join(arguments[: FUNCTIONS[name]])})"

    return st.builds(call, st.sampled_from(list(FUNCTIONS)), st.tuples(inner, inner, inner))


@given(st.recursive(WORDS.map(" ".join), calls, max_leaves=6))
def test_functions_agree_with_make(text):
    source = f"A = m.c n.cu\nB = $(A) z\n$(info {text} )\nall: ; @:\n"
    real = subprocess.run([program("make"), "-sf-"], input=source, text=True, capture_output=True).stdout
    values = Values(Reading("/", "/Makefile", MACHINE), "/", print)
    values.assign("A", "=", "m.c n.cu")
    values.assign("B", "=", "$(A) z")
    assert values.expand(text).split() == real.split()


@given(
    st.lists(st.sampled_from(["a", " ", "'b c'", '"$V d"', "$V", "${E}", '\\"', '"\\$"', "''", "=", "\\ "]))
)
def test_words_are_split_as_the_shell_splits_them(parts):
    text, variables = "".join(parts).replace("$Va", "$V a"), {"V": "x  y", "E": ""}
    real = subprocess.run(["/bin/sh", "-c", f"printf '%s|' _ {text}"], env=variables, capture_output=True)
    mine = Shell(Reading("/", "/", MACHINE), "/", variables).words(text)
    assert mine == real.stdout.decode().split("|")[1:-1]
