"""Training batch sizes, with what the project does to accumulate gradients over them."""

import re
from bisect import bisect
from collections.abc import Iterator
from typing import Literal

from gpudoctor.facts.project import Site
from gpudoctor.facts.sites import BatchSize, SolverSteps
from gpudoctor.project.scanners import Trigger, scanner
from gpudoctor.project.scanners._evaluation import is_for_evaluation
from gpudoctor.project.scanners._settings import ANCHORS, Setting, is_test, literal_settings
from gpudoctor.project.source import Source, limited
from gpudoctor.project.statements import runs_elsewhere

# An accumulation setting belongs to a batch size that is this near.
_MAX_LINES_APART = 30

_KEYWORD = re.compile(rb"batch|per_gpu|iter_size|accum|update.freq")
_PER_GPU = re.compile(
    r"per_(?:device|gpu)_(?:train_)?batch_size|(?:train_)?(?:micro_)?batch_size_per_(?:device|gpu)|micro_batch_size|(?:samples|imgs|images)_per_gpu"
)
_TOTAL = re.compile(r"(?:global|total)_batch_size|ims_per_batch")
_PLAIN = re.compile(r"(?:train_|training_)?batch_?size")
_STEPS = re.compile(
    r"iter_size|(?:grad(?:ient)?_)?accum(?:ulation)?_(?:steps|iters?)|accumulate_grad_batches|update_freq"
)
_GPUS = rb"\w{0,20}(?:gpus?|world_size|device_count)"
_BATCH = rb"batch_size(?<![a-z_]batch_size)"
_DIVIDED = re.compile(
    _BATCH + rb"\)?\s*//?\s*[\w.(]{0,30}?" + _GPUS + rb"|dataparallel\((?<!\wdataparallel\()"
)
_MULTIPLIED = re.compile(_BATCH + rb"\s*\*\s*[\w.(]{0,30}?" + _GPUS + rb"|distributedsampler\(")
_TIED = re.compile(rb"accum_batch_size['\"]?\s*[:=]\s*[$\w.{]{0,30}?batch_size")
_NET = re.compile(rb"""\b(?:train_)?net:\s*["']([^"'\n]+)""")

Role = Literal["total", "per-gpu", "unknown"]


def _nearest(source: Source, batch: Setting, others: list[Setting]) -> Setting | None:
    def distance(other: Setting) -> int:
        return abs(source.line_of(other.start) - source.line_of(batch.start))

    after = bisect(others, batch.start, key=lambda other: other.start)
    nearest = min(others[max(after - 1, 0) : after + 1], key=distance, default=None)
    is_settings_file = source.language in ("yaml", "json", "toml") and len(others) == 1
    return nearest if nearest and (is_settings_file or distance(nearest) <= _MAX_LINES_APART) else None


def _role_of_plain(source: Source) -> Role:
    code = source.code.lower()
    divided, multiplied = _DIVIDED.search(code), _MULTIPLIED.search(code)
    if divided and not (multiplied and b"dataparallel" in divided[0]):
        return "total"
    return "per-gpu" if multiplied else "unknown"


def _batches(source: Source) -> Iterator[BatchSize]:
    settings = limited(literal_settings(source, _KEYWORD))
    found = [each for each in settings if not each.is_list and not each.is_parameter]
    found = [each for each in found if not is_for_evaluation(source, each.start)]
    effectives = [each for each in found if each.name == "accum_batch_size"]
    counters = [each for each in found if _STEPS.fullmatch(each.name)]
    per_gpu = [each for each in found if _PER_GPU.fullmatch(each.name)]
    plain = [each for each in found if _PLAIN.fullmatch(each.name)]
    total = [each for each in found if _TOTAL.fullmatch(each.name)]
    # Use the most specific kind. Next to it, a more general batch size is the effective batch, and stays.
    batches = per_gpu or plain or total
    plain_role = _role_of_plain(source) if batches else "unknown"
    is_tied = _TIED.search(source.code) is not None
    for batch in batches:
        effective, steps = _nearest(source, batch, effectives), _nearest(source, batch, counters)
        if steps and _nearest(source, steps, batches) != batch:
            steps = None
        is_total = _TOTAL.fullmatch(batch.name) or effective or is_tied
        yield BatchSize(
            at=source.span(batch.start, batch.end),
            size=int(source.code[batch.start : batch.end]),
            setting=batch.written,
            role="per-gpu" if _PER_GPU.fullmatch(batch.name) else "total" if is_total else plain_role,
            effective=int(source.code[effective.start : effective.end]) if effective else None,
            steps=source.span(steps.start, steps.end) if steps else None,
            is_effective=is_tied,
        )


_SOME_NUMBER = (
    rb"""(?:["'][^)]{0,400}?default\s*=)?[\]"'\s:=?{$,-]{1,40}+%s(?:\w{1,30}:-|int = )?[1-9]""" % ANCHORS
)
_TRIGGERS: list[Trigger] = [
    re.compile(rb"batch(?:.?size)?(?:_per_\w{3,6})?" + _SOME_NUMBER),
    re.compile(rb"s_per_gpu" + _SOME_NUMBER),
    b"iter_size",
]


@scanner("python", "shell", "make", "yaml", "json", "toml", "prototxt", triggers=_TRIGGERS, ignore_case=True)
def batch_sizes(source: Source) -> Iterator[Site]:
    if runs_elsewhere(source) or is_test(source):
        return
    yield from _batches(source)
    if source.language == "prototxt" and (net := _NET.search(source.code)):
        for steps in re.finditer(rb"\biter_size:\s*(\d{1,6})\b", source.code):
            yield SolverSteps(source.span(*steps.span(1)), net[1].decode(errors="replace"))
