"""Whether the toolkit has the headers and link libraries that the build needs."""

from collections.abc import Iterator

from gpudoctor.checks.per_package import with_packages
from gpudoctor.checks.remedies.toolkit import install_part, install_parts
from gpudoctor.checks.toolchain.wheel_parts import header_fixes, library_fixes
from gpudoctor.core.declare import check
from gpudoctor.core.findings import Command, Finding, Fix, fail, finding, warn
from gpudoctor.core.paths import folder_of
from gpudoctor.core.settings import Settings
from gpudoctor.core.wording import listed
from gpudoctor.data import build_plan as plan
from gpudoctor.facts.build_context import ATEN_CONTEXT, ATEN_INCLUDES, BuildContext
from gpudoctor.facts.job import Job
from gpudoctor.facts.toolchain import CCCL_HEADERS, Toolkit

# The part of the toolkit that brings each header.
_ESSENTIAL = {"cuda_runtime.h": "cudart", "crt/host_config.h": "nvcc"}
_OPTIONAL = {
    "cublas_v2.h": "cublas", "cusparse.h": "cusparse", "cusolverDn.h": "cusolver", "curand.h": "curand",
    "cufft.h": "cufft", "nvrtc.h": "nvrtc", "nvml.h": "nvidia-ml", "cuda_profiler_api.h": "profiler",
    "npp.h": "npp", "nccl.h": "nccl",
}  # fmt: skip
_INCLUDED_BY = {"nv/target": "cuda_fp16.h"}
_FIRST_WITH_NV_TARGET = (12, 2)
_LINK_FOLDER = "/usr/local/lib/cuda-link"


def _headers_that_include(header: str) -> tuple[str, ...]:
    return (header, ATEN_CONTEXT) if header in ATEN_INCLUDES else (header,)


def _searched(toolkit: Toolkit) -> tuple[str, str]:
    own = "the compiler's own folders"
    return "searched", f"{' '.join(toolkit.include_dirs)} and {own}" if toolkit.include_dirs else own


def _header_fixes(context: BuildContext, toolkit: Toolkit, headers: list[str]) -> list[Fix]:
    """The wheels come first if they have every header."""
    install = install_parts(context, toolkit, [_OPTIONAL[header] for header in headers])
    borrowed = header_fixes(context, toolkit, headers)
    is_whole = all(header_fixes(context, toolkit, [header]) for header in headers)
    return [*borrowed, install] if is_whole else [install, *borrowed]


def parts_from_wheels(context: BuildContext, toolkit: Toolkit) -> list[Fix]:
    """For a build that is not known: every library of the toolkit's that only the wheels have."""
    lacking = {
        name: part for name, part in _OPTIONAL.items() if name not in toolkit.headers and part != "nccl"
    }
    toolchain = plan.machine(context)
    unlinked = [part for part in lacking.values() if not toolchain.resolve(part, toolkit.library_dirs)]
    return [*header_fixes(context, toolkit, lacking), *library_fixes(context, toolkit, unlinked)]


@check("toolkit-dev-headers-missing", topic="toolchain", scope=("build", "run"), caused_by=["nvcc-broken"])
def toolkit_dev_headers_missing(
    context: BuildContext, job: Job | None, settings: Settings
) -> Iterator[Finding]:
    """The toolkit lacks headers that the build, or a package that compiles as it runs, includes.

    conda, pip and slim images split the toolkit into parts, and nvcc can be there without the
    runtime's headers, or cuBLAS's. Every build needs cuda_runtime.h. A library's header is asked for
    only if the project includes it outside any #if, or includes ATen's CUDA context, which does. That
    is a warning where the file may never be compiled: a header that no source includes, or one of a
    project's many builds.

    If NVIDIA's wheels in the Python environment have the headers, for the same major version of CUDA,
    the fix puts them on CPATH. Where they could hide the toolkit's own, it links only the missing ones.

    From CUDA 12.2, CuPy needs the runtime's headers for its kernels, and runtime images lack them.
    """
    return with_packages("toolkit-dev-headers-missing", job, settings, lambda: _lacking_headers(context))


def _lacking_headers(context: BuildContext) -> Iterator[Finding]:
    _, toolkit = plan.working(context)
    # Before CUDA 9, host_config.h was not under crt.
    if essential := [each for each in _ESSENTIAL if each not in toolkit.headers and toolkit.version >= (9,)]:
        install = install_parts(context, toolkit, [_ESSENTIAL[header] for header in essential])
        yield fail(
            f"The compiler will not find {listed(essential)}",
            evidence=[_searched(toolkit)],
            fixes=[*plan.switch_toolkit(context), install],
        )
    places = {
        header: place
        for header in _OPTIONAL
        if header not in toolkit.headers
        and (place := next(filter(None, map(context.included, _headers_that_include(header))), None))
    }
    if places:
        sure = any(context.surely_includes(way) for header in places for way in _headers_that_include(header))
        extent = "" if sure else ", for the parts that include them"
        yield finding(
            "fail" if sure else "warn",
            f"The compiler will not find {listed(places)}{extent}",
            evidence=[
                *(("needed", f"{name} at {at.path}:{at.line}") for name, at in places.items()),
                _searched(toolkit),
            ],
            fixes=_header_fixes(context, toolkit, list(places)),
            location=next(iter(places.values())),
        )


