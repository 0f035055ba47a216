"""Plans for an environment that holds packages already, and their commands, really run by pip and uv."""

import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from support.cli import environment, gpudoctor
from support.elves import library
from support.index import kernels

pytestmark = pytest.mark.slow
TOOLS = ("pip", "uv")


class Place:
    """An environment of this installer's. pip is ours, put on its path."""

    def __init__(self, index, venv, tool):
        self.index, self.venv, self.tool = index, venv, tool
        self.env = index.environment(
            {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
        )
        if tool == "pip":
            (venv.site / "pip").symlink_to(Path(pytest.importorskip("pip").__file__).parent)

    def run(self, argv):
        return subprocess.run(argv, env=environment(self.env), capture_output=True, text=True)

    def install(self, *words):
        done = self.run(["uv", "pip", "install", "--python", self.venv.python, *words])
        assert done.returncode == 0, done.stderr

    def plan(self, *args):
        result = self.index.plan(*args, "--python", self.venv.python, "--installer", self.tool)
        assert result.code == 0, result.out + result.err
        return result.json

    def follow(self, plan):
        for each in plan["commands"]:
            done = self.run(each["argv"])
            assert done.returncode == 0, done.stderr

    @property
    def installed(self):
        return sorted(each.stem.replace("-", "==") for each in self.venv.site.glob("*.dist-info"))


@pytest.fixture(params=TOOLS)
def place(request, index, empty):
    return Place(index, empty, request.param)


@pytest.fixture
def uv(index, empty):
    return Place(index, empty, "uv")


def add_onnxruntime(index, version="1.26.0"):
    for name in ("onnxruntime", "onnxruntime-gpu"):
        files = {
            "onnxruntime/__init__.py": f"__version__ = '{version}'\n",
            "onnxruntime/capi/build_and_package_info.py": f"package_name = '{name}'\n",
            "onnxruntime/capi/onnxruntime_pybind11_state.so": library(index.root / "built/m.so").read_bytes(),
        }
        if name.endswith("gpu"):
            files["onnxruntime/capi/libonnxruntime_providers_cuda.so"] = kernels(index.root, "sm_90", cuda=0)
        wheel = index.add(name, version, files, extras=["cuda", "cudnn"])
    return wheel


def test_a_working_torch_is_kept_even_if_no_index_has_it_until_an_upgrade_is_asked_for(uv, index):
    local = index.add_torch("2.8.0+mine", "12.8", "sm_90", under="elsewhere")
    uv.install("torch", "--find-links", local.parent.as_uri())
    index.add_torch("2.9.0", "12.8", "sm_90")
    index.add("app", "1.0", requires=["torch==2.8.0"])
    index.add("app", "2.0", requires=["torch==2.9.0"])
    assert uv.plan("app")["requirements"] == ["app==1.0", "torch==2.8.0+mine"]
    assert uv.plan("torch")["commands"] == []
    assert uv.plan("app", "--upgrade")["requirements"] == ["app==2.0", "torch==2.9.0"]


def test_the_pins_of_other_packages_hold_or_those_move_too_or_are_named(uv, index):
    for version in ("1.0", "2.0", "3.0"):
        index.add("base", version)
        index.add("app", version, requires=[f"base=={version}"])
    index.add("user", "1.0", requires=["base<2"])
    uv.install("user")
    index.add("user", "2.0", requires=["base<3"])
    assert uv.plan("app")["requirements"] == ["app==1.0", "base==1.0"]
    assert uv.plan("app==2.0")["requirements"] == ["app==2.0", "base==2.0", "user==2.0"]
    assert "breaks user 1.0, which requires base<2" in uv.plan("app==3.0")["notes"][0]


def test_a_build_for_the_cpu_gives_way_to_the_same_release_for_the_gpu(place, index):
    local = index.add_torch("2.8.0+cpu", None, under="elsewhere")
    place.install("torch", "--find-links", local.parent.as_uri())
    index.add_torch("2.8.0", "12.8", "sm_90")
    place.follow(place.plan("torch"))
    assert place.installed == ["torch==2.8.0"]
    assert place.plan("torch")["commands"] == []


def test_a_wheel_that_shares_its_folder_is_replaced_whole_with_no_network_after_the_removal(place, index):
    add_onnxruntime(index)
    place.install("onnxruntime")
    plan = place.plan("onnxruntime")
    removal = next(at for at, each in enumerate(plan["commands"]) if "uninstall" in each["argv"])
    place.follow({"commands": plan["commands"][:removal]})
    index.status = 503
    place.follow({"commands": plan["commands"][removal:]})
    assert place.installed == ["onnxruntime_gpu==1.26.0"]
    assert "onnxruntime-gpu" in (place.venv.site / "onnxruntime/capi/build_and_package_info.py").read_text()


def test_fix_sh_leaves_the_environment_as_it_was_if_the_replacement_cannot_be_had(place, index, tmp_path):
    wheel = add_onnxruntime(index)
    place.install("onnxruntime")
    flags = ("--python", place.venv.python, "--select", "cpu-only-build", "--require", "onnxruntime")
    env = place.env | {"FAKE_CUDA": "12080"}
    gpudoctor("fix", "--out", tmp_path / "fixes", *flags, env=env)
    script = tmp_path / "fixes/fix.sh"
    assert ("uv pip" in script.read_text()) == (place.tool == "uv")
    before = {each: each.read_bytes() for each in place.venv.site.glob("onnx*/**/*") if each.is_file()}
    hidden = wheel.rename(tmp_path / wheel.name)
    assert place.run(["sh", script]).returncode != 0
    assert {each: each.read_bytes() for each in before} == before
    hidden.rename(wheel)
    for _ in range(2):
        done = place.run(["sh", script])
        assert done.returncode == 0, done.stderr
    assert gpudoctor("check", *flags, env=env).code == 0


def test_one_run_of_fix_sh_installs_every_module_that_a_package_lacks(place, index, tmp_path):
    files = {
        "kern/__init__.py": "import first\nimport second\n",
        "kern/_C.so": kernels(index.root, "sm_90"),
        "kern/libcudart.so.12": library(index.root / "built/empty.so").read_bytes(),
    }
    index.add("kern", "1.0", files, requires=["first", "second"])
    index.add("first", "1.0")
    index.add("second", "1.0")
    place.install("kern", "--no-deps")
    flags = ("--python", place.venv.python, "--select", "package-dependency-missing")
    assert gpudoctor("check", *flags, env=place.env).code == 1
    gpudoctor("fix", "--out", tmp_path / "fixes", *flags, env=place.env)
    done = place.run(["sh", tmp_path / "fixes/fix.sh"])
    assert done.returncode == 0, done.stderr
    assert place.installed == ["first==1.0", "kern==1.0", "second==1.0"]
    assert gpudoctor("check", *flags, env=place.env).code == 0


def test_a_source_that_needs_torch_to_build_comes_after_torch(uv, index):
    index.add_torch("2.8.0", "12.8", "sm_90")
    source = index.root / "ext-1.0"
    source.mkdir()
    (source / "backend.py").write_text("import torch\n")
    (source / "pyproject.toml").write_text(
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    (index.root / "simple/ext").mkdir()
    with tarfile.open(index.root / "simple/ext/ext-1.0.tar.gz", "w:gz") as archive:
        archive.add(source, source.name)
    plan = uv.plan("ext")
    assert [each["argv"][-2:] for each in plan["commands"]][1:] == [["--no-build-isolation", "ext"]]
    assert plan["requirements"] == ["torch==2.8.0"] and plan["unverified"][0].startswith("ext: no wheel")


def test_what_came_only_with_an_old_torch_does_not_hold_the_plan_back(uv, index):
    index.add_kernels("bindings", "1.0", "sm_90")
    index.add_torch("2.8.0", "12.8", "sm_70", requires=["bindings==1.0"])
    uv.install("torch")
    index.add_kernels("bindings", "2.0", "sm_90")
    index.add_torch("2.9.0", "12.8", "sm_90", requires=["bindings==1.0"])
    index.add_torch("2.10.0", "12.8", "sm_90", requires=["bindings==2.0"])
    index.add_torch("2.11.0", "12.8", "sm_70", requires=["bindings==1.0"])
    assert uv.plan("torch>2.9")["requirements"] == ["bindings==2.0", "torch==2.10.0"]
    assert not any(each["keeps"] for each in uv.plan("torch")["constraints"])
