"""Property tests of what reads a distribution's files."""

import ast
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.data import package_records
from gpudoctor.facts.frameworks import CudaLibraries, Frameworks
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.packages.distributions.binary import Binary
from gpudoctor.packages.distributions.commands import main_command
from gpudoctor.packages.distributions.core_modules import core_modules
from gpudoctor.packages.distributions.examples import first_example
from gpudoctor.packages.distributions.imports import Imports
from gpudoctor.packages.distributions.least_releases import demanded
from gpudoctor.packages.distributions.modules import Finder
from gpudoctor.packages.distributions.statements import statements
from gpudoctor.packages.distributions.survey import survey
from gpudoctor.system.children import Deadline
from support.elves import library

NAMES = st.from_regex(r"m[a-z_]{0,3}", fullmatch=True)
DOTTED = st.lists(NAMES, min_size=1, max_size=3).map(".".join)
SOME = st.lists(NAMES, min_size=1, max_size=3)
STATEMENT = st.one_of(
    st.builds("import {} as x  # a, b".format, DOTTED),
    st.builds(lambda module, names: f"from {module} import {', '.join(names)}", DOTTED, SOME),
    st.builds(
        lambda module, names: f"from {module} import (\n    " + ",  # c\n    ".join(names) + ",\n)",
        DOTTED,
        SOME,
    ),
    st.builds("if x:\n    import {}".format, DOTTED),
)


@given(st.lists(STATEMENT, max_size=6).map("\n".join))
def test_import_statements_are_read_as_python_reads_them(source):
    expected = [
        (node.module, [each.name for each in node.names])
        if isinstance(node, ast.ImportFrom)
        else (node.names[0].name, [])
        for node in ast.parse(source).body
        if not isinstance(node, ast.If)
    ]
    assert list(statements("\n" + source, "package")) == expected


PIECES = st.sampled_from(
    ["Name: acme", "\nRequires-Dist: ", "torch", ">=", "1.0", ";", "extra == '", "[", "]", '"', ",",
     "\n", "\r\n", "\0", "acme/x.so", "../", "\nimport ", "\nfrom . import _C", "é",
     "\nimport vllm as v\n", "v.x", "\nif is_vllm_available():\n ", "\nelse:\n ", "\nclass A(", "):", "@",
     "\nif is_v_available():\n import v", "\ndef is_v_available():\n ", "\nfrom . import is_v_available"]
)  # fmt: skip
TEXT = st.lists(PIECES, max_size=12).map("".join).map(str.encode) | st.binary(max_size=40)


@given(TEXT, TEXT, TEXT)
def test_any_metadata_and_source_give_a_package(tmp_path_factory, metadata, record, source):
    site = tmp_path_factory.mktemp("site")
    files = {
        "vllm-1.dist-info/METADATA": metadata,
        "vllm-1.dist-info/RECORD": record,
        "vllm/__init__.py": source,
    }
    for name, content in files.items():
        (site / name).parent.mkdir(exist_ok=True)
        (site / name).write_bytes(content)
    python = PythonEnvironment(executable="python", version=(3, 11), path=(str(site),))
    found = survey(
        python, Frameworks(), CudaLibraries(), package_records.load(), ("vllm",), Deadline.after(60)
    )
    assert [each.name for each in found.installed] == ["vllm"]


def test_a_damaged_binary_is_read_or_has_a_problem(tmp_path):
    whole = library(
        tmp_path / "x.so", '#include <dlfcn.h>\nvoid f(void) { dlopen("libcublas.so.12", 2); }'
    ).read_bytes()
    assert Binary(str(tmp_path / "x.so")).opens == {"cublas": ["libcublas.so.12"]}

    @given(
        st.dictionaries(
            st.integers(0, 1200) | st.integers(len(whole) - 2000, len(whole) - 1),
            st.integers(0, 255),
            max_size=8,
        )
    )
    def holds(changes):
        (tmp_path / "y.so").write_bytes(bytes(changes.get(at, byte) for at, byte in enumerate(whole)))
        file = Binary(str(tmp_path / "y.so"))
        assert file.problem or file.machine
        assert set(file.opens) <= {"cublas"} and not (
            file.numpy_1_use or file.refuses_gpu or file.compiled_by
        )

    holds()


def test_modules_that_python_has_dropped(tmp_path):
    for name in ("os.py", "cgi.py"):
        (tmp_path / name).touch()
    names = ("json.decoder", "cgi", "imp", "distutils.version")
    assert [*filter(Finder([str(tmp_path)], {}).is_standard, names)] == ["json.decoder", "cgi"]
    (tmp_path / "_distutils_hack.py").touch()
    assert Finder([str(tmp_path)], {}).is_standard("distutils.version")


@given(
    st.lists(STATEMENT | st.text() | st.just(">>> from json import decoder, x"), max_size=6).map("\n".join)
)
def test_any_readme_gives_only_its_packages_own_modules(readme):
    found = first_example(readme, {"json"}, Finder([os.path.dirname(ast.__file__)], {}))
    assert set(found) <= {"json", "json.decoder"}


@given(st.lists(st.sets(st.integers(0, 9), max_size=3), min_size=10, max_size=10))
def test_the_core_is_what_most_modules_import(tmp_path_factory, graph):
    site = tmp_path_factory.mktemp("site")
    (site / "acme").mkdir()
    for number, others in enumerate(graph):
        (site / f"acme/m{number}.py").write_text("".join(f"from . import m{each}\n" for each in others))
    finder, names = Finder([str(site)], {}), [f"acme.m{number}" for number in range(10)]
    reached = {name: {*Imports(finder, [name], 100).modules} - {"acme"} for name in names}
    needed = {name for name in names if sum(name in each for each in reached.values()) > 5}
    core = core_modules(finder, names)
    assert {*core} <= needed
    assert len(core) == 4 or needed == set().union(*map(reached.get, core))


SIDES = st.sampled_from(["found", "least", "parse('1.2')", "parse(version('quant'))", "f(", "1"])


@given(SIDES, st.sampled_from(["<", "<=", ">=", "==", "< 3 <"]), SIDES, st.booleans())
def test_a_demanded_release_is_one_below_which_the_guard_raises(left, sign, right, raises_first):
    branches = ("raise ImportError", "return True")[:: 1 if raises_first else -1]
    source = f"""
def is_quant_available():
    found = parse(version('quant'))
    least = parse('1.2')
    if {left} {sign} {right}:
        {branches[0]}
    else:
        {branches[1]}
"""
    for name, least in demanded([source]):
        assert (name, least) == ("quant", "1.2")
        names = {"parse": float, "version": lambda _: "1.1"}
        exec(source, names)
        with pytest.raises(ImportError):
            names["is_quant_available"]()
        names["version"] = lambda _: "1.2"
        assert names["is_quant_available"]()


SCRIPTS = st.dictionaries(NAMES, st.tuples(DOTTED, NAMES), max_size=3)


@given(SCRIPTS, SCRIPTS, st.sampled_from(["=", " = "]))
def test_the_command_is_one_of_the_console_scripts(scripts, plugins, equals):
    def section(name, entries):
        return f"[{name}]\n" + "".join(f"{key}{equals}{':'.join(value)}\n" for key, value in entries.items())

    found = main_command(
        section("gui", plugins) + section("console_scripts", scripts) + section("z", plugins), "ma"
    )
    assert found in (None, *scripts.values())
    assert found == scripts.get("ma", found) and (found or len(scripts) != 1)
