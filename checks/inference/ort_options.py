"""The options that a project gives to ONNX Runtime's CUDA provider."""

from collections.abc import Iterator

from gpudoctor.checks.inference.session_findings import flow_or_empty, session_failure
from gpudoctor.checks.project.sites import RUN
from gpudoctor.checks.remedies.patches import once, patch, quoted
from gpudoctor.core.declare import check
from gpudoctor.core.findings import Edit, Finding, Fix, fail, warn
from gpudoctor.core.units import MIB, Version, format_size, parse_version
from gpudoctor.core.wording import listed
from gpudoctor.data import ort_options as known
from gpudoctor.data import table
from gpudoctor.facts.flow import (
    Flow,
    Option,
    Pin,
    ProviderListFault,
    ProviderOptions,
    SharedGraphSession,
    shared_folders,
)
from gpudoctor.facts.inference import ModelSession
from gpudoctor.facts.project import Span
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.facts.target import Target

_FALLS_BACK = ("result", "onnxruntime prints an EP Error and runs the model on the CPU")
_PROVIDERS_ADVICE = 'pass providers=[("CUDAExecutionProvider", options), ...] and no provider_options'
_NO_LIMIT = 1 << 62


def _rewritten(span: Span, text: str, bare: bool = False) -> Edit:
    """Replaces a key or value with `text`, keeping its quotes."""
    quote = span.raw[-1:].decode() if span.raw[:1] == span.raw[-1:] and span.raw[:1] in (b"'", b'"') else ""
    if not quote and not bare and not text.isdecimal() and not span.path.lower().endswith((".yaml", ".yml")):
        quote = '"'
    return span.replaced(f"{quote}{text}{quote}")


def _set_to(option: Option, text: str) -> list[Edit]:
    return [_rewritten(option.value, text)] if option.editable else []


def _versions(
    flow: Flow, python: PythonEnvironment | None, path: str
) -> list[tuple[Version, tuple[str, str]]]:
    """The versions that a file is run with, and their evidence: the nearest pin, and what is installed."""
    versions = []
    pins = [pin for pin in flow.all(Pin) if path.startswith(pin.covers)]
    if pins:
        pin = max(pins, key=lambda pin: (shared_folders(pin.at.path, path), pin.newest))
        versions.append((pin.newest, ("pinned", quoted(pin.at))))
    if python and (installed := python.distribution("onnxruntime-gpu")):
        versions.append((installed.release[:2], ("installed", f"{installed} in {installed.location}")))
    return versions


def _bad_name(site: ProviderOptions, option: Option, newest: Version) -> Finding | None:
    problem = known.name_problem(option.name, newest)
    # In a mapping that also holds the program's own settings, `gpu_mem_limit_gb` is not a typo.
    if problem is None or (site.mixed and (not problem.sure or option.name.startswith(problem.meant or ""))):
        return None
    can_rename = problem.meant and not site.get(problem.meant)
    is_literal = option.name.encode() == option.key.raw.strip(b"'\"")
    edits = [_rewritten(option.key, problem.meant or "", bare=True)] if can_rename and is_literal else []
    advice = f"rename it {problem.meant}" if can_rename else f"remove {option.name}"
    fix = patch(advice, edits, "safe" if problem.sure else "unsafe")
    may_be_new = newest > parse_version(table("ort_options")["newest"]) and not problem.sure
    evidence = [
        ("option", quoted(option.key)),
        ("unless", "it is newer than gpudoctor's table") if may_be_new else _FALLS_BACK,
    ]
    return (warn if may_be_new else fail)(
        problem.text, evidence=evidence, fixes=[fix], location=option.key.location
    )


def _bad_value(site: ProviderOptions, option: Option) -> Finding | None:
    problem = known.value_problem(option.name, option.text) if option.text is not None else None
    # A program that mixes these with its own settings may convert a size, or drop an empty value.
    if problem is None or (site.mixed and (option.text == "None" or problem.not_a_number)):
        return None
    edits = _set_to(option, problem.meant) if problem.meant else []
    advice = f"write {problem.meant}" if problem.meant else f"correct or remove {option.name}"
    fix = patch(advice, edits, "safe" if problem.sure else "unsafe")
    evidence = [("value", quoted(option.value)), _FALLS_BACK]
    return fail(problem.text, evidence=evidence, fixes=[fix], location=option.key.location)


