"""Checks that Paddle can load MKLML, in a Python environment and in a program's folder."""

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


def _result(missing: list[MissingLibrary]) -> tuple[str, str]:
    return _NO_START if any(item.library.when == "start" for item in missing) else _RESULT


def _on_library_path(missing: list[MissingLibrary]) -> list[Fix]:
    if not all(item.copies for item in missing):
        return []
    folders = dict.fromkeys(os.path.dirname(item.copies[0]) for item in missing)
    changes = tuple(EnvChange("prepend", "LD_LIBRARY_PATH", folder) for folder in folders)
    return [Fix(f"Put {' and '.join(folders)} on LD_LIBRARY_PATH", "safe", env=changes)]


def _in_python(missing: list[MissingLibrary], python: PythonEnvironment, settings: Settings) -> Finding:
    fixes = _on_library_path(missing)
    if paddle := python.distribution("paddlepaddle-gpu", "paddlepaddle"):
        commands = wheels.reinstall(python, f"{paddle.name}=={paddle.version}")
        if paddle.name == "paddlepaddle":
            advice = f"Reinstall {paddle}, whose wheel carries it in paddle/libs"
            fixes.append(Fix(advice, "safe", commands=commands))
        else:  # Most of these builds are not on PyPI.
            fixes.append(Fix(f"Reinstall {paddle}, adding the index that it came from", commands=commands))
    return (warn if settings.require and "paddle" not in settings.require else fail)(
        f"Paddle cannot load {missing_libraries.names(missing)}",
        evidence=[*missing_libraries.evidence(missing), _result(missing)],
        fixes=fixes or [Fix("Restore paddle/libs from the wheel")],
    )


def _in_project(missing: list[MissingLibrary], binaries: ProjectBinaries, on_windows: bool) -> Finding:
    source = "from third_party/install/mklml/lib of the Paddle Inference package"
    if on_windows:
        advice = f"Put mklml.dll and libiomp5md.dll, {source}, beside the program"
        fixes = missing_libraries.copy_beside(missing) or [Fix(advice)]
    else:
        advice = f"Put libmklml_intel.so and libiomp5.so, {source}, in a folder on LD_LIBRARY_PATH"
        fixes = _on_library_path(missing) or [Fix(advice)]
    return fail(
        f"Paddle, in {os.path.basename(missing[0].root)}, cannot load {missing_libraries.names(missing)}",
        evidence=[
            *missing_libraries.evidence(missing),
            *(missing_libraries.unsearched_folders(binaries) if on_windows else ()),
            _result(missing),
        ],
        fixes=[*fixes, _WITHOUT_MKL],
        location=missing_libraries.place(binaries, missing[0]),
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
    `libiomp5.so` (`libiomp5md.dll`). No import table lists MKLML, so the program starts, and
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
        for on_windows, missing in ((False, binaries.linux), (True, binaries.windows)):
            for group in missing_libraries.by_root(item for item in missing if item.for_mklml):
                yield _in_project(group, binaries, on_windows)
