"""The text of `gpudoctor libs`: a line for each library, with what it hides under it."""

import os
from collections.abc import Iterator

from gpudoctor.commands.libs import Libs
from gpudoctor.core.wording import plural
from gpudoctor.facts.dependency import Dependency
from gpudoctor.report.terminal import Terminal

_WIDEST_NAME = 32
_SYMBOLS_SHOWN = 20
_WHEN = {"start": "", "first call": "delay-loaded", "run time": "opened at run time"}


def _details(library: Dependency) -> Iterator[tuple[str, str]]:
    if library.problem and library.path:
        yield "but", library.problem
    if library.problem and library.needed_by:
        yield "for", library.needed_by
    yield from (("hides", path) for path in library.shadowed)
    yield from (("skips", f"{each.path}: {each.problem}") for each in library.skipped)


def _library_lines(library: Dependency, width: int, terminal: Terminal) -> Iterator[str]:
    status = "fail" if library.is_missing else "skip" if library.problem or library.assumed else "pass"
    remarks = [library.how, _WHEN[library.when], "optional" if library.optional and library.problem else ""]
    place = "assumed" if library.assumed else library.path or library.problem
    text = f"{place}   ({'; '.join(filter(None, remarks))})".removesuffix("   ()")
    yield terminal.line(f"{terminal.mark(status)} {library.name:<{width}}  ", text, status, wrap=False)
    for label, detail in _details(library):
        yield terminal.line(f"    {label:<7}", detail, "label", wrap=False)


def _verdict(libs: Libs) -> str:
    missing = sum(library.is_missing for library in libs.libraries)
    total = f"{len(libs.libraries)} {'library' if len(libs.libraries) == 1 else 'libraries'}"
    if missing:
        return f"FAILED: {missing} of {total} cannot be loaded"
    if libs.undefined_symbols:
        return f"FAILED: {plural(len(libs.undefined_symbols), 'symbol')} undefined"
    return f"OK: {total}, none missing"


def render(libs: Libs, terminal: Terminal) -> str:
    lines = []
    if libs.files:
        several = f"{len(libs.files)} files in {os.path.commonpath(libs.files)}" if libs.files[1:] else ""
        inside = f", loaded into {libs.program}" if libs.program else ""
        lines.append(terminal.line("", f"{several or libs.files[0]}   ({libs.machine}{inside})", wrap=False))
    width = min(max((len(library.name) for library in libs.libraries), default=0), _WIDEST_NAME)
    for library in libs.libraries:
        lines += _library_lines(library, width, terminal)
    for each in libs.undefined_symbols[:_SYMBOLS_SHOWN]:
        text = f"{each.symbol}   (needed by {os.path.basename(each.needed_by)})"
        lines.append(terminal.line(f"{terminal.mark('fail')} undefined symbol  ", text, "fail", wrap=False))
    if libs.undefined_symbols[_SYMBOLS_SHOWN:]:
        lines.append("  and more, which --format json lists")
    lines += [terminal.line(f"{terminal.mark('note')} ", note, "note") for note in libs.notes]
    return "\n".join([*lines, "", _verdict(libs)])
