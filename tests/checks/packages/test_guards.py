"""Imports that a package makes only because a module is installed. The real import gives the truth."""

import packaging
import pytest

from support.elves import library
from support.wheels import function

LOOKS = "return importlib.util.find_spec('acme') is not None"
TRIES = "try:\n        import acme\n    except ImportError:\n        return False\n    return True"
NUMBERED = "if importlib.util.find_spec('acme') is None:\n        return False\n    return True"


def add_server(venv, name, body, *, before=""):
    """Its guard is two imports away, as in Hugging Face's packages."""
    guard = f"is_{name}_available"
    other = "def is_absent_available():\n    return False\n"
    venv.write("server/utils/checks.py", f"import importlib.util\n{other}\ndef {guard}():\n    {body}\n")
    venv.write(
        "server/utils/__init__.py", f"from .checks import (\n    is_absent_available,\n    {guard},\n)"
    )
    source = f"from .utils import is_absent_available, {guard}\n{before}if {guard}():\n    import acme\n"
    venv.add_package("server", source)


@pytest.mark.parametrize(
    ("name", "body", "before", "works"),
    [
        ("acme", LOOKS, "", False),
        ("acme", LOOKS, "if is_absent_available():\n    import absent\n\n", False),
        ("short", LOOKS, "", False),
        ("acme_2", NUMBERED, "", False),
        ("acme_3", NUMBERED.replace("acme", "acme_3"), "", True),
        ("acme_cpu", NUMBERED.replace("True", "False"), "", True),
        ("acme", TRIES, "", True),
    ],
)
def test_a_package_that_cannot_be_imported_stops_its_user(empty, name, body, before, works):
    empty.add_extension("acme", "import absent")
    add_server(empty, name, body, before=before)
    assert empty.runs("import server") == works
    result = empty.check("--require", "server")
    assert (result.code, result.ids()) == (int(not works), ["package-dependency-missing"])


@pytest.mark.parametrize("source", ["from . import _C", ""])
def test_a_binary_that_does_not_load_stops_it_only_if_that_is_imported(empty, source):
    cudart = library(empty.root / "elsewhere/libcudart.so.11.0", function("cudaMalloc"))
    library(
        empty.site / "acme/_C.abi3.so", "int cudaMalloc(); " + function("PyInit__C", "cudaMalloc()"), cudart
    )
    cudart.unlink()
    empty.add_package("acme", source)
    add_server(empty, "acme", LOOKS)
    result = empty.check("--require", "server")
    assert empty.runs("import server") == (not source)
    assert (result.code, len(result.ids())) == (int(bool(source)), 1)


def test_each_of_two_tries_that_raise_again(empty):
    tried = "try:\n    import {}\nexcept ImportError:\n    raise ImportError('install it')\n\n"
    empty.add_extension("acme", tried.format("json") + tried.format("absent"))
    assert not empty.runs("import acme")
    assert empty.check().ids("fail") == ["package-dependency-missing"]


@pytest.mark.parametrize("trace", ["__all__ = [\n    'jit',\n    'ops',\n]", "# ops is gone"])
def test_a_removed_module_whose_name_was_left_behind(empty, trace):
    empty.add_package("kernels", trace)
    empty.add_extension("acme", "import kernels.ops")
    assert not empty.runs("import acme")
    assert empty.check().ids("fail") == ["package-version-conflict"]


ASKS = """
from importlib import metadata, util
from packaging import version
def is_quant_available():
    if util.find_spec("quant") is None:
        return False
    LEAST = version.parse("0.16.0")
    found = version.parse(metadata.version("quant"))
    if {}:
        {}
    else:
        {}
def adapt():
    return {}
"""


@pytest.mark.parametrize(
    ("parts", "installed", "found"),
    [
        (("found < LEAST", "raise ImportError", "return True", "is_quant_available()"), "0.10", ["fail"]),
        (("LEAST <= found", "return True", "raise ImportError", "is_quant_available()"), "0.10", ["fail"]),
        (("found >= LEAST", "return True", "raise ImportError", "0"), "0.10", ["warn"]),
        (("found < LEAST", "raise ImportError", "return True", "is_quant_available()"), "0.16", []),
        (("found < LEAST", "return False", "return True", "is_quant_available()"), "0.10", []),
    ],
)
def test_a_guard_that_raises_for_an_old_release(empty, parts, installed, found):
    (empty.site / "packaging").symlink_to(packaging.__path__[0])
    empty.add_package("quant", version=installed)
    empty.add_package("tuner", ASKS.format(*parts))
    assert empty.runs("import tuner; tuner.adapt()") == (found != ["fail"])
    findings = empty.check("--require", "tuner").json["findings"]
    assert [each["status"] for each in findings if "quant>=0.16.0" in each["summary"]] == found


@pytest.mark.parametrize("is_there", [True, False])
def test_a_guard_that_asks_for_its_own_submodule(empty, is_there):
    if is_there:
        empty.write("acme/flash/fast.py", "import absent")
    empty.write("acme/flash/__init__.py")
    asks = "if importlib.util.find_spec('..flash.fast', package=__package__):\n    from ..flash import fast"
    empty.write("acme/ops/__init__.py", f"import importlib.util\n{asks}")
    empty.add_extension("acme", "from . import ops")
    assert empty.check().code == (not empty.runs("import acme")) == is_there


@pytest.mark.parametrize(
    ("guard", "code"),
    [
        ("return util.find_spec('quant') is not None", 1),
        ("try:\n        import quant\n    except ImportError:\n        return False\n    return True", 0),
    ],
)
def test_a_function_that_imports_a_broken_package_because_it_is_installed(empty, guard, code):
    empty.add_extension("quant", "import absent")
    adapt = "def adapt():\n    if is_quant_available():\n        from quant import Layer"
    empty.add_package("tuner", f"from importlib import util\ndef is_quant_available():\n    {guard}\n{adapt}")
    assert empty.runs("import tuner; tuner.adapt()") == (not code)
    assert empty.check("--require", "tuner").code == code
