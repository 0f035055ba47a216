"""`--deep` names the two distributions that do not go together. The real import is the truth."""

import json

import pytest

from support.cli import gpudoctor
from support.wheels import NO_TRIAL_BUILD, machine

pytestmark = pytest.mark.slow

HUB = """
class Config:
    def __init__(self, name): pass
def load():
    raise ValueError("weights only")
def needs(extra):
    raise ImportError(f"acme needs an extra: pip install {extra}")
def __getattr__(name):
    raise AttributeError(f"module 'hub' has no attribute '{name}'")
"""


def root(result):
    (found,) = (each for each in result.json["findings"] if not each.get("caused_by"))
    return found


@pytest.mark.parametrize(
    ("source", "summary"),
    [
        ("from hub import download", "needs hub.download, which hub 2.0 lacks"),
        ("hub.download()", "needs hub.download, which hub 2.0 lacks"),
        ("__import__('hub.old')", "needs hub.old, which hub 2.0 lacks"),
        (
            "raise ImportError('hub does not export expected C function split')",
            "needs hub.split, which hub 2.0 lacks",
        ),
        ("hub.Config('a').define", "needs Config.define, which hub 2.0 lacks"),
        ("hub.Config('a', old=1)", "does not go with hub 2.0"),
        ("hub.load()", "does not go with hub 2.0"),
        ("assert False, 'Hub==2.0 is used but incompatible'", "does not go with hub 2.0"),
        ("try: hub.old\nexcept AttributeError: raise RuntimeError", "needs hub.old, which hub 2.0 lacks"),
        ("import collections\ncollections.Mapping", "needs collections.Mapping, which Python 3."),
        (
            "import dataclasses\n@dataclasses.dataclass\nclass A:\n    b: list = []",
            "does not go with Python 3.",
        ),
    ],
)
def test_the_other_distribution_is_named(empty, source, summary):
    empty.add_package("hub", HUB, version="2.0")
    empty.add_extension("acme", f"import hub\n{source}")
    found = root(empty.check("--deep"))
    assert (found["id"], found["status"]) == ("package-version-conflict", "fail")
    assert found["summary"].startswith(f"acme 1.0 {summary}")


@pytest.mark.parametrize(
    "helper",
    [
        "def start(): raise OSError('the disk is full')",
        "def start(): raise RuntimeError('the CUDA device is busy')",
        "raise RuntimeError('a surprise')",
        "import os\ndef fill(): raise OSError('the disk is full')\n"
        "def start():\n    try: os.cached\n    except AttributeError: fill()",
    ],
)
def test_a_call_that_fails_for_the_machine_blames_no_release(empty, helper):
    empty.add_package("helper", helper)
    empty.add_extension("acme", "import helper\nhelper.start()")
    assert "package-version-conflict" not in empty.check("--deep").ids()


def test_a_fault_between_two_others_gives_the_pin_that_is_not_met(empty):
    empty.add_package("hub", HUB, version="2.0")
    empty.add_package("data", "import hub\nhub.load()", requires=["hub<2", "hub<1; python_version<'3'"])
    empty.add_extension("acme", "import data")
    found = root(empty.check("--deep"))
    assert found["summary"] == "acme 1.0 uses data 1.0, which does not go with hub 2.0"
    assert found["fixes"][0]["commands"][-1]["argv"][-1] == "hub<2"


def test_a_fallback_that_is_absent_does_not_hide_the_library_that_did_not_load(empty):
    source = "import ctypes\ntry:\n    ctypes.CDLL('libabsent.so.1')\nexcept OSError:\n    import fallback"
    empty.add_extension("acme", source)
    assert root(empty.check("--deep"))["id"] == "library-missing"


def test_a_module_that_was_not_built_stays_so_under_deep(venv):
    venv.add_package("acme", "import scan_cuda", requires=["torch", "ninja"])
    venv.add_package("ninja")
    for flags in ([], ["--deep"]):
        ids = venv.check("--select", "packages", *flags).ids("fail")
        assert "extension-built-without-cuda" in ids and "package-dependency-missing" not in ids


@pytest.mark.parametrize(
    ("top", "part", "code"),
    [
        ("", "import hub\nhub.load()", 1),
        ("", "import an_extra", 0),
        ("", "import hub\nhub.needs('plots>=1.2')", 0),
        ("", "import os\nos.abort()", 0),
        ("from . import data, nets", "import hub\nhub.load()", 0),
    ],
)
def test_the_parts_that_a_required_package_leaves_to_its_users(empty, top, part, code):
    empty.add_package("hub", HUB, version="2.0")
    for name, source in {"data": "", "nets": "", "video": part, "tests": "import hub\nhub.old"}.items():
        empty.write(f"acme/{name}/__init__.py", source)
    empty.add_extension("acme", top)
    assert empty.runs("import acme") and not empty.runs("import acme.video")
    result = empty.check("--deep", "--require", "acme")
    assert result.code == code and ("acme.video: ValueError" in result.out) == bool(code)


