"""Fails a run of the whole suite in which some built-in check never yielded a finding.

Each test's report carries the ids that it raised, which is how they leave pytest-xdist's workers.
"""

import json
import os
import sys

import pytest

from gpudoctor.engine import judge, registry

TEST_NAME = "test_every_check_id_is_raised"
# These tests only replay stored machines.
_NOT_COUNTED = "tests/release/"
_NARROWING_OPTIONS = (
    "keyword", "markexpr", "deselect", "ignore", "ignore_glob", "lf", "stepwise",
    "collectonly", "setuponly", "showfixtures", "show_fixtures_per_test",
)  # fmt: skip

_unreported = set()


def _is_built_in(check):
    return check.function.__module__.startswith("gpudoctor.")


def built_in_ids():
    return {id for id, check in registry.load().checks.items() if _is_built_in(check)}


def ids_in_output(text):
    """The ids that checks raised, if a command's output is a JSON report."""
    try:
        report = json.loads(text)
    except ValueError:
        return set()
    # `explain ID` shows the id as a finding, and runs no check.
    if not isinstance(report, dict) or "explanation" in report:
        return set()
    # `explain LOG` also lists causes that only the log suggests.
    found = [each for each in report.get("findings", ()) if each.get("verdict", "confirmed") == "confirmed"]
    found += [each for each in report.get("checks", ()) if each["status"] in ("fail", "warn", "note")]
    return {each["id"] for each in found}


def record_output(text):
    _unreported.update(ids_in_output(text))


def _record_in_this_process():
    original = judge.findings_of

    def findings_of(check, *args, **kwargs):
        found = original(check, *args, **kwargs)
        if found and _is_built_in(check):
            _unreported.add(check.id)
        return found

    # Modules import it by name. Those that are not loaded yet will get the wrapper.
    for name, module in list(sys.modules.items()):
        if name.startswith("gpudoctor.") and vars(module).get("findings_of") is original:
            module.findings_of = findings_of


def _is_whole_suite(config):
    paths = {(config.invocation_params.dir / each).resolve() for each in config.args}
    root = config.rootpath.resolve()
    narrowed = any(config.getoption(name, None) for name in _NARROWING_OPTIONS)
    return bool(paths & {root, root / "tests"}) and not narrowed


def _is_excuse(report):
    """Whether a test skipped because a tool is missing, or the machine has what the test must do without.

    The lack of a GPU is no excuse: every id must be raised without one.
    """
    reason = str(report.longrepr) if report.skipped else ""
    lacks_a_tool = "Skipped: needs " in reason and "NVIDIA GPU" not in reason
    has_too_much = "Skipped: this machine" in reason
    return has_too_much or (lacks_a_tool and not os.environ.get("GPUDOCTOR_REQUIRE_TOOLS"))


class EveryIdIsRaised:
    """A pytest plugin, which adds its verdict as one more test after the last."""

    def __init__(self, wanted=built_in_ids):
        self.wanted = wanted
        self.raised = set()
        self.excused = False

    def pytest_sessionstart(self):
        _record_in_this_process()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self):
        report = yield
        report.raised_ids = sorted(_unreported)
        _unreported.clear()
        return report

    def pytest_runtest_logreport(self, report):
        self.excused |= _is_excuse(report)
        if not report.nodeid.startswith(_NOT_COUNTED):
            self.raised.update(getattr(report, "raised_ids", ()))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session):
        result = yield  # A run that is cut short raises here.
        is_xdist_worker = hasattr(session.config, "workerinput")
        if not is_xdist_worker and _is_whole_suite(session.config):
            session.testscollected += 1
            session.config.hook.pytest_runtest_logreport(report=self._verdict())
        return result

    def _verdict(self):
        path = "tests/support/raised.py"
        never = ", ".join(sorted(self.wanted() - self.raised))
        if not never:
            outcome, detail = "passed", None
        elif self.excused:
            outcome, detail = (
                "skipped",
                (path, 1, f"some tests cannot run here, and no other raised: {never}"),
            )
        else:
            outcome, detail = "failed", f"no test raised: {never}"
        return pytest.TestReport(f"{path}::{TEST_NAME}", (path, 0, TEST_NAME), {}, outcome, detail, "call")
