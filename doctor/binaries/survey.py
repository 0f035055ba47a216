"""Follows every program, module and library of a project, and keeps what each would fail to load."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from gpudoctor.binaries import closure
from gpudoctor.binaries.elf import ET_DYN, ET_EXEC, Elf, read_elf
from gpudoctor.binaries.loader import Process
from gpudoctor.binaries.pe import Pe, is_pe, read_pe
from gpudoctor.binaries.reader import BinaryError
from gpudoctor.binaries.runtime import touches_mklml
from gpudoctor.binaries.windows import Windows
from gpudoctor.facts.closures import MissingLibrary, ProjectBinaries
from gpudoctor.facts.dependency import Dependency

Binary = Elf | Pe


def survey(root: str, paths: Sequence[str], environment: Mapping[str, str]) -> ProjectBinaries:
    """Finds the missing libraries of each binary in `paths`.

    A library that no program imports could belong to any of them, so all folders are searched for its
    dependencies. A DLL beside a program is assumed to be loaded by it, as a plug-in or through .NET.
    """
    files = list(_readable(os.path.join(root, path) for path in paths))
    # On Linux only Paddle's MKLML is checked, so most projects can skip the search.
    if not any(isinstance(file, Elf) and touches_mklml(file) for file in files):
        files = [file for file in files if isinstance(file, Pe)]
    by_name: dict[str, list[Binary]] = {}
    for file in files:
        by_name.setdefault(os.path.basename(file.path).lower(), []).append(file)
    windows = Windows(environment)
    exe_folders = {os.path.dirname(file.path) for file in files if isinstance(file, Pe) and file.is_program}
    reached: set[str] = set()
    missing: dict[type, list[MissingLibrary]] = {Elf: [], Pe: []}
    for file in sorted(files, key=lambda file: not _is_entry(file)):
        if os.path.realpath(file.path) in reached and not _is_entry(file):
            continue
        all_folders = (os.path.dirname(each.path) for each in files if type(each) is type(file))
        has_program = _is_entry(file) or (isinstance(file, Pe) and os.path.dirname(file.path) in exe_folders)
        folders = [] if has_program else list(dict.fromkeys(all_folders))
        if isinstance(file, Pe):
            found = windows.dependencies(file, folders)
        else:
            found = _linux(file, folders, environment)
        reached.update(os.path.realpath(path) for path in (file.path, *(each.path for each in found)) if path)
        for each in found:
            if each.is_missing or (each.assumed and each.via in ("redistributable", "visual studio")):
                copies = [copy.path for copy in by_name.get(each.name.lower(), ()) if copy.kind == file.kind]
                others = tuple(path for path in copies if path != each.path)
                for_mklml, companions = each.serves_mklml(found), _companions(others, files)
                missing[type(file)].append(MissingLibrary(file.path, each, others, for_mklml, companions))
    linux, dlls = tuple(missing[Elf]), tuple(missing[Pe])
    return ProjectBinaries(root=root, linux=linux, windows=dlls, windows_is_visible=windows.is_visible)


def _readable(paths: Iterator[str]) -> Iterator[Binary]:
    for path in paths:
        with suppress(BinaryError):
            file = read_pe(path) if is_pe(path) else read_elf(path)
            if isinstance(file, Pe) or (file.type in (ET_EXEC, ET_DYN) and file.needed):
                yield file


def _companions(copies: tuple[str, ...], files: list[Binary]) -> tuple[str, ...]:
    copy = next((file for file in files if copies and file.path == copies[0]), None)
    if not isinstance(copy, Pe):
        return ()
    wanted = {os.path.join(os.path.dirname(copy.path), name).lower() for name in copy.imports}
    return tuple(file.path for file in files if file.path.lower() in wanted)


def _is_entry(file: Binary) -> bool:
    return file.is_program or file.path.lower().endswith(".pyd")


def _linux(file: Elf, folders: list[str], environment: Mapping[str, str]) -> list[Dependency]:
    entries = filter(None, (environment.get("LD_LIBRARY_PATH"), *folders))
    process = Process(file.path, {**environment, "LD_LIBRARY_PATH": ":".join(entries)})
    return closure.dependencies(process, process.startup, file, copies=False)
