"""What a compiler's first errors mean, from whose name it does not know and whose file it is in."""

import re
from collections.abc import Iterator

from gpudoctor.core.units import format_version
from gpudoctor.data import rewrites, table, toolkits
from gpudoctor.data.rewrites import Rewrite
from gpudoctor.logs.reasoning.conclusion import Conclusion
from gpudoctor.logs.structure import Structure
from gpudoctor.logs.structure.diagnostics import Diagnostic

_TOO_OLD, _REMOVED, _TORCH = "toolkit-too-old-for-source", "cuda-api-removed", "torch-api-removed"
_GCC, _GLIBC, _BUG = "host-gcc-too-new", "glibc-cuda-header-conflict", "source-bug"
_REWRITE = "gpudoctor fix PATH --apply --unsafe"
_FIRST_ERRORS = 5
_OF_A_LATER_STANDARD = re.compile(
    r"optional|nullopt|variant|string_view|filesystem|clamp|byte|\w+_[vt]|span|any|apply"
)
_OF_TORCH = re.compile(
    r"\b(?:at|c10|torch)::|\bAT_[A-Z_]+|DeprecatedTypeProperties|namespace ['\"](?:at|c10|torch)\b|"
    r"\bC10_[A-Z]|::detail::scalar_type"
)
_OF_CUDA = re.compile(
    r"cuda[A-Z]|cu[A-Z]|CU[a-z_]|CUDA_|(?i:cublas|cusparse|cusolver|cufft|nvrtc|nvml|nccl|cupti|npp)|"
    r"__nv_|nv_bf"
)
_HALF_PRECISION = re.compile(
    r"__(?:h[a-z]{2,8}2?|\w*bfloat16\w*|dp4a|ldg|shfl\w*|reduce_\w+_sync)|h2\w+|nvcuda|wmma"
)
_CCCL = re.compile(r"(?:thrust|cub|cuda)\b")
_SYSTEM_HEADER = re.compile(r"include/(?:c\+\+/|g\+\+-v)|/lib/gcc/")


def _header_of(name: str, scope: str) -> str:
    """The header of the standard library or of Thrust that declares a name; empty if none is known to."""
    rows: dict[str, str] = table("lost_includes").get(scope or "plain", {})
    return next((header for header, pattern in rows.items() if re.fullmatch(pattern, name)), "")


def _is_of(row: Rewrite, error: Diagnostic) -> bool:
    if re.search(rf"(?:\.|->){re.escape(row.name)}\b", row.match):
        return row.name == error.name and error.scope.startswith("cuda")
    # A namespace may have a versioned one inside it.
    outer = error.scope.partition("::")[0]
    return row.name == (f"{outer}::{error.name}" if outer else error.name)


def _removed(error: Diagnostic) -> Conclusion | None:
    rows = [each for each in rewrites.load() if _is_of(each, error)] if error.name else []
    # Other rows are about a program's own definition of the name.
    row = min(rows, key=lambda each: each.match.startswith("$head"), default=None)
    if row is None:
        return None
    because = (
        f"{row.library} {row.since} removed {row.name}" if row.since else f"{row.library} removed {row.name}"
    )
    is_renamed = row.replace and row.match == row.name and not rewrites.HOLE.search(row.replace)
    advice = row.advice or (f"Write {row.replace}" if is_renamed else "")
    names = {"advice": advice, "rewrite": _REWRITE if any(each.replace for each in rows) else ""}
    return Conclusion(error.at, (row.id,), because=because, names=names)


def _by_name(log: Structure, error: Diagnostic) -> Conclusion | None:
    name, toolkit = error.name, log.setting.toolkit
    is_new = bool(toolkit and toolkit.value >= (13,))
    if error.scope == "std" and _OF_A_LATER_STANDARD.fullmatch(name) and "int" not in name:
        because = f"std::{name} came with a later C++ standard"
        return Conclusion(error.at, ("cxx-standard-too-old", "std-header-not-included"), "symptom", because)
    if header := _header_of(name, error.scope):
        because = f"<{header}> declares {name}, and newer headers no longer include it by the way"
        names = {"header": header, "header_line": f"<{header}>"}
        return Conclusion(error.at, ("std-header-not-included",), because=because, names=names)
    if error.scope == "thrust" and not is_new:
        because = "Thrust's headers include fewer of each other in later toolkits"
        return Conclusion(error.at, ("std-header-not-included", _REMOVED), "symptom", because)
    if _CCCL.match(error.scope) or _OF_CUDA.match(name) or _OF_CUDA.match(error.scope):
        is_removed = is_new or bool(re.match(r"cub\b|thrust|cusparse|CUSPARSE", error.scope or name))
        causes = (_REMOVED, _TOO_OLD) if is_removed else (_TOO_OLD, _REMOVED)
        because = f"{name} is named like a part of CUDA, and this toolkit does not declare it"
        return Conclusion(
            error.at, (*causes, _BUG), "symptom", because, overrules=not name.startswith("cudnn")
        )
    if _HALF_PRECISION.fullmatch(name):
        because = f"{name} is declared only for newer GPUs, or only by newer toolkits"
        return Conclusion(error.at, (_TOO_OLD, "gpu-lacks-feature", _BUG), "symptom", because)
    return None


