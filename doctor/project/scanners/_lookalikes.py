"""Recognises settings that are named like a GPU id or count, but are not a request for GPUs."""

import re
from functools import lru_cache

from gpudoctor.project.scanners._settings import Setting
from gpudoctor.project.source import Source
from gpudoctor.project.statements import ancestors

SETTINGS_FILES = ("yaml", "json", "toml", "prototxt")

_OTHER_HARDWARE = re.compile(
    rb"(?i)camera|webcam|video_?cap|audio|microphone|speaker|\bsd\.|serial|sensor|usb|modbus|bluetooth"
)
_ON_CPU = rb"""accelerator["']?[ \t:=]+["']?cpu"""
_SWITCH_HELP = re.compile(rb"(?i)help\s*=[^\n]*(?:(?<![-\d])0\W+(?:\w+\W+){0,2}cpu|whether|or not)")
_COUNTS_GPUS = rb"device_count|DeviceCount"
_COUNT = rb"(?i:[\w.]{0,40}(?:count|gpu_?n|n(?:um)?_?(?:gpu|dev))[\w()]{0,20})"
# A setting that is clamped to the number of GPUs, or compared with it.
_CLAMPED_TO_COUNT = (
    rb"\b(\w++) ?=(?!=)[^\n]{0,100}?(?:min\(| if |\[:)[^\n]{0,100}device_count",
    rb"\bif\b[ (]*+(?:\w+\.)*(\w++)\s*[<>]=?\s*" + _COUNT,
    rb"\bif\b[ (]*+" + _COUNT + rb"\s*[<>]=?\s*(?:\w+\.)*(\w++)",
)
_HEADING = re.compile(rb"(?m)^(?:.*:[ \t{]*|\[.*\] *)\r?$")
_NEARBY = 160
_ENUM_BASES = rb"(?:Enum|Flag)\w*[,)]"
_OPEN_ENUM = re.compile(rb"\benum\b[^;{}()]*\{[^{}]*\Z")
_MAX_ENUM_LENGTH = 2000


def is_lookalike(source: Source, setting: Setting) -> bool:
    """True for an enum member, another kind of device, a boolean, or a number clamped to the GPU count."""
    code = source.code
    if b"num" in source.lowered and _in_enum(source, setting.start):
        return True
    if setting.name.startswith("device"):
        line = source.line_start(setting.start)
        start = line if source.language not in SETTINGS_FILES else _section_start(source, line)
        if _OTHER_HARDWARE.search(code, max(start, setting.start - _NEARBY), setting.start):
            return True
        if source.mentions(_ON_CPU):
            return True
    if setting.name == "gpu" and setting.is_flag and code[setting.start : setting.end] == b"1":
        declaration = code[setting.end : setting.end + _NEARBY].partition(b"add_")[0]
        return _SWITCH_HELP.search(declaration) is not None
    if source.language == "cpp" and setting.is_flag:
        return True
    return setting.name.encode() in _clamped_to_count(source)


@lru_cache(maxsize=1)
def _clamped_to_count(source: Source) -> set[bytes]:
    patterns = _CLAMPED_TO_COUNT if source.mentions(_COUNTS_GPUS) else ()
    return {name.lower() for pattern in patterns for name in re.findall(pattern, source.code)}


def _in_enum(source: Source, offset: int) -> bool:
    if source.language == "cpp":
        return _OPEN_ENUM.search(source.code, max(offset - _MAX_ENUM_LENGTH, 0), offset) is not None
    if source.language != "python" or not source.mentions(_ENUM_BASES):
        return False
    block = next((node.parent for node in reversed(list(ancestors(source, offset)))), None)
    bases = block.parent.child_by_field_name("superclasses") if block and block.parent else None
    return bases is not None and re.search(_ENUM_BASES, bases.text or b"") is not None


def _section_start(source: Source, line: int) -> int:
    """Where the mapping or table that holds a line is named."""
    headings = list(_HEADING.finditer(source.code, max(line - _NEARBY, 0), line))
    return headings[-1].start() if headings else line
