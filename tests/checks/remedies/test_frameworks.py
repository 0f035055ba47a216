"""Install advice, from facts given by hand and the shipped table's rows for released versions."""

import shlex

import pytest

from gpudoctor.checks.remedies import wheels
from gpudoctor.checks.remedies.frameworks import suitable
from gpudoctor.facts.frameworks import Framework, Frameworks
from gpudoctor.facts.host import Environment, Host
from gpudoctor.facts.job import Job
from gpudoctor.facts.packages import Package, Packages
from gpudoctor.facts.python import Distribution, PythonEnvironment
from gpudoctor.facts.target import Target


def job(
    sm=90, driver=(13, 0), python=11, *, has=(), installer="uv", by="uv", packages=None, frameworks=(), **host
):
    present = tuple(Distribution(*each.split(), "/site", installer=by) for each in has)
    return Job(
        python=PythonEnvironment(
            executable="py",
            version=(3, python),
            prefix="/env",
            site_packages="/site",
            installer=installer,
            distributions=present,
        ),
        frameworks=Frameworks(tuple(frameworks)),
        packages=packages or Packages(),
        target=Target(archs=(sm,), driver_cuda=driver),
        host=Host(glibc=(2, 35), **host),
    )


def commands(fix):
    return [shlex.join(each.argv).replace(" --python py", "").replace("'", "") for each in fix.commands]


@pytest.mark.parametrize(
    ("name", "facts", "wanted"),
    [
        ("torch", job(61, (12, 2)), "torch==2.7.1"),
        ("torch", job(70), "torch==2.10.0"),
        ("torch", job(90, python=9), "torch==2.8.0"),
        ("torch", job(110, machine="aarch64", tegra=True, has=["torch 2.11.0+cpu"]), "torch===2.11.0"),
        ("onnxruntime", job(python=10), "onnxruntime-gpu[cuda,cudnn]==1.23.2"),
        ("onnxruntime", job(70, python=10), "onnxruntime-gpu[cuda,cudnn]==1.23.2 nvidia-cudnn-cu12<9.11"),
        ("jax", job(python=10), "jax[cuda12]==0.6.2"),
        ("jax", job(61, python=10), "jax[cuda12]==0.6.2 nvidia-cudnn-cu12<9.11"),
        ("tensorflow", job(70, python=9), "tensorflow[and-cuda]==2.20.0 nvidia-cudnn-cu12<9.11"),
    ],
)
def test_the_release_suits_the_card_the_driver_the_cpu_and_the_python(name, facts, wanted):
    assert commands(suitable(facts, name)[0]) == [f"uv pip install {wanted}"]


@pytest.mark.parametrize(
    ("name", "facts"),
    [
        ("tensorflow", job(machine="aarch64")),
        ("jax", job(75, (11, 4))),
        ("torch", job(120, (12, 8), python=8)),
    ],
)
def test_where_no_build_exists_it_says_so_and_changes_nothing(name, facts):
    [fix] = suitable(facts, name)
    assert fix.grade == "manual" and fix.summary.startswith(f"No published build of {name} runs on")


def test_a_jetson_is_sent_to_nvidias_builds():
    [fix] = suitable(job(87, (12, 6), machine="aarch64", tegra=True), "torch")
    assert "JetPack" in fix.summary and not fix.commands


def test_a_release_without_extras_gets_its_libraries_their_folders_and_its_numpy():
    fix = suitable(job(75, (11, 4), 9), "onnxruntime")[0]
    assert {"onnxruntime-gpu==1.18.1", "nvidia-cudnn-cu11==8.*", "nvidia-cublas-cu11"} < {
        *commands(fix)[0].split()
    }
    older = suitable(job(75, (11, 4), 9, has=["onnxruntime-gpu 1.18.0"]), "onnxruntime")[0]
    assert commands(older)[0].endswith(" numpy<2,>=1.21.6")
    assert "/site/nvidia/cuda_runtime/lib" in [each.value for each in fix.env]


