"""Parses a condition, in any supported language, into a `Guard`."""

import re
from collections.abc import Mapping

from gpudoctor.facts.guards import AllOf, Compare, Guard, Not, Numbers, Opaque, Subject, Switch, Truth

MAX_LENGTH = 1000
MAX_NESTING = 20

Aliases = Mapping[str, str]
"""Maps a variable to a keyword for what it was computed from, such as `device_count`."""

_OR = re.compile(r"[()]|\|\||\s(?:or|OR|-o)\s")
_AND = re.compile(r"[()]|&&|\s(?:and|AND|-a)\s")
_NOT = re.compile(r"(?:not\b|NOT\b|!(?!=))\s*")
_BRACKETS = re.compile(r"[()]")
_NOISE = re.compile(r"""["'`${}\[\]]|^(?:test|defined|DEFINED)\b|\(\)""")
_SPELLINGS = {
    "<": "-lt LESS", "<=": "-le LESS_EQUAL", ">": "-gt GREATER", ">=": "-ge GREATER_EQUAL",
    "==": "= -eq EQUAL STREQUAL", "!=": "-ne",
}  # fmt: skip
_RELATIONS = {word: sign for sign, words in _SPELLINGS.items() for word in (sign, *words.split())}
_RELATION = re.compile(
    r"\s(?:VERSION_)?(-(?:lt|le|gt|ge|eq|ne)|(?:LESS|GREATER)(?:_EQUAL)?|(?:STR)?EQUAL)\s|((?<!-)[<>]=?|[=!]?=)"
)
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
_NUMBER = re.compile(r"\s*(?:[\w.]*\()*(\d{1,6}(?:(?:\.|, ?)\d{1,4}){0,2})L?[)\s]*")
_CUDNN_AT_LEAST = re.compile(r"CUDNN_VERSION_MIN\s*\(\s*(\d{1,2})\s*,\s*(\d{1,2})")
_SUBJECTS: dict[Subject, re.Pattern[str]] = {
    "arch": re.compile(r"__CUDA_ARCH__"),
    "cudnn": re.compile(r"(?i)cudnn_?(?:version|major)"),
    "cuda": re.compile(r"(?i)(?:cuda|nvcc|bare_metal)\w{0,40}?_(?:ver|major)|version\.cuda"),
    "gpus": re.compile(
        r"(?i)device_?count|(?:gpus?|dev)_?(?:count|num)|\b(?:num|n|nb)_?(?:gpu|dev)|nvidia-smi|\bgpus\b"
    ),
}
_VERSION = re.compile(
    r"(?i)version|major|minor|_ver\b|nvcc_|cuda_?(?:[gl][et]|\d)|__CUDA_ARCH__|check_?\w*flag"
)
_MANY_GPUS = re.compile(r"(?i)multi_?(?:gpu|device)|devices\b|world_size|rank\)?\s*==\s*[1-9]")
_EXISTS = re.compile(
    r"wildcard|EXISTS|IS_DIRECTORY|exists|is_?dir|is_?file|(?:^|\s)-[defx]\s|\bwhich\b|command -v"
)
_OTHER_PLATFORM = re.compile(
    r"(?i)(?<![a-z])(?:hip|hipcc|rocm|win32|win64|windows|msvc|msc_ver|apple|darwin|qnx)"
)
_PICKS_ARCH = re.compile(r"(?i)arch|tegra|jetson|capabilit|compute|(?<![a-z])(?:sm|cc)(?![a-z])|\b\d\.?\d\b")
_GPU_ON = re.compile(r"(?i)_*(?:(?:use|with|have|enable|google)_)?(?:gpu|cuda|cudacc|nvcc)(?:_found)?_*")
_TRUE, _FALSE = ("1", "on", "true", "yes"), ("0", "off", "false", "no", "")


def _split(text: str, separator: re.Pattern[str]) -> list[str]:
    """Splits at the separators that are outside brackets."""
    parts, start, depth = [], 0, 0
    for match in separator.finditer(text):
        depth += (match[0] == "(") - (match[0] == ")")
        if depth == 0 and match[0] not in "()":
            parts.append(text[start : match.start()])
            start = match.end()
    return [*parts, text[start:]]


def _is_bracketed(text: str) -> bool:
    depth = 0
    for match in _BRACKETS.finditer(text if text.startswith("(") else ""):
        depth += 1 if match[0] == "(" else -1
        if depth == 0:
            return match.end() == len(text)
    return False


