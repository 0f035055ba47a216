"""Compiled torch extensions that do not fit the installed torch."""

import os
from collections.abc import Iterator

from gpudoctor.core.declare import check
from gpudoctor.core.findings import Finding, Fix, fail, warn
from gpudoctor.core.settings import Settings
from gpudoctor.facts.extensions import Extensions
from gpudoctor.facts.python import PythonEnvironment


@check("cxx-abi-mismatch", topic="frameworks", scope=("run", "build"))
def cxx_abi_mismatch(
    extensions: Extensions, python: PythonEnvironment, settings: Settings
) -> Iterator[Finding]:
    """The extension was compiled for another build of the framework.

    A compiled extension was built for another torch, and fails to import with `undefined symbol`. torch's
    C++ interface changes with each release, and comes in two string ABIs: `Ss` in the missing symbol marks
    the old, and `__cxx11` the new. A wheel of flash-attn, xformers and the like fits one.

    The check looks up the torch symbols that each installed extension imports, in the installed torch.
    It only warns under `--require` and `--for build`. Rebuild the extension, or take a matching wheel.
    """
    torch = python.distribution("torch", "pytorch") or "the installed torch"
    abi = int(extensions.torch_has_cxx11_abi)
    for each in extensions.broken:
        if each.undefined:
            name = os.path.basename(each.path).partition(".")[0]
            difference = "the other C++ string ABI than" if each.other_abi else "another torch than"
            yield (warn if settings.require or settings.purpose == "build" else fail)(
                f"{name} cannot be imported: it was built for {difference} {torch}",
                evidence=[
                    ("file", each.path),
                    *(("lacks", symbol) for symbol in each.undefined),
                    ("torch", f"built with _GLIBCXX_USE_CXX11_ABI={abi}"),
                ],
                fixes=[
                    Fix("Rebuild its package, with pip's --no-build-isolation and --no-cache-dir"),
                    Fix(f"Install its wheel for {torch} (cxx11abi{'TRUE' if abi else 'FALSE'})"),
                ],
            )
