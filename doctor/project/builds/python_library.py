"""The parts of the standard library, of setuptools and of torch that a setup.py asks."""

import itertools
import math
import os
from collections.abc import Callable

from gpudoctor.core.units import format_version
from gpudoctor.project.builds.python_values import (
    BUILT_IN,
    PathText,
    Record,
    Value,
    VersionText,
    elements,
    is_unknown,
    text_of,
    version_of,
)
from gpudoctor.project.builds.reading import Reading
from gpudoctor.project.builds.units import UNKNOWN, joined, turns_gpu_on

_TORCH = "torch.utils.cpp_extension"
_OF_TEXT = ("dirname", "basename", "normpath", "split", "splitext", "isabs")
_OF_DISK = {"exists": os.path.exists, "isfile": os.path.isfile, "isdir": os.path.isdir}
_VERSIONS = ("parse", "Version", "LooseVersion", "parse_version")


class Library:
    def __init__(self, reading: Reading) -> None:
        self.reading, self.folder = reading, os.path.dirname(reading.path)
        machine, torch = reading.machine, reading.machine.torch
        self.environment = machine.environment
        self.constants: dict[str, Value] = {
            "os.name": "posix", "os.sep": "/", "os.path.sep": "/", "os.pathsep": ":", "os.pardir": "..",
            "os.curdir": ".", "os.environ": self.environment, "sys.platform": "linux",
            "sys.argv": ["setup.py", "build_ext"], "sys.version_info": list(machine.python) or UNKNOWN,
            "torch.version.hip": None, "torch.version.cuda": torch.cuda if torch else UNKNOWN,
            "torch.__version__": VersionText(torch.version) if torch else UNKNOWN,
            f"{_TORCH}.CUDA_HOME": machine.cuda_root, f"{_TORCH}.ROCM_HOME": None, f"{_TORCH}.HIP_HOME": None,
            f"{_TORCH}.IS_HIP_EXTENSION": False, f"{_TORCH}.IS_WINDOWS": False,
        }  # fmt: skip
        self.functions: dict[str, Callable[..., Value]] = {
            **BUILT_IN,
            **{f"os.path.{name}": self._of_text(getattr(os.path, name)) for name in _OF_TEXT},
            **{f"os.path.{name}": self._of_disk(test) for name, test in _OF_DISK.items()},
            **dict.fromkeys(("os.path.abspath", "os.path.realpath"), self._absolute),
            **dict.fromkeys(("glob.glob", "glob.iglob"), self._glob),
            **dict.fromkeys(
                ("pathlib.Path", "pathlib.PurePath"), lambda *parts: PathText(_join(*parts or "."))
            ),
            "os.path.join": _join,
            "os.path.relpath": lambda path, start=".": os.path.relpath(*map(self._absolute, (path, start))),
            "os.fspath": text_of,
            "os.getcwd": lambda: self.folder,
            "os.getenv": self.variable,
            "os.listdir": lambda path=".": list(reading.names_in(self._absolute(path))),
            "os.walk": self._walk,
            "open": self._open,
            "pathlib.Path.cwd": lambda: PathText(self.folder),
            "platform.system": lambda: "Linux",
            "platform.machine": lambda: machine.processor,
            "itertools.chain": lambda *parts: [each for part in parts for each in elements(part)],
            "itertools.product": self._product,
            "torch.cuda.is_available": lambda: True,
            "torch.cuda.device_count": lambda: 1,
            f"{_TORCH}.include_paths": lambda *_, **__: list(torch.includes) if torch else [UNKNOWN],
            "subprocess.check_output": self._output,
        }

    def function(self, name: str) -> Callable[..., Value] | None:
        return (
            version_of if "." in name and name.rpartition(".")[2] in _VERSIONS else self.functions.get(name)
        )

    def variable(self, key: str, default: Value = None) -> Value:
        if is_unknown(key):
            return UNKNOWN
        is_switch = text_of(default).lower() in ("0", "false", "off") and turns_gpu_on(key)
        return self.environment.get(key, "1" if is_switch else default)

    def _absolute(self, path: Value) -> str:
        return joined(self.folder, text_of(path))

    def _of_text(self, function: Callable[[str], Value]) -> Callable[[Value], Value]:
        def call(path: Value) -> Value:
            result = UNKNOWN if text_of(path) == UNKNOWN else function(text_of(path))
            return list(result) if isinstance(result, tuple) else result

        return call

    def _of_disk(self, test: Callable[[str], bool]) -> Callable[[Value], Value]:
        return lambda path: UNKNOWN if is_unknown(path) else test(self._absolute(path))

    def _glob(self, pattern: Value, recursive: Value = False) -> list[str]:
        return self.reading.glob(self.folder, text_of(pattern), bool(recursive))

    def _walk(self, top: Value, **_: Value) -> list[Value]:
        found = []
        for folder in (each.rstrip("/") for each in self._glob(f"{text_of(top)}/**", True)):
            names = self.reading.names_in(self._absolute(folder))
            inner = {each for each in names if os.path.isdir(self._absolute(f"{folder}/{each}"))}
            found.append([folder, sorted(inner), [each for each in names if each not in inner]])
        return found

    def _product(self, *parts: Value) -> list[Value]:
        self.reading.step(len(parts) * math.prod(len(elements(each)) for each in parts))
        return [list(each) for each in itertools.product(*map(elements, parts))]

    def _open(self, path: Value, mode: Value = "r", **_: Value) -> Value:
        if "r" not in mode:
            self.reading.generates(text_of(path))
        return UNKNOWN

    def _output(self, argv: Value, **_: Value) -> Value:
        """Many scripts ask nvcc for its version."""
        words, cuda = [text_of(each) for each in elements(argv)], self.reading.machine.cuda
        if words[0].endswith("nvcc") and words[1:] in (["-V"], ["--version"]) and cuda:
            return f"Cuda compilation tools, release {format_version(cuda[:2])}, V{format_version(cuda)}\n"
        return UNKNOWN

    def of_path(self, path: PathText, name: str) -> Value:
        """An attribute of a `pathlib.Path`."""
        stem, suffix = os.path.splitext(os.path.basename(path))
        parent = PathText(os.path.dirname(path) or ".")
        if name == "parents":
            return [
                PathText(path.rsplit("/", count)[0] or "/") for count in range(1, min(path.count("/"), 9) + 1)
            ]
        return {"parent": parent, "name": stem + suffix, "stem": stem, "suffix": suffix}.get(name, UNKNOWN)

    def path_method(self, path: PathText, name: str, given: list[Value]) -> Value:
        if name in ("resolve", "absolute"):
            return PathText(self._absolute(path))
        if name in ("glob", "rglob", "iterdir"):
            pattern = f"{path}/{'**/' * (name == 'rglob')}{text_of(given[0]) if given else '*'}"
            return [PathText(os.path.normpath(each)) for each in self._glob(pattern, True)]
        if name == "joinpath":
            return PathText(_join(path, *given))
        if name == "relative_to":
            return PathText(self.functions["os.path.relpath"](path, *given))
        if name.startswith("write_"):
            self.reading.generates(path)
        test = _OF_DISK.get(name.replace("_", ""))
        return self._of_disk(test)(path) if test else str(path) if name == "as_posix" else UNKNOWN


def _join(*parts: Value) -> str:
    first, *others = map(text_of, parts)
    return os.path.join(first, *others)


def attribute(owner: Value, name: str) -> Value:
    if isinstance(owner, Record):
        return owner.fields.get(name, UNKNOWN)
    if isinstance(owner, list) and name in ("major", "minor"):
        return owner[name == "minor"]
    return UNKNOWN
