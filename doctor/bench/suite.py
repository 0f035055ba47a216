"""The benchmark's worker process: runs the planned tests on one GPU, and reports after each."""

import time
from array import array
from collections.abc import Callable
from ctypes import c_int
from dataclasses import dataclass, field

import msgspec
import numpy as np
from msgspec.structs import replace

from gpudoctor.bench import peaks, plan
from gpudoctor.bench.device import Card, Device
from gpudoctor.bench.kernels import Kernels
from gpudoctor.bench.runner import BUSY_CODES, Request
from gpudoctor.bench.telemetry import Monitor
from gpudoctor.bench.timing import Stopwatch
from gpudoctor.bench.trials import copy_trial, layer_trial
from gpudoctor.bench.verify import WrongResult
from gpudoctor.core.errors import InputError, Unavailable
from gpudoctor.core.units import GIB
from gpudoctor.facts.bench import BenchResult, GpuBench, Speed, Stop
from gpudoctor.system.children import Record
from gpudoctor.workers.cuda import Cuda, CudaError

Emit = Callable[[Record], None]

_OUT_OF_MEMORY = 2
_STANDARD_TEST_BYTES = GIB
_MIN_DRIVER = 12000
_BUSY_SHARE = 0.1
# Seconds of warm-up and of timed runs. Prefill needs the longest, to reach the clock that power allows.
_PREFILL_SECONDS, _OTHER_SECONDS = (0.12, 0.3), (0.02, 0.08)
_SOAK_ROUND_SECONDS, _MAX_ROUNDS = 10.0, 500
_KEPT_TIMES = 1 << 20


@dataclass
class _Totals:
    """One test's measurements, accumulated over the rounds of a soak test."""

    times: "array[float]" = field(default_factory=lambda: array("d"))
    runs: int = 0
    error: float | None = None
    wrong: str | None = None


def main(message: Record, emit: Emit, cuda: Cuda | None = None) -> None:
    """Emits `progress` with a `label`, the `gpu` record as it grows, and `finished` or a `refusal`."""
    suite = _Suite(msgspec.convert(message, Request), emit)
    try:
        suite.run(cuda or Cuda())
        emit({"finished": True})
    except InputError as error:
        emit({"refusal": str(error)})
    except Unavailable as reason:
        suite.report(Stop("unusable", str(reason)))
    except CudaError as error:
        if error.code in BUSY_CODES:
            suite.report(Stop("busy", BUSY_CODES[error.code]))
        else:
            suite.report(Stop("crash" if suite.gpu.code else "unusable", f"{error}, during {suite.label}"))


