"""Fixes that take the parts which a toolkit lacks from NVIDIA's wheels in the examined environment.

A wheel's folder may also hold the toolkit's own files, from another minor version. No order of search
paths keeps those out, since cublas_v2.h takes driver_types.h from beside itself. So such a folder is
reached through links to only what the toolkit lacks.
"""

from collections.abc import Iterable

from gpudoctor.core.errors import NotRecorded
from gpudoctor.core.findings import Command, EnvChange, Fix
from gpudoctor.core.units import format_version
from gpudoctor.core.wording import listed
from gpudoctor.facts.build_context import BuildContext
from gpudoctor.facts.project_build import DRIVER_LIBRARIES
from gpudoctor.facts.toolchain import Library, Toolkit, WheelFolder

_LINK_THE_REST = 'mkdir -p "$3" && for f in "$1"/%s; do [ -e "$2/${f##*/}" ] || ln -sf "$f" "$3"; done'
_NEEDS = {"cusolver": ("cublas", "cusparse", "nvjitlink"), "cusparse": ("nvjitlink",)}
# The runtime must be nvcc's own.
_NEVER_BORROWED = ("cudart", "cudart_static", *DRIVER_LIBRARIES)


def _wheels(context: BuildContext) -> tuple[WheelFolder, ...]:
    try:
        return context.toolchain.wheels if context.toolchain else ()
    except NotRecorded:  # They only refine advice.
        return ()


def _links(wheel: WheelFolder, toolkit: Toolkit, part: str) -> str:
    return f"{wheel.prefix}/share/gpudoctor/cuda-{format_version(toolkit.version[:2])}/{part}"


def _command(wheel: WheelFolder, *argv: str) -> Command:
    return Command(argv, root=wheel.prefix in ("/usr", "/usr/local"))


def _link_the_rest(wheel: WheelFolder, toolkit: Toolkit, part: str) -> Command:
    own, files = (toolkit.include_dirs, "*") if part == "include" else (toolkit.library_dirs, "*.so.*")
    folders = f"{wheel.root}/{part}", next(iter(own), f"/usr/{part}"), _links(wheel, toolkit, part)
    return _command(wheel, "sh", "-c", _LINK_THE_REST % files, "sh", *folders)


def _can_shadow(wheel: WheelFolder, toolkit: Toolkit) -> bool:
    return wheel.cuda != toolkit.version[:2] and not set(wheel.headers).isdisjoint(toolkit.headers)


def header_fixes(context: BuildContext, toolkit: Toolkit, headers: Iterable[str]) -> list[Fix]:
    """The fix for those of `headers` that the wheels for the toolkit's major version have, if any."""
    matching = [each for each in _wheels(context) if each.cuda[:1] == toolkit.version[:1]]
    found = {name: each for name in headers for each in reversed(matching) if name in each.headers}
    changes, commands = [], []
    for wheel in dict.fromkeys(found.values()):
        folder = f"{wheel.root}/include"
        if _can_shadow(wheel, toolkit):
            folder = _links(wheel, toolkit, "include")
            commands.append(_link_the_rest(wheel, toolkit, "include"))
        changes.append(EnvChange("prepend", "CPATH", folder))
    summary = f"Take {listed(found)} from NVIDIA's wheels"
    summary += ", through links that leave out the toolkit's own headers" if commands else ""
    return [Fix(summary, "safe", env=tuple(changes), commands=tuple(commands))] if found else []


def wheel_of(context: BuildContext, library: Library) -> WheelFolder | None:
    return next((each for each in _wheels(context) if library.folder == f"{each.root}/lib"), None)


def _with_needed(context: BuildContext, wheel: WheelFolder, name: str) -> list[WheelFolder]:
    parts = _NEEDS.get(name, ())
    matching = (each for each in _wheels(context) if each.cuda[:1] == wheel.cuda[:1])
    return [wheel, *(each for each in matching if each.root.rpartition("/")[2] in parts)]


def library_fixes(context: BuildContext, toolkit: Toolkit, names: Iterable[str]) -> list[Fix]:
    """Likewise for libraries. A wheel has only the versioned name, so they always need links."""
    found: dict[str, tuple[Library, WheelFolder]] = {}
    for name in names:
        for copy in (
            context.toolchain.copies(name) if context.toolchain and name not in _NEVER_BORROWED else ()
        ):
            if (
                (wheel := wheel_of(context, copy))
                and wheel.cuda[:1] == toolkit.version[:1]
                and not copy.problem
            ):
                found.setdefault(name, (copy, wheel))
    commands, changes = [], []
    for name, (copy, wheel) in found.items():
        folder = _links(wheel, toolkit, "lib")
        # A library needs others, as cuSOLVER does cuBLAS, and before CUDA 13 each has its own folder.
        commands += [_link_the_rest(each, toolkit, "lib") for each in _with_needed(context, wheel, name)]
        commands.append(_command(wheel, "ln", "-sfn", copy.path, f"{folder}/lib{name}.so"))
        changes.append(EnvChange("prepend", "LIBRARY_PATH", folder))
        changes.append(EnvChange("prepend", "LD_LIBRARY_PATH", folder))
    summary = (
        f"Take {listed(f'lib{name}' for name in found)} from NVIDIA's wheels, through links that -l finds"
    )
    env, steps = tuple(dict.fromkeys(changes)), tuple(dict.fromkeys(commands))
    return [Fix(summary, "safe", env=env, commands=steps)] if found else []
