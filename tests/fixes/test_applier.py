"""What the applier keeps, and what it refuses."""

import json
import os
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from gpudoctor.core.errors import InputError
from gpudoctor.core.findings import Fix, fail
from gpudoctor.fixes import applier, journal
from gpudoctor.fixes.changes import changes_of, choose, is_inside
from support.edits import changes, edit, write
from support.fixing import tree


@pytest.fixture
def root(tmp_path):
    return write(tmp_path / "project", {"a": b"1 old \xe9\r\n", "sub/b": b"old"})


def test_only_the_edited_bytes_change_and_undo_restores_them(root):
    (root / "a").chmod(0o755)
    (root / "sub/b").chmod(0o400)
    os.utime(root / "a", (1, 1))
    before = tree(root, journal=True)
    applier.apply(root, changes(root, "a", "sub/b"))
    assert tree(root) == before | {"a": (b"1 newer \xe9\r\n", 0o100755), "sub/b": (b"newer", 0o100400)}
    assert (root / "a").stat().st_mtime > 1, "make must see the change"
    applier.undo(root)
    assert tree(root, journal=True) == before


@pytest.mark.skipif(os.geteuid() != 0, reason="only root gives files away")
def test_root_keeps_the_owner(root):
    os.chown(root / "a", 1234, 4321)
    applier.apply(root, changes(root, "a"))
    assert ((root / "a").stat().st_uid, (root / "a").stat().st_gid) == (1234, 4321)


def test_undo_takes_back_one_run_at_a_time(root):
    applier.apply(root, changes(root, "a"))
    applier.apply(root, changes(root, "a", old=b"newer", new=b"newest"))
    for expected in (b"newer", b"old"):
        applier.undo(root)
        assert (root / "a").read_bytes().split()[1] == expected
    with pytest.raises(InputError, match="nothing to undo"):
        applier.undo(root)


def test_a_file_that_changed_since_the_scan_stops_everything(root):
    planned = changes(root, "a", "sub/b")
    (root / "sub/b").write_bytes(b"old, and mine")
    before = tree(root, journal=True)
    with pytest.raises(InputError, match=r"sub/b has changed.*No file was changed"):
        applier.apply(root, planned)
    assert tree(root, journal=True) == before


@pytest.mark.parametrize("later", [lambda file: file.write_bytes(b"mine"), Path.unlink])
def test_undo_keeps_later_edits(root, later):
    applier.apply(root, changes(root, "a", "sub/b"))
    later(root / "sub/b")
    before = tree(root, journal=True)
    with pytest.raises(InputError, match="sub/b changed after the fix"):
        applier.undo(root)
    assert tree(root, journal=True) == before


def test_undo_passes_over_a_file_that_was_put_back_by_hand(root):
    before = tree(root, journal=True)
    applier.apply(root, changes(root, "a", "sub/b"))
    (root / "sub/b").write_bytes(b"old")
    assert [each.path for each in applier.undo(root)] == ["a"]
    assert tree(root, journal=True) == before


def test_undo_of_one_file_touches_no_other(root):
    applier.apply(root, changes(root, "a"))
    applier.apply(root, changes(root, "sub/b"))
    applier.undo(root, "a")
    assert b"old" in (root / "a").read_bytes() and (root / "sub/b").read_bytes() == b"newer"
    applier.undo(root)
    applier.apply(root, changes(root, "a", "sub/b"))
    with pytest.raises(InputError, match="with other files"):
        applier.undo(root, "a")


@pytest.mark.parametrize("name", ["sub", "sub/b"])
def test_never_writes_through_a_link_made_after_the_scan(root, tmp_path, name):
    planned = changes(root, "a", "sub/b")
    (root / name).rename(tmp_path / "outside")
    (root / name).symlink_to(tmp_path / "outside")
    before = tree(tmp_path)
    with pytest.raises(InputError, match="through a link"):
        applier.apply(root, planned)
    assert tree(tmp_path) == before


def test_the_journal_is_not_kept_behind_a_link(root, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    (root / ".gpudoctor").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="not a plain folder"):
        applier.apply(root, changes(root, "a"))
    assert not os.listdir(tmp_path / "elsewhere")


