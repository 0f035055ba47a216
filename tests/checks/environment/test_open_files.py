"""The limit on open files, set by a real shell."""

import subprocess
import sys

from support.cli import Result, environment

ID = "open-files-limit-low"


def check(limit):
    command = [sys.executable, "-m", "gpudoctor", "check", "--select", ID, "--format", "json"]
    limited = ["sh", "-c", f'ulimit {limit} && exec "$@"', "sh", *command]
    done = subprocess.run(limited, env=environment(), capture_output=True, text=True)
    return Result(done.returncode, done.stdout, done.stderr)


def test_a_low_soft_limit_can_be_lifted():
    found = check("-S -n 256").finding(ID)
    assert found["status"] == "warn"
    assert [(each["action"], each["name"]) for each in found["fixes"][0]["env"]] == [("raise-limit", "n")]


def test_a_low_hard_limit_gets_only_advice():
    assert [each["grade"] for each in check("-n 256").finding(ID)["fixes"]] == ["manual"]


def test_the_usual_limit_passes():
    assert [each["status"] for each in check("-S -n 1024").json["checks"]] == ["pass"]
