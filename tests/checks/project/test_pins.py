"""Dependency files, judged against old releases in the real table of builds."""

import codecs
import json

import pytest

from support.dependency_files import CU118, CU128, SAMPLES
from support.edits import write
from support.fixing import assert_edits_are_sound, assert_fix_is_sound, in_process
from support.projects import assert_becomes, findings, fixed
from support.snapshots import varied

ARCH, DRIVER, CPU = "gpu-arch-not-in-build", "driver-too-old", "cpu-only-build"
IDS = (ARCH, DRIVER, CPU, "ptx-newer-than-driver", "gpu-lacks-feature", "project-file-skipped")
BLACKWELL, AMPERE, PASCAL = {"arch": (120,)}, {"arch": (80,), "driver": (580,)}, {"arch": (61,)}
OLD_DRIVER = {"arch": (80,), "driver": (470,)}


def found(root, files, target):
    files = {"requirements.txt": files} if isinstance(files, str) else files
    return findings(write(root, files), IDS, **target)


def verdicts(root, files, target):
    return [(each.status, each.id, each.location.line) for each in found(root, files, target)]


def report(*args):
    return json.loads(in_process("check", *args, "--format", "json").out)


@pytest.mark.parametrize("name", SAMPLES)
def test_a_pin_fails_at_its_line_only_where_it_cannot_run(tmp_path, name):
    files = {name: SAMPLES[name]}
    line = next(number for number, text in enumerate(SAMPLES[name].splitlines(), 1) if "torch" in text)
    assert verdicts(tmp_path, files, BLACKWELL) == [("fail", ARCH, line)]
    assert verdicts(tmp_path, files, OLD_DRIVER) == [("fail", DRIVER, line)]
    assert verdicts(tmp_path, files, AMPERE) == verdicts(tmp_path, files, {}) == []


@pytest.mark.parametrize(
    ("text", "target", "expected"),
    [
        (f"--extra-index-url {CU118}\ntorch==2.1.0", OLD_DRIVER, []),
        ("torch==2.7.0\n-i https://mirror.example/pytorch/whl/cu128/", BLACKWELL, []),
        ("torch==2.7.0", BLACKWELL, [("fail", ARCH, 1)]),
        (
            "onnxruntime-gpu==1.26.0",
            {"arch": (100,), "driver": (550,)},
            [("fail", "ptx-newer-than-driver", 1)],
        ),
        ("-i https://pypi.tuna.tsinghua.edu.cn/simple\ntorch==2.7.0", BLACKWELL, [("fail", ARCH, 2)]),
        ("-i https://own.example/simple\ntorch==2.7.0", BLACKWELL, []),
        (
            "-f https://download.pytorch.org/whl/torch_stable.html\ntorch==2.1.0",
            OLD_DRIVER,
            [("warn", DRIVER, 2)],
        ),
        ("torch==99.0", PASCAL, []),
        ("torch==99.0+cu130", PASCAL, [("fail", ARCH, 1)]),
        ("torch==99.0+cu130", OLD_DRIVER, [("fail", DRIVER, 1)]),
        (f"{CU118}/torch-2.1.0%2Bcu118-cp311-cp311-linux_x86_64.whl", BLACKWELL, [("fail", ARCH, 1)]),
        ("torch>=2.0,<2.5", BLACKWELL, [("fail", ARCH, 1)]),
        ("torch>=2.0,<2.5", OLD_DRIVER, [("warn", DRIVER, 1)]),
        ("torch>=2.8", PASCAL, [("warn", ARCH, 1)]),
        ("torch\ntorchvision==0.16.0", BLACKWELL, [("fail", ARCH, 1)]),
        ("torch\ntorchvision==0.16.0", PASCAL, []),
        ("vllm==0.6.0", BLACKWELL, [("fail", ARCH, 1)]),
        ("torch==2.1.0; sys_platform == 'win32'", BLACKWELL, []),
        ("torch==2.1.0; python_version < '3.9'", BLACKWELL, [("warn", ARCH, 1)]),
        ("torch==2.1.0+cpu", AMPERE, [("warn", CPU, 1)]),
        ("jax[cuda12]==0.4.30", OLD_DRIVER, [("fail", DRIVER, 1)]),
        ("jax==0.4.30\nxgboost==2.1.0", OLD_DRIVER, []),
        ("cupy-cuda12x", OLD_DRIVER, [("fail", DRIVER, 1)]),
        ("nvidia-cudnn-cu12==9.12.0.46", {"arch": (70,)}, [("fail", ARCH, 1)]),
        ("nvidia-cudnn-cu12==9.10.2.21", {"arch": (70,)}, []),
        ("flash-attn==2.5.0", PASCAL, [("warn", "gpu-lacks-feature", 1)]),
        (f"# gpudoctor: ignore[{ARCH}]\ntorch==2.1.0", BLACKWELL, []),
        ("torch=2.1.0", BLACKWELL, [("note", "project-file-skipped", 1)]),
    ],
)
def test_a_requirement_fails_only_if_all_that_it_admits_does(tmp_path, text, target, expected):
    assert verdicts(tmp_path, text, target) == expected


