"""Caffe's own pitfalls: how scripts find pycaffe, and SSD's box sampler."""

import re
from collections.abc import Iterator

from gpudoctor.facts.sites import CaffeImport, SetsPythonPath, UnclampedBox
from gpudoctor.project.scanners import scanner
from gpudoctor.project.source import Source
from gpudoctor.project.statements import runs_elsewhere

_IMPORT = re.compile(rb"(?m)^\r*((?:import|from)[ \t]+(\w+)[\w.]*)")
_CHANGES_PATH = re.compile(rb"sys\.path|addsitedir|init_paths?\b|find_caffe")
_SAMPLER = re.compile(
    rb"\bvoid\s+SampleBBox\s*\([^;{]{0,300}\{(.{0,4000}?)\bcaffe_rng_uniform\s*\([^;]{0,40}-\s*bbox_width",
    re.DOTALL,
)
_SIDE = re.compile(rb"(?m)^([ \t]*)(float\s+bbox_(?:width|height)\s*=[^;]{0,200};)[^\r\n]*")
_CLAMPS = rb"bbox_%s\s*(?:>|=[^;]*(?i:min|clamp))"


@scanner("python", triggers=[b" caffe"])
def imports(source: Source) -> Iterator[CaffeImport]:
    folders = source.path.split("/")[:-1]
    if _CHANGES_PATH.search(source.code) or "python/caffe/" in source.path:
        return
    modules = {match[2].decode(): match for match in reversed(list(_IMPORT.finditer(source.code)))}
    if "caffe" not in modules:
        return
    # Python puts a script's own folder on the path, but not the folder above it.
    for module in ("caffe", *folders[-1:]):
        if module in modules:
            yield CaffeImport(source.span(*modules[module].span(1)), module)


@scanner("shell", "make", "docker", triggers=[b"PYTHONPATH"])
def python_paths(source: Source) -> Iterator[SetsPythonPath]:
    if not runs_elsewhere(source) and (match := re.search(rb"\bPYTHONPATH=\S+", source.code)):
        yield SetsPythonPath(source.span(*match.span()))


@scanner("python", triggers=[b"sys.path"])
def path_modules(source: Source) -> Iterator[SetsPythonPath]:
    """Such as _init_paths.py, which each of a project's scripts imports first."""
    if re.search("path|find_caffe", source.name) and b"caffe" in source.code:
        yield SetsPythonPath(source.span(0, 0))


@scanner("cpp", triggers=[b"SampleBBox"])
def samplers(source: Source) -> Iterator[UnclampedBox]:
    for function in _SAMPLER.finditer(source.code):
        sides = list(_SIDE.finditer(source.code, *function.span(1)))
        unclamped = [side for side in (b"width", b"height") if not re.search(_CLAMPS % side, function[1])]
        if len(sides) == 2 and unclamped:
            last = sides[-1]
            newline = b"\r\n" if source.content.startswith(b"\r\n", last.end()) else b"\n"
            clamp = b"".join(
                b"%s%sif (bbox_%s > 1.f) bbox_%s = 1.f;" % (newline, last[1], side, side)
                for side in unclamped
            )
            yield UnclampedBox(source.span(last.start(2), last.end()), clamp)
