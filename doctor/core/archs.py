"""Which GPU runs which compiled code."""

import re
from collections.abc import Iterable
from typing import Literal

from msgspec import Struct

# Tegra parts need a cubin of their own.
_TEGRA = {32, 53, 62, 72, 87, 101, 110}
# From CUDA 13.2, Orin also runs the code of Arm servers (torch/cuda/__init__.py of 2.14).
_FIRST_FOR_JETSON_AND_SERVER, _LIKE_A_SERVER = (13, 2), {87: 86}


class Code(Struct, frozen=True, order=True):
    """Machine code or PTX for one SM. Variant `a` is for that SM alone, and `f` for its family."""

    kind: Literal["cubin", "ptx"]
    sm: int
    variant: Literal["", "a", "f"] = ""

    def __str__(self) -> str:
        return f"{'sm' if self.kind == 'cubin' else 'compute'}_{self.sm}{self.variant}"

    @classmethod
    def parse(cls, text: str) -> "Code | None":
        """Reads nvcc's spelling, `sm_90a` or `compute_80`."""
        match = re.fullmatch(r"(sm|compute)_([0-9]{2,3})([af]?)", text)
        if not match:
            return None
        variant: Literal["", "a", "f"] = "a" if match[3] == "a" else "f" if match[3] else ""
        return cls("cubin" if match[1] == "sm" else "ptx", int(match[2]), variant)

    def runs_on(self, sm: int) -> bool:
        """PTX also needs a driver as new as the toolkit that made it."""
        if self.sm == sm or self.variant == "a":
            return self.sm == sm
        if self.kind == "ptx" and not self.variant:
            return self.sm < sm
        return self.sm // 10 == sm // 10 and self.sm < sm and not {self.sm, sm} & _TEGRA


def serves(codes: Iterable[Code], sm: int, cuda: tuple[int, ...] = ()) -> bool:
    """`cuda` is the one that compiled them, if it is known."""
    like = _LIKE_A_SERVER.get(sm, sm) if cuda >= _FIRST_FOR_JETSON_AND_SERVER else sm
    return any(code.runs_on(sm) or code.runs_on(like) for code in codes)
