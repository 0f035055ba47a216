"""Resolves, judges the wheels, adds a constraint for each fault, and resolves again."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gpudoctor.core.specifiers import admits, canonical, is_same_version
from gpudoctor.core.wording import some_of
from gpudoctor.data import builds, installers
from gpudoctor.data.builds import Build
from gpudoctor.data.package_records import Record
from gpudoctor.planning import faults
from gpudoctor.planning.faults import Constraint, Resolution
from gpudoctor.planning.installed import Installed, is_from_index
from gpudoctor.planning.reading import Reader, Reading
from gpudoctor.planning.request import Request
from gpudoctor.planning.resolver import (
    NeedsBuilding,
    Question,
    Resolved,
    Resolver,
    UnknownName,
    Unsatisfiable,
)

MOST_ROUNDS = 60
GAVE_UP = f"The search gave up after {MOST_ROUNDS} rounds."


class State(Struct, frozen=True, kw_only=True):
    """`torch_tag` is that of the torch index to take from, and `torch_pages` its pages to look in."""

    request: Request
    parts: tuple[str, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    from_wheels: frozenset[str] = frozenset()
    """Those whose wheel had a fault, for which an old release's source must not stand in."""
    torch_tag: str = ""
    torch_pages: tuple[str, ...] = ()
    unbuilt: dict[str, bool] = {}
    """What has no wheel and does not say what it requires, and so was left out; true if it needs torch."""

    def plus(self, *constraints: Constraint) -> "State":
        return replace(self, constraints=tuple(dict.fromkeys((*self.constraints, *constraints))))

    @property
    def requirements(self) -> tuple[str, ...]:
        return (*self.request.requirements, *(each.requirement for each in self.constraints if each.adds))

    @property
    def asked_for(self) -> list[str]:
        return list(dict.fromkeys(canonical(installers.name_of(each)) for each in self.requirements))


class Solution(NamedTuple):
    state: State
    found: Resolution
    breaks: tuple[str, ...] = ()
    """The needs of packages that it cannot meet, in words."""


class NoSolution(Exception):
    """`state` has the constraints that left none, and the message is the resolver's."""

    def __init__(self, state: State, message: str) -> None:
        super().__init__(message)
        self.state = state


def _vital(
    asked_for: Sequence[str], resolved: Mapping[str, Resolved], records: Mapping[str, Record]
) -> list[str]:
    """Those whose faults would stop the job.

    An engine or a framework brings kernels for many GPUs and uses those that suit, so what comes only
    through a package that has a record counts only if its own record says so.
    """
    vital = {name for name in asked_for if name in resolved} - records.keys()
    while more := {name for name, each in resolved.items() if vital.intersection(each.required_by)} - {
        *vital,
        *records,
    }:
        vital |= more
    vital |= {
        name
        for name, each in records.items()
        if name in asked_for or not (each.optional or each.on_request or "*" in each.unused)
    }
    needed = {each for name in vital & records.keys() for each in records[name].needs}
    return sorted(vital | {name for name, each in records.items() if each.name in needed})


