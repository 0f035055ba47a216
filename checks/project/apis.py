"""Sources that were written for an older CUDA, cuDNN, torch or compiler."""

from collections.abc import Iterator

from gpudoctor.checks.project.sites import BUILD, by_line
from gpudoctor.core.declare import check
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.findings import Finding, Fix, Status, fail, finding
from gpudoctor.core.units import format_version, parse_version
from gpudoctor.core.wording import listed, lower_first
from gpudoctor.facts.ports import LostIncludes, Port, Ports
from gpudoctor.facts.project import Project
from gpudoctor.facts.sites import FfiImport


def _summary(line: list[Port], ports: Ports) -> str:
    first, titles = line[0], dict.fromkeys(use.title for use in line)
    if first.is_clash:
        return f"{first.title} clashes with {first.library}'s"
    if first.from_sm:
        return f"{listed(titles)} cannot be built for sm_{first.from_sm} or later"
    if all(use.since for use in line):
        since = format_version(max(parse_version(use.since) for use in line))
        return f"{listed(titles)} {'was' if len(titles) == 1 else 'were'} removed in {first.library} {since}"
    version = format_version(ports.versions.get(first.library, ())[:2])
    installed = f"{first.library} {version}" if version else f"the installed {first.library}"
    return f"{listed(titles)} {'is' if len(titles) == 1 else 'are'} not in {installed}"


def _fixes(line: list[Port]) -> Iterator[Fix]:
    """The whole port, and then its safe part if it has another."""
    ported = [use for use in line if use.edits]
    safe = [use for use in ported if not use.unsafe]
    for uses in filter(None, (ported, safe if safe != ported else [])):
        first, *others = dict.fromkeys(use.advice for use in uses)
        risks = listed(dict.fromkeys(use.unsafe for use in uses if use.unsafe))
        yield Fix(
            "; ".join([first, *map(lower_first, others)])
            + (f". Check the results: {risks}" if risks else ""),
            "unsafe" if risks else "safe",
            edits=tuple(dict.fromkeys(edit for use in uses for edit in use.edits)),
        )
    for advice, has_port in dict.fromkeys((use.advice, use.has_port) for use in line if not use.edits):
        yield Fix(advice if has_port else f"There is no mechanical port. {advice}")


def _result(doubt: str) -> tuple[Status, list[tuple[str, str]]]:
    if doubt:
        return "warn", [("result", f"this does not compile, but {doubt}")]
    return "fail", [("result", "the file does not compile")]


def _removed(id: str, ports: Ports, doubt: str = "") -> Iterator[Finding]:
    for line in by_line(use for use in ports.uses if use.id == id):
        status, evidence = _result(min(use.doubt for use in line) or doubt)
        yield finding(
            status, _summary(line, ports), evidence=evidence, fixes=_fixes(line), location=line[0].at.location
        )


@check("cuda-api-removed", topic="project", scope=BUILD)
def cuda_api_removed(ports: Ports) -> Iterator[Finding]:
    """The source uses a function, field or header that this CUDA no longer has.

    CUDA 12 removed texture references. CUDA 13 removed `cudaThreadSynchronize` and similar calls, several
    fields of `cudaDeviceProp`, warp intrinsics without `_sync` and old parts of Thrust and CUB, and changed
    some signatures. Comments, strings, code that `#if` excludes for this version, and names that the
    project defines where the file can see them are not reported.

    The fix ports the code. Where no mechanical port exists, the finding says what to use.
    """
    if not ports.versions["CUDA"]:
        raise Unavailable("there is no toolkit to check against; --cuda describes one")
    return _removed("cuda-api-removed", ports)


@check("cudnn-api-removed", topic="project", scope=BUILD)
def cudnn_api_removed(ports: Ports) -> Iterator[Finding]:
    """The source calls a function that this cuDNN no longer has.

    cuDNN 8 removed `cudnnGetConvolutionForwardAlgorithm` and similar calls, and cuDNN 9 the old RNN API.
    Without cuDNN's headers to read, the oldest cuDNN that exists for the toolkit is assumed. Port the
    call as the finding says, or build without cuDNN.
    """
    if not ports.versions["cuDNN"]:
        raise Unavailable("there is no cuDNN or toolkit to check against")
    return _removed("cudnn-api-removed", ports)


@check("torch-thc-headers-removed", topic="project", scope=BUILD)
def torch_thc_headers_removed(ports: Ports) -> Iterator[Finding]:
    """The extension uses the THC API, which torch 1.11 removed.

    The build stops with `THC/THC.h: No such file or directory`, unless the installed torch is older. The fix
    ports the headers, state, streams, checks, allocation and BLAS to ATen and cuBLAS. Code that works on
    `THCudaTensor` must be ported by hand.
    """
    return _removed("torch-thc-headers-removed", ports)


@check("torch-api-removed", topic="project", scope=BUILD)
def torch_api_removed(ports: Ports, project: Project) -> Iterator[Finding]:
    """The extension uses a macro, function or header that this torch no longer has.

    torch 1.5 removed `AT_CHECK`, and from 2.6 `AT_DISPATCH_*` takes `scalar_type()` and not `type()`. The fix
    ports these and headers that moved. With no torch installed they only warn. An extension made with
    `torch.utils.ffi`, which went in torch 1.0, must be rewritten in C++.
    """
    torch = ports.versions["torch"]
    yield from _removed(
        "torch-api-removed", ports, "" if torch else "only with a newer torch, and none is here"
    )
    for site in project.all(FfiImport) if torch >= (1,) else ():
        yield fail(
            "torch.utils.ffi was removed in torch 1.0",
            fixes=[
                Fix("There is no mechanical port. Rewrite the C sources on at::Tensor, as a CUDAExtension")
            ],
            location=site.at.location,
        )


@check("library-api-removed", topic="project", scope=BUILD)
def library_api_removed(ports: Ports) -> Iterator[Finding]:
    """The source uses something that another installed library no longer has.

    These are the rewrites for libraries other than CUDA, cuDNN and torch, such as a plugin's. The
    library's own headers decide whether a name is gone.
    """
    return _removed("library-api-removed", ports)


@check("std-header-not-included", topic="project", scope=("build",))
def std_header_not_included(lost: LostIncludes) -> Iterator[Finding]:
    """The source uses a name without including its header, which another header used to bring along.

    Each release of gcc's library and of Thrust includes less, so old code stops with `'uint32_t' does not
    name a type` or `namespace "thrust" has no member "sort"`. The preprocessor is asked what the library
    headers before the name bring. The fix adds the include.
    """
    for use in lost.uses:
        status, evidence = _result(use.doubt)
        yield finding(
            status,
            f"{use.at.text} needs <{use.header}>, which no header before it includes",
            evidence=evidence,
            fixes=[Fix(f"Include <{use.header}>", "safe", edits=use.edits)],
            location=use.at.location,
        )
