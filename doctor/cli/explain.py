"""`gpudoctor explain`."""

import io
import os
import sys
from pathlib import Path
from typing import Any

import click

from gpudoctor.cli import options
from gpudoctor.core.errors import InputError
from gpudoctor.core.stored import to_json
from gpudoctor.core.wording import printable, suggestion
from gpudoctor.logs import catalog, decide, lookup
from gpudoctor.logs.rank import Message, rank
from gpudoctor.logs.scan import scan
from gpudoctor.report import explanation as text
from gpudoctor.report.terminal import Terminal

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


@click.command("explain")
@click.argument("words", nargs=-1, metavar="ID|CODE|LOG|-")
@click.option("--no-probe", is_flag=True, help="Use the log alone, and run no checks.")
@options.snapshot_option
@options.python_option
@click.option(
    "--project",
    "path",
    type=click.Path(exists=True, path_type=Path),
    help="The project that the log came from, for the checks that read sources. "
    "Default: this folder, if it has a Makefile, CMakeLists.txt or setup.py.",
)
@options.timeout_option
@options.format_option
def command(words: tuple[str, ...], no_probe: bool, format: str, **flags: Any) -> None:
    """Explain a finding's id or an error code, or diagnose a log.

    For a log: finds the first real error, lists its possible causes, and runs just the checks that
    decide between them. Exits 1 when the log shows a failure of the GPU set-up or the job, and 0 when it
    does not, or is not recognised.

    \b
    Examples:
      make 2>&1 | gpudoctor explain -
      gpudoctor explain train.log --from machine.json
      gpudoctor explain stub-libcuda-loaded
      gpudoctor explain Xid 79
    """
    if not words and os.isatty(0):
        raise click.UsageError("name an id, an error code or a log, or pipe a log in")
    if no_probe and flags["snapshot"]:
        raise click.UsageError("--no-probe uses the log alone, so it cannot be given with --from")
    subject, known = " ".join(words) if words else "-", catalog.load()
    if not _is_log(subject) and (explanation := lookup.look_up(subject, known)):
        print(
            to_json(explanation) if format == "json" else text.render_explanation(explanation, Terminal.of())
        )
        return
    if flags["path"] is None and any(map(os.path.isfile, _BUILD_FILES)):
        flags["path"] = Path()
    machine = None if no_probe else options.settings_from(flags)
    messages = _read(subject, known)
    report = decide.decide(messages, known, decide.examine(messages, *machine) if machine else None)
    again = options.arguments_to_repeat(flags)
    print(to_json(report) if format == "json" else text.render_report(report, Terminal.of(), again))
    sys.exit(report.exit_code)
