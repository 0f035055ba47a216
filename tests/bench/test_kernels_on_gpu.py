"""The real kernels and the real verifier. These need a GPU; compute-sanitizer can run them too."""

import struct

import numpy as np
import pytest

from gpudoctor.bench.device import Device
from gpudoctor.bench.inputs import LayerInputs, RandomValues
from gpudoctor.bench.kernels import Kernels, codes_for, prefill_kernels
from gpudoctor.bench.plan import CopyTest, LayerTest
from gpudoctor.bench.shapes import F16, Shape
from gpudoctor.bench.timing import Stopwatch
from gpudoctor.bench.trials import copy_trial, layer_trial
from gpudoctor.bench.verify import POISON, LayerVerifier, RepeatCheck, WrongResult
from gpudoctor.core.units import MIB
from gpudoctor.workers.cuda import Cuda
from support.tools import need_gpu

SHAPE = Shape(700, 1032, 520)
# Around the edges of tiles, clusters and steps of k; the last gives each Hopper block several tiles.
ODD_SHAPES = [
    (1, 8, 8), (1, 1032, 4104), (2, 8, 8), (127, 248, 56), (129, 264, 72), (257, 520, 328), (7, 65536, 8),
    (65536, 8, 16), (3, 16, 65536), (3001, 3592, 200),
]  # fmt: skip


@pytest.fixture(scope="module")
def builds():
    """Every shipped build that this card runs, the PTX for older and for future cards included."""
    need_gpu()
    cuda = Cuda()
    cuda.call("cuInit", 0)
    device = Device(cuda, 0)
    return [Kernels(device, code) for code in codes_for(device.card.arch)]


@pytest.fixture
def kernels(builds):
    with builds[0].device.scope():
        yield builds[0]


@pytest.fixture
def random():
    return np.random.default_rng(7)


@pytest.fixture
def layer(kernels, random):
    """A verifier, and a right output for a test to damage."""
    inputs = LayerInputs(SHAPE, random)
    operands = inputs.on_device(kernels)
    verifier, y = (
        LayerVerifier(kernels, inputs, operands, random),
        kernels.device.allocate(SHAPE.m * SHAPE.n * F16),
    )
    kernels.layer(kernels.prefill_kernel(None), operands, y)()
    assert verifier.verify(y) < 3e-4
    return verifier, y


def elements(y, row, column, count=1):
    return y.part((row * SHAPE.n + column) * F16, count * F16)


@pytest.mark.parametrize("sides", ODD_SHAPES, ids=str)
def test_every_kernel_of_every_build_is_right_and_repeats(builds, random, sides):
    shape = Shape(*sides)
    for kernels in builds:
        for kernel in prefill_kernels(kernels.code) + ["decode"] * (shape.m == 1):
            with kernels.device.scope():
                trial = layer_trial(kernels, LayerTest(shape, False, MIB), kernel, random)
                kernels.device.time([trial.run] * 2, trial.prepare, trial.check.queue)
                trial.check.settle(2)
                assert trial.error < 5e-4, (kernels.code, kernel)


def test_no_kernel_writes_outside_its_output(kernels, random):
    shape, guard = Shape(129, 264, 72), MIB
    operands, size = LayerInputs(shape, random).on_device(kernels), shape.m * shape.n * F16
    padded = kernels.device.allocate(size + 2 * guard)
    for kernel in prefill_kernels(kernels.code):
        kernels.device.fill(padded, POISON)
        kernels.layer(kernel, operands, padded.part(guard, size))()
        content = kernels.device.read(padded)
        assert set(content[:guard] + content[-guard:]) == {POISON}, kernel


def test_the_cpu_makes_the_same_inputs(kernels, random):
    values, count = RandomValues.fresh(random), 100_000
    assert kernels.device.read(values.on_device(kernels, count)) == values.at(np.arange(count)).tobytes()


def test_one_slightly_wrong_element_is_caught(kernels, layer):
    verifier, y = layer
    (value,) = struct.unpack("e", kernels.device.read(elements(y, 431, 77)))
    kernels.device.write(elements(y, 431, 77), struct.pack("e", value + 0.01))
    with pytest.raises(WrongResult, match=r"^1 of 722,400 elements is wrong: y\[431\]\[77\] is "):
        verifier.verify(y)


def test_an_unwritten_tile_is_caught(kernels, layer):
    verifier, y = layer
    for row in range(128, 256):
        kernels.device.fill(elements(y, row, 256, 256), POISON)
    with pytest.raises(WrongResult, match=r"^32,768 of .* y\[128\]\[256\] was never written"):
        verifier.verify(y)


@pytest.mark.parametrize("value", ["nan", "inf"])
def test_a_value_that_is_not_finite_is_caught(kernels, layer, value):
    verifier, y = layer
    kernels.device.write(elements(y, SHAPE.m - 1, SHAPE.n - 1), struct.pack("e", float(value)))
    with pytest.raises(WrongResult, match=rf"^1 of .* y\[699\]\[1031\] is {value}"):
        verifier.verify(y)


def test_an_output_and_a_reference_that_are_wrong_alike_are_caught(kernels, layer):
    verifier, y = layer
    kernels.device.fill(y, 0)
    kernels.device.fill(verifier.reference, 0)
    with pytest.raises(WrongResult, match="float64 on the CPU"):
        verifier.verify(y)


def test_one_flipped_bit_in_a_repeat_is_caught(kernels, layer):
    _, y = layer
    again = kernels.device.allocate(y.size)
    kernels.device.copy(again, y)
    (byte,) = kernels.device.read(again.part(1000, 1))
    kernels.device.write(again.part(1000, 1), bytes([byte ^ 1]))
    check = RepeatCheck(kernels, again, y)
    check.queue()
    with pytest.raises(WrongResult, match=r"^1 of .* at byte 992"):
        check.settle(1)


@pytest.mark.parametrize("kind", ["device-copy", "host-to-device", "device-to-host"])
def test_copies_are_timed_and_one_that_did_not_happen_is_caught(kernels, random, kind):
    trial = copy_trial(kernels, CopyTest(kind, MIB, False), random)
    assert min(Stopwatch(kernels, lambda: None).repeat(trial, 0)) > 0
    trial.check.queue()
    with pytest.raises(WrongResult, match=r"^65,536 of 65,536"):
        trial.check.settle(1)
