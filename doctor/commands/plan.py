"""`plan`: the newest versions that will run on a machine, proved before they are downloaded."""

import os
import platform
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from gpudoctor.commands.plan_input import Asked, read_request
from gpudoctor.core.errors import InputError
from gpudoctor.core.fact import Readings
from gpudoctor.core.files import write_whole
from gpudoctor.core.findings import Command
from gpudoctor.core.settings import Settings
from gpudoctor.core.units import Version, format_driver, format_version
from gpudoctor.core.wording import listed, printable
from gpudoctor.data import builds, cuda, package_records, table
from gpudoctor.data.builds import Machine
from gpudoctor.data.installers import Installer
from gpudoctor.engine import registry
from gpudoctor.engine.collect import Collection
from gpudoctor.facts.frameworks import Frameworks
from gpudoctor.facts.host import Host
from gpudoctor.facts.packages import Packages
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.facts.target import Target
from gpudoctor.planning import faults, indexes, installed
from gpudoctor.planning.faults import Constraint
from gpudoctor.planning.indexes import Indexes
from gpudoctor.planning.installed import Installed
from gpudoctor.planning.least_change import Change, least_changes
from gpudoctor.planning.ranges import Network, without_login
from gpudoctor.planning.reading import Reader
from gpudoctor.planning.request import Request
from gpudoctor.planning.resolver import Resolver
from gpudoctor.planning.search import NoSolution, Search, Solution
from gpudoctor.planning.sources import Sources
from gpudoctor.planning.steps import Steps
from gpudoctor.system.children import Deadline


class Options(Struct, frozen=True, kw_only=True):
    packages: tuple[str, ...] = ()
    files: tuple[Path, ...] = ()
    constraint_files: tuple[Path, ...] = ()
    indexes: Indexes = Indexes()
    torch_index: str = ""
    python_version: Version = ()
    cpu: str = ""
    installer: str = ""
    upgrade: bool = False
    out: Path | None = None
    timeout: float = 300


class PlannedFor(Struct, frozen=True):
    """What is not known is empty."""

    archs: tuple[int, ...]
    driver: str
    driver_cuda: str
    cpu: str
    python: str
    glibc: str


class Chosen(Struct, frozen=True):
    """`installed` is the version that is there now, if any, and `holds` what its wheel is built for."""

    name: str
    version: str
    installed: str
    holds: str


class PlanReport(Struct, frozen=True, kw_only=True):
    """With exit code 1, `problem` says why nothing works, and each of `changes` would make something work."""

    schema: int = 1
    exit_code: int = 0
    target: PlannedFor
    table_date: str
    requirements: tuple[str, ...] = ()
    """Every distribution of the plan, as `name==version`."""
    chosen: tuple[Chosen, ...] = ()
    constraints: tuple[Constraint, ...] = ()
    commands: tuple[Command, ...] = ()
    notes: tuple[str, ...] = ()
    unverified: tuple[str, ...] = ()
    problem: str = ""
    changes: tuple[Change, ...] = ()
    out: str | None = None


class _Place(Struct, frozen=True):
    """Where the packages go. `python` is None for an environment that is yet to be made elsewhere."""

    machine: Machine
    driver: Version
    python: PythonEnvironment | None
    installed: Installed


