"""Each public module here declares scanners: functions from one source file to the sites in it."""

import importlib
import pkgutil
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

from gpudoctor.facts.project import Site
from gpudoctor.project.languages import Language
from gpudoctor.project.source import Source

Scan = Callable[[Source], Iterable[Site]]
Trigger = bytes | re.Pattern[bytes]

# Many triggers contain one of these stems, so a file without the stem skips all those triggers.
_STEMS = (b"cuda", b"caffe", b"gpu", b"evice", b"proc", b"parallel", b"extension")
_OPENING_LITERAL = re.compile(rb"[^\\()\[\]{}?*+|.^$]*(?![?*{])")


@dataclass(frozen=True, eq=False)
class Scanner:
    function: Scan
    languages: tuple[Language, ...]
    triggers: tuple[Trigger, ...]
    ignore_case: bool


def scanner(
    *languages: Language, triggers: Iterable[Trigger] = (), ignore_case: bool = False
) -> Callable[[Scan], Scanner]:
    """Declares a scanner, which sees the files in `languages` that hold one of `triggers`.

    Every trigger costs a pass over every file, and parsing costs a hundred times more: so name few,
    and rare ones. A pattern is fast only if it begins with a literal, and has no `|` outside brackets.
    With `ignore_case`, triggers are written in lower case.
    """
    return lambda function: Scanner(function, languages, tuple(triggers), ignore_case)


@cache
def scanners_for(language: Language) -> tuple[Scanner, ...]:
    names = sorted(child.name for child in pkgutil.iter_modules(__path__) if not child.name.startswith("_"))
    modules = [importlib.import_module(f"{__name__}.{name}") for name in names]
    declared = [item for module in modules for item in vars(module).values() if isinstance(item, Scanner)]
    return tuple(dict.fromkeys(item for item in declared if language in item.languages))


def _stem(trigger: Trigger) -> bytes:
    """A word that every match holds, in lower case; empty if it is none of the shared ones."""
    if not isinstance(trigger, bytes):
        opening = _OPENING_LITERAL.match(trigger.pattern)
        trigger = opening[0] if opening else b""
    return next((stem for stem in _STEMS if stem in trigger.lower()), b"")


@cache
def _triggers_by_stem(language: Language) -> dict[bytes, list[tuple[Trigger, Scanner]]]:
    groups: dict[bytes, list[tuple[Trigger, Scanner]]] = {}
    for each in scanners_for(language):
        for trigger in each.triggers or (b"",):
            groups.setdefault(_stem(trigger), []).append((trigger, each))
    return groups


def triggered_by(source: Source) -> list[Scanner]:
    """The scanners that have something to look at in a file. On bytes, `find` is quicker than `in`."""
    lowered = source.lowered
    wanted: set[Scanner] = set()
    for stem, triggers in _triggers_by_stem(source.language).items():
        if lowered.find(stem) < 0:
            continue
        for trigger, each in triggers:
            if each not in wanted:
                content = lowered if each.ignore_case else source.content
                if content.find(trigger) >= 0 if isinstance(trigger, bytes) else trigger.search(content):
                    wanted.add(each)
    return [each for each in scanners_for(source.language) if each in wanted] if wanted else []
