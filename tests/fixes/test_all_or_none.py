"""Real kills at every step of a run, a really full disk, and runs side by side."""

import itertools
import os
import resource
import signal
import subprocess
import sys
import textwrap

import pytest

from gpudoctor.core.errors import InputError
from gpudoctor.fixes import applier, journal
from support.edits import changes, write
from support.fixing import tree

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")

FILES = {"a": b"old\n", "sub/b": b"x old" + b"y" * 20_000}
STEPS = {"open", "os.rename", "os.link", "os.remove", "os.rmdir", "os.mkdir", "os.chmod"}
REFUSED = 2


def in_child(work, prepare=lambda: None):
    """Runs `work` in a process of its own, and waits for that and for any child that outlives it."""
    reader, writer = os.pipe()
    if (child := os.fork()) == 0:
        code = 1
        try:
            prepare()
            work()
            code = 0
        except InputError:
            code = REFUSED
        finally:
            os._exit(code)
    os.close(writer)
    with open(reader, "rb") as pipe:
        struck = pipe.read()
    assert not struck
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def kill_at(step, victims, mark):
    """Sends SIGKILL to the `command`, its `writer` or both, just before the writer's nth file operation."""
    command, count = os.getpid(), itertools.count()

    def hook(event, _):
        if event in STEPS and os.getpid() != command and next(count) == step:
            mark.touch()
            for victim in victims:
                os.kill(command if victim == "command" else os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)


@pytest.mark.parametrize("victims", [["command"], ["writer"], ["command", "writer"]], ids="+".join)
@pytest.mark.parametrize("action", ["apply", "undo"])
@pytest.mark.slow
def test_a_kill_at_any_step_leaves_all_or_none(tmp_path, action, victims):
    for step in itertools.count():
        root, mark = write(tmp_path / str(step), FILES), tmp_path / f"{step}.struck"
        old, planned = tree(root), changes(root, *FILES)
        new = old | {
            name: (content.replace(b"old", b"newer"), old[name][1]) for name, content in FILES.items()
        }
        if action == "undo":
            applier.apply(root, planned)
        work = {"apply": (applier.apply, root, planned), "undo": (applier.undo, root)}[action]
        code = in_child(lambda: work[0](*work[1:]), lambda: kill_at(step, victims, mark))  # noqa: B023
        if len(victims) == 2:
            assert all(tree(root)[name] in (old[name], new[name]) for name in FILES), "a file is torn"
            applier.recover(root)
        assert tree(root) in (old, new) and not journal.unfinished(root)
        if code >= 0:
            assert (tree(root) == {"apply": new, "undo": old}[action]) == (code == 0), "the exit code lies"
        if tree(root) == new:
            applier.undo(root)
        assert tree(root, journal=True) == old
        if not mark.exists():
            break
    assert step > 15


def _interrupted_between_two_files(root):
    def hook(event, args):
        if event == "os.rename" and str(args[1]).endswith("sub/b"):
            os.kill(os.getppid(), signal.SIGKILL)
            os.kill(os.getpid(), signal.SIGKILL)

    planned = changes(root, *FILES)
    assert in_child(lambda: applier.apply(root, planned), lambda: sys.addaudithook(hook)) == -signal.SIGKILL
    assert (root / "a").read_bytes() == b"newer\n"


def test_recovery_needs_only_the_journal(tmp_path):
    root = write(tmp_path, FILES)
    before = tree(root, journal=True)
    _interrupted_between_two_files(root)
    for leftover in root.rglob(".gpudoctor-*"):
        leftover.unlink()
    assert applier.recover(root)
    assert tree(root, journal=True) == before


def test_recovery_keeps_what_was_edited_since(tmp_path):
    root = write(tmp_path, FILES)
    _interrupted_between_two_files(root)
    (root / "a").write_bytes(b"mine")
    applier.recover(root)
    assert (root / "a").read_bytes() == b"mine"


@pytest.mark.parametrize("limit", [0, 100, 10_000])
def test_a_limit_on_file_size_changes_nothing(tmp_path, limit):
    root = write(tmp_path, FILES)
    before, planned = tree(root, journal=True), changes(root, *FILES)

    def restrict():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))

    assert in_child(lambda: applier.apply(root, planned), restrict) == REFUSED
    assert tree(root, journal=True) == before
    applier.apply(root, planned)
    fixed = tree(root, journal=True)
    assert in_child(lambda: applier.undo(root), restrict) == REFUSED
    assert tree(root, journal=True) == fixed


def in_mount_namespace(tmp_path, mount, script):
    prefix = ["unshare", "-rm", "sh", "-c"]
    if subprocess.run([*prefix, 'mount -t tmpfs none "$0"', tmp_path], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    head = "import pathlib, sys\nfrom gpudoctor.core.errors import InputError\n"
    head += "from gpudoctor.fixes import applier\n"
    head += "from support.edits import *\nfrom support.fixing import tree\ntop = pathlib.Path(sys.argv[1])\n"
    done = subprocess.run(
        [
            *prefix,
            f'{mount} && exec "$1" -c "$2" "$0"',
            tmp_path,
            sys.executable,
            head + textwrap.dedent(script),
        ],
        env={**os.environ, "PYTHONPATH": os.path.dirname(os.path.dirname(__file__))},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_a_disk_that_fills_at_any_point_changes_nothing(tmp_path):
    script = """
        root = write(top / "project", {"a": b"old" * 3000, "b": b"old" * 3000})
        before, planned = tree(root, True), changes(root, "a", "b")
        for filler in range(os.statvfs(top).f_bavail, -1, -1):
            (top / "filler").write_bytes(bytes(filler * os.statvfs(top).f_frsize))
            try:
                applier.apply(root, planned)
            except InputError as error:
                print(error)
                assert tree(root, True) == before
            else:
                break
        assert (root / "b").read_bytes().startswith(b"newer")
    """
    said = in_mount_namespace(tmp_path, 'mount -t tmpfs -o size=1m none "$0"', script)
    assert "cannot write b: No space left on device. No file was changed" in said


def test_a_file_that_cannot_be_replaced_takes_back_the_others(tmp_path):
    write(tmp_path, FILES)
    script = """
        before, inode = tree(top, True), (top / "a").stat().st_ino
        try:
            applier.apply(top, changes(top, "a", "sub/b"))
        except InputError as error:
            print(error)
        assert tree(top, True) == before and (top / "a").stat().st_ino == inode
    """
    said = in_mount_namespace(tmp_path, 'mount --bind "$0/sub/b" "$0/sub/b"', script)
    assert "cannot write sub/b: Device or resource busy" in said
