"""What `--require` covers beyond a package's declared requirements."""

import tomllib

import pytest

from support.cli import gpudoctor
from support.elves import library, runpath
from support.wheels import machine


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
    empty.add_package("server", "import acme", requires=[f'acme<0.9; extra == "{extra}"'])
    assert empty.check("--require", "server").ids("fail") == ids


def test_an_extra_that_it_may_not_use_only_warns(empty):
    empty.add_extension("acme", "")
    empty.add_package("server", requires=['acme==0.9; extra == "acme"'])
    result = empty.check("--require", "server")
    assert (result.code, result.ids()) == (0, ["package-version-conflict"])


@pytest.mark.parametrize(
    "use",
    [
        "def load() -> audio.Meta: pass",
        "@audio.io.register\ndef load(): pass",
        "class Loader:\n    kind = audio.Meta",
        "class Loader(a.Meta): pass",
        "def load(): return audio.Meta",
        "kind = audio.Meta if hasattr(audio, 'Meta') else None",
        "audio.Meta = int\nkind = audio.Meta",
        "kind = audio.io.read.__name__",
        "kind = audio.config.update",
        pytest.param("kind = " + "0 + " * 900 + "audio.Meta", id="long"),
        "class Loader:\n    def load(self, reader=audio.io.read): pass",
    ],
)
@pytest.mark.slow
def test_an_attribute_that_it_uses_as_it_is_imported(empty, use):
    empty.write("audio/io.py", "def read(): pass")
    empty.write("audio/config.py", "config = {}")
    empty.add_package("audio", "from . import io\nfrom .config import config")
    empty.add_package("server", f"import audio\nimport audio as a\n{use}", requires=["audio"])
    expected = [] if empty.runs("import server") else ["package-version-conflict"]
    assert empty.check("--require", "server").ids() == expected


@pytest.mark.parametrize(
    ("name", "listed"), [("float_", ["float64"]), ("float64", ["float64"]), ("float64", [])]
)
def test_stubs_tell_what_a_module_with_star_imports_holds(empty, name, listed):
    empty.write("arrays/core.py", "float64 = float")
    empty.write("arrays/__init__.pyi", f"__all__: list[str] = {listed}")
    empty.add_package("arrays", "from .core import *")
    empty.add_package("server", f"import arrays\nkind = arrays.{name}")
    assert empty.check("--require", "server").code == (not empty.runs("import server"))


@pytest.mark.parametrize(
    ("use", "lacking"),
    [
        ("kinds = {torch.int4: 4}", ["server 1.0 imports torch.int4, which torch 2.5.1 lacks"]),
        ("from torch import int4", ["server 1.0 imports torch.int4, which torch 2.5.1 lacks"]),
        ("kinds = {torch.uint4: 4}", []),
        ("from torch import uint4", []),
        ("def kind(): return torch.int4", []),
        ("kind = torch.int4 if torch.__version__ >= '2.6' else None", []),
    ],
)
def test_an_attribute_that_came_with_a_later_torch(venv, use, lacking):
    venv.write("torch/__init__.py", (venv.site / "torch/__init__.py").read_text() + "from os.path import *")
    venv.add_package("server", f"import torch\n{use}")
    assert [each["summary"] for each in venv.check("--require", "server").json["findings"]] == lacking


def test_a_registry_that_imports_each_file_of_its_folder(empty):
    empty.write("server/images_dataset.py", "import absent")
    listing = "names = [v[:-3] for v in os.listdir(__path__[0]) if v.endswith('_dataset.py')]"
    loading = "modules = [importlib.import_module(f'server.{name}') for name in names]"
    empty.add_package("server", f"import importlib, os\n{listing}\n{loading}")
    assert not empty.runs("import server")
    assert empty.check("--require", "server").ids() == ["package-dependency-missing"]


def test_a_requirement_that_a_folder_on_the_path_hides(empty, tmp_path):
    empty.write("hub/files.py")
    empty.add_package("hub")
    empty.add_package("server", "import hub.files", requires=["hub"])
    (tmp_path / "own/hub").mkdir(parents=True)
    (tmp_path / "own/hub/__init__.py").touch()
    env = {"PYTHONPATH": str(tmp_path / "own")}
    assert not empty.runs("import server", env)
    summary = empty.check("--require", "server", env=env).finding("framework-shadowed")["summary"]
    assert summary == f"server 1.0 imports hub, which is hidden by {tmp_path}/own/hub"


