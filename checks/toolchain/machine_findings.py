"""Findings about the machine's toolchain, reported by the checks in `checks.project`."""

import os
from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.checks.remedies.toolkit import install_part, install_toolkit
from gpudoctor.checks.toolchain import wheel_parts
from gpudoctor.core.archs import Code
from gpudoctor.core.findings import Command, EnvChange, Finding, Fix, fail, finding, warn
from gpudoctor.core.paths import folder_of
from gpudoctor.core.units import format_version
from gpudoctor.core.wording import listed
from gpudoctor.data import arch_lists, toolkits
from gpudoctor.data import build_plan as plan
from gpudoctor.facts.build_context import BuildContext
from gpudoctor.facts.project_build import DRIVER_LIBRARIES
from gpudoctor.facts.toolchain import Library, Toolchain, Toolkit

_LINK_FOLDER = "/usr/local/lib"
_MAX_COPIES_SHOWN = 4


def is_dropped(toolkit: Toolkit, code: Code) -> bool:
    span = toolkits.lifetime(f"sm_{code.sm}")
    return code.sm < toolkit.sms[0] or bool(span and span[1] and span[1] < toolkit.version[:2])


def _known_toolkit(context: BuildContext) -> Toolkit | None:
    toolkit = context.toolkit
    is_known = toolkit and toolkit.archs and (toolkit.nvcc or toolkits.is_in_table(toolkit.version))
    return toolkit if context.wanted and is_known else None


def supported_archs(toolkit: Toolkit) -> tuple[str, str]:
    return "toolkit", f"{toolkit.nvcc or plan.release(toolkit)} builds for {' '.join(map(str, toolkit.sms))}"


def _variables(context: BuildContext, toolkit: Toolkit, old: bool) -> Iterator[Finding]:
    for name, system in ((arch_lists.CMAKE, "cmake"), (arch_lists.TORCH, "torch")):
        refused = [
            entry
            for entry, codes in arch_lists.entries_of(name, context).items()
            if codes and not toolkit.accepts(codes[0]) and is_dropped(toolkit, codes[0]) == old
        ]
        if refused and context.may_build(system):
            changes = plan.arch_changes(context, plan.best_toolkit(context) or toolkit, name)
            verb = "no longer builds for" if old else "does not know"
            yield fail(
                f"{name} asks for {listed(refused)}, which {plan.release(toolkit)} {verb}",
                evidence=[("set", f"{name}={context.environment.get(name)}"), supported_archs(toolkit)],
                fixes=plan.env_fix(f"Keep {name} to what the toolkit builds", changes),
            )


def archs_too_old(context: BuildContext) -> Iterator[Finding]:
    """`arch-too-old-for-toolkit`: in the environment's lists, and the GPU itself."""
    if not (toolkit := _known_toolkit(context)):
        return
    yield from _variables(context, toolkit, old=True)
    for sm in context.target.archs:
        if not toolkit.code_for(sm):
            span = toolkits.lifetime(f"sm_{sm}")
            last = span[1] if span else None
            yield fail(
                f"{plan.release(toolkit)} cannot build for the GPU, which is sm_{sm}",
                evidence=[
                    supported_archs(toolkit),
                    *([("last", f"CUDA {format_version(last)}")] if last else []),
                ],
                fixes=[*plan.switch_toolkit(context), install_toolkit(context, last or ())],
            )


def archs_too_new(context: BuildContext) -> Iterator[Finding]:
    """`arch-too-new-for-toolkit`: in the environment's lists, and the GPU itself."""
    if not (toolkit := _known_toolkit(context)):
        return
    yield from _variables(context, toolkit, old=False)
    for sm in context.target.archs:
        if sm not in toolkit.sms and (code := toolkit.code_for(sm)):
            span = toolkits.lifetime(f"sm_{sm}")
            changes = plan.arch_changes(context, plan.best_toolkit(context) or toolkit)
            how = "runs there as it is" if code.kind == "cubin" else "the driver compiles at first use"
            yield warn(
                f"{plan.release(toolkit)} does not know the GPU, so a build for `native` or sm_{sm} fails",
                evidence=[supported_archs(toolkit), ("nearest", f"{code}, which {how}")],
                fixes=[
                    *plan.env_fix(f"Build for {code}", changes),
                    *([install_toolkit(context, span[0])] if span else []),
                ],
            )


def _state(copy: Library) -> str:
    if copy.problem:
        return f"{copy.path} {copy.problem}"
    if not copy.linkable:
        return f"{copy.path} has a version in its name, which -l does not take"
    what = "is a stub" if copy.stub else "is"
    return f"{copy.path} {what} in a folder that the linker does not search"


def _candidates(context: BuildContext, name: str, copies: list[Library]) -> list[Library]:
    """The copies worth linking, best first: stubs for the driver's libraries, and real files for the rest."""
    best, driver = plan.best_toolkit(context), name in DRIVER_LIBRARIES
    found = context.toolchain.toolkits if context.toolchain else ()
    owners = {folder: each for each in reversed(found) for folder in (*each.stub_dirs, *each.library_dirs)}
    # Another toolkit's cudart or cuBLAS would not match the headers.
    usable = [
        each for each in copies if not each.problem and (driver or owners.get(each.folder, best) == best)
    ]
    return sorted(
        usable, key=lambda each: (not each.linkable, each.stub != driver, owners.get(each.folder) != best)
    )


