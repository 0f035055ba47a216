"""GPU ids, counts of GPUs, and batch sizes."""

import pytest

from gpudoctor.checks.project.gpu_load import batch_too_large
from gpudoctor.core.settings import Settings
from gpudoctor.core.units import GIB
from gpudoctor.facts.target import Target
from gpudoctor.project.scanners.scan import scan
from gpudoctor.testing import run_check
from support.edits import write
from support.fixing import assert_edits_are_sound
from support.projects import assert_becomes, findings, places

ORDINALS, BOTH = ["device-index-out-of-range"], ["device-index-out-of-range", "batch-too-large"]

# A line, with the numbers before and after its fix for two GPUs.
FIXED = [
    ("runs/test/model.py", 'gpus = "{}"', "0,1,2", "0,1"),
    ("a.py", "GPUS = ({})", "2, 3", "0, 1"),
    ("a.py", "m = torch.nn.DataParallel(m, device_ids=list(range({})))", "4", "2"),
    ("a.py", 'print(x.to("cuda:{}"))', "2", "0"),
    ("a.sh", "python a.py --gpu_ids {} 2>&1", "0 1 2", "0 1"),
    ("a.sh", 'gpus="{}" #"0,1,2"', "0,1,2,3", "0,1"),
    ("a.sh", "caffe train --gpu {} 2>&1", "2,3", "0,1"),
    ("a.sh", "caffe train -gpu={}", "3", "1"),
    ("a.sh", "./darknet detector train -gpus {}", "0,1,2,3", "0,1"),
    ("a.sh", "CUDA_VISIBLE_DEVICES={} python train.py", "4", "0"),
    ("a.sh", 'export CUDA_VISIBLE_DEVICES="{}"', "1,5", "1,0"),
    ("a.sh", "export CUDA_VISIBLE_DEVICES=${{CUDA_VISIBLE_DEVICES:-{}}}", "2,3", "0,1"),
    ("a.sh", "GPU={}\nCUDA_VISIBLE_DEVICES=$GPU python a.py", "2", "0"),
    ("a.sh", "torchrun --nproc_per_node={} train.py", "8", "2"),
    ("a.sh", "torchrun --nnodes 2 \\\n  --nproc-per-node {} \\\n  train.py", "8", "2"),
    ("a.sh", "GPUS=${{GPUS:-{}}}", "8", "2"),
    ("a.sh", "deepspeed --num_gpus {} a.py", "4", "2"),
    ("a.sh", "accelerate launch --num_processes {} a.py", "4", "2"),
    ("a.sh", "horovodrun -np {} python a.py", "4", "2"),
    ("a.sh", "vllm serve m --tensor-parallel-size {}", "4", "2"),
    ("a.sh", "python a.py --device cuda:{}", "3", "1"),
    ("a.sh", "CUDA_VISIBLE_DEVICES=1 python a.py --gpu {}", "1", "0"),
    ("Makefile", "train:\n\tpython a.py --gpu-ids {}", "0,1,2", "0,1"),
    ("Dockerfile", "FROM a\nENV CUDA_VISIBLE_DEVICES {}", "3", "1"),
    ("a.py", 'print \'caffe\'\nconfig.gpus = "{}" #gpus = "0"', "0,1,2", "0,1"),
    ("a.py", "m = torch.nn.DataParallel(m, device_ids=[{}])", "0, 1, 2, 3", "0, 1"),
    ("a.py", 'x = x.to("cuda:{}")', "2", "0"),
    ("a.py", 'd = torch.device("cuda:{}" if torch.cuda.is_available() else "cpu")', "3", "1"),
    ("a.py", 'd = torch.device("cuda", {})', "2", "0"),
    ("a.py", "torch.cuda.set_device({})", "2", "0"),
    ("a.py", "x = x.cuda({})", "2", "0"),
    ("a.py", 'with tf.device("/device:GPU:{}"):\n    pass', "2", "0"),
    ("a.py", "os.environ['CUDA_VISIBLE_DEVICES'] = '{}'", "2, 3", "0, 1"),
    ("a.py", 'p = [("CUDAExecutionProvider", {{"device_id": {}}})]', "2", "0"),
    ("a.py", 'p.add_argument("-g", "--gpu", type=int,\n    default={}, help="GPU 7")', "2", "0"),
    ("a.py", 'p.add_argument("--gpus", default="{}")', "0,1,2", "0,1"),
    ("a.py", "t = Trainer(gpus={})", "4", "2"),
    ("a.py", 'os.system("caffe train --gpu {}")', "0,1,2", "0,1"),
    ("a.py", 'if torch.cuda.device_count() > 1:\n    x.to("cuda:{}")', "3", "1"),
    ("a.py", 'if torch.cuda.device_count() > 4:\n    x.to("cuda:4")\nx.to("cuda:{}")', "3", "1"),
    ("a.py", 'os.environ["CUDA_VISIBLE_DEVICES"] = "1"\nx.to("cuda:{}")', "1", "0"),
    ("a.yaml", "gpu_ids: [{}]  # 4", "0, 1, 2", "0, 1"),
    ("a.yaml", "gpus:\n  - {}", "0\n  - 1\n  - 2", "0\n  - 1"),
    ("a.yaml", "device: cuda:{}", "2", "0"),
    ("a.yaml", "distributed_type: MULTI_GPU\nnum_processes: {}", "8", "2"),
    ("a.json", '{{"n_gpu": {}, "lr": 3}}', "4", "2"),
    ("a.toml", "gpus = [{}]", "2, 3", "0, 1"),
    ("solver.prototxt", "solver_mode: GPU\ndevice_id: {}", "2", "0"),
    ("a.cu", "int main() {{ cudaSetDevice({}); }}", "2", "0"),
    ("a.cpp", "void f() {{ Caffe::SetDevice({}); }}", "3", "1"),
    ("a.cpp", "void f() {{ OrtCUDAProviderOptions o; o.device_id = {}; }}", "3", "1"),
]

