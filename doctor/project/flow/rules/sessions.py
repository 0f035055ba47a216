"""ONNX Runtime's sessions: the options that they are opened with, and the threads that run them."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import get_args

from gpudoctor.data.ort_options import is_true
from gpudoctor.facts.flow import (
    CudaSession,
    ModelFile,
    Preload,
    PreloadedSession,
    ProviderListFault,
    ProviderOptions,
    SharedGraphSession,
)
from gpudoctor.facts.project import Site, Span
from gpudoctor.project.flow import patches
from gpudoctor.project.flow.files import Files
from gpudoctor.project.flow.provider_options import (
    CUDA,
    Paired,
    model_file,
    paired,
    paired_in_parallel,
    paired_within,
    site_of,
)
from gpudoctor.project.flow.rule import Rule
from gpudoctor.project.flow.state import PROCESS_WIDE, State, Thread
from gpudoctor.project.flow.values import (
    Constant,
    Invocation,
    Mapping,
    Place,
    Sequence,
    Value,
    is_constant,
    items_of,
    of_type,
    options,
)

_PRELOADED = f"{PROCESS_WIDE}cuda libraries loaded"
_LOCKED = "holds a lock"
_PRELOADS = re.compile(
    r"(?P<preload_dlls>onnxruntime\.preload_dlls)|(?P<torch>import torch(?:\..*)?)"
    r"|(?P<ctypes>ctypes\.(?:CDLL|cdll\.LoadLibrary))"
)
_LOCK = re.compile(r"lock|mutex|semaphore|condition", re.IGNORECASE)
_SHORT_NAMES = ("cuda", "gpu", "cudaprovider", "gpuexecutionprovider")
_MIN_SIMILARITY = 0.9
_RUNS = {"run", "run_with_iobinding", "run_with_ort_values"}


def _creates_session(call: Invocation) -> bool:
    return call.path.startswith("onnxruntime.") and call.name == "InferenceSession"


def _providers(call: Invocation) -> tuple[Value | None, Value | None]:
    """The providers and their options, in a call to ONNX Runtime or to a library that passes them on."""
    position = 2 if _creates_session(call) else 0 if call.name == "set_providers" else None
    providers = call.argument(position, "providers", "provider")
    return providers, call.argument(None if position is None else position + 1, "provider_options")


def _provider_names(providers: Value | None) -> list[Value]:
    return [name for each in items_of(providers) for name in (*options(each), *items_of(each)[:1])]


def opens_cuda_session(call: Invocation) -> bool:
    return _creates_session(call) and any(
        is_constant(name, CUDA) for name in _provider_names(_providers(call)[0])
    )


@dataclass
class _GraphSession:
    option: Span
    owner: Thread
    runs: dict[Thread, Place] = field(default_factory=dict)


class Sessions(Rule):
    def __init__(self, state: State, files: Files) -> None:
        super().__init__(state)
        self.files = files
        self._written: dict[Mapping, Place] = {}
        """Options seen beside the provider's name, and not yet in a call."""
        self._found: list[Site] = []
        self._models: dict[Value | None, ModelFile | None] = {}
        self._graphs: dict[Value | None, _GraphSession] = {}

    def built(self, value: Value, place: Place) -> None:
        for name, pairs in paired_within(value):
            self._written[pairs] = name.place._replace(conditions=(*name.place.conditions, *place.conditions))

    def called(self, call: Invocation, result: Value) -> None:
        thread = self.state.thread
        if preload := _PRELOADS.fullmatch(call.path):
            self.state.set_mark(f"{_PRELOADED} by {preload.lastgroup}", call)
        elif call.name in ("__enter__", "acquire", "__exit__", "release") and _LOCK.search(
            call.path + call.place.text
        ):
            self.state.write(thread.marks, _LOCKED, result if call.name in ("__enter__", "acquire") else None)
        elif call.name in _RUNS and (graph := self._graphs.get(call.receiver)):
            if thread.kind == "thread" and thread is not graph.owner and _LOCKED not in thread.marks:
                graph.runs.setdefault(thread, call.place)
        elif (given := _providers(call))[0] is not None:
            self._given(call, result if call.name != "set_providers" else call.receiver, *given)

    def _given(
        self, call: Invocation, session: Value | None, providers: Value | None, settings: Value | None
    ) -> None:
        if _creates_session(call):
            self._opened(call, session)
        if _creates_session(call) or call.name == "set_providers":
            self._found += [*_list_faults(call, providers, settings), *_misspelled(providers)]
        items = [each for item in items_of(providers) for each in options(item)]
        within = [pair for each in items for pair in paired_within(each)]
        pairs: list[Paired] = [*within, *paired_in_parallel(providers, settings)]
        for name, mapping in pairs:
            place = self._written.pop(mapping, name.place)
            place = place._replace(conditions=(*place.conditions, *call.place.conditions))
            site = site_of(place, mapping, self._models.get(session))
            self._found.append(site)
            self._note_graph(site, session)

    def _opened(self, call: Invocation, session: Value | None) -> None:
        path = call.argument(0, "path_or_bytes")
        if isinstance(path, Constant) and isinstance(path.value, str):
            self._models[session] = model_file(self.files.root, path.value, call.place.source.path)
        if not opens_cuda_session(call):
            return
        if ways := [way for way in get_args(Preload) if f"{_PRELOADED} by {way}" in self.state.thread.marks]:
            self._found.append(PreloadedSession(call.place.span, tuple(ways)))
        else:
            source = call.place.source
            start, _ = patches.statement_around(source, call.place.node)
            module = call.place.text.partition("(")[0].rpartition(".")[0]
            lines = [f"{module}.preload_dlls()"]
            if not module.isidentifier():
                lines = ["import onnxruntime", "onnxruntime.preload_dlls()"]
            self._found.append(CudaSession(call.place.span, edits=(patches.before(source, start, lines),)))

    def _note_graph(self, site: ProviderOptions, session: Value | None) -> None:
        option = site.get("enable_cuda_graph")
        # Sessions made in a loop are taken to be one for each thread.
        if option and is_true(option.text) and not self.state.loops:
            self._graphs[session] = _GraphSession(option.key, self.state.thread)

    def sites(self) -> Iterator[Site]:
        yield from self._found
        yield from (site_of(place, pairs) for pairs, place in self._written.items())
        for graph in self._graphs.values():
            for thread, run in graph.runs.items():
                if thread.started_by and (thread.many or len(graph.runs) > 1):
                    yield SharedGraphSession(run.span, graph.option, thread.started_by.place.span)
                    break


