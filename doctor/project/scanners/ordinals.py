"""The GPU ids, and numbers of GPUs, that a project's scripts and settings write out."""

import re
from collections.abc import Iterator
from typing import Literal

from gpudoctor.facts.guards import Truth
from gpudoctor.facts.project import Span
from gpudoctor.facts.sites import GpuChoice
from gpudoctor.project.guards import guard_at
from gpudoctor.project.languages import Language
from gpudoctor.project.scanners import Trigger, scanner
from gpudoctor.project.scanners._lookalikes import SETTINGS_FILES, is_lookalike
from gpudoctor.project.scanners._loops import loop_choices
from gpudoctor.project.scanners._ordinal_forms import Found, expressions
from gpudoctor.project.scanners._settings import (
    ANCHORS,
    ANNOTATION,
    FIELD,
    Setting,
    is_test,
    literal_settings,
)
from gpudoctor.project.source import Source, limited
from gpudoctor.project.statements import is_prose, runs_elsewhere, statement_at

# A larger number refers to a whole cluster, or not to GPUs at all.
MAX_GPUS = 16

_VISIBLE = re.compile(r"(?:cuda|nvidia)_visible_devices")
_IDS = re.compile(r"(?:\w+_)?(?:gpu_?(?:ids?|idx|index|list|devices?)|cuda_devices?|device_?(?:ids?|list))")
_ONE_OR_SWITCH = re.compile(r"(?:train_|test_)?gpu")
_IDS_OR_COUNT = re.compile(r"(?:train_|test_|use_|visible_)?gpus|devices?")
_COUNT = re.compile(
    r"(?:num|n|nb)_?gpus?|n?gpus_per_node|gpu_(?:count|num)|nproc_per_node|tensor_parallel_size"
)
_NAME = re.compile(rb"gpu|device|nproc_|nproc-|tensor.parallel|num.processes")
_ABOUT_GPUS = rb"(?i)gpu|cuda|caffe|torch|tensorrt|onnxruntime|nvidia|lightning|mxnet|paddle"
_ABOUT_MODELS = (
    rb"(?i)batch_?size|epochs|learning_rate|\blr\b|optimizer|checkpoint|backbone|trainer|pretrained|accelerator"
    rb"|model_(?:path|dir|file)|inference|\bb?fp?16\b|\bddp\b|\.(?:onnx|pth?|engine|safetensors)\b"
)
_NAMED_FOR_MODELS = re.compile(r"(?i)train|infer|gpu|cuda")
_TAKEN_AS_IDS = (
    rb"(?i)(?:-gpus?|-gpu.ids?|visible_devices|device_id)[\s=\"']+\$[({]?%s\b|%s\.split\(|'gpus'\s*:\s*'\$%s"
)

_SEVERAL_MACHINES = rb"(?:num_machines|nnodes|num_nodes)\W{1,3}[2-9]"
_TUPLE_END = re.compile(rb"\s*\)")
_RECORDS = re.compile(r"(?:^|/)(?:results?|logs?|wandb|mlruns|metrics|package)(?:/.*)?\.(?:json|ya?ml)$")
_MULTI_GPU_FLAG = re.compile(rb"--multi[_-]gpu[ \t]+")


def _taken_as_ids(source: Source, name: str) -> bool:
    return source.mentions(_TAKEN_AS_IDS % ((re.escape(name).encode(),) * 3))


def _may_use_gpus(source: Source) -> bool:
    """Phones and thermostats have a `device_id` too, so a file of settings must be about GPUs or a model."""
    if source.language == "prototxt" or source.mentions(_ABOUT_GPUS):
        return True
    return source.language in SETTINGS_FILES and (
        source.mentions(_ABOUT_MODELS) or _NAMED_FOR_MODELS.search(source.name) is not None
    )


def _ids_or_count(source: Source, setting: Setting) -> Literal["ids", "count"] | None:
    """`gpus` is a list of ids to Caffe and darknet, and a number of GPUs to Lightning and most scripts."""
    if setting.is_list or _taken_as_ids(source, setting.name):
        return "ids"
    if setting.name == "device":
        is_key = source.language == "python" and b"=" not in source.code[setting.start - 3 : setting.start]
        is_id = source.language != "cpp" and not is_key and source.mentions(_ABOUT_GPUS)
        return "ids" if is_id else None
    is_text = setting.is_quoted and source.language not in ("shell", "make", "docker")
    return "ids" if is_text else "count"


def _kind(source: Source, setting: Setting) -> Literal["ids", "count"] | None:
    name = setting.name
    if _VISIBLE.fullmatch(name) or name == "visible_device_list":
        return "ids"
    is_accelerate = name == "num_processes" and source.mentions(rb"accelerate launch|MULTI_GPU")
    if is_accelerate or _COUNT.fullmatch(name):
        on_one_machine = "per_node" in name or not source.mentions(_SEVERAL_MACHINES)
        return "count" if on_one_machine and not setting.is_list else None
    if not _may_use_gpus(source) or source.mentions(rb"solver_mode:\s*CPU"):
        return None
    if _IDS.fullmatch(name):
        return None if re.search(r"pci|vendor|usb|cam|audio|num|max", name) else "ids"
    if _ONE_OR_SWITCH.fullmatch(name):
        # `GPU=1` most often means "yes".
        is_id = setting.is_list or setting.is_flag or source.code[setting.start : setting.end] != b"1"
        is_resource = source.language in ("yaml", "json") and b"resources" in source.code
        return "ids" if (is_id and not is_resource) or _taken_as_ids(source, name) else None
    return _ids_or_count(source, setting) if _IDS_OR_COUNT.fullmatch(name) else None


