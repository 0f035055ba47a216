"""The parsers find what a log names, in real tools' output and in generated text."""

import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpudoctor.logs.structure.loading import demangled
from support.logs import causes, diagnose, structure
from support.tools import program

quick = settings(max_examples=25, derandomize=True, deadline=None)
WORD = st.from_regex(r"[a-z][a-z0-9]{1,8}", fullmatch=True)
FOLDER = st.sampled_from(["/opt/my env", "C:\\Program Files (x86)\\app", "/srv/données"])
DRESS = st.sampled_from(["{}\n", "{}\r\n", "[rank3]: {}\n", "\x1b[31m{}\x1b[0m\n", "  | {}\n"])


def dressed(dress, *lines):
    return "".join(map(dress.format, lines))


def test_a_real_chained_traceback(tmp_path):
    (package := tmp_path / "site-packages/acme").mkdir(parents=True)
    (package / "__init__.py").write_text(
        "try:\n    import acme._C\nexcept ImportError as error:\n    raise OSError('no ops') from error\n"
    )
    done = subprocess.run([sys.executable, "-c", "import acme"], cwd=package.parent, capture_output=True)
    root, wrapper = structure(done.stderr.decode()).raised
    assert (root.type, root.modules, root.frames[-1].line) == ("ModuleNotFoundError", ["acme"], 2)
    assert (wrapper.type, wrapper.message) == ("OSError", "no ops")
    assert causes(done.stderr)[0] == "extension-built-without-cuda"


@given(FOLDER, WORD, st.integers(1, 99999), DRESS, st.integers(1, 4))
@quick
def test_a_traceback_from_any_number_of_ranks_is_one_exception(folder, module, line, dress, ranks):
    path = f"{folder}/site-packages/{module}/a.py"
    lines = (f'  File "{path}", line {line}, in f', "    raise OddError(text)", "a.OddError: it broke")
    (raised,) = structure(dressed(dress, "Traceback (most recent call last):", *lines) * ranks).raised
    assert (raised.type, raised.frames, raised.modules) == ("OddError", ((path, line, "f"),), [module])


@pytest.mark.parametrize(
    "frame", ["File ~/site-packages/acme/a.py:7, in f(x)", "/lib/site-packages/acme/a.py in f(x)"]
)
def test_a_notebooks_traceback(frame):
    assert structure(f"{frame}\n----> 7 g()\n\nKeyError: 1").raised[0].modules == ["acme"]


@given(
    FOLDER,
    WORD,
    st.integers(1, 99999),
    st.sampled_from(
        [
            '{}({}): error: identifier "{}" is undefined',
            "{}:{}:5: error: ‘{}’ was not declared in this scope",
            "{}:{}:5: error: use of undeclared identifier '{}'",
            "{}({}): error C2065: '{}': undeclared identifier",
            "{}:{}:5: 错误：‘{}’在此作用域中尚未声明",
        ]
    ),
    DRESS,
)
@quick
def test_a_compilers_error_gives_its_file_line_and_name(folder, name, line, form, dress):
    (error,) = structure(
        dressed(dress.replace("  | ", ""), form.format(f"{folder}/k.cu", line, name))
    ).diagnostics
    assert (error.path, error.line, error.name) == (f"{folder}/k.cu", line, name)


@given(
    WORD,
    st.integers(0, 99),
    st.sampled_from(
        [
            "ImportError: {}: cannot open shared object file: No such file or directory",
            "OSError: {}: не удалось открыть: нет файла",
            "OSError: {}: kan niet worden geopend: Bestand bestaat niet",
            "acme: could not load the library '{}'",
            "Failed to load /a/libfirst.so with error: {}: cannot open shared object file",
        ]
    ),
    DRESS,
)
@quick
def test_a_missing_library_is_found_in_any_wording(stem, series, form, dress):
    name = f"lib{stem}.so.{series}"
    assert [each.name for each in structure(dressed(dress, form.format(name))).libraries] == [name]


@given(st.lists(WORD, min_size=2, max_size=5))
@quick
def test_a_nested_name_is_demangled(names):
    assert demangled(f"_ZN{''.join(f'{len(each)}{each}' for each in names)}Ev") == "::".join(names)


def test_the_real_demangler_agrees():
    for symbol in ("_ZN3c105ErrorC2Ev", "_ZNK2at6Tensor4sizeEl", "_ZSt9terminatev", "_ZN1a1bD1Ev", "_Z3runi"):
        real = subprocess.check_output([program("c++filt"), symbol], text=True)
        assert real.startswith(demangled(symbol) + "(")


@given(st.integers(0, 16), st.sampled_from([118, 126, 130]), st.integers(8, 14), DRESS)
@quick
def test_versions_are_read(minor, tag, python, dress):
    lines = (
        f"PyTorch version: 2.{minor}.0+cu{tag}",
        f"/usr/lib/python3.{python}/os.py /usr/local/cuda-12.4/bin",
        "NVIDIA-SMI 550.54.14 Driver Version: 550.54.14 CUDA Version: 12.4",
        "GeForce GTX 1080 Ti",
    )
    assert structure(dressed(dress, *lines)).versions() == {
        "torch": f"2.{minor}.0+cu{tag}", "cuda": f"{tag // 10}.{tag % 10}", "toolkit": "12.4",
        "driver_cuda": "12.4", "python": f"3.{python}", "sm": "61",
    }  # fmt: skip


PIECES = (
    'File "', '", line 1', 'Error: ', 'libcudnn.so.9', 'libcublas.so.', ': cannot open shared object file',
    '\n', '\r', 'a.cu(1): error: ', 'undefined symbol: ', '_ZN', '999', "'", '::', ' has no member ',
    'torch ', '2.1.0+cu1', 'sm_0', 'No module named ', 'cannot import name ', 'site-packages/', 'cudart64_',
    '.dll', 'CUDA ', 'too old (found 0000)', '/cuda-0.0', 'OCI runtime nvidia', ' not found', 'C++20',
)  # fmt: skip


@given(st.lists(st.sampled_from(PIECES), max_size=30))
@settings(quick, max_examples=100)
def test_no_mixture_of_pieces_breaks_it(pieces):
    assert diagnose("".join(pieces)).exit_code in (0, 1)


def test_an_error_in_the_middle_of_a_long_log_is_read():
    steps = "step 1 loss 0.5\n" * 20_000
    first = diagnose(f"{steps}ImportError: libcudart.so.11.0: 无法打开\n{steps}").findings[0]
    assert (first.id, first.line) == ("cuda-major-mismatch", 20_001)
