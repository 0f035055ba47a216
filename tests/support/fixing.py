"""The harness that holds every fix to one standard: it loses nothing.

`assert_fix_is_sound` takes a project through every mode of `gpudoctor fix`, and leaves it fixed.
`assert_edits_are_sound` is its quick half, which starts no process: use that for many cases.
"""

import os
import shutil
import stat
import subprocess
import tempfile
from pathlib import Path

import click.testing

from gpudoctor.cli import cli
from gpudoctor.fixes import patch
from gpudoctor.fixes.changes import changes_of, choose
from support.cli import Result
from support.tools import program


def tree(root, journal=False):
    """Each file's bytes and mode, and each link's target, by relative path."""
    state = {}
    for path in sorted(Path(root).rglob("*")):
        name = path.relative_to(root).as_posix()
        if journal or name.split("/")[0] != ".gpudoctor":
            mode = path.lstat().st_mode
            content = os.readlink(path) if stat.S_ISLNK(mode) else stat.S_ISREG(mode) and path.read_bytes()
            state[name] = (content, mode)
    return state


def in_process(*args, env=None):
    """Runs the command in this process, which saves a start-up for each of many runs."""
    env = {name: value if value is None else str(value) for name, value in (env or {}).items()}
    done = click.testing.CliRunner().invoke(cli, list(map(str, args)), env=env, catch_exceptions=False)
    return Result(done.exit_code, done.stdout, done.stderr)


def fix(*args, env=None):
    return in_process("fix", *args, env=env)


def git_apply(root, patch_bytes):
    env = {**os.environ, "GIT_CEILING_DIRECTORIES": str(Path(root).parent), "GIT_CONFIG_GLOBAL": os.devnull}
    done = subprocess.run(
        [program("git"), "apply"], cwd=root, input=patch_bytes, env=env, capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode(errors="replace")


def _assert_keeps_form(name, old, new):
    if b"\n" in old and old.count(b"\n") == old.count(b"\r\n"):
        assert new.count(b"\n") == new.count(b"\r\n"), f"{name}: an edit wrote LF into a CRLF file"
    if b"\r" not in old:
        assert b"\r" not in new, f"{name}: an edit wrote CR into an LF file"
    assert old.startswith(b"\xef\xbb\xbf") == new.startswith(b"\xef\xbb\xbf"), f"{name}: the BOM moved"
    foreign = [bytes(byte for byte in content if byte > 0x7F) for content in (old, new)]
    assert foreign[0] == foreign[1], f"{name}: an edit lost or re-encoded text outside ASCII"


def assert_edits_are_sound(root, findings, unsafe=True):
    """Returns the new content of each file that the findings' fixes edit. Nothing is written."""
    root = Path(os.path.realpath(root))
    choices = choose(findings, unsafe)
    assert not [each for each in choices if each.verdict == "overlaps"], "two fixes overlap"
    contents = {}
    for change in changes_of(root, [each.fix for each in choices if each.verdict == "taken"]):
        old = (root / change.path).read_bytes()
        contents[change.path] = change.applied_to(old)
        _assert_keeps_form(change.path, old, contents[change.path])
        assert change.reversed().applied_to(contents[change.path]) == old
        assert patch.unified(change, old).count(b"\n@@ ") >= 1
    return contents


def assert_fix_is_sound(root, *args, env=None, unsafe=False):
    """Leaves the project fixed, and returns the new content of each file that changed.

    `args` are further flags, such as `--select`, `--arch` and `--for`.
    """
    root = Path(root)
    flags = [root, *args, *["--unsafe"] * unsafe, "--format", "json"]

    def run(*mode):
        result = fix(*flags, *mode, env=env)
        assert result.code == 0, result.err + result.out
        return result.json

    before = tree(root, journal=True)
    with tempfile.TemporaryDirectory() as scratch:
        out, copy = Path(scratch, "out"), Path(scratch, "copy")
        shown = run("--out", out)
        assert tree(root, journal=True) == before, "fix changed the project without --apply"
        assert shown["files"], f"there is nothing to fix: {shown['edits']} {shown['findings']}"
        assert "overlaps" not in [each["verdict"] for each in shown["edits"]], "two fixes overlap"
        shutil.copytree(root, copy, symlinks=True)
        git_apply(copy, (out / "fix.patch").read_bytes())

        assert run("--apply")["diff"] == shown["diff"]
        after = tree(root)
        changed = {name: after[name][0] for name in after if after[name] != before.get(name)}
        assert sorted(changed) == shown["files"] and after.keys() == tree(copy).keys()
        for name, new in changed.items():
            assert after[name][1] == before[name][1], f"{name}: its mode changed"
            assert new == (copy / name).read_bytes() == (out / "patched" / name).read_bytes()
            _assert_keeps_form(name, before[name][0], new)

    recorded = tree(root, journal=True)
    again = run("--apply")
    assert not again["files"], f"a second run changes more:\n{again['diff']}"
    assert tree(root, journal=True) == recorded
    run("--undo")
    assert tree(root, journal=True) == before, "--undo did not restore the project"
    for name, new in changed.items():
        (root / name).chmod(stat.S_IWUSR)
        (root / name).write_bytes(new)
        (root / name).chmod(before[name][1])
    return changed
