"""When nothing can work: the single changes after which something would."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from gpudoctor.core.specifiers import canonical
from gpudoctor.core.units import format_version
from gpudoctor.data import cuda
from gpudoctor.planning.request import Request
from gpudoctor.planning.resolver import UnknownName
from gpudoctor.planning.search import NoSolution, Solution

_PYTHONS = range(8, 15)
_MOST_PINS = 8

Kind = Literal["pin", "python", "driver"]
Solve = Callable[[Request], Solution]


class Change(Struct, frozen=True):
    """`to` is the requirement, the version of Python or the least driver."""

    kind: Kind
    to: str
    summary: str


def _solved(solve: Solve, request: Request) -> Solution | None:
    with suppress(NoSolution, UnknownName):
        return solve(request)
    return None


def _unpinned(line: str) -> str:
    requirement = Requirement(line)
    requirement.specifier = SpecifierSet()
    return str(requirement)


def _pins(solve: Solve, request: Request, failure: NoSolution) -> Iterator[Change]:
    """Those that the failure names are tried first."""
    said = canonical(" ".join([str(failure), *(each.requirement for each in failure.state.constraints)]))
    pins = [each for each in (*request.requirements, *request.constraints) if Requirement(each).specifier]
    pins.sort(key=lambda each: canonical(Requirement(each).name) not in said)
    for pin in pins[:_MOST_PINS]:
        loose = replace(
            request,
            requirements=tuple(_unpinned(each) if each == pin else each for each in request.requirements),
            constraints=tuple(each for each in request.constraints if each != pin),
        )
        if solution := _solved(solve, loose):
            resolved = solution.found.resolved
            name = canonical(Requirement(pin).name)
            own = resolved.get(name) or next(
                (each for each in resolved.values() if each.name.startswith(name)), None
            )
            to = f"{name}=={own.version}" if own else name
            yield Change("pin", to, f"Change {pin} to {to}")


def _pythons(solve: Solve, request: Request) -> Iterator[Change]:
    own = request.machine.python[1]
    for minor in sorted(set(_PYTHONS) - {own}, key=lambda each: (abs(each - own), -each)):
        if _solved(solve, replace(request, machine=replace(request.machine, python=(3, minor)))):
            yield Change("python", f"3.{minor}", f"Use Python 3.{minor}")


def _drivers(solve: Solve, request: Request) -> Iterator[Change]:
    """The first driver of each later CUDA, and the newest for the card, which compiles any PTX."""
    machine = request.machine
    if not machine.driver_cuda:
        return

    def solved(version: tuple[int, ...]) -> bool:
        return bool(_solved(solve, replace(request, machine=replace(machine, driver_cuda=version))))

    later = [each for each in cuda.with_drivers(machine.archs) if each > machine.driver_cuda[:2]]
    if not later or not solved(later[-1]):
        return
    while len(later) > 1:
        middle = (len(later) - 1) // 2
        later = later[: middle + 1] if solved(later[middle]) else later[middle + 1 :]
    branch = (cuda.paired_driver(later[0]) or "").partition(".")[0]
    yield Change(
        "driver", branch, f"Update the driver to {branch} or later, for CUDA {format_version(later[0])}"
    )


def least_changes(solve: Solve, request: Request, failure: NoSolution) -> Iterator[Change]:
    """At most one of each kind, the easiest kind first."""
    for kind in (_pins(solve, request, failure), _drivers(solve, request), _pythons(solve, request)):
        if found := next(kind, None):
            yield found
