"""The setup.py reader, against Python."""

import ast

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.project.builds.extensions import NO_TORCH, installed_torch
from support.builds import MACHINE, by_name, doubt, meaning, read
from support.edits import write
from support.projects import as_saved

HEAD = "import glob, os, torch\nfrom pathlib import Path\nfrom torch.utils.cpp_extension import *\n"
SETUP = """# 设置
import glob, os
import os.path as osp
import torch
from torch.utils import cpp_extension
from torch.utils.cpp_extension import CUDA_HOME, CppExtension

def extensions(name, **more):
    here = osp.dirname(osp.abspath(__file__))
    sources = glob.glob(osp.join(here, "src", "**", "*.cpp"), recursive=True)
    kind, flags, macros = CppExtension, {"cxx": ["-O2"]}, []
    if torch.cuda.is_available() and CUDA_HOME is not None or os.getenv("FORCE_CUDA", "0") == "1":
        kind = cpp_extension.CUDAExtension
        sources += [osp.join("src", each) for each in os.listdir("src") if each.endswith((".cu", ".cuh"))]
        macros += [("WITH_CUDA", None), ("MAJOR", torch.__version__.split(".")[0])]
        flags["nvcc"] = ["-std=c++14", "-DA -DB"]
    else:
        raise NotImplementedError
    return [kind(f"pkg.{name}", sources, define_macros=macros, extra_compile_args=flags, **more)]

if __name__ == "__main__":
    os.environ["TORCH_CUDA_ARCH_LIST"] = "6.1"
    setup(ext_modules=extensions("_C", include_dirs=["include"]))
"""


def test_an_extension_gets_its_own_flags_and_torch_s(tmp_path):
    for content, _ in as_saved(SETUP):
        units = by_name(read(tmp_path, {"setup.py": content, "src/cpu/a.cpp": "", "src/k.cu": ""}))
        assert sorted(units) == ["src/cpu/a.cpp", "src/k.cu"] and not any(map(doubt, units.values()))
        _, folders, macros, others = meaning(units["src/k.cu"])
        assert folders == {str(tmp_path / "include"), "/torch/include", "/python", "/cuda/include"}
        assert {"WITH_CUDA", "MAJOR=2", "A", "B", "TORCH_EXTENSION_NAME=_C"} < {each for _, each in macros}
        assert others == {"-std=c++14", "--expt-relaxed-constexpr"}
        assert "-gencode=arch=compute_61,code=sm_61" in units["src/k.cu"].flags
        assert meaning(units["src/cpu/a.cpp"])[3] == {"-O2", "-std=c++17"}


@pytest.mark.parametrize(
    ("text", "has_doubt"),
    [
        ("import numpy\nF = ['-I' + numpy.get_include()]", True),
        ("if torch.__version__ >= '2.10':\n    F = unknown()", False),
        ("def f():\n    global F\n    F = unknown()\nf()", True),
        ("import mine\nF = mine.flags()", True),
        ("if unknown():\n    F.append('-DA')", True),
        ("if unknown():\n    print('slow')", False),
        ("os.system('touch ran')", True),
        ("open('ran', 'w').write('x')", False),
        ("F = [f'-I{each}' for each in Path(__file__).resolve().parent.glob('*')]", False),
        ("try:\n    import torch_npu\n    F = torch_npu.flags\nexcept ImportError:\n    pass", False),
    ],
)
def test_nothing_is_run_and_what_that_hides_is_a_doubt(tmp_path, monkeypatch, text, has_doubt):
    monkeypatch.chdir(tmp_path)
    source = f"{HEAD}F = []\n{text}\nCUDAExtension('e', ['k.cu'], extra_compile_args=F)\n"
    assert bool(doubt(read(tmp_path, {"setup.py": source}).units[0])) == has_doubt
    assert not (tmp_path / "ran").exists()


def test_without_torch_its_flags_are_not_known(tmp_path):
    reading = read(tmp_path, {"setup.py": "CppExtension('e', ['a.cpp'])"}, MACHINE._replace(torch=None))
    assert reading.units[0].doubt == NO_TORCH


def test_torch_s_additions_come_from_its_own_file(tmp_path):
    source = "COMMON_NVCC_FLAGS = [\n  '-DNO_HALF',\n  '--x'\n]\ncpp_flag = cpp_flag_prefix + 'c++20'\n"
    write(tmp_path, {"utils/cpp_extension.py": source, "version.py": "__version__ = '2.14.1'\ncuda = '13.0'"})
    torch = installed_torch(PythonEnvironment(executable="", modules={"torch": (str(tmp_path),)}))
    assert torch[:2] == ("2.14.1", "13.0") and torch[3:] == (("-DNO_HALF", "--x"), "c++20")
    assert torch.includes == (f"{tmp_path}/include", f"{tmp_path}/include/torch/csrc/api/include")


@pytest.mark.parametrize(
    "text",
    [
        "a = 'x' * 10**12; b = '%999999999999d' % 1; c = '{:999999999999}'.format(1)",
        "a = ['x']\n" + "a = [a, a]\n" * 80 + "a == a[:]; str(a); sorted(a); {a: 1}; a in [a]; a.index(a[:])",
        "a = 'x'\n" + "a += a\n" * 80,
        "a = ['x']\n" + "a += a\n" * 80,
        "a = 9\n" + "a = a * a\n" * 80,
        "def f(): return f() + f()\nf()",
        "[0 for a in range(999) for b in range(999) for c in range(999)]",
        "print 'Python 2'",
        "a = " + "1 + " * 5000 + "1",
    ],
)
def test_a_script_without_end_ends(tmp_path, text):
    assert not read(tmp_path, {"setup.py": text}, steps=20_000).units


FORMS = [
    "{} + {}", "os.path.join({}, {})", "'%s-%s' % ({}, {})", "'{{}}.{{k}}'.format({}, k={})", "({} or {})",
    "({} if 'a' in {} else 'n')", "'_'.join([x.upper() for x in [{}, {}] if x])", "({}).replace('a', {})",
    "os.path.basename({})[:2] + ({}).split('/')[-1]", "dict(a={}).get('b', {})", "sorted([{}, {}])[0]",
]  # fmt: skip
TEXTS = st.recursive(
    st.sampled_from(["'a'", "'b/c.d'", "''", "'/e'"]),
    lambda inner: st.builds(
        lambda form, *parts: f"({form.format(*parts)})", st.sampled_from(FORMS), inner, inner
    ),
    max_leaves=6,
)


@given(TEXTS)
def test_expressions_agree_with_python(tmp_path_factory, text):
    source = f"import os\nExtension('e', ['a.c'], define_macros=[('V', {text})])"
    reading = read(tmp_path_factory.mktemp("setup"), {"setup.py": source})
    real = eval(compile(ast.parse(text, mode="eval"), "", "eval"), {"os": __import__("os")})
    assert f"-DV={real}" in reading.units[0].flags
