"""The edits that stop a build from linking a library which newer toolkits do without."""

import re

from gpudoctor.core.findings import Edit
from gpudoctor.project.source import Source

_COMMA = re.compile(rb"[ \t]*,[ \t]*")


def retirement(source: Source, name: str, start: int, end: int, libdl: str) -> Edit | None:
    """`start:end` links the library `name`, and `libdl` would link libdl in its place."""
    if name == "nvToolsExt":  # NVTX 3 is all in headers, and opens the profiler with dlopen.
        return source.edit(start, end, libdl.encode())
    if name != "cublas_device":
        return None
    before, after = source.code[start - 1 : start], source.code[end : end + 1]
    if before == after and before in (b'"', b"'"):  # An empty argument would be taken for a file.
        if source.code.endswith((b"=", b"= "), 0, start - 1):
            return source.edit(start, end, b"")
        comma = _COMMA.match(source.code, end + 1) if source.language == "python" else None
        return source.edit(start - 1, comma.end() if comma else end + 1, b"")
    return source.edit(start - (before == b" "), end, b"")
