"""Whether what a package requires and imports is installed, at versions that it accepts."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpudoctor.core.specifiers import admits, canonical, lowest, release_of
from gpudoctor.core.units import format_version
from gpudoctor.data import cuda, table
from gpudoctor.data.package_records import Record
from gpudoctor.data.windows import spelling
from gpudoctor.facts.frameworks import Fault
from gpudoctor.facts.packages import Problem
from gpudoctor.packages import metadata
from gpudoctor.packages.distributions import attributes, hidden, least_releases
from gpudoctor.packages.distributions.candidate import Candidate
from gpudoctor.packages.distributions.imports import COMPILED_NAME, is_kept_by_hook
from gpudoctor.packages.distributions.listing import Listing
from gpudoctor.packages.distributions.modules import source_of

if TYPE_CHECKING:
    from packaging.requirements import Requirement

RecordOf = Callable[[str], Record | None]
_USUAL_CUDA = 12
_TORCHSCRIPT = "torch.jit.script"
"""torch 2.16 lacks it, and many packages use it as they are imported."""
_ENDINGS = re.compile(r"-cu\d+$|-(headless|gpu|cpu|nightly)$")


def _is_cuda_wheel(name: str) -> bool:
    """These are judged by loading them: another release, or a toolkit, serves as well."""
    return name == "cuda-toolkit" or _ENDINGS.sub("", name) in table("cuda")["wheel"].values()


def _admits_series(specifier: str, version: str, length: int) -> bool:
    """Whether it admits some release that starts with the same numbers."""
    series = release_of(version)[:length]
    ends = (format_version(series), format_version((*series, 9999)))
    return lowest(specifier)[:length] == series or any(admits(specifier, each) for each in ends)


def _is_imported(candidate: Candidate, other: Listing) -> bool:
    return any(map(candidate.imports.is_certain, other.modules)) or any(
        map(candidate.all_imports.is_certain, other.modules)
    )


def _conflict(
    candidate: Candidate, specifier: str, other: Listing, gpu: set[str], record: Record | None
) -> Problem:
    """Pins are often tighter than need be. Binary interfaces change with the minor version."""
    version = other.distribution.version
    needed = {name for each in candidate.binaries for name in each.needed}
    is_linked = any(spelling(os.path.basename(each)) in needed for each in other.libraries)
    is_binary = other.name in gpu or other.name == "numpy" or is_linked
    is_too_old = release_of(version)[:2] < lowest(specifier)[:2] and "==" not in specifier
    # Under a major version of 0 the minor one counts, and calendar versions promise nothing.
    major = release_of(version)[:1]
    is_far = not _admits_series(specifier, version, 2 if is_binary or major == (0,) else 1)
    return Problem(
        kind="conflict",
        subject=other.name,
        wanted=specifier,
        found=version,
        certain=(is_binary and is_far)
        or candidate.imports.checks_version(other.name)
        or ((is_far or is_too_old) and major < (20,) and _is_imported(candidate, other)),
        feature=record.name if record and record.optional else "",
    )


def _has_stand_in(candidate: Candidate, name: str) -> bool:
    """As opencv-python-headless is for opencv-python, or conda's package under another name."""
    site, plain = candidate.site, _ENDINGS.sub("", name)
    if plain == candidate.listing.name and candidate.listing.libraries:
        return True  # A build from source holds all its parts.
    module = None if plain == candidate.listing.name else site.finder.find(plain.replace("-", "_"))
    others = (each for each in site.listings if each != candidate.listing.name)
    return bool(module and (module.is_compiled or module.path.endswith(".py"))) or any(
        _ENDINGS.sub("", each) == plain for each in others
    )


def _unmet(
    candidate: Candidate, wanted: "Requirement", gpu: set[str], record_of: RecordOf
) -> Iterator[Problem]:
    name, specifier = canonical(wanted.name), str(wanted.specifier)
    other = candidate.site.listings.get(name)
    if _is_cuda_wheel(name):
        return
    if other is None:
        if not _has_stand_in(candidate, name):
            record = record_of(name)
            feature = record.name if record and record.optional else ""
            yield Problem(
                kind="no-requirement", subject=name, wanted=specifier, certain=bool(feature), feature=feature
            )
    elif other.is_placeholder:
        yield Problem(kind="placeholder", subject=name, feature=candidate.listing.name)
    elif specifier and (version := other.distribution.version) and not _accepts(wanted, version):
        yield _conflict(candidate, specifier, other, gpu, record_of(name))


def _accepts(wanted: "Requirement", version: str) -> bool:
    try:
        return wanted.specifier.contains(version, prereleases=True) or admits(str(wanted.specifier), version)
    except ValueError:
        return True