def _place(settings: Settings, stored: Readings | None, options: Options) -> _Place:
    described = settings.describes_another_machine or options.python_version or options.cpu
    has_environment = not described or settings.python is not None or stored is not None
    facts = [Target, Host, PythonEnvironment, *([Frameworks, Packages] if has_environment else [])]
    readings = Collection(settings, stored).read(facts, registry.load().probes)
    target, host, python = (readings[each.key].value for each in facts[:3])
    host = (
        host
        if isinstance(host, Host)
        else Host(machine="aarch64" if "arm" in platform.machine().lower() else "x86_64")
    )
    python = python if isinstance(python, PythonEnvironment) else None
    if not isinstance(target, Target) or not target.archs:
        raise InputError(
            "no GPU is known here; describe the machine with --arch and --driver, or give --from"
        )
    if python and python.problem and has_environment:
        raise InputError(f"{python.executable} {python.problem}; name another with --python")
    machine = Machine(
        archs=target.archs,
        driver_cuda=target.driver_cuda or cuda.cuda_of_driver(target.driver),
        cpu=options.cpu or host.machine,
        python=options.python_version or (python and python.version) or sys.version_info[:3],
        glibc=host.glibc,
        tegra=host.tegra and not settings.arch,
    )
    if not python or not has_environment or python.version[:2] != machine.python[:2]:
        return _Place(machine, target.driver, None, Installed())
    frameworks, packages = (readings[each.key].value for each in facts[3:])
    found = installed.survey(
        python,
        frameworks if isinstance(frameworks, Frameworks) else Frameworks(),
        packages if isinstance(packages, Packages) else Packages(),
        machine,
        is_here=stored is None or settings.python_is_local,
    )
    return _Place(machine, target.driver, python, found)


def _holds(build: builds.Build | None) -> str:
    parts = (
        [f"CUDA {format_version(build.cuda)}" if build.cuda else "", " ".join(build.code)] if build else []
    )
    return "; ".join(filter(None, parts))


def _notes(solution: Solution, steps: Steps) -> Iterator[str]:
    found = solution.found
    yield from (f"this breaks an installed package: {each}" for each in solution.breaks)
    for name in sorted(steps.left_out):
        yield f"{name} is required, and is left out: it would overwrite the build for the GPU"
    for build in found.vital_builds:
        if not steps.is_new(build.name):
            continue
        if build.libraries and not build.links_torch:
            yield (
                f"{build.name} may not look for CUDA's libraries in NVIDIA's wheels; "
                "after the install, `gpudoctor env` prints the LD_LIBRARY_PATH that it needs"
            )
        elif steps.lacking_extras(build.name):
            yield f"{build} has no extra that brings CUDA's libraries: it needs a CUDA {build.cuda[0]} toolkit"
    yield from faults.lesser(found)


def _unverified(solution: Solution, steps: Steps, place: _Place) -> Iterator[str]:
    found = solution.found
    needed = max((each.cuda for each in found.vital_builds), default=())
    if needed and not found.machine.driver_cuda:
        yield f"the driver, which is not known: this needs {cuda.oldest_driver(needed)} or later"
    by_gap: dict[str, list[str]] = {}
    for name, reading in found.readings.items():
        if reading.gap and name in steps.wanted and steps.is_new(name):
            by_gap.setdefault(reading.gap, []).append(str(found.resolved[name]))
    yield from (f"{listed(names)}: {gap}" for gap, names in by_gap.items())
    for name in solution.state.unbuilt:
        yield f"{name}: it has no wheel, and its source does not say what it requires before it is built"
    unpinned = [
        str(each)
        for each in found.vital_builds
        if each.links_torch and not each.requires.get("torch") and steps.is_new(each.name)
    ]
    if unpinned:
        yield f"{listed(unpinned)}: it links torch, and does not say which release it was built for"
    if "torch" in steps.wanted and steps.is_new("torch") and place.installed.version("torch"):
        if built := [name for name in place.installed.built_on_torch if name not in steps.wanted]:
            yield f"{listed(built)}: it was built for the torch that is replaced, and may have to be built again"


def _write(out: Path, steps: Steps, given: Indexes, report: PlanReport) -> None:
    target, options = report.target, steps.indexes(given).options("pip")
    archs = " ".join(f"sm_{sm}" for sm in target.archs)
    lines = [
        f"# By gpudoctor plan, for {archs}, driver {target.driver or 'unknown'}, {target.cpu}, Python {target.python}"
    ]
    lines += [printable(f"# {each.requirement}: {each.reason}") for each in report.constraints]
    lines += (
        "\n".join(map(printable, options)).replace("url\n", "url ").replace("links\n", "links ").splitlines()
    )
    write_whole(out, "".join(f"{line}\n" for line in (*lines, *report.requirements)).encode())


