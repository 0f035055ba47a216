"""Finds every use in a project of something that is gone, with the edits that port it."""

import re
from collections.abc import Iterator, Sequence
from functools import cached_property

from msgspec.structs import replace

from gpudoctor.data.rewrites import Rewrite
from gpudoctor.facts.guards import GuardContext, Truth
from gpudoctor.facts.ports import Port, Ports
from gpudoctor.facts.project import Skipped
from gpudoctor.project.c_files import CFiles
from gpudoctor.project.guards import blocks_at, guard_at
from gpudoctor.project.ports.installed import Installed
from gpudoctor.project.ports.preamble import Preamble
from gpudoctor.project.ports.reach import Reach
from gpudoctor.project.ports.uses import FileUses, Index, Use
from gpudoctor.project.source import Source, Unparsable

_LUA = re.compile(rb"lua(?:T\.h|_State)")
_PYTORCH = rb"\b(?:ATen|c10|torch)/|\b(?:at|torch)::"
_FORCED = re.compile(rb"""(?:-include|--pre-include)[\s=,"']+[^\s"']*?([\w.+-]+)(?![^\s"')])""")


def _has_own_copy(row: Rewrite, files: CFiles) -> bool:
    return any(files.named(header) for header in row.headers if "/" in header)


class _Shims:
    """The removed names that the project defines itself. Each counts for the files that can see it."""

    def __init__(self, files: CFiles, reach: Reach) -> None:
        self._files, self._reach = files, reach
        self._definers: dict[str, set[str]] = {}
        self._covered: dict[str, set[str] | None] = {}

    def add(self, path: str, names: set[str]) -> None:
        for name in names:
            self._definers.setdefault(name, set()).add(path)

    def _is_everywhere(self, name: str) -> bool:
        """Whether a build file defines it, or forces a header that does on every source."""
        word = re.escape(name.encode())
        flag = re.compile(rb"""%s(?:(?<=-D%s)|(?<=-D %s)|(?<=\(["']%s)["'])[=,]""" % ((word,) * 4))
        headers = {path.rpartition("/")[2].encode(errors="replace") for path in self._definers.get(name, ())}
        return any(
            flag.search(code) or (headers and not headers.isdisjoint(_FORCED.findall(code)))
            for code in self._reach.build_files
        )

    def cover(self, path: str, name: str) -> bool:
        if name not in self._covered:
            definers = self._definers.get(name)
            seen = self._files.compiled_with(definers) if definers else set()
            self._covered[name] = None if self._is_everywhere(name) else seen
        covered = self._covered[name]
        return covered is None or path in covered


class _Survey:
    def __init__(
        self, files: CFiles, rows: Sequence[Rewrite], installed: Installed, now: GuardContext
    ) -> None:
        self.files, self.installed, self.now = files, installed, now
        self.reach = Reach(files)
        self.shims = _Shims(files, self.reach)
        self.gone = {row for row in rows if installed.is_gone(row)}
        live = [row for row in rows if row in self.gone or installed.is_gone_for_gpu(row)]
        self.index = Index([row for row in live if not _has_own_copy(row, files)])

    def _truth(self, source: Source, use: Use) -> Truth:
        """nvcc compiles a file for each GPU, and for the host, where `__CUDA_ARCH__` counts as 0."""
        is_only_for_gpus = use.row.from_sm and not use.defines
        passes = [10 * sm for sm in self.installed.archs] + ([] if is_only_for_gpus else [0])
        guard = guard_at(source, use.name[0])
        truths = (
            replace(self.now, values={**self.now.values, "arch": (each,)}).truth(guard) for each in passes
        )
        return max((each for each in truths if each is not None), default=Truth.NO)

    @cached_property
    def _has_lua(self) -> bool:
        """Lua's Torch still has the TH and THC that PyTorch took from it."""
        return any(_LUA.search(self.files.read(path).content) for path in self.files.paths)

    def uses_in(self, source: Source) -> list[Use]:
        if not self.index.may_match(source.content):
            return []
        found = FileUses(source, self.index, self.files)
        uses = [use for use in found.uses if self._truth(source, use) != Truth.NO]
        if (
            any(use.row.library == "torch" for use in uses)
            and not source.mentions(_PYTORCH)
            and self._has_lua
        ):
            uses = [use for use in uses if use.row.library != "torch"]
        self.shims.add(source.path, found.defined.union(*(use.row.covers for use in uses)))
        return uses

    def _doubt(self, source: Source, use: Use) -> str:
        if use.row not in self.gone:
            return "the build may be for an older architecture"
        if self._truth(source, use) == Truth.OFF:
            return "its build option is off"
        return use.row.doubt or self.reach.doubt(source, use.name[0])

    def _may_harm(self, source: Source, use: Use) -> bool:
        """Whether the use may not be compiled, while the includes and helpers of its port would be."""
        offset = use.name[0]
        if self._truth(source, use) == Truth.OFF:
            return blocks_at(source, Preamble(source, [offset], {}).offset) != blocks_at(source, offset)
        return bool(self.reach.unused_owner(source, offset))

    def ports_in(self, source: Source, found: list[Use]) -> Iterator[Port]:
        def is_shimmed(use: Use) -> bool:
            return self.shims.cover(source.path, source.code[slice(*use.name)].decode())

        uses = [use for use in found if use.defines or use.row.header or not is_shimmed(use)]
        held = [use for use in uses if use.row.needs_preamble and self._may_harm(source, use)]
        needy = [use.name[0] for use in uses if use.row.needs_preamble and use not in held]
        renamed = {use.name[0]: use.row.replace for use in uses if use.row.header and use.row.replace}
        preamble = Preamble(source, needy, renamed) if needy else None
        for use in uses:
            row, edits = use.row, [source.edit(*each) for each in use.changes]
            if row.needs_preamble:
                edits = [*preamble.edits(row), *edits] if preamble and use not in held else []
            is_by_table = row.since and (*self.installed.versions.get(row.library, ()), 0) >= row.version
            yield Port(
                at=source.span(*use.name),
                id=row.id,
                title=row.title,
                library=row.library,
                since=row.since if is_by_table or not self.installed.versions.get(row.library) else "",
                from_sm=row.from_sm if use.defines or row not in self.gone else 0,
                is_clash=use.defines,
                advice=row.advice or f"Use {row.replace}",
                unsafe=row.unsafe,
                edits=tuple(edits),
                has_port=row.replace is not None,
                doubt=self._doubt(source, use),
            )


def survey(files: CFiles, rows: Sequence[Rewrite], installed: Installed, now: GuardContext) -> Ports:
    work = _Survey(files, rows, installed, now)
    found: dict[Source, list[Use]] = {}
    skipped: list[Skipped] = []
    ports: list[Port] = []
    for source in map(files.read, files.paths):
        try:
            if uses := work.uses_in(source):
                found[source] = uses
        except Unparsable as error:
            skipped.append(Skipped(source.path, str(error)))
    for source, uses in found.items():
        ports += work.ports_in(source, uses)
    return Ports(tuple(ports), installed.versions, tuple(skipped))
