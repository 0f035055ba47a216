"""Variables that stop a framework or send it to the CPU, and what XLA needs at run time."""

import re
from collections.abc import Iterator

from gpudoctor.checks.frameworks.architectures import codes, compiled_at_start, gpus
from gpudoctor.checks.per_package import framework_check
from gpudoctor.checks.remedies import wheels
from gpudoctor.checks.remedies.variables import environment_fix
from gpudoctor.core.archs import serves
from gpudoctor.core.findings import EnvChange, Finding, Fix, fail, warn
from gpudoctor.core.specifiers import release_of
from gpudoctor.core.units import format_size
from gpudoctor.data import allocator_settings, cuda
from gpudoctor.facts.frameworks import Framework
from gpudoctor.facts.job import Job

_NUMBER = r"\s*[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?\s*"
_TRUTH = r"(?i)y|yes|t|true|on|1|n|no|f|false|off|0"
# What each framework reads as it starts: the values that it takes, as a pattern and in words.
_ACCEPTED = {
    "jax": {
        "XLA_PYTHON_CLIENT_ALLOCATOR": (r"(?i)default|platform|bfc|cuda_async|vmm|address", "bfc, for one"),
        "XLA_PYTHON_CLIENT_MEM_FRACTION": (f"|{_NUMBER}", "a fraction such as 0.75"),
        "XLA_CLIENT_MEM_FRACTION": (f"|{_NUMBER}", "a fraction such as 0.75"),
        "JAX_ENABLE_X64": (_TRUTH, "true or false"),
        "JAX_DISABLE_JIT": (_TRUTH, "true or false"),
        "JAX_DEBUG_NANS": (_TRUTH, "true or false"),
    },
    "cupy": {
        "CUPY_ACCELERATORS": (r"((cub|cutensor|cutensornet|cuda_compute|nvmath)?(,|$))*", "cub or cutensor"),
        "CUPY_GPU_MEMORY_LIMIT": (rf"|\s*\+?[\d_]+\s*|{_NUMBER}%", "a number of bytes, or a percentage"),
    },
}
_FIRST_TORCH_WITH_ALLOC_CONF = (2, 9)
_LEAST_FRACTION = 1e-4
_JAX_SHARE = 0.75
_SHARED_BELOW = 0.9

Problem = tuple[str, str, EnvChange]


@framework_check("framework-forced-to-cpu", topic="frameworks")
def forced_to_cpu(job: Job, framework: Framework) -> Iterator[Finding]:
    """A variable keeps a framework that is installed for the GPU off it.

    JAX_PLATFORMS lists the platforms that JAX starts, and the first is its default; the older
    JAX_PLATFORM_NAME picks the default. Left at `cpu` from a test run, they move every job there in silence.
    """
    if framework.name != "jax" or framework.build != "cuda":
        return
    for name in ("JAX_PLATFORMS", "JAX_PLATFORM_NAME"):
        value = job.environment.get(name)
        if value and value.split(",")[0] not in ("cuda", "gpu"):
            yield fail(
                f"{name}={value} keeps {framework} off the GPU",
                fixes=environment_fix(EnvChange("unset", name)),
            )


def _without(name: str, kept: list[str], separator: str) -> EnvChange:
    return EnvChange("set", name, separator.join(kept)) if kept else EnvChange("unset", name)


def _torch_problems(job: Job, torch: Framework) -> Iterator[Problem]:
    reads_both = release_of(torch.version) >= _FIRST_TORCH_WITH_ALLOC_CONF
    read = allocator_settings.VARIABLES if reads_both else allocator_settings.VARIABLES[:1]
    names = [name for name in read if job.environment.get(name)]
    for name in names[:1]:
        value = job.environment.variables[name]
        if bad := dict(allocator_settings.problems(value, torch.unknown_options, release_of(torch.version))):
            kept = [option for option in allocator_settings.options(value) if option not in bad]
            yield (
                name,
                "; ".join(f"{option}: {why}" for option, why in bad.items()),
                _without(name, kept, ","),
            )


