"""Derives the facts that plugins get."""

from gpudoctor.core.declare import probe
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.settings import Settings
from gpudoctor.facts.driver import DriverState
from gpudoctor.facts.public import Distribution, Gpu, Gpus, Python
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.packages import installed


@probe("the CUDA driver API", reads="facts")
def gpus(state: DriverState) -> Gpus:
    shared = [name for name in Gpu.__struct_fields__ if name != "works"]
    found = (
        Gpu(works=not each.failure, **{name: getattr(each, name) for name in shared})
        for each in state.cuda.devices
    )
    return Gpus(tuple(found))


@probe("the target interpreter's files", reads="facts")
def examined_python(python: PythonEnvironment, settings: Settings) -> Python:
    if python.problem:
        raise Unavailable(f"{python.executable} {python.problem}")
    is_here = settings.python_is_local or not settings.stored
    found = installed.distributions(python.path, python.prefix) if is_here else python.distributions
    return Python(
        executable=python.executable,
        version=python.version,
        prefix=python.prefix,
        distributions=tuple(Distribution(each.name, each.version, each.location) for each in found),
        lists_all=is_here,
        may_start=is_here and python.may_start,
    )
