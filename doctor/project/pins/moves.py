"""The nearest releases that run together, and the edits that ask for them."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.core.findings import Edit
from gpudoctor.core.specifiers import admits, can_meet, is_open_above, ordered, public, tag_of
from gpudoctor.data import builds
from gpudoctor.data.builds import TORCH_FAMILY, Build
from gpudoctor.facts.declarations import Declared
from gpudoctor.facts.pins import Move
from gpudoctor.project.pins.offers import offer
from gpudoctor.project.pins.verdicts import Judge, agree, offer_for
from gpudoctor.project.pins.wants import Want, family_of

# The table has few of a build's requirements. A cap on one of these packages may clash with the rest.
_TIED_TO = {
    "torch": re.compile(
        r"nvidia-(?!ml-)|cuda-|triton|sympy|typing-extensions|networkx|fastai|autoawq|flash-attn|mmcv"
        r"|torch-?(?:text|data|codec|tensorrt|rec|rl|scatter|sparse|cluster|npu|xla)"
    ),
    "onnxruntime": re.compile("nvidia-(?!ml-)|protobuf"),
    "jax": re.compile("nvidia-(?!ml-)|jax|ml-dtypes|numpy|scipy|flax|optax|chex|orbax"),
    "tensorflow": re.compile(""),
    "vllm": re.compile(""),
}

Choice = list[tuple[Want, Build]]


def _edit(declared: Declared, specifier: str) -> Edit | None:
    at = declared.specifier_at
    if not at or declared.is_locked or at.path.startswith("../"):
        return None
    return at.replaced(specifier.encode(declared.encoding))


class Mover:
    def __init__(self, judge: Judge, want: Want) -> None:
        self.judge, self.want, self.machine = judge, want, judge.machine
        self._candidates: dict[Want, list[Build]] = {}

    def _runs(self, build: Build) -> bool:
        pythons = (replace(self.machine, python=(3, each)) for each in self.want.pythons & {*build.pythons})
        return any(builds.runs(build, each) for each in pythons)

    def _written(self, want: Want, build: Build) -> str:
        return build.version if tag_of(want.version) else public(build.version)

    def _is_taken(self, want: Want, build: Build) -> bool:
        """Whether a pin on its version gets this very build from the file's indexes."""
        known, tagged, doubt = offer(
            want.name, f"=={self._written(want, build)}", want.declared.indexes, build.cpu
        )
        return not doubt and known[-1:] == [build] and all(each.for_gpu for each in tagged)

    def _nearest(self, want: Want, among: list[Build]) -> list[Build]:
        """Those that it already admits come first, the newest first."""
        admitted = offer_for(want, self.machine.cpu).known
        now = ordered(public(want.version or (admitted[-1].version if admitted else "0")))
        releases = sorted(
            {now, *(ordered(public(each.version)) for each in builds.releases(want.name, self.machine.cpu))}
        )
        distance = {each: abs(place - releases.index(now)) for place, each in enumerate(releases)}
        best_first = sorted(among, key=lambda each: builds.preference(each, self.machine), reverse=True)
        return sorted(
            best_first, key=lambda each: (each not in admitted, distance[ordered(public(each.version))])
        )

    def candidates(self, want: Want) -> list[Build]:
        if want not in self._candidates:
            offered = offer(want.name, "", want.declared.indexes, self.machine.cpu).known
            usable = [each for each in offered if self._runs(each) and self._is_taken(want, each)]
            self._candidates[want] = self._nearest(want, usable)
        return self._candidates[want]

    def _needs_torch(self, want: Want) -> bool:
        return any("torch" in each.requires for each in builds.releases(want.name, self.machine.cpu))

    def _together(self) -> list[Want]:
        """torch comes first, as a stand-in without a line if the file does not name it."""
        if self.want.name != "torch" and not self._needs_torch(self.want):
            return [self.want]
        every = sorted((self.want, *self.judge.peers(self.want)), key=lambda each: each.name)
        unnamed = Want("torch", self.want.declared, "", self.want.pythons, ())
        torch = next((each for each in every if each.name == "torch"), unnamed)
        return [torch, *filter(self._needs_torch, every)]

    def _suits_the_rest(self, build: Build) -> bool:
        """Whether the file's other requirements admit what the table says that it needs."""
        needs = {name: each for name, each in build.needs.items() if name not in builds.names()}
        others = ((self.judge.wants.beside(self.want, name), each) for name, each in needs.items())
        return all(can_meet(other.specifier, each) for other, each in others if other)

    def _choices(self, wants: list[Want]) -> Iterator[Choice]:
        """The first of `wants` is tried nearest first, and each other takes the nearest that agrees."""
        for first in self.candidates(wants[0]):
            chosen = [(wants[0], first)]
            for want in wants[1:]:
                fitting = (
                    each
                    for each in self.candidates(want)
                    if all(agree(each, one) for _, one in chosen) and builds.goes_with(each, first)
                )
                if build := next(fitting, None):
                    chosen.append((want, build))
            if len(chosen) == len(wants):
                yield chosen

    def _best(self) -> Choice | None:
        wants = self._together()
        choices = list(self._choices(wants))
        if not wants[0].lines and choices:
            order = self.candidates(self.want)
            choices.sort(key=lambda choice: order.index(dict(choice)[self.want]))
        if self.want.declared.is_locked or any(
            each.startswith("nvidia-cu") for each in self.judge.wants.names
        ):
            return next(iter(choices), None)  # The rest was resolved for the old build, and moves with it.
        suitable = (each for each in choices if all(self._suits_the_rest(build) for _, build in each))
        return next(suitable, choices[0] if choices else None)

    def _specifier(self, want: Want, build: Build, torch: Build | None) -> str:
        """What to write in place of its own; empty if that gets a build that runs beside `torch`."""
        admitted = offer_for(want, self.machine.cpu).known
        beside = [each for each in admitted if not torch or agree(each, torch)]
        will_do = [build] if want.name == "torch" else self.candidates(want)
        if build in admitted and (want.version or beside[-1] in will_do):
            return ""
        later = [each for each in admitted if ordered(public(each.version)) > ordered(public(build.version))]
        if build not in admitted or not later or want.declared.is_bare_word:
            return f"=={self._written(want, build)}"
        floors = [each for each in want.declared.specifier.split(",") if each.startswith((">", "!", "~"))]
        return ",".join((*floors, f"<{public(later[0].version)}"))

    def _may_clash(self, changed: Choice) -> bool:
        moved = {want.name for want in self._together()}
        tied = [pattern for name, pattern in _TIED_TO.items() if any(each.startswith(name) for each in moved)]
        others = (
            each
            for each in self.judge.wants.names
            if each not in moved and any(one.match(each) for one in tied)
        )
        wants = filter(None, (self.judge.wants.beside(self.want, each) for each in others))
        return (
            any(each.declared.url or not is_open_above(each.specifier) for each in wants)
            or not all(self._suits_the_rest(build) for _, build in changed)
            or any(
                not admits(line.specifier, build.version)
                for want, build in changed
                for line in want.lines
                if line.at != want.declared.at
            )
        )

    def on_own_indexes(self) -> Move | None:
        chosen = [(want, build) for want, build in self._best() or () if want.lines]
        torch = next((build for want, build in chosen if want.name == "torch"), None)
        specifiers = {want: self._specifier(want, build, torch) for want, build in chosen}
        changed = [(want, build) for want, build in chosen if specifiers[want]]
        if not changed:
            return None
        edits = [_edit(want.declared, specifiers[want]) for want, _ in changed]
        can_patch = all(edits) and not self._may_clash(changed)
        return Move(
            tuple(want.declared.name + specifiers[want] for want, _ in changed),
            tuple(filter(None, edits)) if can_patch else (),
        )

    def on_another_index(self) -> Move | None:
        own = offer(self.want.name, "", self.want.declared.indexes, self.machine.cpu).known
        every = builds.releases(self.want.name, self.machine.cpu)
        others = [each for each in every if each not in own and self._runs(each)]
        if not others or (others[0].name not in TORCH_FAMILY):
            return None
        best = self._nearest(self.want, others)[0]
        return Move((f"{best.name}=={best.version}",), index=best.index or "PyPI")

    def for_another_cuda(self) -> Move | None:
        """As cupy-cuda12x for cupy-cuda13x, or jax[cuda12] for jax[cuda13]."""
        want, declared = self.want, self.want.declared
        names = sorted(
            (each for each in builds.names() if family_of(each) == family_of(want.name)), reverse=True
        )
        others = (
            Want(each, declared, want.specifier, want.pythons, want.lines)
            for each in names
            if each != want.name
        )
        other = next((each for each in others if self.candidates(each)), None)
        if not other or not want.named_cuda or not other.named_cuda:
            return None
        build = self.candidates(other)[0]
        specifier = self._specifier(other, build, None) or declared.specifier
        extras = f"[{','.join(declared.extras)}]" if declared.extras else ""
        text = (declared.name + extras).replace(
            f"cuda{want.named_cuda[0]}", f"cuda{other.named_cuda[0]}"
        ) + specifier
        is_whole = declared.at != declared.specifier_at and not declared.marker
        can_patch = is_whole and _edit(declared, specifier) and not self._may_clash([(other, build)])
        return Move((text,), (declared.at.replaced(text.encode(declared.encoding)),) if can_patch else ())

    def of_library(self, bound: str) -> Move:
        """A package that pins the library must move instead."""
        peers = (offer_for(each, self.machine.cpu).known[-1:] for each in self.judge.peers(self.want))
        is_free = all(
            can_meet(each.requires.get(self.want.name, ""), bound) for known in peers for each in known
        )
        floor = self.want.specifier if not self.want.version and can_meet(self.want.specifier, bound) else ""
        specifier = ",".join(filter(None, (floor, bound)))
        edit = (
            _edit(self.want.declared, specifier) if is_free and not self.want.declared.is_bare_word else None
        )
        return Move((self.want.name + specifier,), (edit,) if edit else ())


def moves(judge: Judge, want: Want) -> tuple[Move, ...]:
    """The best first."""
    mover = Mover(judge, want)
    if bound := builds.library_bounds(judge.machine.archs).get(want.name):
        return (mover.of_library(bound[0]),)
    return tuple(filter(None, (mover.on_own_indexes() or mover.for_another_cuda(), mover.on_another_index())))
