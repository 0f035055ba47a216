"""Keeps stdout for the report, whatever a plugin or a program that it starts prints."""

import contextlib
import os
import sys
import threading
from collections.abc import Iterator

_lock = threading.Lock()
_undo = contextlib.ExitStack()
_users = 0


def _divert() -> None:
    with contextlib.suppress(AttributeError, OSError, ValueError):  # A caller may have no streams.
        sys.stdout.flush()
        saved = os.dup(1)
        _undo.callback(os.close, saved)
        _undo.callback(os.dup2, saved, 1)
        os.dup2(2, 1)
    _undo.enter_context(contextlib.redirect_stdout(sys.stderr))


@contextlib.contextmanager
def stdout_to_stderr() -> Iterator[None]:
    """Uses may nest, or overlap in threads; the last one to end puts stdout back."""
    global _users
    with _lock:
        if not _users:
            _divert()
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _undo.close()
