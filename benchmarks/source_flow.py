"""Times the following of source, apart from the scan before it, on real projects.

Run: python benchmarks/source_flow.py PATH [PATH ...]
"""

import sys
import time
from pathlib import Path

from gpudoctor.project.programs.follow import follow
from gpudoctor.project.scanners.scan import scan

RUNS = 3


def main() -> None:
    for path in map(Path, sys.argv[1:]):
        project, seconds = scan(path), []
        for _ in range(RUNS):
            start = time.process_time()
            flow = follow(project)
            seconds.append(time.process_time() - start)
        print(
            f"{path}: {len(project.sources)} files, {min(seconds):.2f} s, {len(flow.unfinished)} unfinished"
        )


if __name__ == "__main__":
    main()
