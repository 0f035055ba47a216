"""Loads one of a package's files in a simulated process, after what the package imports first."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from msgspec import Struct

from gpudoctor.binaries import symbols
from gpudoctor.binaries.load import Load, Loader
from gpudoctor.binaries.reader import BinaryError
from gpudoctor.binaries.stubs import is_stub
from gpudoctor.core.findings import EnvChange
from gpudoctor.core.units import parse_version
from gpudoctor.data import cuda
from gpudoctor.facts.dependency import NOT_FOUND
from gpudoctor.facts.frameworks import CudaLibraries, Fault, Picked
from gpudoctor.facts.packages import Problem
from gpudoctor.packages import env_fix, inventory, package, survey
from gpudoctor.packages.distributions import preloads, undefined
from gpudoctor.packages.distributions.binary import TORCH_CUDA_LIBRARIES, TORCH_LIBRARIES, Binary, plain_name
from gpudoctor.packages.distributions.candidate import Candidate
from gpudoctor.packages.distributions.site import Site
from gpudoctor.packages.platforms import LINUX
from gpudoctor.packages.session import DRIVER_LIBRARIES, Session, picked

# A package that opens one of these by name is taken to need it. Some others are for one feature.
_OPENED_FOR_ALL = ("cudart", "cublas", "cublasLt")
_OPENED_FOR_SOME = ("cudnn", "nvrtc", "cufft", "curand", "cusolver", "cusparse")
_MOST_PRELOADS = 40


class Linked(Struct, frozen=True):
    """What came of loading one file."""

    root: Binary
    faults: tuple[Fault, ...] = ()
    problems: tuple[Problem, ...] = ()
    nvrtc: Picked | None = None

    @property
    def loads(self) -> bool:
        return not self.problems and all(each.only_for for each in self.faults)


class _Style(NamedTuple):
    """The steps in loading a package's file that differ between Linux and Windows."""

    prepare: Callable[[Session, Candidate, Binary], str | None]
    open_cudnn: Callable[[Session, Candidate, Binary, str], None]
    problems: Callable[[Candidate, Binary, Load, Session], Iterator[Problem]]


def _style(session: Session) -> _Style:
    if session.platform is LINUX:
        return _Style(lambda *_: None, _open_cudnn_parts, undefined.problems)
    from gpudoctor.packages.windows import linking

    return _Style(linking.prepare, linking.use_cudnn, linking.problems)


