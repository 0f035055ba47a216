"""Reads PYTORCH_CUDA_ALLOC_CONF as torch does."""

import re
from collections.abc import Callable, Iterator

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
}


def options(text: str) -> list[str]:
    """The options, split at the commas outside brackets. torch drops all spaces."""
    return re.findall(r"(?:\[[^\]]*\]|[^,])+", re.sub(r"\s", "", text))


def problems(text: str, unknown: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    """Each option that torch refuses, and why. `unknown` are the keys that its binaries do not hold."""
    for option in options(text):
        key, colon, value = option.partition(":")
        if not colon:
            yield option, "options are written name:value"
        elif key in VALUES:
            accepts, wanted = VALUES[key]
            if not accepts(value) or ":" in value:
                yield option, f"it takes {wanted}"
        elif key in unknown:
            yield option, "there is no such option"
