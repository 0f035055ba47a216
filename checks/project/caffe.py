"""Training with Caffe: finding pycaffe, and SSD's box sampler."""

import posixpath
from collections.abc import Iterator

from gpudoctor.checks.project.sites import RUN
from gpudoctor.core.declare import check
from gpudoctor.core.findings import Command, EnvChange, Finding, Fix, fail, finding, warn
from gpudoctor.core.wording import plural
from gpudoctor.facts.caffe import Pycaffe
from gpudoctor.facts.project import Project
from gpudoctor.facts.sites import CaffeImport, SetsPythonPath, UnclampedBox


def _prepend(folder: str) -> Fix:
    return Fix(f"Put {folder} on PYTHONPATH", "safe", env=(EnvChange("prepend", "PYTHONPATH", folder),))


def _missing(imports: list[CaffeImport], folder: str | None, project: Project) -> Finding:
    module, setter = imports[0].module, next(iter(project.all(SetsPythonPath)), None)
    evidence = [("imported by", plural(len(imports), "file")), *([("lives in", folder)] if folder else [])]
    if setter:
        evidence.append(("unless", f"it is run through {setter.at.path}, which extends the path"))
    fix = _prepend(folder) if folder else Fix("Put the `python` folder of a Caffe checkout on PYTHONPATH")
    return finding(
        "warn" if setter else "fail",
        f"Python will not find `{module}`: its folder is not on PYTHONPATH",
        evidence=evidence,
        fixes=[fix],
        location=imports[0].at.location,
    )


@check("pythonpath-missing-caffe", topic="project", scope=("run",))
def pythonpath_missing_caffe(project: Project, pycaffe: Pycaffe) -> Iterator[Finding]:
    """A script imports `caffe`, or its own package, from a folder that is not on PYTHONPATH.

    pycaffe is not installed but used from the `python` folder of a checkout, which is looked for in the
    project and beside it. A script that imports its own folder, as `models.model_libs`, also needs the
    folder above: Python adds only the script's own. Scripts that change sys.path are not reported.
    """
    by_folder: dict[str | None, list[CaffeImport]] = {}
    for site in project.all(CaffeImport):
        own_folder = posixpath.dirname(posixpath.join(project.root, site.at.path))
        above = posixpath.dirname(own_folder)
        if site.module != "caffe":
            if not pycaffe.searches_current_folder and above not in pycaffe.search_path:
                by_folder.setdefault(above, []).append(site)
        elif not pycaffe.importable and own_folder != pycaffe.folder:
            by_folder.setdefault(pycaffe.folder, []).append(site)
    for folder, imports in by_folder.items():
        yield _missing(imports, folder, project)


@check("pycaffe-not-built", topic="project", scope=("run",))
def pycaffe_not_built(project: Project, pycaffe: Pycaffe) -> Iterator[Finding]:
    """Caffe's Python module has not been built.

    `make` alone does not build `_caffe.so`, and `import caffe` then stops with `No module named _caffe`.
    Run `make pycaffe` in the checkout.
    """
    first = next((site for site in project.all(CaffeImport) if site.module == "caffe"), None)
    if pycaffe.folder and pycaffe.binding_is_missing:
        checkout = posixpath.dirname(pycaffe.folder)
        yield fail(
            "pycaffe is not built, so `import caffe` fails with `No module named _caffe`",
            evidence=[("lacks", f"{pycaffe.folder}/caffe/_caffe.so")],
            fixes=[Fix("Build it", "manual", commands=(Command(("make", "-C", checkout, "pycaffe")),))],
            location=first.at.location if first else None,
        )


@check("caffe-samplebbox-rounding", topic="project", scope=RUN)
def caffe_samplebbox_rounding(project: Project) -> Iterator[Finding]:
    """SSD's `SampleBBox` can make a box side just over 1, which stops training.

    Rounding then leaves an empty range for the box's offset, and Caffe aborts at random with
    `Check failed: a <= b (0 vs. -1.19209e-07)`. The fix clamps both sides to 1; rebuild Caffe after it.
    Do not remove the check: training then hangs.
    """
    for site in project.all(UnclampedBox):
        at = site.at
        yield warn(
            "SampleBBox does not clamp a box's sides, so training can abort with `Check failed: a <= b`",
            evidence=[("computes", at.text)],
            fixes=[Fix("Clamp both sides to 1", "unsafe", edits=(at.followed_by(site.clamp),))],
            location=at.location,
        )
