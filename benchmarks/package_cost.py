"""The default check's CPU time, children included, and memory: on an environment, and as it grows.

    python benchmarks/package_cost.py ENV/bin/python

The larger environment has ten of each distribution, under other names and in folders of their own. Run this
from an install that is not editable.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

TIMES = 10


def cost(python, rounds, path=""):
    """The least and the median seconds of CPU, and the largest process's megabytes."""
    command = [sys.executable, "-m", "gpudoctor", "check", "--timeout=200", "--python", python]
    uses = []
    for _ in range(rounds):
        child = subprocess.Popen(command, stdout=subprocess.DEVNULL, env=os.environ | {"PYTHONPATH": path})
        _, status, use = os.wait4(child.pid, 0)
        if os.waitstatus_to_exitcode(status) not in (0, 1):
            sys.exit("check gave no verdict, so its cost means nothing")
        uses.append(use)
    seconds = [each.ru_utime + each.ru_stime for each in uses]
    return min(seconds), statistics.median(seconds), max(each.ru_maxrss for each in uses) * 1024 / 1e6


def copy(site, folder, suffix):
    """Hard links to every file, in a folder that is not on the import path, and renamed metadata that is."""
    subprocess.run(["cp", "-al", site, folder / suffix], check=True)
    for info in site.glob("*.dist-info"):
        name, _, rest = info.name.partition("-")
        renamed = folder / f"{suffix}_{name}-{rest}"
        renamed.mkdir()
        fields = (info / "METADATA").read_text()
        (renamed / "METADATA").write_text(re.sub(r"(?m)^(Name|Requires-Dist): ", rf"\1: {suffix}-", fields))
        (renamed / "RECORD").write_text(re.sub(r"(?m)^(?=.)", f"{suffix}/", (info / "RECORD").read_text()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path)
    parser.add_argument("--rounds", type=int, default=9)
    args = parser.parse_args()
    (site,) = args.python.parents[1].glob("lib/python3.*/site-packages")
    count = len(list(site.glob("*.dist-info")))
    line = "{} distributions: least {:.2f} s, median {:.2f} s, {:.0f} MB"
    print(line.format(count, *cost(args.python, args.rounds)), flush=True)
    with tempfile.TemporaryDirectory(dir=args.python.parents[2]) as folder:
        for number in range(1, TIMES):
            copy(site, Path(folder), f"copy{number}")
        print(line.format(count * TIMES, *cost(args.python, args.rounds, folder)))


if __name__ == "__main__":
    main()
