"""The linker's search for `-lNAME`, which is not the loader's.

It looks in `-L` folders, then in the compiler's (LIBRARY_PATH among them), then in its own. It reads
neither LD_LIBRARY_PATH nor ld.so.conf, and takes only `libNAME.so` or `libNAME.a`.
"""

import os
import re
from collections.abc import Iterable

from gpudoctor.core.path_lists import own_entries
from gpudoctor.core.paths import resolved
from gpudoctor.system.children import Deadline, run_command

_ELF_MAGIC = b"\x7fELF"
_ELF_64_BIT = 2
_MACHINES = {"x86_64": 62, "aarch64": 183, "ppc64le": 21}
PLAIN_MESSAGES = {"LC_ALL": "C"}


def existing(folders: Iterable[str]) -> tuple[str, ...]:
    """The folders that exist, each once, with links resolved."""
    return tuple(dict.fromkeys(map(resolved, filter(os.path.isdir, dict.fromkeys(folders)))))


def compiler_folders(search_dirs: str) -> list[str]:
    """Reads the output of `gcc -print-search-dirs`."""
    match = re.search(r"^libraries: =?(.*)$", search_dirs, re.MULTILINE)
    return match[1].split(":") if match else []


def script_folders(linker_script: str, sysroot: str = "") -> list[str]:
    """Reads the output of `ld --verbose`, where `=` stands for the sysroot."""
    found = re.findall(r'SEARCH_DIR\("(=?)([^"]*)"\)', linker_script)
    return [sysroot + folder if rooted else folder for rooted, folder in found]


def default_folders(compiler: str, deadline: Deadline, sysroot: str = "") -> tuple[str, ...]:
    """Where `compiler ... -lNAME` looks when it is given no `-L`, in order."""
    searched = run_command([compiler, "-print-search-dirs"], deadline, env=PLAIN_MESSAGES).output
    script = run_command(["ld", "--verbose"], deadline, env=PLAIN_MESSAGES).output
    # gcc lists LIBRARY_PATH among its own; clang passes it on without listing it.
    variable = filter(None, own_entries("LIBRARY_PATH"))
    return existing([*compiler_folders(searched), *variable, *script_folders(script, sysroot)])


def unusable(path: str) -> str:
    """Why the linker skips this file; empty if it is usable."""
    try:
        if not os.path.isfile(path):
            return "is a link to nothing" if not os.path.exists(path) else "is not a file"
        with open(path, "rb") as file:
            header = file.read(20)
    except OSError as error:
        return f"cannot be read: {error.strerror}"
    if not header:
        return "is empty"
    if not header.startswith(_ELF_MAGIC) or len(header) < 20:
        return ""  # An archive, or a linker script.
    if header[4] != _ELF_64_BIT:
        return "is 32-bit"
    machine = int.from_bytes(header[18:20], "little")
    return "" if machine == _MACHINES.get(os.uname().machine, machine) else "is for another processor"


def find_library(name: str, folders: Iterable[str]) -> str | None:
    """The file that `-l<name>` picks from `folders`, on this machine. `-l:FILE` names it exactly."""
    files = [name[1:]] if name.startswith(":") else [f"lib{name}.so", f"lib{name}.a"]
    paths = (os.path.join(folder, file) for folder in folders for file in files)
    return next((path for path in paths if not unusable(path)), None)
