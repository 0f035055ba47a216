"""What packages need of each other, and what `--require`, `init` and snapshots make of them."""

import json
import tomllib

import pytest

from support.cli import gpudoctor
from support.elves import library, runpath
from support.wheels import machine

ASKS = "def is_hub_available(): return True\n"


def add_gpu_package(venv, name, source="", **details):
    cudart = venv.wheel("cuda_runtime") / "libcudart.so.12"
    library(venv.site / name / "libops.so", "", cudart, runpath("$ORIGIN/../nvidia/cuda_runtime/lib"))
    venv.add_package(name, source, **details)


@pytest.mark.parametrize(
    ("source", "requires", "found"),
    [
        ("import einops", ["einops"], [("fail", "package-dependency-missing")]),
        (
            "try:\n    import einops\nexcept ImportError:\n    pass",
            ["einops"],
            [("warn", "package-dependency-missing")],
        ),
        ('"""\nimport einops\n"""', ['einops; extra == "all"', 'colorama; os_name == "nt"'], []),
        ("from hub import cached_download", ["hub"], [("fail", "package-version-conflict")]),
        ("import hub.legacy", ["hub"], [("fail", "package-version-conflict")]),
        (f"{ASKS}if is_hub_available():\n    import hub.legacy", [], [("fail", "package-version-conflict")]),
        (
            f"{ASKS}if not is_hub_available():\n    import absent\nelse:\n\n    import hub.legacy",
            [],
            [("fail", "package-version-conflict")],
        ),
        ("import importlib.util\nif importlib.util.find_spec('absent'):\n    import absent.legacy", [], []),
        (
            'def require_version(name): raise ImportError\nfor name in ["hub"]:\n    require_version(name)',
            ["hub>=1.0.1"],
            [("fail", "package-version-conflict")],
        ),
        ("from hub import download", ["hub>=1"], []),
        ("from hub import download", ["hub==1.0.1"], [("warn", "package-version-conflict")]),
    ],
)
def test_it_fails_exactly_when_the_import_does(venv, source, requires, found):
    venv.add_package("hub", "def download(): pass")
    add_gpu_package(venv, "acme", source, requires=requires)
    result = venv.check()
    assert [(each["status"], each["id"]) for each in result.json["findings"]] == found
    assert venv.runs("import acme") == (result.code == 0)


def test_a_framework_under_a_numpy_that_it_does_not_accept(venv):
    venv.add_package("numpy", version="1.26.4")
    venv.register("torch", "2.5.1", "torch", requires=["numpy>=2.0"])
    assert "torch 2.5.1 requires numpy>=2.0" in venv.check().finding("package-version-conflict")["summary"]


@pytest.mark.slow
def test_require_takes_any_distribution_and_covers_what_it_needs(venv):
    add_gpu_package(venv, "acme", "import absent")
    venv.add_package("server", requires=["Acme"])
    venv.add_package("other")
    assert venv.check("--require", "Server").ids("fail") == ["package-dependency-missing"]
    assert venv.check("--require", "other").ids("fail") == []
    missing = venv.check("--require", "acmee")
    assert (
        missing.code == 1 and "did you mean 'acme'" in missing.finding("framework-not-installed")["summary"]
    )


@pytest.mark.slow
def test_the_report_says_what_it_read_and_init_requires_what_works(venv, tmp_path):
    add_gpu_package(venv, "acme")
    venv.add_package("triton", version="3.6.0")
    venv.register("torch", "2.5.1", "torch", requires=["triton"])
    env = machine({"CC": "/no/compiler"})
    report = gpudoctor("check", "--python", venv.python, "--select", "packages", env=env)
    assert "read acme, nccl, triton; only --deep runs them" in report.out
    settings = gpudoctor("init", "--python", venv.python, "-o", "-", env=env, cwd=tmp_path)
    assert tomllib.loads(settings.out)["require"] == ["torch", "acme", "nccl"]


