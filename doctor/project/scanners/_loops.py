"""Loops over GPU ids that give one id to each job."""

import re
from collections.abc import Iterator

from gpudoctor.facts.sites import GpuChoice
from gpudoctor.project.guards import guard_at
from gpudoctor.project.source import Source, limited
from gpudoctor.project.statements import is_prose

_LOOP = re.compile(
    rb"for[ \t]+(?P<name>\w+)[ \t]+in[ \t]+(?P<items>"
    rb"(?P<through>\{\d{1,2}\.\.\d{1,2}\}|\$\$?\(seq \d{1,2} \d{1,2}\)|`seq \d{1,2} \d{1,2}`)"
    rb"|(?P<below>range\((?:\d{1,2}, ?)?\d{1,2}\))"
    rb"""|[\[(]?["']?\d{1,2}(?:["']?[ ,]+["']?\d{1,2}){0,63}["']?[\])]?)[ \t]*[;:\r\n]"""
)
_USE = (
    rb"""(?P<visible>CUDA_VISIBLE_DEVICES)(?:=["']?(?:\$\$?\{?|\{)|["']\]?\s*[=:]\s*(?:str\(|f["']\{)?)%s"""
    rb"""(?=[)}"';\r\n]| +[^ %%/*+-])|cuda:(?:\$\$?\{?|\{)%s(?=[}"'\s])|set_device\(%s\)"""
)
_MAX_BODY = 2000


def _numbers(loop: re.Match[bytes]) -> tuple[int, ...]:
    numbers = tuple(map(int, re.findall(rb"\d+", loop["items"])))
    if loop["through"]:
        return tuple(range(min(numbers), max(numbers) + 1))
    return tuple(range(*numbers)) if loop["below"] else numbers


def loop_choices(source: Source) -> Iterator[GpuChoice]:
    for loop in limited(_LOOP.finditer(source.code)):
        name, numbers = loop["name"], _numbers(loop)
        body = source.code[loop.end() : loop.end() + _MAX_BODY]
        use = re.search(_USE % (name, name, name), body)
        # Up to the use, the name must still be the loop's, and no test may have picked among its values.
        changed = rb"\b%s(?:[-+%%]?=| [-+%%]?= | in\b)|\b(?:if|case)\b[^\n]*\b%s\b" % (name, name)
        if not use or not numbers or re.search(changed, body[: use.start()]):
            continue
        if not is_prose(source, used := loop.end() + use.start()):
            yield GpuChoice(
                at=source.span(*loop.span("items")),
                guard=guard_at(source, used, at_run_time=True),
                kind="ids",
                numbers=numbers,
                setting=f"The loop over {name.decode()}",
                sets_visible=bool(use["visible"]),
                from_loop=True,
            )
