"""Architectures as bare values of a setting: `75;80-real`, `7.5 8.0+PTX`, `20 21(20)`, `sm_35`."""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from gpudoctor.core.archs import Code
from gpudoctor.facts.sites import ArchEntry, ArchSpelling
from gpudoctor.project.source import Source
from gpudoctor.project.statements import statement_at

# torch takes these names in place of numbers.
_GENERATIONS = {
    "Fermi": (20,), "Kepler+Tesla": (37,), "Kepler+Tegra": (32,), "Kepler": (35,), "Maxwell+Tegra": (53,),
    "Maxwell": (50, 52), "Pascal": (60, 61), "Volta+Tegra": (72,), "Volta": (70,), "Turing": (75,),
    "Ampere+Tegra": (87,), "Ampere": (80, 86), "Ada": (89,), "Hopper": (90,), "Blackwell": (100, 120),
}  # fmt: skip
GENERATION = "|".join(map(re.escape, _GENERATIONS)).encode()
_VALUE = (
    rb"(?:(?P<prefix>sm_|compute_)?(?P<number>(?:[2-9]|1[0-4])\.?\d)(?P<variant>[af]?)"
    rb"(?P<suffix>-real|-virtual|\+PTX|\(\d\.?\d\))?|(?P<generation>" + GENERATION + rb"))(?![\w.+-])"
)
_ONE_VALUE = re.compile(_VALUE)
_STANDARD = rb"CUDA_ARCHITECTURES|CUDAARCHS|TORCH_CUDA_ARCH_LIST|CUDA_COMPUTE_CAPABILITIES"
_CUSTOM = re.compile(r"(?i)(?:cuda|gpu|nvcc|sm)_?arch|compute_?cap|^(?:cuda_|gpu_)?sms?$")
_NOT_A_REQUEST = re.compile(
    r"(?i)min|max|support|deprecat|remov|drop|exclu|skip|disabl|legacy|old|latest|earliest|limit|thresh|valid"
)
_KEYWORD = re.compile(rb"(?i)arch|sms?\b|compute_?cap")
_WORD = re.compile(rb"\w+")
_EXPANDED = re.compile(rb"(?:sm_|compute_|,code=|-arch[= ])\$(?:\(subst [^$]{1,9}\$)?[({]?(\w+)")
_WHOLE_NAME = re.compile(rb"(?:-architecture[= ]|-(?:gpu-)?code[= ]|code[= ]arch=)\$[({]?(\w+)")
_FORMATTED = re.compile(rb"""sm_(?:\{(?=\w)|(?:%[ds]|\{\d?\})["']\s*(?:%\s*\(?|\.format\())([a-zA-Z_]\w*)""")
_PASSED_ON = re.compile(
    rb"""(?:(%s)(?:["']\]\s*=\s*|[= ]\s*"?\$[({]?))([a-zA-Z_]\w*)(?![\w.(:\[])""" % _STANDARD
)
_SELECTS = re.compile(rb"""_(?i:select_nvcc_arch_flags)\s*\(\s*\w+(?=\s+"?(?:\$\{(\w+)\})?)""")
_PYTHON_EXPANDS = re.compile(rb"""(?:sm|compute)_(?:\{|%|["']\s*\+)""")
_LOOP = re.compile(
    rb"(?i)\bfor(?:each)?[ \t]*\(?\s*(\w+)(?:\s*,|\s+in(?:\s+(?:lists|items))?\b|(?=\s))"
    rb"""(\s*[(\["']{0,2})(?:\$[({]?)?(\w*)"""
)
_CMAKE_OPENING = re.compile(rb"""\}?(?::STRING)?(?:=|\s+)(?:\$\{\w+\}[\s;]*|"\$\{\w+\}[\s;]*|["'])*""")
_OPENING = re.compile(
    rb"""(?::STRING)?["']?\]?[ \t]*(?::-|[:+?]*=|:|,|[ \t])(?:\s|\\\r?\n)*"""
    rb"""(?:\$[({]?\w+[)}]?[ ;]+|\\?["'(\[]\s*|- )*"""
)
_SEPARATOR = re.compile(rb"""(?:[ \t;,"']|\\\r?\n|\\;)+""")
_SEPARATOR_OVER_LINES = re.compile(rb"""(?:[\s;,"']|\\\r?\n|\\;|-[ ])+""")
_LINE_END = re.compile(rb"\n(?<!\\\n)(?<!\\\r\n)")
_MAX_VALUES = 64