def _too_new(option: Option, versions: list[tuple[Version, tuple[str, str]]]) -> Finding | None:
    if option.version_tested:
        return None
    for version, origin in versions:
        if problem := known.age_problem(option.name, version):
            since = (known.spec_of(option.name) or {})["since"]
            fix = Fix(f"move to onnxruntime-gpu {since} or later, or remove {option.name}")
            evidence = [("option", quoted(option.key)), origin, _FALLS_BACK]
            return fail(problem.text, evidence=evidence, fixes=[fix], location=option.key.location)
    return None


def _conflicts(site: ProviderOptions) -> Iterator[Finding]:
    def given(name: str) -> Option | None:
        option = site.get(name)
        return option if option and option.text != "0" else None

    stream, alloc, free = map(given, ("user_compute_stream", "gpu_external_alloc", "gpu_external_free"))
    flag = site.get("has_user_compute_stream")
    if stream and alloc and free:
        yield fail(
            "user_compute_stream cannot be combined with an external allocator (gpu_external_alloc)",
            evidence=[("stream", quoted(stream.key)), ("allocator", quoted(alloc.key)), _FALLS_BACK],
            fixes=[Fix("remove user_compute_stream, or the gpu_external options")],
            location=stream.key.location,
        )
    needs = [(alloc, free, "gpu_external_free"), (free, alloc, "gpu_external_alloc")]
    needs.append((flag if flag and known.is_true(flag.text) else None, stream, "user_compute_stream"))
    for option, partner, name in needs:
        if option and not partner and site.complete and not site.mixed:
            yield warn(
                f"{option.name} has no effect without {name}",
                evidence=[("option", quoted(option.key))],
                fixes=[Fix(f"add {name}, or remove {option.name}")],
                location=option.key.location,
            )


def _invalid(flow: Flow, python: PythonEnvironment | None) -> Iterator[Finding]:
    for site in flow.all(ProviderOptions):
        versions = _versions(flow, python, site.at.path)
        newest = max((version for version, _ in versions), default=())
        for option in site.options:
            found = _bad_name(site, option, newest) or _too_new(option, versions) or _bad_value(site, option)
            if found:
                yield found
        yield from _conflicts(site)
    for fault in flow.all(ProviderListFault):
        fix = patch("correct the name", fault.edits, "safe") if fault.edits else Fix(_PROVIDERS_ADVICE)
        evidence = [("call", quoted(fault.at)), _FALLS_BACK]
        yield fail(fault.problem, evidence=evidence, fixes=[fix], location=fault.at.location)


@check("ort-provider-option-invalid", topic="inference", scope=RUN)
def ort_provider_option_invalid(
    flow: Flow | None, session: ModelSession | None, python: PythonEnvironment | None
) -> Iterator[Finding]:
    """ONNX Runtime will refuse an option of the CUDA provider, and run on the CPU.

    An unknown name, a bad value or an option newer than the library does not raise. The session prints
    "EP Error", falls back to the CPU and gives right answers slowly. Values go through `str()`, so
    `2e9` is not a size and `"TRUE"` is not a bool.

    Options are read from Python, through variables and functions, and from JSON and YAML files. Each is
    compared with the installed onnxruntime-gpu and with the version that the project pins.

    Correct the option. `session.get_providers()` shows whether the GPU was kept.
    """
    flow = flow_or_empty(flow, session)
    yield from session_failure("option-refused", session)
    yield from once(_invalid(flow, python))


def _options_named(flow: Flow, name: str) -> Iterator[tuple[ProviderOptions, Option]]:
    for site in flow.all(ProviderOptions):
        yield from ((site, option) for option in site.options if option.name == name)


def _too_low(site: ProviderOptions, option: Option) -> Iterator[Finding]:
    limit = known.whole_number(option.text) or _NO_LIMIT
    evidence = [("limit", quoted(option.value))]
    if site.model and 0 < limit < site.model.weight_bytes:
        summary = f"gpu_mem_limit is {limit:,} bytes, less than the model's weights"
        evidence.append(("model", f"{site.model.path} has {site.model.weight_bytes:,} bytes of weights"))
    elif 0 < limit < MIB and not site.mixed:
        summary = f"gpu_mem_limit is {limit:,} bytes, too little for a model; it is not in MB or GB"
    else:
        return
    fix = Fix("raise gpu_mem_limit to hold the weights and the activations, or remove it")
    yield fail(summary, evidence=evidence, fixes=[fix], location=option.key.location)


