"""The verified benchmark, for `check --bench` and `snapshot --bench`."""

from gpudoctor.core.declare import probe
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.settings import Settings
from gpudoctor.facts.bench import Bench
from gpudoctor.facts.driver import CudaProof, Nvml
from gpudoctor.facts.job import Trials
from gpudoctor.system.children import Deadline


@probe("the benchmark's kernels, in a child process")
def bench(
    settings: Settings,
    deadline: Deadline,
    proof: CudaProof | None,
    _nvml: Nvml | None,
    _trials: Trials | None,
) -> Bench:
    """The unused facts only make it wait: NVML must see the cards at rest, and `--deep` uses them."""
    if not settings.bench:
        raise Unavailable("the benchmark runs only with --bench")
    if proof is None or all(device.failure for device in proof.devices):
        raise Unavailable("there is no usable GPU to run the benchmark on")
    from gpudoctor.bench.runner import Options, run_benchmark

    return run_benchmark(proof.devices, Options(), deadline=deadline)
