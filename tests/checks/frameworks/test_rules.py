"""The rules about builds and variables, on facts given by hand, and the parsers under them."""

import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.checks.frameworks import architectures, installs
from gpudoctor.checks.frameworks import framework_settings as variables
from gpudoctor.checks.libraries import loading
from gpudoctor.checks.libraries.driver_version import driver_evidence
from gpudoctor.data import allocator_settings
from gpudoctor.facts.frameworks import Fault, Framework, Frameworks
from gpudoctor.facts.host import Environment
from gpudoctor.facts.job import Job, Trial, Trials
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.facts.target import Target
from gpudoctor.packages import contents, metadata, xla
from gpudoctor.testing import run_check
from support.elves import library
from support.tools import tool

PYTHON = PythonEnvironment(executable="/env/bin/python")
H100 = Target(archs=(90,), visible=1, driver_cuda=(13, 0))


def job(*installed, target=H100, env=None, **more):
    environment = Environment(env or {})
    return Job(
        python=PYTHON, frameworks=Frameworks(installed), target=target, environment=environment, **more
    )


def statuses(check, facts):
    return [each.status for each in run_check(check, facts)]


@pytest.mark.parametrize(
    ("code", "sm", "driver", "cause"),
    [
        ("sm_80 sm_90", 89, (12, 0), None),
        ("sm_75 sm_90", 70, (13, 0), "arch"),
        ("sm_90a sm_120a", 100, (13, 0), "arch"),
        ("sm_80 compute_80", 90, (12, 8), None),
        ("sm_80 compute_80", 90, (12, 2), "ptx"),
        ("sm_90 compute_80", 90, (12, 2), None),
    ],
)
def test_a_build_needs_code_that_this_gpu_and_driver_can_use(code, sm, driver, cause):
    torch = Framework(name="torch", cuda=(12, 8), code=tuple(code.split()), ptx_cuda=(12, 8))
    facts = job(torch, target=Target(archs=(sm,), driver_cuda=driver))
    assert statuses(architectures.ptx_newer_than_driver, facts) == ["fail"] * (cause == "ptx")
    assert [each.status for each in architectures.findings(facts, "gpu-arch-not-in-build")] == ["fail"] * (
        cause == "arch"
    )


def test_kernels_are_what_most_files_of_a_library_were_built_for(tmp_path):
    nvcc = tool("cuda-12.4") / "bin/nvcc"
    for name, arch in (("a", "sm_80"), ("b", "sm_80"), ("special", "sm_90a")):
        (tmp_path / f"{name}.cu").write_text(f"__global__ void {name}() {{}}")
        subprocess.run([nvcc, f"-arch={arch}", "-fatbin", f"{name}.cu"], cwd=tmp_path, check=True)
    data = "".join(f'.balign 8\n.incbin "{name}.fatbin"\n' for name in ("special", "a", "b"))
    (tmp_path / "all.s").write_text(f'.section .nv_fatbin,"a"\n{data}')
    subprocess.run(["gcc", "-shared", "-o", "lib.so", "all.s"], cwd=tmp_path, check=True, capture_output=True)
    assert contents.kernels(str(tmp_path / "lib.so"))[:2] == (("sm_80", "compute_80"), (12, 4))


@pytest.mark.parametrize(
    ("name", "variable", "value", "cured"),
    [
        ("torch", "PYTORCH_CUDA_ALLOC_CONF", "garbage_collection_threshold:0.6, max_split_size_mb:128", None),
        ("torch", "PYTORCH_CUDA_ALLOC_CONF", "roundup_power2_divisions:[256:1,>:4],later_option:1", None),
        ("torch", "PYTORCH_CUDA_ALLOC_CONF", "expandable_segments=True", ""),
        ("torch", "PYTORCH_ALLOC_CONF", "expandable_segments:true,backend:native", "backend:native"),
        ("torch", "PYTORCH_CUDA_ALLOC_CONF", "max_split_size_mb:10,gone:1", ""),
        ("torch", "PYTORCH_CUDA_ALLOC_CONF", "expandable_segment:True", ""),
        ("torch", "PYTORCH_CUDA_ALLOC_CONF", "roundup_power2_divisions:3", ""),
        ("torch", "PYTORCH_CUDA_ALLOC_CONF", "large_segment_size_mb:12,max_split_size_mb:16", None),
        ("jax", "XLA_FLAGS", "--gone=1 --xla_dump_to='/a b'", "--xla_dump_to='/a b'"),
        ("jax", "JAX_PLATFORMS", "gpu", "cuda,cpu"),
        ("jax", "JAX_PLATFORMS", "cuda,cpu", None),
        ("jax", "XLA_PYTHON_CLIENT_MEM_FRACTION", "50%", ""),
        ("jax", "XLA_PYTHON_CLIENT_MEM_FRACTION", "0", ""),
        ("jax", "XLA_PYTHON_CLIENT_MEM_FRACTION", ".5", None),
        ("cupy", "CUPY_GPU_MEMORY_LIMIT", "8GB", ""),
        ("cupy", "CUPY_GPU_MEMORY_LIMIT", "50%", None),
        ("cupy", "CUPY_ACCELERATORS", "cub,cutensor", None),
        ("cupy", "CUPY_ACCELERATORS", "cub,nvmath", None),
        ("cupy", "XLA_FLAGS", "rubbish", None),
    ],
)
def test_the_fix_of_a_bad_value_keeps_its_good_parts(name, variable, value, cured):
    unknown = ("gone", "--gone=1") if "gone" in value else ()
    framework = Framework(name=name, version="2.11", unknown_options=unknown)
    found = run_check(variables.variable_invalid, job(framework, env={variable: value}))
    assert [each.fixes[0].env[0].value for each in found] == ([] if cured is None else [cured])


