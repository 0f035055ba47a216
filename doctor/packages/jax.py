"""JAX, which reaches the GPU through a plugin that is installed beside it."""

import os
import re
from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.core.specifiers import admits, release_of
from gpudoctor.core.units import parse_version
from gpudoctor.data import cuda
from gpudoctor.facts.frameworks import Companion, Framework
from gpudoctor.facts.python import Distribution, PythonEnvironment
from gpudoctor.packages import contents, cudnn, metadata, package, xla
from gpudoctor.packages.session import Session
from gpudoctor.system import text_files

# The plugin asks each of these for its version as it starts.
_CHECKED = ("cudart", "cufft", "cupti", "cublas", "cublasLt", "cusparse")


def _plugin(python: PythonEnvironment, part: str = "plugin") -> Distribution | None:
    plugins = [each for each in python.distributions if re.fullmatch(rf"jax-cuda\d+-{part}", each.name)]
    return max(plugins, key=lambda each: each.name, default=None)


def _plugin_folder(jax: Framework, python: PythonEnvironment) -> str:
    folders = (f"{entry}/jax_plugins/xla_cuda{jax.cuda[0]}" for entry in python.path)
    return next(filter(os.path.isdir, folders), "")


def identify(folder: str, python: PythonEnvironment) -> Framework | None:
    distribution = metadata.distribution_of(python, folder, "jax")
    text = text_files.read(f"{folder}/version.py")
    version = metadata.assigned(text, "_release_version") or metadata.assigned(text, "_version")
    if not version and not (distribution and distribution.name == "jax"):
        return None
    jax = Framework(
        name="jax", version=version or (distribution.version if distribution else ""), location=folder
    )
    if plugin := _plugin(python) or _plugin(python, "pjrt"):
        return replace(jax, cuda=parse_version(plugin.name))
    jaxlib = python.distribution("jaxlib")
    if jaxlib and "+cuda" in jaxlib.version:  # Before the plugin, jaxlib itself was built for CUDA.
        return replace(jax, cuda=parse_version(jaxlib.version.partition("+")[2])[:1])
    other = any(each.name.startswith("jax-rocm") for each in python.distributions)
    return replace(jax, build="other-gpu" if other else "cpu")


def examine(jax: Framework, python: PythonEnvironment) -> Framework:
    jaxlib = python.module("jaxlib") or ""
    cores = [f"{jaxlib}/{name}" for name in ("libjax_common.so", "xla_extension.so")]
    jax = replace(jax, unknown_options=xla.unknown_flags(next(filter(os.path.exists, cores), "")))
    if jax.build != "cuda":
        return jax
    library = f"{_plugin_folder(jax, python)}/xla_cuda_plugin.so"
    kernels = contents.kernels(library)
    pins = metadata.pins(_plugin(python))
    roots = (os.environ.get("CUDA_ROOT"), os.environ.get("CUDA_HOME"), "/opt/cuda", python.prefix)
    if not os.path.exists(library):
        jax = package.with_lost_files(jax, _plugin(python, "pjrt"))
    return replace(
        xla.with_tools(jax, python, roots),
        pins=pins,
        cudnn=metadata.cudnn_floor(pins),
        code=kernels.code,
        ptx_cuda=kernels.ptx_cuda,
        companions=tuple(_companions(jax, python)),
    )


def _companions(jax: Framework, python: PythonEnvironment) -> Iterator[Companion]:
    jaxlib = python.distribution("jaxlib")
    if jaxlib is None:
        return
    own = metadata.distribution_of(python, jax.location, "jax")
    wanted = metadata.requirements(own.info, extras=False).get("jaxlib", "") if own else ""
    mismatch = "" if admits(wanted, jaxlib.version) else f"{jax} needs jaxlib{wanted}"
    # An old jax has no upper pin, and its import refuses a later jaxlib all the same.
    if not mismatch and jaxlib.release[:3] > release_of(jax.version)[:3] > ():
        mismatch = f"it is newer than {jax}"
    yield Companion(name="jaxlib", version=jaxlib.version, mismatch=mismatch, fatal=bool(mismatch))
    for plugin in filter(None, (_plugin(python), _plugin(python, "pjrt"))):
        mismatch = "" if plugin.release[:3] == jaxlib.release[:3] else f"it does not match {jaxlib}"
        yield Companion(name=plugin.name, version=plugin.version, mismatch=mismatch, fatal=bool(mismatch))


def simulate(jax: Framework, python: PythonEnvironment, session: Session) -> None:
    folder = _plugin_folder(jax, python)
    plugin = f"{folder}/xla_cuda_plugin.so"
    if not folder or not os.path.lexists(plugin):
        return
    for wheel, names in re.findall(r'_load\("(\w+)", \[(.*?)\]', text_files.read(f"{folder}/__init__.py")):
        for name in re.findall(r'"(.*?)"', names):
            session.preload(session.in_wheels(f"nvidia/{wheel}", name=name))
    session.load(plugin)
    for library in _CHECKED:
        session.load(cuda.soname(library, jax.cuda[0]), plugin)
    session.load(cuda.soname("cusolver", jax.cuda[0]), plugin, only_for="jax.numpy.linalg")
    session.load(f"libcudnn.so.{jax.cudnn[0] if jax.cudnn else 9}", plugin)
    cudnn.use(session, jax.cudnn, rarely_used=("ops", "cnn", "adv"))


READER = package.Reader(("jax",), identify, examine, simulate)
