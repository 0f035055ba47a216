"""The kinds of place in a project that can break its build or its run on some machine."""

from typing import Literal

from msgspec import Struct

from gpudoctor.core.archs import Code
from gpudoctor.core.findings import Edit
from gpudoctor.facts.guards import Guard
from gpudoctor.facts.project import Site, Span

ArchSpelling = Literal["gencode", "flag", "cmake", "torch", "number", "ptx-number"]


class Guarded(Site, frozen=True):
    guard: Guard


class ArchEntry(Struct, frozen=True):
    """One entry of a list. `whole` is `at` with its `-gencode`, and the quotes that go when it goes."""

    at: Span
    whole: Span
    codes: tuple[Code, ...]
    spelling: ArchSpelling
    joiner: bytes | None
    """The separator to put before a new entry; None if this one can only be rewritten in place."""
    touches_next: bool = False
    """True if nothing but a separator lies between it and the next entry."""
    comma: int = 0
    """How many bytes after it are a comma, which goes with it if it is removed alone."""


class ArchList(Guarded, frozen=True):
    """The GPU architectures that one statement asks for."""

    entries: tuple[ArchEntry, ...]
    variable: str = ""
    appends: bool = False
    may_be_empty: bool = False
    yields_to_cudaarchs: bool = False
    cuda: tuple[int, ...] | None = None
    """In a Dockerfile, the base image's CUDA: empty if it has none that we know."""


class ComputedArchs(Site, frozen=True):
    """The file also builds for architectures that it works out, or for `native` or `all`."""


class EmptyArchs(Guarded, frozen=True):
    """CMake's CUDA_ARCHITECTURES is set to nothing."""


class CudaFolder(Guarded, frozen=True):
    """An absolute path `at`, which is `root` and then `rest`."""

    kind: Literal["toolkit", "driver"]
    root: str
    rest: str
    role: Literal["toolkit", "flag", "search"]
    """It names the toolkit that builds, or is given to a compiler, or is one entry of a search path."""
    default_of: str = ""
    """The environment variable that takes its place if set."""


class LinkFlag(Guarded, frozen=True):
    """A library to link. A folder is added to the search by writing `template % folder` at `slot`."""

    name: str
    by_nvcc: bool
    slot: Span | None
    template: str = "-L%s "
    by_cmake: bool = False
    """True if CMake finds the file itself, as for `CUDA::cublas`, and so heeds no `-L`."""
    retired: Edit | None = None
    """For a library that newer toolkits lack and no build needs, the edit that stops linking it."""


class LinkFolders(Site, frozen=True):
    """Where one build file has the linker look."""

    absolute: tuple[str, ...]
    in_toolkit: tuple[str, ...]
    """Relative to a variable that holds the toolkit's root, as `lib64`."""
    computed: bool
    mentions_stubs: bool


class OwnLibrary(Site, frozen=True):
    """A CMake target with a CUDA library's name, or a library variable that the project sets itself."""


class FindsCuda(Site, frozen=True):
    """A CMake file loads FindCUDA or FindCUDAToolkit."""

    in_stubs: bool
    """True for FindCUDAToolkit, which also looks among the toolkit's stubs."""


class NamedCompiler(Guarded, frozen=True):
    """A host compiler that a build names by version or by absolute path; or the folder after `-ccbin`."""

    variable: str = ""
    """The one that it is assigned to, if it is not used on the spot."""
    for_nvcc: bool = False
    """True if it is given to nvcc on the spot."""
    in_flags: str = ""
    """The makefile's variable that holds its `-ccbin`, if any."""
    default_of: str = ""
    """The environment variable that takes its place if set."""
    folders: tuple[str, ...] = ()
    """Those that the file adds to PATH."""
    on_linux: bool = False
    """True if the nearest condition is about Linux."""
    forced: bool = False
    """True if the file tells nvcc to take any version."""


class SwitchedOn(Site, frozen=True):
    """A makefile turns a build option on, as `USE_CUDNN := 1`."""

    name: str


class BuildOption(Site, frozen=True):
    """A build file gives an option a value, as `option(LEGACY "..." OFF)`."""

    name: str
    is_on: bool


class GpuTest(Site, frozen=True):
    """A setup.py builds its CUDA sources only if it sees a GPU, or if the variable `forced_by` is 1."""

    forced_by: str = ""


class GpuQuestion(Site, frozen=True):
    """A setup.py asks for the GPU's properties, with no way round a machine that has none."""


class FfiImport(Site, frozen=True):
    """A script builds an extension with torch.utils.ffi."""


class Include(Guarded, frozen=True):
    """The first header that a file includes of Thrust, CUB and libcu++ (`cccl`), or of cuDNN."""

    library: Literal["cccl", "cudnn"]


class ToolkitIncludeFlag(Site, frozen=True):
    """`-I` for the toolkit's headers, in a build file that runs the host compiler and knows no `cccl`."""


class CxxStandard(Guarded, frozen=True):
    """The two characters of a standard before C++20 that CUDA sources, or a torch extension, get."""

    for_torch: bool = False
    for_nvcc: bool = True


class BuildModule(Site, frozen=True):
    """The name of a module that the script of a torch extension imports, and may take its flags from."""


class OldCmake(Guarded, frozen=True):
    """A version before 3.5 whose policies a CMake file asks for."""


class CudnnVersionRead(Guarded, frozen=True):
    """The `cudnn.h` from which a build file reads CUDNN_MAJOR."""


class GpuChoice(Guarded, frozen=True):
    """GPU ids, or how many GPUs to use. `at` holds the numbers alone."""

    kind: Literal["ids", "count"]
    numbers: tuple[int, ...]
    setting: str
    sets_visible: bool = False
    """True for CUDA_VISIBLE_DEVICES and the like, which count the machine's GPUs, not the job's."""
    within: "GpuChoice | None" = None
    """The file's own CUDA_VISIBLE_DEVICES, if it applies here."""
    certain: bool = True
    """False where the name is so general that the number may be overridden, or mean something else."""
    in_tuple: bool = False
    """True if a lone number would need a comma after it."""
    from_loop: bool = False
    """A loop gives one of the ids to each job."""
    multi_gpu_flag: Span | None = None
    """A flag beside it that is refused with one GPU, as Accelerate's `--multi_gpu` is."""

    @property
    def size(self) -> int:
        return self.numbers[0] if self.kind == "count" else len(self.numbers)


class BatchSize(Site, frozen=True):
    """A training batch. `at` holds the number alone."""

    size: int
    setting: str
    role: Literal["total", "per-gpu", "unknown"]
    effective: int | None = None
    """`accum_batch_size`: the project adds up batches until they reach it."""
    steps: Span | None = None
    """The number of batches that the project adds up for each update."""
    is_effective: bool = False
    """True where `accum_batch_size` is set from this one, so that it cannot be lowered alone."""


class SolverSteps(Site, frozen=True):
    """The `iter_size` of a Caffe solver, for the net with this file name."""

    net: str


class BaseImage(Site, frozen=True):
    image: str
    cuda: tuple[int, ...]


class CaffeImport(Site, frozen=True):
    """A script imports `caffe`, or its own folder as a package, and leaves sys.path as it is."""

    module: str


class SetsPythonPath(Site, frozen=True):
    """A script sets PYTHONPATH, or a module extends sys.path for the others."""


class UnclampedBox(Site, frozen=True):
    """SSD's `SampleBBox`. `at` is the statement after which `clamp` belongs."""

    clamp: bytes
