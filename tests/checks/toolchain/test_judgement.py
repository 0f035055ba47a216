"""Verdicts on machines that the tests cannot build for real, each beside one that must stay quiet."""

import pytest
from msgspec.structs import replace

from gpudoctor.checks.project.compilers import (
    host_clang_unsupported,
    host_gcc_too_new,
)
from gpudoctor.checks.toolchain import (
    build_environment,
    host_compiler,
    machine_findings,
    toolkit,
    torch_extensions,
)
from gpudoctor.core.units import GIB
from gpudoctor.data import build_plan, toolkits
from gpudoctor.facts.build_context import BuildContext
from gpudoctor.facts.host import Environment, Host
from gpudoctor.facts.target import Target
from gpudoctor.facts.toolchain import WATCHED_HEADERS, Compiler, Library, Toolchain, TorchExtensions
from gpudoctor.testing import run_check

TORCH = TorchExtensions(
    version="2.4.0", cuda=(12, 1), archs=("7.5", "8.0", "8.6", "9.0"), named_archs={"Ampere": "8.0;8.6+PTX"}
)


def cuda(*version, via=("PATH",), **fields):
    root = f"/opt/cuda-{version[0]}"
    files = {
        "nvcc": f"{root}/bin/nvcc",
        "root": root,
        "headers": WATCHED_HEADERS,
        "library_dirs": (f"{root}/lib",),
    }
    return replace(toolkits.described(version), version=version, via=via, **files | fields)


def compiler(family, *version, via=("nvcc",)):
    return Compiler(
        path=f"/bin/{family}", family=family, version=version, via=via, cxx=f"/bin/{family}++{version[0]}"
    )


def machine(*kits, compilers=None, env=None, archs=(), libraries=(), **fields):
    chain = Toolchain(
        toolkits=kits,
        compilers=compilers or (compiler("gcc", 10, 2),),
        inferred_home=kits[0].root if kits else "",
        libraries=libraries,
    )
    known = {
        "environment": Environment(env or {}),
        "target": Target(archs=archs),
        "host": Host(package_manager="apt"),
    }
    return BuildContext(wanted=True, toolchain=chain, toolkit=chain.toolkit, **known | fields)


def statuses(check, context):
    return [each.status for each in run_check(check, context)]


def variables(finding):
    return {change.name: change.value for change in finding.fixes[0].env}


def test_no_toolkit_fails_only_a_build_and_names_one_that_suits():
    context = machine(target=Target(archs=(70,), driver_cuda=(13, 0)))
    (found,) = run_check(toolkit.cuda_home_not_set, context)
    assert found.status == "fail" and found.fixes[0].commands[-1].argv[-1] == "cuda-toolkit-12-9"
    assert statuses(toolkit.cuda_home_not_set, replace(context, wanted=False)) == []


def test_a_toolkit_that_nothing_leads_to():
    (found,) = run_check(toolkit.cuda_home_not_set, machine(cuda(12, 4, via=())))
    assert variables(found)["CUDA_HOME"] == "/opt/cuda-12" and variables(found)["PATH"] == "/opt/cuda-12/bin"


def test_a_wrapper_misleads_torch_alone():
    context = machine(cuda(12, 4))
    context = replace(context, toolchain=replace(context.toolchain, inferred_home="/usr/local"))
    assert statuses(toolkit.cuda_home_not_set, context) == []
    assert statuses(toolkit.cuda_home_not_set, replace(context, torch=TORCH)) == ["warn"]


@pytest.mark.parametrize(
    ("check", "version", "host", "expected"),
    [
        (host_clang_unsupported, (12, 4), ("clang", 18, 1), ["fail"]),
        (host_clang_unsupported, (12, 4), ("clang", 17, 0), []),
        (host_gcc_too_new, (12, 4), ("gcc", 13, 3), []),
        (host_gcc_too_new, (19, 0), ("gcc", 25, 1), []),
        (host_compiler.nvcc_gcc11_parameter_packs, (11, 5, 119), ("gcc", 11, 4), ["fail"]),
        (host_compiler.nvcc_gcc11_parameter_packs, (11, 7, 64), ("gcc", 11, 4), []),
        (host_compiler.nvcc_gcc11_parameter_packs, (11, 5, 119), ("gcc", 10, 5), []),
    ],
)
def test_host_compilers(check, version, host, expected):
    assert statuses(check, machine(cuda(*version), compilers=(compiler(*host),))) == expected


def test_a_forced_compiler_only_warns_and_the_fix_keeps_other_flags():
    compilers = (compiler("gcc", 14, 1), compiler("gcc", 12, via=()), compiler("gcc", 13, via=()))
    env = {"NVCC_PREPEND_FLAGS": "-ccbin=/bin/gcc -allow-unsupported-compiler"}
    (found,) = run_check(host_gcc_too_new, machine(cuda(12, 4), compilers=compilers, env=env))
    assert found.status == "warn"
    assert variables(found)["NVCC_PREPEND_FLAGS"] == "-ccbin /bin/gcc++13 -allow-unsupported-compiler"