def extras(*pins):
    lines = (f'{group} = ["torch=={version}"]\n' for group, version in pins)
    return {"pyproject.toml": "[project.optional-dependencies]\n" + "".join(lines)}


@pytest.mark.parametrize(
    ("files", "statuses"),
    [
        (extras(("cpu", "2.7.0+cpu"), ("cu118", "2.7.0+cu118"), ("cu128", "2.7.0+cu128")), ["note"]),
        (extras(("cpu", "2.7.0+cpu"), ("cu118", "2.7.0+cu118")), ["fail"]),
        (extras(("test", "2.1.0")), ["warn"]),
        ({"requirements.txt": "torch==2.1.0", "requirements-cu128.txt": "torch==2.7.0+cu128"}, ["note"]),
        ({"requirements-cuda.txt": "torch==2.1.0", "requirements-cuda-legacy.txt": "torch==2.8.0"}, ["note"]),
        ({"requirements_cloud.txt": "torch==2.1.0", "requirements_linux.txt": "torch==2.8.0"}, ["note"]),
        ({"requirements.txt": "torch==2.1.0", "requirements-dev.txt": "-r requirements.txt"}, ["fail"]),
        ({"requirements.txt": "torch", "constraints.txt": "torch==2.1.0"}, ["fail"]),
        ({"requirements.txt": "-c constraints.txt\ntorch", "constraints.txt": "torch==2.1.0"}, ["fail"]),
        (
            {
                "requirements.txt": "torch==2.7.0",
                "Dockerfile": f"RUN pip install -r requirements.txt -i {CU128}",
            },
            ["warn"],
        ),
        ({"Dockerfile": "RUN pip install torch==2.1.0\nRUN pip install torch tqdm"}, ["fail"]),
        ({"Dockerfile": "RUN uv pip install torch==2.7.0 --torch-backend cu128"}, []),
        ({"docs/requirements.txt": "torch==2.1.0", "requirements/rocm.txt": "torch==2.1.0"}, []),
        ({"requirements.txt": "torch==2.8.0", "requirements/vllm.txt": "vllm==0.6.0"}, ["warn"]),
        (
            {
                "Dockerfile": "RUN pip install -r requirements-cu118.txt",
                "requirements-cu118.txt": "torch==2.7.0+cu118",
                "requirements-cu128.txt": "torch==2.7.0+cu128",
            },
            ["note"],
        ),
        ({"examples/old/requirements.txt": "torch==2.1.0"}, ["warn"]),
    ],
)
def test_an_alternative_that_suits_keeps_a_project_from_failing(tmp_path, files, statuses):
    assert [each.status for each in found(tmp_path, files, BLACKWELL)] == statuses


@pytest.mark.parametrize(
    ("packages", "target", "expected"),
    [
        ("pytorch=2.1.0, pytorch-cuda=12.1", OLD_DRIVER, [("fail", DRIVER, 1)]),
        ("pytorch=2.1.0, pytorch-cuda=11.8", OLD_DRIVER, []),
        ("pytorch=2.1.0", OLD_DRIVER, []),
        ("pytorch, cudatoolkit=10.2", AMPERE, [("fail", ARCH, 1)]),
        ("cudatoolkit=10.2, {pip: [torch==2.1.0]}", AMPERE, [("note", ARCH, 1)]),
        ("cupy, cuda-version=13", PASCAL, [("fail", ARCH, 1)]),
        ("pytorch, cpuonly", AMPERE, [("warn", CPU, 1)]),
    ],
)
def test_conda_is_judged_by_its_cuda(tmp_path, packages, target, expected):
    assert verdicts(tmp_path, {"environment.yml": f"dependencies: [{packages}]\n"}, target) == expected


@pytest.mark.parametrize("name", [each for each in SAMPLES if "lock" not in each])
def test_a_hand_written_pin_moves_to_the_nearest_release_that_runs(tmp_path, name):
    after = SAMPLES[name].replace('"2.1.0', '"==2.1.0').replace("2.1.0", "2.8.0")
    assert_becomes(tmp_path, name, SAMPLES[name], after, IDS, **BLACKWELL)


