"""Checks a project's architecture lists against the toolkit and the GPU, and builds the fixes."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import chain, groupby
from typing import NamedTuple

from msgspec.structs import replace

from gpudoctor.checks.project.sites import builds_outside_containers, option_defaults, severity
from gpudoctor.checks.remedies import arch_edits as edits
from gpudoctor.checks.remedies.arch_edits import Wanted
from gpudoctor.checks.toolchain.machine_findings import is_dropped, supported_archs
from gpudoctor.core.archs import Code, serves
from gpudoctor.core.findings import Finding, Fix, Status, finding
from gpudoctor.core.wording import listed
from gpudoctor.data import toolkits
from gpudoctor.data.build_plan import release
from gpudoctor.facts.guards import Guard, GuardContext, Truth
from gpudoctor.facts.project import Project
from gpudoctor.facts.project_build import ProjectBuild
from gpudoctor.facts.sites import ArchEntry, ArchList, ComputedArchs
from gpudoctor.facts.target import Target
from gpudoctor.facts.toolchain import Toolkit

TOO_OLD, TOO_NEW = "arch-too-old-for-toolkit", "arch-too-new-for-toolkit"
# A fix with more edits than this is not repeated in the finding for each line of its list.
_MOST_REPEATED_EDITS = 32
_JETSON = {32, 53, 62, 72, 87, 101, 110}


class _CheckedList(NamedTuple):
    archs: ArchList
    toolkit: Toolkit | None
    truth: Truth | None
    refused: dict[int, str]
    """Maps the index of each entry that the toolkit rejects to the finding's id."""
    is_optional: bool
    """True if the list depends on a build option that is off by default."""
    status: Status
    """Of a fault in it."""

    @property
    def is_reachable(self) -> bool:
        return self.truth not in (None, Truth.NO)

    @property
    def kept(self) -> list[Code]:
        entries = enumerate(self.archs.entries)
        return [code for index, entry in entries if index not in self.refused for code in entry.codes]


def _refusal(toolkit: Toolkit, code: Code) -> str | None:
    if toolkit.accepts(code) or not toolkit.sms:
        return None
    if is_dropped(toolkit, code):
        return TOO_OLD
    return TOO_NEW if toolkit.nvcc or toolkits.is_in_table(toolkit.version) else None


def _check_list(
    archs: ArchList, project: Project, build: ProjectBuild, defaults: GuardContext, has_own_build: bool
) -> _CheckedList:
    toolkit = build.toolkit if archs.cuda is None else toolkits.described(archs.cuda) if archs.cuda else None
    refused = {}
    for index, entry in enumerate(archs.entries):
        id = next(filter(None, (_refusal(toolkit, code) for code in entry.codes)), None) if toolkit else None
        if id and not project.ignores(id, entry.at.location):
            refused[index] = id
    now = build.guard_context(cuda=archs.cuda)
    is_optional = replace(defaults, values=now.values).truth(archs.guard) == Truth.OFF
    is_overridden = archs.yields_to_cudaarchs and build.has_cudaarchs
    is_aside = is_optional or is_overridden or (archs.cuda is not None and has_own_build)
    status = "warn" if is_aside else severity(project, archs.at.path)
    return _CheckedList(archs, toolkit, now.truth(archs.guard), refused, is_optional, status)


def _files(project: Project, build: ProjectBuild) -> Iterator[list[_CheckedList]]:
    options, has_own_build = option_defaults(project), builds_outside_containers(project)
    defaults = GuardContext("version", {}, frozenset(filter(options.get, options)), frozenset(options))
    for _, lists in groupby(project.all(ArchList), lambda each: each.at.path):
        yield [_check_list(each, project, build, defaults, has_own_build) for each in lists]