def _by_file(log: Structure, error: Diagnostic) -> Conclusion | None:
    path = error.path.replace("\\", "/")
    gcc, toolkit = log.setting.gcc, log.setting.toolkit
    if _SYSTEM_HEADER.search(path) and error.by_nvcc and "parameter packs" not in error.message:
        newest = toolkits.newest_compiler(toolkit.value, "gcc") if toolkit else None
        if gcc and toolkit and newest and gcc.value[0] > newest:
            because = f"CUDA {format_version(toolkit.value)} accepts gcc {newest}, and not {gcc.value[0]}"
            return Conclusion(error.at, (_GCC,), because=because)
        return Conclusion(error.at, (_GCC, _BUG, _GLIBC), "symptom", "nvcc cannot parse gcc's own header")
    if re.search(
        r"^/usr/include/(?:[\w-]+/)?(?:bits/[\w-]+|std\w+|string|math|wchar|unistd|pthread)\.h", path
    ):
        because = "nvcc cannot parse the C library's own header"
        return Conclusion(error.at, (_GLIBC, _GCC, _BUG), "symptom", because) if error.by_nvcc else None
    if re.search(r"/MSVC/.*/include/", path) and error.by_nvcc:
        return Conclusion(
            error.at, ("host-msvc-unsupported", _BUG), "symptom", "nvcc cannot parse MSVC's own header"
        )
    if "/torch/include/" in path and "No such file" not in error.message:
        compiler = "host-msvc-unsupported" if log.has("windows") else _GCC
        because = "the compiler cannot parse torch's own header"
        causes = (compiler, "cxx-standard-too-old", _TOO_OLD, _TORCH)
        return Conclusion(error.at, causes, "generic", because)
    return None


def _conclusion(log: Structure, error: Diagnostic) -> Conclusion | None:
    if found := _removed(error):
        return found
    if "DeprecatedTypeProperties" in error.message or re.fullmatch(r"AT_[A-Z_]+", error.name):
        return Conclusion(error.at, (_TORCH,), because="the source is written for an older torch")
    is_own = not _SYSTEM_HEADER.search(error.path) and "/torch/include/" not in error.path
    if is_own and error.name and (found := _by_name(log, error)):
        return found
    if is_own and (_OF_TORCH.search(error.message) or _OF_TORCH.search(f"{error.scope}::")):
        because = "the source and the installed torch are for different versions"
        return Conclusion(error.at, (_TORCH, "package-version-conflict", _BUG), "symptom", because)
    if found := _by_file(log, error):
        return found
    if re.search(r"atomicAdd|__half|nv_bfloat16|\bhalf2?\b", error.message):
        because = "the operation is declared only for newer GPUs, or only by newer toolkits"
        return Conclusion(error.at, (_TOO_OLD, "gpu-lacks-feature", _BUG), "generic", because)
    if log.has("jit") and error.path.endswith(".c"):
        because = "a guess: the file is Triton's own, and compiles wherever the C compiler is sound"
        return Conclusion(error.at, ("jit-needs-c-compiler", "jit-needs-python-headers"), "generic", because)
    if log.has("install") and error.by_nvcc and "No such file" not in error.message:
        because = "a guess: a package that is being installed did compile with its makers' toolkit"
        causes = ("host-msvc-unsupported", _TOO_OLD) if log.has("windows") else (_TOO_OLD, _GCC)
        return Conclusion(error.at, (*causes, _TORCH, _BUG), "generic", because)
    return None


def conclusions(log: Structure) -> Iterator[Conclusion]:
    errors = [each for each in log.diagnostics if each.message][:_FIRST_ERRORS]
    yield from filter(None, (_conclusion(log, each) for each in errors))
    for each in errors[:1]:
        if each.path and not re.search(r"No such file|not found|#error|[Cc]annot open", each.message):
            yield Conclusion(each.at, (_BUG,), "generic", overrules=False)
