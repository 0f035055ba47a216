"""Whatever the shell does to the streams and the working folder, the verdict stands."""

import os
import subprocess
import sys

import pytest

from support.cli import environment, gpudoctor
from support.driver import fake_driver
from support.snapshots import REAL

HEALTHY = ("check", "--from", str(REAL))


def in_shell(line, *args, env=None, **options):
    """Runs `line`, in which "$@" is gpudoctor with `args`."""
    command = ["/bin/sh", "-c", line, "sh", sys.executable, "-m", "gpudoctor", *map(str, args)]
    env = environment({"PYTHONUNBUFFERED": None, **(env or {})})
    return subprocess.run(command, env=env, stderr=subprocess.PIPE, text=True, **options)


def test_a_reader_that_leaves_changes_nothing(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    done = in_shell('"$@"', *HEALTHY, "--output", f"json={tmp_path / 'r.json'}", stdout=writer)
    os.close(writer)
    assert (done.returncode, done.stderr, (tmp_path / "r.json").exists()) == (0, "", True)


def test_a_full_disk_is_named():
    done = in_shell('"$@" >/dev/full', *HEALTHY)
    assert (done.returncode, done.stderr) == (2, "Error: cannot write to stdout: No space left on device\n")


def test_children_work_when_every_stream_is_closed():
    assert in_shell('"$@" <&- >&- 2>&-', "check", "--select", "no-gpu", env=fake_driver()).returncode == 0


@pytest.mark.parametrize(("arguments", "code"), [((), 0), ((".",), 2), (("--for", "project"), 2)])
def test_a_deleted_working_folder(tmp_path, arguments, code):
    done = in_shell('mkdir d && cd d && rmdir ../d && "$@" >/dev/null', *HEALTHY, *arguments, cwd=tmp_path)
    assert (done.returncode, "folder has been deleted" in done.stderr) == (code, bool(code))


def test_a_mistyped_command_is_offered_the_right_one():
    result = gpudoctor("chekc")
    assert (result.code, "did you mean 'check'" in result.err) == (2, True)


def test_help_cuts_no_command_short():
    assert "..." not in gpudoctor("--help").out.partition("Commands:")[2]


def test_a_path_that_the_system_refuses_is_bad_input():
    result = gpudoctor("init", "--from", REAL, "-o", "x" * 300)
    assert (result.code, "File name too long" in result.err) == (2, True)