def test_an_allocator_option_that_came_with_a_later_torch():
    torch = Framework(name="torch", version="2.0.1", unknown_options=("expandable_segments",))
    facts = job(torch, env={"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"})
    [found] = run_check(variables.variable_invalid, facts)
    assert "it came with torch 2.1" in str(found)


def test_the_drivers_version_is_written_as_nvidia_writes_it():
    assert "575.64.03," in driver_evidence(Target(driver=(575, 64, 3), driver_cuda=(12, 9)))[1]


def test_variables_that_keep_a_gpu_build_off_the_gpu_fail():
    jax = Framework(name="jax", code=("sm_90", "compute_120"))
    assert statuses(variables.forced_to_cpu, job(jax, env={"JAX_PLATFORMS": "cpu,cuda"})) == ["fail"]
    assert statuses(variables.forced_to_cpu, job(jax, env={"JAX_PLATFORMS": ""})) == []
    forced = {"CUDA_FORCE_PTX_JIT": "1"}
    assert statuses(variables.ptx_jit_setting, job(jax, env=forced)) == ["fail"]
    assert statuses(variables.ptx_jit_setting, job(jax, env=forced, target=Target(archs=(120,)))) == []


def test_one_variable_that_stops_two_frameworks_is_one_finding():
    both = [Framework(name=name, code=("sm_90",)) for name in ("torch", "cupy")]
    [found] = run_check(variables.ptx_jit_setting, job(*both, env={"CUDA_FORCE_PTX_JIT": "1"}))
    assert "torch" in found.summary and "cupy" in found.evidence[-1].text


def test_preallocation_matters_only_on_a_gpu_in_use():
    jax, busy = Framework(name="jax"), Target(memory=100, free_memory=50)
    assert statuses(variables.preallocates, job(jax, target=Target(memory=100, free_memory=99))) == []
    assert statuses(variables.preallocates, job(jax, target=busy)) == ["warn"]
    growing = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    assert statuses(variables.preallocates, job(jax, target=busy, env=growing)) == []


def test_tensorflow_without_its_extras_warns_unless_required():
    lacks = (Fault(kind="missing", library="libcudart.so.12"),)
    plain = Framework(name="tensorflow", cuda=(12, 5), gpu_by_choice=False, faults=lacks)
    assert statuses(loading.runtime_not_installed, job(plain)) == ["warn"]
    assert statuses(loading.runtime_not_installed, job(plain, required=("tensorflow",))) == ["fail"]


def test_a_trial_that_passed_outranks_the_files():
    torch = Framework(name="torch", faults=(Fault(kind="missing", library="libcudart.so.12"),))
    passed = Trials((Trial(framework="torch", device="H100"),))
    assert statuses(loading.runtime_not_installed, job(torch, trials=passed)) == ["warn"]


def test_a_cpu_build_is_no_news_where_there_is_no_gpu():
    assert statuses(installs.cpu_only, job(Framework(name="jax", build="cpu"), target=Target())) == []


@given(st.text())
def test_any_text_is_read_without_raising(text):
    assert all(option in "".join(text.split()) for option, _ in allocator_settings.problems(text, ()))
    assert all(word.startswith("-") for word in xla.flags(text))
    assert metadata.assigned(text, "cuda") in text


def test_a_framework_that_has_only_ptx_for_this_gpu_is_noted():
    torch = Framework(name="torch", cuda=(12, 4), code=("sm_80", "compute_80"), ptx_cuda=(12, 4))
    for sm, found in ((80, []), (90, ["note"])):
        facts = job(torch, target=Target(archs=(sm,), driver_cuda=(12, 8)))
        assert statuses(architectures.ptx_at_start, facts) == found


@pytest.mark.parametrize(
    ("value", "works"), [("later_option:1", True), ("gone_option:1", False), ("d:/cache", False)]
)
def test_torch_s_own_library_says_which_allocator_options_it_has(venv, value, works):
    library(venv.site / "torch/lib/libc10.so", 'const char *keys[] = {"later_option", "backend"};')
    found = venv.check(env={"PYTORCH_CUDA_ALLOC_CONF": value})
    assert found.ids() == ([] if works else ["framework-variable-invalid"])
