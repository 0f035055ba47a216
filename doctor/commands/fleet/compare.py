"""Groups like machines, and finds how the odd ones differ from the usual."""

import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from gpudoctor.commands.fleet.traits import PYTHON, traits
from gpudoctor.core.fact import Readings, value_of
from gpudoctor.core.findings import SEVERITY, Evidence, Finding, Fix
from gpudoctor.core.report import errors_among, exit_code
from gpudoctor.core.settings import FRAMEWORKS, Settings
from gpudoctor.core.wording import some_of
from gpudoctor.engine import examination, registry
from gpudoctor.facts.bench import HOST_COPY_TOLERANCE, Bench
from gpudoctor.facts.fleet import Fleet

SLOWER_BY = 0.1


class Test(NamedTuple):
    """A benchmark on one model of GPU."""

    gpu: str
    name: str
    unit: str


class Machine(Struct, frozen=True):
    """The little that is kept of a snapshot, so that thousands fit in memory."""

    name: str
    traits: dict[str, tuple[int, str]]
    findings: tuple[Finding, ...]
    rates: dict[Test, float]
    """Of the slowest GPU of each model."""
    broken: tuple[str, ...] = ()


class Change(Struct, frozen=True):
    """A trait on the reference machine and on another; None where one lacks it.

    `suspect` is set when the evidence of a new finding, or a slower benchmark, points to it.
    """

    name: str
    before: str | None
    after: str | None
    suspect: bool = False


class Group(Struct, frozen=True):
    """Machines that are alike. `changes` are against the first group, the likely culprit first."""

    machines: tuple[str, ...]
    changes: tuple[Change, ...]
    findings: tuple[str, ...]
    """The ids of the failures and warnings that each of them has."""
    slow: bool = False


class Comparison(Struct, frozen=True, kw_only=True):
    """The first group is the reference: of two machines the first, and of more the largest group."""

    schema: int = 1
    exit_code: int
    groups: tuple[Group, ...]
    odd: tuple[str, ...]
    findings: tuple[Finding, ...]
    errors: tuple[str, ...] = ()
    """Why a check broke, on any machine."""


def machine_of(name: str, readings: Readings, settings: Settings) -> Machine:
    report = examination.judge_stored(readings, settings)
    rates: dict[Test, float] = {}
    for gpu in (value_of(Bench, readings) or Bench()).gpus:
        for result in gpu.results:
            if not gpu.busy and result.speed and result.speed.rate > 0:
                test = Test(gpu.name, f"{result.name} {result.kernel or ''}".strip(), result.speed.unit)
                rates[test] = min(result.speed.rate, rates.get(test, result.speed.rate))
    findings = tuple(each for each in report.findings if each.status != "note" and not each.caused_by)
    broken = tuple(dict.fromkeys(each.reason or "" for each in errors_among(report.checks)))
    return Machine(name, traits(readings), findings, rates, broken)


def _slow_tests(machines: Sequence[Machine], ordered: bool) -> Iterator[list[str]]:
    """For each machine, the evidence of its tests that are slower than the first's, or than the median."""
    rates = defaultdict(list)
    for machine in machines[:1] if ordered else machines:
        for test, rate in machine.rates.items():
            rates[test].append(rate)
    usual = {test: statistics.median_high(values) for test, values in rates.items()}
    for machine in machines:
        slow = []
        for test, rate in machine.rates.items():
            loss = 1 - rate / usual.get(test, rate)
            if loss > (HOST_COPY_TOLERANCE if "host" in test.name else SLOWER_BY):
                figures = f"{rate:,.0f} {test.unit}, {loss:.0%} below {usual[test]:,.0f}"
                slow.append(f"{test.name} on {test.gpu}: {figures}")
        yield slow


