"""No reader raises, and no flag of the project's reaches a shell, whatever the input."""

import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.project.builds.flags import allowed
from support.builds import by_name, doubt, read

PIECES = {
    "Makefile": [
        "A", "a.cu", "%.o", "%", ":", "::", "=", ":=", "+=", "$(", ")", "${", "}", "$", "$$", ",", " ",
        "\n", "\n\t", "\\\n", "\\", "#", ";", "'", '"', "`", "*", "[", "ifeq ", "ifdef ", "else", "endif",
        "define ", "endef", "include ", "export ", "vpath ", "$(eval ", "$(call ", "$(foreach ", "$(if ",
        "$(word ", "$(shell ", "$(subst ", "$(wildcard ", "nvcc -c ", "make -C ", "cd ", "for a in ", "do ",
        "done", "(", "é", "\udcff",
    ],
    "CMakeLists.txt": [
        "(", ")", ")\n", " ", '"', "${", "}", "$<", ">", ";", "[[", "]]", "#", "\\", "A", "a.cu", "1",
        "if(", "else(", "endif(", "foreach(", "endforeach(", "RANGE ", "IN ", "macro(", "function(", "set(",
        "list(", "string(", "file(", "GLOB ", "APPEND ", "REGEX ", "REPLACE ", "MATCHES ", "NOT ",
        "project(", "return(", "add_library(", "cuda_add_library(", "target_link_libraries(",
        "set_property(", "add_subdirectory(", "include(", "math(", "é",
    ],
    "setup.py": [
        "a = [1, 'k.cu']\n", "a = {'nvcc': a}\n", "a = None\n", "a = 1.5\n", "a += a\n", "a = a[0]\n",
        "a = a.pop()\n", "a[a] = a\n", "a = -a\n", "for a in a: break\n", "return a\n",
        "a = os.path.join(a, a)\n", "a = glob.glob(a)\n", "a = CUDAExtension(a, a)\n",
        "CUDAExtension('e', ['k.cu'], a, a, extra_compile_args=a)\n", "Extension(**a)\n", "a.sources = a\n",
        "a = '\\ud800'\n", "CppExtension('e', [a])\n", "import os, glob\n", "if b: a = [a]\n",
        "a = lambda: a\n", "a = a()\n",
    ],
    "compile_commands.json": [
        "[", "]", "{", "}", ",", '"file": "a.cu"', '"directory": "."', '"command": "nvcc \'a.cu"',
        '"arguments": []', "1",
    ],
}  # fmt: skip


@pytest.mark.parametrize("name", PIECES)
@given(data=st.data())
def test_no_reader_raises(tmp_path_factory, name, data):
    text = "".join(data.draw(st.lists(st.sampled_from(PIECES[name]), min_size=5, max_size=60)))
    content = text.encode(errors="surrogateescape")
    for unit in read(tmp_path_factory.mktemp("odd"), {name: content}, steps=20_000).units:
        doubt(unit)


FLAGS = [
    "-Xcompiler",
    "-std",
    "-O",
    "-W",
    "-m",
    "-f",
    "-x",
    "-Xcudafe",
    "-rdc",
    "-Werror",
    "--default-stream",
]


@given(
    st.lists(
        st.lists(st.sampled_from([*FLAGS, *"=, ;$`'\"\n", "all", "c++17", "3"]), max_size=4).map("".join)
    )
)
def test_kept_flags_are_plain(words):
    for is_nvcc in (True, False):
        kept = allowed(words, is_nvcc)
        assert all(re.fullmatch(r"-[\w=+:,.-]+", each) for each in (*kept.plain, *kept.for_host))


@pytest.mark.parametrize(
    "text",
    [
        "-B tools", "-Btools", "-fplugin=x.so", "-specs=x", "-wrapper x", "@flags", "--options-file flags",
        "--run", "-Wp,-MD,x", "-Xcompiler -fplugin=x.so,-Btools", "-Xclang -load", "-fdump-tree-all",
        "-Xcudafe --output=x", "-mllvm x", "--sysroot=x",
    ],
)  # fmt: skip
def test_a_flag_that_may_matter_is_dropped_with_a_doubt(text):
    kept = allowed(text.split(), is_nvcc=True)
    assert kept.doubt and not (kept.plain or kept.for_host or kept.folders)


def test_flags_for_outputs_and_links_are_dropped_without_one():
    text = "-ccbin ./g++ -o x -MD -MF x.d -lm -L lib -Xlinker -z -Xptxas -v -g -G -lineinfo -Xcompiler -Wl,-z"
    assert allowed(text.split(), is_nvcc=True) == allowed([], is_nvcc=True)


def test_a_database_s_flag_files_are_read(tmp_path):
    entries = [
        {"directory": str(tmp_path), "file": "a.cu", "command": "ccache nvcc --options-file i.rsp -c a.cu"},
        {"directory": "..", "file": "b.c", "arguments": ["cc", "-DA=a b", "-c", "b.c"]},
    ]
    units = by_name(read(tmp_path, {"build/compile_commands.json": json.dumps(entries), "i.rsp": '-I"a b"'}))
    assert units["a.cu"].flags == ("-Ia b", "-c") and units["b.c"].flags == ("-DA=a b", "-c")
