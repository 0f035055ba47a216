"""The environment variables that bear on GPU work."""

import os

from gpudoctor.core.declare import probe
from gpudoctor.facts.host import FIRST_VARIABLES, Environment, is_among


@probe("the process's environment")
def environment() -> Environment:
    variables = {name: value for name, value in sorted(os.environ.items()) if is_among(name, FIRST_VARIABLES)}
    return Environment(variables, FIRST_VARIABLES, os.pathsep)
