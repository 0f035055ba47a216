"""Paddle's hidden need for MKLML, in a Python environment and in a program's folder."""

import os
from collections.abc import Iterator

from gpudoctor.checks.libraries import missing_libraries
from gpudoctor.checks.remedies import wheels
from gpudoctor.core.declare import check
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.findings import EnvChange, Finding, Fix, fail, warn
from gpudoctor.core.settings import Settings
from gpudoctor.facts.closures import MissingLibrary, PaddleInstall, ProjectBinaries
from gpudoctor.facts.python import PythonEnvironment

_RESULT = ("result", "SetNumThreads, which every predictor calls, throws EnforceNotMet; on the GPU too")
_NO_START = ("result", "Paddle cannot be loaded")
_WITHOUT_MKL = Fix("Build with -DWITH_MKL=OFF, against a Paddle library that was built on OpenBLAS")


def _result(lacks: list[MissingLibrary]) -> tuple[str, str]:
    return _NO_START if any(lack.library.when == "start" for lack in lacks) else _RESULT


def _on_library_path(lacks: list[MissingLibrary]) -> list[Fix]:
    if not all(lack.copies for lack in lacks):
        return []
    folders = dict.fromkeys(os.path.dirname(lack.copies[0]) for lack in lacks)
    changes = tuple(EnvChange("prepend", "LD_LIBRARY_PATH", folder) for folder in folders)
    return [Fix(f"Put {' and '.join(folders)} on LD_LIBRARY_PATH", "safe", env=changes)]


def _in_python(lacks: list[MissingLibrary], python: PythonEnvironment, settings: Settings) -> Finding:
    fixes = _on_library_path(lacks)
    if paddle := python.distribution("paddlepaddle-gpu", "paddlepaddle"):
        commands = wheels.reinstall(python, f"{paddle.name}=={paddle.version}")
        if paddle.name == "paddlepaddle":
            advice = f"Reinstall {paddle}, whose wheel carries it in paddle/libs"
            fixes.append(Fix(advice, "safe", commands=commands))
        else:  # Most of these builds are not on PyPI.
            fixes.append(Fix(f"Reinstall {paddle}, adding the index that it came from", commands=commands))
    return (warn if settings.require and "paddle" not in settings.require else fail)(
        f"Paddle cannot load {missing_libraries.names(lacks)}",
        evidence=[*missing_libraries.evidence(lacks), _result(lacks)],
        fixes=fixes or [Fix("Restore paddle/libs from the wheel")],
    )


def _in_project(lacks: list[MissingLibrary], binaries: ProjectBinaries, on_windows: bool) -> Finding:
    source = "from third_party/install/mklml/lib of the Paddle Inference package"
    if on_windows:
        advice = f"Put mklml.dll and libiomp5md.dll, {source}, beside the program"
        fixes = missing_libraries.copy_beside(lacks) or [Fix(advice)]
    else:
        advice = f"Put libmklml_intel.so and libiomp5.so, {source}, in a folder on LD_LIBRARY_PATH"
        fixes = _on_library_path(lacks) or [Fix(advice)]
    return fail(
        f"Paddle, in {os.path.basename(lacks[0].root)}, cannot load {missing_libraries.names(lacks)}",
        evidence=[
            *missing_libraries.evidence(lacks),
            *(missing_libraries.unseen_path(binaries) if on_windows else ()),
            _result(lacks),
        ],
        fixes=[*fixes, _WITHOUT_MKL],
        location=missing_libraries.place(binaries, lacks[0]),
    )


@check("paddle-mklml-missing", topic="threads", scope=("run", "project"))
def paddle_mklml_missing(
    paddle: PaddleInstall | None,
    python: PythonEnvironment | None,
    binaries: ProjectBinaries | None,
    settings: Settings,
) -> Iterator[Finding]:
    """Paddle cannot load MKLML, so `SetNumThreads` throws `EnforceNotMet`.

    A Paddle built with MKL opens `libmklml_intel.so` (`mklml.dll` on Windows) the first time that it
    sets its thread count: for GPU inference too, and whatever the count. MKLML in turn needs
    `libiomp5.so` (`libiomp5md.dll`). No import table shows the first need, so the program starts, and
    throws later.

    The check follows the loader's search from the Paddle binary that makes the call, in the target
    interpreter and in the Linux and Windows programs under PATH. Nothing is run.

    Reinstall the wheel; or put both libraries beside a Windows program, or on `LD_LIBRARY_PATH` for a
    Linux one; or use a build without MKL.
    """
    if paddle is None and binaries is None:
        raise Unavailable("Paddle is not installed, and there are no binaries to read")
    if paddle and python and paddle.lacks:
        yield _in_python(list(paddle.lacks), python, settings)
    if binaries:
        for on_windows, lacks in ((False, binaries.linux), (True, binaries.windows)):
            for group in missing_libraries.by_root(lack for lack in lacks if lack.for_mklml):
                yield _in_project(group, binaries, on_windows)
