"""Scores `gpudoctor check` on real environments whose truth is known.

    python benchmarks/package_accuracy.py CASES.jsonl [--only NAME] [-- FLAGS OF CHECK]

Each line of CASES is an environment: `name`, `python`, and `env`, the variables to set. A broken one also
has `packages` and `causes`, any of which is right, and `require`. It is a hit if a failure that is no
consequence has one of the causes as its id and one of the packages in its summary; a fault of the driver
or the devices is no package's. In an environment that works, any failure is a false alarm.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from gpudoctor.engine import registry

WIDER = {
    "torch-torchvision-mismatch": "package-version-conflict",
    "jax-plugin-mismatch": "package-version-conflict",
    "framework-damaged": "package-damaged",
    "library-unusable": "package-damaged",
}
"""Ids that are special cases of a label."""
OF_THE_MACHINE = {id for id, check in registry.load().checks.items() if check.topic in ("driver", "devices")}


def roots(case: dict[str, Any], flags: list[str]) -> list[dict[str, Any]]:
    variables = os.environ | case.get("env", {})
    # Our own entries may hold the driver.
    folders = (case.get("env", {}).get("LD_LIBRARY_PATH"), os.environ.get("LD_LIBRARY_PATH"))
    variables["LD_LIBRARY_PATH"] = ":".join(filter(None, folders))
    required = [f"--require={name}" for name in case.get("require", ())]
    command = [sys.executable, "-m", "gpudoctor", "check", "--format=json", "--python", case["python"]]
    done = subprocess.run([*command, *required, *flags], env=variables, capture_output=True, check=False)
    report = json.loads(done.stdout)
    broke = [
        {"id": each["id"], "status": "fail", "summary": each["reason"]}
        for each in report["checks"]
        if each["status"] == "error"
    ]
    return [each for each in report["findings"] if not each.get("caused_by")] + broke


def is_hit(case: dict[str, Any], failures: list[dict[str, Any]]) -> bool:
    if "causes" not in case:
        return not failures
    # A framework is named as it is known: cupy for cupy-cuda12x, paddle for paddlepaddle-gpu, and NCCL.
    plain = (name.lower().replace("_", "-") for name in case["packages"])
    names = [
        re.sub(r"-(cuda\d+x|gpu)$|(?<=^paddle)paddle|^nvidia-(?=nccl)|(?<=nccl)-cu\d+", "", name)
        for name in plain
    ]
    return any(
        {each["id"], WIDER.get(each["id"])} & {*case["causes"]}
        and (
            each["id"] in OF_THE_MACHINE
            or any(name in each["summary"].lower().replace("_", "-") for name in names)
        )
        for each in failures
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("--only", action="append")
    parser.add_argument("flags", nargs="*")
    arguments = parser.parse_intermixed_args()
    cases = [json.loads(line) for line in arguments.cases.read_text().splitlines()]
    cases = [each for each in cases if not arguments.only or each["name"] in arguments.only]
    hits = 0
    for case in cases:
        found = roots(case, arguments.flags)
        hits += (hit := is_hit(case, [each for each in found if each["status"] == "fail"]))
        print("ok  " if hit else "MISS", case["name"], *case.get("packages", ()), *case.get("causes", ()))
        for each in found:
            if each["status"] != "note":
                print(f"       {each['status']} {each['id']}: {each['summary'][:200]}", flush=True)
    print(f"{hits} of {len(cases)}")


if __name__ == "__main__":
    main()