class _Companions:
    """Goes through a file's lists in order, and knows the code that every build with one of them also gets.

    Two lists go together if they are in one variable, the later is appended, and the other is
    unconditional or under the same condition.
    """

    def __init__(self, lists: list[_CheckedList]) -> None:
        self._earlier: dict[tuple[str, Guard], set[Code]] = defaultdict(set)
        self._appended_later: dict[tuple[str, Guard], Counter[Code]] = defaultdict(Counter)
        for each in lists:
            if each.archs.appends:
                self._appended_later[self._key(each)].update(each.kept)

    @staticmethod
    def _key(checked: _CheckedList) -> tuple[str, Guard]:
        return checked.archs.variable, Truth.YES if checked.truth == Truth.YES else checked.archs.guard

    def enter(self, checked: _CheckedList) -> list[Code]:
        if checked.archs.appends:
            self._appended_later[self._key(checked)].subtract(checked.kept)
        codes: list[Code] = []
        for key in (self._key(checked), (checked.archs.variable, Truth.YES)):
            codes += +self._appended_later[key]
            codes += self._earlier[key] if checked.archs.appends else ()
        return codes if checked.archs.variable else []

    def leave(self, checked: _CheckedList, added: list[Code]) -> None:
        self._earlier[self._key(checked)].update(checked.kept, added)


def _for_gpus(sms: Sequence[int], toolkit: Toolkit | None, ptx: bool) -> list[Wanted]:
    codes = [toolkit.code_for(sm) if toolkit and toolkit.sms else Code("cubin", sm) for sm in sms]
    return list(dict.fromkeys(Wanted(code.sm, ptx or code.kind == "ptx") for code in codes if code))


def _nearest(entry: ArchEntry, toolkit: Toolkit, ptx: bool) -> Wanted:
    """The toolkit's closest architecture to the entry. Used when no GPU is known."""
    sms = [sm for sm in toolkit.sms if sm not in _JETSON] or toolkit.sms
    return Wanted(max((sm for sm in sms if sm <= entry.codes[0].sm), default=sms[0]), ptx)


def _repair(checked: _CheckedList, others: list[Code], target: Target) -> tuple[Fix, list[Code]]:
    """Returns the fix for one list and the code that it adds. `others` is code built with this list."""
    entries, toolkit = checked.archs.entries, checked.toolkit
    assert toolkit
    refused = [entries[index] for index in checked.refused]
    left = [*checked.kept, *others]
    if any(not toolkit.code_for(sm) for sm in target.archs):
        return Fix(f"Build with an older toolkit: {release(toolkit)} makes nothing that this GPU runs"), []
    if not left and any(code.variant for entry in refused for code in entry.codes):
        return Fix("Build with a newer toolkit: the code may use instructions of this architecture alone"), []
    had_ptx = any(code.kind == "ptx" for entry in refused for code in entry.codes)
    wanted = _for_gpus([sm for sm in target.archs if not serves(left, sm)], toolkit, had_ptx)
    if not wanted and not checked.kept and not (others and checked.archs.may_be_empty):
        wanted = _for_gpus(target.archs, toolkit, had_ptx) or [_nearest(refused[0], toolkit, ptx=True)]

    if len(entries) == 1 and entries[0].spelling == "number" and entries[0].at.raw.startswith(b"compute_"):
        wanted = [_nearest(entries[0], toolkit, ptx=False)]  # Other variables may make machine code from it.

    changes, to_remove = [], set()
    added: list[Wanted] = []
    for index, entry in zip(checked.refused, refused, strict=True):
        if wanted or not entry.joiner:
            new = edits.entries_that_fit(entry, wanted) or [_nearest(entry, toolkit, ptx=False)]
            changes.append(edits.rewritten(entry, new))
            added, wanted = [*added, *new], []
        else:
            to_remove.add(index)
    summary = f"Drop {_names(refused)}"
    summary += f", and build for {listed(dict.fromkeys(f'sm_{each.sm}' for each in added))}" if added else ""
    changes += edits.removed(entries, to_remove)
    fix = Fix(summary, "safe", edits=tuple(sorted(changes, key=lambda edit: edit.start)))
    return fix, [code for each in added for code in each.codes]


def _names(entries: Sequence[ArchEntry]) -> str:
    return listed(dict.fromkeys(f"sm_{code.sm}{code.variant}" for entry in entries for code in entry.codes))


def _refusals(checked: _CheckedList, id: str, fix: Fix) -> Iterator[Finding]:
    toolkit = checked.toolkit
    assert toolkit
    entries = [checked.archs.entries[index] for index, each in checked.refused.items() if each == id]
    name = release(toolkit) if checked.archs.cuda is None else f"The base image's {release(toolkit)}"
    for _, group in groupby(entries, lambda entry: entry.at.line):
        line = list(group)
        evidence = [("asks for", " ".join(entry.at.text for entry in line)), supported_archs(toolkit)]
        if checked.is_optional:
            evidence.append(("only with", "a build option that is off by default"))
        yield finding(
            checked.status,
            f"{name} {'no longer builds for' if id == TOO_OLD else 'does not know'} {_names(line)}",
            evidence=evidence,
            fixes=[fix],
            location=line[0].at.location,
        )
        if len(fix.edits) > _MOST_REPEATED_EDITS:
            fix = Fix("The fix for this list's first finding repairs this line too")


