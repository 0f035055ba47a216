"""Validates the options of ONNX Runtime's CUDA provider against ort_options.toml."""

import re
from typing import Any, NamedTuple

from gpudoctor.core.errors import InputError
from gpudoctor.core.units import Version, format_version, parse_size, parse_version
from gpudoctor.core.wording import listed
from gpudoctor.data import table

_LARGEST = {"int": (1 << 31) - 1, **dict.fromkeys(("count", "size", "address"), (1 << 64) - 1)}
_WORDS_FOR = {"1": ("true", "yes", "on", "1.0"), "0": ("false", "no", "off", "0.0")}
_SURE_RATIO = 0.9


class Problem(NamedTuple):
    """What is wrong, and what was probably meant. `sure` is true if `meant` is the only candidate."""

    text: str
    meant: str | None = None
    sure: bool = False
    not_a_number: bool = False


def spec_of(name: str) -> dict[str, Any] | None:
    spec: dict[str, Any] | None = table("ort_options")["options"].get(name)
    return spec


def is_true(text: str | None) -> bool:
    return text in table("ort_options")["true"]


def whole_number(text: str | None) -> int | None:
    match = re.fullmatch(r"-?[0-9]{1,40}|(0[xX][0-9a-fA-F]{1,40})", text or "")
    return int(match[0], 16 if match[1] else 10) if match else None


def _nearest(word: str, known: list[str], cutoff: float) -> tuple[str | None, bool]:
    from difflib import SequenceMatcher

    def bare(text: str) -> str:
        return re.sub(r"[^a-z0-9]", "", text.lower())

    def similarity(name: str) -> float:
        is_part = len(bare(word)) > 3 and bare(word) in bare(name)
        return max(SequenceMatcher(None, bare(word)[:100], bare(name)).ratio(), cutoff if is_part else 0)

    best = max(known, key=similarity)
    return (best, similarity(best) >= _SURE_RATIO) if similarity(best) >= cutoff else (None, False)


def name_problem(name: str, version: Version = ()) -> Problem | None:
    """For a name that no version knows, or that `version` (the newest, if empty) no longer does."""
    known, spec = table("ort_options"), spec_of(name)
    if spec and "until" in spec and (not version or version >= parse_version(spec["until"])):
        renamed = spec["renamed"]
        return Problem(f"{name} was renamed {renamed} in onnxruntime {spec['until']}", renamed, True)
    if spec:
        return None
    if name in known["misplaced"]:
        return Problem(f"{name} is not a CUDA provider option but {known['misplaced'][name]}")
    if name.startswith("trt_"):
        return Problem(f"{name} is an option of the TensorRT provider, not of the CUDA provider")
    current = [each for each, spec in known["options"].items() if "until" not in spec]
    meant, sure = _nearest(name, current, 0.72)
    hint = f"; did you mean {meant}?" if meant else ""
    return Problem(f"the CUDA provider has no option {name}{hint}", meant, sure)


def age_problem(name: str, version: Version) -> Problem | None:
    since = parse_version((spec_of(name) or {}).get("since", ""))
    if version and version[:2] < since:
        return Problem(f"{name} needs onnxruntime {format_version(since)}, not {format_version(version)}")
    return None


def value_problem(name: str, text: str) -> Problem | None:
    """`text` is the value after Python's `str()`."""
    known, spec = table("ort_options"), spec_of(name)
    if spec is None:
        return None
    if spec["kind"] == "bool":
        if text in known["true"] or text in known["false"]:
            return None
        meant = next((digit for digit, words in _WORDS_FOR.items() if text.lower() in words), None)
        return Problem(f"{name} is {text!r}, but must be 0, 1, true or false", meant, True)
    if spec["kind"] == "enum":
        values = spec["values"]
        if text in values:
            return None
        position = whole_number(text)
        if position is not None and 0 <= position < len(values):
            meant, sure = values[position], False
        else:
            meant, sure = _nearest(text, values, 0.6)
        return Problem(f"{name} is {text!r}, but must be one of {listed(values)}", meant, sure)
    return _number_problem(name, text, spec)


def _number_problem(name: str, text: str, spec: dict[str, Any]) -> Problem | None:
    amount = whole_number(text)
    if amount is None or (spec["kind"] == "int" and "x" in text.lower()):
        unit = "number of bytes" if spec["kind"] == "size" else "number"
        meant = _as_digits(text, spec["kind"] == "size")
        return Problem(f"{name} is {text!r}, but must be a whole {unit}", meant, True, not_a_number=True)
    least = spec.get("min", -_LARGEST["int"] if spec["kind"] == "int" else 0)
    most, step = spec.get("max", _LARGEST[spec["kind"]]), spec.get("step", 1)
    if amount < least or amount > most:
        bound = f"at least {least}" if amount < least else f"at most {most}"
        return Problem(f"{name} is {amount}, but must be {bound}")
    return Problem(f"{name} is {amount}, but must be a multiple of {step}") if amount % step else None


def _as_digits(text: str, is_size: bool) -> str | None:
    """`2e9` and `2GB` as the digits that were meant."""
    try:
        return str(int(float(text))) if 0 <= float(text) < _LARGEST["size"] else None
    except ValueError:
        try:
            return str(parse_size(text)) if is_size else None
        except InputError:
            return None


def problem(name: str, value: object, version: Version = ()) -> str | None:
    """Why that version of onnxruntime would refuse the option, if it would."""
    found = name_problem(name, version) or age_problem(name, version) or value_problem(name, str(value))
    return found.text if found else None
