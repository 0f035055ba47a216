"""The report's first lines say each thing once, and nothing that was not asked."""

import pytest

from gpudoctor.api import diagnose
from gpudoctor.report import text
from support.snapshots import REAL, varied


def heads(report):
    return [line.split()[1] for line in text.render(report).partition("\n\n")[0].splitlines()]


def test_what_was_not_asked_for_has_no_line(tmp_path):
    assert not {"project", "inference", "bench"} & set(heads(diagnose(snapshot=REAL)))
    assert heads(diagnose(tmp_path, purpose="project")) == ["project"]


def test_one_reason_for_skipping_is_given_once(tmp_path):
    def without_gpus(facts):
        facts["cuda"]["devices"] = facts["nvml"]["devices"] = []

    report = text.render(diagnose(snapshot=varied(tmp_path / "s.json", without_gpus)))
    assert "- devices      no GPU is usable; health and memory skipped too\n" in report


def test_a_selection_that_cannot_run_says_why():
    report = text.render(diagnose(snapshot=REAL, select=["bench"]))
    assert "only with --bench" in report
    assert "nothing was checked" in report


def test_health_does_not_pass_on_gpus_that_tell_nothing(tmp_path):
    snapshot = varied(tmp_path / "s.json", lambda facts: facts["nvml"].update(devices=[{"index": 0}]))
    report = diagnose(snapshot=snapshot, select=["health"])
    assert (report.exit_code, [each.status for each in report.topics]) == (3, ["skip"])


@pytest.mark.parametrize(
    ("machine", "topic"),
    [("gpus-hidden", "driver"), ("older-cudnn-first", "frameworks"), ("driver-too-old", "frameworks")],
)
def test_a_topic_has_no_tick_when_another_topics_failure_stops_it(machine, topic):
    snapshot = REAL.parent / f"broken/{machine}.json"
    assert {each.name: each.status for each in diagnose(snapshot=snapshot).topics}[topic] == "fail"
    assert {each.name: each.status for each in diagnose(snapshot=snapshot, select=[topic]).topics}[
        topic
    ] != "pass"