class Linker:
    """One for all the packages of an environment, so that torch is imported once."""

    def __init__(self, site: Site, known: CudaLibraries) -> None:
        self._site, self._known = site, known

    @cached_property
    def _start(self) -> Loader:
        return self._site.platform.start(self._site.python)

    def _import_torch(self, process: Loader) -> Session:
        torch, python = self._site.torch, self._site.python
        if torch and (torch.build == "cuda" or self._site.platform.loads_cpu_builds):
            return survey.simulate_framework(torch, python, process)
        if torch:
            process.dlopen(f"{torch.location}/lib/libtorch_global_deps.so", shared=True)
            process.dlopen(package.extension(torch.location, "_C", python) or "")
        return self._session(process)

    def _session(self, process: Loader) -> Session:
        return Session(process, self._site.python.path, self._site.platform)

    @cached_property
    def _after_torch(self) -> Session:
        return self._import_torch(self._start.copy())

    def link(self, candidate: Candidate, root: Binary) -> Linked:
        files = candidate.closure(root)
        if damaged := next((each for each in files if each.problem), None):
            return Linked(
                root, problems=(Problem(kind="damaged", subject=damaged.path, found=damaged.problem),)
            )
        torch = self._site.torch
        if any(each.needs_torch for each in files):
            if torch is None:
                holds = any(self._site.provider(name) for name in TORCH_LIBRARIES)
                wanted = self._site.requirement_for(candidate.listing, "torch")
                absent = Problem(kind="no-module", subject="torch", wanted=wanted)
                return Linked(root, problems=() if holds else (absent,))
            if torch.build in ("damaged", "impostor") or any(not each.only_for for each in torch.faults):
                return Linked(root)  # torch's own finding comes first.
            if torch.build != "cuda" and any(
                name in TORCH_CUDA_LIBRARIES and not self._site.of_torch(name)
                for each in files
                for name in each.needed
            ):
                return Linked(
                    root, problems=(Problem(kind="cpu-torch", subject=root.path, found=str(torch)),)
                )
        uses_torch = preloads.imports_torch(candidate)
        base = self._after_torch if uses_torch else self._session(self._start)
        session, load = _load(base, candidate, root)
        if session.faults and not uses_torch and preloads.follows_torch(candidate):
            session, load = _load(self._after_torch, candidate, root)
        problems = (
            () if _is_incomplete(load) else tuple(_style(session).problems(candidate, root, load, session))
        )
        return Linked(root, tuple(session.faults.values()), problems, _ptx_compiler(files, session))

    def lacks_other_library(self, file: Binary) -> bool:
        """A quick way to rule out an alternative: it names a library, other than CUDA's, that is nowhere."""
        names = (
            name
            for name in file.needed
            if name not in DRIVER_LIBRARIES and not inventory.is_cuda_library(name)
        )
        unheld = (name for name in names if name not in self._site.holders and name not in TORCH_LIBRARIES)
        return any(self._start.find(name, file.path).problem == NOT_FOUND for name in unheld)

    def unnumbered(self, candidate: Candidate) -> Iterator[Problem]:
        """Names such as libcusolver.so, which only development packages install, that it opens."""
        record = candidate.record
        feature = candidate.listing.name if record.on_request else ""
        for name in (*candidate.imports.opened, *(record.unnumbered if self._site.platform is LINUX else ())):
            if name.endswith(".so") and name not in self._site.holders and not self._start.find(name).path:
                held = (
                    held[0][1] for each, held in self._site.holders.items() if each.startswith(f"{name}.")
                )
                numbered = next(held, None) or self._start.find(f"{name}.1").path or ""
                if numbered or name not in DRIVER_LIBRARIES:
                    yield Problem(kind="unnumbered-library", subject=name, found=numbered, feature=feature)

    def stub_driver(self, candidate: Candidate) -> Iterator[Problem]:
        """For one whose record says that it tries libcuda.so before libcuda.so.1."""
        if "cuda" in (candidate.record.opens or ()) and self._site.platform is LINUX:
            path = self._start.find("libcuda.so").path
            if path and is_stub(path):
                feature = candidate.listing.name if candidate.record.on_request else ""
                yield Problem(kind="stub-driver", subject=path, feature=feature)

    def cure(self, candidate: Candidate, broken: Linked) -> tuple[EnvChange, ...]:
        """Changes to variables after which the file loads."""
        if not any(each.picked or self._known.holding(each.library) for each in broken.faults):
            return ()
        uses_torch = preloads.imports_torch(candidate) or preloads.follows_torch(candidate)

        def simulate(process: Loader) -> Session:
            base = self._import_torch(process) if uses_torch else self._session(process)
            return _load(base, candidate, broken.root)[0]

        others = [self._import_torch] if self._site.torch else []
        return env_fix.find(self._start, simulate, simulate(self._start.copy()), others, self._known)


def _ptx_compiler(files: list[Binary], session: Session) -> Picked | None:
    """The NVRTC that they get, if they ask it for PTX and never for machine code."""
    for file in files:
        for name in (each for each in file.needed if each.startswith("libnvrtc.so")):
            with suppress(BinaryError):
                calls = (
                    {each.name for each in symbols.imports(file.elf, prefixes=(b"nvrtcGet",))}
                    if file.elf
                    else set()
                )
                if "nvrtcGetPTX" in calls and "nvrtcGetCUBIN" not in calls and name in session.libraries:
                    return picked(session.libraries[name])
    return None


