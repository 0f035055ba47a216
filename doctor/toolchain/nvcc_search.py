"""Finds the CUDA toolkits on this machine, and asks each nvcc about itself."""

import glob
import os
import re
import shlex
import shutil
from collections.abc import Callable

from msgspec import Struct
from msgspec.structs import replace

from gpudoctor.binaries.linker import PLAIN_MESSAGES, existing
from gpudoctor.core.paths import absolute, resolved
from gpudoctor.core.units import parse_version
from gpudoctor.data import toolkits
from gpudoctor.facts.toolchain import DEFAULT_ROOT, PROGRAM_FILES, Toolkit
from gpudoctor.system.children import Deadline, run_command
from gpudoctor.system.locations import toolkit_roots
from gpudoctor.system.machine import processor
from gpudoctor.system.programs import which
from gpudoctor.system.text_files import read
from gpudoctor.system.threads import parallel_map
from gpudoctor.toolchain import mixed_wheels

_DEBIAN_ROOT = "/usr/lib/nvidia-cuda-toolkit"
STAGES = ("cicc", "ptxas", "cudafe++", "fatbinary")
_LARGEST_WRAPPER = 1 << 14
_MOST_TOOLKITS = 12


class DryRun(Struct):
    """What `nvcc --dryrun` prints: its settings, and then the commands that it would run."""

    settings: dict[str, str]
    host_compiler: str = ""
    version: tuple[int, ...] = ()

    def folders(self, setting: str, flag: str = "") -> list[str]:
        return [word.removeprefix(flag) for word in _words(self.settings.get(setting, ""))]


