"""What each resolved wheel holds: from the table, or else from parts of the wheel."""

import io
import os
import urllib.request
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import NamedTuple
from urllib.parse import urlsplit
from zipfile import BadZipFile, ZipFile

from msgspec.structs import replace

from gpudoctor.core.units import KIB, MIB
from gpudoctor.core.wording import plural
from gpudoctor.data import builds, cuda, package_records, table
from gpudoctor.data.builds import Build, Machine
from gpudoctor.data.package_records import Entry, Record
from gpudoctor.planning.ranges import Network, RemoteFile, Unreadable
from gpudoctor.planning.resolver import Resolved
from gpudoctor.planning.wheel import Wheel
from gpudoctor.system.threads import parallel_map

_LISTING_LIMIT = 8 * MIB
_GLANCE = 96 * KIB
"""Of a wheel whose names say nothing of a GPU: enough for the names of the libraries that it links."""
_LIMIT, _LIMIT_IF_ASKED_FOR = 2 * MIB, 24 * MIB
_LIMIT_IN_ALL = 48 * MIB
_AT_ONCE = 8


class Reading(NamedTuple):
    """`build` is None for what is not for the GPU. `gap` says what could not be verified, and why."""

    build: Build | None = None
    gap: str = ""
    in_table: bool = False


def is_nvidia_library(name: str) -> bool:
    """These are judged through the packages that load them."""
    return name.rpartition("-cu1")[0] in (known := table("cuda")["wheel"].values()) or name in known


def must_hold_gpu_code(name: str, record: Record | None) -> bool:
    return name in builds.names() or bool(record and (record.main or record.cpu_build or record.per_cuda))


def _local_path(url: str) -> str:
    parts = urlsplit(url)
    return urllib.request.url2pathname(parts.path) if parts.scheme == "file" else ""


class Reader:
    """Reads each wheel once. `fetched` counts the bytes that came over the network."""

    def __init__(self, network: Network, records: Sequence[Entry], progress: Callable[[str], None]) -> None:
        self._network, self._records, self._progress = network, records, progress
        self._known: dict[tuple[Resolved, bool], Reading] = {}
        self._files: list[RemoteFile] = []

    @property
    def fetched(self) -> int:
        return sum(each.fetched for each in self._files)

    def record_of(self, each: Resolved) -> Record | None:
        return package_records.find(self._records, each.name, each.version)

    def read(self, resolved: Iterable[Resolved], machine: Machine, asked_for: set[str]) -> dict[str, Reading]:
        keys = [(each, each.name in asked_for or bool(self.record_of(each))) for each in resolved]
        for key in keys:
            if key not in self._known and (known := self._without_reading(key[0], machine)):
                self._known[key] = known
        if left := [key for key in keys if key not in self._known]:
            self._progress(f"reading parts of {plural(len(left), 'wheel')}")
            self._known |= parallel_map(lambda key: self._read(*key, machine.cpu), left, _AT_ONCE)
        return {key[0].name: self._known[key] for key in keys}

    def _from_table(self, each: Resolved, cpu: str) -> Reading | None:
        """Another index may have another build under the same version, which its size gives away."""
        build = builds.find(each.name, each.version, cpu)
        size = each.size
        with suppress(OSError):
            size = size or os.path.getsize(_local_path(each.url))
        if build and build.sizes and not size and each.url:
            with suppress(Unreadable):
                size = RemoteFile(each.url, 0, self._network, 0).size
        if build is None or not each.url or (build.sizes and not build.sizes[0] <= size <= build.sizes[1]):
            return None
        gap = "its GPU code is known from the project's build scripts, and not from the wheel"
        return Reading(build, gap if build.source == "build-scripts" else "", in_table=True)

    def _without_reading(self, each: Resolved, machine: Machine) -> Reading | None:
        record, cpu = self.record_of(each), machine.cpu
        named = Build(
            name=each.name,
            version=each.version,
            cpu=cpu,
            cuda=cuda.named_in(each.name) or cuda.of_tag(each.version),
            least_sm=record.least_sm if record else 0,
        )
        if not each.url:
            return Reading(named if record else None, "it has no wheel, and is built as it is installed")
        if is_nvidia_library(each.name):
            return Reading(named)
        if found := self._from_table(each, cpu):
            return found
        if builds.fault(named, machine):
            return Reading(named)
        compiles = record and (record.jit or record.framework) and not must_hold_gpu_code(each.name, record)
        if each.url.endswith("-any.whl") or (compiles and not named.cuda):
            return Reading(named if named.cuda or named.least_sm else None)
        return None

    def _read(self, each: Resolved, is_wanted: bool, cpu: str) -> Reading:
        record = self.record_of(each)
        try:
            with ExitStack() as stack:
                if path := _local_path(each.url):
                    file: io.RawIOBase = stack.enter_context(open(path, "rb", buffering=0))
                else:
                    self._files.append(file := RemoteFile(each.url, each.size, self._network, _LISTING_LIMIT))
                    stack.callback(file.close)
                wheel = Wheel(ZipFile(file), each.name, each.version, record)
                is_likely = wheel.hints_at_gpu
                most = _LIMIT_IF_ASKED_FOR if is_wanted else _LIMIT
                most = most if self.fetched < _LIMIT_IN_ALL else _GLANCE
                build = _within(file, wheel, most if is_likely or is_wanted else _GLANCE, cpu)
                if wheel.gap and build.for_gpu and not (is_likely or is_wanted):
                    build = _within(file, wheel, most, cpu)
        except (Unreadable, BadZipFile, OSError, EOFError, zlib.error, NotImplementedError) as error:
            return Reading(None, f"its wheel could not be read: {error}")
        if wheel.gap:
            # The libraries that were not reached may hold code for other GPUs.
            unsure = replace(build, for_gpu=True, code=(), ptx_cuda=())
            return Reading(unsure, wheel.gap) if build.for_gpu or is_likely else Reading()
        return Reading(
            build if build.for_gpu or build.numpy_1 or must_hold_gpu_code(each.name, record) else None
        )


def _within(file: io.RawIOBase, wheel: Wheel, limit: int, cpu: str) -> Build:
    if isinstance(file, RemoteFile):
        file.limit = file.fetched + limit
    return wheel.build(cpu)
