"""Which DLLs Windows would pick for a program, a DLL or a Python module, judged from any host."""

import os
import re
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from gpudoctor.binaries.pe import Pe, read_pe
from gpudoctor.binaries.reader import BinaryError
from gpudoctor.binaries.runtime import opened_by
from gpudoctor.core.paths import absolute, resolved
from gpudoctor.data import table
from gpudoctor.data.windows import supplier
from gpudoctor.facts.dependency import NOT_FOUND, Dependency, Skipped, When

_SYSTEM_FOLDER = "C:\\Windows\\System32\\"
_SYSTEM_MARKER = "kernel32.dll"
# Where packages keep the DLLs that they hand to os.add_dll_directory.
_PACKAGE_FOLDERS = ("{}/lib", "{}/libs", "{}/.libs", "{}.libs", "{}")
_ASSUMPTIONS = {
    "system": "part of Windows",
    "interpreter": "part of Python",
    "driver": "if the NVIDIA driver is installed",
    "redistributable": "if the Visual C++ Redistributable is installed",
    "visual studio": "if Visual Studio is installed",
}
_ORDER_OF_LOADING: tuple[When, ...] = ("start", "first call", "run time")


class Folder(NamedTuple):
    path: str
    via: str


class _Request(NamedTuple):
    name: str
    needed_by: str
    when: When
    optional: bool


def package_folders(file: str) -> list[str]:
    """The DLL folders of the Python package that holds `file`, if one does."""
    top, folder = None, os.path.dirname(file)
    while folder != os.path.dirname(folder) and (top is None or _is_package(folder)):
        top = folder if _is_package(folder) else top
        folder = os.path.dirname(folder)
    return [pattern.format(top) for pattern in _PACKAGE_FOLDERS] if top else []


def _is_package(folder: str) -> bool:
    return os.path.isfile(os.path.join(folder, "__init__.py"))


class Windows:
    """The folders of a Windows machine that can be seen from here. `extra` stands for its PATH."""

    def __init__(self, environment: Mapping[str, str], extra: Iterable[str] = ()) -> None:
        self._listings: dict[str, dict[str, str]] = {}
        self._root = environment.get("SYSTEMROOT")
        entries = [*extra, *environment.get("PATH", "").split(os.pathsep)]
        self._path = [Folder(absolute(entry.strip('"')), "PATH") for entry in entries if entry]
        # Under WSL, the real System32 is on PATH.
        system = [os.path.join(self._root, "System32")] if self._root else [each.path for each in self._path]
        self._system = next((each for each in system if self._file(each, _SYSTEM_MARKER)), None)

    @property
    def is_visible(self) -> bool:
        """Whether the system folder can be read, so that missing system DLLs can be detected."""
        return self._system is not None

    def dependencies(self, root: Pe, also: Iterable[str] = ()) -> list[Dependency]:
        """The closure, in the order of loading. `also` are more folders to try, after all others."""
        found: dict[str, Dependency] = {}
        queues: dict[tuple[bool, int], deque[_Request]] = {}
        last = [Folder(folder, "project") for folder in also]

        def add(requests: Iterable[_Request]) -> None:
            for each in requests:
                queues.setdefault((each.optional, _ORDER_OF_LOADING.index(each.when)), deque()).append(each)

        add(_requests(root, "start", False))
        early, late = self._folders(root, "start") + last, self._folders(root, "run time") + last
        while waiting := [key for key, queue in queues.items() if queue]:
            request = queues[min(waiting)].popleft()
            key = request.name.lower()
            if key not in found and key != os.path.basename(root.path).lower():
                found[key], file = self._resolve(request, root, early if request.when == "start" else late)
                add(_requests(file, request.when, request.optional) if file else ())
        return list(found.values())

    def _folders(self, root: Pe, when: When) -> list[Folder]:
        own = os.path.dirname(root.path)
        folders = [Folder(own, "program's folder" if root.is_program else "own folder")]
        package = [] if root.is_program else package_folders(root.path)
        folders += [Folder(folder, "package") for folder in package]
        if self._system:
            windows = os.path.dirname(self._system)
            wow64 = self._file(windows, "SysWOW64") if root.kind.bits == 32 else None
            folders += [Folder(wow64 or self._system, "system"), Folder(windows, "system")]
        # Since 3.8, Python keeps PATH out of the search for a module's imports.
        if when != "start" or not root.path.lower().endswith(".pyd"):
            folders += self._path
        return folders

    def _resolve(self, request: _Request, root: Pe, folders: list[Folder]) -> tuple[Dependency, Pe | None]:
        """The answer, and its file if that file's own needs are to be followed."""
        name, who = request.name, supplier(request.name)
        usable, skipped = self._copies(name, root, folders)

        def answer(
            path: str | None, via: str | None, problem: str | None = None, assumed: bool = False
        ) -> Dependency:
            shadowed = tuple(other for other, _, file in usable if other != path and isinstance(file, Pe))
            how = _ASSUMPTIONS[via or ""] if assumed else via or ""
            found = Dependency(name, path, via, shadowed, skipped, problem, request.needed_by, how)
            return replace(found, when=request.when, optional=request.optional, assumed=assumed)

        is_known = re.fullmatch(table("windows")["known"], name.lower().removesuffix(".dll"), re.VERBOSE)
        if usable and not is_known:
            path, via, file = usable[0]
            if isinstance(file, str):
                return answer(path, via, file), None
            return answer(path, via), None if via == "system" and who else file
        if is_known and self._system and (real := self._file(self._system, name)):
            return answer(real, "system"), None
        if who == "interpreter" and not root.is_program:
            return answer(name, who, assumed=True), None
        if is_known or (who and who != "interpreter" and not self.is_visible):
            return answer(_SYSTEM_FOLDER + name, who or "system", assumed=True), None
        return answer(None, None, NOT_FOUND), None

    def _copies(
        self, name: str, root: Pe, folders: list[Folder]
    ) -> tuple[list[tuple[str, str, Pe | str]], tuple[Skipped, ...]]:
        """The files that would end the search (parsed, or with their error), and those that are skipped."""
        stops: list[tuple[str, str, Pe | str]] = []
        skipped, seen = [], set()
        for folder, via in folders:
            path = self._file(folder, name if "." in name else f"{name}.dll")
            if path is None or (real := resolved(path)) in seen:
                continue
            seen.add(real)
            try:
                file = read_pe(path)
            except BinaryError as error:
                stops.append((path, via, str(error)))
                continue
            if file.kind == root.kind or (via == "system" and supplier(name)):  # Arm emulates x86.
                stops.append((path, via, file))
            else:
                skipped.append(Skipped(path, f"it is {file.kind}, and the program is {root.kind}"))
        return stops, tuple(skipped)

    def _file(self, folder: str, name: str) -> str | None:
        if folder not in self._listings:
            try:
                self._listings[folder] = {entry.lower(): entry for entry in sorted(os.listdir(folder))}
            except OSError:
                self._listings[folder] = {}
        entry = self._listings[folder].get(name.lower())
        return entry and os.path.join(folder, entry)


def _requests(file: Pe, when: When, optional: bool) -> Iterator[_Request]:
    yield from (_Request(name, file.path, when, optional) for name in file.imports)
    delayed: When = "first call" if when == "start" else when
    # Programs delay-load parts of Windows that older versions lack, and test for them.
    for name in file.delay_imports:
        yield _Request(name, file.path, delayed, optional or supplier(name) == "system")
    yield from (_Request(name, file.path, "run time", optional or rare) for name, rare in opened_by(file))
