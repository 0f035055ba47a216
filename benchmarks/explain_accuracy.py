"""Scores `gpudoctor explain --no-probe` on labelled logs.

    python benchmarks/explain_accuracy.py LOGS.jsonl...

Each line is an object with `log` and `cause`, and optionally `id` and `also`, a list of causes that are
equally right. A log that shows no fault of the set-up has the cause `not-setup`, or `negative` true.
A log fails on a wrong cause if `explain` exits 1 and its first cause is neither `cause` nor in `also`.
"""

import argparse
import io
import json
from pathlib import Path
from typing import NamedTuple

from gpudoctor.logs import catalog
from gpudoctor.logs.decide import decide
from gpudoctor.logs.rank import rank
from gpudoctor.logs.scan import scan


class Result(NamedTuple):
    row: dict
    ids: list[str]
    fails: bool

    @property
    def is_negative(self):
        return self.row["cause"] == "not-setup" or self.row.get("negative", False)

    def is_right(self, among=1):
        return bool({self.row["cause"], *(self.row.get("also") or ())} & set(self.ids[:among]))


def diagnose(row):
    known = catalog.load()
    report = decide(rank(scan(io.BytesIO(row["log"].encode(errors="replace")), known)), known, None)
    return Result(row, [each.id for each in report.findings], report.exit_code == 1)


def share(flags):
    return f"{sum(flags)} of {len(flags)} ({sum(flags) / len(flags):.1%})" if flags else "none"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("logs", type=Path, nargs="+")
    parser.add_argument("--misses", action="store_true", help="also list each log that was misjudged")
    args = parser.parse_args()
    lines = [line for file in args.logs for line in file.read_text(encoding="utf-8-sig").split("\n")]
    results = [diagnose(json.loads(line)) for line in lines if line.strip()]
    for number, each in enumerate(results if args.misses else (), 1):
        if each.fails if each.is_negative else not each.is_right():
            got = (", ".join(each.ids[:3]) or "nothing") + (", and failed" if each.fails else "")
            print(f"{each.row.get('id', number)}: labelled {each.row['cause']}, got {got}")
    faults = [each for each in results if not each.is_negative]
    figures = {
        "cause first": [each.is_right() for each in faults],
        "cause first, without `also`": [each.ids[:1] == [each.row["cause"]] for each in faults],
        "cause in the first three": [each.is_right(3) for each in faults],
        "fail on the right cause": [each.fails and each.is_right() for each in faults],
        "fail on a wrong cause": [each.fails and not each.is_right() for each in faults],
        "nothing said": [not each.ids for each in faults],
        "negatives that fail": [each.fails for each in results if each.is_negative],
    }
    for name, flags in figures.items():
        print(f"{name}: {share(flags)}")


if __name__ == "__main__":
    main()
