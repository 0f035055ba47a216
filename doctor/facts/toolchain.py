"""What a CUDA build finds on this machine: toolkits, host compilers, headers and link libraries."""

import re
from collections.abc import Iterable
from typing import ClassVar, Literal

from msgspec import Struct

from gpudoctor.core.archs import Code
from gpudoctor.core.fact import Fact
from gpudoctor.core.paths import folder_of

BuildSystem = Literal["make", "cmake", "torch"]

DEFAULT_ROOT = "/usr/local/cuda"
PROGRAM_FILES = "Program Files"
"""On Windows, torch's last resort is the first toolkit there, in the order of their names."""
VISUAL_STUDIO = "Visual Studio"
# Where each kind of build looks for nvcc, in order.
_LOOKUPS: dict[BuildSystem, tuple[str, ...]] = {
    "make": ("PATH",),
    "cmake": ("CUDACXX", "PATH", "CUDA_PATH"),
    "torch": ("CUDA_HOME", "CUDA_PATH", "PATH", DEFAULT_ROOT, PROGRAM_FILES),
}


class Compiler(Struct, frozen=True, kw_only=True):
    """A host compiler. With a `problem` it cannot compile C++, and `path` is what was asked for."""

    path: str
    family: Literal["gcc", "clang", "msvc", "other"] = "other"
    version: tuple[int, ...] = ()
    via: tuple[str, ...] = ()
    """Who picks it: `nvcc`, `CUDAHOSTCXX`, `CC`, `CXX` or `Visual Studio`. Empty if merely installed."""
    problem: str = ""
    cc: str = ""
    cxx: str = ""
    """The C and the C++ driver of the same compiler, where they exist."""
    oldest_cuda: tuple[int, ...] = ()
    """The oldest nvcc that MSVC's C++ library accepts."""
    lacks_integration: str = ""
    """The BuildCustomizations folder of its Visual Studio, if that has nothing of CUDA's."""

    @property
    def msc_ver(self) -> int:
        """1944 for MSVC 19.44."""
        return self.version[0] * 100 + self.version[1]

    @property
    def toolset(self) -> tuple[str, str] | None:
        """The folder of its Visual Studio, and its own version there, as 14.44.35207."""
        place = re.match(r"(?i)(.*)\\VC\\Tools\\MSVC\\([\d.]+)\\", self.path)
        return (place[1], place[2]) if place else None


COMPILER_WHEELS = ("nvidia-cuda-nvcc", "nvidia-nvvm", "nvidia-cuda-crt", "nvidia-cuda-runtime")
CCCL_HEADERS = ("thrust/version.h", "cub/cub.cuh")


class MixedWheels(Struct, frozen=True):
    """The release of each of `COMPILER_WHEELS`, where those do not go together."""

    releases: tuple[str, ...]
    stops_all: bool
    """False if only CCCL refuses them, since the runtime's headers are not of nvcc's release."""


class Toolkit(Struct, frozen=True, kw_only=True):
    """One CUDA toolkit. One that is only described, by its version, has no `nvcc` and no paths."""

    nvcc: str = ""
    """The real program, behind any wrapper script."""
    command: str = ""
    """What a build runs: the wrapper, if there is one."""
    root: str = ""
    version: tuple[int, ...] = ()
    via: tuple[str, ...] = ()
    """What leads to it: `CUDACXX`, `CUDA_HOME`, `CUDA_PATH`, `PATH`, `/usr/local/cuda` or `Program Files`."""
    layout: str = "nvidia"
    """Who installed it: `nvidia`, `conda`, `pip` or `distro`."""
    archs: tuple[str, ...] = ()
    """What it builds for, as `sm_90` and `sm_90a`."""
    include_dirs: tuple[str, ...] = ()
    library_dirs: tuple[str, ...] = ()
    stub_dirs: tuple[str, ...] = ()
    nvcc_link_dirs: tuple[str, ...] = ()
    """Those of these two that nvcc itself gives the linker. From pip, it names folders that do not exist."""
    usual_folders: bool = True
    """Whether its files are in `include` and `lib64` (on Windows, `lib/x64`), as build scripts assume."""
    headers: tuple[str, ...] = ()
    """Those of `WATCHED_HEADERS` that nvcc finds."""
    missing_programs: tuple[str, ...] = ()
    mixed_wheels: MixedWheels | None = None
    max_gcc: int | None = None
    max_clang: int | None = None
    host_compiler: str = ""
    """The one that nvcc runs when it is given no `-ccbin`."""
    math_conflicts: tuple[str, ...] = ()
    """Functions that its headers and the C library's declare in ways that clash."""
    problem: str = ""
    """Why nvcc does not run."""
    refusal: str = ""
    """What nvcc said if it ran, but refused even a dry run."""
    stray_link: str = ""
    """A link to nvcc from another folder, through which nvcc cannot find its own files."""
    msvc_range: tuple[int, ...] = ()
    """On Windows, the first and the last `_MSC_VER` that it accepts."""

    @property
    def conda_prefix(self) -> str:
        """Where the layout is conda's. On Windows its toolkit is in the environment's Library."""
        return self.root.removesuffix("\\Library")

    @property
    def sms(self) -> tuple[int, ...]:
        """The SM numbers that it builds for, ascending."""
        return tuple(sorted({code.sm for arch in self.archs if (code := Code.parse(arch))}))

    def accepts(self, code: Code) -> bool:
        return f"sm_{code.sm}{code.variant}" in self.archs

    def code_for(self, sm: int) -> Code | None:
        """The best that it can build for a GPU: a cubin that runs there, else the newest PTX that does."""
        kinds: tuple[Literal["cubin", "ptx"], ...] = ("cubin", "ptx")
        codes = (Code(kind, known) for kind in kinds for known in reversed(self.sms))
        return next((code for code in codes if code.runs_on(sm)), None)