def _settings(source: Source) -> Iterator[Found]:
    for setting in limited(literal_settings(source, _NAME)):
        if (kind := _kind(source, setting)) and not is_lookalike(source, setting):
            is_general = setting.name.startswith("device") and (
                kind == "count"
                or (setting.name == "device" and not setting.is_list)
                or not (source.language == "prototxt" or source.mentions(_ABOUT_GPUS))
            )
            certain = not is_general and not setting.is_parameter
            yield Found(setting.start, setting.end, kind, setting.written, certain)


def _applies(visible: GpuChoice, source: Source, offset: int) -> bool:
    """Whether the file's CUDA_VISIBLE_DEVICES is in force at `offset`."""
    statement = statement_at(source, visible.at.start)
    if source.language in ("shell", "make", "docker") and statement.start <= offset < statement.end:
        is_same_command = re.search(rb"[;&|]", source.code[visible.at.end : offset]) is None
        return is_same_command or b"export" in statement.text
    is_lasting = statement.text.lstrip().startswith((b"export ", b"os.environ", b"ENV "))
    is_top_level = (
        source.language != "python" or source.code[statement.start - 1 : statement.start] in b"\r\n"
    )
    return is_lasting and is_top_level and visible.guard == Truth.YES and b"unset CUDA_VIS" not in source.code


def _multi_gpu_flag(source: Source, found: Found) -> Span | None:
    if "processes" not in found.setting:
        return None
    statement = statement_at(source, found.start)
    flag = _MULTI_GPU_FLAG.search(source.code, statement.start, statement.end)
    return source.span(*flag.span()) if flag else None


def _in_tuple(source: Source, found: Found) -> bool:
    quote = re.sub(rb"[^\"']", b"", source.code[found.start : found.end])[:1]
    closes = _TUPLE_END.match(source.code, found.end + len(quote))
    return source.language in ("python", "yaml") and closes is not None


def _choices(source: Source) -> list[GpuChoice]:
    if runs_elsewhere(source) or is_test(source) or _RECORDS.search(source.path):
        return []
    choices: list[GpuChoice] = []
    visible = None
    by_start = {each.start: each for each in (*limited(expressions(source)), *_settings(source))}
    for found in sorted(by_start.values()):
        numbers = tuple(map(int, re.findall(rb"\d+", source.code[found.start : found.end])))
        sets_visible = bool(_VISIBLE.fullmatch(found.setting.lower()))
        is_harmless = numbers == ((0,) if found.kind == "ids" else (1,)) and not sets_visible
        if max(numbers) > MAX_GPUS and not sets_visible:
            continue
        if not is_harmless and is_prose(source, found.start):
            continue
        is_restricted = visible and not sets_visible and _applies(visible, source, found.start)
        choice = GpuChoice(
            at=source.span(found.start, found.end),
            guard=Truth.YES if is_harmless else guard_at(source, found.start, at_run_time=True),
            kind=found.kind,
            numbers=numbers,
            setting=found.setting,
            sets_visible=sets_visible,
            within=visible if is_restricted else None,
            certain=found.certain,
            multi_gpu_flag=_multi_gpu_flag(source, found),
            in_tuple=len(numbers) > 1 and _in_tuple(source, found),
        )
        visible = choice if sets_visible else visible
        choices.append(choice)
    return choices + [each for each in loop_choices(source) if max(each.numbers) <= MAX_GPUS]


# After a name: a number other than a lone 0, in any of the ways that a setting is given one.
_SOME_NUMBER = (
    rb"""[\w-]{0,16}+(?:["'][^)]{0,400}?default\s*=)?[\]"'\s:=?({\[,$\\-]{1,40}+%s"""
    rb"""(?:\w{1,30}+:?[-=]|%s%s["'\[(]*|(?:list\()?range\()?"""
    rb"""(?:0["']?[\s,]+[\s"'-]*)?[1-9]"""
) % (ANCHORS, ANNOTATION, FIELD)
_TRIGGERS: list[Trigger] = [
    *(
        re.compile(word + _SOME_NUMBER)
        for word in (b"gpu", b"device", b"nproc", b"_processes", b"parallel.size")
    ),
    re.compile(rb"""cuda(?:[:(]|["'],|place\()\s*(?:\w+=)?[1-9]"""),
    re.compile(rb"\.to\([1-9]"),
    re.compile(rb"dataparallel\([\w.]+,\s*\["),
    re.compile(rb"cuda(?::\$?\{|\(\w|\.set_device\(\w)"),
    re.compile(rb"nproc(?:s\s*=|.per.node)"),
    re.compile(rb"vidia\W*\n *count:"),
    b"dist_train.sh",
    b"deepspeed --",
    b"horovodrun",
    b"visible_devices",
]


_LANGUAGES: tuple[Language, ...] = ("python", "shell", "make", "docker", "yaml", "json", "toml", "prototxt")


@scanner(*_LANGUAGES, triggers=_TRIGGERS, ignore_case=True)
def in_scripts_and_settings(source: Source) -> list[GpuChoice]:
    return _choices(source)


@scanner(
    "cpp",
    triggers=[
        re.compile(rb"evice(?:\(\s*[1-9a-zA-Z]\w*\s*\)|(?:_id\s*=|Get\(&\w+,)\s*[1-9])"),
        re.compile(rb"kCUDA,\s*[1-9]"),
        re.compile(rb'"cuda:[1-9]'),
        b"DEFINE_string(gpu",
        b"_VISIBLE_DEVICES",
    ],
)
def in_cpp(source: Source) -> list[GpuChoice]:
    return _choices(source)
