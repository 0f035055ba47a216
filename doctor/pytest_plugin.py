"""`pytest --gpudoctor`: stops the run when the GPU is unusable, so GPU tests cannot pass on the CPU or skip.

pytest imports this at every start, so everything else is imported only once the option is given.
"""

import sys
from pathlib import Path

import pytest

from gpudoctor.core.fact import value_of


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("gpudoctor")
    group.addoption("--gpudoctor", action="store_true", help="Fail before any test unless the GPU is usable.")
    group.addoption(
        "--gpudoctor-require",
        metavar="NAMES",
        help="The same, and these frameworks must use it, as in torch,onnxruntime.",
    )


def _failure(root: Path, require: str | None) -> str | None:
    """The report, if this interpreter's tests could not use the GPU."""
    from msgspec.structs import replace

    from gpudoctor.engine import examination
    from gpudoctor.engine.settings_file import load_settings, parse_settings
    from gpudoctor.facts.frameworks import Frameworks
    from gpudoctor.report import text

    given = parse_settings({"require": require}, root) if require else {}
    from_file = load_settings({"path": root, **given})
    # It is this machine and this interpreter that run the tests, whatever the settings describe.
    settings = replace(
        from_file, purpose="run", path=None, python=Path(sys.executable), arch=(), gpus=None, select=()
    )
    report, readings = examination.examine(settings, also=[Frameworks])
    installed = (value_of(Frameworks, readings) or Frameworks()).installed
    if not settings.require and installed and all(each.build == "cpu" for each in installed):
        # CPU-only builds just warn, but with no other kind, no test can reach the GPU.
        report, _ = examination.examine(
            replace(settings, require=tuple(each.name for each in installed)), readings
        )
    return text.render(report) if report.exit_code else None


def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    require = config.getoption("gpudoctor_require")
    is_xdist_worker = hasattr(config, "workerinput")
    if not (config.getoption("gpudoctor") or require) or is_xdist_worker:
        return
    from gpudoctor.core.errors import InputError

    try:
        failure = _failure(config.rootpath, require)
    except InputError as error:
        raise pytest.UsageError(f"gpudoctor: {error}") from None
    if failure:
        pytest.exit(f"the GPU is not usable\n\n{failure}\n", pytest.ExitCode.TESTS_FAILED)
