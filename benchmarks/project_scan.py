"""Times `gpudoctor check` on generated projects of 10,000 and 100,000 source files.

The targets are 3 s and 200 MB for the first, and at most 12 times that time for the second.
Then times long build files of many shapes, whose cost must grow in proportion to their length.
Run: python benchmarks/project_scan.py [FILES ... | --long]
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RUNS = 3
FILES_PER_FOLDER = 100
FAULT_EVERY = 101

PYTHON = '''
def step_{n}(model, loader, device, batch_size=None):
    """Runs one pass over the data, and returns the mean loss."""
    total = 0.0
    for inputs, labels in loader:  # Pinned, so that the copy overlaps.
        outputs = model(inputs.to(device, non_blocking=True))
        total += torch.nn.functional.cross_entropy(outputs, labels).item()
    return total / max(len(loader), 1)
'''
CPP = """
// Scales a row in place, and returns its sum.
static float scale_{n}(std::vector<float>& row, float factor) {{
  float sum = 0;
  for (auto& value : row) sum += value *= factor;
  return sum;
}}
"""
CUDA = """
__global__ void add_{n}(const float* a, float* b, int count) {{
  int i = blockIdx.x * blockDim.x + threadIdx.x;  /* one thread for each element */
  if (i < count) b[i] += a[i];
}}
void launch_{n}(const float* a, float* b) {{ add_{n}<<<8, 256>>>(a, b, 2048); cudaDeviceSynchronize(); }}
"""
# A name, its opening, a part that is repeated, how often, and a fault that one file in FAULT_EVERY gets.
KINDS = [
    *[("model{}.py", "import torch\n", PYTHON, 14, 'gpus = "0,1,2,3"\n')] * 8,
    *[("layer{}.cpp", "#include <vector>\n", CPP, 28, "void f() { cudaThreadSynchronize(); }\n")] * 4,
    *[("layer{}.h", "#pragma once\n", CPP, 12, "void g() { cudaThreadExit(); }\n")] * 2,
    *[("kernel{}.cu", "#include <cuda_runtime.h>\n", CUDA, 16, "void h() { cudaSetDevice(3); }\n")] * 2,
    (
        "run{}.sh",
        "#!/bin/bash\n",
        'python train.py --out "runs/{n}" || exit 1\n',
        20,
        "caffe train --gpu 0,1\n",
    ),
    ("config{}.yaml", "batch_size: 32\n", "layer_{n}: {{width: 64, depth: 3}}\n", 40, "gpus: [0, 1]\n"),
    ("rules{}.mk", "CFLAGS += -O2\n", "a{n}.o: a{n}.cu\n\t$(NVCC) $(F) -c $<\n", 20, "F = -arch=sm_35\n"),
    ("part{}.cmake", "", "add_library(a{n} a{n}.cu)\n", 20, "set(CMAKE_CUDA_ARCHITECTURES 35)\n"),
]

LENGTHS = (450, 900, 1800)
RULE = "a: a.cu\n\tnvcc $(ARCH) -c a.cu\n\tg++ a.o -o a $(LIBS)\n"
# A file's name, its opening, a part that is repeated with a count in place of `#`, and its end.
SHAPES = {
    "ARCH +=": ("Makefile", "", "ARCH += -gencode arch=compute_35,code=sm_35\n", RULE),
    "ARCH += valid": ("Makefile", "", "ARCH += -gencode arch=compute_80,code=sm_80\n", RULE),
    "ARCH, continued": ("Makefile", "ARCH = ", "-gencode arch=compute_35,code=sm_35 \\\n", "\n" + RULE),
    "ARCH, alternating": (
        "Makefile",
        "ARCH = ",
        "-gencode arch=compute_35,code=sm_35 -DA# \\\n",
        "\n" + RULE,
    ),
    "ifeq blocks": ("Makefile", "", "ifeq ($(O#),1)\nO# = 1\nARCH += -arch=sm_35\nendif\n", RULE),
    "variables": ("Makefile", "", "ARCH# = -arch=sm_35\nL# = -lcublas\n", RULE),
    "-L and -l": ("Makefile", "LIBS = ", "-L/opt/a#/lib -lcuda ", "\n" + RULE),
    "link rules": ("Makefile", "", "L# = -lcuda\na#: a.o\n\tg++ a.o -o a# $(L#)\n", RULE),
    "folders": ("Makefile", "", "D# = -I/usr/local/cuda-8.0/include/a#\n", RULE),
    "folders, one line": ("Makefile", "D = ", "-I/usr/local/cuda-8.0/include/a# ", "\n" + RULE),
    "roots": ("Makefile", "", "CUDA# = /usr/local/cuda-8.0\nI# = -I$(CUDA#)/include\n", RULE),
    "-std= and -I": ("Makefile", "", "F# = -std=c++11 -I$(CUDA)/include\nb#:\n\tnvcc $(F#)\n", RULE),
    "-std=, one line": ("Makefile", "F = ", "-std=c++11 -I$(CUDA)/include -arch=sm_35 ", "\n" + RULE),
    "compilers": ("Makefile", "", "C# = g++-4.8\nb#:\n\tnvcc -ccbin $(C#)\n", RULE),
    "CMake lists": (
        "CMakeLists.txt",
        "",
        "if(O#)\nlist(APPEND CMAKE_CUDA_ARCHITECTURES 35)\nendif()\n",
        "",
    ),
    "CMake variables": ("CMakeLists.txt", "", "set(CUDA_ARCH# 35)\n", ""),
    "CMake links": (
        "CMakeLists.txt",
        "project(a CXX)\n",
        "target_link_libraries(a# cuda -L/usr/local/cuda-8.0/lib64)\nset(F# -std=c++11)\n",
        "",
    ),
    "CMake, one command": ("CMakeLists.txt", "target_link_libraries(a ", "cuda -L/opt/a#/lib ", ")\n"),
    "shell lists": ("build.sh", "", 'A="$A -arch=sm_35"\n', "nvcc $A a.cu\n"),
    "shell variables": ("build.sh", "", 'B#="-arch=sm_35 -std=c++11"\n', "nvcc $B0 a.cu\n"),
    "shell links": (
        "build.sh",
        "",
        'if [ "$O#" = 1 ]; then nvcc -L/usr/local/cuda-8.0/lib64 -lcuda -o a# a.cu; fi\n',
        "",
    ),
}


def generate(root: Path, files: int) -> tuple[int, int]:
    """Returns the bytes written, and the number of faults."""
    bodies = [head + "".join(part.format(n=n) for n in range(times)) for _, head, part, times, _ in KINDS]
    size = 0
    for index in range(files):
        name, *_, fault = KINDS[index % len(KINDS)]
        folder = root / f"package{index // FILES_PER_FOLDER}"
        folder.mkdir(exist_ok=True)
        text = bodies[index % len(KINDS)] + fault * (index % FAULT_EVERY == 0)
        size += (folder / name.format(index)).write_text(text)
    (root / ".gitignore").write_text("build/\n*.o\n*.pyc\n__pycache__/\n/data\n")
    return size, len(range(0, files, FAULT_EVERY))


def run(root: Path, *flags: str) -> tuple[float, float, float, int]:
    """The whole command's wall seconds, CPU seconds, peak megabytes and failures."""
    flags += ("--arch", "90", "--gpus", "1", "--format", "json")
    with tempfile.TemporaryFile() as output:
        start = time.perf_counter()
        child = subprocess.Popen([sys.executable, "-m", "gpudoctor", "check", root, *flags], stdout=output)
        _, _, usage = os.wait4(child.pid, 0)
        wall = time.perf_counter() - start
        output.seek(0)
        failures = sum(each["status"] == "fail" for each in json.load(output)["findings"])
    return wall, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1000, failures


