"""Uses of names and headers that CUDA, cuDNN or torch has removed, and of the libraries in CCCL."""

import re
from collections.abc import Iterator

from gpudoctor.data.removed_apis import removed_apis
from gpudoctor.facts.project import Site
from gpudoctor.facts.sites import ApiShim, ApiUse, Include
from gpudoctor.project.comments import blank
from gpudoctor.project.guards import guard_at
from gpudoctor.project.scanners import scanner
from gpudoctor.project.source import Source


def _names(*kinds: str, prefix: str = "") -> bytes:
    """A pattern for the names that begin with `prefix`, which leads it so that it is found fast."""
    names = [name for name, row in removed_apis().items() if row.kind in kinds and name.startswith(prefix)]
    return f"{prefix}(?:{'|'.join(re.escape(name.removeprefix(prefix)) for name in names)})(?!\\w)".encode()


_NAMES = [
    re.compile(_names("name", "call", "enum", prefix=prefix)) for prefix in ("cu", "CUDNN_", "__", "thrust::")
]
_REFERENCE = re.compile(
    rb"(texture|surface)\s*<\s*(?:unsigned |signed )?\w+\s*(?:,\s*(?:[123]|cuda\w+)\s*){0,2}>\s*\w+\s*;"
)
_MEMBER = re.compile(rb"\b(\w++)(?:\[[^\]\n]{0,40}\]|\(\))?\s*(?:\.|->)\s*(" + _names("member") + b")")
_PROPERTIES = re.compile(
    rb"cudaDeviceProp\b(?:\s*const)?[\s&*>]*(\w+(?:\s*,\s*\w+(?=\s*[,;]))*)|\b(\w++)\s*=[\w\s:*]{0,60}DeviceProperties\s*\("
)
_INCLUDE = re.compile(
    rb'include[ \t]*[<"](?:(?P<cccl>thrust/|cub/|cuda/std/)|(?P<cudnn>cudnn\.h)|(?P<gone>'
    + _names("header")
    + b"))"
)
_STRING = re.compile(rb'"(?:[^"\\\n]++|\\.)*+"|\'(?:[^\'\\\n]|\\.)\'')
_DEFINES = re.compile(
    rb"(?:#\s*(?:define|undef|ifn?def)|\b(?:cudaError_t|cudnnStatus_t|void|int|float|T|struct)"
    rb"|CUDARTAPI|CUDNNWINAPI)\s+\Z|\btcu\w+\s+\*\Z"
)
_DEFINES_ENUM = re.compile(rb"\benum\b[^;{}()]*(?:\{(?:[^{};]*,)?|\{[^{};]*\}|\s)\s*\Z|\btypedef[\w\s]+\Z")
_MAX_CALL = 1000
_LOOK_BEHIND = 100


def _arguments(code: bytes, offset: int) -> int | None:
    """How many arguments the call whose bracket opens at `offset` has; None if there is no call."""
    call = code[offset : offset + _MAX_CALL].lstrip()
    if not call.startswith(b"("):
        return None
    depth, count = 0, 1
    for mark in re.findall(rb"[(){},]", call):
        depth += (mark in b"({") - (mark in b")}")
        count += mark == b"," and depth == 1
        if depth == 0:
            return count
    return None


def _use(source: Source, start: int, end: int) -> ApiUse:
    at = source.span(start, end)
    return ApiUse(at, guard_at(source, start), at.text)


def _without_strings(source: Source) -> bytes:
    return _STRING.sub(lambda string: blank(string[0]), source.code)


@scanner("cpp", triggers=_NAMES)
def names(source: Source) -> Iterator[Site]:
    code = _without_strings(source)
    end_of_call = 0
    matches = [match for pattern in _NAMES for match in pattern.finditer(code)]
    for match in sorted(matches, key=re.Match.start):
        start, end = match.span()
        before, row = code[max(start - _LOOK_BEHIND, 0) : start], removed_apis()[match[0].decode()]
        if re.search(rb"(?:\w|\.|->|\w::|##\s*)\Z", before):
            continue
        is_enum = row.kind == "enum"
        defines_enum = is_enum and _DEFINES_ENUM.search(code, max(start - _MAX_CALL, 0), start)
        if defines_enum or _DEFINES.search(before):
            yield ApiShim(source.span(start, end), match[0].decode())
        elif is_enum:
            if start >= end_of_call:  # As an argument of a removed function, it goes when that does.
                yield _use(source, start, end)
        elif row.kind != "call" or ((count := _arguments(code, end)) and row.arguments in (None, count)):
            end_of_call = code.find(b";", end, end + _MAX_CALL)
            yield _use(source, start, end)


@scanner("cpp", triggers=[b"DeviceProp"])
def device_properties(source: Source) -> Iterator[ApiUse]:
    if not re.search(_names("member"), source.content):
        return
    code = _without_strings(source)
    holders = {name for found in _PROPERTIES.findall(code) for name in re.findall(rb"\w+", b" ".join(found))}
    for match in _MEMBER.finditer(code):
        if match[1] in holders or match[1].endswith(b"DeviceProperties"):
            yield _use(source, *match.span(2))


@scanner("cpp", triggers=[re.compile(rb"texture ?<"), re.compile(rb"surface ?<")])
def references(source: Source) -> Iterator[ApiUse]:
    is_cuda_file = source.name.endswith((".cu", ".cuh"))
    if is_cuda_file or source.mentions(rb"__global__|cudaReadMode|cudaTextureType"):
        for match in _REFERENCE.finditer(source.code):
            if not re.match(rb"[\w:]", source.code[match.start() - 1 : match.start()]):
                yield _use(source, *match.span(1))


@scanner("cpp", triggers=[_INCLUDE])
def includes(source: Source) -> Iterator[Site]:
    for match in _INCLUDE.finditer(source.code):
        if match["gone"]:
            yield _use(source, *match.span("gone"))
        else:
            at = source.span(match.start(), source.code.find(b"\n", match.end()) % (len(source.code) + 1))
            yield Include(at, guard_at(source, match.start()), "cccl" if match["cccl"] else "cudnn")
