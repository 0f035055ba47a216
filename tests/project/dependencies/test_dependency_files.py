"""What `read_file` makes of each kind of dependency file."""

import codecs
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpudoctor.core.errors import InputError
from gpudoctor.project.dependencies import collector
from gpudoctor.project.dependencies.files import read_file
from gpudoctor.project.dependencies.poetry import specifier_of
from support.dependency_files import CU118, SAMPLES
from support.edits import write

QUICK = settings(max_examples=25, derandomize=True, deadline=None, database=None)


def read(root, files):
    return read_file(write(root, files) / next(iter(files)))


def pins(found):
    return [(each.name, each.specifier, each.at.line) for each in found.requirements]


def test_a_requirements_file_with_its_options_and_includes(tmp_path):
    found = read(
        tmp_path,
        {
            "any-name": "Flash_Attn[B,a] >= 2 ; os_name == 'posix'  # why\n-r sub/base.txt\n"
            "-e .\n./wheels/x\n"
            f"-i{CU118}\n--extra-index-url=https://a/simple\n-f ./wheels\n-r https://me:secret@a/r.txt\n",
            "sub/base.txt": "--no-index\n-c limits.txt\nnumpy==1.26 \\\n    --hash=sha256:00\n",
            "sub/limits.txt": "torch<3\n",
        },
    )
    first, torch, numpy = found.requirements
    assert (first.name, first.extras, first.marker) == ("flash-attn", ("a", "b"), 'os_name == "posix"')
    assert (torch.at.path, torch.is_constraint, numpy.is_constraint) == ("sub/limits.txt", True, False)
    assert (numpy.specifier, numpy.at.line, numpy.is_locked) == ("==1.26", 3, True)
    assert (found.index_url, found.extra_index_urls) == (CU118, ("https://a/simple",))
    assert (found.find_links, found.no_index) == (("./wheels",), True)
    assert [each.partition(": ")[0] for each in found.unread] == ["any-name:3", "any-name:4", "any-name:8"]
    assert "secret" not in found.unread[-1]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"r.txt": "numpy\ntorch=2.1\n"}, r"r.txt:2: `torch=2.1` is not a requirement"),
        ({"r.txt": "-r b.txt", "b.txt": "\n-r r.txt"}, r"b.txt:2: `r.txt` is included in a circle"),
        ({"r.txt": "-r gone.txt"}, r"r.txt:1: it includes `gone.txt`, which is not a file"),
        ({"a/r.txt": "-r ../secret", "secret": "x y"}, r"r.txt:1: `../secret` is outside the project"),
        ({"r.txt": "-i 'https://a"}, r"r.txt:1: .* unclosed quote"),
        ({"r.txt": "torch".encode("utf-16-le")}, r"UTF-16 without a byte-order mark"),
        ({"pyproject.toml": "[project]\nname = \n"}, r"pyproject.toml:2: it is not valid TOML"),
        ({"environment.yml": "dependencies: [a,\n"}, r"environment.yml:1: it is not valid YAML"),
        ({"uv.lock": '[[package]]\nname = "a"\nversion = "x y"\n'}, r"uv.lock:2: `x y` is not a version"),
        (
            {f"{n}.txt": f"-r {n + 1}.txt" for n in range(collector.MAX_INCLUDE_DEPTH + 2)},
            r"past the limit of 20 deep",
        ),
    ],
)
def test_bad_input_names_the_file_the_line_and_the_cause(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, files)


@pytest.mark.parametrize("name", SAMPLES)
def test_every_way_of_saving_gives_the_same_pins(tmp_path, name):
    text = SAMPLES[name]
    clean = pins(read(tmp_path, {name: text}))
    assert "==2.1.0" in [specifier for name, specifier, _ in clean if name == "torch"]
    windows = text.replace("\n", "\r\n")
    for content in (
        windows.encode("utf-8-sig"),
        codecs.BOM_UTF16_LE + windows.encode("utf-16-le"),
        codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
        text.rstrip().encode() + b"\n# caf\xe9",
    ):
        assert pins(read(tmp_path, {name: content})) == clean


def test_a_source_of_uv_serves_its_own_extra(tmp_path):
    text = f"""
[build-system]
requires = ["torch>=2"]
[project]
requires-python = ">=3.10"
dependencies = ["torch>=2"]
[dependency-groups]
dev = ["ruff", {{ include-group = "x" }}]
[tool.uv.sources]
Torch = [{{ index = "old", extra = "cu118", marker = "os_name == 'posix'" }}]
[[tool.uv.index]]
name = "old"
url = "{CU118}"
explicit = true
"""
    found = read(tmp_path, {"pyproject.toml": text})
    assert [(each.optional_group, each.indexes.index_url, each.at.line) for each in found.requirements] == [
        ("cu118", CU118, 6), ("", "", 6), ("dev", "", 8),
    ]  # fmt: skip
    assert (found.python, found.extra_index_urls) == (">=3.10", ())


