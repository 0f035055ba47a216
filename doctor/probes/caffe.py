"""Looks for the pycaffe that a project's scripts import."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from gpudoctor.core.declare import probe
from gpudoctor.core.errors import Unavailable
from gpudoctor.facts.caffe import Pycaffe
from gpudoctor.facts.host import Environment
from gpudoctor.facts.project import Project
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.facts.sites import CaffeImport
from gpudoctor.system.text_files import read

_PACKAGE = "caffe/__init__.py"


def _checkouts(project: Project) -> Iterator[str]:
    """The `python` folders of checkouts in the project, and then above and beside it."""
    root = Path(project.root)
    inside = sorted((path for path in project.sources if path.endswith(f"python/{_PACKAGE}")), key=len)
    yield from (str((root / path).parents[1]) for path in inside)
    for folder in (root, *root.parents[:2]):
        for pattern in (f"python/{_PACKAGE}", f"*caffe*/python/{_PACKAGE}"):
            yield from (str(path.parents[1]) for path in sorted(folder.glob(pattern)))


def _lacks_binding(package: Path) -> bool:
    needs_it = (package / "_caffe.cpp").exists() or re.search(
        r"\b_caffe|pycaffe", read(f"{package}/__init__.py")
    )
    return bool(needs_it) and not any(path.exists() for path in package.glob("_caffe*.so"))


@probe("PYTHONPATH and Caffe's checkout", reads="project")
def pycaffe(project: Project, environment: Environment, python: PythonEnvironment | None) -> Pycaffe:
    if not project.all(CaffeImport):
        raise Unavailable("the project does not import caffe")
    entries = environment.entries("PYTHONPATH")
    search_path = tuple(map(os.path.realpath, (*entries, *(python.path if python else ()))))
    imported = next((each for each in search_path if os.path.isfile(f"{each}/{_PACKAGE}")), None)
    folder = imported or next(_checkouts(project), None)
    return Pycaffe(
        importable=imported is not None,
        folder=folder,
        binding_is_missing=folder is not None and _lacks_binding(Path(folder, "caffe")),
        search_path=search_path,
        searches_current_folder=any(entry in ("", ".", "./") for entry in entries),
    )
