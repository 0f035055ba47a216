"""Exit 0 means that everything asked for was proved."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpudoctor.api import InputError, diagnose
from support.cli import gpudoctor
from support.driver import check_machine, fake_driver
from support.snapshots import REAL, varied

BROKEN = REAL.parent / "broken"
NAMES = st.lists(
    st.sampled_from(
        [
            "driver",
            "devices",
            "health",
            "memory",
            "libraries",
            "frameworks",
            "environment",
            "toolchain",
            "project",
            "bench",
            "no-gpu",
            "too-few-gpus",
            "too-little-free-memory",
            "framework-not-installed",
            "framework-damaged",
            "cudnn-older-than-build",
            "bench-not-run",
            "stub-libcuda-loaded",
            "driver-too-old",
        ]
    ),
    max_size=3,
)
FLAGS = st.fixed_dictionaries(
    {},
    optional={
        "select": NAMES,
        "ignore": NAMES,
        "purpose": st.sampled_from(["run", "build", "project", "all"]),
        "fail_on": st.sampled_from(["fail", "warn"]),
        "min_gpus": st.just(1),
        "require": st.just(["torch"]),
    },
)
TARGETS = st.sampled_from(
    [{}, {}, {}, {"arch": [90]}, {"gpus": 1}, {"arch": [80], "gpus": 1}, {"cuda": "12.4"}]
)
UNMET = [
    (REAL, {"min_gpus": 2}),
    (REAL, {"min_free_memory": "500GiB"}),
    (REAL, {"require": ["paddle"]}),
    (REAL, {"require": ["onnxruntime"]}),
    (REAL, {"bench": True}),
    (BROKEN / "torch-files-lost.json", {"require": ["torch"]}),
    (BROKEN / "older-cudnn-first.json", {"require": ["torch"]}),
    (BROKEN / "no-gpu.json", {"min_free_memory": "1GiB"}),
]
# With a target described, the machine's own GPU is not in question.
UNMET_HERE = [
    (BROKEN / f"{name}.json", asked)
    for name in ("no-gpu", "driver-hangs", "stub-first", "gpus-hidden")
    for asked in ({"require": ["torch"]}, {"min_gpus": 1}, {"bench": True})
] + [(BROKEN / "driver-too-old.json", {"require": ["torch"]})]


def verdict(folder, snapshot, **flags):
    try:
        return diagnose(folder, snapshot=snapshot, **flags).exit_code
    except InputError:
        return 2


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("project")


@settings(max_examples=400)
@given(
    st.tuples(st.sampled_from(UNMET), TARGETS) | st.tuples(st.sampled_from(UNMET_HERE), st.just({})), FLAGS
)
@pytest.mark.slow
def test_a_requirement_that_is_not_met_never_exits_0(folder, case, flags):
    (snapshot, unmet), target = case
    assert verdict(folder, snapshot, **(flags | target | unmet)) in (1, 2, 3)


@given(NAMES, NAMES)
@pytest.mark.slow
def test_a_requirement_that_is_met_passes_whatever_is_selected(folder, select, ignore):
    without = verdict(folder, REAL, select=select, ignore=ignore)
    met = {"min_gpus": 1, "min_free_memory": "1GiB", "require": ["torch"]}
    assert verdict(folder, REAL, select=select, ignore=ignore, **met) == without


@pytest.mark.parametrize(
    "select", ["driver", "devices", "health", "memory", "devices,health,memory", "gpu-fell-off-bus"]
)
@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        ("no-gpu", "no-gpu"),
        ("driver-hangs", "driver-timeout"),
        ("gpus-hidden", "cuda-visible-devices-hides-gpus"),
    ],
)
def test_a_selected_topic_without_a_gpu_fails_with_the_root_cause(select, machine, cause):
    report = diagnose(snapshot=BROKEN / f"{machine}.json", select=select)
    assert (report.exit_code, [each.id for each in report.findings]) == (1, [cause])


@pytest.mark.parametrize(
    "flags",
    [
        {"select": "environment"},
        {"select": "libraries"},
        {"ignore": "no-gpu"},
        {"select": "dev-shm-too-small"},
    ],
)
def test_what_needs_no_gpu_still_passes_without_one(flags):
    assert diagnose(snapshot=BROKEN / "no-gpu.json", **flags).exit_code == 0


def test_a_requirement_brings_back_failures_and_not_warnings():
    asked = {"snapshot": BROKEN / "older-cudnn-first.json", "select": "environment", "require": "torch"}
    assert {each.status for each in diagnose(**asked).findings} == {"fail"}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--select driver --ignore driver", "no check to run"),
        ("--select health --for build", "--select health"),
        ("--select health --arch 90", "another machine"),
        ("--for project --require torch", "--require"),
        ("--arch 90 --min-gpus 2", "--min-gpus"),
        ("--gpus 2 --bench", "--bench"),
        (f"--from {REAL} --bench", "holds no benchmark"),
    ],
)
def test_flags_that_clash_exit_2(tmp_path, words, message):
    result = gpudoctor("check", *words.split(), cwd=tmp_path, env=fake_driver())
    assert (result.code, message in result.err) == (2, True)


@pytest.mark.parametrize(
    "words", ["--select driver --min-gpus 8", "--for build --select toolchain --min-gpus 2"]
)
def test_min_gpus_takes_effect_on_a_live_machine(words):
    result = gpudoctor("check", *words.split(), "--format", "json", env=fake_driver())
    assert (result.code, "too-few-gpus" in result.ids("fail")) == (1, True)


@pytest.mark.slow
def test_a_flag_for_another_machine_sets_the_files_requirements_aside_and_says_so(tmp_path):
    (tmp_path / "gpudoctor.toml").write_text(
        'min-gpus = 8\nrequire = ["torch"]\nselect = ["health", "project"]\n'
    )
    result = gpudoctor("check", ".", "--for", "project", cwd=tmp_path)
    assert (result.code, result.out.count("not verified")) == (0, 3)
    assert gpudoctor("check", "--select", "environment", cwd=tmp_path, env=fake_driver()).code == 1
    (tmp_path / "gpudoctor.toml").write_text("arch = [90]\n")
    assert gpudoctor("check", "--min-gpus", "2", "--bench", cwd=tmp_path, env=fake_driver()).code == 2


def test_a_snapshot_whose_proof_cannot_be_read_does_not_pass(tmp_path):
    report = diagnose(snapshot=varied(tmp_path / "s.json", lambda facts: facts["cuda"].pop("devices")))
    assert (report.exit_code, report.checks[-1].id) == (3, "not-verified")


def test_a_later_systems_snapshot_opens_and_does_not_pass(tmp_path):
    document = json.loads(REAL.read_text())
    document["facts"]["host"]["value"]["os"] = "later"
    del document["facts"]["kernel"]
    (tmp_path / "s.json").write_text(json.dumps(document))
    assert diagnose(snapshot=tmp_path / "s.json").exit_code == 3


@pytest.mark.parametrize(
    ("driver", "id"),
    [({"nvmlDeviceGetHandleByIndex_v2_1": 999}, "gpu-fell-off-bus")]
    + [({"RECOVERY_1": action}, "gpu-needs-reset") for action in (5, 6, 7, 99)],
)
def test_one_bad_gpu_among_working_ones_fails(driver, id):
    result = check_machine(fake_driver(GPUS=2, **driver))
    assert (result.code, result.ids("fail")) == (1, [id])


def test_a_gpu_that_this_user_may_not_query_is_not_called_lost():
    assert check_machine(fake_driver(GPUS=2, nvmlDeviceGetHandleByIndex_v2_1=4)).ids("fail") == []


@pytest.mark.parametrize("how", ["folder gone", "no lib"])
@pytest.mark.parametrize("deep", [(), ("--deep",)])
@pytest.mark.slow
def test_a_required_framework_without_binaries_fails(empty, tmp_path, how, deep):
    if how == "folder gone":
        empty.write("__editable__.torch-2.5.1.pth", f"{tmp_path}/gone\n")
        empty.register("torch", "2.5.1")
    else:
        empty.write("torch/__init__.py", "from torch import _C")
        empty.write("torch/version.py", "__version__ = '2.5.1+cu124'\ncuda = '12.4'\n")
    assert not empty.runs("import torch")
    result = empty.check("--require", "torch", *deep)
    assert (result.code, "framework-not-installed" in result.ids("fail")) == (1, True)
    assert {each["name"]: each["status"] for each in empty.check().json["topics"]}["frameworks"] == "skip"