def test_torchs_companions_move_with_it_and_a_newer_torch_on_its_own_index_comes_second():
    first, second = suitable(
        job(61, (12, 2), has=["torch 2.14.1", "torchvision 0.29.1", "torchaudio 2.11.1"]), "torch"
    )
    assert commands(first) == ["uv pip install torch==2.7.1 torchaudio==2.7.1 torchvision==0.22.1"]
    assert commands(second)[0].startswith("uv pip install torch==2.14.1+cu126 ")
    assert commands(second)[0].endswith("--index-url https://download.pytorch.org/whl/cu126")
    assert "may not cure" in second.summary and "may not" not in first.summary


def test_an_engine_that_pins_torch_moves_with_it_and_both_findings_give_one_command():
    vllm = Package(name="vllm", version="0.36.0", cuda=(13,), code=("sm_80",))
    packages = Packages((vllm,), {"vllm": ("torch",)}, {"torch": {"vllm": "==2.14.0"}})
    facts = job(80, (12, 4), has=["torch 2.14.0"], packages=packages)
    assert commands(suitable(facts, "torch")[0]) == ["uv pip install torch==2.10.0 vllm==0.19.1"]
    assert suitable(facts, "vllm")[0] == suitable(facts, "torch")[0]


def test_a_pin_of_an_unknown_package_is_met_if_it_can_be_and_else_the_fix_is_manual():
    def advice(pin, sm):
        return suitable(
            job(sm, has=["torch 2.5.1+cpu"], packages=Packages(pins={"torch": {"mine": pin}})), "torch"
        )[0]

    assert commands(advice("<2.5", 90)) == ["uv pip install torch==2.4.1"]
    refused = advice("<2.6", 120)
    assert refused.grade == "manual" and "mine requires torch<2.6" in refused.summary


def test_the_cudnn_that_torch_pins_bounds_another_framework():
    pins = {"nvidia-cudnn-cu12": {"torch": "==9.1.0.70"}}
    facts = job(has=["torch 2.5.1", "nvidia-cuda-runtime-cu12 12.4"], packages=Packages(pins=pins))
    assert commands(suitable(facts, "jax")[0]) == ["uv pip install jax[cuda12]==0.5.3"]


def test_the_same_version_in_a_build_that_does_not_work_is_written_again():
    own = Framework(name="torch", version="2.8.0", build="cpu")
    fix = suitable(job(has=["torch 2.8.0"], frameworks=[own]), "torch")[0]
    assert commands(fix) == ["uv pip install torch==2.8.0 --reinstall-package torch"]


def test_without_a_cache_uv_is_not_told_to_work_offline():
    facts = job(has=["onnxruntime 1.23.2"], python=10)
    assert "--offline" in commands(suitable(facts, "onnxruntime")[0])[-1]
    uncached = Job(
        python=facts.python, frameworks=Frameworks(), environment=Environment({"UV_NO_CACHE": "1"})
    )
    assert "--offline" not in commands(suitable(uncached, "onnxruntime")[0])[-1]


def test_what_conda_installed_gets_a_conda_command():
    facts = job(70, has=["pytorch 2.8.0", "numpy 2.2.0"], installer="conda", by="conda")
    [fix] = suitable(facts, "torch")
    assert commands(fix) == [
        "conda install -y -p /env -c conda-forge pytorch=*=cuda* cuda-version=12.* cudnn<9.11"
    ]
    assert commands(wheels.require(facts, "numpy<2")) == ["conda install -y -p /env -c conda-forge numpy<2"]


def test_a_requirement_that_cannot_be_had_is_manual():
    assert wheels.require(job(python=12), "numpy<2").grade == "unsafe"
    assert not wheels.require(job(python=13), "numpy<2").commands
    pinned = wheels.require(job(packages=Packages(pins={"numpy": {"jax": ">=2.0"}})), "numpy<2")
    assert pinned.grade == "manual" and "jax requires numpy>=2.0" in pinned.summary


def test_a_package_that_the_table_lacks_is_sent_to_plan():
    [fix] = suitable(job(80, (12, 4)), "cudf-cu13")
    assert (fix.grade, commands(fix)) == ("manual", ["gpudoctor plan cudf-cu12"])