def _codes(value: re.Match[bytes], spelling: ArchSpelling) -> tuple[Code, ...]:
    if value["generation"]:
        sms = _GENERATIONS[value["generation"].decode()]
        return (*(Code("cubin", sm) for sm in sms), Code("ptx", sms[-1]))
    name = (value["number"].replace(b".", b"") + value["variant"]).decode()
    only_ptx = spelling == "ptx-number" or value["suffix"] == b"-virtual" or value["prefix"] == b"compute_"
    with_ptx = (
        value["suffix"] == b"+PTX" or spelling == "flag" or (spelling == "cmake" and not value["suffix"])
    )
    kinds = ["compute"] if only_ptx else ["sm", "compute"] if with_ptx else ["sm"]
    return tuple(filter(None, (Code.parse(f"{kind}_{name}") for kind in kinds)))


def _values(source: Source, start: int, opening: bytes) -> list[re.Match[bytes]]:
    over_lines = source.language == "cmake" or any(each in opening for each in (b"[", b"(", b"- "))
    separator = _SEPARATOR_OVER_LINES if over_lines else _SEPARATOR
    values: list[re.Match[bytes]] = []
    while len(values) < _MAX_VALUES and (value := _ONE_VALUE.match(source.code, start)):
        values.append(value)
        if not (gap := separator.match(source.code, value.end())):
            break
        start = gap.end()
    return values


def _single_value_joiner(source: Source, name: str, opening: bytes, spelling: ArchSpelling) -> bytes | None:
    """The separator to use after a single value; None if the setting may take only one."""
    quote = opening[-1:] if opening.endswith((b'"', b"'")) else b""
    if b"[" in opening:
        return quote + b", " + quote
    if spelling not in ("cmake", "torch"):
        is_plural = re.search(r"(?i)s$|list|_bin|_ptx", name)
        return b" " if is_plural and (quote or source.language in ("make", "cmake")) else None
    if source.language == "cmake" and b"=" not in opening:
        return b";"
    return b";" if quote or source.language in ("python", "json", "toml") else None


def _unquoted_joiner(source: Source, opening: re.Match[bytes]) -> bytes | None:
    """A semicolon after a bare value, which a shell must be kept from reading."""
    if source.language == "yaml":
        return b";" if opening[0].strip() == b":" else None
    line = source.code[source.line_start(opening.start()) : opening.start()]
    is_bare = opening[0] == b"=" and not re.search(rb"""["'`]|\$\{""", line)
    return b"\\;" if source.language in ("shell", "docker") and is_bare else None


def _shared_joiner(source: Source, gaps: list[slice]) -> bytes | None:
    """The list's separator. None if their quotes differ, since removing a value is then unsafe."""
    quotes = {re.sub(rb"[^\"']", b"", source.code[gap]) for gap in gaps}
    has_comments = any(source.code[gap] != source.content[gap] for gap in gaps)
    return None if len(quotes) > 1 or (has_comments and any(quotes)) else source.code[gaps[0]]


def _entries(source: Source, name: str, after: int, spelling: ArchSpelling) -> list[ArchEntry]:
    opening = (_CMAKE_OPENING if source.language == "cmake" else _OPENING).match(source.code, after)
    if not opening or (source.language in ("make", "shell", "docker") and _LINE_END.search(opening[0])):
        return []
    values = _values(source, opening.end(), opening[0])
    # In any other list, such names are the choices on offer.
    if spelling != "torch" and any(value["generation"] for value in values):
        return []
    gaps = [slice(one.end(), other.start()) for one, other in pairwise(values)]
    joiner = (
        _shared_joiner(source, gaps) if gaps else _single_value_joiner(source, name, opening[0], spelling)
    )
    if not gaps and not joiner and spelling in ("cmake", "torch"):
        joiner = _unquoted_joiner(source, opening)
    # One value in parentheses is not a tuple, so two must stay.
    fixed = 2 if source.language == "python" and b"(" in opening[0] and len(gaps) > 0 else 0
    entries: list[ArchEntry] = []
    for value, gap in zip(values, [*gaps, None], strict=False):
        at = source.span(*value.span())
        touches = gap is not None and source.code[gap] == source.content[gap]
        removable = len(entries) >= fixed and (touches or gap is None or source.code[gap].isspace())
        codes = _codes(value, spelling)
        entries.append(ArchEntry(at, at, codes, spelling, joiner if removable else None, touches))
    return entries


