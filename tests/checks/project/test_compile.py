"""`--compile`, with the real nvcc and gcc."""

import json
import os
import signal
import subprocess
import sys
import time

import pytest

from gpudoctor.api import InputError, diagnose
from support.cli import environment
from support.edits import write
from support.fixing import in_process, tree
from support.toolchains import Machine, script

ID = "source-does-not-compile"
KERNEL = "__global__ void k(int *p) { *p = 1; }\n"


@pytest.fixture
def machine(tmp_path):
    made = Machine(tmp_path)
    made.use("cuda-13")
    return made


def compiled(machine, files, *flags, path="", select="project-file-skipped"):
    root = write(machine.project, files)
    before = tree(root)
    result = machine.check(root / path, "--compile", "--arch", "90", *flags, select=select)
    assert tree(root) == before
    return result


def errors(result):
    found = (each for each in result.json["findings"] if each["id"] == ID)
    return [(each["status"], each["location"]["path"], each["location"]["line"]) for each in found]


def line(result):
    return next(each["summary"] for each in result.json["topics"] if each["name"] == "project")


def test_each_distinct_first_error_is_one_finding(machine):
    files = {
        "Makefile": "CPPFLAGS = -Iinc -DN=1\nall: a.o b.o good.o\n",
        "inc/shared.h": "int fine = N;\nint bad = undeclared;\nint worse = also;\n",
        "a.cpp": '#include "shared.h"\n',
        "b.cpp": "#include <shared.h>\n",
        "good.c": "int class = N;\n",
    }
    result = compiled(machine, files)
    assert result.code == 1 and errors(result) == [("fail", "inc/shared.h", 2)]
    evidence = {each["label"]: each["text"] for each in result.finding(ID)["evidence"]}
    assert "undeclared" in evidence["error"] and evidence["stops"] == "a.cpp and b.cpp"
    assert line(result) == "5 files scanned; 1 of 3 sources compiled"


TEMPLATE = "template <class T> void use(T t) { t.absent(); }\n#define CALL(x) (x + undeclared)\n"


@pytest.mark.parametrize(
    "name", ["a.cpp", pytest.param("a.cu", marks=pytest.mark.slow)]
)  # fmt: skip
@pytest.mark.parametrize(
    ("header", "source", "at"),
    [
        (TEMPLATE, '#include "own.h"\n\nvoid f() { use(1); }\n', ("a", 3)),
        (TEMPLATE, '#include "own.h"\nint x = CALL(1);\n', ("a", 2)),
        ("int x = undeclared;\n", '\n#include "own.h"\n', ("own.h", 3)),
        ("#error too old\n", '\n#include "own.h"\n', ("own.h", 3)),
    ],
    ids=["template", "macro", "declaration", "preprocessor"],
)
def test_an_error_outside_the_project_is_put_at_the_line_that_leads_there(machine, name, header, source, at):
    write(machine.folder, {"system/outer.h": "#include <inner.h>\n", "system/inner.h": header})
    makefile = f"all: ; {'nvcc' if name == 'a.cu' else 'g++'} -I../system -c {name}\n"
    result = compiled(machine, {"Makefile": makefile, name: source, "own.h": "\n\n#include <outer.h>\n"})
    assert errors(result) == [("fail", name if at[0] == "a" else at[0], at[1])]


@pytest.mark.slow
def test_errors_nest_under_the_static_findings(machine):
    files = {
        "Makefile": "all: a.o b.o\n%.o: %.cu\n\tnvcc -arch=sm_35 -c $<\n",
        "a.cu": "\nvoid f() { cudaThreadSynchronize(); }\n",
        "b.cu": KERNEL,
    }
    result = compiled(machine, files, select="project")
    assert errors(result) == [("fail", "Makefile", 3), ("fail", "a.cu", 2)]
    causes = [each["caused_by"] for each in result.json["findings"] if each["id"] == ID]
    assert causes == ["arch-too-old-for-toolkit", "cuda-api-removed"]


