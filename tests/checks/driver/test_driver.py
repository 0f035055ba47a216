"""The driver's libraries through the command line: the real loader, real stubs, and a fake driver."""

import shutil
import subprocess
from pathlib import Path

import pytest

from support.cli import environment, gpudoctor
from support.driver import check_machine, fake_driver, fake_driver_folder
from support.tools import program, tool
from support.wheels import Venv

HAS_GPU = any(Path("/dev").glob("nvidia[0-9]*"))
without_gpu = pytest.mark.skipif(HAS_GPU, reason="describes a machine without a GPU")


def first_on_path(folder, env=None):
    env = env or fake_driver()
    return {**env, "LD_LIBRARY_PATH": f"{folder}:{env['LD_LIBRARY_PATH']}"}


def stub(name):
    return next(tool("cuda-12.4").glob(f"targets/*/lib/stubs/{name}"))


def after_env_script(env):
    """The environment of a shell that has evaluated `gpudoctor env`."""
    script = gpudoctor("env", "--select", "driver,devices,memory,environment", env=env).out
    done = subprocess.run(
        ["sh", "-c", script + "\nenv -0"], env=environment(env), capture_output=True, check=True
    )
    changed = dict(line.split("=", 1) for line in done.stdout.decode().split("\0") if line)
    return dict.fromkeys(environment(env)) | dict.fromkeys(env) | changed


def exit_code(id, status):
    """These tests select `health`, which cannot be examined without NVML."""
    without_nvml = id in ("nvml-missing", "stub-nvml-loaded", "driver-library-version-mismatch")
    return 1 if status == "fail" else 3 if without_nvml else 0


def assert_cured_by_env(env, id, status="fail"):
    result = check_machine(env)
    assert (result.ids(), result.finding(id)["status"]) == ([id], status)
    assert result.code == exit_code(id, status)
    assert check_machine(after_env_script(env)).ids() == []
    return result.finding(id)


def test_a_healthy_machine_fits_one_screen():
    result = gpudoctor("check", "--select", "driver,devices,health", env=fake_driver(GPUS=2))
    assert result.code == 0
    assert "a test kernel ran on 2 GPUs" in result.out
    assert "2 × Fake GPU (sm_90, 80.0 GiB)" in result.out
    assert result.out.splitlines()[-1].startswith("OK")


@without_gpu
def test_no_gpu_is_one_failure_and_nothing_unseen_passes():
    result = check_machine({})
    assert (result.code, result.ids()) == (1, ["no-gpu"])
    checks = {each["id"]: each for each in result.json["checks"]}
    assert checks["gpu-ecc-fault"]["status"] == checks["gpu-kernel-failed"]["status"] == "skip"
    assert checks["gpu-ecc-fault"]["reason"]


@without_gpu
@pytest.mark.parametrize("flags", [("--for", "build"), ("--arch", "90"), ("--gpus", "2")])
def test_no_gpu_is_fine_when_none_is_asked_for(flags):
    assert check_machine({}, *flags).code == 0


@without_gpu
def test_a_real_libcuda_without_a_module_is_still_no_gpu():
    folder = tool("cuda-compat") / "cuda-compat"
    result = check_machine({"LD_LIBRARY_PATH": folder})
    assert result.ids() == ["no-gpu"]
    assert "cuInit returned 100" in result.out
    assert str(folder) in result.out


@without_gpu
def test_a_stub_is_named_even_without_a_gpu(tmp_path):
    (tmp_path / "libcuda.so.1").symlink_to(stub("libcuda.so"))
    assert check_machine({"LD_LIBRARY_PATH": tmp_path}).ids() == ["no-gpu", "stub-libcuda-loaded"]


@pytest.mark.parametrize("place", [Path.symlink_to, lambda to, source: shutil.copy(source, to)])
def test_the_real_stub_first_on_the_path(tmp_path, place):
    folder = tmp_path / "an app's $lib"
    folder.mkdir()
    place(folder / "libcuda.so.1", stub("libcuda.so"))
    finding = assert_cured_by_env(first_on_path(folder), "stub-libcuda-loaded")
    evidence = {each["label"]: each["text"] for each in finding["evidence"]}
    assert str(folder) in evidence["picked"]
    assert "LD_LIBRARY_PATH, entry 1" in evidence["picked"]
    assert "34" in evidence["result"]


