"""Breaks real environments, follows the advice once, and checks them again.

    python benchmarks/install_for_real.py FOLDER [CASE ...]

The wheels are PyPI's, and the driver is the tests' fake one. uv must find each Python. It needs gcc,
the network and about 70 GB, mostly for uv's cache.
"""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from gpudoctor.planning.resolver import find_uv

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.cli import environment
from support.driver import fake_driver

DRIVERS = {
    470: ("470.256.02", 11040),
    535: ("535.216.01", 12020),
    550: ("550.127.05", 12040),
    570: ("570.133.20", 12080),
    580: ("580.65.06", 13000),
}


class Case(NamedTuple):
    """`installed` is there at first. With `plan`, that command's advice is followed, and else `fix`'s."""

    require: str
    installed: str
    sm: int
    driver: int
    python: str
    installer: str = "uv"
    plan: str = ""


CASES = {
    "torch-on-pascal": Case("torch", "torch torchvision", 61, 535, "3.11"),
    "old-torch-on-blackwell": Case("torch", "torch==2.5.1 torchvision torchaudio", 120, 570, "3.12"),
    "onnxruntime-for-cpu": Case("onnxruntime", "onnxruntime", 90, 580, "3.10", "pip"),
    "onnxruntime-on-b200": Case("onnxruntime", "onnxruntime-gpu[cuda,cudnn]", 100, 580, "3.12"),
    "onnxruntime-on-cuda-11": Case("onnxruntime", "onnxruntime", 75, 470, "3.9"),
    "jax-for-cpu": Case("jax", "jax", 90, 580, "3.10"),
    "jax-on-volta": Case("jax", "jax[cuda13]", 70, 580, "3.13"),
    "tensorflow-on-volta": Case("tensorflow", "tensorflow[and-cuda]", 70, 535, "3.12"),
    "cupy-for-cuda-13": Case("cupy", "cupy-cuda13x[ctk]", 86, 550, "3.14"),
    "no-cupy": Case("cupy", "numpy", 61, 535, "3.9", "pip"),
    "vllm-on-an-old-driver": Case("vllm", "vllm", 86, 550, "3.12"),
    "plan-vllm": Case("vllm", "torch", 70, 535, "3.11", plan="vllm"),
    "plan-faster-whisper": Case("ctranslate2", "numpy", 86, 580, "3.12", plan="faster-whisper"),
    "plan-beside-torch": Case("torch,jax", "torch==2.8.0", 90, 580, "3.12", plan="jax"),
}


def failures(report):
    return [each["id"] for each in report["findings"] if each["status"] == "fail"]


def run(case, folder):
    """The ids that fail before and after, and the commands between."""
    uv, python = find_uv(), folder / "env/bin/python"
    version, cuda = DRIVERS[case.driver]
    path = f"{Path(uv).parent}{os.pathsep}{os.environ['PATH']}"
    env = environment(
        {**fake_driver(SM=case.sm, CUDA=cuda, DRIVER=version), "PATH": path, "VIRTUAL_ENV": None}
    )

    def shell(*words, first=""):
        line = f"{first}\n{shlex.join(map(str, words))}"
        return subprocess.run(["sh", "-c", line], env=env, cwd=folder, capture_output=True, text=True)

    def ours(command, *words, first=""):
        return shell(sys.executable, "-m", "gpudoctor", command, "--python", python, *words, first=first)

    if case.installer == "pip":
        shell(shell(uv, "python", "find", case.python).stdout.strip(), "-m", "venv", "env").check_returncode()
    else:
        shell(uv, "venv", "--python", case.python, "env").check_returncode()
    shell(uv, "pip", "install", "--python", python, *case.installed.split()).check_returncode()
    gate = ("--require", case.require, "--for", "run")
    before = failures(json.loads(ours("check", *gate, "--format", "json").stdout))
    if case.plan:
        plan = json.loads(ours("plan", *case.plan.split(), "--format", "json").stdout)
        (folder / "fix.sh").write_text(
            "set -e\n" + "\n".join(shlex.join(each["argv"]) for each in plan["commands"])
        )
    else:
        ours("fix", *gate, "--out", ".").check_returncode()
    done = shell("sh", "fix.sh")
    if case.plan:
        (folder / "env.sh").write_text(ours("env").stdout if "gpudoctor env" in str(plan["notes"]) else "")
    report = ours("check", *gate, "--format", "json", first=". ./env.sh")
    after = failures(json.loads(report.stdout)) + ([done.stderr[-500:]] if done.returncode else [])
    commands = [
        line
        for line in (folder / "fix.sh").read_text().splitlines()
        if " install " in line and line[0] != "#"
    ]
    return before, after, commands


def main():
    cured, names = 0, sys.argv[2:] or list(CASES)
    for name in names:
        folder = Path(sys.argv[1], name).absolute()
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        before, after, commands = run(CASES[name], folder)
        shutil.rmtree(folder)
        cured += bool(before) and not after
        print(f"{name}: {before} -> {after or 'passes'}", *commands, sep="\n    ", flush=True)
    print(f"{cured} of {len(names)} failed before, and pass after one round")
    return 0 if cured == len(names) else 1


if __name__ == "__main__":
    sys.exit(main())