class _Suite:
    def __init__(self, request: Request, emit: Emit) -> None:
        device, self.options, self.emit = request.device, request.options, emit
        self.gpu = GpuBench(ordinal=device.ordinal, name=device.name, sm=device.sm, seed=self.options.seed)
        self.monitor = Monitor(device.uuid)
        self.random = np.random.default_rng(self.options.seed)
        self.totals: dict[plan.Test, _Totals] = {}
        self.results: dict[plan.Test, BenchResult] = {}
        self.label = "start-up"
        self.shown: Record = {}

    def report(self, stop: Stop | None = None) -> None:
        results = tuple(self.results.values())
        gpu = replace(self.gpu, results=results, telemetry=self.monitor.summary(), stop=stop)
        self.emit({"gpu": msgspec.to_builtins(gpu)})

    def run(self, cuda: Cuda) -> None:
        if clients := self.monitor.mps_clients():
            self.gpu = replace(self.gpu, busy=f"it has {clients} other MPS clients")
        self._start(cuda)
        budget = plan.budget_of(cuda.memory()[0])
        while budget >= plan.LEAST_BUDGET:
            try:
                return self._run_rounds(self._tests(budget))
            except CudaError as error:
                if error.code != _OUT_OF_MEMORY or self.options.layers:
                    raise
            # Another process took the memory meanwhile, or a quota is tighter than the driver says.
            budget = min(budget // 2, _STANDARD_TEST_BYTES // 2, plan.budget_of(cuda.memory()[0]))
            self.results = {test: result for test, result in self.results.items() if result.wrong}
            self.totals = {test: self.totals[test] for test in self.results}
        return self.report(Stop("busy", BUSY_CODES[_OUT_OF_MEMORY]))

    def _start(self, cuda: Cuda) -> None:
        cuda.call("cuInit", 0)
        if cuda.get(c_int, "cuDriverGetVersion").value < _MIN_DRIVER:
            raise Unavailable("the benchmark's kernels need driver 525 or newer")
        self.device = Device(cuda, self.gpu.ordinal)
        self.kernels = Kernels(self.device)
        self.prefill_kernel = self.kernels.prefill_kernel(self.options.kernel)
        self.gpu = replace(self.gpu, sm_count=self.device.card.sm_count, code=str(self.kernels.code))
        self.stopwatch = Stopwatch(self.kernels, self._show_progress)
        self.started = time.monotonic()

    def _tests(self, budget: int) -> list[plan.Test]:
        if self.options.layers:
            return plan.chosen_tests(self.device.card, budget, list(self.options.layers))
        # A soak test runs all GPUs at once, and their host copies would compete for the bus.
        return plan.standard_tests(self.device.card, budget, host_copies=not self.options.duration)

    def _run_rounds(self, tests: list[plan.Test]) -> None:
        """One round, or for a soak as many as fit. Each has fresh inputs, and a wrong result ends them."""
        round_seconds = sum(sum(_seconds_for(test)) for test in tests)
        self.expected_seconds = self.options.duration or round_seconds
        end = self.started + (self.options.duration or 0)
        longest_round = max(_SOAK_ROUND_SECONDS, self.expected_seconds / _MAX_ROUNDS)
        while True:
            time_scale = max(1.0, min(end - time.monotonic(), longest_round) / round_seconds)
            for test in tests:
                self._run_test(test, time_scale)
                self.report()
            if time.monotonic() >= end or any(result.wrong for result in self.results.values()):
                return

    def _show_progress(self) -> None:
        fraction = min(1.0, (time.monotonic() - self.started) / self.expected_seconds)
        record = {"progress": round(fraction, 3), "label": self.label}
        if record != self.shown:
            self.emit(record)
            self.shown = record

    def _run_test(self, test: plan.Test, time_scale: float) -> None:
        self.label = f"{test.kind} {test.size}"
        self._show_progress()
        totals = self.totals.setdefault(test, _Totals())
        kernel = {"prefill": self.prefill_kernel, "decode": "decode"}.get(test.kind)
        try:
            with self.device.scope():
                self._measure(test, kernel, time_scale, totals)
        except WrongResult as error:
            totals.wrong = str(error)
        if (lost := self.stopwatch.take_lost_share()) > _BUSY_SHARE:
            busy = f"other processes had {lost:.0%} of its time, during {self.label}"
            self.gpu = replace(self.gpu, busy=busy)
        self.results[test] = BenchResult(
            kind=test.kind,
            size=test.size,
            kernel=kernel,
            full_size=test.full_size,
            speed=None if totals.wrong else _speed(test, kernel, totals, self.device.card),
            wrong=totals.wrong,
            error=None if totals.wrong else totals.error,
        )

    def _measure(self, test: plan.Test, kernel: str | None, time_scale: float, totals: _Totals) -> None:
        if isinstance(test, plan.LayerTest):
            assert kernel
            trial = layer_trial(self.kernels, test, kernel, self.random)
            totals.error = max(totals.error or 0, trial.error or 0)
        else:
            trial = copy_trial(self.kernels, test, self.random)
        warm_up, timed = _seconds_for(test)
        self.stopwatch.repeat(trial, warm_up)
        with self.monitor.sampling():
            times = self.stopwatch.repeat(trial, (warm_up + timed) * time_scale - warm_up)
        totals.runs += len(times)
        totals.times.extend(times)
        del totals.times[:-_KEPT_TIMES]


def _seconds_for(test: plan.Test) -> tuple[float, float]:
    return _PREFILL_SECONDS if test.kind == "prefill" else _OTHER_SECONDS


def _speed(test: plan.Test, kernel: str | None, totals: _Totals, card: Card) -> Speed:
    fast, median, slow = map(float, np.percentile(totals.times, (10, 50, 90)))
    peak = peaks.memory_bytes_per_second(card)
    if isinstance(test, plan.CopyTest):
        # A copy within the card reads each byte and writes it; the bus to the host has no known peak.
        work, peak = (2 * test.byte_count, peak) if test.kind == "device-copy" else (test.byte_count, None)
    elif test.kind == "decode":
        work = test.shape.traffic
    else:
        work = test.shape.operations
        peak = None if kernel == "plain" else peaks.tensor_operations_per_second(card)
    return Speed(
        rate=work / median / (1e12 if test.kind == "prefill" else 1e9),
        unit="TFLOP/s" if test.kind == "prefill" else "GB/s",
        seconds=median,
        spread=round((slow - fast) / median, 4),
        runs=totals.runs,
        peak_share=peak and round(work / median / peak, 4),
    )
