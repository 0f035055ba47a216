"""Faults that are written in a roundabout way, and sound files that look like faults."""

import random

import pytest

from gpudoctor.project.scanners.scan import scan
from support.edits import write
from support.projects import ARCH_IDS, assert_becomes, fixed

IDS = (*ARCH_IDS, "device-index-out-of-range")
MACHINE = {"cuda": (13, 0), "arch": (90,), "gpus": 1}

# A file, and what stands in place of its last `@` before and after the fix.
FIXED = [
    ("a.py", 'os.environ.setdefault("CUDA_VISIBLE_DEVICES", "@")', "0,1", "0"),
    (
        "Makefile",
        "L := @\nF := $(foreach a,$(L),-gencode arch=$(a:sm%=compute%),code=$(a))",
        "sm_50 sm_90",
        "sm_90",
    ),
    ("a.py", '@click.option("--gpus", default="@")\ndef main(gpus): pass', "0,1", "0"),
    ("a.py", "s = MirroredStrategy([@])", '"/gpu:0", "/gpu:1"', '"/gpu:0"'),
    ("Makefile", "F = -arch=sm_@\nifeq ($(CUDA_MAJOR),11)\nF = -arch=sm_35\nendif", "60", "90"),
    ("a.py", "gpus: List[int] = field(default_factory=lambda: [@])", "0, 1", "0"),
    ("a.py", "gpu_id: Optional[int] = @", "1", "0"),
    (
        "Makefile",
        "F = @",
        "-arch=compute_50 -O3 -code=sm_50 -code=sm_52",
        "-arch=compute_90 -O3 -code=sm_90 -code=sm_90",
    ),
    ("Makefile", "F = @", "-code=sm_60 -arch=compute_60", "-code=sm_90 -arch=compute_90"),
    ("CMakeLists.txt", 'set(OURS "@")\nset(CMAKE_CUDA_ARCHITECTURES ${OURS})', "60;80", "80"),
    ("setup.py", 'ours = "@"\nos.environ["TORCH_CUDA_ARCH_LIST"] = ours', "6.0;9.0", "9.0"),
    ("setup.py", 'for cc in (@):\n    f.append("-arch=sm_%d" % cc)', "60, 90", "75, 90"),
    ("a.sh", 'L=(@)\nfor a in "${L[*]}"; do nvcc -arch=sm_$a a.cu; done', "60 90", "90"),
    ("a.sh", "export TORCH_CUDA_ARCH_LIST=@", "8.0", "8.0\\;9.0"),
    ("a.sh", "accelerate launch @ a.py", "--multi_gpu --num_processes 4", "--num_processes 1"),
    ("a.sh", "N=@\ntorchrun --nproc_per_node=$N a.py", "4", "1"),
    ("a.sh", "deepspeed --include localhost:@ a.py", "0,1", "0"),
    ("a.sh", "bash tools/dist_train.sh a.py @", "8", "1"),
    ("a.py", "d = @\ntorch.cuda.set_device(d)", "2", "0"),
    ("a.py", "x = torch.zeros(3, device=@)", "1", "0"),
    ("a.py", "gpu_ids = (@)", '"0", "1"', '"0",'),
    ("a.py", 'gpu_id = int(os.getenv("GPU_ID", "@"))', "2", "0"),
    ("a.py", "m = DataParallel(m, [@])", "0, 1", "0"),
    ("a.cu", "#define WHICH @\nint main() { cudaSetDevice(WHICH); }", "2", "0"),
    ("a.cpp", "torch::Device d(torch::kCUDA, @);", "1", "0"),
    ("compose.yaml", "devices:\n  - driver: nvidia\n    count: @", "2", "1"),
]

QUIET = [
    ("a.py", "def run(rank): torch.cuda.set_device(rank)\nrank = 1"),
    ("a.py", 'd = torch.cuda.device_count() > 1 and "cuda:1" or "cuda:0"'),
    ("a.cu", "void f() { int n; cudaGetDeviceCount(&n); assert(n >= 2); cudaSetDevice(1); }"),
    ("a.py", 'if dist.get_rank() == 1:\n    x.to("cuda:1")'),
    ("Makefile", "F = -arch=sm_60\nifeq ($(CUDA_MAJOR),13)\nF = -arch=sm_90\nendif"),
    ("Makefile", "SMS ?= 50 90\nifeq ($(CUDA_MAJOR),13)\nSMS := $(filter-out 50,$(SMS))\nendif"),
    ("a.py", 'USAGE = "run with --gpus 0,1"'),
    ("a.py", 'import torch\nCODES = {"host": 1, "device": 2}'),
    ("a.py", "GPU_ID = 1\nif torch.cuda.device_count() > GPU_ID:\n    torch.cuda.set_device(GPU_ID)"),
    ("a.cu", 'void f() { strncmp(a, "-device", 7); cudaSetDevice(d); }'),
    (
        "Makefile",
        "OLD = -arch=sm_60\nifeq ($(shell test $(CUDA_MAJOR) -lt 13; echo $$?),0)\nF = $(OLD)\nendif",
    ),
    ("a.py", "class Kind(IntEnum):\n    CPU = 1\n    GPU = 2"),
    ("a.py", 'try:\n    x.to("cuda:1")\nexcept RuntimeError:\n    x.to("cpu")'),
    ("a.py", "num_gpus = 8\nnum_gpus = min(num_gpus, torch.cuda.device_count())"),
    ("a.py", 'p.add_argument("--on", choices=["cuda:0", "cuda:1"])'),
    ("a.py", 'p.add_argument("--gpu", type=int, default=1, help="1 for the GPU, 0 for CPU")'),
    ("a.py", "import torch\ncamera = cv2.VideoCapture(device_id=2)"),
    ("a.py", "d = 2\nd = choose()\ntorch.cuda.set_device(d)"),
    ("a.cu", "int main() { int n, d = 1; cudaGetDeviceCount(&n); if (n > 1) cudaSetDevice(d); }"),
    ("a.yaml", "microphone:\n  rate: 16000\n  device_id: 3"),
    ("a.yaml", "accelerator: cpu\ndevices: 4"),
    ("results.json", '{"gpus": 8}'),
]


@pytest.mark.parametrize(("name", "text", "old", "new"), FIXED)
def test_is_found_and_fixed(tmp_path, name, text, old, new):
    before, after = (each.join(text.rsplit("@", 1)) + "\n" for each in (old, new))
    assert_becomes(tmp_path, name, before, after, IDS, **MACHINE)


@pytest.mark.parametrize(("name", "text"), QUIET)
def test_raises_nothing(tmp_path, name, text):
    assert_becomes(tmp_path, name, text + "\n", None, IDS, **MACHINE)


def test_a_late_value_is_moved_in_range(tmp_path):
    setting, start = 'os.environ["CUDA_VISIBLE_DEVICES"] = "%d"\n', "import torch\ntorch.cuda.init()\n"
    before, after = "import os\n" + start + setting % 2, "import os\n" + setting % 0 + start
    both = (*IDS, "cuda-visible-devices-set-too-late")
    assert fixed(tmp_path, {"a.py": before}, both, **MACHINE)["a.py"].decode() == after


def test_a_script_that_is_too_slow_to_parse_is_skipped(tmp_path, monkeypatch):
    monkeypatch.setattr("gpudoctor.project.source.MAX_SHELL_SECONDS", 0)
    noise = bytes(random.Random(1).choices(range(1, 256), k=2000))
    write(tmp_path, {"a.sh": b"train --gpus 0,1\n" + noise})
    assert [each.path for each in scan(tmp_path).skipped] == ["a.sh"]