@check(
    "cccl-headers-missing",
    topic="toolchain",
    scope=("build",),
    caused_by=["nvcc-broken", "toolkit-dev-headers-missing"],
)
def cccl_headers_missing(context: BuildContext) -> Iterator[Finding]:
    """The toolkit lacks CCCL: Thrust, CUB and libcu++.

    CCCL is a package of its own under conda and pip. A project that includes Thrust or CUB needs it,
    and from CUDA 12.2 so does cuda_fp16.h, which stops with "nv/target: No such file or directory".
    """
    _, toolkit = plan.working(context)
    needed = {header: context.included(header) for header in CCCL_HEADERS}
    if toolkit.version >= _FIRST_WITH_NV_TARGET:
        needed["nv/target"] = context.included("cuda_fp16.h") or context.place("system", "torch")
    missing = [header for header in needed if header not in toolkit.headers]
    place = next(filter(None, map(needed.get, missing)), None)
    if place or ("nv/target" in missing and context.cuda_sources is None):
        sure = any(context.surely_includes(_INCLUDED_BY.get(each, each)) for each in missing)
        yield finding(
            "fail" if sure else "warn",
            "The toolkit lacks CCCL, which Thrust, CUB and cuda_fp16.h need",
            evidence=[("missing", listed(missing)), _searched(toolkit)],
            fixes=[install_part(context, toolkit, "cccl")],
            location=place,
        )


@check("cudnn-headers-incomplete", topic="toolchain", scope=("build",))
def cudnn_headers_incomplete(context: BuildContext) -> Iterator[Finding]:
    """cudnn.h is there without the headers that it includes.

    From cuDNN 8 the header is split into cudnn_version.h, cudnn_ops.h and more. Old instructions copy
    only cudnn.h into the toolkit. Copy every cudnn*.h from the same archive, or install the package.
    """
    toolchain, toolkit = plan.working(context)
    cudnn = next((each for each in toolchain.cudnn if each.searched), None)
    place = context.included("cudnn.h")
    optional = context.place("optional-header", "cudnn.h")
    if cudnn and cudnn.missing and (place or optional or context.cuda_sources is None):
        folder = folder_of(cudnn.header)
        yield finding(
            "fail" if place else "warn",
            f"cudnn.h includes {listed(cudnn.missing[:2])}, which the compiler will not find",
            evidence=[("header", cudnn.header), ("missing", " ".join(cudnn.missing))],
            fixes=[
                Fix(f"Copy every cudnn*.h of that release into {folder}"),
                install_part(context, toolkit, "cudnn"),
            ],
            location=place or optional,
        )


@check(
    "ld-stub-soname-missing",
    topic="toolchain",
    scope=("build",),
    caused_by=["ld-missing-nvml", "ld-missing-libcuda"],
)
def ld_stub_soname_missing(context: BuildContext) -> Iterator[Finding]:
    """A shared library will link against a stub, but a program that uses it will not.

    The stubs libcuda.so and libnvidia-ml.so call themselves `.so.1`. When a program links against a
    library that was built with them, the linker looks for that name, and on a machine with no driver
    it stops with "libnvidia-ml.so.1, needed by ..., not found". Give it the name through
    `-rpath-link`, which holds for the link alone. Never put a stub on LD_LIBRARY_PATH.
    """
    toolchain, toolkit = plan.working(context)
    for name in ("cuda", "nvidia-ml"):
        place, copies = context.place("shared-link", name), toolchain.copies(name)
        stub = toolchain.resolve(name, toolkit.stub_dirs)
        if place and stub and all(each.stub or each.problem for each in copies):
            link = ("ln", "-sfn", stub.path, f"{_LINK_FOLDER}/lib{name}.so.1")
            commands = (Command(("mkdir", "-p", _LINK_FOLDER), root=True), Command(link, root=True))
            rpath = Fix(
                f"Link with -Wl,-rpath-link,{_LINK_FOLDER}, after making that folder", commands=commands
            )
            yield warn(
                f"With only a stub here, a program that links to a library using -l{name} will not link",
                evidence=[("stub", stub.path), ("missing", f"lib{name}.so.1")],
                fixes=[Fix(f"Add -l{name} to the program's own link too"), rpath],
                location=place,
            )