class Search:
    def __init__(
        self,
        resolver: Resolver,
        reader: Reader,
        installed: Installed,
        stand_ins: tuple[str, ...],
        progress: Callable[[str], None],
    ) -> None:
        self._resolver, self._reader, self._installed = resolver, reader, installed
        self._stand_ins, self._progress = stand_ins, progress
        self._rounds_left = MOST_ROUNDS

    def _question(self, state: State) -> Question:
        return Question(
            machine=state.request.machine,
            requirements=state.requirements,
            constraints=(*state.request.constraints, *(each.requirement for each in state.constraints)),
            from_wheels=tuple(sorted(state.from_wheels)),
            excluded=tuple(state.unbuilt),
            find_links=(*self._stand_ins, *state.torch_pages),
        )

    def _without_building(self, state: State, source: NeedsBuilding) -> State:
        """Rules it out if its name shows a fault, and else leaves it to be built after the rest."""
        machine, release = state.request.machine, Resolved(source.name, source.version)
        bound = faults.by_name_alone(
            release, machine.cpu, self._reader.by_name, lambda each: builds.fault(each, machine)
        )
        if bound and bound not in state.constraints:
            return state.plus(bound)
        if bound or source.name in state.unbuilt:
            raise NoSolution(state, f"{source.name} has no wheel, and its source does not build.")
        needs_torch = "No module named 'torch'" in source.output
        state = replace(state, unbuilt=state.unbuilt | {source.name: needs_torch})
        return (
            state.plus(Constraint("torch", f"{source.name} is built with it", adds=True))
            if needs_torch
            else state
        )

    def _resolve(self, state: State) -> tuple[State, dict[str, Resolved]]:
        while self._rounds_left:
            self._rounds_left -= 1
            latest = f", with {state.constraints[-1].requirement[:60]}" if state.constraints else ""
            self._progress(f"resolving {some_of(state.request.requirements, 3)}{latest}")
            try:
                return state, self._resolver.resolve(self._question(state))
            except Unsatisfiable as error:
                raise NoSolution(state, str(error)) from None
            except NeedsBuilding as error:
                state = self._without_building(state, error)
        raise NoSolution(state, GAVE_UP)

    def _kept(self, resolved: Mapping[str, Resolved]) -> dict[str, Build]:
        return {
            name: build
            for name, build in self._installed.working.items()
            if name in resolved
            and is_same_version(resolved[name].version, self._installed.version(name) or "")
        }

    def _judge(self, state: State, resolved: Mapping[str, Resolved]) -> Resolution:
        machine, kept = state.request.machine, self._kept(resolved)
        records = {
            name: record for name, each in resolved.items() if (record := self._reader.record_of(each))
        }
        vital = _vital(state.asked_for, resolved, records)
        readings = {name: Reading(self._reader.by_name(each, machine.cpu)) for name, each in resolved.items()}
        new = [resolved[name] for name in vital if name not in kept]
        readings |= self._reader.read(new, machine, set(state.asked_for))
        readings |= {name: Reading(build) for name, build in kept.items()}
        others = [
            each
            for name, each in self._installed.working.items()
            if name not in resolved and not installers.rivals(name, resolved)
        ]
        return Resolution(
            machine,
            state.constraints,
            resolved,
            readings,
            records,
            vital,
            self._reader.by_name,
            state.torch_tag,
            others,
        )

    def _working(self, state: State) -> Solution:
        """The first resolution that has no fault."""
        state, resolved = self._resolve(state)
        if stray := [each for name in state.parts if (each := resolved.get(name)) and not each.required_by]:
            raise NoSolution(state, f"No release that can be installed here goes with {stray[0]}.")
        found = self._judge(state, resolved)
        remedies = list(faults.on_machine(found)) or faults.among_themselves(found)
        if not remedies:
            return Solution(state, found)
        names = {each.name for ways in remedies for each in ways}
        read = {name for name in names if name == "numpy" or found.readings[name].is_from_wheel}
        state = replace(state, from_wheels=state.from_wheels | read).plus(*(each[0] for each in remedies[1:]))
        first, *others = remedies[0]
        try:
            return self._working(state.plus(first))
        except NoSolution:
            for other in others:
                with suppress(NoSolution):
                    return self._working(state.plus(other))
            raise

    def _disturbed(self, solution: Solution) -> Iterator[tuple[str, Sequence[Constraint]]]:
        """What it would lack, break or replace, with the constraints that would each avoid that."""
        resolved, upgrades = solution.found.resolved, solution.state.request.upgrade
        for each in faults.lacking_libraries(solution.found, self._installed.libraries):
            yield f"{each.requirement} could not be added, though {each.reason}", [each]
        for name, build in self._installed.working.items():
            version = self._installed.version(name) if name not in self._installed.brought else None
            if not upgrades and version and name in resolved and name not in self._kept(resolved):
                yield (
                    "",
                    [
                        Constraint(
                            f"{name}=={version}",
                            f"{build} is installed, and works; --upgrade replaces it",
                            keeps=True,
                        )
                    ],
                )
        for user, name, specifier in self._installed.needs:
            is_left = user.name not in resolved and not installers.rivals(user.name, resolved)
            if is_left and name in resolved and not admits(specifier, resolved[name].version):
                is_broken = user.name in self._installed.broken
                keep = Constraint(name + specifier, f"{user} is installed, and requires it", keeps=True)
                reason = f"{user} is installed, and does not accept {resolved[name]}"
                move = [Constraint(user.name, reason, adds=True, keeps=True)] if is_from_index(user) else []
                yield (
                    f"this breaks {user}, which requires {name}{specifier}",
                    move if upgrades or is_broken else [keep, *move],
                )
        for name in self._installed.working.keys() & builds.TORCH_FAMILY - resolved.keys():
            if "torch" in resolved and "torch" not in self._kept(resolved):
                yield "", [Constraint(name, "it is installed, and must match torch", adds=True, keeps=True)]

    def solve(self, state: State) -> Solution:
        """A resolution with no fault, then changed to keep each thing that is installed, where it can be."""
        self._rounds_left = MOST_ROUNDS
        solution = self._working(state)
        tried: set[Constraint] = set()
        while left := [each for _, ways in self._disturbed(solution) for each in ways if each not in tried]:
            tried.add(left[0])
            with suppress(NoSolution, UnknownName):
                solution = self._working(solution.state.plus(left[0]))
        return solution._replace(breaks=tuple(need for need, _ in self._disturbed(solution) if need))
