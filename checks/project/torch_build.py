"""How a project's torch extension is built."""

import posixpath
from collections.abc import Iterator

from gpudoctor.core.declare import check
from gpudoctor.core.findings import Finding, Fix, note
from gpudoctor.facts.build_context import BuildContext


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
