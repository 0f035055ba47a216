"""Ctrl-C and SIGTERM end a command through an exception, so that it cleans up and kills its children."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

_RESEND_SECONDS = 0.01
_received: list[int] = []


class Stopped(KeyboardInterrupt):
    """Not `SystemExit`, which is caught, since a plugin or a check may call `sys.exit`."""


def _stop(number: int, _: object) -> NoReturn:
    _received.append(number)
    raise Stopped


def _resend(unraisable: "sys.UnraisableHookArgs") -> None:
    """Python drops what is raised in a destructor or a weak reference's callback, as after each import."""
    if isinstance(unraisable.exc_value, Stopped):
        threading.Timer(_RESEND_SECONDS, os.kill, (os.getpid(), _received[-1])).start()
    else:
        sys.__unraisablehook__(unraisable)


@contextmanager
def handled() -> Iterator[None]:
    """After a signal the exit status is 128 and its number, whatever became of the exception."""
    try:
        signal.signal(signal.SIGTERM, _stop)
        if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
            signal.signal(signal.SIGINT, _stop)
        if sys.platform != "win32":  # There `os.kill` ends a process at once.
            sys.unraisablehook = _resend
        yield
    finally:
        if _received:
            sys.exit(128 + _received[0])
