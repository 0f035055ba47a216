"""Relocatable device code that is linked for another architecture than it was compiled for."""

from collections.abc import Iterator

from gpudoctor.checks.project.arch_findings import TOO_NEW, TOO_OLD, missing_code_findings, refused_findings
from gpudoctor.checks.project.sites import BUILD
from gpudoctor.core.archs import Code, serves
from gpudoctor.core.declare import check
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.findings import Edit, Finding, Fix, finding
from gpudoctor.core.settings import Settings
from gpudoctor.facts.device_links import DeviceLink, DeviceLinks
from gpudoctor.facts.project import Project, Span
from gpudoctor.facts.project_build import ProjectBuild
from gpudoctor.facts.target import Target

# The architecture that nvcc takes when it is given none, and the first CUDA that does.
_DEFAULTS = {(13,): 75, (11,): 52, (9,): 30, (): 20}
_NOT_IN_BUILD = "gpu-arch-not-in-build"


def _arch_edits(project: Project, build: ProjectBuild, target: Target, settings: Settings) -> set[Edit]:
    """What the safe fixes of architecture lists do in this same run."""
    found = {id: refused_findings(id, project, build, target) for id in (TOO_OLD, TOO_NEW)}
    found[_NOT_IN_BUILD] = missing_code_findings(project, build, target)
    edits: set[Edit] = set()
    for id, findings in found.items():
        names = {id, "frameworks" if id == _NOT_IN_BUILD else "project"}
        if (not settings.select or names & set(settings.select)) and not names & set(settings.ignore):
            fixes = (fix for each in findings if not project.ignores(id, each.location) for fix in each.fixes)
            edits.update(edit for fix in fixes if fix.grade == "safe" for edit in fix.edits)
    return edits


def _once_fixed(words: Span, edits: set[Edit]) -> bytes:
    text = words.raw
    inside = (each for each in edits if each.path == words.path and words.start <= each.end)
    for edit in sorted((each for each in inside if each.start <= words.end), key=lambda each: -each.start):
        text = text[: max(edit.start - words.start, 0)] + edit.replacement + text[edit.end - words.start :]
    return b" ".join(word for word in text.split() if word != b"\\")


def _fix(link: DeviceLink, edits: set[Edit]) -> Fix:
    words = b" ".join(filter(None, (_once_fixed(each, edits) for each in link.words)))
    if not link.compiler or not words:
        return Fix("Give this command the architecture flags that its objects are compiled with")
    if link.unwanted:
        words = b"$(filter-out %s,%s)" % (" ".join(link.unwanted).encode(), words)
    summary = f"Link with {words.decode(errors='replace')} too"
    return Fix(summary, "safe", edits=(link.compiler.followed_by(b" " + words),))


@check("dlink-arch-missing", topic="project", scope=BUILD)
def dlink_arch_missing(
    found: DeviceLinks, project: Project, build: ProjectBuild, target: Target, settings: Settings
) -> Iterator[Finding]:
    """nvcc links relocatable device code without being told its architectures.

    Objects compiled with `-dc` or `-rdc=true` get their kernels in a device link: `nvcc -dlink`, or nvcc's
    final link. With no `-arch` or `-gencode`, that step is for nvcc's default architecture alone. nvlink
    only warns `SM Arch not found`, and the program has no kernels for the GPU.

    Makefiles and shell scripts are read. The fix gives the link the words that carry the architectures in
    the compile command. It is also offered when another fix is about to change those architectures.
    """
    if not found.links:
        return
    if not build.toolkit or not build.toolkit.version:
        raise Unavailable("there is no toolkit to check against; --cuda describes one")
    default = next(sm for since, sm in _DEFAULTS.items() if build.toolkit.version >= since)
    edits = _arch_edits(project, build, target, settings)
    suits_gpus = all(serves([Code("cubin", default)], sm) for sm in target.archs)
    for link in found.links:
        is_default = {code.sm for code in link.codes} == {default}
        if is_default and (suits_gpus or not any(edit.path in link.files for edit in edits)):
            continue
        cubins = [code for code in link.codes if code.kind == "cubin"]
        is_empty = bool(link.codes) and not serves(cubins or link.codes, default)
        result = "no kernels" if is_empty else f"kernels for sm_{default} alone"
        yield finding(
            "fail" if link.is_certain and (is_empty or not suits_gpus) else "warn",
            f"The device link names no architecture, so it is for sm_{default}, nvcc's default",
            evidence=[
                ("objects", f"{link.flags}, at {link.compiled_at.path}:{link.compiled_at.line}"),
                ("result", f"it links, with {result}"),
            ],
            fixes=[_fix(link, edits)],
            location=link.place,
        )
