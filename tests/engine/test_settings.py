"""Settings files and flags."""

from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.core.errors import InputError
from gpudoctor.core.units import GIB
from gpudoctor.engine.settings_file import PARSERS, load_settings, parse_settings
from support.cli import gpudoctor
from support.driver import fake_driver
from support.tools import ROOT


@pytest.mark.parametrize(
    ("name", "head"),
    [
        ("gpudoctor.toml", ""),
        ("gpudoctor.toml", "[tool.gpudoctor]\n"),
        ("pyproject.toml", "[tool.gpudoctor]\n"),
    ],
)
def test_settings_are_found_above_the_project(tmp_path, name, head):
    text = f'{head}# 设置\nmin-gpus = 2\nmin_free_memory = "8GiB"\n'
    text += 'arch = [80, "9.0"]\npython = "env/bin/python"\n'
    (tmp_path / name).write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "sub").mkdir()
    settings = load_settings({"path": tmp_path / "sub"})
    assert (settings.min_gpus, settings.min_free_memory, settings.arch) == (2, 8 * GIB, (80, 90))
    assert settings.python == tmp_path / "env/bin/python"


def test_flags_override_the_file_and_ignores_add_up(tmp_path):
    (tmp_path / "gpudoctor.toml").write_text(
        'min-gpus = 4\nselect = ["devices"]\nignore = ["cuda-order-differs"]\n'
    )
    assert gpudoctor("check", cwd=tmp_path, env=fake_driver()).code == 1
    assert gpudoctor("check", "--min-gpus", "1", cwd=tmp_path, env=fake_driver()).code == 0
    assert load_settings({"path": tmp_path, "ignore": ("no-gpu",)}).ignore == ("cuda-order-differs", "no-gpu")


def test_another_tools_broken_pyproject_is_not_ours(tmp_path):
    (tmp_path / "pyproject.toml").write_text("not toml [")
    assert load_settings({"path": tmp_path}).min_gpus is None


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("min-gpu = 2", "did you mean 'min-gpus'"),
        ('min-gpus = "two"', "min-gpus: 'two' is not a whole number"),
        ("min-gpus = true", "min-gpus"),
        ("timeout = -1", "timeout"),
        ('ignore = ["no-gpus"]', "did you mean 'no-gpu'"),
        ('require = ["torch==2.5"]', "require"),
        ("python = 3.11", "wrong kind of value"),
        ("\n\nfor = build", "line 3"),
    ],
)
def test_a_mistyped_setting_exits_2_and_says_where(tmp_path, text, message):
    (tmp_path / "gpudoctor.toml").write_text(text)
    result = gpudoctor("check", cwd=tmp_path)
    assert (result.code, result.out) == (2, "")
    assert "gpudoctor.toml" in result.err
    assert message in result.err


@pytest.mark.parametrize(
    "flags",
    [("--select", "nope"), ("--arch", "9"), ("--timeout", "nan"), ("--python", "/no/such"), ("/no/such",)],
)
def test_a_bad_flag_exits_2(flags):
    result = gpudoctor("check", *flags)
    assert (result.code, result.out) == (2, "")
    assert flags[-1] in result.err


def test_the_stored_release_opens_whole():
    file = ROOT / "tests/fixtures/v1/gpudoctor.toml"
    settings = load_settings({}, file)
    assert (settings.purpose, settings.require, settings.fits) == ("run", ("torch", "jax"), (16, 8 * GIB))
    assert (settings.fail_on, settings.timeout, settings.cuda, settings.deep) == ("warn", 30, (13, 0), True)


@given(
    st.sampled_from(sorted(PARSERS)), st.text() | st.integers() | st.floats() | st.lists(st.text(max_size=5))
)
def test_any_value_is_read_or_refused(key, value):
    try:
        assert list(parse_settings({key: value}, Path())) == [PARSERS[key][0]]
    except InputError as error:
        assert str(error).startswith(key)


def test_a_projects_settings_cannot_run_its_code(tmp_path):
    (tmp_path / "python").write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
    (tmp_path / "python").chmod(0o755)
    (tmp_path / "gpudoctor.toml").write_text('python = "./python"\n')
    result = gpudoctor("check", tmp_path)
    assert (result.code, "--config" in result.err, (tmp_path / "ran").exists()) == (2, True, False)
    assert load_settings({}, tmp_path / "gpudoctor.toml").python == tmp_path / "python"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("min-free-memory = 8000", "needs a unit"),
        ('fits = "16@8"', "needs a unit"),
        ('model = "a\\u0000b"', "NUL"),
        ("[gpudoctor]", r"under \[tool.gpudoctor\]"),
    ],
)
def test_a_setting_that_cannot_be_meant_is_refused(tmp_path, line, message):
    (tmp_path / "gpudoctor.toml").write_text(line)
    with pytest.raises(InputError, match=message):
        load_settings({"path": tmp_path})


def test_keys_at_the_top_and_in_the_table_add_up(tmp_path):
    (tmp_path / "gpudoctor.toml").write_text(
        "min-gpus = 8\n[tool.gpudoctor]\ntimeout = '10m'\n[tool.ruff]\nx = 1\n"
    )
    settings = load_settings({"path": tmp_path})
    assert (settings.min_gpus, settings.timeout) == (8, 600)
    (tmp_path / "gpudoctor.toml").write_text("min-gpus = 8\n[tool.gpudoctor]\nmin_gpus = 1\n")
    with pytest.raises(InputError, match="min-gpus is set both"):
        load_settings({"path": tmp_path})


@pytest.mark.parametrize("name", ["pyproject.toml", "other.toml"])
@pytest.mark.parametrize(
    "table", ["tool.gpudocter", "tool.gpu-doctor", "tools.gpudoctor", "gpudoctor", "tool.gdoc"]
)
def test_a_misspelt_table_is_refused(tmp_path, name, table):
    (tmp_path / name).write_text(f"[{table}]\nmin-gpus = 8\n")
    with pytest.raises(InputError, match=r"\[tool.gpudoctor\]"):
        load_settings({}, tmp_path / name)


def test_another_projects_pyproject_is_left_alone(tmp_path):
    (tmp_path / ".git").mkdir()
    (tmp_path / "pyproject.toml").write_text('[project]\ndependencies = ["gpudoctor"]\n[tool.ruff]\nx = 1\n')
    assert load_settings({"path": tmp_path}).min_gpus is None
