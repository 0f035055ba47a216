"""What the terminal can show: colour, symbols and width."""

import os
import shutil
import sys
from typing import TextIO

import click
from msgspec import Struct

from gpudoctor.core.wording import printable

_MARKS = {"pass": "✓+", "fail": "✗x", "warn": "!!", "note": "ii", "skip": "--", "error": "??"}
_COLOURS = {"pass": "green", "fail": "red", "warn": "yellow", "note": "cyan", "error": "magenta"}
_ASCII = str.maketrans({"→": "->", "×": "x", "…": "...", "µ": "u", "±": "+-"})
_NARROWEST_TEXT = 20


class Terminal(Struct, frozen=True):
    """The defaults suit a file or a pipe: no colour and no wrapping."""

    colour: bool = False
    unicode: bool = True
    width: int | None = None

    @classmethod
    def of(cls, stream: TextIO | None = None) -> "Terminal":
        stream = stream or sys.stdout
        interactive = stream.isatty() and os.environ.get("TERM") != "dumb"
        # Python switches to UTF-8 by itself in the C locale, though the terminal may not.
        unicode = "utf" in (stream.encoding or "").lower() and os.environ.get("LC_ALL") not in ("C", "POSIX")
        return cls(
            colour=not os.environ.get("NO_COLOR") and (interactive or bool(os.environ.get("FORCE_COLOR"))),
            unicode=unicode,
            width=shutil.get_terminal_size().columns if stream.isatty() else None,
        )

    def mark(self, status: str) -> str:
        return _MARKS[status][0 if self.unicode else 1]

    def line(
        self, head: str, text: str, style: str = "", *, hang: int | None = None, wrap: bool = True
    ) -> str:
        """`head` in the colour of a status, or dim for `label`, and then `text`, wrapped under itself.

        Words stay whole, so that paths can be copied, and control characters are shown as escapes.
        """
        head, text = printable(head), printable(text)
        if not self.unicode:
            text = text.translate(_ASCII).encode("ascii", "backslashreplace").decode()
        if wrap and self.width and len(head) + len(text) > self.width:
            import textwrap

            indent = len(head) if hang is None and self.width - len(head) >= _NARROWEST_TEXT else hang or 4
            wrapper = textwrap.TextWrapper(
                self.width, " " * len(head), " " * indent, break_long_words=False, break_on_hyphens=False
            )
            text = wrapper.fill(text)[len(head) :]
        if self.colour and style:
            head = click.style(head, fg=_COLOURS.get(style), dim=style in ("label", "skip") or None)
        return head + text
