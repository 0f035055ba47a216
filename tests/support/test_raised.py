"""The rule that every check is raised by some test, on a small suite of its own."""

import json

import pytest

from support.raised import TEST_NAME, ids_in_output
from support.tools import ROOT

CONFTEST = """
from support.raised import EveryIdIsRaised

def pytest_configure(config):
    wanted = {"kernel-cache-unwritable", "no-gpu"}
    config.pluginmanager.register(EveryIdIsRaised(lambda: wanted))
"""
IN_PROCESS = """
from gpudoctor.checks.frameworks.framework_settings import cache_unwritable
from gpudoctor.facts.frameworks import Framework, Frameworks
from gpudoctor.facts.job import Job
from gpudoctor.facts.host import Environment
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.facts.target import Target
from gpudoctor.testing import run_check

def test_in_process():
    job = Job(
        python=PythonEnvironment(executable="python"),
        frameworks=Frameworks((Framework(name="cupy", unwritable_cache="/cache"),)),
        target=Target(),
        environment=Environment({}),
    )
    assert run_check(cache_unwritable, job)
"""
FROM_OUTPUT = """
from support.cli import Result

def test_from_output():
    Result(1, '{"findings": [{"id": "no-gpu"}]}', "")
"""
SKIPS = """
from support.tools import missing

def test_skips():
    {}
"""


@pytest.fixture
def suite(pytester, monkeypatch):
    """A suite that raises one of its two ids."""
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"))
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    for switch in ("GPUDOCTOR_REQUIRE_TOOLS", "GPUDOCTOR_REQUIRE_GPU"):
        monkeypatch.delenv(switch, raising=False)
    pytester.makeini("[pytest]\ntestpaths = tests")
    pytester.makepyfile(**{"tests/conftest": CONFTEST, "tests/test_a": IN_PROCESS})
    return pytester


@pytest.mark.slow
def test_ids_are_gathered_from_every_worker(suite):
    suite.makepyfile(**{"tests/test_b": FROM_OUTPUT})
    result = suite.runpytest_subprocess("-p", "xdist", "-n", "2")
    result.assert_outcomes(passed=3)
    assert result.ret == 0


def test_an_id_that_only_release_tests_raise_fails_the_run(suite):
    suite.makepyfile(**{"tests/release/test_b": FROM_OUTPUT})
    result = suite.runpytest_subprocess()
    result.assert_outcomes(passed=2, failed=1)
    result.stdout.fnmatch_lines(["no test raised: no-gpu", f"FAILED *::{TEST_NAME}*"])
    assert result.ret == 1


@pytest.mark.parametrize("args", [("tests/test_a.py",), ("-k", "process")])
def test_a_partial_run_is_not_judged(suite, args):
    suite.runpytest_subprocess(*args).assert_outcomes(passed=1)


def test_a_run_that_stops_early_is_not_judged(suite):
    suite.makepyfile(**{"tests/test_0": "def test_fails(): assert False"})
    suite.runpytest_subprocess("-x").assert_outcomes(failed=1)


@pytest.mark.parametrize(
    ("skip", "outcomes"),
    [("missing('nvcc')", {"skipped": 2}), ("missing('an NVIDIA GPU')", {"skipped": 1, "failed": 1})],
)
def test_a_missing_tool_is_an_excuse_and_a_missing_gpu_is_not(suite, skip, outcomes):
    suite.makepyfile(**{"tests/test_b": SKIPS.format(skip)})
    suite.runpytest_subprocess().assert_outcomes(passed=1, **outcomes)


@pytest.mark.parametrize(
    ("report", "ids"),
    [
        ({"findings": [{"id": "a", "verdict": "confirmed"}, {"id": "b", "verdict": "open"}]}, {"a"}),
        ({"checks": [{"id": each, "status": each} for each in ("note", "pass", "skip", "error")]}, {"note"}),
        ({"explanation": "", "findings": [{"id": "a"}]}, set()),
        (["a"], set()),
    ],
)
def test_only_what_a_check_found_counts(report, ids):
    assert ids_in_output(json.dumps(report)) == ids