def test_two_stubs_are_both_taken_off(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        shutil.copy(stub("libcuda.so"), tmp_path / name / "libcuda.so.1")
    assert_cured_by_env(first_on_path(f"{tmp_path}/a:{tmp_path}/b/"), "stub-libcuda-loaded")


def test_two_links_to_one_stub_are_both_taken_off(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
        (tmp_path / name / "libcuda.so.1").symlink_to(stub("libcuda.so"))
    assert_cured_by_env(first_on_path(f"{tmp_path}/a;{tmp_path}/b"), "stub-libcuda-loaded")


def test_a_preloaded_stub():
    assert_cured_by_env({**fake_driver(), "LD_PRELOAD": stub("libcuda.so")}, "stub-libcuda-loaded")


def test_the_stubs_folder_alone_only_warns(tmp_path):
    (tmp_path / "libcuda.so").symlink_to(stub("libcuda.so"))
    assert_cured_by_env(first_on_path(tmp_path), "stub-libcuda-loaded", "warn")


def test_the_nvml_stub_only_warns(tmp_path):
    shutil.copy(stub("libnvidia-ml.so"), tmp_path / "libnvidia-ml.so.1")
    assert_cured_by_env(first_on_path(tmp_path), "stub-nvml-loaded", "warn")


def test_no_nvml_fails_where_jax_or_several_ranks_need_it(tmp_path):
    venv, broken = Venv.create(tmp_path), fake_driver(nvmlInitWithFlags=9)

    def status(env, *flags):
        return check_machine(env, "--python", venv.python, *flags).finding("nvml-missing")["status"]

    assert (status(broken), status(broken | {"WORLD_SIZE": "2"})) == ("warn", "fail")
    venv.register("jax-cuda13-plugin", "0.8.0")
    assert (status(broken), status(broken, "--require", "torch")) == ("fail", "warn")


def test_a_damaged_nvml_does_not_cost_the_drivers_only_folder(tmp_path):
    shutil.copy(fake_driver_folder() / "libcuda.so.1", tmp_path)
    (tmp_path / "libnvidia-ml.so.1").write_bytes(b"\x7fELF")
    found = check_machine(fake_driver() | {"LD_LIBRARY_PATH": str(tmp_path)}).finding("nvml-missing")
    assert found["fixes"] and not any(fix["env"] for fix in found["fixes"])


@pytest.mark.parametrize("size", [0, 10, 3000])
def test_a_damaged_library(tmp_path, size):
    (tmp_path / "libcuda.so.1").write_bytes((fake_driver_folder() / "libcuda.so.1").read_bytes()[:size])
    finding = assert_cured_by_env(first_on_path(tmp_path), "driver-library-unusable")
    assert str(tmp_path) in finding["summary"]


def test_a_library_that_is_not_the_driver(tmp_path):
    command = [program("gcc"), "-shared", "-x", "c", "-", "-o", tmp_path / "libcuda.so.1"]
    subprocess.run(command, input=b"int unrelated;", check=True)
    assert_cured_by_env(first_on_path(tmp_path), "driver-library-unusable")


def test_a_32_bit_copy_is_passed_over(tmp_path):
    content = bytearray((fake_driver_folder() / "libcuda.so.1").read_bytes())
    content[4] = 1
    (tmp_path / "libcuda.so.1").write_bytes(content)
    assert check_machine(first_on_path(tmp_path)).ids() == []
    if not HAS_GPU:
        assert "driver-library-unusable" in check_machine({"LD_LIBRARY_PATH": tmp_path}).ids("fail")


@pytest.mark.parametrize(
    ("folder", "code", "id"),
    [
        ("compat", 803, "compat-libcuda-shadows-driver"),
        ("compat", 804, "forward-compat-unsupported-gpu"),
        ("old", 803, "driver-library-version-mismatch"),
    ],
)
def test_a_copy_from_another_driver(tmp_path, folder, code, id):
    (tmp_path / folder).mkdir()
    command = [program("gcc"), "-shared", "-x", "c", "-", "-o", tmp_path / folder / "libcuda.so.1"]
    subprocess.run(command, input=b"int cuInit(int flags) { return %d; }" % code, check=True)
    assert_cured_by_env(first_on_path(tmp_path / folder), id)


@pytest.mark.parametrize("value", ["", "-1", "2", "2,0", "all", '"0"', "[0,1]", "0,0", "GPU-", "GPU-ffff"])
@pytest.mark.slow
def test_values_that_hide_every_gpu(value):
    env = {**fake_driver(GPUS=2), "CUDA_VISIBLE_DEVICES": value}
    assert_cured_by_env(env, "cuda-visible-devices-hides-gpus")


@pytest.mark.parametrize("value", ["0", "1,0", "0,", " 0", "+0", "0abc", "GPU-a1", "GPU-A0112233"])
def test_values_that_work(value):
    assert check_machine({**fake_driver(GPUS=2), "CUDA_VISIBLE_DEVICES": value}).ids() == []


@pytest.mark.parametrize("value", ["0,1,2", "0,-1,1", "0 1", "0;1"])
@pytest.mark.slow
def test_values_that_are_cut_short(value):
    env = {**fake_driver(GPUS=2), "CUDA_VISIBLE_DEVICES": value}
    assert_cured_by_env(env, "cuda-visible-devices-truncated", "warn")


@pytest.mark.parametrize(
    ("variables", "id", "status"),
    [
        ({"CUDA_DEVICE_ORDER": "pci_bus_id"}, "cuda-device-order-invalid", "fail"),
        ({"FAKE_REVERSED": "1"}, "cuda-order-differs", "warn"),
        ({"FAKE_REVERSED": "1", "CUDA_VISIBLE_DEVICES": "0"}, "cuda-order-differs", "warn"),
        ({"FAKE_FREE_MIB_0": "100"}, "gpu-oom-other-process", "fail"),
        ({"FAKE_FREE_MIB_1": "9000"}, "gpu-oom-other-process", "warn"),
        ({"FAKE_MODE_0": "3", "FAKE_cuDevicePrimaryCtxRetain_0": "46"}, "exclusive-compute-mode", "fail"),
        ({"CUDA_LAUNCH_BLOCKING": "1"}, "debug-variable-slows-gpu", "warn"),
        ({"LD_PRELOAD": "/no/such.so"}, "ld-preload-missing", "warn"),
        ({"NCCL_SOCKET_IFNAME": "nosuch0"}, "nccl-interface-missing", "warn"),
        ({"NCCL_SOCKET_IFNAME": "nosuch0", "WORLD_SIZE": "2"}, "nccl-interface-missing", "fail"),
    ],
)
@pytest.mark.slow
def test_faults_that_the_environment_cures(variables, id, status):
    assert_cured_by_env({**fake_driver(GPUS=2), **variables}, id, status)


@pytest.mark.parametrize(
    ("settings", "id", "status"),
    [
        ({"cuInit": 802}, "fabric-manager-not-running", "fail"),
        ({"cuInit": 3}, "cuda-init-failed", "fail"),
        ({"COUNT": 0}, "cuda-init-failed", "fail"),
        ({"COUNT": -5}, "driver-library-unusable", "fail"),
        ({"cuInit": 100, "MIG_INSTANCES": 0}, "mig-slice-not-selected", "fail"),
        ({"MIG_INSTANCES": 2}, "mig-slice-not-selected", "warn"),
        ({"cuInit": 100, "nvmlDeviceGetHandleByIndex_v2": 15}, "gpu-fell-off-bus", "fail"),
        ({"GPUS": 4, "FLIPPED_BITS_3": 1}, "gpu-kernel-failed", "fail"),
        ({"cuCtxSynchronize": 719}, "gpu-kernel-failed", "fail"),
        ({"cuCtxSynchronize": 214, "ECC_ERRORS": 1}, "gpu-ecc-fault", "fail"),
        ({"cuDevicePrimaryCtxRetain": 2, "FREE_MIB": 10}, "gpu-oom-other-process", "fail"),
        ({"cuModuleLoadData": 221}, "ptx-jit-unavailable", "warn"),
        ({"ECC_ERRORS": 2}, "gpu-ecc-fault", "fail"),
        ({"REMAP_FAILED": 1}, "gpu-ecc-fault", "fail"),
        ({"REMAP_PENDING": 1}, "gpu-ecc-fault", "warn"),
        ({"RECOVERY": 1}, "gpu-needs-reset", "fail"),
        ({"THROTTLE": 0x48}, "gpu-throttled", "warn"),
        ({"POWER_LIMIT": 300000}, "gpu-throttled", "note"),
        ({"nvmlInitWithFlags": 9}, "nvml-missing", "warn"),
        ({"nvmlInitWithFlags": 18}, "driver-library-version-mismatch", "warn"),
        ({"cuInit": 803, "nvmlInitWithFlags": 18}, "driver-library-version-mismatch", "fail"),
    ],
)
def test_what_the_driver_answers(settings, id, status):
    result = check_machine(fake_driver(**settings))
    assert [(each["id"], each["status"]) for each in result.json["findings"] if each["id"] != "no-gpu"] == [
        (id, status)
    ]
    assert result.code == exit_code(id, status)


@pytest.mark.parametrize(
    "env",
    [
        {"FAKE_THROTTLE": "0x7"},
        {"FAKE_MODE": "3"},
        {"FAKE_MEMORY_MIB": "2048", "FAKE_FREE_MIB": "900"},
        {"FAKE_GPUS": "2", "FAKE_ECC_ERRORS_1": "4", "CUDA_VISIBLE_DEVICES": "0"},
        {"FAKE_GPUS": "4", "CUDA_VISIBLE_DEVICES": "3", "LOCAL_WORLD_SIZE": "4"},
        {"NCCL_SOCKET_IFNAME": "l", "CUDA_LAUNCH_BLOCKING": "0"},
    ],
)
def test_unusual_machines_that_work(env):
    assert check_machine({**fake_driver(), **env}).ids() == []


def test_the_holder_of_memory_is_named():
    with subprocess.Popen(["sh", "-c", "sleep 60 & echo $!; read _; kill $!"], stdin=-1, stdout=-1) as shell:
        pid = int(shell.stdout.readline())
        result = check_machine(fake_driver(FREE_MIB=1024, HOLDER=pid), "--min-free-memory", "8GiB")
    assert result.ids("fail") == ["too-little-free-memory"]
    assert f"pid {pid} (sleep): 79.0 GiB" in result.out


def test_more_ranks_than_gpus():
    assert check_machine({**fake_driver(GPUS=2), "LOCAL_WORLD_SIZE": "4"}).ids("fail") == [
        "nccl-ranks-share-gpu"
    ]


def test_a_misspelt_variable():
    assert check_machine({**fake_driver(), "CUDA_VISIBLE_DEVICE": "0"}).ids("warn") == ["variable-misspelt"]


@pytest.mark.slow
def test_gates_on_count_and_warnings():
    assert check_machine(fake_driver(GPUS=2), "--min-gpus", "2").code == 0
    assert check_machine(fake_driver(GPUS=2), "--min-gpus", "3").ids() == ["too-few-gpus"]
    assert check_machine(fake_driver(THROTTLE=8), "--fail-on", "warn").code == 1


def test_a_consequence_stands_under_its_cause():
    result = check_machine({**fake_driver(), "CUDA_VISIBLE_DEVICES": ""}, "--min-gpus", "1")
    causes = [(each["id"], each.get("caused_by")) for each in result.json["findings"]]
    assert causes == [
        ("cuda-visible-devices-hides-gpus", None),
        ("too-few-gpus", "cuda-visible-devices-hides-gpus"),
    ]
