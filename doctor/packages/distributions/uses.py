"""Which frameworks, compilers and other GPU packages a package uses."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cached_property

from gpudoctor.core.settings import FRAMEWORKS
from gpudoctor.core.specifiers import canonical
from gpudoctor.facts.packages import Problem
from gpudoctor.packages.distributions import back_ends, unbuilt
from gpudoctor.packages.distributions.candidate import Candidate
from gpudoctor.packages.distributions.selection import Selection
from gpudoctor.packages.distributions.site import Site


class Uses:
    def __init__(self, site: Site, selection: Selection) -> None:
        self._site, self._selection = site, selection

    def compilers(self, candidate: Candidate) -> Iterator[Candidate]:
        """The compilers, such as Triton, that it imports and that its record does not already name."""
        declared = self._selection.compiles_with(candidate)
        for each in self._selection.compilers.values() if candidate.is_required else declared:
            if each is candidate or each.record.name in candidate.record.needs:
                continue
            may_be_under_if = each in declared and not (
                candidate.has_record or candidate.is_only_a_dependency
            )
            if (
                candidate.imports.needs(each.modules)
                or (may_be_under_if and candidate.conditional_imports.modules.keys() & each.modules)
                or (candidate.is_required and any(map(candidate.listing.is_written_in, each.modules)))
            ):
                yield each

    def features(self, candidate: Candidate) -> Iterator[Candidate]:
        """The other optional packages, such as torchcodec, that it imports, or declares and is required with.

        An engine declares them for a few of its models, and its record says which it needs.
        """
        is_its_job = candidate.is_required and not candidate.has_record
        declared = self._site.required_by(candidate.listing.name) if is_its_job else ()
        for name, each in self._selection.found.items():
            is_feature = each.record.optional and not (each.record.jit or each.record.inside)
            if (
                is_feature
                and each is not candidate
                and (name in declared or candidate.imports.needs(each.modules))
            ):
                yield each

    def numpy_users(self, candidate: Candidate) -> Iterator[Candidate]:
        """The compiled distributions that use numpy, and that are not judged themselves.

        It imports them, or else it is asked for and requires them.
        """
        for name in sorted(self._site.required_by(candidate.listing.name) - self._selection.judged.keys()):
            other = self._selection.every[name]
            uses_numpy = other.listing.libraries and "numpy" in self._site.required_by(name)
            if uses_numpy and (
                candidate.is_asked_for or any(map(candidate.imports.is_certain, other.modules))
            ):
                yield other

    def _undeclared(self, candidate: Candidate) -> set[str]:
        """Many leave torch to the user, who must pick its build, or put their GPU part in an extra."""
        uses_torch = "import torch" in candidate.record.trial or any(
            each.needs_torch for each in candidate.binaries
        )
        names = {"torch"} if uses_torch else set()
        if candidate.is_asked_for:
            names |= candidate.always_imported
            names |= {
                name for name, own in self._selection.frameworks.items() if candidate.imports.needs([own])
            }
        own, back_end = candidate.listing.name, back_ends.chosen(candidate)
        names |= {name for name, each in self._selection.frameworks.items() if each == back_end}
        extras = self._site.gpu_extras(own) if candidate.is_required else []
        return names.union(*(self._site.required_by(own, extra) for extra in extras))

    def lacking_back_end(self, candidate: Candidate) -> Iterator[Problem]:
        """Why a package cannot reach the GPU."""
        choice, framework = candidate.record.back_end, back_ends.chosen(candidate)
        if choice and framework in FRAMEWORKS and not self._site.finder.find(framework):
            others = " ".join(self._site.frameworks)
            yield Problem(kind="no-chosen-back-end", subject=framework, wanted=choice.variable, found=others)
        if candidate.is_required and not (candidate.has_record or candidate.gpu_groups):
            yield from unbuilt.problems(candidate, has_other_way=bool(self.brings(candidate.listing.name)))
        yield from self._lacking_extra(candidate)

    def _lacking_extra(self, candidate: Candidate) -> Iterator[Problem]:
        """It has no extra for the GPU installed, nor a back end that it does not declare."""
        if not (extras := self._lacking_extras(candidate)):
            return
        # Many import a framework or a compiler only to accept its arrays and functions.
        owners = {
            module.partition(".")[0]: each.listing
            for each in self._selection.found.values()
            for module in each.modules
            if not (
                each is candidate or each.record.framework or each.record.optional or each.record.on_request
            )
        }
        has_bindings = self._site.bindings(candidate.listing.name)
        tried = [] if has_bindings else list(back_ends.tried(candidate, owners))
        if not tried:
            yield Problem(kind="no-extra", subject=" ".join(extras))
        elif all(each.lacking for each in tried):
            owner, name = tried[0]
            yield Problem(
                kind="no-back-end", subject=owner.name, wanted=name, found=owner.distribution.version
            )

    def _lacking_extras(self, candidate: Candidate) -> list[str]:
        """The extras for the GPU of a required package that has no way to the GPU without one."""
        name, selection = candidate.listing.name, self._selection
        bindings = self._site.bindings(name) if candidate.is_required else {}
        # One binding may be an option. With a choice of them, the package is of no use without.
        if len(set(bindings.values())) > 1 and self._site.listings.keys().isdisjoint(bindings.values()):
            return list(bindings)
        extras = self._site.gpu_extras(name) if candidate.is_required else []
        is_for_cpu = candidate.record.on_request and not candidate.gpu_groups
        if not extras or (name in selection.found and not is_for_cpu):
            return []
        if candidate.has_record and candidate.listing.distribution.installer == "conda":
            return []
        has_way = not {*selection.found, *self._site.frameworks}.isdisjoint(self.brings(name))
        return [] if has_way or any(self._site.required_by(name, each) for each in extras) else extras

    def _only_way(self, name: str, required: set[str]) -> set[str]:
        """The frameworks that a package without other GPU needs can use; those for CUDA, if there are any.

        They may be in an extra, as for transformers, or have the name of a build for the CPU.
        """
        named = required | {canonical(each) for _, each, _ in self._site.listings[name].requirements}
        records = ((each, self._selection.record_of(each)) for each in named)
        usable = {record.name if record else each for each, record in records} & self._site.frameworks.keys()
        usable = usable or {*self._in_source(self._selection.every[name])}
        return set(filter(self._selection.has_cuda, usable)) or usable

    def _in_source(self, candidate: Candidate) -> Counter[str]:
        """The installed frameworks, by how many of its files import them."""
        imports = re.compile(rf"\n(?:import|from) ({'|'.join(self._site.frameworks)})\b")
        sources = candidate.sources() if self._site.frameworks else ()
        return Counter(name for each in sources for name in {*imports.findall(f"\n{each}")})

    @cached_property
    def bystanders(self) -> dict[str, str]:
        """By distribution, the frameworks that nothing is seen to use, beside one that is.

        vLLM asks for `ray[cgraph]`, and so gets a CuPy that its import does not need.
        """
        site, selection = self._site, self._selection
        found = {name: own for name, own in selection.frameworks.items() if site.is_only_for_an_extra(name)}
        used = (own for name, own in selection.frameworks.items() if name in site.dependencies)
        if not found or not any(map(selection.has_cuda, used)):
            return {}
        users = [each for each in selection.judged.values() if not each.record.framework]
        return {
            name: own for name, own in found.items() if not any(each.imports.needs([own]) for each in users)
        }

    def _secondary_cpu_builds(self, name: str, frameworks: set[str]) -> set[str]:
        """Those built for the CPU that fewer of its files import than one for CUDA, as scvi-tools' JAX.

        One that also has a wheel for the GPU installed was meant to use that.
        """
        builds = {
            each: self._site.frameworks[each].build for each in frameworks & self._site.frameworks.keys()
        }
        if name not in self._site.required or not {"cpu", "cuda"} <= {*builds.values()}:
            return set()
        uses = self._in_source(self._selection.every[name])
        most = max(uses[each] for each, build in builds.items() if build == "cuda")
        meant = {own for each, own in self._selection.frameworks.items() if re.search("gpu|cuda", each)}
        return {each for each, build in builds.items() if build == "cpu" and uses[each] < most} - meant

    def stopped_by(self, name: str, unimportable: set[str]) -> set[str]:
        """The `unimportable` packages that it imports, if only because they are installed."""
        if not unimportable:
            return set()
        reached = [name]
        for each in reached:
            own = self._selection.judged.get(each)
            if own and own.is_asked_for and not own.record.framework:
                imported = own.imported_from.items()
                vital = {other for other, modules in imported if not own.imports.forgives(modules)}
                later = own.imports.used_if_installed() if own.is_required else set()
                vital |= {other for other in unimportable if later & {*self._selection.judged[other].modules}}
                reached += vital.difference(reached)
        return unimportable.intersection(reached) - {name}

    def brings(self, name: str) -> tuple[str, ...]:
        """The frameworks and judged packages that it needs, at any depth."""
        selection, used = self._selection, [name]
        for each in used:
            own = selection.judged.get(each)
            if own and not own.record.framework and (each == name or own.is_followed):
                used += self._undeclared(own).difference(used)
        required = set(used).union(*map(self._site.brings, self._site.listings.keys() & used))
        required -= self.bystanders.keys() - {name}
        frameworks = {selection.frameworks[each] for each in required if each in selection.frameworks}
        if name in self._site.required and not frameworks and required.isdisjoint(selection.found):
            frameworks = self._only_way(name, required)
        frameworks -= self._secondary_cpu_builds(name, frameworks)
        return tuple(sorted((required & selection.judged.keys() | frameworks) - {name}))

    def is_brought(self, candidate: Candidate) -> bool:
        """Engines require kernels for many GPUs, and use those that suit the one that they find."""
        name, found = candidate.listing.name, self._selection.found
        return not candidate.has_record and any(
            name in self._site.required_by(each) for each in found if found[each].has_record
        )