def _is_incomplete(load: Load) -> bool:
    """Whether a library is lacking that might define what is looked for."""
    return any(
        each.name not in (*DRIVER_LIBRARIES, *TORCH_LIBRARIES) and not inventory.is_cuda_library(each.name)
        for each in load.failed
    )


def _load(base: Session, candidate: Candidate, root: Binary) -> tuple[Session, Load]:
    """Tries again after each set of libraries that the package is taken to load by path."""
    supplied: dict[str, str] = {}
    while True:
        session = base.fork()
        caller = _style(session).prepare(session, candidate, root)
        # What was found last is needed by what was found before it.
        for path in reversed(supplied.values()):
            session.preload(path)
        load = session.load(root.path, caller)
        for path in supplied.values():
            session.load(path)
        if not _is_incomplete(load):
            _open_by_name(session, candidate, root)
        session.finish()
        # A library that needs the driver's stays unloaded where there is no driver.
        session.faults = {
            key: fault
            for key, fault in session.faults.items()
            if key not in base.faults and not (fault.kind == "missing" and fault.library in supplied)
        }
        new = {
            name: file
            for _, name in session.faults
            if name not in supplied and (file := preloads.supplier(candidate, name))
        }
        if not new or len(supplied) > _MOST_PRELOADS:
            return session, load
        supplied |= new


def _open_by_name(session: Session, candidate: Candidate, root: Binary) -> None:
    record, installed = candidate.record, candidate.site.listings
    vital = {*(_OPENED_FOR_ALL if record.opens is None else record.opens)}
    vital |= {
        library for user, libraries in record.opens_for.items() if user in installed for library in libraries
    }
    files = candidate.closure(root)
    linked = {cuda.library_of(plain_name(name)) for each in files for name in each.needed}
    for name in candidate.imports.opened:
        if not name.endswith(".so"):
            session.load(name)
    for file in files:
        if record.opens != ():
            _open_driver(session, file)
        for library, names in file.opens.items() if record.opens != () else ():
            is_all_it_does = len(file.opens) == 1 and not (file.needs_cuda or file.has_kernels)
            is_needed = library in vital or (record.opens is None and is_all_it_does)
            if library not in linked and (is_needed or library in _OPENED_FOR_SOME):
                found = (name for name in names if preloads.supplier(candidate, name))
                ordered = [*found, *sorted(names, key=parse_version, reverse=True)]
                use = f"what uses {session.platform.file(library).partition('.')[0]}"
                session.load_any(ordered, file.path, only_for="" if is_needed else use)
    _style(session).open_cudnn(session, candidate, root, "" if "cudnn" in vital else "convolutions")


def _open_driver(session: Session, file: Binary) -> None:
    """The toolkit's stub is named libcuda.so, so a file that asks for libcuda.so.1 first never gets it."""
    if "libcuda.so" in file.opens_driver and "libcuda.so.1" not in {*file.opens_driver, *file.needed}:
        session.add_fault_if_stub(session.process.find("libcuda.so", file.path), file.path)


def _open_cudnn_parts(session: Session, candidate: Candidate, root: Binary, only_for: str) -> None:
    for file in candidate.closure(root):
        for name in file.needed:
            if plain_name(name) != name and plain_name(name).startswith("libcudnn.so."):
                _open_cudnn_part(session, candidate, file, name, only_for)


def _open_cudnn_part(session: Session, candidate: Candidate, file: Binary, front: str, only_for: str) -> None:
    """auditwheel copies cuDNN's small front library, and not the parts that it opens."""
    major = parse_version(front.partition(".so.")[2])[0]
    part = {8: "libcudnn_ops_infer.so.8", 9: "libcudnn_ops.so.9"}.get(major)
    has_own = any(os.path.basename(each).startswith("libcudnn_") for each in candidate.listing.libraries)
    if part and not has_own:
        caller = session.process.find(front, file.path)
        session.load(part, caller, only_for=only_for)
