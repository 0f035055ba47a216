"""Where each node ran, from ONNX Runtime's own profile."""

from __future__ import annotations

import json
import math
from typing import Any

_SUFFIX = "_kernel_time"
_READ_ONLY_SHAPES = ("Shape", "Size")
_COPIES = ("MemcpyFromHost", "MemcpyToHost")
_LARGEST_SHAPE_FLOATS = 16
_LARGEST_SHAPE_INTEGERS = 4096


def _is_small(tensor: dict[str, list[int]]) -> bool:
    for kind, shape in tensor.items():
        limit = _LARGEST_SHAPE_INTEGERS if "int" in kind or kind == "bool" else _LARGEST_SHAPE_FLOATS
        if math.prod(shape) > limit:
            return False
    return True


def _place(details: dict[str, Any]) -> str:
    if details["op_name"] in _COPIES:
        return "copy"
    if not details["provider"].startswith("CPU"):
        return "gpu"
    tensors = details.get("input_type_shape", []) + details.get("output_type_shape", [])
    # ONNX Runtime keeps arithmetic on shapes on the CPU on purpose.
    return "shape" if details["op_name"] in _READ_ONLY_SHAPES or all(map(_is_small, tensors)) else "cpu"


def read_placement(profile: str) -> list[dict[str, Any]]:
    """Each node once, with the time of its last run."""
    with open(profile, encoding="utf-8", errors="replace") as file:
        events = json.load(file, strict=False)
    nodes = {}
    for event in events:
        details = event.get("args", {})
        if event["name"].endswith(_SUFFIX) and "provider" in details:
            name = event["name"][: -len(_SUFFIX)]
            nodes[name, details.get("node_index")] = {
                "name": name,
                "op": details["op_name"],
                "place": _place(details),
                "host_ms": event["dur"] / 1000,
            }
    return list(nodes.values())
