"""Applies changes to a project and undoes them, one process at a time. The only code that edits it."""

import contextlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from gpudoctor.core.errors import InputError
from gpudoctor.core.wording import listed, printable
from gpudoctor.fixes import journal, transaction
from gpudoctor.fixes.changes import Change, digest_of
from gpudoctor.fixes.journal import Entry
from gpudoctor.system.children import Deadline

_LOCK_SECONDS = 60
_LOCK_POLL_SECONDS = 0.05


if sys.platform == "win32":
    from gpudoctor.fixes.windows_files import try_lock
else:

    def try_lock(root: Path) -> Callable[[], object] | None:
        """What releases the lock, or None while another process has it."""
        import fcntl

        descriptor = os.open(root, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            os.close(descriptor)
            return None
        except OSError:  # Some cluster file systems have no locks.
            pass
        return lambda: os.close(descriptor)


@contextlib.contextmanager
def locked(root: Path) -> Iterator[None]:
    """Waits for any other run on this project. Hold it from before the scan until the last write."""
    deadline = Deadline.after(_LOCK_SECONDS)
    try:
        while not (release := try_lock(root)) and deadline.remaining:
            time.sleep(_LOCK_POLL_SECONDS)
    except OSError as error:
        raise InputError(f"cannot read {root}: {error.strerror}") from None
    if not release:
        raise InputError(f"another gpudoctor has been changing {root} for over {_LOCK_SECONDS} s")
    try:
        yield
    finally:
        release()


def recover(root: Path) -> dict[Entry, bool]:
    """Completes or rolls back interrupted runs. Returns their entries, and whether each was completed."""
    try:
        recovered = {entry: transaction.settle(entry) for entry in reversed(journal.unfinished(root))}
    except OSError as error:
        raise InputError(f"cannot write {error.filename or root}: {error.strerror}") from None
    journal.clean_up(root)
    return recovered


def _attempt(work: Callable[[], object], root: Path) -> str:
    """Why the work failed; empty if it did not."""
    try:
        work()
    except InputError as error:
        return str(error)
    except OSError as error:
        return f"cannot write {error.filename or root / journal.FOLDER}: {error.strerror}"
    return ""


def _attempt_in_child(work: Callable[[], None], root: Path) -> str:
    """Works in a child process, so that if either process is killed the other can finish or roll back."""
    reader, writer = os.pipe()
    try:
        child = os.fork()
    except OSError:
        os.close(reader)
        os.close(writer)
        return _attempt(work, root)
    if child == 0:
        try:
            os.setsid()
            if problem := _attempt(work, root):
                _attempt(lambda: recover(root), root)
            os.write(writer, os.fsencode(problem) + b"\n")
        finally:
            os._exit(0)
    os.close(writer)
    try:
        with open(reader, "rb") as pipe:
            answer = pipe.read()
    finally:
        with contextlib.suppress(ChildProcessError):
            os.waitpid(child, 0)
    return os.fsdecode(answer[:-1]) if answer else "the process that was writing was killed"


def _attempt_here(work: Callable[[], None], root: Path) -> str:
    """For Windows, which cannot fork. If this process is killed, the next run finishes or rolls back."""
    try:
        return _attempt(work, root)
    except KeyboardInterrupt:
        recover(root)
        raise


def _all_or_none(work: Callable[[], None], root: Path) -> None:
    before = journal.entries(root)
    problem = (_attempt_in_child if hasattr(os, "fork") else _attempt_here)(work, root)
    if not problem:
        return
    try:
        recover(root)
    except InputError as error:
        raise InputError(f"{problem}. The rollback failed too ({error}); run the command again") from None
    if journal.entries(root) == before:  # Else the writer was killed only after its last step.
        raise InputError(f"{problem}. No file was changed")


def apply(root: Path, changes: Sequence[Change]) -> None:
    """Makes every change, or raises `InputError` having made none."""
    if changes:
        _all_or_none(lambda: transaction.execute(journal.begin(root, changes)), root)


def _last_entry(root: Path, only: str | None) -> Entry:
    for entry in reversed(journal.entries(root)):
        paths = [change.path for change in entry.read().changes]
        if only is None or paths == [only]:
            return entry
        if only in paths:
            raise InputError(f"{printable(only)} was changed with other files; undo them all, in {root}")
    raise InputError(f"there is nothing to undo: no fix --apply is on record for {root / (only or '')}")


def undo(root: Path, only: str | None = None) -> list[Change]:
    """Reverts the last `apply`, or the last one to the file `only`. Returns what that changed."""
    entry = _last_entry(root, only)
    reverted, edited = [], []
    for change in entry.read().changes:
        state = digest_of(root, change.path)
        if state == change.after:
            reverted.append(change.reversed())
        elif state != change.before:
            edited.append(printable(change.path))
    if edited:
        raise InputError(
            f"{listed(edited)} changed after the fix, and undoing it would lose those edits, so nothing was "
            f"undone. Remove them first, or delete {entry.file} to keep the fix permanently"
        )
    _all_or_none(lambda: transaction.execute(entry.set_state("undoing")), root)
    return reverted