# With one GPU.
QUIET = [
    ("a.sh", 'gpus="0" #"0,1,2"\n# CUDA_VISIBLE_DEVICES=3 python a.py'),
    ("a.sh", 'echo "usage: $0 --gpu 0,1"'),
    ("a.sh", "GPU=1 make\nUSE_GPU=1\ndocker run --gpus all nvidia/cuda:12.4.1-base"),
    ("a.sh", "export CUDA_VISIBLE_DEVICES=-1\nexport CUDA_VISIBLE_DEVICES=$1"),
    ("a.sh", 'N=$(nvidia-smi -L | wc -l)\nif [ "$N" -ge 4 ]; then\n  torchrun --nproc_per_node=4 a.py\nfi'),
    ("a.sh", "#SBATCH --gres=gpu:8\ntorchrun --nproc_per_node=8 a.py"),
    ("a.sh", "python a.py --gpus 1 --gpu-memory 8 --num_workers 4"),
    ("Makefile", "GPU=1\nCUDNN=1"),
    ("a.py", '"""Run with --gpu 1, on cuda:1."""\nx = "cuda:0"  # or cuda:1'),
    ("a.py", 'if torch.cuda.device_count() > 1:\n    x.to("cuda:1")'),
    ("a.py", 'n = torch.cuda.device_count()\nd = "cuda:1" if n >= 2 else "cuda:0"'),
    ("a.py", 'def f():\n    if torch.cuda.device_count() < 2:\n        return\n    x.to("cuda:1")'),
    ("a.py", 'assert torch.cuda.device_count() >= 2\nx.to("cuda:1")'),
    ("a.py", 'if torch.cuda.device_count() == 1:\n    pass\nelse:\n    x.to("cuda:1")'),
    ("a.py", '@require_multi_gpu\ndef f():\n    x.to("cuda:1")'),
    ("a.py", 'torch.load(f, map_location={"cuda:1": "cuda:0"})\nif d == "cuda:1":\n    pass'),
    ("a.py", 'raise ValueError("try cuda:1 or --gpu 2")'),
    ("a.py", "sensor = Sensor(device_id=3)"),
    ("a.py", "import torch\nnum_gpus = 2 * k\ngpu_id = 1 + rank\ngpu_mem = 8"),
    ("a.py", "import torch\nfor gpu in gpus[1:]:\n    use_gpu = 1"),
    ("a.py", "import torch\nif n_gpu > 1 and num_gpus == 2:\n    pass\nif not gpus:\n    1"),
    ("a.py", 'x.to("cuda:1")  # gpudoctor: ignore[device-index-out-of-range]'),
    ("tests/test_a.py", 'assert parse("cuda:1") == 1\nd = "cuda:1"'),
    ("pod.yaml", "resources:\n  limits:\n    nvidia.com/gpu: 2"),
    ("solver.prototxt", "solver_mode: CPU\ndevice_id: 2 # gpu"),
    ("a.cu", "int main() { int n; cudaGetDeviceCount(&n); if (n > 1) { cudaSetDevice(1); } }"),
    ("a.cu", "int main() { int n; cudaGetDeviceCount(&n); if (n < 2) return 1; cudaSetDevice(1); }"),
]


@pytest.mark.parametrize(("name", "text", "before", "after"), FIXED)
def test_choice_is_brought_in_range(tmp_path, name, text, before, after):
    assert_becomes(tmp_path, name, f"{text.format(before)}\n", f"{text.format(after)}\n", ORDINALS, gpus=2)


@pytest.mark.parametrize(("name", "content"), QUIET)
def test_sound_file_raises_nothing(tmp_path, name, content):
    assert_becomes(tmp_path, name, f"{content}\n", None, BOTH, gpus=1)


def test_a_tuple_stays_a_tuple(tmp_path):
    assert_becomes(tmp_path, "a.py", "GPUS = (0, 1)\n", "GPUS = (0,)\n", ORDINALS, gpus=1)


def test_with_no_gpus_given_only_a_file_that_contradicts_itself_is_reported(tmp_path):
    write(tmp_path, {"a.sh": "python a.py --gpu 7\nCUDA_VISIBLE_DEVICES=2,3 python a.py --gpu 3\n"})
    assert places(findings(tmp_path, BOTH)) == [("device-index-out-of-range", "a.sh", 2)]


