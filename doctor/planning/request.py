"""What the user asks for, and the requirements that this means on a GPU."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct
from packaging.requirements import Requirement

from gpudoctor.core.specifiers import canonical
from gpudoctor.data import cuda
from gpudoctor.data.builds import Machine
from gpudoctor.data.package_records import Entry

_OTHER_NAMES = {"pytorch": "torch", "paddlepaddle": "paddle"}


class Request(Struct, frozen=True, kw_only=True):
    """`upgrade` takes the newest versions, even in the place of installed ones that work."""

    machine: Machine
    requirements: tuple[str, ...]
    constraints: tuple[str, ...] = ()
    upgrade: bool = False


def _templates(name: str, records: Sequence[Entry]) -> tuple[tuple[str, ...], int | None]:
    """The `install` of the record that has this name, or that installs it; and then for which CUDA."""
    major = next(iter(cuda.named_in(name)), None)
    for entry in records:
        install = entry.record.install
        if install and name in (entry.record.name, Requirement(install[0].format(major or 0)).name):
            return install, major
    return (), None


def _for_gpu(line: str, records: Sequence[Entry], major: int) -> Iterator[str]:
    asked = Requirement(line)
    name = _OTHER_NAMES.get(canonical(asked.name), canonical(asked.name))
    templates, named = _templates(name, records)
    chosen = re.search(r"cu(?:da)?(1\d)", " ".join(asked.extras))
    has_choice = any("{}]" in each for each in templates[:1])
    if asked.url or (has_choice and asked.extras and not chosen):  # As in jax[tpu].
        yield line
        return
    first, *rest = (
        each.format(int(chosen[1]) if chosen else named or major) for each in templates or (name,)
    )
    own = Requirement(first)
    own.extras = asked.extras if chosen else own.extras | asked.extras
    own.specifier, own.marker = asked.specifier, asked.marker
    yield str(own)
    yield from (f"{each}; {asked.marker}" if asked.marker else each for each in rest)


def for_gpu(lines: Sequence[str], records: Sequence[Entry], majors: Sequence[int]) -> list[tuple[str, ...]]:
    """The distinct ways to get these for the GPU, in the order of `majors`: `jax[cuda13]` for `jax`."""
    ways = (tuple(each for line in lines for each in _for_gpu(line, records, major)) for major in majors)
    return list(dict.fromkeys(ways))