def test_a_part_that_needs_what_another_package_left_unbuilt(empty):
    empty.write("kernels/ops.py", "import importlib\nimportlib.import_module('kernels._' + 'ext')")
    empty.add_package("kernels")
    empty.write("acme/apis/__init__.py", "import kernels.ops")
    empty.add_package("acme", "import kernels")
    assert empty.check("--require", "acme").ids() == []
    found = root(empty.check("--deep", "--require", "acme"))
    assert found["summary"] == "acme 1.0 uses kernels 1.0, which was built without kernels._ext"


def test_what_fails_by_a_companion_of_torch_is_shown_under_that(venv):
    venv.write("torchvision/version.py", "__version__ = '0.15.2'\n")
    source = "raise RuntimeError('operator torchvision::nms does not exist')"
    venv.add_package("torchvision", source, version="0.15.2", requires=["torch==2.0.1"])
    venv.add_extension("acme", "if True:\n    import torchvision")
    found = venv.check("--deep").json["findings"]
    causes = [each.get("caused_by") for each in found if "acme" in each["summary"]]
    assert causes == ["torch-torchvision-mismatch"]


def test_a_required_package_owns_the_cause_that_it_shares_with_an_optional_one(empty):
    source = "raise RuntimeError('nvJitLinkError: ERROR 4, may need newer version of nvJitLink library')"
    empty.write("numba/cuda.py", source)
    empty.add_package("numba")
    empty.add_package("acme", "if True:\n    import numba.cuda", requires=["numba"])
    result = empty.check("--deep", "--require", "acme")
    assert result.ids("fail")[0] == "nvjitlink-mismatch"


def test_a_module_of_one_distribution_that_hides_another_s(empty):
    empty.write("monitor.py", "def pointer(): pass")
    empty.register("official", "1.0", "monitor.py")
    empty.add_package("monitor")
    empty.add_extension("acme", "if True:\n    from monitor import pointer")
    empty.register("acme", "1.0", "acme", requires=["official"])
    found = root(empty.check("--deep"))
    assert (found["id"], found["fixes"][0]["summary"]) == ("framework-shadowed", "Uninstall monitor")


@pytest.mark.parametrize(
    ("pin", "use", "code"),
    [
        ("==0.9", "k.types.removed()", 1),
        ("==0.9", "k.types.kept()", 0),
        ("==0.9", "k.lazy.kept()", 0),
        ("==0.9", "hasattr(k.types, 'removed') and k.types.removed()", 0),
        ("==0.9", "\n    @k.types.kept\n    def kernel(): k.int(1)", 0),
        ("", "k.types.removed()", 0),
    ],
)
def test_a_name_that_a_function_uses_proves_a_pin_that_is_not_met(empty, pin, use, code):
    for name in ("types", "lazy"):
        empty.write(f"kernels/{name}.py", "def kept(): pass")
    empty.add_extension("kernels", "from . import types")
    source = f"try:\n    import kernels as k\nexcept ImportError:\n    pass\ndef run(): {use}"
    empty.add_package("acme", source, requires=[f'kernels{pin}; extra == "fast"'])
    result = empty.check("--deep", "--require", "acme")
    assert result.code == code and ("Install kernels==0.9" in result.out) == bool(pin)


def test_a_snapshot_keeps_it_and_one_without_it_is_still_judged(empty, tmp_path):
    empty.add_package("hub", HUB, version="2.0")
    empty.add_extension("acme", "import hub\nhub.download()")
    path = tmp_path / "snapshot.json"
    gpudoctor("snapshot", "--python", empty.python, "--deep", "-o", path, env=machine(NO_TRIAL_BUILD))
    judge = ("check", "--from", path, "--format", "json", "--select", "packages,frameworks")
    assert "hub.download" in root(gpudoctor(*judge))["summary"]
    stored = json.loads(path.read_text())
    for each in stored["facts"]["framework-trials"]["value"]["trials"]:
        del each["misfit"]
    path.write_text(json.dumps(stored))
    assert root(gpudoctor(*judge))["id"] == "package-version-conflict"


@pytest.mark.parametrize(
    ("body", "fails"), [("return kernels.context.version", True), ("return OLD and kernels.context", False)]
)
def test_a_name_that_a_function_uses_of_a_gpu_package(empty, body, fails):
    empty.add_extension("kernels", "")
    empty.add_package("acme", f"import kernels\ndef start():\n    {body}", requires=["kernels"])
    result = empty.check("--deep", "--require", "acme")
    assert (result.code, "needs kernels.context" in result.out) == (fails, fails)


def test_a_warning_about_the_driver_does_not_explain_a_lacking_name(empty):
    empty.add_package("hub", HUB, version="2.0")
    warning = "CUDA initialization: The NVIDIA driver on your system is too old (found version 12080)"
    empty.add_extension("acme", f"import hub, warnings\nwarnings.warn('{warning}')\nhub.download()")
    assert root(empty.check("--deep"))["id"] == "package-version-conflict"