def measure(root: Path, faults: int) -> tuple[float, float, float]:
    wall, cpu, memory, failures = run(root, "--for", "project", "--cuda", "13.0")
    if failures != faults:
        sys.exit(f"{faults} faults were planted, but {failures} were reported")
    return wall, cpu, memory


def long_files() -> None:
    """These are checked against this machine, so that folders, libraries and compilers are looked up."""
    print(f"{'CPU seconds, for repeats':<26}", *(f"{length:>6}" for length in (1, *LENGTHS)))
    for shape, (name, opening, part, end) in SHAPES.items():
        seconds = []
        for length in (1, *LENGTHS):
            with tempfile.TemporaryDirectory() as folder:
                repeats = "".join(part.replace("#", str(count)) for count in range(length))
                Path(folder, name).write_text(opening + repeats + end)
                Path(folder, "a.cu").write_text("#include <thrust/sort.h>\n")
                seconds.append(run(Path(folder), "--for", "build")[1])
        print(f"{shape:<26}", *(f"{each:>6.2f}" for each in seconds), flush=True)


def many_files(counts: list[int]) -> None:
    first = None
    for files in counts:
        with tempfile.TemporaryDirectory() as folder:
            size, faults = generate(Path(folder), files)
            wall, cpu, memory = min(measure(Path(folder), faults) for _ in range(RUNS))
        first = first or wall
        print(
            f"{files:>7} files, {size / 1e6:.0f} MB, {faults} faults: {wall:.2f} s ({cpu:.2f} s of CPU), "
            f"{memory:.0f} MB at peak, {wall / first:.1f} times the first"
        )


def main() -> None:
    if "--long" not in sys.argv:
        many_files([*map(int, sys.argv[1:])] or [10_000, 100_000])
    if sys.argv[1:] in ([], ["--long"]):
        long_files()


if __name__ == "__main__":
    main()