def refused_findings(id: str, project: Project, build: ProjectBuild, target: Target) -> Iterator[Finding]:
    """Yields the findings for `id` (TOO_OLD or TOO_NEW). Each one's fix repairs its whole list."""
    for lists in _files(project, build):
        companions = _Companions(lists)
        for checked in lists:
            others = companions.enter(checked)
            added: list[Code] = []
            if checked.refused and checked.is_reachable:
                fix, added = _repair(checked, others, target)
                if checked.is_optional and fix.edits:  # The option may be there for those very GPUs.
                    fix = Fix(fix.summary, "unsafe", edits=fix.edits)
                yield from _refusals(checked, id, fix)
            companions.leave(checked, added)


def _add_archs_fix(checked: _CheckedList, missed: list[int], built: list[Code], target: Target) -> Fix:
    entry, wanted = checked.archs.entries[-1], _for_gpus(missed, checked.toolkit, ptx=False)
    if not wanted:
        return Fix("Build with an older toolkit, and add the GPU's architecture to the list")
    if any(code.variant and code.sm > min(missed) for code in built):
        return Fix("Add the GPU's architecture if the code allows: it may need the newer GPU's instructions")
    is_single = len(checked.archs.entries) == 1 and entry.spelling != "gencode"
    if entry.joiner:
        change = edits.extended(entry, wanted)
    elif is_single and (len(target.archs) == 1 or entry.spelling != "number"):
        wanted = edits.entries_that_fit(entry, _for_gpus(target.archs, checked.toolkit, ptx=False))
        change = edits.rewritten(entry, wanted)
    else:
        return Fix(f"Add {listed(f'sm_{each.sm}' for each in wanted)} to the list")
    return Fix(f"Build for {listed(f'sm_{each.sm}' for each in wanted)}", "safe", edits=(change,))


def missing_code_findings(
    project: Project | None, build: ProjectBuild | None, target: Target
) -> Iterator[Finding]:
    """`gpu-arch-not-in-build`, for each file whose lists build nothing that the target GPU runs."""
    if not (project and build and target.archs):
        return
    computed = {site.at.path for site in project.all(ComputedArchs)}
    files = list(_files(project, build))
    # A list under an option that is off may be meant for this GPU, unless the toolkit rejects it.
    files = [[each for each in lists if not (each.is_optional and each.refused)] for lists in files]
    begun: dict[str, dict[Code, None]] = defaultdict(dict)
    for each in chain.from_iterable(files):
        if each.archs.variable and each.is_reachable and not each.archs.appends:
            begun[each.archs.variable] |= dict.fromkeys(each.kept)
    for lists in files:
        reachable = [each for each in lists if each.is_reachable]
        if not reachable or reachable[0].archs.at.path in computed:
            continue
        if any(each.truth is None or (each.refused and each.is_reachable) for each in lists):
            continue  # The file picks architectures itself, or another fix adds the GPU.
        built = [code for each in reachable for code in each.kept]
        appended = dict.fromkeys(each.archs.variable for each in reachable if each.archs.appends)
        # What is appended here may be added to a list that an including file began.
        built += [code for variable in appended for code in begun[variable]]
        missed = [sm for sm in target.archs if not serves(built, sm)]
        if missed and not all(code.sm in _JETSON for code in built):
            main = max(
                reachable, key=lambda each: (each.truth or 0, not each.archs.appends, each.archs.at.start)
            )
            yield finding(
                "fail" if any(each.status == "fail" for each in reachable) else "warn",
                f"The build makes no code for the GPU, which is {listed(f'sm_{sm}' for sm in missed)}",
                evidence=[
                    ("builds", " ".join(map(str, dict.fromkeys(built)))),
                    ("result", "the first kernel fails with `no kernel image is available`"),
                ],
                fixes=[_add_archs_fix(main, missed, built, target)],
                location=main.archs.at.location,
            )
