"""Every format, read back by a real parser, with hostile text in it."""

import json
import os
import pty
import subprocess
import sys
from urllib.parse import unquote

import jsonschema
import pytest
from junitparser import JUnitXml
from markdown_it import MarkdownIt

from gpudoctor.core.findings import Evidence, Finding, Fix, Location
from gpudoctor.core.report import CheckResult, Report, Topic
from gpudoctor.report.formats import FORMATS, Page, render
from support.cli import environment, gpudoctor
from support.driver import fake_driver
from support.tools import tool

HOSTILE = (
    'a]]><b>&amp;"\x00\x1b[31m\udcff\r\n::error::x %0A,:|`````\n# [l](http://e) <img src=x> {0} 目录\ufffe'
)
REPORT = Report(
    exit_code=1,
    findings=(
        Finding("no-gpu", "fail", HOSTILE, (Evidence("set", HOSTILE),), (Fix(HOSTILE),)),
        Finding("hardcoded-cuda-path", "warn", "Old", (), (), location=Location("a b/c,d:%\n.mk", 7)),
    ),
    checks=(
        CheckResult("no-gpu", "driver", "fail"),
        CheckResult("driver-timeout", "driver", "pass"),
        CheckResult("gpu-throttled", "health", "skip", HOSTILE),
        CheckResult("hardcoded-cuda-path", "project", "warn"),
        CheckResult("extra", "plugins", "error", HOSTILE),
    ),
    topics=(Topic("driver", "fail", HOSTILE),),
)
PAGE = Page(REPORT)


@pytest.mark.parametrize("format", FORMATS)
def test_no_control_character_gets_through(format):
    assert render(format, PAGE).replace("\n", "").isprintable()


def test_junit():
    xml = JUnitXml.fromstring(render("junit", PAGE).encode())
    cases = {case.name: case for suite in xml for case in suite}
    assert (xml.tests, xml.failures, xml.errors, xml.skipped) == (5, 1, 1, 1)
    assert cases["no-gpu"].result[0].message.startswith('a]]><b>&amp;"')
    assert "目录" in cases["no-gpu"].result[0].text
    assert cases["hardcoded-cuda-path"].is_passed
    assert "Old" in cases["hardcoded-cuda-path"].system_out


def test_sarif_meets_its_published_schema():
    schema = next(tool("sarif-schema").glob("**/sarif-2.1.0*.json"))
    log = json.loads(render("sarif", PAGE))
    jsonschema.validate(log, json.loads(schema.read_text()), format_checker=jsonschema.FormatChecker())
    machine, project = log["runs"][0]["results"]
    assert (machine["level"], project["level"]) == ("error", "warning")
    assert r"\[l\](http://e)" in machine["message"]["text"]
    place = project["locations"][0]["physicalLocation"]
    assert (unquote(place["artifactLocation"]["uri"]), place["region"]["startLine"]) == ("a b/c,d:%\n.mk", 7)


def test_github_gets_one_command_for_each_finding():
    *commands, verdict = render("github", PAGE).splitlines()
    assert [line.split()[0] for line in commands] == ["::error", "::error", "::warning"]
    assert commands[2].startswith(
        "::warning file=a b/c%2Cd%3A%25\\n.mk,line=7,title=hardcoded-cuda-path::Old"
    )
    assert "%250A" in commands[0]
    assert verdict.startswith("FAILED")


def test_markdown_has_no_markup_but_ours():
    html = MarkdownIt("commonmark").enable("table").render(render("markdown", PAGE))
    assert not [tag for tag in ("<img", "<a ", "<b>", "<h1") if tag in html]
    assert (html.count("<td>"), html.count("<pre>"), html.count("<h3>")) == (3, 1, 1)


def test_one_run_feeds_several_files(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/train.py").write_text('import torch\ntorch.zeros(1).to("cuda:3")\n')
    outputs = [word for format in FORMATS for word in ("--output", f"{format}=out/report.{format}")]
    result = gpudoctor("check", "sub", "--for", "project", "--gpus", "1", *outputs, cwd=tmp_path)
    assert result.code == 1
    assert (tmp_path / "out/report.text").read_text() == result.out
    assert (
        json.loads((tmp_path / "out/report.json").read_text())["findings"][0]["location"]["path"]
        == "train.py"
    )
    assert "file=sub/train.py,line=2" in (tmp_path / "out/report.github").read_text()


def test_a_file_that_cannot_be_written_loses_no_other(tmp_path):
    outputs = ("--output", "junit=/dev/null/x", "--output", f"json={tmp_path}/r.json")
    result = gpudoctor("check", "--select", "devices", *outputs, env=fake_driver())
    assert (result.code, "OK" in result.out, "/dev/null/x" in result.err) == (2, True, True)
    assert (tmp_path / "r.json").exists()
    assert gpudoctor("check", "--output", "xml=x").code == 2


def on_a_terminal(**variables):
    ours, theirs = pty.openpty()
    env = environment(
        {**fake_driver(), "CUDA_VISIBLE_DEVICES": "", "TERM": "xterm", "NO_COLOR": None, **variables}
    )
    command = [sys.executable, "-m", "gpudoctor", "check", "--select", "driver,devices"]
    subprocess.run(command, stdout=theirs, env=env, check=False)
    text = os.read(ours, 1 << 16).decode()
    os.close(ours)
    os.close(theirs)
    return text


def test_terminals():
    assert "\x1b[31m" in on_a_terminal()
    plain = on_a_terminal(NO_COLOR="1", COLUMNS="60", LC_ALL="C")
    assert plain.isascii()
    assert "\x1b" not in plain
    assert max(map(len, plain.splitlines())) <= 60


def test_a_closed_pipe_is_no_error():
    command = f"{sys.executable} -m gpudoctor check --format json | true"
    assert subprocess.run(command, shell=True, capture_output=True, env=environment()).stderr == b""


def test_text_gathers_one_checks_many_places():
    places = tuple(
        Finding(
            "x",
            "fail",
            f"Fault {n}",
            (Evidence("toolkit", "13"),),
            (Fix("Drop it"),),
            location=Location("a.mk", n),
        )
        for n in range(1, 101)
    )
    text = render("text", Page(Report(exit_code=1, findings=places, checks=())))
    assert ("in 100 places" in text, "a.mk:30  Fault 30" in text, "and 70 more" in text) == (True, True, True)
    assert (text.count("Drop it"), text.count("toolkit")) == (1, 1)


def test_github_gets_no_more_annotations_than_it_shows():
    many = tuple(Finding("x", "fail", f"Fault {n}", (), ()) for n in range(25))
    lines = render("github", Page(Report(exit_code=1, findings=many, checks=()))).splitlines()[:-1]
    assert (len(lines), "title=16 more" in lines[-1], "Fault 24" in lines[-1]) == (10, True, True)


def test_sarif_rules_have_a_full_description():
    report = Report(exit_code=1, findings=(Finding("no-gpu", "fail", "x", (), ()),), checks=())
    (rule,) = json.loads(render("sarif", Page(report)))["runs"][0]["tool"]["driver"]["rules"]
    assert "PCI bus" in rule["fullDescription"]["text"]