@pytest.mark.slow
def test_an_error_in_ptx_is_put_at_its_source_line(machine):
    source = "__global__ void k(int *p) {\n  p[1] = 2;\n  *p = __ballot(1);\n}\n"
    result = compiled(machine, {"Makefile": "all: ; nvcc -c a.cu\n", "a.cu": source})
    assert errors(result) == [("fail", "a.cu", 3)]


@pytest.mark.parametrize("command", ["g++ -std=c++99", "nvcc -std=c++0x", "nvcc -fPIC"])
def test_a_refused_flag_is_reported_once_at_the_build_file(machine, command):
    files = {"Makefile": f"all: a.o b.o\n%.o: %.cpp\n\t{command} -c $<\n", "a.cpp": "", "b.cpp": ""}
    assert errors(compiled(machine, files)) == [("fail", "Makefile", 3)]


UNKNOWN_FLAGS = "all: ; g++ `pkg-config --cflags x` -c a.cpp\n"


@pytest.mark.parametrize(
    ("makefile", "source", "found", "reason"),
    [
        (UNKNOWN_FLAGS, "int x;", [], None),
        (UNKNOWN_FLAGS, "#include <x.h>", [], "was not asked; the compiler says a.cpp:1: x.h: No such file"),
        (UNKNOWN_FLAGS, "int x = cudaThreadExit();", ["fail"], None),
        ("all: a.o\n", "#include <x.h>", ["fail"], None),
        ("all: x.h a.o\nx.h: ; ./generate > $@\n", '#include "x.h"', [], "the build makes this header"),
        ("all: a.o\n", '#include "x.pb.h"', [], "the build makes this header"),
        ("all:\nextra: a.o\n", "#include <x.h>", ["warn"], None),
    ],
)
def test_what_fails_and_what_is_not_verified(machine, makefile, source, found, reason):
    result = compiled(machine, {"Makefile": makefile, "a.cpp": source})
    assert [each[0] for each in errors(result)] == found and result.code == ("fail" in found)
    assert [reason in each for each in result.json["unverified"]] == [True] * bool(reason)


def test_a_database_is_preferred_and_sources_without_a_build_are_listed(machine):
    entry = {"directory": str(machine.project), "file": "a.cpp", "command": "nvcc -DN=1 -c a.cpp"}
    files = {
        "Makefile": "all: a.o\n",
        ".gitignore": "build\n",
        "build/compile_commands.json": json.dumps([entry]),
        "a.cpp": 'int x = N;\n#include "part.cu"\n',
        "part.cu": "",
        "spare.cu": "error",
    }
    result = compiled(machine, files)
    assert result.code == 0 and result.json["unverified"] == ["spare.cu: no build is seen to compile this"]


@pytest.mark.slow
@pytest.mark.parametrize("path", ["", "a.cu"])
def test_with_no_build_file_default_flags_are_tried(machine, path):
    assert line(compiled(machine, {"a.cu": KERNEL}, path=path)).endswith("1 of 1 source compiled")
    result = compiled(machine, {"a.cu": "int x = N;"}, path=path)
    assert result.code == 0 and "no build file gives its flags" in result.json["unverified"][0]


