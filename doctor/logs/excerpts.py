"""Keeps the parts of a log whose structure is read: its start, its end, and what is around each error."""

import itertools
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from gpudoctor.logs.phrases import Phrase, fold
from gpudoctor.logs.reading import Window, count_rows

LANDMARKS = frozenset(
    Phrase(text)
    for text in (
        "Traceback (most recent call last)",
        "{cannot open shared object|error while loading shared}",
        "{ImportError: lib|OSError: lib|dlerror: lib}",
        "{Could not load|Unable to load|Failed to load|Could not locate} {library|dynamic|any of|lib|cud}",
        "{is not found or cannot|.dll not found|.dll was not found|which is missing}",
        "{undefined symbol|undefined reference}",
        "{): error|): fatal error|: fatal error}",
        "{was not declared|has not been declared|does not name a type|is not a member of|"
        "has no member named}",
        "{OCI runtime create|nvidia-container-cli}",
    )
)
"""Where tools start to report an error. They are found by the signatures' index, which costs nothing."""

_HEAD, _TAIL = 16 << 10, 32 << 10
_BEFORE, _AFTER = 4 << 10, 6 << 10
_BUDGET = 400 << 10
_PLACES, _TRIED_IN_A_WINDOW = 6, 16
_LONGEST = 1500
_BREAK = re.compile(rb"([\r\n])")


class Line(NamedTuple):
    """`number` and `row` are as in `Hit`. A `harmless` line still tells versions, but is no error."""

    number: int
    row: int
    text: str
    harmless: bool = False


class Excerpts:
    def __init__(self) -> None:
        self._lines: dict[int, Line] = {}
        self._left = _BUDGET
        self._places: dict[Phrase, set[bytes]] = defaultdict(set)
        self._recent: list[Window] = []

    def read(self, window: Window, folded: bytes, landmarks: Iterable[Phrase]) -> None:
        if not self._recent:
            self._keep(window, 0, _HEAD)
        self._recent = [*self._recent[-1:], window]
        for phrase in sorted(landmarks, key=lambda each: each.source):
            seen = self._places[phrase]
            tried = _TRIED_IN_A_WINDOW if len(seen) < _PLACES else 0
            for match in itertools.islice(phrase.pattern.finditer(folded, window.start), tried):
                words = folded[max(match.start() - 24, 0) : match.end() + 24].translate(None, b"0123456789")
                if words not in seen and len(seen) < _PLACES:
                    seen.add(words)
                    self.keep_around(window, match.start())

    def keep_around(self, window: Window, offset: int) -> None:
        if self._left > 0:
            self._keep(window, offset - _BEFORE, offset + _AFTER)

    def _keep(self, window: Window, start: int, end: int) -> None:
        start = max(start, 0)
        number = window.first_line + window.text.count(b"\n", 0, start)
        row = window.first_row + count_rows(window.text[:start])
        parts = _BREAK.split(window.text[start:end])
        for raw, ending in zip(parts[::2], [*parts[1::2], b""], strict=True):
            text = raw.decode(errors="ignore").rstrip()
            if len(text) > _LONGEST:
                text = f"{text[: _LONGEST // 2]} … {text[-_LONGEST // 2 :]}"
            if (gain := len(text) - (len(self._lines[row].text) if row in self._lines else 0)) > 0:
                self._lines[row] = Line(number, row, text)
                self._left -= gain
            number, row = number + (ending == b"\n"), row + 1

    def lines(self, harmless: Iterable[Phrase]) -> list[Line]:
        """In the log's order, without the empty ones."""
        wanted = _TAIL
        for window in reversed(self._recent):
            self._keep(window, len(window.text) - wanted, len(window.text))
            wanted = max(wanted - (len(window.text) - window.start), 0)
        lines = sorted(self._lines.values(), key=lambda line: line.row)
        encoded = [line.text.encode() for line in lines]
        starts = [0, *itertools.accumulate(len(each) + 1 for each in encoded)]
        folded = fold(b"\n".join(encoded))
        for match in (each for phrase in harmless for each in phrase.pattern.finditer(folded)):
            first, last = bisect_right(starts, match.start()) - 1, bisect_right(starts, match.end() - 1)
            lines[first:last] = [line._replace(harmless=True) for line in lines[first:last]]
        return lines
