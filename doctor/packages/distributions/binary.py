"""What one shared object shows of itself: whether it is for the GPU, and what its constant data names."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property, lru_cache

from gpudoctor.binaries import symbols
from gpudoctor.binaries.elf import Elf, Section, read_elf, read_outline
from gpudoctor.binaries.reader import BinaryError, opened
from gpudoctor.core.units import KIB, MIB
from gpudoctor.data import cuda
from gpudoctor.packages import inventory
from gpudoctor.packages.contents import Kernels, common_kernels, sample_of
from gpudoctor.packages.session import DRIVER_LIBRARIES

SCANNED = 8 * MIB
"""Of a file's constant data. Compilers put strings before large tables."""
TORCH_CUDA_LIBRARIES = ("libc10_cuda.so", "libtorch_cuda.so", "c10_cuda.dll", "torch_cuda.dll")
TORCH_LIBRARIES = (
    "libc10.so", "libtorch_cpu.so", "libtorch_python.so", "libtorch.so", *TORCH_CUDA_LIBRARIES,
    "c10.dll", "torch_cpu.dll", "torch_python.dll", "torch.dll",
)  # fmt: skip
_FRAMEWORK_LIBRARIES = {"libtensorflow_": "tensorflow", "libpaddle": "paddle", "libphi": "paddle"}
KERNELS, CONSTANTS = ".nv_fatbin", ".rodata"
_KERNELS = {KERNELS, "__nv_relfatbin"}
_SECTIONS = {*_KERNELS, CONSTANTS}
_CHUNK, _OVERLAP = 256 * KIB, 96
_NAMES_SEARCHED = 128 * KIB
DLOPEN, CAPSULE, _TORCH = _MARKS = b"dlopen", b"PyCapsule_GetPointer", b"_ZN3c10"
_OPENED = re.compile(rb"lib(?:cu|nv)\w{2,32}\.so(?:\.\d[\d.]*)?(?=\0)")
_NUMPY = re.compile(rb"numpy\.(?:_core|core\.(?:multiarray|_multiarray_umath)\0)")
_NO_GPU = re.compile(
    rb"(?i)(?:not (?:compiled|built) with|(?:compiled|built) without) (?:GPU|CUDA)"
    rb"|(?:compile|build) with -D\w{0,30}(?:GPU|CUDA)=ON"
    rb"|CPU[ -]only build|CUDA[\w ]{0,30} not enabled(?: in this build|\. )"
)
_NUMBERED_BY_CUDA = ("cudart", "cublas", "cublasLt", "nvrtc", "nvJitLink")


@lru_cache(maxsize=4096)
def plain_name(soname: str) -> str:
    """`libcudart.so.12` for `libcudart-c64a25f3.so.12`, as auditwheel and delvewheel rename copies."""
    return re.sub(r"[-.][0-9a-f]{8}(?=\.so)|-[0-9a-f]{32}(?=\.dll)", "", soname)


def cuda_major(soname: str) -> int | None:
    name = plain_name(soname)
    version = cuda.split_name(name)[1]
    return version[0] if version and cuda.library_of(name) in _NUMBERED_BY_CUDA else None


