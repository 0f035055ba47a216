"""Prints the CPU time and the memory that reading an environment's frameworks takes.

Usage: python benchmarks/frameworks.py PYTHON
"""

import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

from gpudoctor.core.settings import Settings
from gpudoctor.probes.frameworks import cuda_libraries, frameworks
from gpudoctor.probes.python import python_environment
from gpudoctor.system.children import Deadline

RUNS = 7


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def once(python: str) -> None:
    memory, start = peak_mib(), time.process_time()
    environment = python_environment.function(Settings(python=Path(python)), Deadline.after(20))
    found = frameworks.function(environment, cuda_libraries.function(environment))
    print(time.process_time() - start, peak_mib() - memory, ", ".join(map(str, found.installed)))


def main(python: str) -> None:
    """Each run is a new process, so that imports count and nothing is cached."""
    command = [sys.executable, __file__, python, "--once"]
    rows = [subprocess.check_output(command, text=True).split(" ", 2) for _ in range(RUNS)]
    seconds, mib = (statistics.median(float(row[column]) for row in rows) for column in (0, 1))
    print(f"{seconds * 1000:.0f} ms of CPU and {mib:.0f} MiB, median of {RUNS}: {rows[0][2].strip()}")


if __name__ == "__main__":
    (once if sys.argv[2:] else main)(sys.argv[1])