@pytest.mark.parametrize(("requires", "code"), [(["onnxruntime"], 1), (["onnxruntime", "acme"], 0)])
def test_a_framework_for_the_cpu_fails_if_it_is_the_only_way_to_the_gpu(empty, requires, code):
    empty.add_onnxruntime(gpu=False)
    empty.add_extension("acme", "")
    empty.add_package("server", requires=requires)
    result = empty.check("--require", "server")
    assert (result.code, result.ids()) == (code, ["cpu-only-build"])


def test_the_framework_in_an_extra_is_its_way_to_the_gpu(venv):
    venv.add_onnxruntime(gpu=False)
    venv.add_package("server", requires=['torch; extra == "torch"', 'onnxruntime; extra == "onnx"'])
    assert venv.check("--require", "server").code == 0
    (venv.wheel("nccl") / "libnccl.so.2").unlink()
    assert venv.check("--require", "server").ids("fail") == ["library-missing"]


def test_a_pin_on_a_library_that_it_links_is_held_to_the_minor_version(empty):
    core = library(empty.site / "core/libcore.so")
    empty.add_package("core", version="1.3")
    library(empty.site / "server/libserver.so", "", core, runpath("$ORIGIN/../core"))
    empty.add_package("server", requires=["core==1.5"])
    assert empty.check("--require", "server").ids("fail") == ["package-version-conflict"]


@pytest.mark.slow
def test_an_extra_for_the_gpu_that_is_not_installed(venv):
    venv.add_package("server", requires=['acme; extra == "cuda12"'])
    assert venv.check().ids() == []
    assert venv.check("--require", "server").ids("fail") == ["package-dependency-missing"]
    venv.add_package("server", requires=['acme; extra == "cuda12"', 'pytorch; extra == "cuda11"'])
    assert venv.check("--require", "server").ids() == []


@pytest.mark.parametrize(
    ("first", "second", "ids"),
    [
        ("from acme import new", "pass", []),
        ("from acme import old", "from acme import new", []),
        ("from acme import old", "pass", ["package-version-conflict"]),
        ("import acme.old", "pass", ["package-version-conflict"]),
        ("import absent", "pass", ["package-dependency-missing"]),
    ],
)
def test_a_back_end_that_it_tries_and_does_not_declare(empty, first, second, ids):
    empty.add_extension("acme", "new = 1")
    source = f"try:\n    {first}\nexcept ImportError:\n    {second}\n"
    empty.add_package("server", source, requires=['pycuda; extra == "cuda"'])
    assert empty.check("--require", "server").ids("fail") == ids


@pytest.mark.parametrize(
    ("name", "ids"),
    [("bindings", []), ("cudart", ["package-version-conflict"]), ("core", ["package-dependency-missing"])],
)
def test_a_namespace_has_only_its_submodules(empty, name, ids):
    empty.write("cuda/bindings/__init__.py")
    empty.register("cuda-bindings", "13.0", "cuda")
    empty.add_package("server", f"from cuda import {name}", requires=["cuda-bindings", "cuda-core"])
    assert empty.runs("import server") == (not ids)
    assert empty.check("--require", "server").ids("fail") == ids


def test_a_choice_of_bindings_of_which_none_is_installed(empty):
    bindings = ['server_torch; extra == "pytorch"', 'server_jax; extra == "jax"']
    empty.add_package("server", requires=[bindings[0], 'server_torch; extra == "all"'])
    assert empty.check("--require", "server").ids("fail") == []
    empty.add_package("server", requires=bindings)
    assert empty.check("--require", "server").ids("fail") == ["package-dependency-missing"]
    empty.add_package("server_jax")
    assert empty.check("--require", "server").ids("fail") == []


def test_a_library_that_asks_to_be_compiled_for_the_gpu(empty):
    library(
        empty.site / "server/libcore.so", 'const char text[] = "Please compile with -DACME_ENABLE_GPU=ON.";'
    )
    empty.add_package("server")
    assert empty.check("--require", "server").ids("fail") == ["extension-built-without-cuda"]


@pytest.mark.parametrize(("summary", "code"), [("Pyramid toolkit", 1), ("PyTorch extensions", 0)])
def test_an_unrelated_project_of_the_same_name(empty, summary, code):
    empty.add_package("apex")
    empty.write("apex-1.0.dist-info/METADATA", f"Name: apex\nVersion: 1.0\nSummary: {summary}\n")
    assert empty.check().ids() == []
    assert empty.check("--require", "apex").ids() == ["wrong-package-same-name"] * code
    empty.add_extension("acme", "from apex import amp")
    assert empty.check().ids() == ["wrong-package-same-name" if code else "package-version-conflict"]


