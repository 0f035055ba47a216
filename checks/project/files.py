"""What the scan of a project covered."""

from collections.abc import Iterator

from gpudoctor.core.declare import check, summary
from gpudoctor.core.findings import Finding, Location, note
from gpudoctor.core.settings import Settings
from gpudoctor.core.wording import plural
from gpudoctor.facts.compilation import Compilation
from gpudoctor.facts.ports import Ports
from gpudoctor.facts.project import Project


@check("project-file-skipped", topic="project", scope=("run", "build", "project"))
def project_file_skipped(project: Project, ports: Ports | None) -> Iterator[Finding]:
    """A file of the project was not scanned, so problems in it are not found.

    Files are skipped if they are binary, larger than 8 MiB, unreadable, links to outside the project,
    or must be parsed and have a syntax error or more than 500,000 words and signs. To leave one out
    without a note, name it in `.gitignore` or in the `exclude` setting.
    """
    for each in dict.fromkeys((*project.skipped, *(ports.skipped if ports else ()))):
        yield note(f"Not scanned: {each.reason}", location=Location(each.path, 1))


@summary("project")
def project_summary(project: Project, compilation: Compilation | None, settings: Settings) -> str:
    scanned = f"{plural(len(project.sources), 'file')} scanned"
    if compilation:
        return f"{scanned}; {len(compilation.compiled)} of {plural(compilation.sources, 'source')} compiled"
    if settings.compile:
        return f"{scanned}, none compiled"
    return f"{scanned}, none compiled; --compile asks the compiler" if project.has_cuda_sources else scanned
