"""How a project's torch extension is built."""

import posixpath
from collections.abc import Iterator

from gpudoctor.checks.project.sites import severity
from gpudoctor.core.declare import check
from gpudoctor.core.findings import EnvChange, Finding, Fix, finding, note
from gpudoctor.data import build_plan as plan
from gpudoctor.facts.build_context import BuildContext
from gpudoctor.facts.project import Project
from gpudoctor.facts.relative_includes import RelativeIncludes
from gpudoctor.facts.sites import GpuQuestion, GpuTest


@check("build-isolation-hides-torch", topic="project", scope=("build", "project"))
def build_isolation_hides_torch(context: BuildContext) -> Iterator[Finding]:
    """A plain `pip install` will build this extension where torch cannot be imported.

    pip builds in a fresh environment that has only what pyproject.toml requires, so a setup.py that
    imports torch stops with "No module named 'torch'". Pass `--no-build-isolation`, which also makes
    sure that the extension is built against the torch that will load it.
    """
    scripts = [need.at.location for need in context.needs if (need.kind, need.name) == ("system", "torch")]
    place = next((each for each in scripts if posixpath.basename(each.path) == "setup.py"), None)
    if place and not context.sets("requires-torch"):
        yield note(
            "setup.py imports torch, which pip's isolated build does not have",
            fixes=[Fix("Install torch first, and then this project with pip install --no-build-isolation")],
            location=place,
        )


@check("setup-needs-visible-gpu", topic="project", scope=("build",), variables=["FORCE_CUDA"])
def setup_needs_visible_gpu(project: Project, context: BuildContext) -> Iterator[Finding]:
    """setup.py builds its CUDA sources only where it sees a GPU, and here it sees none.

    Under `docker build` or on a login node, `torch.cuda.is_available()` is false. The script then stops, or
    silently builds an extension that fails later with "Not compiled with GPU support". Building needs only
    the toolkit, so the fix also accepts a torch that was built for CUDA.
    """
    plan.machine(context)
    if context.sees_gpu:
        return
    for question in project.all(GpuQuestion):
        yield finding(
            severity(project, question.at.path),
            f"setup.py calls {question.at.text}, and no GPU is visible",
            fixes=[Fix("There is no mechanical port. Leave the architectures to TORCH_CUDA_ARCH_LIST")],
            location=question.at.location,
        )
    for test in project.all(GpuTest):
        if test.forced_by and context.environment.variables.get(test.forced_by) == "1":
            continue
        edits = (test.at.replaced(f"({test.at.text} or torch.version.cuda is not None)"),)
        forced = (EnvChange("set", test.forced_by, "1"),) if test.forced_by == "FORCE_CUDA" else ()
        yield finding(
            severity(project, test.at.path),
            "setup.py builds its CUDA sources only if it sees a GPU, and none is visible",
            evidence=[("tests", test.at.text)],
            fixes=[
                *plan.env_fix(f"Set {test.forced_by} to 1", forced),
                Fix("Build them whenever torch is built for CUDA", "unsafe", edits=edits),
            ],
            location=test.at.location,
        )


@check("setup-relative-include", topic="project", scope=("build",))
def setup_relative_include(project: Project, includes: RelativeIncludes) -> Iterator[Finding]:
    """setup.py names an include folder by a relative path, which ninja will not find.

    Where ninja is installed, torch has it run the compiler in the build folder, so a path that was relative
    to setup.py gives "No such file or directory". The fix builds without ninja, as torch did before 1.5.
    Making the path absolute keeps the build parallel.
    """
    for each in includes.found:
        at = each.command.at
        yield finding(
            severity(project, at.path),
            f"Under ninja the compiler will not find {each.header}, since {each.folder} is a relative path",
            fixes=[
                Fix("Build without ninja", "safe", edits=(at.followed_by(".with_options(use_ninja=False)"),)),
                Fix("Make the path absolute, with os.path.abspath"),
            ],
            location=at.location,
        )