def _report(
    solution: Solution, place: _Place, asked: Asked, options: Options, base: PlanReport
) -> PlanReport:
    steps, found = Steps(solution, place.installed), solution.found
    report = replace(
        base,
        requirements=tuple(steps.pins),
        chosen=tuple(
            Chosen(
                name,
                steps.wanted[name].version,
                place.installed.version(name) or "",
                _holds(found.build(name)),
            )
            for name in steps.named
        ),
        constraints=solution.state.constraints,
        commands=steps.commands(asked.installer, asked.printed_indexes, str(options.out or "")),
        notes=tuple(_notes(solution, steps)),
        unverified=(*_unverified(solution, steps, place), *asked.unread),
        out=str(options.out) if options.out else None,
    )
    if options.out:
        _write(options.out, steps, asked.printed_indexes, report)
    return report


def _refusal(failure: NoSolution, sources: Sources, request: Request, base: PlanReport) -> PlanReport:
    changes: list[Change] = []
    notes = [
        "NVIDIA publishes builds for Jetson on an index of their own, by JetPack release"
    ] * request.machine.tegra
    try:
        changes.extend(least_changes(sources.solve, request, failure))
    except InputError as error:
        notes.append(f"the search for a change that would work stopped early: {error}")
    is_ours = bool(failure.state.constraints) and not str(failure).startswith("The search")
    return replace(
        base,
        exit_code=1,
        constraints=failure.state.constraints,
        problem="No release meets both the requirements and these constraints." if is_ours else str(failure),
        changes=tuple(changes),
        notes=tuple(notes),
    )


def plan(
    settings: Settings, stored: Readings | None, options: Options, progress: Callable[[str], None]
) -> PlanReport:
    """Installs nothing. Raises `InputError` for bad input, and when the network fails."""
    settings = registry.load().completed(settings)
    place = _place(settings, stored, options)
    machine, records = place.machine, package_records.load(settings.records)
    installer = Installer.of(place.python, has_cache=not os.environ.get("UV_NO_CACHE"))
    installer = installer._replace(tool=options.installer or installer.tool)
    configured = indexes.configured(installer.tool, place.python.prefix if place.python else "")
    asked = read_request(
        options.packages, options.files, options.constraint_files, options.indexes, configured, installer
    )
    request = Request(
        machine=machine,
        requirements=asked.requirements,
        constraints=asked.constraints,
        upgrade=options.upgrade,
    )
    versions = map(format_version, (machine.driver_cuda, machine.python[:2], machine.glibc))
    driver_cuda, python, glibc = versions
    target = PlannedFor(machine.archs, format_driver(place.driver), driver_cuda, machine.cpu, python, glibc)
    base = PlanReport(target=target, table_date=builds.date())

    deadline = Deadline.after(options.timeout)
    torch_index = options.torch_index or table("builds")["torch-index"]
    network = Network(deadline, (*asked.indexes.urls, torch_index), configured.environment)
    with tempfile.TemporaryDirectory(prefix="gpudoctor-plan-") as name:
        stand_ins = Path(name, "installed")
        place.installed.write_stand_ins(stand_ins)
        preferred = {} if options.upgrade else place.installed.preferred
        resolver = Resolver(Path(name), asked.indexes, configured.environment, preferred, deadline)
        pages = (stand_ins.as_uri(),) if any(stand_ins.iterdir()) else ()
        search = Search(resolver, Reader(network, records, progress), place.installed, pages, progress)
        sources = Sources(search, records, place.installed, asked.indexes, network, torch_index)
        try:
            solution = sources.solve(request)
        except NoSolution as failure:
            if resolver.unreachable:
                raise next(iter(resolver.unreachable.values())) from None
            report = _refusal(failure, sources, request, base)
        else:
            report = _report(solution, place, asked.without(resolver.unreachable), options, base)
    lost = [
        *resolver.unreachable.items(),
        *([(torch_index, sources.unreachable)] if sources.unreachable else []),
    ]
    said = [
        f"{without_login(url)} cannot be reached, so this is from the other indexes: {error.cause}"
        for url, error in lost
    ]
    return replace(report, notes=(*said, *report.notes))
