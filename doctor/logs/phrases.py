"""The pattern language that signatures use to match log messages. docs/explain.md describes it.

It is not regular expressions, for two reasons. Case, quotes and line breaks must never matter, as tools
re-wrap messages even in mid-word. And each phrase must yield its literal parts, so that one pass over a
block of log tells which few of a thousand phrases are worth trying.
"""

import itertools
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property

_SPACES = b" \t\v\f"
_MARKS = b"\"'`\\|#*{}$"
_FOLD = bytes.maketrans(
    bytes(range(ord("A"), ord("Z") + 1)) + _SPACES + _MARKS + b"\r",
    bytes(range(ord("a"), ord("z") + 1)) + b" " * len(_SPACES) + b'"' * len(_MARKS) + b"\n",
)
_ZEROES = bytes.maketrans(b"123456789", b"0" * 9)
_IGNORED = b' \n"'
_SKIP = rb'[ \n"]*+'
_WILDCARDS = {
    "***": rb"[\s\S]{0,400}?",
    "**": rb"[^\n]{0,300}?",
    "*": rb"[^ ]{0,200}?",
    " *": _SKIP + rb"[^ ]{0,200}?",
    "#": _SKIP + rb"(\d{1,9}+)",
    "$": rb"(?![\w-])",
}
_TOKEN = re.compile(r"(\{[^{}]*\}| \*(?!\*)|\*{1,3}|[#$])")
_GRAM, _STRIDE = 8, 4
_SPAN = _GRAM + _STRIDE - 1
_MAX_SPELLINGS = 5000

Terms = Mapping[str, Sequence[str]]


def fold(text: bytes) -> bytes:
    """`text` as phrases see it, at the same offsets: one case, one kind of space and one of quote."""
    return text.translate(_FOLD)


def squeeze(folded: bytes) -> bytes:
    return folded.translate(None, _IGNORED)


def _literal(text: str) -> bytes:
    return squeeze(fold(text.encode()))


class Phrase:
    """One message. `terms` holds the lists that `{@name}` stands for."""

    def __init__(self, source: str, terms: Terms | None = None) -> None:
        self.source = source
        self._parts: list[str | list[bytes]] = []
        for token in filter(None, _TOKEN.split(source)):
            if token in _WILDCARDS:
                self._parts.append(token)
            elif token.startswith("{") and token.endswith("}"):
                self._parts.append([_literal(word) for word in self._choices(token[1:-1], terms or {})])
            elif "{" in token or "}" in token:
                raise ValueError(f"the phrase {source!r} has an unmatched brace")
            elif literal := _literal(token):
                self._parts.append([literal])
        if not self.runs:
            raise ValueError(f"the phrase {source!r} has no words that must be there")

    def _choices(self, group: str, terms: Terms) -> Iterable[str]:
        for choice in group.split("|"):
            if choice.startswith("@") and choice[1:] not in terms:
                raise ValueError(f"the phrase {self.source!r} uses {choice}, which no [terms] table has")
            yield from terms[choice[1:]] if choice.startswith("@") else (choice,)

    @cached_property
    def runs(self) -> list[list[bytes]]:
        """The spellings of each stretch between wildcards, the longest stretch first."""
        runs = []
        for wild, parts in itertools.groupby(self._parts, key=lambda part: isinstance(part, str)):
            if not wild:
                choices = [part for part in parts if isinstance(part, list)]
                spellings = list(itertools.islice(itertools.product(*choices), _MAX_SPELLINGS + 1))
                if len(spellings) > _MAX_SPELLINGS:
                    raise ValueError(f"the phrase {self.source!r} has over {_MAX_SPELLINGS} spellings")
                runs.append([b"".join(spelling) for spelling in spellings])
        return sorted(filter(all, runs), key=lambda run: -min(map(len, run)))

    @cached_property
    def pattern(self) -> re.Pattern[bytes]:
        """For folded text. Its groups are the numbers that `#` matched."""
        pieces = []
        for part in self._parts:
            if isinstance(part, str):
                pieces.append(_WILDCARDS[part])
            else:
                words = (_SKIP.join(re.escape(bytes([byte])) for byte in word) for word in part)
                pieces.append((_SKIP if pieces else b"") + b"(?:%s)" % b"|".join(words))
        return re.compile(b"".join(pieces))

    def may_be_in(self, squeezed: bytes) -> bool:
        return all(any(spelling in squeezed for spelling in run) for run in reversed(self.runs))

    def is_in(self, folded: bytes) -> bool:
        return self.may_be_in(squeeze(folded)) and bool(self.pattern.search(folded))


class Index:
    """Finds the phrases that a block may hold, in time that hardly depends on how many there are.

    An 8-byte integer is read at every fourth byte of the block. Wherever a literal of 11 bytes or
    more lies, one of its first four 8-byte slices is among those, and one of its last four. Only such
    literals, and the few shorter ones, are then searched for.
    """

    def __init__(self, phrases: Iterable[Phrase]) -> None:
        self._phrases: dict[bytes, list[Phrase]] = defaultdict(list)
        for phrase in phrases:
            for spelling in phrase.runs[0]:
                self._phrases[spelling].append(phrase)
        self._short = {literal for literal in self._phrases if len(literal) < _SPAN}
        self._heads = _by_slice(self._phrases.keys() - self._short, slice(_SPAN))
        self._tails = _by_slice(self._phrases.keys() - self._short, slice(-_SPAN, None))
        self._slices = {*self._heads, *self._tails}

    def candidates(self, folded: bytes) -> set[Phrase]:
        squeezed, sample = squeeze(folded), _sample(folded)
        seen = self._slices.intersection(itertools.chain(_integers(sample), _integers(sample[_STRIDE:])))
        heads = {literal for each in seen for literal in self._heads.get(each, ())}
        tails = {literal for each in seen for literal in self._tails.get(each, ())}
        literals = (heads & tails) | {each for each in self._short if each.translate(_ZEROES) in sample}
        near = {phrase for literal in literals if literal in squeezed for phrase in self._phrases[literal]}
        return {phrase for phrase in near if phrase.may_be_in(squeezed)}


def _sample(folded: bytes) -> bytes:
    """Each distinct line once, ignoring digits, after the end of the one before. Logs repeat a lot."""
    lines = folded.translate(_ZEROES, b' "').split()
    return b"".join({before[-_SPAN:] + line for before, line in itertools.pairwise([b"", *lines])})


def _by_slice(literals: Iterable[bytes], end: slice) -> dict[int, list[bytes]]:
    by_end: dict[bytes, list[bytes]] = defaultdict(list)
    by_slice: dict[int, list[bytes]] = defaultdict(list)
    for literal in literals:
        by_end[literal[end].translate(_ZEROES)].append(literal)
    for text, sharers in by_end.items():
        for offset in range(_STRIDE):
            by_slice[int.from_bytes(text[offset : offset + _GRAM], sys.byteorder)] += sharers
    return by_slice


def _integers(content: bytes) -> memoryview:
    return memoryview(content)[: len(content) - len(content) % _GRAM].cast("Q")