@pytest.mark.parametrize(
    ("before", "after", "target"),
    [
        (
            "Torch==2.1.0\ntorchvision==0.16.0\ntorchaudio\n",
            "Torch==2.8.0\ntorchvision==0.23.0\ntorchaudio\n",
            BLACKWELL,
        ),
        ("torch>=2.0 ; os_name == 'posix'\n", "torch>=2.0,<2.8.0 ; os_name == 'posix'\n", PASCAL),
        ("jax[cuda13]==0.8.0\n", "jax[cuda12]==0.8.0\n", {"driver": (550,)}),
        ("cupy-cuda12x==13.0.0\n", "cupy-cuda11x==13.0.0\n", OLD_DRIVER),
        ("torch==2.11.0\ntorchaudio\n", "torch==2.10.0\ntorchaudio<2.11.0\n", {"driver": (550,)}),
        ("nvidia-cudnn-cu12\n", "nvidia-cudnn-cu12<9.11\n", PASCAL),
    ],
)
def test_companions_move_along_and_a_range_gets_a_bound(tmp_path, before, after, target):
    assert_becomes(tmp_path, "requirements.txt", before, after, IDS, **target)


def test_a_patch_in_a_shell_command_needs_no_quotes(tmp_path):
    files = fixed(tmp_path, {"Dockerfile": "RUN pip install torch\n"}, IDS, **PASCAL)
    assert files == {"Dockerfile": b"RUN pip install torch==2.7.1\n"}


def test_a_patch_keeps_utf_16(tmp_path):
    def saved(version):
        return codecs.BOM_UTF16_LE + f"tqdm\r\ntorch=={version}\r\n".encode("utf-16-le")

    root = write(tmp_path, {"requirements.txt": saved("2.1.0")})
    assert_fix_is_sound(root, "--for", "project", "--arch", "120", unsafe=True)
    assert (root / "requirements.txt").read_bytes() == saved("2.8.0")


@pytest.mark.parametrize(
    "files",
    [
        {"uv.lock": SAMPLES["uv.lock"]},
        "torch==2.1.0 \\\n  --hash=sha256:00\n",
        "# This file is autogenerated by pip-compile\ntorch==2.1.0\n",
        "torch==2.1.0\nnvidia-cublas-cu12==12.1.3.1\n",
        f"-i {CU118}\ntorch==2.1.0\n",
    ],
)
def test_what_a_patch_could_not_cure_gets_advice(tmp_path, files):
    (finding,) = found(tmp_path, files, BLACKWELL)
    assert assert_edits_are_sound(tmp_path, [finding]) == {}
    assert "torch==2." in finding.fixes[0].summary and "gpudoctor plan -r" in finding.fixes[-1].summary


def test_the_evidence_says_when_no_wheel_was_read(tmp_path):
    (finding,) = found(tmp_path, "torch==2.1.0+cu118", BLACKWELL)
    assert "build scripts" in {each.label: each.text for each in finding.evidence}["source"]


def test_one_file_of_any_name_is_read_and_what_is_unknown_is_not_verified(tmp_path):
    file = write(tmp_path, {"frozen.txt": "torch==99.0\n"}) / "frozen.txt"
    document = report(file, "--for", "project", "--arch", "61")
    assert document["exit_code"] == 0
    assert document["unverified"] == ["torch==99.0 (frozen.txt:1): not in the table of builds"]


def test_a_snapshot_is_the_target_and_require_makes_a_cpu_build_fail(tmp_path):
    root = write(tmp_path / "project", {"requirements.txt": "torch==2.1.0+cpu\n"})
    varied(tmp_path / "machine.json")

    def statuses(*flags):
        document = report(root, "--from", tmp_path / "machine.json", "--select", CPU, *flags)
        return [each["status"] for each in document["findings"] if each.get("location")]

    assert (statuses(), statuses("--require", "torch")) == (["warn"], ["fail"])


def test_driver_alone_describes_another_machine_and_overrides_a_snapshots(tmp_path):
    write(tmp_path, {"requirements.txt": "torch==2.5.1\n"})
    stored = varied(tmp_path / "machine.json")
    for flags in ((), ("--from", stored)):
        failing = report(tmp_path, *flags, "--driver", "470.82", "--select", DRIVER)
        assert [each["location"]["line"] for each in failing["findings"] if "location" in each] == [1]
    assert report(tmp_path, "--driver", "580", "--for", "project")["exit_code"] == 0