SSD = 'import caffe\ngpus = "{}"\nbatch_size = {}\naccum_batch_size = 32\ntest_batch_size = 8\n'
TRAINER = (
    "torchrun --nproc_per_node={} a.py --per_device_train_batch_size {} --gradient_accumulation_steps {}\n"
)
SHARED = "num_gpus = {}\nbatch_size = {}\nper_device = batch_size // num_gpus\n"


@pytest.mark.parametrize(
    ("name", "gpus", "before", "after", "says"),
    [
        ("a.py", 1, SSD.format("0,1,2,3", 32), SSD.format("0", 8), "stays 32"),
        ("a.py", 3, SSD.format("0,1,2,3", 32), SSD.format("0,1,2", 16), "stays 32"),
        ("a.sh", 2, TRAINER.format(8, 4, 2), TRAINER.format(2, 4, 8), "stays 64"),
        ("a.sh", 3, TRAINER.format(8, 4, 2), TRAINER.format(3, 4, 5), "cannot be kept"),
        ("a.py", 2, SHARED.format(8, 256), SHARED.format(2, 64), "cannot be kept"),
        (
            "a.yaml",
            1,
            "gpus: [0, 1]\nbatch_size: 64\n",
            "gpus: [0]\nbatch_size: 64\n",
            "If batch_size is the total",
        ),
    ],
)
def test_batch_follows_fewer_gpus(tmp_path, name, gpus, before, after, says):
    assert_becomes(tmp_path, name, before, after, BOTH, gpus=gpus)
    (found,) = findings(write(tmp_path / "again", {name: before}), ["batch-too-large"], gpus=gpus)
    assert says in found.fixes[0].summary


def _with_fits(root, memory):
    target = Target(visible=1, installed=1, memory=int(memory * GIB))
    return run_check(batch_too_large, scan(root), target, settings=Settings(fits=(16, 8 * GIB)))


def test_fits_scales_to_the_card_and_says_it_is_an_estimate(tmp_path):
    found = _with_fits(write(tmp_path, {"a.py": SSD.format("0", 32)}), 3.94)
    assert found[0].evidence[0].label == "estimate"
    assert assert_edits_are_sound(tmp_path, found) == {"a.py": SSD.format("0", 8).encode()}
    assert _with_fits(tmp_path, 24) == []


def test_fits_moves_a_caffe_nets_batch_into_its_solvers_iter_size(tmp_path):
    net = "layer {{ include {{ phase: TRAIN }} batch_size: {} }}\n"
    net += "layer {{ include {{ phase: TEST }} batch_size: 50 }}\n"
    solver = 'net: "models/train.prototxt"\niter_size: {}\n'
    write(tmp_path, {"models/train.prototxt": net.format(64), "solver.prototxt": solver.format(2)})
    assert assert_edits_are_sound(tmp_path, _with_fits(tmp_path, 12)) == {
        "models/train.prototxt": net.format(16).encode(),
        "solver.prototxt": solver.format(8).encode(),
    }


@pytest.mark.parametrize(
    ("text", "before", "after"),
    [
        ("gpu_ids: &g [{}]\nother: *g\n", "0, 1", "0"),
        ("gpu_ids: !!python/tuple [{}]\n", "0, 1", "0"),
        ("gpu_ids: &all-gpus\n  - {}\n", "0\n  - 1", "0"),
        ("num_gpus: &n !!int {}\n", "4", "1"),
    ],
)
def test_yaml_anchors_and_tags_hide_no_value(tmp_path, text, before, after):
    assert_becomes(tmp_path, "a.yaml", text.format(before), text.format(after), ORDINALS, gpus=1)


@pytest.mark.parametrize(
    ("name", "text", "lines"),
    [
        ("a.yaml", "gpus: [0, 1]\ntrain:\n  batch_size: &b 8\ntest:\n  loader:\n    batch_size: 8\n", [3]),
        ("a.yaml", "gpus: [0, 1]\nval: {batch_size: 8}\nbatch_size: 8\n", [3]),
        ("a.yaml", "gpus: [0, 1]\nsamples_per_gpu: 1\n", []),
        ("a.json", '{\n "gpus": [0, 1],\n "validation": {\n  "batch_size": 8\n }\n}\n', []),
        ("a.toml", "gpus = [0, 1]\n[train]\nbatch_size = 8\n[eval]\nbatch_size = 8\n", [3]),
        ("a.py", "gpus = [0, 1]\ntest_loader = DataLoader(\n    data,\n    batch_size=8)\n", []),
        ("a.py", "gpus = [0, 1]\nc = dict(val_interval=2, batch_size=8)\ncfg.TEST.BATCH_SIZE = 8\n", [2]),
        ("a.sh", "python train.py --val v --gpus 0,1 --batch_size 8\npython test.py --batch_size 8\n", [1]),
    ],
)
def test_only_training_batches_above_one_are_too_large(tmp_path, name, text, lines):
    found = findings(write(tmp_path, {name: text}), ["batch-too-large"], gpus=1)
    assert [each.location.line for each in found] == lines
