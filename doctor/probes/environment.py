"""The environment variables that affect GPU work."""

import os

from gpudoctor.core.declare import probe
from gpudoctor.core.settings import Settings
from gpudoctor.facts.host import FIRST_VARIABLES, Environment, is_among


@probe("the process's environment")
def environment(settings: Settings) -> Environment:
    from gpudoctor.data import package_records

    records = package_records.load(settings.records)
    of_packages = {name for each in records for name in each.all_variables}
    wanted = (*FIRST_VARIABLES, "GLIBC_TUNABLES", "UV_NO_CACHE", *sorted(of_packages), *settings.variables)
    if os.name == "nt":
        wanted = tuple(name.upper() for name in wanted)
    variables = {name: value for name, value in sorted(os.environ.items()) if is_among(name, wanted)}
    return Environment(variables, wanted, os.pathsep)