@pytest.mark.slow
def test_snapshots_carry_the_packages(venv, tmp_path):
    add_gpu_package(venv, "acme")
    gpudoctor("snapshot", "--python", venv.python, "-o", tmp_path / "good.json", env=machine())
    (venv.site / "acme-1.0.dist-info").rename(tmp_path / "old")
    add_gpu_package(venv, "acme", "import absent", version="2.0")
    gpudoctor("snapshot", "--python", venv.python, "-o", tmp_path / "bad.json", env=machine())
    judged = gpudoctor("check", "--from", tmp_path / "bad.json", "--require", "acme", "--format", "json")
    assert judged.ids("fail") == ["package-dependency-missing"]
    difference = json.dumps(
        gpudoctor("diff", tmp_path / "good.json", tmp_path / "bad.json", "--format", "json").json
    )
    assert '"name": "acme", "before": "1.0", "after": "2.0"' in difference


def plugin_with(record, folder):
    """The folder for PYTHONPATH."""
    site = folder / "plugins"
    for name, text in {
        "rules/__init__.py": "",
        "rules/packages/acme.toml": record,
        "rules-1.dist-info/METADATA": "Name: rules\nVersion: 1\n",
        "rules-1.dist-info/entry_points.txt": "[gpudoctor.checks]\nrules = rules\n",
    }.items():
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(text, encoding="utf-8")
    return site


def test_a_variable_that_only_some_releases_read(empty, tmp_path):
    site = plugin_with('[acme]\nversions."<2".variables = { ACME_MODE = "fast" }', tmp_path)
    empty.add_package("acme")
    assert empty.check(env={"PYTHONPATH": site, "ACME_MODE": "slow"}).ids() == ["framework-variable-invalid"]


def test_the_program_that_looks_for_the_driver_must_be_there(empty, tmp_path):
    jit = 'compilers = ["gcc"]\nlinks-driver = "libcuda.so.1"\ndriver-variable = "ACME_DRIVER"'
    env = {"PYTHONPATH": plugin_with(f'[acme.jit]\n{jit}\nfinds-driver-with = "/no/ldconfig"', tmp_path)}
    empty.add_package("acme", 'program = "/no/ldconfig"')
    select = ("--select", "ld-missing-libcuda")
    (change,) = empty.check(*select, env=env).finding("ld-missing-libcuda")["fixes"][0]["env"]
    assert empty.check(*select, env=env | {change["name"]: change["value"]}).ids() == []
    empty.write("acme/__init__.py", "# Patched by the system's packagers.")
    assert empty.check(*select, env=env).ids() == []


def test_a_plugin_adds_a_record(venv, tmp_path):
    site = plugin_with("\ufeff[acme]\r\nleast-sm = 100\r\n", tmp_path)
    venv.add_package("acme")
    assert venv.check(env={"PYTHONPATH": site}).ids() == ["gpu-lacks-feature"]
    (site / "rules/packages/acme.toml").write_text("[acme]\nleast_sm = 100\n")
    result = venv.check(env={"PYTHONPATH": site})
    assert result.code == 3 and "[acme]: Object contains unknown field `least_sm`" in result.out


@pytest.mark.slow
def test_a_required_distribution_is_judged_though_it_holds_no_gpu_code(empty):
    library(empty.site / "boost/libboost.so", 'const char *why = "CUDA was not enabled in this build.";')
    empty.add_package("boost")
    empty.add_package("tuner", "import absent")
    assert empty.check().ids() == []
    assert empty.check("--require", "boost").ids("fail") == ["extension-built-without-cuda"]
    assert empty.check("--require", "tuner").ids("fail") == ["package-dependency-missing"]


@pytest.mark.slow
def test_a_placeholder_from_pypi_does_not_meet_a_requirement(venv):
    add_gpu_package(venv, "acme", "", requires=["kernels"])
    venv.register("kernels", "0.0.0", "kernels-0.0.0.dist-info")
    assert venv.check().ids("warn") == ["package-dependency-missing"]
    assert venv.check("--require", "acme").code == 1


def test_a_far_conflict_is_followed_deep_into_the_source(venv):
    for number in range(150):
        venv.write(f"acme/m{number}.py", f"import acme.m{number + 1}")
    venv.write("acme/m150.py", "import dtypes")
    venv.add_package("dtypes", version="0.3")
    add_gpu_package(venv, "acme", "import acme.m0", requires=["dtypes>=0.5"])
    assert venv.check().ids("fail") == ["package-version-conflict"]