def _xla_problems(job: Job, framework: Framework) -> Iterator[Problem]:
    value = (job.environment.get("XLA_FLAGS") or "").strip()
    # Anything else is the name of a file of flags.
    if value and not value.startswith(("-", "/", ".")):
        yield "XLA_FLAGS", "flags start with --", EnvChange("unset", "XLA_FLAGS")
    elif framework.unknown_options:
        words = re.findall(r"""(?:"[^"]*"|'[^']*'|\S)+""", value)
        unknown = {word.partition("=")[0] for word in framework.unknown_options}
        kept = [word for word in words if word.partition("=")[0] not in unknown]
        why = f"this version has no flag {', '.join(sorted(unknown))}, and aborts"
        yield "XLA_FLAGS", why, _without("XLA_FLAGS", kept, " ")


def _jax_problems(job: Job) -> Iterator[Problem]:
    variables = job.environment.variables
    old, new = "XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION"
    if variables.get(old) and variables.get(new):
        yield old, f"it may not be set beside {new}", EnvChange("unset", old)
    for name in (old, new):
        if re.fullmatch(_NUMBER, variables.get(name, "")) and float(variables[name]) < _LEAST_FRACTION:
            yield name, "it leaves JAX no memory", EnvChange("unset", name)
    first, *rest = variables.get("JAX_PLATFORMS", "").split(",")
    if first == "gpu" or (first == "cuda" and not {"cpu", "cuda"}.issuperset(rest)):
        why = "every platform that it lists must start, and gpu lists rocm too"
        yield "JAX_PLATFORMS", why, EnvChange("set", "JAX_PLATFORMS", "cuda,cpu")


def _problems(job: Job, framework: Framework) -> Iterator[Problem]:
    for name, (pattern, wanted) in _ACCEPTED.get(framework.name, {}).items():
        if (value := job.environment.get(name)) is not None and not re.fullmatch(pattern, value):
            yield name, f"it takes {wanted}", EnvChange("unset", name)
    if framework.name == "torch":
        yield from _torch_problems(job, framework)
    if framework.name in ("jax", "tensorflow"):
        yield from _xla_problems(job, framework)
    if framework.name == "jax":
        yield from _jax_problems(job)
    limit = job.environment.get("CUPY_GPU_MEMORY_LIMIT") or ""
    if framework.name == "cupy" and re.fullmatch("0*[1-9][0-9]{0,5}", limit):
        yield "CUPY_GPU_MEMORY_LIMIT", "it counts bytes", EnvChange("unset", "CUPY_GPU_MEMORY_LIMIT")


@framework_check("framework-variable-invalid", topic="frameworks")
def variable_invalid(job: Job, framework: Framework) -> Iterator[Finding]:
    """A variable has a value that stops a framework as it starts.

    torch raises on a bad PYTORCH_CUDA_ALLOC_CONF, as with `=` for `:` or `true` for `True`. XLA aborts on
    a flag in XLA_FLAGS that it does not know, and flags come and go between releases, so their names are
    looked up in the installed library. The fix drops the bad part and keeps the rest.
    """
    if framework.build != "cuda":
        return
    for name, why, change in _problems(job, framework):
        yield fail(
            f"{framework} refuses the value of {name}",
            evidence=[("set", f"{name}={job.environment.get(name)}"), ("problem", why)],
            fixes=environment_fix(change),
        )


@framework_check("ptx-jit-setting", topic="frameworks")
def ptx_jit_setting(job: Job, framework: Framework) -> Iterator[Finding]:
    """A variable makes the driver ignore the only code that a framework has for this GPU.

    CUDA_FORCE_PTX_JIT=1 makes it ignore machine code, and most wheels hold no PTX for most GPUs.
    CUDA_DISABLE_PTX_JIT=1 makes it ignore PTX, which is all that a build older than the GPU has.
    """
    if framework.build != "cuda" or not framework.code:
        return
    unsupported = {
        "CUDA_FORCE_PTX_JIT": [sm for sm in job.target.archs if not serves(codes(framework, "ptx"), sm)],
        "CUDA_DISABLE_PTX_JIT": compiled_at_start(job, framework),
    }
    for name, archs in unsupported.items():
        if archs and job.environment.get(name) == "1":
            yield fail(
                f"With {name}=1, {framework} has no code for {gpus(archs)}",
                evidence=[("holds", " ".join(framework.code))],
                fixes=environment_fix(EnvChange("unset", name)),
            )


