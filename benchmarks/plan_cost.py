"""Times `gpudoctor plan ARGS...` from an empty cache, and counts the bytes that the machine receives.

Run it on an idle machine: the count is that of every network interface but the loopback.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNS = 3


def received() -> int:
    interfaces = (each for each in Path("/sys/class/net").glob("*/statistics") if each.parent.name != "lo")
    return sum(int((each / "rx_bytes").read_text()) for each in interfaces)


def measure(args: list[str]) -> tuple[float, int]:
    """Seconds and bytes."""
    with tempfile.TemporaryDirectory() as cache:
        before, start = received(), time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "gpudoctor", "plan", *args],
            env=os.environ | {"UV_CACHE_DIR": cache},
            stdout=subprocess.DEVNULL,
            check=True,
        )
        return time.perf_counter() - start, received() - before


if __name__ == "__main__":
    seconds, sizes = zip(*(measure(sys.argv[1:]) for _ in range(RUNS)), strict=True)
    print(f"{statistics.median(seconds):.1f} s, {statistics.median(sizes) / 1e6:.0f} MB (medians of {RUNS})")
