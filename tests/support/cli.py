"""Runs the command as a user does."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass

from support.raised import record_output


@dataclass
class Result:
    code: int
    out: str
    err: str

    def __post_init__(self):
        record_output(self.out)

    @property
    def json(self):
        return json.loads(self.out)

    def ids(self, *statuses):
        """The findings' ids in order, of all statuses or of those given."""
        return [each["id"] for each in self.json["findings"] if not statuses or each["status"] in statuses]

    def finding(self, id):
        return next(each for each in self.json["findings"] if each["id"] == id)


def environment(changes=None):
    """Our environment with `changes`, where None removes a variable."""
    merged = {**os.environ, "PYTHONDONTWRITEBYTECODE": None, **(changes or {})}
    return {name: str(value) for name, value in merged.items() if value is not None}


def gpudoctor(*args, env=None, cwd=None, stdin=b""):
    done = subprocess.run(
        [sys.executable, "-m", "gpudoctor", *map(str, args)],
        env=environment(env),
        cwd=cwd,
        input=stdin,
        capture_output=True,
        timeout=300,
    )
    result = Result(done.returncode, done.stdout.decode(), done.stderr.decode(errors="replace"))
    assert "Traceback (most recent call last)" not in result.err, result.err
    return result
