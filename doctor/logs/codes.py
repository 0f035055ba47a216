"""The error codes of CUDA, NVML, cuDNN, cuBLAS and NCCL, and the kernel's Xids, by number and by name."""

import re
from functools import cache
from typing import Literal, NamedTuple

from gpudoctor.data import table

Library = Literal["cuda", "nvml", "cudnn", "cublas", "nccl", "xid"]
LIBRARIES: dict[Library, str] = {
    "cuda": "CUDA error", "nvml": "NVML error", "cudnn": "cuDNN status", "cublas": "cuBLAS status",
    "nccl": "NCCL error", "xid": "Xid",
}  # fmt: skip


class Code(NamedTuple):
    library: Library
    number: int
    names: tuple[str, ...]
    meaning: str

    @property
    def label(self) -> str:
        return f"{LIBRARIES[self.library]} {self.number}"

    def __str__(self) -> str:
        names = f" ({', '.join(self.names)})" if self.names else ""
        return self.label + names + (f": {self.meaning}" if self.meaning else "")


@cache
def all_codes() -> dict[tuple[Library, int], Code]:
    rows = {**table("codes"), "xid": table("xid")}
    codes = (
        Code(library, int(number), tuple(row.get("names", ())), row.get("meaning", ""))
        for library in LIBRARIES
        for number, row in rows[library].items()
    )
    return {(code.library, code.number): code for code in codes}


def by_number(library: Library, number: int) -> Code | None:
    if library == "cuda":
        number = table("codes")["renumbered"].get(str(number), number)
    return all_codes().get((library, number))


@cache
def by_name() -> dict[str, Code]:
    """Of the two numbers that cuDNN has given to a name, the newer."""
    return {name: code for code in all_codes().values() for name in code.names}


def parse_code(text: str) -> Code | None:
    """The code that a user means by `Xid 79`, `cuda-error-35`, `35` or `CUDA_ERROR_NO_DEVICE`."""
    text = text.strip().lower()
    numbered = re.fullmatch(r"(?:([a-z]+?)[\W_]*)??(?:error|status|code|[\W_])*?([0-9]{1,9})", text)
    if numbered:
        library = next((name for name in LIBRARIES if name == (numbered[1] or "cuda")), None)
        return by_number(library, int(numbered[2])) if library else None
    return next((code for name, code in by_name().items() if name.lower() == text), None)
