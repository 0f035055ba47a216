"""What torch asks of an extension's build, and the build that all the facts add up to."""

import os
import re

from gpudoctor.core.declare import probe
from gpudoctor.core.errors import Unavailable
from gpudoctor.core.settings import Settings
from gpudoctor.core.units import parse_version
from gpudoctor.data import toolkits
from gpudoctor.facts.build_context import ATEN_CONTEXT, ATEN_INCLUDES, COMPILED, BuildContext, Need
from gpudoctor.facts.driver import CudaProof
from gpudoctor.facts.host import Environment, Host
from gpudoctor.facts.project import Project
from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.facts.target import Target
from gpudoctor.facts.toolchain import BuildSystem, Toolchain, Toolkit, TorchExtensions, TrialBuild
from gpudoctor.system.text_files import read

_LOOKUPS: dict[str, BuildSystem] = {"torch": "torch", "nvcc": "make", "cmake": "cmake"}
_BUILD_FILES = {"Makefile", "makefile", "GNUmakefile", "CMakeLists.txt", "setup.py"}


def parse_torch(version_file: str, cpp_extension: str) -> TorchExtensions:
    values = dict(re.findall(r"""(?m)^(__version__|cuda)\b[^=\n]*= *['"]([^'"\n]*)""", version_file))
    if not (cuda := parse_version(values.get("cuda", ""))):
        raise Unavailable("torch is not built for CUDA")
    flags = cpp_extension.partition("def _get_cuda_arch_flags")[2].partition("\ndef ")[0]
    supported = flags.partition("supported_arches = [")[2].partition("]")[0]
    return TorchExtensions(
        version=values.get("__version__", ""),
        cuda=cuda,
        archs=tuple(re.findall(r"[0-9]+\.[0-9][a-z]?", supported)),
        named_archs=dict(re.findall(r"""\(['"]([A-Z][\w+]*)['"], *['"]([0-9][^'"]*)['"]\)""", flags)),
        takes_native='"native"' in flags or "'native'" in flags,
    )


@probe("torch's version.py and cpp_extension.py", reads="python")
def torch_extensions(python: PythonEnvironment) -> TorchExtensions:
    if not (folder := python.module("torch")):
        raise Unavailable("torch is not installed")
    return parse_torch(read(f"{folder}/version.py"), read(f"{folder}/utils/cpp_extension.py"))


def _toolkit(toolchain: Toolchain | None, settings: Settings, systems: set[str]) -> Toolkit | None:
    """Where CUDA_HOME and PATH disagree, the kind of the project's build decides."""
    if toolchain and not settings.cuda:
        for system, lookup in _LOOKUPS.items():
            if system in systems and (found := toolchain.toolkit_for(lookup)) and not found.problem:
                return found
    return toolkits.in_use(toolchain, settings)


def _is_one_build(project: Project) -> bool:
    return (
        len({os.path.dirname(path) for path in project.sources if os.path.basename(path) in _BUILD_FILES})
        <= 1
    )


def _is_caffe_file(path: str) -> bool:
    return (
        path.endswith("Makefile.config.example")
        or "/src/caffe/" in f"/{path}"
        or "/python/caffe/" in f"/{path}"
    )


def _needs(project: Project) -> tuple[Need, ...]:
    """Less the headers that the project brings itself."""
    own = {path.rpartition("/")[2] for path in project.sources}
    needs = project.all(Need)
    return tuple(need for need in needs if need.kind != "header" or os.path.basename(need.at.text) not in own)


def _compiled_headers(project: Project, needs: tuple[Need, ...], toolkit: Toolkit | None) -> frozenset[str]:
    """Following includes reads the sources again, so it is done only where it can change a verdict."""
    in_headers = {
        need.name for need in needs if need.kind == "header" and not need.at.path.endswith(COMPILED)
    }
    if ATEN_CONTEXT in in_headers:
        in_headers = {*in_headers, *ATEN_INCLUDES} - {ATEN_CONTEXT}
    if not (toolkit and toolkit.nvcc and in_headers.difference(toolkit.headers) and _is_one_build(project)):
        return frozenset()
    from gpudoctor.project.compiled_headers import compiled_headers

    return compiled_headers(project)


@probe("the toolchain, the project and the flags", reads="facts")
def build_context(
    settings: Settings,
    target: Target,
    toolchain: Toolchain | None,
    cuda: CudaProof | None,
    host: Host | None,
    environment: Environment | None,
    python: PythonEnvironment | None,
    torch: TorchExtensions | None,
    trial: TrialBuild | None,
    project: Project | None,
) -> BuildContext:
    needs = _needs(project) if project else ()
    systems = {need.name for need in needs if need.kind == "system"}
    toolkit = _toolkit(toolchain, settings, systems)
    return BuildContext(
        wanted=settings.purpose == "build" or bool(project and project.has_cuda_sources),
        toolchain=None if settings.cuda else toolchain,
        toolkit=toolkit,
        host=host or Host(),
        environment=environment or Environment(),
        target=target,
        sees_gpu=bool(cuda and cuda.devices),
        python=python,
        torch=torch if ("torch" in systems or not project) and not settings.cuda else None,
        trial=trial,
        cuda_sources=sum(path.endswith(".cu") for path in project.sources) if project else None,
        has_one_build=bool(project and _is_one_build(project)),
        caffe=bool(project and any(map(_is_caffe_file, project.sources))),
        needs=needs,
        compiled_headers=_compiled_headers(project, needs, toolkit) if project else frozenset(),
    )
