"""A required package is judged by the modules that its users import. The real import is the truth."""

import pytest

LAZY = """
from typing import TYPE_CHECKING
if TYPE_CHECKING:
    from .models import (
        Model,
    )
    from .plots import Plot
def __getattr__(name):
    import importlib
    return getattr(importlib.import_module({"Model": ".models", "Plot": ".plots"}[name], __name__), name)
"""


def with_readme(venv, readme):
    venv.add_package("vision")
    venv.write("server/models.py", "from vision.removed import rgb")
    venv.write("server/plots.py", "import an_extra")
    venv.add_package("server", LAZY)
    fields = "Name: server\nVersion: 1.0\nRequires-Dist: an-extra; extra == 'plots'"
    venv.write("server-1.0.dist-info/METADATA", f"{fields}\n\n{readme}")


@pytest.mark.parametrize(
    ("readme", "code"),
    [
        ("```python\nimport os\n\nfrom server import Model\n```", 1),
        ("Use it::\r\n\r\n    >>> from server.models import Model\r\n", 1),
        ("from server import Plot", 0),
        ("from server.renamed import Model", 0),
        ("import server\nserver.run()\n\nfrom server import Model", 0),
    ],
)
def test_what_its_readme_imports_first(empty, readme, code):
    with_readme(empty, readme)
    assert empty.runs("import server")
    assert not empty.runs("from server import Model")
    result = empty.check("--require", "server")
    assert (result.code, result.ids()) == (code, ["package-version-conflict"] * code)


@pytest.mark.slow
def test_deep_imports_what_its_readme_does(empty):
    with_readme(empty, "from server import Model")
    empty.write("server/models.py", "raise ImportError('needs a newer vision')")
    assert empty.check("--require", "server").code == 0
    result = empty.check("--require", "server", "--deep")
    assert result.code == 1
    assert "needs a newer vision" in result.out


@pytest.mark.parametrize(
    ("script", "cli", "code"),
    [
        ("fold", "from . import models\ndef main(): pass", 1),
        ("fold_batch", "from .api import run\ndef main():\n    result = run()", 1),
        ("other", "from .api import run as main", 0),
        ("other", "from .api import main", 1),
        ("fold", "from .api import run\ndef main():\n    if False:\n        run()", 0),
        (
            "fold",
            "def main():\n    try:\n        from . import models\n    except ImportError:\n        pass",
            0,
        ),
    ],
)
def test_what_its_command_imports(empty, script, cli, code):
    empty.add_package("vision", "kept = 1")
    empty.write("fold/models.py", "from vision import removed")
    api = "def main():\n    from .models import removed\n"
    empty.write(
        "fold/api.py", api + ("def run(): pass" if " as " in cli else "def run():\n    return main()")
    )
    empty.write("fold/cli.py", cli)
    empty.add_package("fold", requires=["vision"])
    empty.write("fold-1.0.dist-info/entry_points.txt", f"[console_scripts]\r\n{script} = fold.cli:main\r\n")
    assert empty.runs("from fold.cli import main; main()") == (not code)
    assert empty.check("--require", "fold").ids() == ["package-version-conflict"] * code


@pytest.mark.slow
def test_deep_does_not_start_a_command_that_runs_as_it_is_imported(empty, tmp_path):
    empty.write("fold/cli.py", f"def main():\n    open({str(tmp_path / 'ran')!r}, 'w')\nmain()")
    empty.add_package("fold")
    empty.write("fold-1.0.dist-info/entry_points.txt", "[console_scripts]\nfold = fold.cli:main")
    assert empty.check("--require", "fold", "--deep").code == 0
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("base", "users", "ids"),
    [
        ("from vision import removed", 8, ["package-version-conflict"]),
        ("import undeclared", 8, ["package-dependency-missing"]),
        ("import an_extra", 8, []),
        ("from vision import removed", 2, []),
    ],
)
def test_the_module_that_most_of_its_files_stand_on(empty, base, users, ids):
    empty.add_package("vision", "kept = 1")
    empty.write("learn/layers.py", base)
    empty.write("learn/basics.py", "from . import layers")
    for number in range(10):
        empty.write(f"learn/task{number}.py", "from .basics import *" * (number < users))
    empty.add_package("learn", requires=["vision", "python-an-extra; extra == 'all'"])
    assert empty.runs("import learn") and not empty.runs("import learn.task0")
    assert empty.check("--require", "learn").ids("fail") == ids
