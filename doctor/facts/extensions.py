"""Broken torch extensions: those in torch's cache, and in old snapshots the installed ones too."""

from typing import ClassVar

from msgspec import Struct

from gpudoctor.core.fact import Fact


class BrokenExtension(Struct, frozen=True):
    path: str
    undefined: tuple[str, ...] = ()
    """The first few of torch's symbols that it imports and the installed torch lacks."""
    other_abi: bool = False
    """True if it was compiled with the other `_GLIBCXX_USE_CXX11_ABI` than torch."""
    libstdcxx: str = ""
    """The libstdc++ that it gets, if that lacks `versions`."""
    versions: tuple[str, ...] = ()


class Extensions(Fact, frozen=True, kw_only=True):
    key: ClassVar[str] = "extensions"
    broken: tuple[BrokenExtension, ...] = ()
    torch_has_cxx11_abi: bool = True
