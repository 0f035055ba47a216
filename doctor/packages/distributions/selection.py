"""Which of an environment's distributions are GPU packages, and which others are judged with them."""

import re
from collections.abc import Iterator, Sequence

from gpudoctor.core.specifiers import canonical
from gpudoctor.data import package_records
from gpudoctor.data.package_records import Entry, Record
from gpudoctor.packages.distributions import requirements
from gpudoctor.packages.distributions.candidate import Candidate
from gpudoctor.packages.distributions.site import Site

_MOST_FOLLOWED = 12
_CUDA_IN_NAME = re.compile(r"-cu(?:da)?(1\d)x?(?=-|$)")


class Selection:
    """`found` has the GPU packages by name, and `frameworks` the framework of each distribution of one.

    `judged` adds the other distributions that the user requires, and what those import for a framework.
    """

    def __init__(self, site: Site, records: Sequence[Entry]) -> None:
        self._site, self._records = site, records
        every = [
            Candidate(each, self.record_of(name, each.distribution.version), site)
            for name, each in site.listings.items()
        ]
        self.every = {each.listing.name: each for each in every}
        self.compilers = {
            each.listing.name: each for each in every if each.record.jit and each.record.optional
        }
        self.frameworks = {each.listing.name: each.record.name for each in every if each.record.framework}
        others = {*self._for_other_cuda(every)}
        self.found = {
            each.listing.name: each
            for each in every
            if each.listing.name not in others and self._is_gpu_package(each)
        }
        asked = (each for each in every if each.is_required and each.listing.name not in site.frameworks)
        asked = (each for each in asked if not (each.has_record or each.is_cuda_runtime))
        self.judged = self.found | {each.listing.name: each for each in asked}
        self._follow_required()

    def _follow_required(self) -> None:
        """A fault in a dependency's import stops its user too. Those that use no framework are left out."""
        users = [each for each in self.judged.values() if each.is_required and not each.record.framework]
        seen = {each.listing.name for each in users}
        for user in users:
            for name, modules in user.imported_from.items():
                other = self.every[name]
                if name not in seen and len(seen) < _MOST_FOLLOWED and self._uses_framework(other):
                    seen.add(name)
                    in_parts = (
                        user.imported_by_parts(other) if user.is_required and other.unbuilt_module else []
                    )
                    users.append(other.imported_as([*modules, *in_parts]))
                    self.judged[name] = users[-1]

    def _uses_framework(self, candidate: Candidate) -> bool:
        if candidate.record.framework or candidate.record.optional or candidate.is_cuda_runtime:
            return False
        listing = candidate.listing
        names = (canonical(name) for _, name, _ in listing.requirements)
        # With binaries and a back end for the GPU, it is a framework itself, as MLX is.
        return (
            listing.name in self.found
            or any(name in self.frameworks for name in names)
            or bool(listing.libraries and self._site.gpu_extras(listing.name))
        )

    def record_of(self, name: str, version: str = "") -> Record | None:
        return package_records.find(self._records, name, version)

    def has_cuda(self, framework: str) -> bool:
        found = self._site.frameworks.get(framework)
        return found is not None and found.build == "cuda"

    def _is_gpu_package(self, candidate: Candidate) -> bool:
        record = candidate.record
        if record.framework or record.inside:
            return self.has_cuda(record.inside or record.name)
        if candidate.has_record:
            return "*" not in record.unused
        if candidate.is_cuda_runtime:
            return False
        return (
            bool(candidate.gpu_groups or self.compiles_with(candidate))
            or self.builds_extensions(candidate)
            or candidate.is_unreadable
            or self._was_overwritten(candidate)
            or self._seems_unbuilt(candidate)
        )

    def compiles_with(self, candidate: Candidate) -> list[Candidate]:
        """The compilers, such as Triton, that it requires."""
        return [
            self.compilers[name]
            for name in self._site.required_by(candidate.listing.name) & self.compilers.keys()
        ]

    def builds_extensions(self, candidate: Candidate) -> bool:
        listing = candidate.listing
        if self._site.torch is None or not listing.has_cuda_source or candidate.gpu_groups:
            return False
        declares = {"torch", "ninja"} <= self._site.required_by(listing.name)
        return declares or (listing.is_mostly_kernels and bool(candidate.builder_source))

    def _was_overwritten(self, candidate: Candidate) -> bool:
        """Then its name is all that is left to show what it was."""
        return bool(re.search(r"-(cu|cuda|gpu)", candidate.listing.name)) and any(
            requirements.overwritten(candidate, set())
        )

    def _seems_unbuilt(self, candidate: Candidate) -> bool:
        """Whether it was installed from source for torch, and lacks the extension that it should have."""
        listing = candidate.listing
        if self._site.torch is not None and candidate.unbuilt_module:
            return True
        if listing.libraries or not (
            listing.is_from_source or "ninja" in self._site.required_by(listing.name)
        ):
            return False
        return self._site.torch is not None and (
            listing.has_cuda_setup
            or any(each.kind == "not-built" for each in requirements.unimportable(candidate))
        )

    def may_be_for_cpu(self, candidate: Candidate) -> bool:
        """Whether it is listed only because its files cannot be asked, and nothing else speaks of a GPU."""
        if (
            candidate.has_record
            or candidate.gpu_groups
            or not any(each.problem for each in candidate.binaries)
        ):
            return False
        return not (
            candidate.speaks_of_gpu
            or "torch" in self._site.required_by(candidate.listing.name)
            or any(each.remains_name_gpu for each in candidate.binaries)
        )

    def _for_other_cuda(self, every: list[Candidate]) -> Iterator[str]:
        """Of distributions that differ only in their CUDA, all but torch's, or else the newest."""
        families: dict[str, dict[int, str]] = {}
        for each in every:
            name = each.listing.name
            if (match := _CUDA_IN_NAME.search(name)) and not each.record.framework:
                families.setdefault(_CUDA_IN_NAME.sub("", name), {})[int(match[1])] = name
        torch = self._site.torch
        for family in families.values():
            kept = torch.cuda[0] if torch and torch.cuda and torch.cuda[0] in family else max(family)
            yield from (name for major, name in family.items() if major != kept)
