"""GPU ids and counts that are known by how they are used, and not by a setting's name."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from gpudoctor.project.guards import guard_at
from gpudoctor.project.source import Source, limited
from gpudoctor.project.statements import ancestors

Kind = Literal["ids", "count"]

# These two are found by their ends, which is fast, and then checked against what comes before.
_NUMBER_AFTER_COLON = re.compile(rb":([1-9]\d?)(?![\w.:-])")
_DEVICE_NAME = re.compile(rb"""(?:(?<![\w/:.-])cuda|(?<=["'/])(?:device:)?(?:gpu|GPU))\Z""")
_NUMBER_IN_CALL = re.compile(rb"([1-9]\d?)\s*[,)]")
_CALL = re.compile(
    rb"(?:\b(?:cudaSetDevice|SetDevice|set_device|select_device|cuda_set_device|CUDAPlace|mx\.gpu)\("
    rb"|\.cuda\((?:device=)?|(?:cuda|torch)\.[dD]evice\(|\.to\(|cuDeviceGet\(\s*&\w+,|kCUDA\s*,"
    rb"""|[dD]evice\(\s*["']cuda["']\s*,(?:\s*index\s*=)?)\s*\Z"""
)
_LOOK_BEHIND = 48
_RANGE = re.compile(rb"(?i)\b(device_ids|gpu_?ids|gpus)\s*=\s*(?:list\()?range\((?:0, ?)?(\d{1,2})\)")
_PUTENV = re.compile(
    rb"""env\(\s*["']CUDA_VISIBLE_DEVICES(?:["']\s*,\s*["']|=)(\d{1,2}(?:, ?\d{1,2}){0,63})["']"""
)
_LAUNCHER = re.compile(rb"(?:horovodrun\s+-np[ \t]+|\bspawn\([^\n]{0,200}?\bnprocs\s*=\s*)(\d{1,2})\b")
_LIST = rb"(\d{1,2}(?:, ?\d{1,2}){0,63})"
_FORMS: dict[str, tuple[Kind, bytes]] = {
    "DataParallel": ("ids", rb"DataParallel\([\w.]+,\s*\[" + _LIST + rb"\]"),
    "--include": ("ids", rb"--include[= ][\"']?localhost:" + _LIST),
    "DEFINE_string": ("ids", rb'DEFINE_string\(\s*gpus?,\s*"' + _LIST + rb'"'),
    "dist_train.sh": ("count", rb"dist_train\.sh +\S+ +(\d{1,2})(?!\S)"),
    "nvidia": ("count", rb"driver: *[\"']?nvidia\W*\n *count: *(\d{1,2})\b"),
}
# Lists of names in which a device may stand only once.
_REPLICAS = re.compile(
    rb"""(?:Strategy\(\s*(?:devices\s*=)?|device_ids\s*=)\s*\[\s*["'](?:cuda|/?(?:device:)?(?i:gpu)):"""
    rb"""(\d{1,2}(?:["'],\s*["'][/a-zA-Z:]{3,12}\d{1,2}){1,63})["']"""
)
# Uses that make any variable a GPU id or count, whatever its name.
_USES: dict[Kind, bytes] = {
    "ids": rb"(?:SetDevice|set_device|\.cuda|cuda\.Device)\(\s*(\w+)\s*\)|cuda:\$?\{(\w+)\}"
    rb"""|VISIBLE_DEVICES(?:="?\$\{?|["']\]\s*=\s*(?:str\()?)(\w+)(?![\w.(\[:,])""",
    "count": rb"""nproc.per.node[= ]"?\$[({]?(\w+)|spawn\([^\n]{0,200}?nprocs\s*=\s*(\w+)\s*[,)]""",
}
_CHANGE = re.compile(rb"\b(\w++)\s*+(?:[-+:?]?=(?!=)|\+\+|in\b)|(?:&|\+\+|#\s*define\s+)(\w++)")
_PARAMETERS = re.compile(rb"def \w+\(([^)]{0,2000})")
_GIVEN = re.compile(rb"""\s*["']?""" + _LIST + rb"""["']?[ \t]*(?:[;\r\n]|\Z)""")


class Found(NamedTuple):
    start: int
    end: int
    kind: Kind
    setting: str
    certain: bool = True


def _is_only_mentioned(source: Source, offset: int) -> bool:
    """As the key in `map_location={"cuda:1": "cuda:0"}`, or the text that `replace` looks for."""
    if source.language != "python":
        before = source.code[max(offset - 12, 0) : offset]
        return source.language == "cpp" and re.search(rb"[=!]=\s*\"\Z", before) is not None
    string = next((node for node in ancestors(source, offset) if node.type == "string"), None)
    if not string or not string.parent:
        return True
    key_index = {"pair": 0, "subscript": 1}.get(string.parent.type)
    is_key = key_index is not None and string == string.parent.named_children[key_index]
    is_search_text = source.code.endswith(
        (b".replace(", b".startswith(", b".endswith("), 0, string.start_byte
    )
    has_spaces = b" " in source.code[string.start_byte : string.end_byte]
    is_sentence = has_spaces and b"--" not in source.code[string.start_byte : offset]
    return is_key or is_search_text or is_sentence


def _after(
    source: Source, opening: re.Pattern[bytes], number: re.Pattern[bytes]
) -> Iterator[tuple[str, re.Match[bytes]]]:
    for match in number.finditer(source.code):
        if before := opening.search(source.code, max(match.start() - _LOOK_BEHIND, 0), match.start()):
            yield before[0].decode(), match


def _through_variables(source: Source) -> Iterator[Found]:
    """Constants that are assigned once to a variable that is later used to choose GPUs."""
    may_launch = b"nproc" in source.code and (source.language != "python" or b"cuda" in source.code)
    uses = {
        match[match.lastindex or 0]: (kind, match.start())
        for kind, use in _USES.items()
        if kind == "ids" or may_launch
        for match in limited(re.finditer(use, source.code))
    }
    if not uses:
        return
    for signature in _PARAMETERS.findall(source.code):
        for parameter in re.findall(rb"\w+", signature):
            uses.pop(parameter, None)
    changes: dict[bytes, list[int]] = {}
    for change in _CHANGE.finditer(source.code):
        changes.setdefault(change[1] or change[2], []).append(change.end())
    for name, (kind, used) in uses.items():
        ends = changes.get(name, [])
        given = _GIVEN.match(source.code, ends[0]) if len(ends) == 1 and not name.isdigit() else None
        is_loop = given and source.code.endswith(b" in", 0, ends[0])
        if given and not is_loop and "'gpus'" not in repr(guard_at(source, used, at_run_time=True)):
            yield Found(*given.span(1), kind, name.decode())


def expressions(source: Source) -> Iterator[Found]:
    if source.language in ("python", "cpp"):
        source.refuse_if_too_long()  # What is found here would have to be parsed.
    for word, (kind, form) in _FORMS.items():
        if word.encode() in source.code:
            yield from (Found(*match.span(1), kind, word) for match in re.finditer(form, source.code))
    yield from _through_variables(source)
    may_list = b"Strategy(" in source.code or b"device_ids" in source.code
    replicas = [match.span(1) for match in limited(_REPLICAS.finditer(source.code))] if may_list else []
    yield from (Found(*span, "ids", "the list of devices") for span in replicas)
    for name, match in _after(source, _DEVICE_NAME, _NUMBER_AFTER_COLON):
        is_listed = any(start <= match.start(1) < end for start, end in replicas)
        if not is_listed and not _is_only_mentioned(source, match.start()):
            yield Found(*match.span(1), "ids", name)
    if source.language in ("python", "cpp"):
        for call, match in _after(source, _CALL, _NUMBER_IN_CALL):
            if not call.startswith(".to") or source.mentions(b"torch"):
                yield Found(*match.span(1), "ids", call.partition("(")[0].strip("., "))
        if b"range(" in source.code:
            for match in _RANGE.finditer(source.code):
                yield Found(*match.span(2), "count", match[1].decode())
        for match in _PUTENV.finditer(source.code):
            yield Found(*match.span(1), "ids", "CUDA_VISIBLE_DEVICES")
    yield from _launchers(source)


def _launchers(source: Source) -> Iterator[Found]:
    if b"horovodrun" not in source.code and b"nprocs" not in source.code:
        return
    for match in _LAUNCHER.finditer(source.code):
        if b"cuda" in source.code or (match[0].startswith(b"horovodrun") and b" -H " not in source.code):
            yield Found(*match.span(1), "count", "nprocs" if b"nprocs" in match[0] else "-np")
