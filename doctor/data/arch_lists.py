"""The lists of architectures that a build takes from CUDAARCHS and TORCH_CUDA_ARCH_LIST."""

import re
from collections.abc import Iterable

from gpudoctor.core.archs import Code, serves
from gpudoctor.facts.build_context import BuildContext
from gpudoctor.facts.toolchain import Toolkit, TorchExtensions

CMAKE, TORCH = "CUDAARCHS", "TORCH_CUDA_ARCH_LIST"
# One for each generation of desktop and data-centre GPUs, for a build whose target is not known.
_COMMON = (60, 70, 75, 80, 86, 90, 100, 120)

Entries = dict[str, tuple[Code, ...]]
"""A list's entries as written, and the code that each asks for: none for `native` or a mistake."""


def _codes(number: str, cubin: bool, ptx: bool) -> tuple[Code, ...]:
    wanted = {f"sm_{number}": cubin, f"compute_{number}": ptx}
    return tuple(code for name, is_wanted in wanted.items() if is_wanted and (code := Code.parse(name)))


def cmake_entries(value: str) -> Entries:
    entries = {}
    for entry in filter(None, value.split(";")):
        number, _, kind = entry.partition("-")
        entries[entry] = _codes(number, kind in ("", "real"), kind in ("", "virtual"))
    return entries


def torch_entries(value: str, torch: TorchExtensions | None) -> Entries:
    """Split as torch splits it, so that a doubled separator leaves an empty entry."""
    if torch:
        for name, archs in torch.named_archs.items():
            value = value.replace(name, archs)
    if not value:
        return {}
    entries = {}
    for entry in re.split("[; ]", value):
        match = re.fullmatch(r"([0-9]{1,2})\.([0-9][af]?)(\+PTX)?", entry)
        entries[entry] = _codes(match[1] + match[2], True, bool(match[3])) if match else ()
    return entries


def left_out(value: str, gpus: Iterable[int]) -> list[int]:
    """The GPUs that a list in torch's form does not serve. Empty if it has an entry such as `Hopper`."""
    entries = torch_entries(value, None).values()
    left = [sm for sm in gpus if not any(serves(each, sm) for each in entries)]
    return left if entries and all(entries) else []


def entries_of(name: str, context: BuildContext) -> Entries:
    value = context.environment.get(name) or ""
    return cmake_entries(value) if name == CMAKE else torch_entries(value, context.torch)


def common(toolkit: Toolkit) -> list[int]:
    return [sm for sm in _COMMON if sm in toolkit.sms]


def torch_knows(entry: str, torch: TorchExtensions | None) -> bool:
    return not (torch and torch.archs) or entry.removesuffix("+PTX") in torch.archs


def _intended_sms(entry: str) -> list[int]:
    """The GPUs that an entry is for, however it is misspelt: `sm_86`, `8.6`, `80,86`."""
    pairs = re.findall(r"(?<![0-9])([1-9][0-9]?)\.?([0-9])(?![0-9])", entry)
    return [int(major + minor) for major, minor in pairs]


def _dotted(sm: int) -> str:
    return f"{sm // 10}.{sm % 10}"


def _for_gpus(name: str, toolkit: Toolkit, gpus: list[int], torch: TorchExtensions | None) -> list[str]:
    if name == CMAKE:
        codes = filter(None, map(toolkit.code_for, gpus))
        return [f"{code.sm}" if code.kind == "cubin" else f"{code.sm}-virtual" for code in codes]
    both = Toolkit(archs=tuple(f"sm_{sm}" for sm in toolkit.sms if torch_knows(_dotted(sm), torch)))
    codes = filter(None, map(both.code_for, gpus))
    return [_dotted(code.sm) + ("+PTX" if code.kind == "ptx" else "") for code in codes]


def best_value(name: str, context: BuildContext, toolkit: Toolkit) -> str:
    """The user's entries that the toolkit builds, and the nearest for the others and for each GPU.

    Empty where the build's own default is best.
    """
    entries, torch, gpus = entries_of(name, context), context.torch, context.target.archs
    if list(entries) in (["all"], ["all-major"], ["OFF"]) and name == CMAKE:
        return next(iter(entries))
    kept = {
        entry: codes
        for entry, codes in entries.items()
        if codes and all(map(toolkit.accepts, codes)) and (name == CMAKE or torch_knows(entry, torch))
    }
    built = [code for codes in kept.values() for code in codes]
    wanted = [sm for entry in entries if entry not in kept for sm in _intended_sms(entry)] + list(gpus)
    values = [*kept, *_for_gpus(name, toolkit, [sm for sm in wanted if not serves(built, sm)], torch)]
    if not values and name == TORCH and torch:  # With no GPU visible, torch has no default.
        values = [_dotted(sm) for sm in common(toolkit) if torch_knows(_dotted(sm), torch)]
        values[-1:] = [f"{last}+PTX" for last in values[-1:]]
    return ";".join(dict.fromkeys(values))