def _value(subject: Subject, name: str, digits: str) -> Numbers | None:
    numbers = tuple(map(int, re.findall(r"\d+", digits)))
    first = numbers[0]
    if subject in ("gpus", "arch") or len(numbers) > 1:
        return numbers[:2]
    if first < 100:
        return numbers if re.search("(?i)major|split", name) else (first, 0)
    if subject == "cudnn":
        per_major = 10000 if first >= 90000 else 1000
        return first // per_major, first % per_major // 100
    return (first // 1000, first % 1000 // 10) if first >= 1000 else None


def _comparison(left: str, relation: str, right: str) -> Guard | None:
    if _NUMBER.fullmatch(left):
        left, relation, right = right, _MIRRORED.get(relation, relation), left
    number = _NUMBER.fullmatch(right)
    if not number or re.search(r"(?i)minor|patch|[*+/%]|\S\s+\S", left):
        return None
    for subject, pattern in _SUBJECTS.items():
        if pattern.search(left) and (value := _value(subject, left, number[1])):
            return Compare(subject, relation, value)
    return None


def _switch(name: str) -> Guard:
    name = name.strip("() ")
    if name.lower() in (*_TRUE, *_FALSE):
        return Truth.YES if name.lower() in _TRUE else Truth.NO
    if _GPU_ON.fullmatch(name):  # Whoever runs gpudoctor wants the GPU build.
        return Truth.ON
    return Switch(name) if re.fullmatch(r"[A-Z][A-Z0-9_]*", name) else Truth.MAYBE


def concern_of(text: str) -> Guard | None:
    if _SUBJECTS["gpus"].search(text) or _MANY_GPUS.search(text):
        return Opaque("gpus")
    if _EXISTS.search(text):
        return Opaque("exists")
    return Opaque("version") if _VERSION.search(text) else None


def _equality(left: str, right: str) -> Guard:
    right = right.strip().lower()
    if _OTHER_PLATFORM.search(f"{left} {right}"):
        return Truth.NO
    if right in _TRUE and not re.search(r"(?i)tegra|jetson", left):
        return _switch(left)
    if right in _FALSE:
        return Not(_switch(left))
    # Assume that a branch for one specific architecture is not taken, and that the `else` is.
    return Truth.NO if _PICKS_ARCH.search(f"{left} {right}") else Truth.MAYBE


def _test(text: str, aliases: Aliases) -> Guard:
    is_definition = text.startswith(("defined", "DEFINED"))
    text = re.sub(r"\w+", lambda word: aliases.get(word[0], word[0]), _NOISE.sub("", text)).strip()
    if match := _CUDNN_AT_LEAST.match(text):
        return Compare("cudnn", ">=", (int(match[1]), int(match[2])))
    if is_definition and re.fullmatch(r"\(?\s*(?:CUDA|CUDART|CUDNN|__CUDACC)_(?:VER|MAJOR)\w*\s*\)?", text):
        return Truth.YES
    if text.strip("() ") == "__CUDA_ARCH__":
        return Compare("arch", ">", (0,))
    if match := _RELATION.search(text):
        left, relation, right = text[: match.start()], _RELATIONS[match[1] or match[2]], text[match.end() :]
        if (guard := _comparison(left, relation, right.lstrip("=")) or concern_of(text)) is not None:
            return guard
        if relation in ("==", "!="):
            return _equality(left, right) if relation == "==" else Not(_equality(left, right))
        return Opaque("version") if _PICKS_ARCH.search(left) else Truth.MAYBE
    if _OTHER_PLATFORM.search(text) or re.search(r"(?i)tegra|jetson", text):
        return Truth.NO
    if re.search(r"\s(?:in|IN_LIST|MATCHES)\s|supports?_?", text) and _PICKS_ARCH.search(text):
        return Truth.MAYBE if re.search(r"\bin os\.environ", text) else Opaque("version")
    return concern_of(text) or _switch(text)


def parse(text: str, aliases: Aliases, depth: int = 0) -> Guard:
    text = " ".join(text.replace("\\", " ").split())
    if len(text) > MAX_LENGTH or depth > MAX_NESTING:
        return concern_of(text[:MAX_LENGTH]) or Truth.MAYBE
    if len(parts := _split(text, _OR)) > 1:
        return Not(AllOf(tuple(Not(parse(part, aliases, depth + 1)) for part in parts)))
    if len(parts := _split(text, _AND)) > 1:
        return AllOf(tuple(parse(part, aliases, depth + 1) for part in parts))
    text = text.lstrip("[ ")
    if match := _NOT.match(text):
        return Not(parse(text[match.end() :], aliases, depth + 1))
    if _is_bracketed(text):
        return parse(text[1:-1], aliases, depth + 1)
    return _test(text, aliases)


_ASSIGNMENT = re.compile(
    rb"(?m)^[ \t\r]*(?:(?:export|const|int|auto|bool) +)*(\w{1,60})[ \t]*[:?]?=(?!=)(.{0,300})"
)
_COUNT = re.compile(
    rb"""\s*(?:[\w.:]*device_count\(\)|"?(?:\$\(|`)(?:shell )?nvidia-smi[^\n]*wc -l *[`)]"?)[\s;]*"""
)
_FROM_VERSION = re.compile(rb"(?i)(?:cuda|nvcc)\S{0,20}(?: --|_|\.)(?:ver|major)|version\.cuda|capability")
_COUNTED_INTO = re.compile(rb"(?:cudaGetDeviceCount|cuDeviceGetCount)\s*\(\s*&\s*(\w+)")


def aliases_in(code: bytes) -> Aliases:
    """The variables that hold the number of GPUs, or something computed from it or from a version."""
    aliases = {name.decode(): "device_count" for name in _COUNTED_INTO.findall(code)}
    for name, value in _ASSIGNMENT.findall(code):
        if _COUNT.fullmatch(value):
            aliases[name.decode()] = "device_count"
        elif re.search(rb"device_count\(|nvidia-smi|physical_devices", value):
            aliases[name.decode()] = "multi_gpu"
        elif _FROM_VERSION.search(value) and not _SUBJECTS["cuda"].search(name.decode()):
            aliases[name.decode()] = "some_version"
    return aliases
