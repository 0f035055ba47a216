"""Finds the CUDA provider's options among values, from Python or from a config, and makes them a site."""

import posixpath
import re
from collections.abc import Iterator
from pathlib import Path

from gpudoctor.core.errors import InputError
from gpudoctor.data.ort_options import name_problem
from gpudoctor.facts.flow import ModelFile, Option, ProviderOptions
from gpudoctor.project.flow.values import (
    Constant,
    Entry,
    Mapping,
    Place,
    Sequence,
    Value,
    is_constant,
    of_type,
    options,
)

CUDA = "CUDAExecutionProvider"
_CPU = "CPUExecutionProvider"
_VERSION_TEST = re.compile(rb"ver(?:sion)?\b|version|hasattr|support", re.IGNORECASE)

Paired = tuple[Constant, Mapping]
"""The provider's name, and the options that go with it."""


def _names(value: Value | None) -> list[Constant]:
    return [each for each in of_type(Constant, value) if each.value == CUDA]


def paired(name: Value | None, settings: Value | None) -> list[Paired]:
    """Pairs CUDA with its options. If the name may be another provider, keeps only CUDA's branch."""
    others = [each.place for each in of_type(Constant, name) if each.value not in (CUDA, _CPU)]

    def for_cuda(pairs: Mapping) -> Mapping:
        kept = [entry for entry in pairs.entries if all(map(entry.place.excludes, others))]
        return Mapping(kept, exact=False) if others else pairs

    return [(cuda, for_cuda(pairs)) for cuda in _names(name) for pairs in of_type(Mapping, settings)]


def resembles_options(pairs: Mapping) -> bool:
    """Whether a mapping under a provider's name holds options, and not other data such as timings."""
    problems = (name_problem(str(e.key.value)) for e in pairs.entries if isinstance(e.key, Constant))
    return any(problem is None or problem.meant for problem in problems)


def paired_within(value: Value) -> list[Paired]:
    """For `(name, options)` and `{name: options}`."""
    if isinstance(value, Sequence) and len(value.items) == 2:
        return paired(*value.items)
    entries = value.entries if isinstance(value, Mapping) else []
    return [pair for each in entries for pair in paired(each.key, each.value) if resembles_options(pair[1])]


def paired_in_parallel(providers: Value | None, settings: Value | None) -> Iterator[Paired]:
    """For `providers=[...], provider_options=[...]`, and for one of each without the lists."""
    yield from paired(providers, settings)
    for names in of_type(Sequence, providers):
        for listed in of_type(Sequence, settings):
            if (names.exact and listed.exact) or len(names.items) == len(listed.items):
                for name, pairs in zip(names.items, listed.items, strict=False):
                    yield from paired(name, pairs)


def _options(entry: Entry) -> Iterator[Option]:
    if not isinstance(entry.key, Constant) or not isinstance(entry.key.value, str):
        return
    tested = any(_VERSION_TEST.search(test) for test, _ in entry.place.conditions)
    values = options(entry.value)
    # A value that is only sometimes None is taken to be tested before it is used.
    for value in [each for each in values if not is_constant(each, None)] or values:
        text, place = (str(value.value), value.place) if isinstance(value, Constant) else (None, entry.place)
        whole = entry.place
        is_inside = place.source is whole.source and whole.node.start < place.node.start < whole.node.end
        editable = text is not None and is_inside
        yield Option(entry.key.value, text, entry.key.place.span, place.span, editable, tested)


def site_of(
    at: Place, pairs: Mapping, model: ModelFile | None = None, mixed: bool = False
) -> ProviderOptions:
    found = [option for entry in pairs.entries if not entry.place.excludes(at) for option in _options(entry)]
    return ProviderOptions(at.span, options=tuple(found), complete=pairs.exact, mixed=mixed, model=model)


def model_file(root: Path, name: str, named_in: str) -> ModelFile | None:
    """The model that a file names, by a path from its own folder or from the project's."""
    from gpudoctor.binaries.onnx import read_model

    for path in (posixpath.join(posixpath.dirname(named_in), name), name):
        try:
            if (root / path).is_file():
                model = read_model(root / path)
                return ModelFile(posixpath.normpath(path), model.weight_bytes, model.control_flow)
        except (InputError, OSError, ValueError):
            return None
    return None
