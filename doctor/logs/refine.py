"""Reads the numbers in the few messages where numbers distinguish the causes.

Each function gets the message and what follows it, without spaces and in lower case. It returns the cause
to put first and the reason, or None.
"""

import re

from gpudoctor.core.units import format_size, parse_size

_SIZE = r"(\d{1,12}(?:\.\d{1,6})?[kmgt]ib|\d{1,15}b(?=ytes))"
_CONTEXT_BYTES = 2 << 30
"""What a process may itself hold outside torch's allocator: its context, kernels and workspaces."""
_OTHERS_SHARE = 0.25
_SLACK = 128 << 20
"""A request can fail with somewhat more than its size free. With much more, lack of room was not why."""

Refinement = tuple[str, str] | None


def _size(text: str, *patterns: str) -> int | None:
    for pattern in patterns:
        if match := re.search(pattern.replace("SIZE", _SIZE), text):
            return parse_size(match[1])
    return None


def torch_memory(text: str) -> Refinement:
    """Memory that is neither free nor torch's own is held by something else."""
    total = _size(text, "SIZEtotalcapacity", "totalcapaci?tyofSIZE")
    free = _size(text, "SIZE(?:ytes)?(?:is)?free")
    allocated = _size(text, "SIZE(?:ytes)?(?:already|is)allocated")
    if total is None or free is None or allocated is None:
        return None
    spare = _size(text, "SIZE(?:ytes)?isreserved", "SIZE(?:ytes)?cached") or 0
    reserved = _size(text, "SIZE(?:ytes)?reservedintotal") or allocated + spare
    own = _size(text, "thisprocesshasSIZE")
    elsewhere = total - free - (own or reserved)
    # On a small card, a context alone can be a large share.
    threshold = max(total * _OTHERS_SHARE, 0 if own else min(_CONTEXT_BYTES, total / 2))
    wanted = _size(text, "triedtoallocateSIZE") or 0
    if elsewhere > threshold and (not wanted or free < 2 * wanted + _SLACK) and wanted <= free + elsewhere:
        held = f"{format_size(elsewhere)} of {format_size(total)}"
        return "gpu-oom-other-process", f"{held} is neither free nor held by this process's torch"
    return "gpu-oom-workload", f"torch itself holds {format_size(reserved)} of {format_size(total)}"


def caffe_shapes(text: str) -> Refinement:
    """Shapes with the same number of elements mark Caffe's bug; others are a real mismatch."""
    match = re.search(r"shapeis\d*\((\d+)\);targetparamshapeis\d*\((\d+)\)", text)
    if match and match[1] != match[2]:
        return "user-code-bug", f"the layer has {match[2]} weights, and the file has {match[1]} for it"
    return ("caffe-resume-shape-mismatch", f"both shapes hold {match[1]} weights") if match else None


REFINERS = {"torch-memory": torch_memory, "caffe-shapes": caffe_shapes}