@pytest.mark.slow
def test_nothing_that_the_project_names_is_run(machine):
    marker = machine.folder / "marker"
    odd = "é a,b;`mark`$(mark)'\"&"
    for name in ("nvcc", "g++", "gcc", "cc1plus", "as"):
        script(machine.project / "tools" / name, f": > {marker}")
    script(machine.bin / "mark", f": > {marker}")
    flags = [
        f"-I{odd}",
        '-DTEXT="`mark` $(mark); a,b"',
        "-DCALL(x)=x",
        "-include",
        f"{odd}/first.h",
        "-Btools",
    ]
    flags += [
        "-ccbin",
        "tools/g++",
        "-Xcompiler",
        "-wrapper,mark,`mark`",
        "-o",
        "out",
        "-MF",
        "out.d",
        "--run",
    ]
    source = "#include <own.h>\nstatic_assert(sizeof(TEXT) == 20 && CALL(FIRST) == OWN);\n"
    names = {f"{odd}/{odd}.cu": "tools/nvcc", f"{odd}/bad $(mark).cu": "nvcc", f"{odd}/a.cpp": "tools/g++"}
    entries = [
        {"directory": str(machine.project), "file": name, "arguments": [program, *flags, "-c", name]}
        for name, program in names.items()
    ]
    files = {name: source + "int x = cudaThreadExit();\n" * ("bad" in name) for name in names}
    files |= {f"{odd}/own.h": "#define OWN 2\n", f"{odd}/first.h": "#define FIRST 2\n"}
    result = compiled(machine, files | {"compile_commands.json": json.dumps(entries)})
    assert not marker.exists()
    assert line(result).endswith("2 of 3 sources compiled"), result.json["unverified"]
    assert errors(result) == [("fail", f"{odd}/bad $(mark).cu", 3)]


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_compiler_and_no_scratch_folder(machine, number):
    files = {"Makefile": "all: a.o b.o c.o\n", **{f"{name}.cpp": '#include "pipe"\n' for name in "abc"}}
    os.mkfifo(write(machine.project, files) / "pipe")
    (scratch := machine.folder / "scratch").mkdir()
    argv = [sys.executable, "-m", "gpudoctor", "check", machine.project, "--compile", "--for", "build"]
    child = subprocess.Popen(
        argv,
        env=environment(machine.env | {"TMPDIR": scratch}),
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with open(machine.project / "pipe", "wb", buffering=0) as pipe:  # It opens once a compiler reads it.
        assert list(scratch.iterdir())
        child.send_signal(number)
        assert child.wait() == 128 + number
        with pytest.raises(BrokenPipeError):
            for _ in range(100):
                pipe.write(b" ")
                time.sleep(0.05)
    assert not list(scratch.iterdir())


def test_without_a_working_nvcc_it_does_not_exit_0(tmp_path):
    machine = Machine(tmp_path)
    machine.env["CUDA_HOME"] = machine.use(script(tmp_path / "cuda/bin/nvcc", "exit 1").parents[1])
    result = compiled(machine, {"a.cu": KERNEL})
    assert result.code == 3 and "--compile could not be verified: there is no working nvcc" in result.out


@pytest.mark.parametrize("command", ["check", "fix"])
@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ([], "needs the PATH"),
        ([".", "--cuda", "13.0"], "--cuda describes another machine"),
        ([".", "--for", "project"], "--for project leaves out"),
        ([".", "--for", "run"], "--for run leaves out"),
    ],
)
def test_flags_that_rule_it_out_exit_2(tmp_path, monkeypatch, command, flags, reason):
    monkeypatch.chdir(tmp_path)
    result = in_process(command, *flags, "--compile", "--select", "project")
    assert result.code == 2 and reason in result.err


def test_the_api_takes_it_as_a_keyword(tmp_path):
    snapshot = tmp_path / "machine.json"
    assert in_process("snapshot", "--output", snapshot).code == 0
    with pytest.raises(InputError, match="--from describes another machine"):
        diagnose(tmp_path, compile=True, snapshot=snapshot)


def test_only_a_named_settings_file_switches_it_on(machine):
    files = {"gpudoctor.toml": "compile = true\n", "Makefile": "all: a.o\n", "a.cpp": "error", "k.cu": ""}
    root = write(machine.project, files | {"Makefile": "all: ; nvcc -c a.cpp\n"})
    found = machine.check(root, select=f"{ID},project-file-skipped")
    assert found.code == 0 and "only if --config names the file" in found.json["unverified"][0]
    assert line(found) == "4 files scanned, none compiled; --compile asks the compiler"
    assert errors(machine.check(root, "--config", root / "gpudoctor.toml", select=ID)) == [
        ("fail", "a.cpp", 1)
    ]