@framework_check("xla-libdevice-missing", topic="frameworks", follows=("cuda-runtime-not-installed",))
def libdevice_missing(job: Job, framework: Framework) -> Iterator[Finding]:
    """XLA, the compiler in JAX and TensorFlow, does not find libdevice or ptxas.

    It compiles kernels as the job runs, and takes both from the folder that `--xla_gpu_cuda_data_dir`
    names, from NVIDIA's nvcc wheel, or from /usr/local/cuda. Without them the GPU is listed, and the
    first compiled function fails. Install the wheel, or name a toolkit in XLA_FLAGS.
    """
    if not framework.missing_tools or not (framework.gpu_by_choice or not framework.faults):
        return
    fixes = []
    if framework.tools_root:
        root = framework.tools_root
        flag = "--xla_gpu_cuda_data_dir=" + (f'"{root}"' if " " in root else root)
        flags = f"{job.environment.get('XLA_FLAGS') or ''} {flag}".strip()
        fixes = environment_fix(EnvChange("set", "XLA_FLAGS", flags))
    major = framework.cuda[0]
    wheel = f"{cuda.wheel('nvcc', major)}=={major}.*"
    yield fail(
        f"{framework} does not find {' or '.join(framework.missing_tools)}, which it compiles kernels with",
        evidence=[("found", f"a toolkit in {framework.tools_root}")] if framework.tools_root else [],
        fixes=[*fixes, Fix(f"Install {wheel}", "safe", commands=wheels.install(job.python, wheel))],
    )


@framework_check("kernel-cache-unwritable", topic="frameworks")
def cache_unwritable(job: Job, framework: Framework) -> Iterator[Finding]:
    """A package cannot write the folder that it keeps compiled kernels in.

    CuPy's is `~/.cupy/kernel_cache` unless CUPY_CACHE_DIR names another, and Triton's `~/.triton/cache`. In
    a container that runs as a user with no home, or on a read-only file system, they raise before their
    first kernel.
    """
    if framework.unwritable_cache:
        # The folder must exist even when nothing is written there.
        changes = (EnvChange("set", "CUPY_CACHE_DIR", "/tmp"), EnvChange("set", "CUPY_CACHE_IN_MEMORY", "1"))
        yield fail(
            f"{framework} cannot write its kernel cache, {framework.unwritable_cache}",
            fixes=[
                *environment_fix(*(() if job.host.is_windows else changes)),
                Fix("Set CUPY_CACHE_DIR to a folder that you can write"),
            ],
        )


@framework_check("framework-preallocates-gpu", topic="frameworks", caused_by=("gpu-oom-other-process",))
def preallocates(job: Job, framework: Framework) -> Iterator[Finding]:
    """JAX or TensorFlow will take most of a GPU that others are using.

    On first use JAX reserves three quarters of the GPU's memory and TensorFlow nearly all that is free,
    so that whatever else runs there fails to allocate. It is reported only when over a tenth of the
    memory is already taken.
    """
    total, free = job.target.memory, job.target.free_memory
    if (
        framework.build != "cuda"
        or framework.faults
        or not total
        or free is None
        or free >= total * _SHARED_BELOW
    ):
        return
    variables = {name: value.lower() for name, value in job.environment.variables.items()}
    if framework.name == "jax":
        change = EnvChange("set", "XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        chosen = ("XLA_PYTHON_CLIENT_MEM_FRACTION", "XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_ALLOCATOR")
        grows = variables.get(change.name) in ("false", "0") or any(name in variables for name in chosen)
        taken = min(free, total * _JAX_SHARE)
    else:
        change = EnvChange("set", "TF_FORCE_GPU_ALLOW_GROWTH", "true")
        grows, taken = variables.get(change.name) == "true", free
    if framework.name in ("jax", "tensorflow") and not grows:
        yield warn(
            f"{framework} will reserve about {format_size(taken)} of a GPU that is already in use",
            evidence=[("free", f"{format_size(free)} of {format_size(total)}")],
            fixes=environment_fix(change),
        )