WATCHED_HEADERS = (
    "cuda_runtime.h", "cuda.h", "crt/host_config.h", "cuda_fp16.h", "nv/target", "thrust/version.h",
    "cub/cub.cuh", "cublas_v2.h", "cusparse.h", "cusolverDn.h", "curand.h", "cufft.h", "nvrtc.h", "nvml.h",
    "cuda_profiler_api.h", "nccl.h", "npp.h",
)  # fmt: skip
WATCHED_LIBRARIES = (
    "nvidia-ml", "cuda", "cudart", "cudart_static", "cudnn", "cublas", "cublasLt", "curand", "cusparse",
    "cusolver", "cufft", "nvrtc", "nccl", "nvToolsExt", "cublas_device",
)  # fmt: skip


class Library(Struct, frozen=True, kw_only=True):
    """A file of one of `WATCHED_LIBRARIES`; `name` is as after `-l`."""

    name: str
    path: str
    """With its folder's links resolved."""
    stub: bool = False
    problem: str = ""
    """Why the linker skips it: it is for another architecture, or a broken symlink."""

    @property
    def folder(self) -> str:
        return folder_of(self.path)

    @property
    def linkable(self) -> bool:
        """`-l` takes only the unversioned name."""
        return not self.problem and self.path.endswith((".so", ".a", ".lib"))


class Cudnn(Struct, frozen=True, kw_only=True):
    """A `cudnn.h`."""

    header: str
    version: tuple[int, ...] = ()
    searched: bool = False
    """True if nvcc finds it without being told where."""
    missing: tuple[str, ...] = ()
    """Headers that it includes and that are not there."""


class WheelFolder(Struct, frozen=True, kw_only=True):
    """A folder of NVIDIA's wheels in the examined environment, with an `include` and a `lib`."""

    root: str
    prefix: str
    """The environment's."""
    cuda: tuple[int, ...]
    """The major version; with the minor one where the folder has the runtime's headers."""
    headers: tuple[str, ...] = ()
    """Those of `WATCHED_HEADERS` that it has."""


class Toolchain(Fact, frozen=True, kw_only=True):
    """Present on every machine, even one with no toolkit and no compiler."""

    key: ClassVar[str] = "toolchain"
    toolkits: tuple[Toolkit, ...] = ()
    """Those that the environment names come first, in the order of `Toolkit.via`; then the newest."""
    dangling: dict[str, str] = {}
    """Variables that should lead to an nvcc and do not, with their values."""
    inferred_home: str = ""
    """Two folders above the nvcc on PATH: what build scripts take for an unset CUDA_HOME."""
    compilers: tuple[Compiler, ...] = ()
    include_dirs: tuple[str, ...] = ()
    """Where the host compiler looks for headers, CPATH included."""
    link_dirs: tuple[str, ...] = ()
    """Where `-l` looks after any `-L`: LIBRARY_PATH and the built-in folders. Empty with no compiler."""
    libraries: tuple[Library, ...] = ()
    """Every copy found, whether or not the linker looks there."""
    cudnn: tuple[Cudnn, ...] = ()
    """The one that nvcc finds, if any, comes first."""
    wheels: tuple[WheelFolder, ...] = ()

    @property
    def toolkit(self) -> Toolkit | None:
        """The toolkit that a build is taken to use, and that `env` sets everything to."""
        return self.toolkits[0] if self.toolkits else None

    def toolkit_for(self, build: BuildSystem) -> Toolkit | None:
        """The toolkit that this kind of build finds by itself, as the environment stands."""
        for way in _LOOKUPS[build]:
            if way in self.dangling:
                return None
            if found := next((each for each in self.toolkits if way in each.via), None):
                return found
        return None

    def compiler_via(self, way: str) -> Compiler | None:
        return next((each for each in self.compilers if way in each.via), None)

    def copies(self, name: str) -> list[Library]:
        return [each for each in self.libraries if each.name == name]

    def resolve(self, name: str, folders: Iterable[str] = ()) -> Library | None:
        """What `-l<name>` picks after `-L` for each of `folders`, whose links must be resolved.

        Where nvcc links, add its `nvcc_link_dirs` to `folders`.
        """
        copies = [each for each in self.copies(name) if each.linkable]
        order = (*folders, *self.link_dirs)
        return next((each for folder in order for each in copies if each.folder == folder), None)


class TrialBuild(Fact, frozen=True, kw_only=True):
    """The result of compiling and linking a small program with nvcc. Collected only under `--deep`."""

    key: ClassVar[str] = "trial-build"
    nvcc: str
    problem: str = ""
    timed_out: bool = False
    errors: tuple[str, ...] = ()


class TorchExtensions(Fact, frozen=True, kw_only=True):
    """The installed torch's requirements for building extensions. Absent without a CUDA torch."""

    key: ClassVar[str] = "torch-extensions"
    version: str = ""
    cuda: tuple[int, ...]
    archs: tuple[str, ...] = ()
    """The values that TORCH_CUDA_ARCH_LIST may have, less `+PTX`; empty if they could not be read."""
    named_archs: dict[str, str] = {}
    """The lists that names such as `Ampere` stand for."""
    takes_native: bool = False