def test_hard_links_inside_stay_linked_and_those_outside_stay_as_they_were(root, tmp_path):
    os.link(root / "sub/b", root / "twin")
    os.link(root / "sub/b", tmp_path / "cache")
    applier.apply(root, changes(root, "sub/b", "twin"))
    assert (root / "twin").samefile(root / "sub/b") and (root / "twin").read_bytes() == b"newer"
    assert (tmp_path / "cache").read_bytes() == b"old"
    applier.undo(root)
    assert (root / "twin").samefile(root / "sub/b") and (root / "twin").read_bytes() == b"old"


@pytest.mark.parametrize("path", ["../x", "/etc/x", "sub/../a", ".git/config", "./a", "", "a\0", "sub//b"])
def test_an_edit_cannot_name_a_place_outside_the_project(root, path):
    with pytest.raises(InputError, match="not a file of the project"):
        changes_of(root, [Fix("", "safe", edits=(replace(edit(root, "a"), path=path),))])


@given(st.lists(st.sampled_from(["..", ".", "/", "a", "\\", ".git"]), max_size=6).map("".join))
def test_a_path_that_is_accepted_stays_under_the_root(path):
    assert not is_inside(path) or os.path.normpath(os.path.join("/root", path)) == f"/root/{path}"


def test_choice_of_fixes(root):
    whole, part, other = edit(root, "a"), edit(root, "a", b"ld"), edit(root, "sub/b")
    offers = [
        [Fix("manual", "manual", edits=(other,)), Fix("first", "safe", edits=(whole,))],
        [Fix("the same again", "safe", edits=(whole,))],
        [Fix("clashes, so none of it is taken", "safe", edits=(other, part))],
        [Fix("risky", "unsafe", edits=(other,))],
    ]
    findings = [fail("", fixes=fixes) for fixes in offers]
    assert [each.verdict for each in choose(findings, False)] == [
        "taken",
        "taken",
        "overlaps",
        "needs-unsafe",
    ]
    taken = [each.fix for each in choose(findings, True) if each.verdict == "taken"]
    assert [(each.path, len(each.hunks)) for each in changes_of(root, taken)] == [("a", 1), ("sub/b", 1)]


def _without(key):
    return lambda record: {name: value for name, value in record.items() if name != key}


def _change(**fields):
    return lambda record: record | {"changes": [record["changes"][0] | fields]}


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda record: record | {"schema": 2}, "newer gpudoctor"),
        (lambda record: record | {"token": "../../x"}, r"\$.token"),
        (lambda record: [], "lacks"),
        (_without("changes"), "changes"),
        (_change(path="../outside"), r"\$.changes\[0\].path"),
        (_change(hunks=[{"offset": "x"}]), r"\$.changes\[0\].hunks\[0\].offset"),
        (_change(hunks=[]), "digest is wrong"),
    ],
)
def test_a_damaged_journal_is_refused_saying_where(root, damage, message):
    applier.apply(root, changes(root, "a"))
    file = journal.entries(root)[0].file
    file.write_text(json.dumps(damage(json.loads(file.read_text()))))
    before = tree(root, journal=True)
    with pytest.raises(InputError, match=message):
        applier.undo(root)
    assert tree(root, journal=True) == before


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as two users")
@pytest.mark.parametrize(("folder_mode", "file_mode"), [(0o777, 0o644), (0o1777, 0o666), (0o755, 0o666)])
def test_another_users_file_is_refused_cleanly(folder_mode, file_mode):
    with tempfile.TemporaryDirectory() as folder:
        root = write(folder, {"a": b"old", "sub/b": b"old"})
        for path, mode in (
            (root, 0o777),
            (root / "a", 0o666),
            (root / "sub", folder_mode),
            (root / "sub/b", file_mode),
        ):
            path.chmod(mode)
        before, planned = tree(root, journal=True), changes(root, "a", "sub/b")
        os.seteuid(999)
        try:
            with pytest.raises(InputError, match=r"cannot write sub/b: .*No file was changed"):
                applier.apply(root, planned)
        finally:
            os.seteuid(0)
        assert tree(root, journal=True) == before
