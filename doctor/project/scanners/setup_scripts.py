"""What a torch extension's setup.py does that stops its build."""

import re
from collections.abc import Iterator

from gpudoctor.facts.relative_includes import BuildCommand
from gpudoctor.facts.sites import FfiImport, GpuQuestion, GpuTest
from gpudoctor.project.scanners import scanner
from gpudoctor.project.source import Source, limited
from gpudoctor.project.statements import statement_at

_GPU_TEST = re.compile(rb"torch\.cuda\.(?:is_available\(\)|device_count\(\)\s*(?:>\s*0|>=\s*1))")
_FORCED_BY = re.compile(rb"""(?:getenv|environ\.get)\(\s*["'](\w*FORCE\w*)["']""")
_NEEDS_A_GPU = re.compile(rb"torch\.cuda\.(?:get_device_|current_device|device_count\(\)\))")
_DECIDES = re.compile(
    rb"\A(?:assert\b|\w+\s*=)|CUDAExtension|\braise\b|\bexit\(|\.cu\b|(?i:(?:with|use|sources?)_?cuda|cuda_?source)"
)
_OTHER_WAY = re.compile(rb"\bor[\s(]+(?:torch\.version\.cuda|CUDA_HOME is not|True)")


@scanner("python", triggers=[b"CUDAExtension"])
def gpu_tests(source: Source) -> Iterator[GpuTest]:
    """A test that guards a question to the GPU, such as for its architecture, has to stay."""
    for match in limited(_GPU_TEST.finditer(source.code)) if b"setup(" in source.code else ():
        statement = statement_at(source, match.start())
        condition = re.split(rb":\s", statement.text, maxsplit=1)[0]
        if _DECIDES.search(statement.text) and not (
            _NEEDS_A_GPU.search(statement.text) or _OTHER_WAY.search(condition)
        ):
            forced = _FORCED_BY.search(condition)
            yield GpuTest(source.span(*match.span()), forced[1].decode() if forced else "")


@scanner("python", triggers=[b"CUDAExtension"])
def gpu_questions(source: Source) -> Iterator[GpuQuestion]:
    if b"setup(" in source.code and not source.mentions(rb"is_available|device_count|\btry:|environ|getenv"):
        for match in limited(re.finditer(rb"torch\.cuda\.get_device_\w+", source.code)):
            yield GpuQuestion(source.span(*match.span()))


@scanner("python", triggers=[b"torch.utils.ffi"])
def ffi_imports(source: Source) -> Iterator[FfiImport]:
    for match in re.finditer(rb"(?m)^(?:from|import) (torch\.utils\.ffi) .*create_extension", source.code):
        yield FfiImport(source.span(*match.span(1)))


@scanner("python", triggers=[b"BuildExtension"])
def build_commands(source: Source) -> Iterator[BuildCommand]:
    command = re.search(rb"""build_ext["']?\]?\s*[:=]\s*[\w.]*?(BuildExtension)\b""", source.code)
    if command and source.mentions(rb"-I|include_dirs"):
        yield BuildCommand(source.span(*command.span(1)))