def _unmet_in_extras(
    candidate: Candidate, declared: set[str], gpu: set[str], record_of: RecordOf
) -> Iterator[Problem]:
    """Some packages always import a GPU package that only an extra names, as mmdet does mmcv.

    Of a required package, an extra's other GPU packages may be in use too. A pin on a framework is for the
    sake of the rest of its extra, and so holds only if that is installed.
    """
    site = candidate.site
    asked: dict[str, list[Requirement]] = {}
    frameworks = {name for name in gpu if (record_of(name) or Record()).framework}
    always = candidate.always_imported & gpu
    always -= {name for name in always & frameworks if not site.has_extra_with(candidate.listing, name)}
    possible = gpu - frameworks if candidate.is_required else set()
    for each in site.for_extras(candidate.listing, (always | possible) - declared - {candidate.listing.name}):
        asked.setdefault(canonical(each.name), []).append(each)
    for name, every in asked.items():
        if not any(_accepts(each, site.listings[name].distribution.version) for each in every):
            found = _unmet(candidate, every[0], gpu, record_of)
            yield from (replace(each, certain=each.certain and name in always) for each in found)


def _refused_in_source(candidate: Candidate) -> Iterator[Problem]:
    """It fails a required package in which a module that it imports calls that function."""
    sources = candidate.imports.sources.values() if candidate.is_asked_for else ()
    for name, least in least_releases.demanded(sources):
        if other := candidate.site.refused_by(f"{name}>={least}"):
            call = f"is_{name.replace('-', '_')}_available()"
            yield Problem(
                kind="conflict",
                subject=other.name,
                wanted=f">={least}",
                found=other.distribution.version,
                certain=candidate.is_required
                and any(call in each.replace(f"def {call}", "") for each in sources),
            )


def unmet(candidate: Candidate, gpu: set[str], record_of: RecordOf) -> Iterator[Problem]:
    """By its metadata and its record. `gpu` has the names of all GPU packages."""
    site, listing, record = candidate.site, candidate.listing, candidate.record
    # conda resolves by its own metadata, which its maintainers correct after a release.
    is_condas = listing.distribution.installer == "conda"
    declared = [] if is_condas else site.requirements(listing)
    own = listing.distribution.version.partition("+")[0]
    major = site.torch.cuda[0] if site.torch and site.torch.cuda else _USUAL_CUDA
    for each in site.applicable(line.replace("{}", str(major)) for line in record.requires):
        yield from (replace(problem, certain=True) for problem in _unmet(candidate, each, gpu, record_of))
    for each in declared:
        yield from _unmet(candidate, each, gpu, record_of)
    if not (is_condas or record.framework or candidate.is_only_a_dependency):
        yield from _unmet_in_extras(candidate, {canonical(each.name) for each in declared}, gpu, record_of)
    yield from _refused_in_source(candidate)
    for other in filter(None, map(site.listings.get, record.same_version)):
        if not other.distribution.version.startswith(own):
            yield Problem(
                kind="conflict", subject=other.name, wanted=f"=={own}", found=other.distribution.version
            )


def _is_own_extension(candidate: Candidate, module: str, is_in_own_folder: bool) -> bool:
    is_declared = not is_in_own_folder and (
        "." in module or bool(candidate.site.requirement_for(candidate.listing, module))
    )
    return (
        bool(COMPILED_NAME.fullmatch(module.rpartition(".")[2]))
        and not is_declared
        and not candidate.gpu_groups
    )


def _missing_attributes(candidate: Candidate) -> list[str]:
    """This takes long, so of what is not required only the files that use TorchScript are searched."""
    sources = [
        each for each in candidate.imports.sources.values() if candidate.is_asked_for or _TORCHSCRIPT in each
    ]
    if not sources:
        return []
    site, tops = candidate.site, {each.partition(".")[0] for each in candidate.imports.foreign}
    return attributes.missing(
        candidate.imports, sources, tops, site.finder, lazy_annotations=site.python.version >= (3, 14)
    )


def _of_namespace(candidate: Candidate, module: str) -> Listing | None:
    """A requirement that is named for the namespace, as cuda-bindings is, unless another has this part."""
    top, part = module.split(".")[:2]
    if any(canonical(part) in canonical(name) for _, name, _ in candidate.listing.requirements):
        return None
    site = candidate.site
    alike = (each for each in sorted(site.brings(candidate.listing.name)) if each.startswith(f"{top}-"))
    holders = (site.listings[name] for name in alike if name in site.listings)
    return next((each for each in holders if any(one.startswith(f"{top}.") for one in each.modules)), None)


