"""`--deep` on packages whose faults their files do not show."""

import json

import pytest

from support.cli import gpudoctor
from support.wheels import NO_TRIAL_BUILD, first_on_path, machine


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("if True:\n    import absent", "package-dependency-missing"),
        ("import os\nos.removed", "package-version-conflict"),
        ("raise RuntimeError('Failed to find C compiler. Please specify via CC')", "jit-needs-c-compiler"),
        (
            "try:\n    raise OSError('_ARRAY_API not found')\nexcept OSError:\n    raise ImportError('no')",
            "numpy-abi-mismatch",
        ),
    ],
)
@pytest.mark.slow
def test_a_failed_trial_is_explained(empty, source, cause):
    empty.add_extension("acme", source)
    empty.add_extension("sound", "")
    assert empty.check().ids() == []
    result = empty.check("--deep")
    root, effect = result.json["findings"]
    assert (root["id"], root["status"], effect["caused_by"]) == (cause, "fail", cause)
    assert "acme 1.0" in root["summary"] and root["fixes"]
    assert "imported sound" in result.out


@pytest.mark.slow
def test_a_failure_with_no_known_cause_stands_alone(empty):
    empty.add_extension("acme", "raise RuntimeError('a surprise')")
    result = empty.check("--deep")
    assert result.ids("fail") == ["framework-trial-failed"] and "a surprise" in result.out


@pytest.mark.slow
def test_no_more_than_six_run_at_once(empty, tmp_path):
    log = tmp_path / "log"
    source = f"import time\nlog = open({str(log)!r}, 'a', 1)\n"
    source += "print('+', file=log); time.sleep(0.2); print('-', file=log)"
    for number in range(9):
        empty.add_extension(f"acme{number}", source)
    assert empty.check("--deep").code == 0
    marks = log.read_text().split()
    assert marks.count("+") == 9
    assert max(marks[:end].count("+") - marks[:end].count("-") for end in range(len(marks))) <= 6


@pytest.mark.slow
def test_a_companion_of_another_release_is_one_cause(venv):
    venv.write("torchvision/version.py", "__version__ = '0.15.2'\n")
    venv.add_package("torchvision", "import os\nos.removed", version="0.15.2", requires=["torch==2.0.1"])
    found = [each for each in venv.check("--deep").json["findings"] if "torchvision" in each["summary"]]
    assert [each.get("caused_by") or each["id"] for each in found] == ["torch-torchvision-mismatch"] * 2


@pytest.mark.slow
def test_what_fails_with_torch_is_shown_under_torchs_cause(venv):
    (venv.wheel("nccl") / "libnccl.so.2").unlink()
    venv.add_package("triton", version="3.6.0")
    venv.register("torch", "2.5.1", "torch", requires=["triton"])
    venv.add_extension("acme", "import torch")
    venv.register("acme", "1.0", "acme", requires=["torch"])
    found = venv.check("--deep").json["findings"]
    assert [each["id"] for each in found if not each.get("caused_by")] == ["library-missing"]
    assert len(found) > 2


@pytest.mark.slow
def test_an_import_does_not_fail_for_an_operation_of_torch(venv):
    venv.add_extension("acme", "if True:\n    import absent")
    venv.register("acme", "1.0", "acme", requires=["torch"])
    result = venv.check("--deep")
    assert "torch failed in a matrix product" in result.out
    assert "acme 1.0" in result.finding("package-dependency-missing")["summary"]


@pytest.mark.slow
def test_of_two_faults_the_one_that_the_trial_met_comes_first(empty):
    empty.add_extension("acme", "import absent\nimport ctypes\nctypes.CDLL(__path__[0] + '/libops.so')")
    (empty.site / "acme/libops.so").unlink()
    assert empty.check("--require", "acme").ids("fail") == ["package-damaged"]
    first, *_ = empty.check("--require", "acme", "--deep").json["findings"]
    assert first["id"] == "package-dependency-missing"


@pytest.mark.slow
def test_the_variable_that_stops_an_import_is_named(empty):
    empty.add_extension("acme", "import os\nos.environ['NEEDED']\nif os.getenv('ENGINE'):\n    os.removed")
    result = empty.check("--deep", env={"ENGINE": "cpp", "NEEDED": "1"})
    root, effect = result.json["findings"]
    assert (root["id"], effect["caused_by"]) == ("framework-variable-invalid",) * 2
    assert root["summary"] == "acme 1.0 fails because of ENGINE"
    assert root["fixes"][0]["summary"] == "Unset ENGINE"


@pytest.mark.slow
def test_a_variable_whose_absent_file_the_error_names_is_named_beside_a_second_fault(empty):
    empty.add_extension("acme", "import os\nraise RuntimeError(os.getenv('TOOL', 'a surprise'))")
    root = empty.check("--deep", env={"TOOL": "/no/tool"}).json["findings"][0]
    assert root["summary"] == "acme 1.0 fails because of TOOL"
    assert empty.check("--deep", env={"TOOL": "other words"}).ids() == ["framework-trial-failed"]


