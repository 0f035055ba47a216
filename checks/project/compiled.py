"""What the compiler says of a project's sources."""

from collections.abc import Iterator

from gpudoctor.core.declare import check
from gpudoctor.core.findings import Finding, Fix, finding
from gpudoctor.core.wording import some_of
from gpudoctor.facts.compilation import Compilation, CompileError

_LONGEST_SUMMARY, _LONGEST_EVIDENCE = 120, 400


def _shortened(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 3]}..."


def _evidence(error: CompileError) -> Iterator[tuple[str, str]]:
    yield "error", _shortened(error.message, _LONGEST_EVIDENCE)
    if error.within:
        yield "in", error.within
    if error.sources != (error.path,):
        yield "stops", some_of(error.sources, 3)
    if error.optional:
        yield "only with", "a goal or a build that is not the default"
    yield from (("cause", f"{each.title} ({each.id})") for each in error.causes[:1])


@check("source-does-not-compile", topic="project", scope=("build",))
def source_does_not_compile(compilation: Compilation) -> Iterator[Finding]:
    """The compiler stops at an error in one of the project's sources.

    Under `--compile`, each source is compiled in a scratch folder, with the flags that its Makefile, CMake
    files, setup.py or compile_commands.json give. No build script is run. Each distinct first error is
    reported at the nearest line of the project, and a flag that the compiler refuses at the build file.

    A file that only another goal builds warns. One that fails while some of its flags are unknown is listed
    as not verified, unless no flag could cure the error.
    """
    for error in compilation.errors:
        if not error.doubt:
            cause = error.causes[0] if error.causes else None
            subject = "The compiler refuses the build's flags" if error.is_of_flags else "Does not compile"
            yield finding(
                "warn" if error.optional else "fail",
                _shortened(f"{subject}: {error.message}", _LONGEST_SUMMARY),
                evidence=_evidence(error),
                fixes=[Fix(cause.fix if cause and cause.fix else "Correct the error, and compile again")],
                caused_by=cause.id if cause else None,
                location=error.location,
            )
