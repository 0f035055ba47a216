"""Links each installed torch extension against the installed torch, from files alone."""

import os
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from gpudoctor.core.declare import probe
from gpudoctor.core.errors import Unavailable
from gpudoctor.facts.extensions import BrokenExtension, Extensions
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.system.text_files import names

if TYPE_CHECKING:
    from gpudoctor.binaries.elf import Elf
    from gpudoctor.binaries.loader import Process

# Listing every package would be slow on a network disk. Modules at the top level are all read.
_PACKAGES = (
    "torch_", "pytorch3d", "xformers", "vllm", "detectron2", "mmcv", "flash_attn", "natten", "kaolin",
    "gsplat", "sageattention", "groundingdino", "sam2", "maskrcnn", "simple_knn", "diff_gaussian",
)  # fmt: skip
_TORCH_LIBRARIES = (
    "libc10.so",
    "libc10_cuda.so",
    "libtorch_cpu.so",
    "libtorch_cuda.so",
    "libtorch_python.so",
)
_NAMESPACES = tuple(
    f"_ZN{const}{name}".encode() for const in ("", "K") for name in ("3c10", "2at", "5torch", "6caffe2")
)
_NEW_ABI_MARK = "cxx11"
_NEW_ABI_SYMBOL = "_ZN3c105ErrorC2ENS_14SourceLocationENSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE"
_OLD_STRING = "Ss"
_SYMBOLS_KEPT = 3


def _modules(folder: str, entries: list[str], tag: str) -> Iterator[str]:
    for name in entries:
        if name.endswith(".so") and (".cpython-" not in name or f".cpython-{tag}" in name):
            yield f"{folder}/{name}"


def _installed(python: PythonEnvironment, tag: str) -> Iterator[str]:
    for folder in python.path:
        entries = names(folder)
        yield from _modules(folder, entries, tag)
        for name in entries:
            if name.startswith(_PACKAGES) and "." not in name:
                yield from _modules(f"{folder}/{name}", names(f"{folder}/{name}"), tag)


def _cached(tag: str) -> Iterator[str]:
    """What `cpp_extension.load` has built for this Python."""
    cache = f"{os.environ.get('XDG_CACHE_HOME') or os.path.expanduser('~/.cache')}/torch_extensions"
    builds = [f"{cache}/{name}" for name in names(cache) if name.startswith(f"py{tag}_")]
    for build in [chosen] if (chosen := os.environ.get("TORCH_EXTENSIONS_DIR")) else builds:
        yield from (path for name in names(build) if os.path.exists(path := f"{build}/{name}/{name}.so"))


def _examine(
    path: str, process: "Process", torch: "dict[str, Elf]", is_new_abi: bool
) -> Iterator[BrokenExtension]:
    """With no `torch`, only its libstdc++ is judged."""
    from gpudoctor.binaries import symbols
    from gpudoctor.binaries.elf import read_elf
    from gpudoctor.binaries.search import tidy

    elf = read_elf(path)
    needs = [name for name in elf.needed if name in _TORCH_LIBRARIES]
    wanted = [each for each in symbols.imports(elf, prefixes=_NAMESPACES) if not each.weak]
    if not wanted:
        return
    load = process.copy().dlopen(path)
    old = [each for each in load.missing_versions if each.name.startswith("libstdc++")]
    left = []
    if torch and all(name in torch for name in needs):  # A CUDA extension on a CPU build has another cause.
        left = wanted
        for library in (*torch.values(), *load.scope):
            left = left and symbols.lacking(library, left)
    if old or left:
        has_new = any(_NEW_ABI_MARK in each.name for each in symbols.imports(elf))
        yield BrokenExtension(
            path,
            tuple(each.name for each in left[:_SYMBOLS_KEPT]),
            has_new != is_new_abi
            and any(_NEW_ABI_MARK in each.name or _OLD_STRING in each.name for each in left),
            tidy(old[0].path) if old else "",
            tuple(dict.fromkeys(each.version for each in old)),
        )


@probe("the symbols of torch and its extensions", reads="python")
def extensions(python: PythonEnvironment) -> Extensions:
    package = python.module("torch")
    if package is None:
        raise Unavailable("torch is not installed")
    tag = "".join(map(str, python.version[:2]))
    installed, cached = list(_installed(python, tag)), list(_cached(tag))
    if not installed and not cached:
        return Extensions()
    from gpudoctor.binaries import symbols
    from gpudoctor.binaries.elf import read_elf
    from gpudoctor.binaries.loader import Process
    from gpudoctor.binaries.reader import BinaryError

    try:
        process = Process(python.binary, os.environ)
        torch = {
            name: read_elf(path)
            for name in _TORCH_LIBRARIES
            if os.path.exists(path := f"{package}/lib/{name}")
        }
        is_new_abi = "libc10.so" in torch and symbols.defines(torch["libc10.so"], _NEW_ABI_SYMBOL)
    except BinaryError as error:
        raise Unavailable(f"torch's libraries cannot be read: {error}") from None
    broken: list[BrokenExtension] = []
    for path in (*installed, *cached):
        with suppress(BinaryError):
            # torch builds a cached extension again when torch itself has changed.
            broken += _examine(path, process, {} if path in cached else torch, is_new_abi)
    return Extensions(broken=tuple(broken), torch_has_cxx11_abi=is_new_abi)