def _link_fixes(context: BuildContext, name: str, copies: list[Library]) -> Iterator[Fix]:
    toolkit = plan.best_toolkit(context)
    others = [
        each
        for each in copies
        if not toolkit or each.folder in toolkit.library_dirs or not wheel_parts.wheel_of(context, each)
    ]
    usable = _candidates(context, name, others)
    if toolkit and not (usable and usable[0].linkable):
        yield from wheel_parts.library_fixes(context, toolkit, [name])
    if usable:
        best = usable[0]
        search = (EnvChange("prepend", "LIBRARY_PATH", best.folder),)
        if best.linkable:
            yield Fix(f"Put {best.folder} on LIBRARY_PATH, which only the linker reads", "safe", env=search)
        elif "-packages/" in best.folder:
            link = Command(("ln", "-sfn", os.path.basename(best.path), f"{best.folder}/lib{name}.so"))
            yield Fix(f"Give the wheel's library the name lib{name}.so", "safe", env=search, commands=(link,))
        else:
            link = Command(("ln", "-sfn", best.path, f"{_LINK_FOLDER}/lib{name}.so"), root=True)
            yield Fix(f"Give the linker the name lib{name}.so", "safe", commands=(link,))
    if toolkit and not (usable and (usable[0].linkable or usable[0].folder in toolkit.library_dirs)):
        yield install_part(context, toolkit, name)
    elif not usable:
        yield install_toolkit(context)


def library_missing(context: BuildContext, name: str) -> Finding:
    """`ld-missing-*`, for a `-l<name>` that the project uses and that is known not to resolve."""
    copies = context.toolchain.copies(name) if context.toolchain else []
    evidence = [("found", _state(copy)) for copy in copies[:_MAX_COPIES_SHOWN]]
    if context.toolchain and context.toolchain.link_dirs:
        evidence.insert(0, ("searched", ":".join(context.toolchain.link_dirs)))
    return fail(
        f"The linker will not find -l{name}",
        evidence=evidence if copies else [*evidence, ("found", f"no lib{name} on this machine")],
        fixes=_link_fixes(context, name, copies),
    )


def _cudart_missing_on_windows(
    context: BuildContext, toolchain: Toolchain, toolkit: Toolkit
) -> Iterator[Finding]:
    """torch looks in lib\\x64 alone, which conda's toolkit does not have."""
    needed = {"cudart_static": not context.builds("torch"), "cudart": context.torch is not None}
    for name in filter(needed.get, needed):
        copy = toolchain.resolve(name, toolkit.library_dirs)
        if copy and (name == "cudart_static" or toolkit.usual_folders or toolchain.resolve(name)):
            continue
        reach = plan.env_fix("Put its folder on LIB", plan.library_changes(context, toolkit)) if copy else []
        yield finding(
            "warn" if name == "cudart" and not context.builds("torch") else "fail",
            f"The linker will not find {name}.lib, which {'torch' if name == 'cudart' else 'nvcc'} adds",
            evidence=[("found", each.path) for each in toolchain.copies(name)[:_MAX_COPIES_SHOWN]],
            fixes=reach or [install_part(context, toolkit, name)],
        )


def cudart_missing(context: BuildContext) -> Iterator[Finding]:
    """`ld-missing-cudart`: the toolkit lacks the runtime that nvcc links, or the one that torch does."""
    toolchain, toolkit = context.toolchain, context.toolkit
    if not (context.wanted and toolchain and toolkit):
        return
    if context.host.is_windows:
        yield from _cudart_missing_on_windows(context, toolchain, toolkit)
        return
    only_torch = context.builds("torch") and not context.builds("make") and not context.builds("cmake")
    # Where nvcc does not show its commands, it is not known which of the two runtimes it links.
    unknown = not toolkit.host_compiler and toolchain.resolve("cudart", toolkit.nvcc_link_dirs)
    if not only_torch and not unknown and not toolchain.resolve("cudart_static", toolkit.nvcc_link_dirs):
        missing = library_missing(context, "cudart_static")
        yield replace(missing, summary=f"{missing.summary}, which nvcc adds to every program")
    if context.torch and not toolchain.resolve("cudart", toolkit.library_dirs):
        missing = library_missing(context, "cudart")
        summary = f"{missing.summary}, which torch adds to every extension"
        yield replace(missing, status="fail" if context.builds("torch") else "warn", summary=summary)


def cudnn_header_missing(context: BuildContext) -> Iterator[Finding]:
    """`cudnn-header-missing`, for a project that needs cuDNN. Nothing if nvcc finds cudnn.h."""
    toolchain, toolkit = context.toolchain, context.toolkit
    if not toolchain or any(each.searched for each in toolchain.cudnn):
        return
    fixes = [install_part(context, toolkit, "cudnn")] if toolkit else [Fix("Install cuDNN")]
    if whole := next((each for each in toolchain.cudnn if not each.missing), None):
        folder, name = folder_of(whole.header), "INCLUDE" if context.host.is_windows else "CPATH"
        fixes[:0] = plan.env_fix(f"Put {folder} on {name}", (EnvChange("prepend", name, folder),))
    searched = (*(toolkit.include_dirs if toolkit else ()), *toolchain.include_dirs)
    yield fail(
        "The compiler will not find cudnn.h: cuDNN is not part of the toolkit",
        evidence=[
            ("searched", (";" if context.host.is_windows else ":").join(searched)),
            *(("found", each.header) for each in toolchain.cudnn),
        ],
        fixes=fixes,
    )
