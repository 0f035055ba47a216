"""The last resort: guesses a cause from the subject and the complaint in a log's last lines."""

import re
from collections.abc import Iterator
from functools import cache

from gpudoctor.data import table
from gpudoctor.logs.excerpts import Line
from gpudoctor.logs.reasoning.conclusion import Conclusion
from gpudoctor.logs.structure import Structure

_LAST_ROWS = 50
_SOURCE_ROWS = 3
_FRAME = re.compile(r"""File ["']?[^"'\n]{1,400}?["']?, line \d|\.pyx?(?::\d+)? in """)
_FOLDERS = re.compile(r"(?<![\w.~@+:/\\-])(?:[\w.~@+:-]*+[/\\]++){2,}+")
_REPORTS_NOTHING = re.compile(
    r"^ *+(?:-- |-*+> *+\d|\d++ ++\S|\d++ *+\||raise |except |warnings\.warn|[$#@>] |>>>)|"
    r"Requirement already|NCCL INFO|level=DEBUG|: (?:warning|note): |\[W\] |(?:^| )-[IDLW]\S++ ++-"
)


@cache
def _patterns(kind: str) -> dict[str, re.Pattern[str]]:
    return {name: re.compile(pattern) for name, pattern in table("log_concepts")[kind].items()}


def _concepts(kind: str, text: str) -> set[str]:
    lower = text.lower()
    return {name for name, pattern in _patterns(kind).items() if pattern.search(lower)}


def _passages(log: Structure) -> Iterator[tuple[Line, set[str]]]:
    """Each of the last lines that reports something, with its concepts; the latest first."""
    lines = [each for each in log.lines if each.row > log.lines[-1].row - _LAST_ROWS]
    raised = {each.at.row: each for each in log.raised}
    for index, line in reversed(list(enumerate(lines))):
        if line.harmless:
            continue
        before = [each.text for each in lines[max(index - _SOURCE_ROWS, 0) : index]]
        frames = [at for at, text in enumerate(before) if _FRAME.search(text)]
        if error := raised.get(line.row):
            code = "\n".join(before[frames[-1] :] if frames else ())
            said = f"{error.type}: {error.message}".partition("\n")[0] if error.message else f"{error.type}:"
            yield line, _concepts("words", _FOLDERS.sub("", said)) | _concepts("code", code)
        elif not (
            _FRAME.search(line.text) or _REPORTS_NOTHING.search(line.text) or len(before) - 1 in frames
        ):
            yield line, _concepts("words", _FOLDERS.sub("", line.text))


def _fits(entry: str, present: set[str]) -> bool:
    return all((word.removeprefix("-") in present) != word.startswith("-") for word in entry.split())


def guess(log: Structure) -> Conclusion | None:
    passages = [(at, {*found, *log.setting.traits}) for at, found in _passages(log) if "advice" not in found]
    for reading in table("log_concepts")["reading"]:
        for at, present in passages:
            if any(_fits(entry, present) for entry in reading["when"]):
                because = f"the line seems to be about {reading['about']}"
                return Conclusion(at, tuple(reading["causes"]), "guess", because, overrules=False)
    return None
