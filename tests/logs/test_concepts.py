"""A message that no signature knows is guessed from its subject and its complaint."""

import pytest

from gpudoctor.data import table
from gpudoctor.engine import registry
from gpudoctor.logs import catalog
from support.logs import causes, diagnose


def raised(source, error, file="a.py"):
    return f'Traceback (most recent call last):\n  File "{file}", line 3, in run\n    {source}\n{error}\n'


GUESSES = [
    ("container-toolkit-missing", "acme: error: podman cannot find the GPU hook"),
    ("gpu-oom-workload", "acme: this scene does not fit in video memory"),
    ("gpu-oom-workload", "RuntimeError: not enough memory for a batch of 8"),
    ("torch-arch-list-empty", "acme failed to detect the GPU architecture"),
    ("host-gcc-too-old", "error: acme needs gcc 9 or newer"),
    ("driver-too-old", "acme: driver 470 is below the minimum"),
    ("gpu-lacks-feature", "ValueError: fp8 is unsupported here"),
    ("gpu-arch-not-in-build", "acme: error: mismatch of architecture"),
    ("toolkit-too-old-for-source", 'a.h:3:2: error: #error "acme wants CUDA 11.4 or newer"'),
    ("torch-cuda-version-mismatch", "acme is incompatible with CUDA 12.1"),
    ("cuda-home-not-set", raised("CUDA_HOME + 'x'", "TypeError: bad operand: 'NoneType'", "setup.py")),
    ("extension-built-without-cuda", raised("_C.go(x)", "AttributeError: 'NoneType' has nothing")),
    ("cpu-only-build", "acme: unknown backend type: 'cuda'"),
    ("no-gpu", "acme could not find the NVIDIA driver"),
    ("device-index-out-of-range", "ValueError: 4 shards, but found 2 GPUs"),
    ("no-gpu", "AssertionError: acme needs at least one GPU"),
    ("cpu-only-build", "C:\\acme\\run.exe\nAssertionError: acme needs at least one GPU"),
    ("cpu-only-build", raised("assert torch.cuda.is_available()", "AssertionError")),
    ("cxx-abi-mismatch", "acme could not open /env/site-packages/acme/_knn_cuda.pyd"),
    ("host-gcc-too-new", "acme: this compiler is unsupported"),
    ("host-compiler-not-found", "error: linker `cc` not found"),
    ("build-helper-missing", "'cmake' 不是内部或外部命令"),
    ("package-dependency-missing", raised("y = flash_attn_func(x)", "TypeError: 'NoneType' is not callable")),
    ("package-version-conflict", "acme: unknown model architecture: 'new'"),
    ("nccl-communication-failed", "acme timed out joining its process group"),
    ("egl-driver-missing", "acme failed to start Vulkan"),
    ("cuda-runtime-not-installed", "acme: a GPU library is missing"),
    ("library-missing", "acme failed to load its audio library"),
    ("gpu-arch-not-in-build", "acme: the launch failed on the GPU"),
    ("cpu-only-build", "acme: CUDA happens to be unavailable"),
    ("no-gpu", "acme failed to initialise the GPU"),
    ("host-out-of-memory", "loading\nKilled"),
]


@pytest.mark.parametrize(("cause", "log"), GUESSES)
def test_a_guess_warns_and_says_that_it_is_one(cause, log):
    report = diagnose(log)
    first = report.findings[0]
    assert (first.id, first.status, report.exit_code) == (cause, "warn", 0)
    assert any("guess" in each.text for each in first.evidence)


@pytest.mark.parametrize(
    "log",
    [
        raised("x = batch['image'].cuda()", "KeyError: 'image'"),
        raised("model.to('cuda')", "AttributeError: 'NoneType' object has no attribute 'to'"),
        raised("gpus[3]", "IndexError: list index out of range"),
        raised("open(p)", "FileNotFoundError: [Errno 2] No such file or directory: '/data/gpu/cuda/a.png'"),
        raised("f(x)", "ValueError: expected shape (2, 3) on the GPU"),
        raised("x.cuda()", "AttributeError: 'list' object has no attribute 'cuda'"),
        "OSError: Can't load that file. Make sure that the path is right",
        "nvcc -arch=sm_80 -Werror all-warnings a.cu",
        "train.py: error: unrecognized arguments: --gpu 0",
        "Using the GPU with 20 GB of memory\nepoch 1 done",
        "If you run out of memory, lower the batch size",
    ],
)
def test_a_plain_bug_or_a_healthy_log_gets_no_guess(log):
    assert causes(log) == []


def test_a_guess_never_leads_straight_to_a_reinstall():
    log = "torch 2.8.0 with driver version: 580.65\nValueError: this is not supported on CPU"
    (fix,) = diagnose(log).findings[0].fixes
    assert fix.summary.startswith("Change nothing until") and not fix.commands


def test_every_word_and_cause_of_a_reading_exists():
    concepts = table("log_concepts")
    known = [*concepts["words"], *concepts["code"], *table("log_marks")["traits"]]
    readings = concepts["reading"]
    used = {word.removeprefix("-") for each in readings for entry in each["when"] for word in entry.split()}
    used.add("advice")
    assert len(known) == len(set(known)) and {*concepts["words"], *concepts["code"]} <= used <= set(known)
    ids = {id for each in readings for id in each["causes"]}
    assert ids <= {*catalog.load().causes, *registry.load().checks}