class Binary:
    """`problem` says why it cannot be read, if so."""

    def __init__(self, path: str) -> None:
        self.path, self.name, self.problem = path, os.path.basename(path), ""
        self.machine, self.soname = "", ""
        self.needed: tuple[str, ...] = ()
        self._sections: dict[str, Section] = {}
        self._small_marks: set[bytes] | None = None
        try:
            self._read()
        except BinaryError as error:
            self.problem = str(error) if os.path.exists(path) else "it is gone"

    def _read(self) -> None:
        with opened(self.path) as reader:
            kind, soname, self.needed, self._sections, names = read_outline(reader, _SECTIONS)
            if names.size <= _NAMES_SEARCHED:
                text = reader.at_most(*names)
                self._small_marks = {mark for mark in _MARKS if mark in text}
        self.machine, self.soname = kind.machine, soname or ""

    @cached_property
    def elf(self) -> Elf | None:
        with suppress(BinaryError):
            return read_elf(self.path)
        return None

    @property
    def is_module(self) -> bool:
        """Whether its name is that of a compiled Python module."""
        return ".cpython-" in self.name or ".abi3." in self.name

    @cached_property
    def has_kernels(self) -> bool:
        return not _KERNELS.isdisjoint(self._sections)

    @cached_property
    def needs_torch(self) -> bool:
        """Extensions for old releases do not name its libraries, and take its symbols from the process."""
        return any(name in TORCH_LIBRARIES for name in self.needed) or _TORCH in self._marks

    @property
    def frameworks(self) -> set[str]:
        """Those whose libraries it needs."""
        starts = _FRAMEWORK_LIBRARIES.items()
        others = {name for start, name in starts if any(each.startswith(start) for each in self.needed)}
        return others | ({"torch"} if self.needs_torch else set())

    @cached_property
    def needs_cuda(self) -> bool:
        return any(
            name in (*DRIVER_LIBRARIES, *TORCH_CUDA_LIBRARIES) or inventory.is_cuda_library(plain_name(name))
            for name in self.needed
        )

    @cached_property
    def kernels(self) -> Kernels:
        return common_kernels(sample_of(self.path))

    @property
    def compiled_by(self) -> int | None:
        return self.kernels.compiled_by if self.has_kernels else None

    @cached_property
    def _marks(self) -> set[bytes]:
        """Which of a few telling symbols it imports. In a small table, a search for the text is quicker."""
        if self._small_marks is not None:
            return self._small_marks
        with suppress(BinaryError):
            names = [os.fsencode(each.name) for each in symbols.imports(read_elf(self.path), prefixes=_MARKS)]
            return {mark for mark in _MARKS if any(name.startswith(mark) for name in names)}
        return set()

    def _constants(self, most: int) -> Iterator[bytes]:
        if section := self._sections.get(CONSTANTS):
            with suppress(BinaryError), opened(self.path) as reader:
                for start in range(0, min(section.size, most), _CHUNK):
                    yield reader.at_most(section.offset + start, min(_CHUNK + _OVERLAP, section.size - start))

    def _find(self, pattern: re.Pattern[bytes], mark: bytes, most: int = SCANNED) -> Iterator[bytes]:
        """A plain search for `mark` is several times as quick as the pattern, which is tried around it."""
        for chunk in self._constants(most):
            at = chunk.find(mark)
            while at >= 0:
                yield from pattern.findall(chunk, max(at - _OVERLAP, 0), at + _OVERLAP)
                at = chunk.find(mark, at + _OVERLAP // 2)

    @property
    def constants_size(self) -> int:
        return self._sections.get(CONSTANTS, Section(0, 0)).size

    @cached_property
    def _named(self) -> list[str]:
        return (
            sorted(each.decode() for each in set(self._find(_OPENED, b".so", SCANNED // 2)))
            if DLOPEN in self._marks
            else []
        )

    @property
    def opens_driver(self) -> list[str]:
        """The names that it has for the driver's libraries."""
        return [name for name in self._named if name in DRIVER_LIBRARIES]

    @cached_property
    def opens(self) -> dict[str, list[str]]:
        """For each of CUDA's libraries that it may open as it runs, the names that it has for it."""
        found: dict[str, list[str]] = {}
        for name in self._named:
            if cuda.split_name(name)[1] and inventory.is_cuda_library(name) and name not in self.needed:
                found.setdefault(cuda.library_of(name), []).append(name)
        return found

    @cached_property
    def numpy_1_use(self) -> str:
        """`import` if it was built for numpy 1 alone and asks for it at once; `later` if only on use.

        numpy 2's headers try `numpy._core` first. pybind11 looks numpy up when an array is passed.
        """
        found = set(self._find(_NUMPY, b"numpy.")) if CAPSULE in self._marks else set()
        if (
            not found
            or b"numpy._core" in found
            or not any(self._find(re.compile(b"_ARRAY_API"), b"_ARRAY_API"))
        ):
            return ""
        return "import" if any(self._find(re.compile(b"_ARRAY_API is"), b"_ARRAY_API is")) else "later"

    @cached_property
    def refuses_gpu(self) -> bool:
        """Whether it holds the error that extensions put in the `#else` of their CUDA code."""
        marks = (b" with", b" build", b" not enabled")
        return not self.has_kernels and any(any(self._find(_NO_GPU, each)) for each in marks)

    @property
    def wants_executable_stack(self) -> bool:
        with suppress(BinaryError):
            return self.elf is not None and self.elf.wants_executable_stack()
        return False

    @property
    def remains_name_gpu(self) -> bool:
        """For a file that cannot be read: whether its name, or what is left of its start, speaks of a GPU."""
        start = b""
        with suppress(BinaryError), opened(self.path) as reader:
            start = reader.at_most(0, _NAMES_SEARCHED)
        return bool(
            re.search(rb"(?i)cuda|libcu|libtorch|libc10|torch_cpu|gpu", os.fsencode(self.name) + start)
        )