def _words(text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        return text.split()


def parse_dry_run(output: str) -> DryRun:
    run = DryRun(dict(re.findall(r"^#\$ (\w+)=(.*)$", output, re.MULTILINE)))
    if command := re.search(r"^#\$ (?!\w+=)(.+?) -(?:[DE]|std=)", output, re.MULTILINE):
        run.host_compiler = "".join(_words(command[1])[:1])
    elif absent := re.search(r"^(.+): No such file or directory$", output, re.MULTILINE):
        run.host_compiler = absent[1]
    fields = ("MAJOR", "MINOR", "BUILD")
    parts = (re.search(rf"__CUDACC_VER_{field}__=([0-9]{{1,9}})", output) for field in fields)
    run.version = tuple(int(part[1]) for part in parts if part)
    return run


def parse_archs(output: str) -> tuple[str, ...]:
    """Reads the quoted values in `--help`, or the lines of `--list-gpu-code`."""
    values = re.findall(r"sm_(?<![^'\n]sm_)([0-9]{2,3})([af]?)(?:'|$)", output, re.MULTILINE)
    found = {(int(sm), variant) for sm, variant in values}
    return tuple(f"sm_{sm}{variant}" for sm, variant in sorted(found))


def parse_compiler_limits(host_config: str) -> tuple[int | None, int | None]:
    """The newest gcc and clang that `crt/host_config.h` lets through."""
    gcc = re.search(r"^#if __GNUC__ > ([0-9]{1,3})\b", host_config, re.MULTILINE)
    clang = re.search(r"clang version must be less than ([0-9]{1,3})\b", host_config)
    return int(gcc[1]) if gcc else None, int(clang[1]) - 1 if clang else None


def parse_msvc_range(host_config: str) -> tuple[int, ...]:
    """The first and the last `_MSC_VER` that it lets through."""
    found = re.search(
        r"^#if _MSC_VER < ([0-9]{4}) \|\| _MSC_VER >(=?) ([0-9]{4})\b", host_config, re.MULTILINE
    )
    return (int(found[1]), int(found[3]) - len(found[2])) if found else ()


def nvcc_in(root: str) -> str:
    return os.path.join(root, "bin", "nvcc.exe" if os.name == "nt" else "nvcc")


def _is_program(path: str) -> bool:
    return os.path.isfile(path) and os.access(path, os.X_OK)


def named() -> tuple[dict[str, str], dict[str, str]]:
    """The nvcc that each variable leads to, and the values of those that lead to none."""
    values = {name: os.environ.get(name, "") for name in ("CUDACXX", "CUDA_HOME", "CUDA_PATH")}
    # CMake lets CUDACXX carry flags after the program.
    programs = (values["CUDACXX"], *values["CUDACXX"].split()[:1])
    paths = {"CUDACXX": next(filter(None, map(which, programs)), "")}
    paths |= {name: values[name] and nvcc_in(values[name]) for name in ("CUDA_HOME", "CUDA_PATH")}
    paths["PATH"] = which("nvcc") or ""
    if os.name == "nt":
        paths[PROGRAM_FILES] = next(map(nvcc_in, toolkit_roots()), "")
    else:
        paths[DEFAULT_ROOT] = nvcc_in(DEFAULT_ROOT)
    found = {way: absolute(path) for way, path in paths.items() if _is_program(path)}
    dangling = {name: value for name, value in values.items() if value and name not in found}
    if "clang" in os.path.basename(found.get("CUDACXX", "")):
        del found["CUDACXX"]  # clang compiles CUDA too, and is not judged here.
    return found, dangling


def installed(prefixes: list[str]) -> list[str]:
    """Each nvcc in the usual places, and in the Python or conda environments at `prefixes`."""
    patterns = list(map(glob.escape, toolkit_roots()))
    for prefix in map(glob.escape, prefixes):
        patterns += [prefix, f"{prefix}/lib/python3*/site-packages/nvidia/cu[0-9]*"]
    return [path for root in patterns for path in sorted(glob.glob(f"{root}/bin/nvcc")) if _is_program(path)]


def identity(nvcc: str) -> str:
    """Equal for two paths that behave alike. nvcc finds its files from the folder it is started in."""
    folder, name = os.path.split(nvcc)
    return os.path.join(resolved(folder), name)


def _behind_wrapper(nvcc: str) -> str:
    """For when nvcc cannot say where it is: the program that a wrapper script names."""
    script = read(nvcc) if os.path.getsize(nvcc) < _LARGEST_WRAPPER else ""
    return next(filter(_is_program, re.findall(r"""(/[^\s"']*/nvcc)\b""", script)), nvcc)


def _layout(root: str) -> str:
    if root in ("/usr", _DEBIAN_ROOT):
        return "distro"
    if "-packages/nvidia/" in root:
        return "pip"
    return "conda" if os.path.isdir(f"{root}/conda-meta") else "nvidia"


def version_of(nvcc: str, deadline: Deadline) -> tuple[tuple[int, ...], str]:
    """The version, or else why nvcc does not tell it."""
    outcome = run_command([nvcc, "--version"], deadline)
    banner = outcome.output
    if version := parse_version(banner.partition(", V")[2] or banner.partition("release")[2]):
        return version, ""
    return (), f"{outcome.problem or 'printed no version'}: {outcome.last_line}".removesuffix(": ")


def archs_of(nvcc: str, version: tuple[int, ...], deadline: Deadline) -> tuple[str, ...]:
    """`--help` comes first, because the lists leave out variants such as sm_90a, and need CUDA 11."""
    for flag in ("--help", "--list-gpu-code", "--list-gpu-arch"):
        output = run_command([nvcc, flag], deadline).output
        if archs := parse_archs(output.replace("compute_", "sm_") if flag == "--list-gpu-arch" else output):
            return archs
    return toolkits.archs_of(version)


def _with_folders(toolkit: Toolkit, run: DryRun, root: str) -> Toolkit:
    """Adds the folders that nvcc names, or the usual ones if the dry run did not list any."""
    target = f"{root}/targets/{processor().replace('aarch64', 'sbsa')}-linux"
    includes = [*run.folders("INCLUDES", "-I"), *run.folders("SYSTEM_INCLUDES")]
    includes = includes or [f"{top}/include{part}" for top in (target, root) for part in ("", "/cccl")]
    given = run.folders("LIBRARIES", "-L")
    usual = [f"{target}/lib", f"{root}/lib64", f"{root}/lib"] if root != "/usr" else []
    real = tuple(folder for folder in existing(given + usual) if not folder.endswith("/stubs"))
    stubs = existing(f"{folder}/stubs" for folder in real)
    return replace(
        toolkit,
        include_dirs=existing(includes),
        library_dirs=real,
        stub_dirs=stubs,
        nvcc_link_dirs=existing(given) if "TOP" in run.settings else stubs + real,
        usual_folders=os.path.isfile(f"{root}/include/cuda_runtime.h") and os.path.isdir(f"{root}/lib64"),
    )


def ask(nvcc: str, deadline: Deadline) -> Toolkit:
    dry = run_command([nvcc, "--dryrun", "-E", "-x", "cu", os.devnull], deadline, env=PLAIN_MESSAGES)
    run = parse_dry_run(dry.output)
    # The dry run says nothing without a host compiler.
    version, problem = (run.version, "") if run.version else version_of(nvcc, deadline)
    started = f"{run.settings['_HERE_']}/nvcc" if "_HERE_" in run.settings else _behind_wrapper(nvcc)
    real = resolved(started)
    root = os.path.dirname(os.path.dirname(real))
    stray = "_HERE_" in run.settings and "TOP" not in run.settings and identity(started) != real
    own_path = run.settings.get("PATH")
    missing = [name for name in STAGES if own_path and not shutil.which(name, path=own_path)]
    compiler = run.host_compiler if version else ""
    toolkit = Toolkit(
        nvcc=real,
        command=nvcc,
        root="/usr" if root == _DEBIAN_ROOT else root,
        version=version,
        layout=_layout(root),
        archs=archs_of(nvcc, version, deadline) if version else (),
        missing_programs=tuple(missing),
        mixed_wheels=mixed_wheels.of_toolkit(root),
        host_compiler=shutil.which(compiler, path=own_path) or compiler,
        problem=problem,
        refusal=dry.last_line if dry.last_line.startswith("nvcc fatal") else "",
        stray_link=started if stray else "",
    )
    return _with_folders(toolkit, run, root)


def each_once(named: dict[str, str], others: list[str], ask: Callable[[str], Toolkit]) -> list[Toolkit]:
    """The toolkits that are named, and then the newest."""
    paths = list(dict.fromkeys(map(identity, [*named.values(), *others])))
    answers = parallel_map(ask, paths[:_MOST_TOOLKITS])
    found: dict[str, Toolkit] = {}
    for path, toolkit in answers.items():
        via = tuple(way for way, nvcc in named.items() if identity(nvcc) == path)
        first = found.setdefault(toolkit.nvcc, toolkit)
        stray = toolkit.stray_link if via else ""
        # Reached through a stray link, nvcc says little; the proper way in says the rest.
        best = toolkit if first.stray_link else first
        found[toolkit.nvcc] = replace(
            best, command=first.command, via=first.via + via, stray_link=first.stray_link or stray
        )
    used = [each for each in found.values() if each.via]
    return (
        used + sorted((each for each in found.values() if not each.via), key=lambda each: each.version)[::-1]
    )