def _is_plain_python(source: Source) -> bool:
    """Whether a script makes flags from its numbers, and does not filter them by the toolkit's version."""
    has_version = b"version" in source.lowered.replace(b"version=", b"")
    return _PYTHON_EXPANDS.search(source.code) is not None and not has_version


def _standard_spelling(name: str) -> ArchSpelling:
    return "torch" if "TORCH" in name else "number" if "CAPABILITIES" in name else "cmake"


def _expanded(source: Source) -> dict[str, ArchSpelling]:
    """The variables that the file puts after `sm_` or `-arch=`, itself or through a loop."""
    names: dict[str, ArchSpelling] = {}
    for match in _EXPANDED.finditer(source.code):
        before = source.code[max(match.start() - len(b"-arch="), 0) : match.start()]
        is_flag = b"-arch" in (before[:5], match[0][:5])
        if is_flag or match[0].startswith((b"sm_", b",code=")):
            names.setdefault(match[1].decode(), "flag" if is_flag else "number")
    for name in _WHOLE_NAME.findall(source.code):
        names.setdefault(name.decode(), "number")
    if source.language == "python" and _is_plain_python(source):
        names.update((name.decode(), "number") for name in _FORMATTED.findall(source.code))
    for standard, name in _PASSED_ON.findall(source.code):
        names[name.decode()] = _standard_spelling(standard.decode())
    names.update((name.decode(), "torch") for name in _SELECTS.findall(source.code) if name)
    if not names:
        return names
    for item, _, items in _LOOP.findall(source.code):
        if item.decode() in names and not items[:1].isdigit():
            names[items.decode()] = "number"
    return names


def _spelling(source: Source, name: str, expanded: dict[str, ArchSpelling]) -> ArchSpelling | None:
    if _NOT_A_REQUEST.search(name):
        return None
    if re.search(_STANDARD, name.encode()):
        return _standard_spelling(name)
    if name in expanded:
        return expanded[name]
    if source.language == "python":
        is_list = re.search(r"(?i)arch\w*(?:s|list)$|capabilities$|sms$", name)
        return "number" if is_list and _is_plain_python(source) else None
    if source.language in ("make", "cmake", "shell") and _CUSTOM.search(name):
        return "ptx-number" if "ptx" in name.lower() else "number"
    return None


@lru_cache(maxsize=1)
def _filtered(source: Source) -> set[bytes]:
    return set(re.findall(rb"(?:REMOVE_ITEM|FILTER)\s+(\w+)", source.code))


def _is_set(source: Source, name: str, start: int) -> bool:
    """False where the name is only read, or its list is filtered later."""
    if source.language != "cmake":
        before = source.code[max(start - len(b"ENV "), 0) : start]
        is_spaced = re.compile(rb"\w+[ \t]+[\d\"']").match(source.code, start)
        return before == b"ENV " or not (is_spaced or before.endswith((b"$", b"$(")))
    statement = statement_at(source, start)
    is_filtered = name.encode() in _filtered(source)
    before = source.code[max(statement.start, start - 200) : start]
    is_target = re.search(rb"(?i)(?:\bset\s*\(\s*(?:ENV\{)?|APPEND\s+|-D)$", before)
    return not is_filtered and bool(
        is_target or (name == "CUDA_ARCHITECTURES" and b"PROPERT" in statement.text)
    )


def value_lists(source: Source) -> Iterator[tuple[str, list[ArchEntry]]]:
    """Each setting's name, with its values."""
    expanded = _expanded(source)
    spellings = {
        word: spelling
        for word in set(_WORD.findall(source.code))
        if (_KEYWORD.search(word) or word.decode() in expanded)
        and (spelling := _spelling(source, word.decode(), expanded))
    }
    if spellings:
        for match in _WORD.finditer(source.code):
            if match[0] in spellings:
                skip = source.code.startswith(b"-D", match.start() - 1)
                name = match[0][skip:].decode()
                entries = _entries(source, name, match.end(), spellings[match[0]])
                if entries and _is_set(source, name, match.start() + skip):
                    yield name, entries
    if source.language == "cmake":
        for call in _SELECTS.finditer(source.code):
            if entries := _entries(source, "items", call.end(), "torch"):
                yield "", entries
    if expanded:
        for loop in _LOOP.finditer(source.code):
            is_literal = loop[1].decode() in expanded and loop[3][:1].isdigit()
            start = loop.start(2) if loop[2][:1].isspace() else loop.start(2) - 1
            if is_literal and (entries := _entries(source, "items", start, "number")):
                yield "", entries
