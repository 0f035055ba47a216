"""The variables that size thread pools, read as their libraries read them."""

import re

from gpudoctor.facts.host import Environment

OMP = "OMP_NUM_THREADS"
MKL = "MKL_NUM_THREADS"
OPENBLAS = "OPENBLAS_NUM_THREADS"
ORT = "ORT_INTRA_OP_NUM_THREADS"
# These must be at least 1.
POSITIVE = (
    OMP,
    "OMP_THREAD_LIMIT",
    "NUMBA_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "NUMEXPR_MAX_THREADS",
    "POLARS_MAX_THREADS",
)
# For these, 0 or nothing asks for the default.
OPTIONAL = (
    MKL,
    OPENBLAS,
    "GOTO_NUM_THREADS",
    "BLIS_NUM_THREADS",
    "RAYON_NUM_THREADS",
    ORT,
    "ORT_INTER_OP_NUM_THREADS",
)
_NUMBER = r"\s*\+?0*([0-9]{1,9})\s*"


def count(environment: Environment, name: str) -> int | None:
    """The number of threads that a variable asks for; None if it is unset, invalid or 0."""
    value = environment.get(name) or ""
    # OpenMP takes a list, with a number for each level of nesting.
    parts = value.split(",") if name == OMP else [value]
    matches = [re.fullmatch(_NUMBER, part, re.ASCII) for part in parts]
    numbers = [int(match[1]) if match else 0 for match in matches]
    return numbers[0] if all(numbers) else None


def is_invalid(environment: Environment, name: str) -> bool:
    value = environment.get(name)
    if value is None or count(environment, name):
        return False
    return name in POSITIVE or value.strip().strip("0") != ""


def first_set(environment: Environment, *names: str) -> tuple[str, int] | None:
    """The first of `names` that asks for a number of threads, and that number."""
    return next(((name, number) for name in names if (number := count(environment, name))), None)
