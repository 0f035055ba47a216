"""The limit on open files, set by a real shell."""

import subprocess
import sys

from support.cli import Result, environment
from support.driver import fake_driver

ID = "open-files-limit-low"


def check(limit, env=None, select=ID):
    command = [sys.executable, "-m", "gpudoctor", "check", "--select", select, "--format", "json"]
    limited = ["sh", "-c", f'ulimit {limit} && exec "$@"', "sh", *command]
    done = subprocess.run(limited, env=environment(env), capture_output=True, text=True)
    return Result(done.returncode, done.stdout, done.stderr)


def test_a_low_soft_limit_can_be_lifted():
    found = check("-S -n 256").finding(ID)
    assert found["status"] == "warn"
    assert [(each["action"], each["name"]) for each in found["fixes"][0]["env"]] == [("raise-limit", "n")]


def test_a_low_hard_limit_gets_only_advice():
    assert [each["grade"] for each in check("-n 256").finding(ID)["fixes"]] == ["manual"]


def test_the_usual_limit_passes():
    assert [each["status"] for each in check("-S -n 1024").json["checks"]] == ["pass"]


def test_too_few_for_a_context_is_no_fault_of_the_card():
    result = check("-S -n 64", fake_driver(cuDevicePrimaryCtxRetain=999), f"driver,devices,{ID}")
    assert (result.code, result.ids("fail")) == (1, [ID])
