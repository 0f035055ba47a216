"""Explains the errors that `--compile` met, and decides which of them count despite unknown flags."""

import io

from msgspec.structs import replace

from gpudoctor.core.declare import probe
from gpudoctor.core.wording import some_of
from gpudoctor.facts.compilation import Compilation, CompileError, CompilerRuns
from gpudoctor.facts.job import Cause

# No flag that was missed would cure these, or any cause whose id ends in `-removed`.
_WHATEVER_THE_FLAGS = ("host-gcc-too-new", "glibc-cuda-header-conflict", "nvcc-gcc11-parameter-packs")
_MOST_LISTED = 10


def _explained(error: CompileError) -> CompileError:
    from gpudoctor.logs import catalog
    from gpudoctor.logs.rank import rank
    from gpudoctor.logs.scan import scan

    known = catalog.load()
    messages = rank(scan(io.BytesIO(error.log.encode(errors="replace")), known))
    failures = [each for each in messages if each.hit.signature.kind not in ("warning", "harmless", "guess")]
    if not failures:
        return error
    ids = [each.id for each in failures[0].candidates]
    is_sure = failures[0].hit.signature.kind == "error" and (
        ids[0].endswith("-removed") or ids[0] in _WHATEVER_THE_FLAGS
    )
    causes = tuple(Cause(id, known.causes[id].title, known.causes[id].fix) for id in ids)
    return replace(error, causes=causes, doubt="" if is_sure else error.doubt)


def _unverified(error: CompileError) -> str:
    said = f"{error.path}:{error.line}: {error.message[:200]}"
    return f"{some_of(error.sources, 2)}: {error.doubt}; the compiler says {said}"


@probe("the compilers' messages", reads="facts")
def compilation(runs: CompilerRuns) -> Compilation:
    errors = tuple(map(_explained, runs.errors))
    doubtful = [each for each in errors if each.doubt]
    lines = [_unverified(each) for each in doubtful[:_MOST_LISTED]]
    if rest := [name for each in doubtful[_MOST_LISTED:] for name in each.sources]:
        lines.append(f"{some_of(rest, 3)}: these fail too, with flags that may not be the build's")
    return Compilation(
        sources=runs.sources, compiled=runs.compiled, errors=errors, unverified=(*lines, *runs.unverified)
    )
