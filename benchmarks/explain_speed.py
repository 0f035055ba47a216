"""Times `gpudoctor explain --no-probe` on large logs whose one real error is at the very end.

    python benchmarks/explain_speed.py

The targets: 200 MB in 10 s of CPU and 150 MB of memory, and no stall on a single line of 10 MB.
"""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MB = 10**6
ERROR = "RuntimeError: CUDA error: no kernel image is available for execution on the device\n"
TRAINING = (
    "2026-01-05T10:{m:02}:{m:02}.{n}Z [rank{r}]: \x1b[32mINFO\x1b[0m step {n} loss {x:.5f} cuda:{r}\n",
    "Epoch {r}: {m}%|████▌     | {n}/999999 [00:{m:02}<10:00, {x:.2f}it/s]\r",
    "node{r}:{n}:{n} [{r}] NCCL INFO Channel {m:02}/0 : {r}[{r}] -> 0[0] via P2P/CUMEM\n",
    "validation error {x:.4f}, GPU memory {n} MiB allocated, checkpoint /data/run-{n:x}/model.pt\n",
)
BUILD = (
    "[{m}/900] /usr/local/cuda/bin/nvcc -I/usr/local/cuda/include -gencode arch=compute_80,code=sm_80 "
    "-c src/kernel_{n}.cu -o build/kernel_{n}.cu.o -lcudart -lcublas\n",
    "src/util_{n}.cpp:{m}:{r}: warning: 'cudaError_t cudaThreadSynchronize()' is deprecated\n",
    "dnn.hpp:{m}: warning: enumeration value 'CUDNN_STATUS_RUNTIME_IN_PROGRESS' not handled in switch\n",
    "/usr/bin/ld: skipping incompatible /usr/lib32/libm{n}.so when searching for -lm{n}\n",
    "  {m} |   cudaError_t error = cudaMalloc(&buffer_{n}, size);\n",
)
DOCKER = tuple(
    '{{"log":'
    + json.dumps(line, ensure_ascii=False)
    + ',"stream":"stdout","time":"2026-01-05T10:{m:02}:00.{n}Z"}}\n'
    for line in TRAINING
)
RANKS = (
    *TRAINING,
    '[rank{r}]: Traceback (most recent call last):\n[rank{r}]:   File "/env/site-packages/data/load.py", '
    "line {m}, in read\n[rank{r}]: OSError: cannot identify image file {n:x}.jpg\n",
)
CASES = (
    ("training log", 200, TRAINING),
    ("build log", 200, BUILD),
    ("Docker's JSON log", 200, DOCKER),
    ("log of tracebacks", 200, RANKS),
    ("one line", 10, tuple(line.rstrip() + " " for line in TRAINING + BUILD)),
    ("one line of near misses", 10, ("libcudnn undefined symbol: cannot find Loaded runtime cuda error ",)),
    ("one line of spaces", 10, (" " * 100,)),
)


def write(path, size, templates):
    rng = random.Random(0)
    lines = (
        rng.choice(templates).format(
            n=rng.randrange(10**6), m=rng.randrange(60), r=rng.randrange(8), x=rng.random()
        )
        for _ in range(20_000)
    )
    block = "".join(lines).encode()
    with path.open("wb") as file:
        while file.tell() < size:
            file.write(block)
        file.write(ERROR.encode())


def main():
    met = True
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log")
        for name, megabytes, templates in CASES:
            write(path, megabytes * MB, templates)
            command = [sys.executable, "-m", "gpudoctor", "explain", path, "--no-probe", "--format", "json"]
            start = time.perf_counter()
            with subprocess.Popen(command, stdout=subprocess.PIPE) as child:
                first = json.load(child.stdout)["findings"][0]["id"]
                usage = os.wait4(child.pid, 0)[2]
            seconds, memory = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / MB
            met &= seconds <= 10 and memory <= 150 and first == "gpu-arch-not-in-build"
            print(
                f"{name}, {path.stat().st_size / MB:.0f} MB: {time.perf_counter() - start:.2f} s, "
                f"{seconds:.2f} s CPU, {memory:.0f} MB {first}"
            )
    sys.exit(not met)


if __name__ == "__main__":
    main()
