"""Seeded random operands. The GPU makes them, and the CPU can make any part again, bit for bit."""

import math
from ctypes import c_float, c_uint64
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpudoctor.bench.device import Buffer
from gpudoctor.bench.kernels import Kernels, Operands
from gpudoctor.bench.shapes import F16, Shape

Indices = NDArray[np.int64]

_SUM_DEVIATION = 65536 / math.sqrt(3)  # Of the sum of four 16-bit fields.
_BIAS_DEVIATION = 0.5


@dataclass(frozen=True)
class RandomValues:
    """An endless sequence of near-normal fp16 values with mean 0. Must match `fill_random` in verify.cuh."""

    seed: int
    scale: float

    @classmethod
    def fresh(cls, random: np.random.Generator, deviation: float = 1.0) -> "RandomValues":
        return cls(int(random.integers(1 << 63)), deviation / _SUM_DEVIATION)

    def on_device(self, kernels: Kernels, count: int) -> Buffer:
        buffer = kernels.device.allocate(count * F16)
        arguments = (c_uint64(count), c_uint64(self.seed), c_float(self.scale))
        kernels.striding("fill_random", buffer.pointer, *arguments)()
        return buffer

    def at(self, indices: Indices) -> NDArray[np.float16]:
        bits = np.uint64(self.seed) + (indices + 1).astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
        bits = (bits ^ bits >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ bits >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
        bits ^= bits >> np.uint64(31)
        fields = bits[..., None].view(np.uint16)
        total: NDArray[np.float32] = np.einsum("...i->...", fields.astype(np.float32))
        return ((total - np.float32(2 * 0xFFFF)) * np.float32(self.scale)).astype(np.float16)


class LayerInputs:
    """Scaled as in a trained network, so that the sums spread over the non-linear range of GELU."""

    def __init__(self, shape: Shape, random: np.random.Generator) -> None:
        self.shape = shape
        self.x = RandomValues.fresh(random)
        self.w = RandomValues.fresh(random, shape.k**-0.5)
        self.bias = RandomValues.fresh(random, _BIAS_DEVIATION)

    def on_device(self, kernels: Kernels) -> Operands:
        m, n, k = self.shape
        x, w = self.x.on_device(kernels, m * k), self.w.on_device(kernels, n * k)
        return Operands(self.shape, x, w, self.bias.on_device(kernels, n))

    def exact(self, rows: Indices, columns: Indices) -> NDArray[np.float64]:
        """Those rows and columns of the layer's output, in float64 on the CPU."""
        along = np.arange(self.shape.k)
        x = self.x.at(rows[:, None] * self.shape.k + along).astype(np.float64)
        w = self.w.at(columns[:, None] * self.shape.k + along).astype(np.float64)
        # einsum starts no pool of BLAS threads.
        z = np.einsum("mk,nk->mn", x, w) + self.bias.at(columns)
        y: NDArray[np.float64] = z / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3)))
        return y
