"""Samples of what a framework's very large libraries hold."""

import contextlib
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import NamedTuple

from gpudoctor.binaries import fatbin
from gpudoctor.binaries.elf import read_elf
from gpudoctor.binaries.reader import BinaryError, opened
from gpudoctor.core.units import MIB, Version

_SAMPLE = 48
_CHUNK = 2 * MIB


class Kernels(NamedTuple):
    code: tuple[str, ...] = ()
    ptx_cuda: Version = ()
    needs_cuda_13: bool = False


def kernels(path: str) -> Kernels:
    """What most of a library's kernels are compiled for. A few are always for one GPU alone."""
    with contextlib.suppress(BinaryError):
        sample = Counter(each for each in islice(fatbin.fatbins(path), _SAMPLE) if each)
        if sample:
            usual = max(sample, key=lambda images: (sample[images], len(images)))
            code = tuple(map(str, sorted({image.code for image in usual})))
            return Kernels(code, max(image.cuda for image in usual))
    return Kernels()


def strings_in(path: str, words: Iterable[str]) -> set[str]:
    """Those of `words` that are in the library's constant data. Raises `BinaryError`."""
    left = {word.encode(errors="surrogateescape"): word for word in words}
    found = set()
    section = read_elf(path).sections().get(".rodata")
    if section is None or not left:
        return set()
    overlap = max(map(len, left))
    with opened(path) as reader:
        for start in range(0, section.size, _CHUNK):
            chunk = reader.at_most(section.offset + start, min(_CHUNK + overlap, section.size - start))
            found |= {left.pop(word) for word in list(left) if word in chunk}
            if not left:
                break
    return found