def test_modules_that_one_binary_supplies_are_not_lost(venv):
    venv.write("acme/codec.pyi")
    add_gpu_package(venv, "acme", "import acme.codec")
    assert venv.check().ids() == []


@pytest.mark.parametrize("file", ["acme.py", "acme/__init__.py"])
def test_a_file_or_an_unbuilt_checkout_that_hides_a_package(venv, tmp_path, file):
    source = "import ctypes, os\nctypes.CDLL(os.path.dirname(__file__) + '/libops.so')"
    add_gpu_package(venv, "acme", source)
    first = tmp_path / "src" / file
    first.parent.mkdir(parents=True)
    first.write_text(source)
    env = {"PYTHONPATH": tmp_path / "src"}
    assert venv.runs("import acme") and not venv.runs("import acme", env)
    result = venv.check(env=env)
    assert result.ids() == result.ids("fail") == ["framework-shadowed"]
    assert f"acme 1.0 is hidden by {tmp_path}/src/acme" in result.finding("framework-shadowed")["summary"]


def test_a_checkout_that_was_built_may_stand_before_the_installed_package(venv, tmp_path):
    add_gpu_package(venv, "acme")
    library(tmp_path / "src/acme/lib/libops.so")
    (tmp_path / "src/acme/__init__.py").touch()
    assert venv.check(env={"PYTHONPATH": tmp_path / "src"}).ids() == []


@pytest.mark.parametrize(("name", "version"), [("acme-cpu", "1.0"), ("acme", "2.1+pt25cpu")])
def test_a_build_that_is_named_for_the_cpu_fails_only_when_required(venv, name, version):
    venv.add_package(name, version=version)
    assert venv.check().ids() == []
    assert venv.check("--require", name).ids("fail") == ["cpu-only-build"]


def test_one_fix_installs_every_missing_module(venv):
    add_gpu_package(venv, "acme", "import einops\nimport regex", requires=["einops", "regex"])
    (fix,) = venv.check(env=venv.without_uv).finding("package-dependency-missing")["fixes"]
    assert fix["summary"] == "Install einops and install regex"
    assert [each["argv"][-1] for each in fix["commands"]] == ["ensurepip", "einops", "regex"]


@pytest.mark.parametrize(("version", "status"), [("0.3", "fail"), ("1.0", "warn")])
def test_another_wheel_of_an_older_release_in_its_folder_fails(empty, version, status):
    empty.add_extension("acme", "new = 1")
    empty.write("acme/__init__.py", "older = 1")
    empty.register("acme-cu117", version, "acme")
    assert empty.check().finding("package-version-conflict")["status"] == status


def test_a_module_that_cuda_bindings_dropped(empty):
    empty.write("cuda/bindings/__init__.py")
    empty.register("cuda-bindings", "13.0.3", "cuda")
    empty.add_extension("acme", "from cuda import cudart")
    assert "cuda-bindings<13" in str(empty.check().finding("package-version-conflict")["fixes"])


@pytest.mark.parametrize("name", ["Config", "Image", "deep", "_private", "_listed", "sqrt"])
def test_names_that_come_by_star_imports(empty, name):
    empty.write("vision/io.py", "from .inner import *\nfrom vision import *\nImage = _private = 1")
    empty.write("vision/inner.py", "deep = 1")
    empty.write("vision/listing.py", "__all__ = ['_listed']\n_listed = 1")
    compiled = "\nfrom math import *" * (name == "sqrt")
    empty.add_package("vision", f"from .io import *\nfrom vision.listing import *{compiled}")
    empty.add_extension("acme", f"from vision import {name}")
    assert empty.check().ids() == ["package-version-conflict"] * (not empty.runs("import acme"))


def test_a_torch_that_is_absent_is_installed_as_it_is_pinned(empty):
    empty.add_extension("acme", "import torch")
    empty.register("acme", "1.0", "acme", requires=["torch==2.5.1"])
    fix = empty.check().finding("package-dependency-missing")["fixes"][0]
    assert [each["argv"][-1] for each in fix["commands"] if "torch" in str(each["argv"][-2:])] == [
        "torch==2.5.1"
    ]
