"""Reads PYTORCH_CUDA_ALLOC_CONF as torch does."""

import re
from collections.abc import Callable, Iterator

from gpudoctor.core.units import Version, format_version

VARIABLES = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
"""The first that is set is the one read."""
_SMALLEST_SPLIT_MIB = 20


def _integer_from(minimum: int) -> Callable[[str], bool]:
    def accepts(value: str) -> bool:
        number = re.match(r"\+?\d{1,18}", value)
        return number is not None and int(number[0]) >= minimum

    return accepts


def _fraction(value: str) -> bool:
    number = re.match(r"\+?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", value)
    return number is not None and 0 < float(number[0]) < 1


def _boolean(value: str) -> bool:
    return value in ("True", "False")


def _powers_of_two(value: str) -> bool:
    """One number of divisions, or a list such as [256:1,>:4] that has one for each size."""
    numbers = re.findall(r"(?:^|:)\+?(\d{1,18})", value)
    return bool(numbers) and all(int(each).bit_count() <= 1 for each in numbers)


_SWITCH = (_boolean, "True or False")
_SPLIT = (_integer_from(_SMALLEST_SPLIT_MIB), f"a number of at least {_SMALLEST_SPLIT_MIB}")
VALUES: dict[str, tuple[Callable[[str], bool], str]] = {
    "backend": (lambda value: value in ("native", "cudaMallocAsync"), "native or cudaMallocAsync"),
    "expandable_segments": _SWITCH,
    "garbage_collection_threshold": (_fraction, "a number between 0 and 1"),
    "graph_capture_record_stream_reuse": _SWITCH,
    "max_non_split_rounding_mb": _SPLIT,
    "max_split_size_mb": _SPLIT,
    "pinned_num_register_threads": (_integer_from(1), "a positive number"),
    "pinned_use_background_threads": _SWITCH,
    "pinned_use_cuda_host_register": _SWITCH,
    "release_lock_on_cudamalloc": _SWITCH,
    "roundup_power2_divisions": (_powers_of_two, "powers of two"),
}
_SINCE = {"expandable_segments": (2, 1)}


def options(text: str) -> list[str]:
    """The options, split at the commas outside brackets. torch drops all spaces."""
    return re.findall(r"(?:\[[^\]]*\]|[^,])+", re.sub(r"\s", "", text))


def _misspelt(key: str) -> str:
    """The option that a key nearly is. torch's binaries hold such words for other uses."""
    return next((each for each in VALUES if key in (each[:-1], f"{each}s", each.removesuffix("_mb"))), "")


def problems(text: str, unknown: tuple[str, ...], torch: Version = ()) -> Iterator[tuple[str, str]]:
    """Each option that this torch refuses, and why. `unknown` are the keys that its binaries do not hold."""
    values = dict(VALUES)
    # No block may be split below the size of a large segment.
    if segment := re.search(r"large_segment_size_mb:(\d{1,9})", "".join(text.split())):
        split = _integer_from(int(segment[1])), f"a number of at least {segment[1]}"
        values |= {key: split for key, each in VALUES.items() if each is _SPLIT}
    for option in options(text):
        key, colon, value = option.partition(":")
        if not colon:
            yield option, "options are written name:value"
        elif torch and key in unknown and torch < _SINCE.get(key, ()):
            yield option, f"it came with torch {format_version(_SINCE[key])}"
        elif key in values:
            accepts, wanted = values[key]
            if not accepts(value) or (":" in value and not value.startswith("[")):
                yield option, f"it takes {wanted}"
        elif meant := _misspelt(key):
            yield option, f"the option is called {meant}"
        elif key in unknown:
            yield option, "there is no such option"