@check("ort-arena-limit-too-low", topic="inference", scope=RUN)
def ort_arena_limit_too_low(flow: Flow | None, session: ModelSession | None) -> Iterator[Finding]:
    """gpu_mem_limit leaves ONNX Runtime too little memory for the model.

    The limit caps the arena that holds the weights and activations, in bytes. Past it the session fails
    with "Available memory of N is smaller than requested bytes", however much of the GPU is free.

    The limit is compared with the weights of the model that the session opens, where that file is in
    the project, and otherwise with 1 MiB. Activations are not counted.

    Raise the limit or remove it. `gpudoctor batch MODEL` measures what the model needs.
    """
    flow = flow_or_empty(flow, session)
    yield from session_failure("arena-limit", session)
    yield from once(
        each for site, option in _options_named(flow, "gpu_mem_limit") for each in _too_low(site, option)
    )


@check("ort-arena-limit-too-high", topic="inference", scope=RUN)
def ort_arena_limit_too_high(flow: Flow, target: Target | None) -> Iterator[Finding]:
    """gpu_mem_limit is more than the GPU has.

    Such a limit has no effect: the arena grows until the card is full. It was usually written for a
    larger GPU, on which the job may have depended.

    The limit is compared with the memory of the smallest visible GPU.

    Lower it to what this process may take.
    """
    if not (target and (memory := target.memory)):
        return
    lowered = str(memory * 9 // 10 // MIB * MIB)
    yield from once(
        warn(
            f"gpu_mem_limit is {format_size(limit)}, and the GPU has {format_size(memory)}",
            evidence=[("limit", quoted(option.value))],
            fixes=[patch("lower gpu_mem_limit to nine tenths of the GPU", _set_to(option, lowered))],
            location=option.key.location,
        )
        for _, option in _options_named(flow, "gpu_mem_limit")
        if memory < (limit := known.whole_number(option.text) or 0) < _NO_LIMIT
    )


@check("ort-conv-search-slow", topic="inference", scope=RUN)
def ort_conv_search_slow(flow: Flow) -> Iterator[Finding]:
    """cudnn_conv_algo_search=DEFAULT is not the default, and is the slowest choice.

    It turns off the search for convolution algorithms. The default is EXHAUSTIVE, whose first run of
    each shape is slow; HEURISTIC avoids that and still chooses well.

    The option is read from Python, JSON and YAML.

    Use HEURISTIC, or remove the option. `gpudoctor tune MODEL` measures the choices.
    """
    yield from once(
        warn(
            "cudnn_conv_algo_search=DEFAULT turns the search off, which makes convolutions slow",
            evidence=[("value", quoted(option.value))],
            fixes=[patch("use HEURISTIC, which also starts quickly", _set_to(option, "HEURISTIC"))],
            location=option.key.location,
        )
        for _, option in _options_named(flow, "cudnn_conv_algo_search")
        if option.text == "DEFAULT"
    )


def _graph_faults(flow: Flow) -> Iterator[Finding]:
    for site, option in _options_named(flow, "enable_cuda_graph"):
        if known.is_true(option.text) and site.model and site.model.control_flow:
            off = "False" if option.value.raw == b"True" else "0"
            yield fail(
                f"enable_cuda_graph cannot work on a model with {listed(site.model.control_flow)} nodes",
                evidence=[("option", quoted(option.key)), ("model", site.model.path)],
                fixes=[patch("turn enable_cuda_graph off", _set_to(option, off))],
                location=option.key.location,
            )
    for shared in flow.all(SharedGraphSession):
        yield warn(
            "Several threads run one session with enable_cuda_graph, and a graph serves one at a time",
            evidence=[
                ("option", quoted(shared.option)),
                ("threads", quoted(shared.thread)),
                ("run", quoted(shared.at)),
            ],
            fixes=[Fix("give each thread its own session, or hold a lock from the inputs to the outputs")],
            location=shared.at.location,
        )


@check("ort-cuda-graph-limit", topic="inference", scope=RUN)
def ort_cuda_graph_limit(flow: Flow | None, session: ModelSession | None) -> Iterator[Finding]:
    """enable_cuda_graph is on where a CUDA graph cannot work.

    A graph replays fixed kernels on fixed addresses. A model with If, Loop or Scan nodes is refused, and
    threads that run one session at once overwrite each other's inputs and outputs.

    The model is read where its path is known and the file is there. Threads are followed to the
    session's `run`; one under a lock is not reported.

    Turn the option off, or give each thread its own session.
    """
    flow = flow_or_empty(flow, session)
    yield from session_failure("cuda-graph", session)
    yield from once(_graph_faults(flow))
