"""PyTorch, with torchvision and torchaudio."""

import contextlib
import fnmatch
import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache

from msgspec.structs import replace

from gpudoctor.binaries import pe_tables, symbols
from gpudoctor.binaries.elf import read_elf
from gpudoctor.binaries.pe import read_pe
from gpudoctor.binaries.reader import BinaryError
from gpudoctor.core.specifiers import admits, lowest, release_of
from gpudoctor.core.units import format_version, parse_version
from gpudoctor.data import allocator_settings
from gpudoctor.data.cuda import of_tag
from gpudoctor.facts.frameworks import Companion, Framework
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.packages import contents, cudnn, metadata, package
from gpudoctor.packages.platforms import LINUX, platform_of
from gpudoctor.packages.session import Session
from gpudoctor.system import text_files

_COMPANIONS = {
    "torchvision": ("_C.so", "_C_stable.so", "_C.pyd", "_C_stable.pyd"),
    "torchaudio": ("lib/libtorchaudio.so", "lib/libtorchaudio.abi3.so", "lib/libtorchaudio.pyd"),
}
# A companion's major and minor versions, then torch's major version and the step to its minor one.
_RELEASED_TOGETHER = (
    ("torchvision", 0, range(5, 15), 1, -1),
    ("torchvision", 0, range(15, 27), 2, -15),
    ("torchaudio", 0, range(4, 14), 1, 0),
    ("torchaudio", 2, range(11), 2, 0),
)
_OWN_LIBRARIES = ("c10", "torch_cpu", "c10_cuda", "torch_cuda", "torch_python")
_OWN_SYMBOLS = (b"_ZN3c10", b"_ZNK3c10", b"_ZN2at", b"_ZNK2at", b"_ZN5torch", b"aoti_torch_", b"torch_")


def identify(folder: str, python: PythonEnvironment) -> Framework | None:
    text = text_files.read(f"{folder}/version.py")
    if not re.search(r"^\W?(__version__|cuda)\b", text, re.MULTILINE):
        return _by_local_tag(folder, python)
    cuda = parse_version(metadata.assigned(text, "cuda"))
    other = metadata.assigned(text, "hip") or metadata.assigned(text, "xpu")
    version = metadata.assigned(text, "__version__")
    if not re.search(r"^\W?cuda\b", text, re.MULTILINE):
        cuda = of_tag(version)
    build = Framework(name="torch", version=version, location=folder, cuda=cuda)
    return build if cuda else replace(build, build="other-gpu" if other else "cpu")


def _by_local_tag(folder: str, python: PythonEnvironment) -> Framework | None:
    """Without version.py, a version such as `2.5.1+cpu` in the metadata still tells the build."""
    distribution = metadata.distribution_of(python, folder, "torch")
    version = distribution.version if distribution and distribution.name == "torch" else ""
    cuda = of_tag(version)
    if not cuda and not version.endswith("+cpu"):
        return None
    return Framework(
        name="torch", version=version, location=folder, cuda=cuda, build="cuda" if cuda else "cpu"
    )


def library(folder: str, stem: str, python: PythonEnvironment) -> str:
    """The path of one of torch's own. On Windows, conda keeps them with the environment's other DLLs."""
    platform = platform_of(python)
    own, shared = (
        f"{each}/{platform.file(stem)}" for each in (f"{folder}/lib", f"{python.prefix}/Library/bin")
    )
    return shared if os.path.exists(shared) and not os.path.exists(own) else own


