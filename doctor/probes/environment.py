"""The environment variables that affect GPU work."""

import os

from gpudoctor.core.declare import probe
from gpudoctor.core.settings import Settings
from gpudoctor.facts.host import FIRST_VARIABLES, Environment, is_among


@probe("the process's environment")
def environment(settings: Settings) -> Environment:
    wanted = (*FIRST_VARIABLES, *settings.variables)
    variables = {name: value for name, value in sorted(os.environ.items()) if is_among(name, wanted)}
    return Environment(variables, wanted, os.pathsep)
