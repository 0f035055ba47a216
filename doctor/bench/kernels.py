"""Picks the built code for a card, and launches its kernels. The geometry follows the files in cuda/."""

import ctypes
import gzip
import math
from ctypes import c_int, c_uint32, c_uint64, c_void_p
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gpudoctor.bench.device import Buffer, Device, Launch
from gpudoctor.bench.shapes import F16, Shape
from gpudoctor.core.archs import Code
from gpudoctor.core.errors import InputError, Unavailable

BUILT = Path(__file__).parent / "built"

_THREADS = 256
_STRIDING_BLOCKS_PER_SM = 8
_DECODE_THREADS = 128
_REFERENCE_TILE, _PLAIN_TILE, _PORTABLE_TILE = (64, 64), (128, 128), (128, 256)
_PORTABLE_SHARED, _TURING_SHARED = 96 << 10, 48 << 10
_HOPPER_THREADS, _HOPPER_SHARED, _HOPPER_CLUSTER = 384, 226 << 10, 2
_HOPPER_X_BOX, _HOPPER_W_BOX, _HOPPER_Y_BOX, _HOPPER_BOX_COLUMNS = 128, 128, 16, 64
# A CUtensorMap's size and alignment, and the enumerators that cuTensorMapEncodeTiled takes.
_MAP_BYTES, _MAP_ALIGNMENT = 128, 64
_FLOAT16, _NO_INTERLEAVE, _SWIZZLE_128B, _L2_PROMOTION_256B, _ZERO_FILL = 6, 0, 3, 3, 0


@dataclass(frozen=True)
class Operands:
    shape: Shape
    x: Buffer
    w: Buffer
    bias: Buffer


def codes_for(arch: int) -> list[Code]:
    """The shipped code that a card can run, best first: machine code, which needs no compiling, then PTX."""
    usable = [code for path in BUILT.iterdir() if (code := Code.parse(path.stem)) and code.runs_on(arch)]
    return sorted(usable, key=lambda code: (code.kind != "cubin", -code.sm))


def prefill_kernels(code: Code) -> list[str]:
    """The prefill kernels in that code, fastest first."""
    kernels = ["portable", "plain"] if code.sm >= 75 else ["plain"]
    return ["hopper", *kernels] if code.variant == "a" else kernels


def _tiles(shape: Shape, tile: tuple[int, int]) -> int:
    return math.ceil(shape.m / tile[0]) * math.ceil(shape.n / tile[1])


class Kernels:
    """The kernels, loaded on a device from the best code for it, unless `code` names another."""

    def __init__(self, device: Device, code: Code | None = None) -> None:
        usable = codes_for(device.card.arch)
        if not usable:
            raise Unavailable(f"the benchmark has no kernels for a card as old as sm_{device.card.arch}")
        self.device, self.code = device, code or usable[0]
        self.module = device.load(gzip.decompress((BUILT / f"{self.code}.gz").read_bytes()))

    def prefill_kernel(self, wanted: str | None) -> str:
        """The name of the fastest prefill kernel, or `wanted` if this card can run it."""
        usable = prefill_kernels(self.code)
        if wanted and wanted not in usable:
            card = f"{self.device.card.name} (sm_{self.device.card.arch})"
            raise InputError(f"the {wanted} kernel cannot run on the {card}; try {usable[0]}")
        return wanted or usable[0]

    def single(self, name: str, *arguments: Any) -> Launch:
        """A kernel of one thread."""
        return self.device.launcher(self.module, name, 1, 1, *arguments)

    def striding(self, name: str, *arguments: Any) -> Launch:
        """A kernel whose threads stride over an array of any length."""
        blocks = self.device.card.sm_count * _STRIDING_BLOCKS_PER_SM
        return self.device.launcher(self.module, name, blocks, _THREADS, *arguments)

    def layer(self, kernel: str, operands: Operands, y: Buffer) -> Launch:
        """The layer by `hopper`, `portable`, `plain`, `decode`, or `reference`, whose `y` is fp32."""
        shape = operands.shape
        paired_sms = self.device.card.sm_count // _HOPPER_CLUSTER * _HOPPER_CLUSTER
        ring = _PORTABLE_SHARED if self.code.sm >= 80 else _TURING_SHARED
        blocks, threads, shared = {
            "hopper": (paired_sms, _HOPPER_THREADS, _HOPPER_SHARED),
            "portable": (_tiles(shape, _PORTABLE_TILE), _THREADS, ring),
            "plain": (_tiles(shape, _PLAIN_TILE), _THREADS, 0),
            "decode": (shape.n, _DECODE_THREADS, 0),
            "reference": (_tiles(shape, _REFERENCE_TILE), _THREADS, 0),
        }[kernel]
        buffers: list[Any] = [operands.x.pointer, operands.w.pointer, operands.bias.pointer, y.pointer]
        if kernel == "hopper":
            buffers[0] = self._tensor_map(operands.x, shape.m, shape.k, _HOPPER_X_BOX)
            buffers[1] = self._tensor_map(operands.w, shape.n, shape.k, _HOPPER_W_BOX)
            buffers[3] = self._tensor_map(y, shape.m, shape.n, _HOPPER_Y_BOX)
        name, arguments = f"layer_{kernel}", (*buffers, *map(c_int, shape))
        return self.device.launcher(self.module, name, blocks, threads, *arguments, shared=shared)

    def _tensor_map(self, matrix: Buffer, rows: int, columns: int, box_rows: int) -> Any:
        storage = ctypes.create_string_buffer(_MAP_BYTES + _MAP_ALIGNMENT)
        padding = -ctypes.addressof(storage) % _MAP_ALIGNMENT
        aligned = (ctypes.c_char * _MAP_BYTES).from_buffer(storage, padding)
        sizes, strides = (c_uint64 * 2)(columns, rows), (c_uint64 * 1)(columns * F16)
        box, steps = (c_uint32 * 2)(_HOPPER_BOX_COLUMNS, box_rows), (c_uint32 * 2)(1, 1)
        self.device.cuda.call(
            "cuTensorMapEncodeTiled",
            *(aligned, _FLOAT16, len(sizes), c_void_p(matrix.address), sizes, strides, box, steps),
            *(_NO_INTERLEAVE, _SWIZZLE_128B, _L2_PROMOTION_256B, _ZERO_FILL),
        )
        return aligned
