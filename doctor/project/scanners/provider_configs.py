"""The options of ONNX Runtime's CUDA provider in JSON and YAML files."""

import re
from collections.abc import Iterator

from gpudoctor.data.ort_options import name_problem
from gpudoctor.facts.flow import ConfiguredOptions
from gpudoctor.project.flow.configs import Reader
from gpudoctor.project.flow.provider_options import (
    CUDA,
    Paired,
    paired,
    paired_in_parallel,
    paired_within,
    resembles_options,
    site_of,
)
from gpudoctor.project.flow.values import Constant, Mapping, Place, Sequence, Value, is_constant, items_of
from gpudoctor.project.scanners import scanner
from gpudoctor.project.source import Source

# No other provider or library has options of these names.
_CUDA_ONLY_NAMES = ("cudnn_conv_algo_search", "cudnn_conv_use_max_workspace", "cudnn_conv1d_pad_to_nc1d")
_SHARED_NAMES = ("gpu_mem_limit", "arena_extend_strategy", "enable_cuda_graph", "use_tf32", "prefer_nhwc")
_OPTIONS_KEY = re.compile(r"(?:(?:cuda|provider|ep|execution)[-_]?)*(?:options|opts)", re.IGNORECASE)
_CUDA_OPTIONS_KEY = re.compile(r"cuda_(?:provider|ep)_(?:options|opts)", re.IGNORECASE)
_ANY_OPTIONS_KEY = re.compile(rf"{_CUDA_OPTIONS_KEY.pattern}|provider_options", re.IGNORECASE)
_PROVIDER_KEY = re.compile(r"(?:execution|onnx|ort)?[-_]?(?:providers?|name|ep|type)", re.IGNORECASE)


@scanner(
    "json",
    "yaml",
    triggers=[CUDA.encode(), b"cudnn_conv", b"gpu_mem_limit", b"arena_extend", b"provider_options"],
)
def provider_configs(source: Source) -> Iterator[ConfiguredOptions]:
    for document in Reader(source).documents():
        models: dict[Value, str] = {}
        values = list(_walk(document, "", models))
        found: dict[Mapping, tuple[Place, bool]] = {}
        for value in values:
            found.update((pairs, (name.place, False)) for name, pairs in _beside_name(value))
        for pairs in (each for value in values for each in _under_options_key(value, source)):
            found.setdefault(pairs, (pairs.entries[0].place, False))
        for value in values:
            if isinstance(value, Mapping) and value not in found and _has_cuda_options(value, source):
                found[value] = (value.entries[0].place, True)
        for pairs, (place, mixed) in found.items():
            yield ConfiguredOptions(place.span, site_of(place, pairs, mixed=mixed), models.get(pairs, ""))


def _walk(value: Value, model: str, models: dict[Value, str]) -> Iterator[Value]:
    """Every list and mapping, once. `models` is given the model that is named nearest around each."""
    if isinstance(value, Mapping | Sequence) and value not in models:
        inner = [entry.value for entry in value.entries] if isinstance(value, Mapping) else value.items
        nested = [entry.value for each in inner if isinstance(each, Mapping) for entry in each.entries]
        texts = {str(each.value) for each in (*inner, *nested) if isinstance(each, Constant)}
        named = {text for text in texts if text.endswith(".onnx")}
        models[value] = model = named.pop() if len(named) == 1 else "" if named else model
        yield value
        for each in inner:
            yield from _walk(each, model, models)


def _under(pairs: Mapping, pattern: re.Pattern[str]) -> list[Value]:
    return [
        e.value for e in pairs.entries if isinstance(e.key, Constant) and pattern.fullmatch(str(e.key.value))
    ]


def _beside_name(value: Value) -> Iterator[Paired]:
    """Options that are tied to the provider's name, however the file lays the two out."""
    if not isinstance(value, Mapping):
        yield from (pair for pair in paired_within(value) if not _nests(pair[1]))
        return
    for entry in value.entries:
        for name, pairs in paired(entry.key, entry.value):
            options = next((each for each in _under(pairs, _OPTIONS_KEY) if isinstance(each, Mapping)), pairs)
            if resembles_options(options):
                yield name, options
    is_explicit = bool(value.find("provider_options"))
    for providers in _under(value, _PROVIDER_KEY):
        for settings in _under(value, _OPTIONS_KEY):
            names = next(iter(items_of(providers)), providers) if isinstance(settings, Mapping) else providers
            for name, options in paired_in_parallel(names, settings):
                if not _nests(options) and (is_explicit or resembles_options(options)):
                    yield name, options


def _under_options_key(value: Value, source: Source) -> Iterator[Mapping]:
    """`cuda_provider_options`, and `provider_options` in a file that names no provider."""
    if not isinstance(value, Mapping):
        return
    key = _CUDA_OPTIONS_KEY if _names_a_provider(source) else _ANY_OPTIONS_KEY
    for pairs in _under(value, key):
        if isinstance(pairs, Mapping) and not _nests(pairs) and resembles_options(pairs):
            has_known_name = any(map(pairs.find, (*_CUDA_ONLY_NAMES, *_SHARED_NAMES)))
            if has_known_name or b"cuda" in source.lowered:
                yield pairs


def _names_a_provider(source: Source) -> bool:
    words = (b"executionprovider", b"tensorrt", b"openvino", b"rocm", b"cann")
    return any(word in source.lowered for word in words)


def _nests(pairs: Mapping) -> bool:
    """Whether a mapping is about providers, and not the options of one."""
    has_mappings = any(isinstance(each.value, Mapping) for each in pairs.entries)
    return has_mappings or bool(_under(pairs, _PROVIDER_KEY))


def _has_cuda_options(pairs: Mapping, source: Source) -> bool:
    is_cuda = any(is_constant(entry.value, CUDA) for entry in pairs.entries)
    names_another = any(word in source.content for word in (b"ROCM", b"CANN", b"MIGraphX"))
    shared = sum(bool(pairs.find(name)) for name in _SHARED_NAMES)
    is_likely = is_cuda or CUDA.encode() in source.content or bool(pairs.find("arena_extend_strategy"))
    is_likely = is_likely or bool(pairs.find("gpu_mem_limit") and shared > 1)
    return _has_cuda_only_name(pairs) or (shared > 0 and is_likely and (is_cuda or not names_another))


def _has_cuda_only_name(pairs: Mapping) -> bool:
    """One of the names that only this provider has, or a plain misspelling of one."""
    for name in (str(entry.key.value) for entry in pairs.entries if isinstance(entry.key, Constant)):
        problem = name_problem(name) if name.startswith("cudnn_conv") else None
        if (problem.meant if problem and problem.sure else name) in _CUDA_ONLY_NAMES:
            return True
    return False
