"""Tells a program that ran out of GPU memory from one that failed for another reason."""

import re

_HOST = r"DefaultCPUAllocator|\bMemoryError\b|shared memory|\bshm\b|\bheap\b|host memory"
_CERTAIN = (
    r"out of memory|OutOfMemoryError|cudaErrorMemoryAllocation|_ERROR_OUT_OF_MEMORY|OOM when allocating"
    r"|RESOURCE_EXHAUSTED|ResourceExhaustedError|Failed to allocate memory for requested buffer"
    r"|Available memory of \d+ is smaller than requested|_STATUS_ALLOC_FAILED|_ALLOCATION_FAILED"
    r"|cudaSuccess \(2 vs\. 0\)|cu(?:da)?M(?:em)?alloc\w* failed|CUDA OOM"
)
# Libraries give these when they cannot get memory for a handle or a workspace, and for other causes too.
_POSSIBLE = (
    r"CUBLAS_STATUS_NOT_INITIALIZED|CUDNN_STATUS_(?:NOT_INITIALIZED|INTERNAL_ERROR)|CUFFT_INTERNAL_ERROR"
    r"|unable to find (?:a valid cuDNN algorithm|an engine)|Failed to get convolution algorithm"
)
_SOURCE_LINE_STARTS = ("except ", "if ", "raise ", "#")
_LONGEST_LINE = 2000


def out_of_memory_line(output: str, *, nearly_full: bool) -> str | None:
    """The last line of a failed program's output that shows it to have run out of GPU memory.

    A Python program is judged from its first traceback on: it may have survived an earlier warning.
    """
    pattern = re.compile(f"{_CERTAIN}|{_POSSIBLE}" if nearly_full else _CERTAIN, re.IGNORECASE)
    lines = [line[:_LONGEST_LINE].strip() for line in output.splitlines()]
    first = next((i for i, line in enumerate(lines) if "Traceback (most recent call last)" in line), 0)
    # In a traceback, lines of source can name the error that they handle.
    output_lines = (line for line in reversed(lines[first:]) if not line.startswith(_SOURCE_LINE_STARTS))
    return next((line for line in output_lines if pattern.search(line) and not re.search(_HOST, line)), None)
