"""What a CUDA release accepts, from the table: for a toolkit whose nvcc cannot be asked."""

from collections.abc import Callable

from gpudoctor.core.archs import Code
from gpudoctor.core.settings import Settings
from gpudoctor.core.units import Version, parse_version
from gpudoctor.data import cuda, table
from gpudoctor.facts.toolchain import Toolchain, Toolkit

FLAG_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS")
# For each variant, the first SM that has it and the first CUDA that builds it.
_VARIANTS = {"": (0, (0,)), "a": (90, (12, 0)), "f": (100, (12, 9))}


def lifetime(arch: str) -> tuple[Version, Version | None] | None:
    """The first and last CUDA that builds for `arch` (`sm_90a`); None if the table lacks it."""
    if not (code := Code.parse(arch)):
        return None
    first, last = cuda.sm_range(code.sm)
    lowest_sm, since = _VARIANTS[code.variant]
    return (max(first, since), last or None) if first and code.sm >= lowest_sm else None


def is_in_table(version: Version) -> bool:
    """False for a release after the table's last, which may know more architectures than it says."""
    return version[:2] <= parse_version(table("toolkits")["newest"])


def _release(version: Version) -> Version:
    return (*version, 0)[:2]


def archs_of(version: Version) -> tuple[str, ...]:
    names = [f"sm_{sm}{variant}" for sm in sorted(map(int, table("cuda")["sm"])) for variant in _VARIANTS]
    spans = {arch: span for arch in names if (span := lifetime(arch))}
    release = _release(version)
    return tuple(arch for arch, (first, last) in spans.items() if first <= release <= (last or release))


def newest_compiler(version: Version, family: str) -> int | None:
    """The newest major version of `gcc` or `clang` that the release accepts, if that is known."""
    rows = table("toolkits")["compilers"]
    limits = [row[family] for since, row in rows.items() if parse_version(since) <= _release(version)]
    return limits[-1] if limits and is_in_table(version) else None


def first_accepting(family: str, major: int) -> Version | None:
    """The first release that accepts that major version of `gcc` or `clang`."""
    rows = table("toolkits")["compilers"]
    return next((parse_version(since) for since, row in rows.items() if row[family] >= major), None)


def first_accepting_msvc(msc_ver: int) -> Version:
    rows = table("toolkits")["msvc"].items()
    return max((parse_version(since) for least, since in rows if int(least) <= msc_ver), default=())


def described(version: Version) -> Toolkit:
    """A toolkit that is not on this machine, as `--cuda` or an image's tag names it. It has no paths."""
    return Toolkit(
        version=_release(version),
        archs=archs_of(version),
        max_gcc=newest_compiler(version, "gcc"),
        max_clang=newest_compiler(version, "clang"),
    )


def in_use(toolchain: Toolchain | None, settings: Settings) -> Toolkit | None:
    """The toolkit to judge a build against: the one that `--cuda` describes, else this machine's."""
    if settings.cuda:
        return described(settings.cuda)
    toolkit = toolchain.toolkit if toolchain else None
    return toolkit if toolkit and not toolkit.problem else None


def added_flags(variable: Callable[[str], str | None]) -> str:
    """What nvcc adds to every command line. `variable` gives one of the environment."""
    return " ".join(variable(name) or "" for name in FLAG_VARIABLES)
