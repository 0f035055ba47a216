"""Paths that a user's variables give, which may be relative to a working folder that is gone."""

import os


def absolute(path: str | os.PathLike[str]) -> str:
    """As `os.path.abspath`; but where the working folder was deleted, the path stays relative."""
    try:
        return os.path.abspath(path)
    except OSError:
        return os.path.normpath(path)


def resolved(path: str | os.PathLike[str]) -> str:
    """As `os.path.realpath`, with the same exception."""
    try:
        return os.path.realpath(path)
    except OSError:
        return os.path.normpath(path)
