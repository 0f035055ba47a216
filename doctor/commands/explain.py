"""`gpudoctor explain`: looks up an id or a code, or diagnoses a log."""

import io
import os
from pathlib import Path

from gpudoctor.core.errors import InputError
from gpudoctor.core.fact import Readings
from gpudoctor.core.settings import Settings
from gpudoctor.core.wording import printable, suggestion
from gpudoctor.logs import catalog, decide, lookup
from gpudoctor.logs.model import Explanation, LogReport
from gpudoctor.logs.rank import Message, rank
from gpudoctor.logs.scan import scan

_BUILD_FILES = ("Makefile", "CMakeLists.txt", "setup.py")


def _is_log(subject: str) -> bool:
    return subject == "-" or (os.path.exists(subject) and not os.path.isdir(subject))


def _read(subject: str, known: catalog.Catalog) -> list[Message]:
    """The messages in a file, on standard input, or pasted as the argument itself."""
    if _is_log(subject):
        try:
            with open(0 if subject == "-" else subject, "rb") as stream:
                return rank(scan(stream, known))
        except OSError as error:
            raise InputError(f"cannot read {printable(subject)}: {error.strerror}") from None
    if os.path.isdir(subject):
        raise InputError(f"{printable(subject)} is a folder; name the log in it")
    if " " in subject and (messages := rank(scan(io.BytesIO(os.fsencode(subject)), known))):
        return messages
    raise InputError(
        f"{subject[:200]!r} is no file, id, error code or known message"
        + suggestion(subject, lookup.known_names(known))
    )


def look_up(subject: str) -> Explanation | None:
    """None unless `subject` is an id or an error code, and no file."""
    return None if _is_log(subject) else lookup.look_up(subject, catalog.load())


def default_project() -> Path | None:
    return Path() if any(map(os.path.isfile, _BUILD_FILES)) else None


def diagnose_log(subject: str, machine: tuple[Settings, Readings | None] | None) -> LogReport:
    """With no `machine`, it uses the log alone."""
    known = catalog.load()
    messages = _read(subject, known)
    return decide.decide(messages, known, decide.examine(messages, *machine) if machine else None)
