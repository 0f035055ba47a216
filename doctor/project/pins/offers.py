"""Which of the known builds a requirement's specifier and indexes admit."""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from gpudoctor.core.specifiers import admits, is_same_version, ordered, public, tag_of
from gpudoctor.data import builds, cuda
from gpudoctor.data.builds import TORCH_FAMILY, Build
from gpudoctor.facts.declarations import Indexes
from gpudoctor.project.pins.wants import exact_version

PYPI, UNKNOWN, EVERY_TAG = "", "?", "*"
NOT_IN_TABLE = "not in the table of builds"
_PYPI = re.compile(
    r"(?:https?://)?(?:pypi\.(?:python\.)?org|pypi\.(?:tuna\.tsinghua|mirrors\.ustc|douban(?:io)?)\.[\w.]+"
    r"|(?:mirrors?\.[\w.-]+|repo\.huaweicloud\.com)(?:/\w+)?/pypi)(?:/|$)"
)
_TAG = re.compile(
    r"(?:/whl|torch[\w-]*)(?:/(?:nightly|test|lts/[\d.]+))?/(cu\d{2,3}|cpu|rocm[\d.]+|xpu)(?:/|$)"
)
_EVERY_TAG = re.compile(r"torch_stable\.html$|pytorch\.org/whl(?:/torch\w*)?/?$")
# Indexes of other things, which hold no build of a package in the table.
_UNRELATED = re.compile(
    r"pypi\.(?:ngc\.)?nvidia\.com|pyg\.org|pytorch-geometric\.com|openmmlab\.com|data\.dgl\.ai|jax-releases/"
    r"|fbaipublicfiles\.com|flashinfer\.ai|libtpu"
)
_ONNX_RUNTIME = re.compile(r"(?i)/_packaging/(?:onnxruntime|ort-)")
_ON_TORCH_INDEXES = (*TORCH_FAMILY, "xformers")


class Offer(NamedTuple):
    known: list[Build]
    """Oldest first, which is the order of pip's liking."""
    tagged: list[Build]
    """Builds that the table lacks, and of which a tag tells the CUDA."""
    doubt: str
    """Why a build of which nothing is known may be taken."""


def _origins_at(url: str, name: str) -> Iterator[str]:
    tag = _TAG.search(url)
    if not url or _PYPI.match(url):
        yield PYPI
    elif tag or _EVERY_TAG.search(url):
        if name in TORCH_FAMILY:
            yield tag[1] if tag else EVERY_TAG
        elif name in _ON_TORCH_INDEXES:
            yield UNKNOWN
    elif _ONNX_RUNTIME.search(url):
        if name.startswith("onnxruntime"):
            yield UNKNOWN
    elif not _UNRELATED.search(url):
        yield UNKNOWN


def origins(name: str, indexes: Indexes) -> set[str]:
    """PyPI, an unknown index, or the tags of PyTorch's indexes."""
    if indexes.torch_backend and name in _ON_TORCH_INDEXES:
        is_known = name in TORCH_FAMILY and indexes.torch_backend != "auto"
        return {indexes.torch_backend if is_known else UNKNOWN}
    urls = (
        *indexes.find_links,
        *(() if indexes.no_index else (indexes.index_url, *indexes.extra_index_urls)),
    )
    return {each for url in urls for each in _origins_at(url, name)} or {UNKNOWN}


def _tagged(name: str, version: str, tag: str, cpu: str) -> Build | None:
    for_gpu = not re.match("cpu|rocm|xpu", tag)
    built_for = cuda.of_tag(tag.partition(".")[0]) or cuda.named_in(f"-{tag}")
    if for_gpu and not built_for:
        return None
    return Build(name=name, version=f"{public(version)}+{tag}", cpu=cpu, for_gpu=for_gpu, cuda=built_for)


@lru_cache(maxsize=1024)
def offer(name: str, specifier: str, indexes: Indexes, cpu: str) -> Offer:
    version = exact_version(specifier)
    places = {tag_of(version)} if tag_of(version) else origins(name, indexes)
    known = [
        each
        for each in builds.releases(name, cpu)
        if (tag_of(each.version) in places or EVERY_TAG in places)
        and (not version or is_same_version(public(each.version), public(version)))
        and admits(specifier, each.version)
    ]
    lacking = sorted(places - {PYPI, UNKNOWN, EVERY_TAG} - {tag_of(each.version) for each in known})
    on_pypi = [each.version for each in known if not each.index]
    guesses = [_tagged(name, version or max(on_pypi, key=ordered, default=""), each, cpu) for each in lacking]
    doubt = ""
    if (
        UNKNOWN in places
        or None in guesses
        or (EVERY_TAG in places and not any(each.index for each in known))
    ):
        doubt = "an unknown index may have another build"
    elif PYPI in places and not known:
        doubt = NOT_IN_TABLE
    return Offer(known, list(filter(None, guesses)), doubt)