@pytest.mark.slow
def test_the_folder_that_stops_an_import_is_named(empty, tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old/helper.py").write_text("")
    empty.write("helper.py", "value = 1")
    empty.add_extension("acme", "if True:\n    import helper\n    helper.value")
    result = empty.check("--deep", env={"PYTHONPATH": f"{tmp_path}/other:{tmp_path}/old"})
    assert f"{tmp_path}/old on PYTHONPATH" in result.finding("framework-shadowed")["summary"]


@pytest.mark.slow
def test_a_folder_of_stubs_that_stops_an_import_is_called_that(empty):
    empty.add_extension("acme", "import os\nassert '/stubs' not in os.environ['LD_LIBRARY_PATH']")
    result = empty.check("--deep", env=first_on_path("/toolkit/stubs"))
    assert "/toolkit/stubs" in result.finding("stub-library-loaded")["summary"]


@pytest.mark.slow
@pytest.mark.parametrize("said", ["a surprise", 'There is no registered Platform called "CUDA"'])
def test_a_trial_that_fails_for_a_broken_plugin_is_shown_under_that(empty, said):
    empty.add_extension("openmm_cuda", "import absent")
    source = f"class Platform:\n    def getPlatformByName(name): raise Exception({said!r})"
    empty.add_package("openmm", source, requires=["openmm-cuda"])
    found = empty.check("--deep", "--require", "openmm").json["findings"]
    assert {each.get("caused_by") or each["id"] for each in found} == {"package-dependency-missing"}


@pytest.mark.slow
def test_a_trial_that_misses_onnxruntimes_provider_is_shown_under_the_cpu_wheel(empty):
    empty.add_onnxruntime()
    empty.add_onnxruntime(gpu=False)
    said = "Specified provider 'CUDAExecutionProvider' is not in available provider names."
    empty.add_extension("acme", f"raise ValueError({said!r})")
    found = empty.check("--deep").json["findings"]
    assert [each.get("caused_by") for each in found if "acme" in each["summary"]] == [
        "ort-cpu-wheel-shadows-gpu"
    ]


@pytest.mark.slow
def test_a_fallback_to_the_cpu_fails_only_a_required_package(empty):
    empty.add_extension("acme", "print('CUDA libraries not found; Switching to CPU only.')")
    assert empty.check("--deep").code == 0
    result = empty.check("--deep", "--require", "acme")
    assert result.finding("cuda-runtime-not-installed")["status"] == "fail"


@pytest.mark.slow
def test_a_bare_error_code_does_not_blame_the_gpu(empty):
    empty.add_extension("acme", "raise OSError('[801] cuCtxGetCurrent results in CUDA_ERROR_NOT_SUPPORTED')")
    assert empty.check("--deep").ids() == ["framework-trial-failed"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "cause"),
    [("libcusparse.so.12", "pip-cuda-libs-not-on-loader-path"), ("libcusolver.so.11", "library-missing")],
)
def test_a_cuda_library_that_a_trial_misses_is_looked_for_on_the_machine(empty, name, cause):
    empty.add_cuda_12()
    empty.add_extension("acme", f"import ctypes\nif True:\n    ctypes.CDLL({name!r})")
    if empty.runs("import acme"):
        pytest.skip(f"this machine has {name}")
    root, effect = empty.check("--deep").json["findings"]
    assert (root["id"], effect["caused_by"]) == (cause, cause)
    assert root["summary"].startswith("acme 1.0 ") and name in root["summary"]


@pytest.mark.slow
@pytest.mark.parametrize(("caught", "status"), [("KeyError", "fail"), ("ImportError", "warn")])
def test_a_package_that_a_required_one_imports_if_it_can(empty, caught, status):
    empty.add_extension("acme", "import absent")
    empty.add_package("server", f"try:\n    import acme\nexcept {caught}:\n    pass")
    found = empty.check("--deep", "--require", "server").json["findings"]
    roots = [(each["status"], each["summary"]) for each in found if not each.get("caused_by")]
    assert roots == [(status, "acme 1.0 imports absent, which is not installed")]


@pytest.mark.slow
def test_a_snapshot_whose_trials_lack_later_fields_is_still_judged(empty, tmp_path):
    empty.add_extension("acme", "import absent")
    path = tmp_path / "snapshot.json"
    gpudoctor("snapshot", "--python", empty.python, "--deep", "-o", path, env=machine(NO_TRIAL_BUILD))
    stored = json.loads(path.read_text())
    for each in stored["facts"]["framework-trials"]["value"]["trials"]:
        del each["cure"], each["misfit"]
    path.write_text(json.dumps(stored))
    result = gpudoctor("check", "--from", path, "--format", "json", "--select", "packages")
    assert result.ids("fail") == ["package-dependency-missing"]


@pytest.mark.slow
def test_a_framework_that_a_required_package_imports_unseen(venv):
    (venv.wheel("nccl") / "libnccl.so.2").unlink()
    venv.write(
        "torch/__init__.py",
        "raise ImportError(__path__[0] + '/lib/libtorch_cuda.so: libnccl.so.2: not found')",
    )
    venv.add_extension("acme", "__import__('tor' + 'ch')")
    assert venv.check("--require", "acme").code == 0
    found = venv.check("--require", "acme", "--deep").json["findings"]
    (root,) = (each for each in found if each["status"] == "fail" and not each.get("caused_by"))
    assert root["summary"].startswith("torch 2.5.1")
