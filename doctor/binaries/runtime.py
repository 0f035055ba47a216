"""Libraries that a binary is known to open while it runs, which no import table shows."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from gpudoctor.binaries.elf import Elf, Section
from gpudoctor.binaries.pe import Pe
from gpudoctor.binaries.reader import BinaryError, opened
from gpudoctor.core.units import MIB
from gpudoctor.facts.dependency import MKLML_LINUX, MKLML_WINDOWS

# The second group of each pair serves only training or recurrent networks, and is often left out.
_CUDNN_PARTS = {
    "8": (("ops_infer", "cnn_infer"), ("adv_infer", "ops_train", "cnn_train", "adv_train")),
    "9": (("graph", "ops", "cnn", "heuristic", "engines_precompiled", "engines_runtime_compiled"), ("adv",)),
}
_PADDLE_FILES = r"paddle|^(lib)?phi(_core)?\.|^core_(no)?avx\."
# gcc splits a string of 17 bytes after the 16th.
_MKLML_NAMES = (MKLML_LINUX[:16].encode(), MKLML_WINDOWS.encode())
_PADDLE_WORDS = (b"paddle", b"Paddle")
_MKL_CALL = b"MKL_Set_Num_Threads"
_OPENBLAS_WORDS = (b"openblas", b"OpenBLAS")
_CHUNK, _OVERLAP = 2 * MIB, 32


class Opened(NamedTuple):
    name: str
    optional: bool = False


def opened_by(binary: Elf | Pe) -> Iterator[Opened]:
    name = os.path.basename(binary.path).lower()
    if cudnn := re.match(r"(?:cudnn64_|libcudnn\.so\.)([89])\b", getattr(binary, "soname", None) or name):
        major = cudnn[1]
        pattern = "cudnn_{}64_{}.dll" if isinstance(binary, Pe) else "libcudnn_{}.so.{}"
        for optional, parts in enumerate(_CUDNN_PARTS[major]):
            yield from (Opened(pattern.format(part, major), bool(optional)) for part in parts)
    has_paddle_name = bool(re.search(_PADDLE_FILES, name))
    if (has_paddle_name or binary.is_program) and _opens_mklml(binary, has_paddle_name):
        yield Opened(MKLML_WINDOWS if isinstance(binary, Pe) else MKLML_LINUX)


def touches_mklml(elf: Elf) -> bool:
    """Whether the file needs Paddle or MKLML, or opens MKLML itself."""
    if any(name == MKLML_LINUX or re.search(_PADDLE_FILES, name) for name in elf.needed):
        return True
    return Opened(MKLML_LINUX) in opened_by(elf)


def _opens_mklml(binary: Elf | Pe, has_paddle_name: bool) -> bool:
    """Paddle may be linked into a program. Its builds on OpenBLAS name MKLML too, but never call it."""
    with suppress(BinaryError):
        if isinstance(binary, Pe):
            section, needs = binary.sections.get(".rdata"), binary.imports
        else:
            section, needs = binary.sections().get(".rodata"), binary.needed
        if section is None or not _contains(binary.path, section, *_MKLML_NAMES):
            return False
        if not has_paddle_name and not _contains(binary.path, section, *_PADDLE_WORDS):
            return False
        if _contains(binary.path, section, _MKL_CALL):
            return True
        linked = any("openblas" in need.lower() for need in needs)
        return not linked and not _contains(binary.path, section, *_OPENBLAS_WORDS)
    return False


def _contains(path: str, section: Section, *words: bytes) -> bool:
    with opened(path) as reader:
        end = min(section.offset + section.size, reader.size)
        for at in range(section.offset, end, _CHUNK):
            chunk = reader.at_most(at, min(_CHUNK + _OVERLAP, end - at))
            if any(word in chunk for word in words):
                return True
    return False