@pytest.mark.parametrize(("version", "expected"), [((12, 1), []), ((12, 4), ["note"]), ((13, 0), ["fail"])])
def test_torch_against_the_toolkit(version, expected):
    assert (
        statuses(torch_extensions.torch_cuda_version_mismatch, machine(cuda(*version), torch=TORCH))
        == expected
    )


def test_torch_gets_the_installed_toolkit_of_its_major_version():
    context = machine(cuda(13, 0), cuda(12, 4, via=()), torch=TORCH)
    (found,) = run_check(torch_extensions.torch_cuda_version_mismatch, context)
    assert variables(found)["CUDA_HOME"] == "/opt/cuda-12"


@pytest.mark.parametrize(
    ("value", "fixed"),
    [
        ("8.0 9.0+PTX", None),
        ("Ampere", None),
        ("8.0;8.9", "8.0"),
        ("86", "8.6"),
        ("7.5,9.0", "7.5;9.0"),
        ("8.0;;9.0", "8.0;9.0"),
        ("12.0", "9.0+PTX"),
    ],
)
def test_torchs_list(value, fixed):
    context = machine(cuda(12, 4), torch=TORCH, env={"TORCH_CUDA_ARCH_LIST": value})
    found = run_check(torch_extensions.torch_unknown_cuda_arch, context)
    assert [variables(each)["TORCH_CUDA_ARCH_LIST"] for each in found] == [fixed] * bool(fixed)


def test_torch_needs_a_list_only_where_it_sees_no_gpu():
    context = machine(cuda(12, 4), torch=TORCH, archs=(86,))
    (found,) = run_check(torch_extensions.torch_arch_list_empty, context)
    assert variables(found) == {"TORCH_CUDA_ARCH_LIST": "8.6"}
    assert statuses(torch_extensions.torch_arch_list_empty, replace(context, sees_gpu=True)) == []


@pytest.mark.parametrize(
    ("version", "env", "archs", "old", "new"),
    [
        ((13, 0), {"CUDAARCHS": "75;90a-real"}, (90,), [], []),
        ((13, 0), {"CUDAARCHS": "52;80"}, (), ["fail"], []),
        ((12, 4), {"TORCH_CUDA_ARCH_LIST": "8.0;10.0"}, (), [], ["fail"]),
        ((13, 0), {}, (70,), ["fail"], []),
        ((12, 4), {}, (120,), [], ["warn"]),
    ],
)
def test_architectures_of_the_environment_and_the_gpu(version, env, archs, old, new):
    context = machine(cuda(*version), env=env, archs=archs)
    assert [each.status for each in machine_findings.archs_too_old(context)] == old
    assert [each.status for each in machine_findings.archs_too_new(context)] == new


@pytest.mark.parametrize(("driver", "expected"), [((12, 2), ["warn"]), ((13, 0), [])])
def test_toolkit_against_the_driver(driver, expected):
    context = machine(cuda(13, 2), target=Target(driver_cuda=driver))
    assert statuses(toolkit.toolkit_newer_than_driver, context) == expected


@pytest.mark.parametrize(
    ("env", "torch", "expected"),
    [
        ({"MAX_JOBS": "64"}, None, ["warn"]),
        ({}, TORCH, ["warn"]),
        ({"MAX_JOBS": "4"}, TORCH, []),
        ({}, None, []),
    ],
)
def test_jobs_against_memory(env, torch, expected):
    context = machine(cuda(12, 4), env=env, torch=torch, host=Host(cpus=64, memory_available=16 * GIB))
    assert statuses(build_environment.compiler_oom_killed, context) == expected
    assert build_plan.job_changes(context)[0].value == ("4" if env.get("MAX_JOBS") == "4" else "8")


def test_the_stub_is_preferred_to_a_drivers_folder_and_a_32_bit_copy_is_explained():
    libraries = (
        Library(name="nvidia-ml", path="/usr/lib32/libnvidia-ml.so", problem="is 32-bit"),
        Library(name="nvidia-ml", path="/usr/lib/nvidia-410/libnvidia-ml.so"),
        Library(name="nvidia-ml", path="/opt/cuda-12/lib/stubs/libnvidia-ml.so", stub=True),
    )
    found = machine_findings.library_missing(machine(cuda(12, 4), libraries=libraries), "nvidia-ml")
    assert variables(found) == {"LIBRARY_PATH": "/opt/cuda-12/lib/stubs"}
    assert "is 32-bit" in found.evidence[0].text


def test_an_nvcc_that_looks_for_its_runtime_in_the_wrong_folder():
    libraries = (Library(name="cudart_static", path="/opt/cuda-13/lib/libcudart_static.a"),)
    (found,) = machine_findings.cudart_missing(machine(cuda(13, 0, layout="pip"), libraries=libraries))
    assert variables(found) == {"LIBRARY_PATH": "/opt/cuda-13/lib"}
    whole = cuda(13, 0, nvcc_link_dirs=("/opt/cuda-13/lib",))
    assert not list(machine_findings.cudart_missing(machine(whole, libraries=libraries)))