def _changes(reference: Machine, machine: Machine, slow: bool) -> tuple[Change, ...]:
    known = {(each.id, each.status) for each in reference.findings}
    new = [each for each in machine.findings if (each.id, each.status) not in known]
    most_severe = [each for each in new if each.status == new[0].status]
    told = " ".join(
        text for each in most_severe for text in (each.summary, *(item.text for item in each.evidence))
    )
    # What the fix changes back is the cause itself; what the evidence names may be only its effect.
    undone = {change.name for each in most_severe for fix in each.fixes[:1] for change in fix.env}
    swapped = any((name in reference.traits) != (name in machine.traits) for name in FRAMEWORKS)
    ranked = []
    for name in reference.traits | machine.traits:
        (rank, before), (other_rank, after) = (
            each.traits.get(name, (0, None)) for each in (reference, machine)
        )
        if before == after:
            continue
        # The libraries of a framework that itself came, went or changed are no news.
        owner = name.partition("'s ")[0]
        if owner != name and reference.traits.get(owner) != machine.traits.get(owner):
            continue
        # Nor are the packages that came or went with one.
        if swapped and None in (before, after) and max(rank, other_rank) == PYTHON:
            continue
        named_by_finding = name in told or (after is not None and len(after) > 4 and after in told)
        suspect = name in undone or named_by_finding or (slow and name == "power limit")
        order = (name not in undone, not suspect, max(rank, other_rank))
        ranked.append((order, Change(name, before, after, suspect)))
    return tuple(change for _, change in sorted(ranked, key=lambda pair: pair[0]))


def _shared_findings(machines: Iterable[Machine]) -> Iterator[Finding]:
    """Each finding once, with the machines that have it and the first one's evidence."""
    holders: dict[tuple[str, str], dict[str, Finding]] = defaultdict(dict)
    for machine in machines:
        for each in machine.findings:
            holders[each.id, each.status].setdefault(machine.name, each)
    for found in holders.values():
        first = next(iter(found.values()))
        advice = tuple(Fix(fix.summary, commands=fix.commands) for fix in first.fixes)
        yield replace(first, evidence=(Evidence("on", some_of(list(found))), *first.evidence), fixes=advice)


def compare(
    machines: Sequence[Machine],
    settings: Settings,
    *,
    ordered: bool = False,
    fleet: Fleet | None = None,
    others: Iterable[Finding] = (),
) -> Comparison:
    """With `ordered`, the first machine is the past: it is the reference, and its faults do not count."""
    alike: dict[object, list[Machine]] = defaultdict(list)
    slow_names = {}
    for machine, slow in zip(machines, _slow_tests(machines, ordered), strict=True):
        faults = frozenset((each.id, each.status) for each in machine.findings)
        alike[frozenset(machine.traits.items()), faults, bool(slow)].append(machine)
        if slow:
            slow_names[machine.name] = slow

    def most_usual_first(members: list[Machine]) -> tuple[int, bool, int]:
        first = members[0]
        return -len(members), first.name in slow_names, sum(SEVERITY[each.status] for each in first.findings)

    sets = list(alike.values()) if ordered else sorted(alike.values(), key=most_usual_first)
    groups = tuple(
        Group(
            tuple(each.name for each in members),
            _changes(sets[0][0], members[0], members[0].name in slow_names),
            tuple(dict.fromkeys(each.id for each in members[0].findings)),
            members[0].name in slow_names,
        )
        for members in sets
    )
    differing = tuple(name for group in groups if group.changes for name in group.machines)
    fleet = replace(
        fleet or Fleet(), slow=slow_names, differing=differing, usual=groups[0].machines if groups else ()
    )
    checks = [each for each in registry.load().ordered() if "fleet" in each.scope]
    ids = [each.id for each in checks if not {each.id, each.topic} & set(settings.ignore)]
    shared = _shared_findings(machines[1:] if ordered else machines)
    # That machines differ says the least, and so comes after their own findings.
    findings = sorted(
        [*others, *examination.judge_facts(ids, fleet), *shared],
        key=lambda each: each.id == "machine-differs",
    )
    findings.sort(key=lambda each: -SEVERITY[each.status])
    errors = tuple(f"{machine.name}: {reason}" for machine in machines for reason in machine.broken)
    return Comparison(
        exit_code=exit_code(findings, settings.fail_on, errors=errors),
        groups=groups,
        odd=tuple(name for group in groups[1:] for name in group.machines),
        findings=tuple(findings),
        errors=errors,
    )