@pytest.mark.parametrize("use", ["import vision.losses", "from vision import losses", "import vision.gone"])
def test_a_module_that_a_hook_keeps_under_its_old_name(empty, use):
    hook = "import sys, vision.nets\nvision.losses = sys.modules['vision.losses'] = vision.nets"
    empty.write("vision/nets.py")
    empty.write("vision/moved.py", hook)
    empty.add_package("vision", "from . import moved")
    empty.add_extension("acme", use)
    assert empty.check().code == (not empty.runs("import acme"))


@pytest.mark.parametrize("name", ["name7", "download"])
def test_a_lazy_package_tells_its_names_to_type_checkers(empty, name):
    told = "".join(f"    from .core import name{number}\n" for number in range(120))
    lazy = "def __getattr__(name):\n    if not name.startswith('name'):\n        raise AttributeError(name)\n"
    empty.add_package(
        "hub",
        f"TYPE_CHECKING = False\n{lazy}if TYPE_CHECKING:\n{told}    from .utils.dummy_objects import *\n",
    )
    empty.add_extension("acme", f"from hub import {name}")
    assert empty.check().code == (not empty.runs("import acme"))


@pytest.mark.parametrize("installed", [True, False])
def test_the_release_of_setuptools_that_has_pkg_resources_is_asked_for(empty, installed):
    if installed:
        empty.add_package("setuptools", version="82.0.0")
    empty.add_extension("acme", "import pkg_resources")
    (found,) = empty.check().json["findings"]
    assert found["id"] == ("package-version-conflict" if installed else "package-dependency-missing")
    assert found["fixes"][0]["summary"] == "Install setuptools<82"


@pytest.mark.parametrize(
    "handler",
    [
        "except ImportError as error:\n    raise RuntimeError('Install it') from error",
        "except:\n\n    print('Install it')\n    raise\nready = True",
        "except ImportError:\n    absent = None",
        "except ImportError:\n    if False:\n        raise",
        "except KeyError:\n    raise\nexcept ImportError:\n    pass",
        "except ImportError:\n    pass\nelse:\n    raise SystemExit",
    ],
)
def test_an_import_under_a_try_that_raises_again(empty, handler):
    empty.add_package("server", f"try:\n    import absent\n{handler}")
    expected = [] if empty.runs("import server") else ["package-dependency-missing"]
    assert empty.check("--require", "server").ids() == expected


def test_the_framework_that_only_its_source_names(empty):
    empty.add_onnxruntime(gpu=False)
    empty.add_package("reader")
    assert empty.check("--require", "reader").code == 0
    empty.write("reader/engine.py", "from onnxruntime import InferenceSession")
    empty.add_package("reader")
    assert empty.check("--require", "reader").ids("fail") == ["cpu-only-build"]


@pytest.mark.parametrize(
    ("part", "module", "code"), [("models", "acme.ops", 1), ("models", "acme", 0), ("tests", "acme.ops", 0)]
)
def test_an_unbuilt_module_that_its_subpackages_need(venv, part, module, code):
    venv.write("acme/csrc/ops.cu")
    venv.write("acme/ops.py", "ext = __import__('_ext')\n")
    venv.add_package("acme")
    venv.write(f"server/{part}/__init__.py", f"import {module}")
    venv.add_package("server", "import acme")
    assert venv.runs(f"import server.{part}") == (module == "acme")
    result = venv.check("--require", "server")
    assert (result.code, result.ids()) == (code, ["extension-built-without-cuda"])


def test_a_lite_build_is_replaced_and_not_built_again(venv):
    venv.write("acme/csrc/ops.cu")
    venv.write("acme/__init__.py", "ext = __import__('_ext')\n")
    venv.register("acme-lite", "1.0", "acme")
    (fix,) = venv.check().finding("extension-built-without-cuda")["fixes"]
    assert "Uninstall acme-lite, and install acme," in fix["summary"]


def add_engine(venv, asked, source=""):
    venv.write("cupy/__init__.py")
    venv.write("cupy/_version.py", "__version__ = '13.3.0'\n")
    library(venv.site / "cupy/_core/core.so")
    venv.register("cupy-cuda12x", "13.3.0", "cupy")
    venv.add_package(
        "cluster", requires=[f'cupy-cuda12x; extra == "{each}"' for each in ("graphs", "cuda12")]
    )
    venv.add_package("engine", source, requires=["torch", asked])


def test_init_leaves_out_a_framework_that_came_with_an_extra(venv, tmp_path):
    add_engine(venv, "cluster[graphs]")
    settings = gpudoctor("init", "--python", venv.python, "-o", "-", env=machine(), cwd=tmp_path)
    required = tomllib.loads(settings.out)["require"]
    assert "torch" in required and not any(each.startswith("cupy") for each in required)


