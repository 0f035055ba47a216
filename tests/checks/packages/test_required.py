"""What `--require` covers beyond a package's declared requirements."""

import pytest


@pytest.mark.parametrize(
    ("source", "requires", "code"),
    [
        ("import acme", [], 1),
        ("", ['acme; extra == "cuda12"'], 1),
        ("", ['acme; extra == "plots"'], 0),
        ("def is_acme_available(): return False\nif is_acme_available():\n    import acme", [], 0),
    ],
)
def test_a_gpu_package_that_it_imports_or_has_an_extra_for(empty, source, requires, code):
    empty.add_extension("acme", "import absent")
    empty.add_package("server", source, requires=requires)
    result = empty.check("--require", "server")
    assert (result.code, result.ids()) == (code, ["package-dependency-missing"])


def test_the_framework_that_it_imports(venv):
    (venv.wheel("nccl") / "libnccl.so.2").unlink()
    venv.add_package("server", "import torch")
    assert not venv.runs("import server")
    assert venv.check("--require", "server").ids("fail") == ["library-missing"]


@pytest.mark.parametrize(("module", "works"), [("data", False), ("nets", True)])
def test_the_modules_that_it_imports_of_a_dependency(empty, module, works):
    empty.add_package("vision")
    empty.write("basics/data.py", "from vision.removed import rgb")
    empty.write("basics/nets.py")
    empty.add_package("basics", requires=["vision", 'torch; extra == "torch"'])
    empty.add_package("torch")
    empty.add_package("server", f"import basics.{module}", requires=["basics"])
    assert empty.runs("import server") == works
    result = empty.check("--require", "server", "--select", "packages")
    found = [each["summary"] for each in result.json["findings"] if each["status"] == "fail"]
    assert found == ([] if works else ["basics 1.0 imports vision.removed, which vision 1.0 lacks"])


@pytest.mark.parametrize(("extra", "ids"), [("mim", ["package-version-conflict"]), ("dev", [])])
def test_a_pin_that_only_an_extra_holds(empty, extra, ids):
    empty.add_extension("acme", "")
    empty.add_package("numbers2")
    empty.add_package("server", "import acme", requires=["numbers2", f'acme<0.9; extra == "{extra}"'])
    assert empty.check("--require", "server").ids("fail") == ids
