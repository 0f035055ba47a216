"""Follows each chosen file of a project, and gathers what the rules saw."""

from collections.abc import Iterable
from pathlib import Path

from gpudoctor.facts.flow import CaffeBuild, Flow, Mention
from gpudoctor.facts.project import Project, Site
from gpudoctor.project.flow.files import Files
from gpudoctor.project.flow.onnx_files import configured_options, pins
from gpudoctor.project.flow.roots import roots
from gpudoctor.project.scanners.mentions import named_forks
from gpudoctor.project.source import Source


def follow(project: Project) -> Flow:
    files = Files(Path(project.root), project.sources)
    mentions = project.all(Mention)
    sites: list[Site] = list(configured_options(project))
    unfinished = []
    caffe_builds = [*project.all(CaffeBuild), *_caffe_submodules(files)]
    for root in roots(files, mentions):
        from gpudoctor.project.programs.program import Program

        found, finished = (
            Program(files, root, caffe_builds).follow() if files.begin_program(root.hops) else ([], False)
        )
        sites += found
        if not finished and root.hops == 0:
            unfinished.append(root.path)
    if sites:
        sites += pins(files)
    return Flow(tuple(dict.fromkeys(sites)), tuple(unfinished))


def _caffe_submodules(files: Files) -> Iterable[CaffeBuild]:
    """A submodule names its fork even when it is not checked out."""
    if not (files.root / ".gitmodules").is_file():
        return ()
    return named_forks(Source(".gitmodules", "shell", files.source(".gitmodules").content))
