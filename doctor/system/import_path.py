"""An interpreter's import path, worked out as `site` does. It is asked only where files cannot tell."""

import os
import re
from dataclasses import dataclass, field

from gpudoctor.core.path_lists import own_entries
from gpudoctor.core.paths import absolute, resolved
from gpudoctor.core.units import Version, format_version, parse_version
from gpudoctor.system import text_files
from gpudoctor.system.children import Deadline, run_command

_ASK_SECONDS = 10.0
_MARK = "gpudoctor-answer"
# Runs on any Python. It imports nothing that the working folder could supply.
# A program that only echoes it does not print the mark.
_QUESTION = f"""
import sys
sys.path[:] = [entry for entry in sys.path if entry]
import os, site
user = site.USER_SITE or ""
mark = "{_MARK.upper()}".lower()
words = [mark, sys.version.split()[0], sys.executable, sys.prefix, os.path.dirname(os.__file__), user]
text = "\\0".join(words + sys.path + [mark])
os.write(1, os.fsencode(text) if sys.version_info[0] > 2 else text)
"""


@dataclass
class Layout:
    binary: str
    version: Version = ()
    prefix: str = ""
    stdlib: str = ""
    path: list[str] = field(default_factory=list)
    site_packages: str = ""
    user_site: str = ""
    problem: str = ""
    timed_out: bool = False


def layout(executable: str, deadline: Deadline) -> Layout:
    found = _from_files(executable) or _by_asking(executable, deadline)
    made_for = _venv_version(venv_settings(found.prefix))[:2] if found.prefix else ()
    if made_for and made_for != found.version[:2]:
        now, then = format_version(found.version[:2]), format_version(made_for)
        found.problem = f"is now Python {now}, and its packages were installed for {then}"
    return found


def _venv_version(settings: dict[str, str]) -> Version:
    return parse_version(settings.get("version_info") or settings.get("version", ""))[:3]


def venv_settings(prefix: str) -> dict[str, str]:
    return {name.lower(): value for name, value in text_files.fields(f"{prefix}/pyvenv.cfg", "=").items()}


def _from_files(executable: str) -> Layout | None:
    """The layout of a sealed virtualenv or a conda environment. Distributions patch all others."""
    prefix = os.path.dirname(os.path.dirname(executable))
    if (
        os.environ.get("PYTHONHOME")
        or os.environ.get("PYTHONPLATLIBDIR")
        or not os.access(executable, os.X_OK)
    ):
        return None
    binary = resolved(executable)
    if settings := venv_settings(prefix):
        if settings.get("include-system-site-packages", "true").lower() == "true":
            return None
        version = _venv_version(settings)
    elif os.path.isdir(f"{prefix}/conda-meta"):
        records = [name for name in text_files.names(f"{prefix}/conda-meta") if re.match(r"python-\d", name)]
        version = parse_version(records[0])[:3] if len(records) == 1 else ()
    else:
        return None
    name = f"python{format_version(version[:2])}"
    site_packages = f"{prefix}/lib/{name}/site-packages"
    # The names differ once the system's Python has been upgraded under a virtualenv.
    if os.path.basename(binary) not in (name, "python", "python3") or not os.path.isdir(site_packages):
        return None

    found = Layout(binary, version, prefix, site_packages=site_packages)
    found.path = [absolute(entry) for entry in own_entries("PYTHONPATH")]
    if not settings and not os.environ.get("PYTHONNOUSERSITE"):
        base = os.environ.get("PYTHONUSERBASE") or os.path.expanduser("~/.local")
        found.user_site = absolute(f"{base}/lib/{name}/site-packages")
        found.path += _site_folder(found.user_site)
    found.path += _site_folder(site_packages)
    lib64 = f"{prefix}/lib64/{name}/site-packages"
    if settings and resolved(lib64) != resolved(site_packages):
        return None if os.path.isdir(lib64) else _unless_edited_by_code(found)
    return _unless_edited_by_code(found)


def _unless_edited_by_code(found: Layout) -> Layout | None:
    """`found`, unless a .pth file or a sitecustomize module may change the path as it runs."""
    for folder in found.path:
        for name in text_files.names(folder):
            if name.endswith(".pth") or name in ("sitecustomize.py", "usercustomize.py"):
                text = text_files.read(f"{folder}/{name}")
                if re.search(r"addsitedir|sys\.path(\.insert|\.append|\.extend|\[.*\] *=| *\+?=)", text):
                    return None
    return found


def _site_folder(folder: str) -> list[str]:
    """A site folder, followed by the folders that its .pth files name."""
    entries = [folder]
    for name in text_files.names(folder):
        if name.endswith(".pth") and not name.startswith("."):
            for line in text_files.read(f"{folder}/{name}").removeprefix("\ufeff").splitlines():
                if line.strip() and not line.startswith(("#", "import ", "import\t")):
                    entries.append(absolute(os.path.join(folder, line.rstrip())))
    return entries


def _by_asking(executable: str, deadline: Deadline) -> Layout:
    quiet = {"PYTHONDONTWRITEBYTECODE": "1"}
    outcome = run_command([executable, "-c", _QUESTION], deadline.within(_ASK_SECONDS), env=quiet)
    parts = outcome.output.split(_MARK)
    if len(parts) != 3:
        problem = outcome.problem or "did not answer as Python does"
        said = "" if _MARK.upper() in outcome.output else outcome.last_line
        return Layout(
            executable, problem=": ".join(filter(None, (problem, said))), timed_out=outcome.timed_out
        )
    version, binary, prefix, stdlib, user_site, *path = parts[1].split("\0")[1:-1]
    path = [entry for entry in path if entry not in (stdlib, f"{stdlib}/lib-dynload")]
    sites = [
        entry
        for entry in path
        if entry.startswith(f"{prefix}/") and entry.endswith("-packages") and entry != user_site
    ]
    return Layout(
        binary=resolved(binary),
        version=parse_version(version),
        prefix=prefix,
        stdlib=stdlib,
        path=path,
        site_packages=next(iter(sites), ""),
        user_site=user_site,
    )