@pytest.mark.parametrize(
    ("constraint", "specifier"),
    [("^2.1", "<3,>=2.1"), ("^0.16.1", "<0.17,>=0.16.1"), ("~2.1.2", "<2.2,>=2.1.2"), ("2.1.*", "==2.1.*"),
     ("*", ""), (">= 1, < 2", "<2,>=1"), ("^1 || ^2", None)],
)  # fmt: skip
def test_poetrys_constraints(constraint, specifier):
    assert specifier_of(constraint) == specifier


def test_a_lock_passes_markers_and_groups_down_its_graph(tmp_path):
    text = """
[[package]]
name = "app"
source = { virtual = "." }
dependencies = [{ name = "a", marker = "sys_platform == 'win32'" }]
[package.optional-dependencies]
gpu = [{ name = "c" }]
[[package]]
name = "a"
version = "1"
dependencies = [{ name = "b" }]
[[package]]
name = "b"
version = "1"
dependencies = [{ name = "a" }]
[[package]]
name = "c"
version = "1"
"""
    _, b, c = read(tmp_path, {"uv.lock": text}).requirements
    assert (b.marker, b.optional_group, c.marker, c.optional_group) == (
        "sys_platform == 'win32'",
        "",
        "",
        "gpu",
    )


def test_each_command_of_a_dockerfile_has_its_own_indexes(tmp_path):
    text = f"""FROM python:3.11
ARG VERSION=2.1.0
RUN echo pip install nothing && python3 -m pip install -qU --timeout 60 torch==${{VERSION}} \\
    # a comment
    --index-url {CU118} >/dev/null
ENV PIP_INDEX_URL=https://a/simple
RUN ["uv", "pip", "install", "cupy<14"]
RUN if true; then pip install -r /app/requirements.txt jax>=1; fi
FROM python:3.12
RUN pip install vllm
CMD pip install never
"""
    found = read(tmp_path, {"Dockerfile": text, "requirements.txt": "numpy\n"})
    assert [
        (each.name, each.specifier, each.indexes.index_url, bool(each.optional_group))
        for each in found.requirements
    ] == [
        ("torch", "==2.1.0", CU118, False),
        ("cupy", "<14", "https://a/simple", False),
        ("numpy", "", "https://a/simple", True),
        ("jax", "", "https://a/simple", True),
        ("vllm", "", "", False),
    ]


def test_condas_packages_are_told_from_pips(tmp_path):
    text = "dependencies:\n- python=3.9\n- pytorch::pytorch 1.12.1 py3.9_cuda11.3\n- pip: ['torch==2.1']\n"
    found = read(tmp_path, {"env.yaml": text})
    _, conda, pip = found.requirements
    assert (conda.is_conda, conda.specifier, conda.conda_build) == (True, "==1.12.1.*", "py3.9_cuda11.3")
    assert (pip.is_conda, pip.specifier, found.python) == (False, "==2.1", "==3.9.*")


def _lock(table):
    return lambda asked: "".join(f'[[{table}]]\nname = "{name}"\nversion = "{pin}"\n' for name, pin in asked)


_WRITERS = {
    "requirements.txt": lambda asked: "".join(f"{name} == {pin}  # x\n" for name, pin in asked),
    "pyproject.toml": lambda asked: (
        f"project.dependencies = {json.dumps(list(map('=='.join, asked)), indent=1)}"
    ),
    "environment.yml": lambda asked: "dependencies:\n- pip:\n" + "".join(f"  - {a}=={b}\n" for a, b in asked),
    "Dockerfile": lambda asked: "RUN pip install " + " \\\n ".join(f"'{a}=={b}'" for a, b in asked),
    "uv.lock": _lock("package"),
    "poetry.lock": _lock("package"),
    "pylock.toml": _lock("packages"),
}
_ASKED = st.lists(
    st.tuples(
        st.tuples(st.sampled_from(["Torch", "a", "x9"]), st.sampled_from(["", "_b", "-GPU", ".c"])).map(
            "".join
        ),
        st.lists(st.integers(0, 99).map(str), min_size=1, max_size=3).map(".".join),
    ),
    min_size=1,
    max_size=4,
)


@pytest.mark.parametrize("name", _WRITERS)
@QUICK
@given(asked=_ASKED)
def test_what_is_written_is_read_back_at_its_line(tmp_path_factory, name, asked):
    text = _WRITERS[name](asked)
    found = read(tmp_path_factory.mktemp("written"), {name: text}).requirements
    for each, (written, version) in zip(found, asked, strict=True):
        assert each.name == written.lower().replace("_", "-").replace(".", "-")
        assert each.specifier == f"=={version}"
        assert written in text.splitlines()[each.at.line - 1]


@pytest.mark.parametrize("name", SAMPLES)
@QUICK
@given(
    start=st.integers(0, 400), length=st.integers(0, 20), noise=st.text("\"'[]{}=\\\n -#;$@é1a", max_size=4)
)
def test_a_damaged_file_is_read_or_refused(tmp_path_factory, name, start, length, noise):
    start %= len(SAMPLES[name])
    content = (SAMPLES[name][:start] + noise + SAMPLES[name][start + length :]).encode()
    try:
        found = read(tmp_path_factory.mktemp("damaged"), {name: content})
    except InputError as error:
        assert name in str(error)
    else:
        assert all(content[each.at.start : each.at.end] == each.at.raw for each in found.requirements)