def _misspelled(providers: Value | None) -> Iterator[ProviderListFault]:
    listed = _provider_names(providers)
    for name in (each for one in listed for each in of_type(Constant, one)):
        text = str(name.value).lower()
        is_near = (
            text.startswith("cu") and SequenceMatcher(None, text, CUDA.lower()).ratio() > _MIN_SIMILARITY
        )
        # A short name that is only one of several values is likely to be translated on its way here.
        is_short = text in _SHORT_NAMES and name in items_of(providers)
        if name.value != CUDA and (is_near or is_short):
            edit = name.place.span.replaced(name.place.text.replace(str(name.value), CUDA))
            edits = (edit,) if str(name.value) in name.place.text else ()
            problem = f"no provider is called {name.value}; it is {CUDA}"
            yield ProviderListFault(name.place.span, problem, edits=edits)


def _list_faults(
    call: Invocation, providers: Value | None, settings: Value | None
) -> Iterator[ProviderListFault]:
    """What ONNX Runtime refuses in the shape of the two arguments."""
    if not isinstance(providers, Sequence) or not providers.exact:
        return
    if not any(paired(each, Mapping([])) or of_type(Sequence, each) for each in providers.items):
        return
    listed = settings if isinstance(settings, Sequence) and settings.items else None
    if isinstance(settings, Mapping) and settings.entries:
        problem = "provider_options is a dict, where a list with a dict for each provider is expected"
    elif listed and listed.exact and len(listed.items) != len(providers.items):
        problem = "providers and provider_options differ in length"
    elif listed and any(isinstance(e, Sequence) for e in providers.items):
        problem = "options are given both in providers and in provider_options"
    elif any(isinstance(e, Mapping) or (isinstance(e, Sequence) and e.is_list) for e in providers.items):
        problem = "providers holds a dict or a list, where a (name, options) tuple is expected"
    else:
        return
    yield ProviderListFault(call.place.span, problem)
