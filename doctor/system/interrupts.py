"""Lets work in other threads clean up when the main thread is interrupted."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

_handlers: list[Callable[[], None]] = []


@contextmanager
def cleaning_up(handler: Callable[[], None]) -> Iterator[None]:
    """`handler` is called at the end, and earlier from another thread if that is interrupted."""
    _handlers.append(handler)
    try:
        yield
    finally:
        handler()
        _handlers.remove(handler)


def interrupt() -> None:
    for handler in list(_handlers):
        handler()