def examine(torch: Framework, python: PythonEnvironment) -> Framework:
    folder = torch.location
    distribution = metadata.distribution_of(python, folder, "torch")
    # Its wheels for Windows carry CUDA's libraries, and list NVIDIA's wheels only for Linux.
    pins = metadata.pins(distribution) if platform_of(python) is LINUX else ()
    vital = [library(folder, f"torch_{part}", python) for part in ("cpu", "cuda")[: 2 if torch.cuda else 1]]
    kernels = contents.kernels(library(folder, "torch_cuda", python))
    flags = text_files.read(f"{folder}/include/ATen/cuda/CUDAConfig.h")
    listed = tuple(re.findall(r"code=((?:sm|compute)_\d+[af]?)", flags))
    return replace(
        package.with_damage(torch, folder, "_C", python, distribution, *vital),
        pins=pins,
        cudnn=metadata.cudnn_floor(pins),
        code=kernels.code or listed,
        ptx_cuda=kernels.ptx_cuda if kernels.code else torch.cuda,
        companions=tuple(_companions(torch, python)),
        unknown_options=_unknown_allocator_options(folder, python),
    )


def _unknown_allocator_options(folder: str, python: PythonEnvironment) -> tuple[str, ...]:
    """Asking the libraries keeps options that are newer than our list from being called wrong."""
    text = ",".join(os.environ.get(name, "") for name in allocator_settings.VARIABLES)
    keys = {option.partition(":")[0] for option in allocator_settings.options(text)}
    if not keys:
        return ()
    # A short word, such as a drive's letter, ends some string in any library.
    asked = [f"{key}\0" for key in keys if len(key) >= len("backend")]
    for stem in ("c10", "c10_cuda") if asked else ():
        with contextlib.suppress(BinaryError):
            known = contents.strings_in(library(folder, stem, python), asked)
            keys -= {key.strip("\0") for key in known}
    return tuple(sorted(keys))


def simulate(torch: Framework, python: PythonEnvironment, session: Session) -> None:
    folder = torch.location
    dependencies = f"{folder}/lib/libtorch_global_deps.so"
    if os.path.exists(dependencies) and not session.process.environment.get("TORCH_USE_RTLD_GLOBAL"):
        _preload(torch, session, session.process.dlopen(dependencies, shared=True).ok)
        session.load(dependencies, shared=True)
    package.load_present(session, package.extension(folder, "_C", python), f"{folder}/lib/libtorch_cuda.so")
    package.load_present(session, f"{folder}/lib/libtorch_cuda_linalg.so", only_for="torch.linalg")
    compiled = "what it compiles as it runs, such as torch.lgamma"
    package.load_present(session, f"{folder}/lib/libcaffe2_nvrtc.so", only_for=compiled)
    package.open_nvrtc_builtins(session, torch, only_for=compiled)
    skipped = session.process.environment.get("PYTORCH_SKIP_CUDNN_COMPATIBILITY_CHECK") == "1"
    cudnn.use(session, () if skipped else torch.cudnn, rarely_used=("cnn",))


def _preload(torch: Framework, session: Session, loaded: bool) -> None:
    """Does what `_load_global_deps` does with NVIDIA's wheels, by the lists in this torch's own source."""
    source = text_files.read(f"{torch.location}/__init__.py")
    start = source.find("def _preload_cuda_")
    source = source[start : source.find("\nif (USE_RTLD_GLOBAL", start)] if start >= 0 else ""
    pair = r"""["'](\w+)["'][,:] ["'](lib[\w-]+\.so[^"']*)["']"""
    wheels = re.findall(pair, source)
    required = True
    if loaded:
        after_success = source.partition("/proc/self/maps")[2].partition("except OSError")[0]
        required = "_preload_cuda_deps(required=False)" not in after_success
        if required and "_preload_cuda_deps()" not in after_success:
            wheels = re.findall(pair, after_success)
    listing = cache(text_files.names)
    for wheel, pattern in dict.fromkeys(wheels):
        folders = (f"nvidia/{wheel}", f"nvidia/cu{torch.cuda[0]}", wheel)
        path = next(_matches(session.path, folders, pattern, listing), None)
        if not session.preload(path) and (path or required):
            return


