"""Patches, held to the real `git apply` and `patch`."""

import os
import subprocess
import tempfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpudoctor.core.findings import Edit, Fix
from gpudoctor.fixes.changes import changes_of, digest
from gpudoctor.fixes.patch import unified
from support.edits import changes, write
from support.fixing import git_apply
from support.tools import program

PIECES = [b"a", b"b\n", b"\n", b"\r\n", b"\r", b"\xe9", b"\x0c", b"-- a/x\n", b"\\ No\n", b"1\n2\n3\n4\n"]
text = st.lists(st.sampled_from(PIECES), max_size=25).map(b"".join)
short_text = st.lists(st.sampled_from(PIECES), max_size=3).map(b"".join)


@settings(max_examples=150)
@given(text, st.lists(st.tuples(st.integers(0, 200), st.integers(0, 200), short_text), max_size=4))
def test_git_makes_of_the_patch_what_the_applier_would(content, wanted):
    cuts = sorted(cut % (len(content) + 1) for start, end, _ in wanted for cut in (start, end))
    spans = zip(cuts[::2], cuts[1::2], wanted, strict=True)
    edits = tuple(Edit("f", digest(content), start, end, new) for start, end, (_, _, new) in spans)
    with tempfile.TemporaryDirectory() as folder:
        root = write(folder, {"f": content})
        for change in changes_of(root, [Fix("", "safe", edits=edits)]):
            expected = change.applied_to(content)
            assert change.reversed().applied_to(expected) == content
            git_apply(root, unified(change, content))
            assert (root / "f").read_bytes() == expected


@pytest.mark.parametrize(
    "name",
    [
        "a b/c d.mk",
        "tab\t.mk",
        "line\n.mk",
        'q"uote\\.mk',
        "构建/é.mk",
        os.fsdecode(b"\xff.mk"),
        "-x",
        " x",
        "x ",
    ],
)
def test_any_file_name(tmp_path, name):
    root = write(tmp_path, {name: b"x = old\r\n# \xd6\xd0"})
    (root / name).chmod(0o755)
    git_apply(root, unified(changes(root, name)[0], (root / name).read_bytes()))
    assert (root / name).read_bytes() == b"x = newer\r\n# \xd6\xd0"
    assert os.access(root / name, os.X_OK)


def test_applies_in_a_folder_below_the_top_of_a_repository(tmp_path):
    root = write(tmp_path / "sub", {"Makefile": b"old\n"})
    subprocess.run([program("git"), "init", "-q", tmp_path], check=True)
    subprocess.run(
        ["git", "apply"], cwd=root, input=unified(changes(root, "Makefile")[0], b"old\n"), check=True
    )
    assert (root / "Makefile").read_bytes() == b"newer\n"


def test_gnu_patch_takes_it_too(tmp_path):
    root = write(tmp_path, {"a b.mk": b"1\nold"})
    diff = unified(changes(root, "a b.mk")[0], b"1\nold")
    subprocess.run([program("patch"), "-s", "-p1"], cwd=root, input=diff, check=True)
    assert (root / "a b.mk").read_bytes() == b"1\nnewer"


def test_far_edits_get_hunks_of_their_own():
    content = b"old\n" + b"same\n" * 20 + b"old\n"
    edits = tuple(Edit("f", digest(content), start, start + 3, b"1\n2") for start in (0, len(content) - 4))
    with tempfile.TemporaryDirectory() as folder:
        (change,) = changes_of(write(folder, {"f": content}), [Fix("", "safe", edits=edits)])
    headers = [line for line in unified(change, content).splitlines() if line.startswith(b"@@")]
    assert headers == [b"@@ -1,4 +1,5 @@", b"@@ -19,4 +20,5 @@"]
