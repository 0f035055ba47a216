"""Whether what an installer would take for one requirement runs on the target."""

import re
from typing import NamedTuple

from msgspec.structs import replace

from gpudoctor.core.specifiers import LATER_THAN_ANY, admits, is_open_above, lowest, public, tag_of
from gpudoctor.core.units import format_version
from gpudoctor.data import builds, package_records
from gpudoctor.data.builds import Build, Fault, Machine
from gpudoctor.facts.pins import Unfit
from gpudoctor.project.pins.offers import NOT_IN_TABLE, Offer, offer
from gpudoctor.project.pins.wants import Want, Wants, exact_version


class Verdict(NamedTuple):
    unfit: Unfit | None = None
    doubt: str = ""
    build: Build | None = None


def fault_of(build: Build, machine: Machine) -> Fault | None:
    """What glibc refuses depends on where the file is installed, which may be an image."""
    return builds.fault(build, replace(machine, glibc=()))


def accepts(build: Build, other: Build) -> bool:
    return other.name not in build.requires or admits(build.requires[other.name], other.version)


def agree(one: Build, other: Build) -> bool:
    return accepts(one, other) and accepts(other, one)


def offer_for(want: Want, cpu: str) -> Offer:
    return offer(want.name, want.specifier, want.declared.indexes, cpu)


def _unfit(build: Build, fault: Fault, want: Want, *, is_certain: bool) -> Unfit:
    is_row = bool(build.pythons)
    return Unfit(
        id=fault.id,
        build=str(build) if is_row or want.version else f"{want.name} {tag_of(build.version)}".strip(),
        reason="is built for another maker's GPUs"
        if re.search(r"\+(?:rocm|xpu)", build.version)
        else fault.reason,
        is_certain=is_certain,
        is_range=not want.version,
        cuda=build.cuda,
        code=build.code,
        source=build.source if is_row else "name",
    )


class Judge:
    def __init__(self, wants: Wants, machine: Machine, records: tuple[package_records.Entry, ...]) -> None:
        self.wants, self.machine, self.records = wants, machine, records
        self.in_table = [each for each in wants.names if each in builds.names()]

    def peers(self, want: Want) -> list[Want]:
        """The other packages of the table that are installed with it."""
        return list(
            filter(None, (self.wants.beside(want, each) for each in self.in_table if each != want.name))
        )

    def _narrowed(self, want: Want, known: list[Build]) -> list[Build]:
        """A pinned torchvision decides torch, and the reverse."""
        for peer in () if want.version else self.peers(want):
            theirs = offer_for(peer, self.machine.cpu).known if not is_open_above(peer.specifier) else []
            known = [each for each in known if any(agree(each, other) for other in theirs)] or known
        return known

    def _admits_unknown(self, want: Want, known: list[Build], fault: Fault) -> bool:
        """Whether the range reaches past the table, on a side where a release may run."""
        fixed_cuda = known[-1].cuda if all(each.index for each in known) else want.named_cuda
        if want.version or fault_of(Build(name=want.name, version="0", cuda=fixed_cuda), self.machine):
            return False
        every = builds.releases(want.name, self.machine.cpu)
        admitted = offer_for(want, self.machine.cpu).known
        newer = known[-1] is admitted[-1] and (
            is_open_above(want.specifier) or admits(want.specifier, f"{public(every[-1].version)}.1")
        )
        older = known[0] is admitted[0] and lowest(want.specifier) < lowest(f"=={every[0].version}")
        return newer or (older and not fault.may_pass_later)

    def _by_name(self, want: Want, version: str) -> Build:
        record = package_records.find(self.records, want.name, version)
        least_sm = record.least_sm if record and want.name not in builds.names() else 0
        return Build(name=want.name, version=version, cuda=want.named_cuda, least_sm=least_sm)

    def _without_rows(self, want: Want) -> Verdict:
        """A later release never takes an older GPU or driver back, so the range's floor decides."""
        floor = self._by_name(want, want.version or format_version(lowest(want.specifier)) or "0")
        if fault := fault_of(floor, self.machine):
            return Verdict(_unfit(floor, fault, want, is_certain=bool(want.version or floor.cuda)))
        newest = self._by_name(want, LATER_THAN_ANY)
        if is_open_above(want.specifier) and (fault := fault_of(newest, self.machine)):
            return Verdict(_unfit(newest, fault, want, is_certain=False))
        return Verdict()

    def _brought_torch(self, want: Want, build: Build) -> Verdict:
        """For a package that pins torch, in a file that does not name it."""
        needed = build.requires.get("torch", "")
        if "torch" in self.wants.names or not exact_version(needed) or build.index:
            return Verdict(build=build)
        unfit = self.verdict(Want("torch", want.declared, needed, want.pythons, want.lines)).unfit
        if not unfit:
            return Verdict(build=build)
        is_certain = unfit.is_certain and bool(want.version)
        return Verdict(replace(unfit, brought_by=str(build), is_certain=is_certain), build=build)

    def _of_tags(self, want: Want, tagged: list[Build], doubt: str) -> Verdict:
        faults = [fault_of(each, self.machine) for each in tagged]
        if tagged and faults[-1] and all(faults) and not doubt:
            return Verdict(_unfit(tagged[-1], faults[-1], want, is_certain=True))
        by_name = self._without_rows(want)
        if by_name.unfit and (want.named_cuda or want.name not in builds.names()):
            return by_name
        return Verdict(doubt=doubt or NOT_IN_TABLE)

    def verdict(self, want: Want) -> Verdict:
        if want.declared.url:
            return Verdict(doubt="installed from a URL")
        if want.name.startswith("nvidia-"):
            return self._without_rows(want)
        known, tagged, doubt = offer_for(want, self.machine.cpu)
        if not known or doubt:
            return self._of_tags(want, tagged, doubt)
        known = self._narrowed(want, known)
        taken = ([each for each in known if want.pythons & {*each.pythons}] or known)[-1]
        if tagged and (want.version or not tagged[-1].for_gpu) and not taken.index:
            # A local tag sorts after PyPI's build of the same release.
            found = self._of_tags(want, tagged, "")
            is_certain = fault_of(taken, self.machine) is not None or not tagged[-1].for_gpu
            return found._replace(unfit=found.unfit and replace(found.unfit, is_certain=is_certain))
        fault = fault_of(taken, self.machine)
        if not fault:
            return self._brought_torch(want, taken)
        all_fail = all(fault_of(each, self.machine) for each in (*known, *tagged))
        is_certain = all_fail and not self._admits_unknown(want, known, fault)
        return Verdict(_unfit(taken, fault, want, is_certain=is_certain), build=taken)