def unimportable(candidate: Candidate) -> Iterator[Problem]:
    """By the import statements in its source."""
    imports, own = candidate.imports, {each.partition(".")[0] for each in candidate.modules}
    for module in (*imports.missing, *imports.missing_names, *_missing_attributes(candidate)):
        top = module.partition(".")[0]
        owner = (candidate.owner_of(top) or _of_namespace(candidate, module)) if module != top else None
        is_own = top in own and (owner is None or owner is candidate.listing)
        if is_own and any(f"{module.replace('.', '/')}." in each for each in candidate.listing.libraries):
            continue  # The file is lost, or for another Python, which is told.
        if is_kept_by_hook(candidate.site.finder, module):
            continue
        if module in candidate.site.platform.absent_modules:
            yield Problem(kind="unix-module", subject=module)
        elif _is_own_extension(candidate, module, is_own):
            yield Problem(kind="not-built", subject=module)
        elif is_own:
            # One binary may hold many modules, of which only the stubs are files.
            if not (candidate.binaries and f"{module.replace('.', '/')}.pyi," in candidate.listing.rows()):
                yield Problem(kind="own-module", subject=module)
        elif owner and (other := hidden.taken_for(owner, top, candidate.site.finder)):
            yield Problem(kind="hidden-requirement", subject=owner.name, found=other)
        elif owner and owner.is_namesake:
            yield Problem(kind="namesake", subject=owner.name)
        elif owner:
            yield Problem(kind="no-name", subject=owner.name, wanted=module, found=owner.distribution.version)
        else:
            yield _absent(candidate, module)


def _absent(candidate: Candidate, module: str) -> Problem:
    known = module if module in table("modules") else module.partition(".")[0]
    wanted = candidate.site.requirement_for(candidate.listing, known)
    if other := candidate.site.refused_by(wanted):
        specifier = wanted.removeprefix(other.name)
        return Problem(
            kind="conflict", subject=other.name, wanted=specifier, found=other.distribution.version
        )
    return Problem(kind="no-module", subject=module, wanted=wanted)


def _is_namespace(init: str) -> bool:
    """Each wheel of a namespace, such as `nvidia`, may bring an `__init__.py` that defines nothing."""
    code = re.sub(r'(?s)#[^\n]*|""".*?"""', "", source_of(init))
    return not code.strip() or "extend_path" in code or "declare_namespace" in code


def overwritten(candidate: Candidate, gpu: set[str]) -> Iterator[Problem]:
    """By a distribution that installs into the same folder, as faiss-cpu does into faiss-gpu's."""
    own = candidate.listing.distribution
    folders = {each.partition(".")[0] for each in candidate.modules}
    # A namespace package is shared by design.
    tops = {top for top in folders if os.path.isfile(f"{own.location}/{top}/__init__.py")}
    if not tops:
        return
    words, inits = list(map(canonical, tops)), {f"{own.location}/{top}/__init__.py" for top in tops}
    for name, other in candidate.site.listings.items():
        is_named_alike = any(f"-{top}-" in f"-{name}-" for top in words)
        if name == own.name or not is_named_alike or other.distribution.location != own.location:
            continue
        is_rival = any(
            f"{top}/__init__.py," in other.rows() for top in tops
        ) and name not in candidate.site.brings(own.name)
        found = metadata.overwrite([own, other.distribution]) if is_rival else None
        if found and found.winner == name and not (found.path in inits and _is_namespace(found.path)):
            for_cpu = bool(other.libraries) and (name not in gpu or not candidate.gpu_groups)
            kind = "overwritten-for-cpu" if for_cpu else "overwritten"
            is_older = other.distribution.release[:2] < own.release[:2] and bool(candidate.gpu_groups)
            certain = (for_cpu or is_older) and not candidate.record.on_request
            yield Problem(kind=kind, subject=name, found=found.path, certain=certain)


def behind(faults: Sequence[Fault], problems: list[Problem]) -> tuple[list[Problem], tuple[Fault, ...]]:
    """A missing requirement that is named like a library which does not load takes that fault's place."""
    kept, marked = list(faults), []
    for each in problems:
        words = each.subject.split("-") if each.kind == "no-requirement" else []
        explained = [
            one
            for one in kept
            if one.kind == "missing"
            and {cuda.library_of(one.library), one.library.partition(".")[0]} & {*words}
        ]
        kept = [one for one in kept if one not in explained]
        marked.append(replace(each, certain=True) if any(not one.only_for for one in explained) else each)
    return marked, tuple(kept)