@pytest.mark.parametrize(
    ("asked", "source", "required", "status"),
    [
        ("cluster[graphs]", "", (), "warn"),
        ("cluster[graphs]", "", ("--require", "engine"), "warn"),
        ("cluster[graphs]", "", ("--require", "cupy"), "fail"),
        ("cluster[graphs]", "import cupy", ("--require", "engine"), "fail"),
        ("cluster[cuda12]", "", ("--require", "engine"), "fail"),
        ("cupy-cuda12x", "", ("--require", "engine"), "fail"),
        ("cluster", "", (), "fail"),
    ],
)
def test_a_framework_that_came_with_an_extra_of_a_dependency(venv, asked, source, required, status):
    add_engine(venv, asked, source)
    found = venv.check(*required, env={"CUPY_GPU_MEMORY_LIMIT": "8GB"}).finding("framework-variable-invalid")
    assert found["status"] == status


@pytest.mark.parametrize(
    "source",
    [
        "from .core import script as _script",
        'def other():\n    """Use script for that."""',
        "from . import core\nalias = core.script",
        "from .core import script",
        "from .core import (script, )",
        "for script in [len]: pass",
        "import audio\naudio.script = len",
        "if True:\n    script, other = len, len",
    ],
)
def test_a_name_that_a_module_only_mentions(empty, source):
    empty.write("audio/core.py", "def script(function): pass")
    empty.add_package("audio", source)
    empty.add_package("server", "from audio import script")
    assert empty.check("--require", "server").code == (not empty.runs("import server"))


@pytest.mark.parametrize("jit", ["def script(function): pass", "def _script(function): pass"])
def test_torchscript_is_looked_up_without_require(venv, jit):
    venv.write("torch/jit.py", jit)
    venv.add_extension("acme", "import torch.jit\n@torch.jit.script\ndef gelu(): pass")
    assert venv.check().ids() == ([] if venv.runs("import acme") else ["package-version-conflict"])


def test_a_fault_after_hundreds_of_files(empty):
    for number in range(300):
        empty.write(f"server/part{number}.py", f"import server.part{number + 1}")
    empty.write("server/part300.py", "import absent")
    empty.add_package("server", "import server.part0")
    assert empty.check("--require", "server").ids("fail") == ["package-dependency-missing"]


@pytest.mark.parametrize(("other", "ids"), [("absent", []), ("engine", ["package-version-conflict"])])
def test_a_pin_on_torch_in_an_extra_holds_only_with_the_rest_of_that(venv, other, ids):
    venv.add_package("engine")
    venv.add_package(
        "server", "import torch", requires=[f'{each}; extra == "fast"' for each in ("torch==2.1.0", other)]
    )
    assert venv.check("--require", "server").ids("fail") == ids


@pytest.mark.parametrize(("main", "code"), [("torch", 0), ("jax", 1)])
def test_a_framework_for_the_cpu_beside_one_for_cuda(venv, main, code):
    venv.add_package("jaxlib", version="0.4.35")
    venv.add_package("jax", version="0.4.35")
    venv.write("server/model.py", f"import {main}")
    venv.add_package("server", "import torch\nimport jax", requires=["torch", "jax"])
    result = venv.check("--require", "server")
    assert (result.code, result.ids()) == (code, ["cpu-only-build"])


def test_a_name_that_a_package_sets_in_the_place_of_its_submodule(empty):
    empty.write("solver/backend/jax/__init__.py", "import jax")
    empty.write(
        "solver/backend/__init__.py", "import sys\nown = sys.modules[__name__]\nsetattr(own, 'jax', None)"
    )
    empty.add_package("solver", "from .backend import jax")
    assert empty.runs("import solver")
    assert empty.check("--require", "solver").ids() == []


def test_a_lesser_framework_whose_wheel_for_the_gpu_was_overwritten(venv):
    venv.add_onnxruntime()
    venv.add_onnxruntime(gpu=False)
    venv.write("stems/nets.py", "import torch")
    venv.add_package("stems", "import torch\nimport onnxruntime", requires=["torch", "onnxruntime-gpu"])
    assert venv.check("--require", "stems").ids("fail") == ["ort-cpu-wheel-shadows-gpu"]


def test_the_compiled_module_of_another_is_not_its_own(venv):
    venv.write("hub/csrc/ops.cu")
    venv.write("hub/zoo.py", "from detector.config import _C")
    venv.add_package("hub")
    assert venv.check("--require", "hub").ids() == []


def test_an_unbuilt_module_that_a_function_imports(venv):
    venv.write("masks/csrc/components.cu")
    venv.add_package("masks", "def fill():\n    from masks import _C")
    assert not venv.runs("import masks; masks.fill()")
    assert (
        venv.check().ids("warn")
        == venv.check("--require", "masks").ids("fail")
        == ["extension-built-without-cuda"]
    )