def _matches(
    path: Sequence[str], folders: tuple[str, ...], pattern: str, listing: Callable[[str], list[str]]
) -> Iterator[str]:
    for entry in path:
        for folder in folders:
            if folder.partition("/")[0] in listing(entry):
                names = fnmatch.filter(listing(f"{entry}/{folder}/lib"), pattern)
                yield from (f"{entry}/{folder}/lib/{name}" for name in names)


def _companions(torch: Framework, python: PythonEnvironment) -> Iterator[Companion]:
    for name in _COMPANIONS:
        if folder := python.module(name) or package.bare_folder(name, python, (name,)):
            distribution = metadata.distribution_of(python, folder, name)
            version = metadata.assigned(text_files.read(f"{folder}/version.py"), "__version__")
            version = version or (distribution.version if distribution else "")
            pin = metadata.requirements(distribution.info).get("torch", "") if distribution else ""
            companion = Companion(name=name, version=version, location=folder)
            pin = pin or _released_with(companion)
            mismatch, fatal = max(
                _mismatches(torch, companion, pin, python), key=lambda m: m[1], default=("", False)
            )
            yield replace(companion, mismatch=mismatch, fatal=fatal)


def _released_with(companion: Companion) -> str:
    """The torch that a release came out with, for when neither a pin nor a binary can be asked."""
    release = re.fullmatch(r"(\d{1,3})\.(\d{1,3})\.\d+(\+c[pu]\w+)?", companion.version)
    if not release or any(
        os.path.exists(f"{companion.location}/{each}") for each in _COMPANIONS[companion.name]
    ):
        return ""
    major, minor = int(release[1]), int(release[2])
    for name, own_major, minors, torch_major, shift in _RELEASED_TOGETHER:
        if (name, own_major) == (companion.name, major) and minor in minors:
            return f"=={torch_major}.{minor + shift}.*"
    return ""


def _mismatches(
    torch: Framework, companion: Companion, pin: str, python: PythonEnvironment
) -> Iterator[tuple[str, bool]]:
    """Each way in which the two differ, and whether it stops the companion's import."""
    if torch.version and not admits(pin, torch.version):
        yield f"it needs torch{pin}", lowest(pin)[:2] != release_of(torch.version)[:2]
    tag = companion.version.partition("+")[2]
    if match := re.fullmatch(r"cu(\d{1,2})(\d)", tag):
        checks_minor = "if ta_version != t_version" in text_files.read(
            f"{companion.location}/_extension/utils.py"
        )
        length = 2 if checks_minor else 1
        if torch.cuda[:length] != of_tag(companion.version)[:length]:
            own = f"CUDA {format_version(torch.cuda)}" if torch.cuda else "the CPU"
            yield f"it was built for CUDA {match[1]}.{match[2]}, and torch for {own}", True
    elif tag == "cpu" and torch.cuda:
        yield "it was built for the CPU alone, so that its own operators fail on GPU tensors", False
    if symbol := _undefined_symbol(torch, companion, python):
        yield f"it needs {symbol}, which this torch does not define", True


def _undefined_symbol(torch: Framework, companion: Companion, python: PythonEnvironment) -> str | None:
    paths = [f"{companion.location}/{name}" for name in _COMPANIONS[companion.name]]
    libraries = [library(torch.location, stem, python) for stem in _OWN_LIBRARIES]
    with contextlib.suppress(BinaryError, StopIteration):
        path = next(filter(os.path.exists, paths))
        if path.endswith(".pyd"):
            user, dlls = read_pe(path), map(read_pe, filter(os.path.exists, libraries))
            lacking = (pe_tables.lacking(user, os.path.basename(each.path), each) for each in dlls)
            return next(filter(None, lacking))[0]
        own = read_elf(path)
        wanted = [each for each in symbols.imports(own, prefixes=_OWN_SYMBOLS) if not each.weak]
        if os.path.exists(libraries[1]):
            for path in filter(os.path.exists, libraries):
                wanted = symbols.lacking(read_elf(path), wanted)
            return wanted[0].name if wanted else None
    return None


READER = package.Reader(("torch",), identify, examine, simulate)
