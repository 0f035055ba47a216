"""CUDA's libraries and cuDNN, as each framework gets them."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpudoctor.checks.libraries import library_faults as library
from gpudoctor.checks.libraries import windows_dlls
from gpudoctor.checks.libraries.old_libstdcxx import old_libstdcxx
from gpudoctor.checks.per_package import findings, framework_check
from gpudoctor.checks.remedies import wheels
from gpudoctor.checks.remedies.frameworks import suitable
from gpudoctor.checks.remedies.system_packages import install_library, update_libstdcxx
from gpudoctor.checks.rules import framework_rule, predicted_by
from gpudoctor.core.declare import check, summary
from gpudoctor.core.findings import Evidence, Finding, Fix, finding
from gpudoctor.core.paths import file_name, folder_of
from gpudoctor.core.units import format_version, parse_version
from gpudoctor.core.wording import listed
from gpudoctor.data import builds, cuda
from gpudoctor.facts.extensions import Extensions
from gpudoctor.facts.frameworks import CudaLibraries, Fault, Framework
from gpudoctor.facts.job import Job

_FIRST_WHEEL_WITH_EVERY_PART = "9.23"
_OLD_DRIVER = ("driver-too-old",)
_ABSENT = (*_OLD_DRIVER, "cuda-major-mismatch", "cuda-runtime-not-installed")
_OVERWRITTEN = ("nvidia-wheels-overwrite-each-other",)


@summary("libraries")
def libraries_summary(known: CudaLibraries) -> str:
    parts = []
    for title, stem in (("CUDA", "cudart"), ("cuDNN", "cudnn")):
        copies = [
            f"{format_version((parse_version(version) or cuda.split_name(name)[1])[:2])} ({folder.origin})"
            for folder in known.folders
            for name, version in folder.libraries.items()
            if cuda.split_name(name)[0] == stem
        ]
        parts += [f"{title} {', '.join(dict.fromkeys(copies))}"] if copies else []
    return "; ".join(parts) or "no CUDA runtime or cuDNN; programs that bring their own need none"


@framework_check("cuda-major-mismatch", topic="libraries", follows=_OLD_DRIVER)
def major_mismatch(job: Job, framework: Framework) -> Iterator[Finding]:
    """The program was built for another major version of CUDA than the one installed.

    A framework needs one major version of CUDA's libraries, and another is installed. The major version is
    part of each library's name, so libcublas.so.13 cannot stand in for libcublas.so.12. The needs are read
    from the framework's binaries and resolved as the loader would. Major versions can lie side by side: add
    the one that is needed, or change the framework.
    """
    if faults := library.of("cuda-major-mismatch", job, framework):
        built = f"is built for CUDA {framework.cuda[0]}" if framework.cuda else f"needs {faults[0].library}"
        text = f"{framework} {built}, but the libraries here are of another major version"
        missing = [each for each in framework.faults if each.kind == "missing"]
        fixes = library.install_wheels(job, framework, missing)
        other = suitable(job, framework.name)
        same = f"Install {framework.name}=={framework.version}" if fixes else ""
        others = [each for each in other if each.summary != same]
        # TensorFlow's extra brings its compiler too.
        fixes = other if framework.name == "tensorflow" else [*fixes, *others]
        yield library.report(job, framework, faults, text, *fixes)


@framework_check("cuda-runtime-not-installed", topic="libraries", follows=_OLD_DRIVER)
def runtime_not_installed(job: Job, framework: Framework) -> Iterator[Finding]:
    """The CUDA libraries are not installed.

    A framework needs CUDA's libraries, and they are not installed. The driver brings neither the CUDA
    runtime nor cuBLAS, and the wheels of onnxruntime-gpu, CuPy and TensorFlow leave them out unless an
    extra is asked for. ONNX Runtime still lists its CUDA provider, and then runs on the CPU. TensorFlow's
    default wheel is a warning, unless it is required.
    """
    if faults := library.of("cuda-runtime-not-installed", job, framework):
        text = f"{framework} needs CUDA's libraries, which are not installed"
        if framework.name in ("tensorflow", "jax"):
            fixes = suitable(job, framework.name)
        else:
            fixes = library.install_wheels(job, framework, framework.faults)
        yield library.report(job, framework, faults, text, *fixes)


@framework_check("pip-cuda-libs-not-on-loader-path", topic="libraries", follows=_ABSENT)
def wheels_not_reached(job: Job, framework: Framework) -> Iterator[Finding]:
    """CUDA's libraries are installed by pip, where the framework's loader does not look.

    NVIDIA's wheels unpack into site-packages/nvidia, which is on no search path. torch and JAX reach
    there by themselves; ONNX Runtime does so only after `onnxruntime.preload_dlls()`, or when torch was
    imported first. Putting the folders on LD_LIBRARY_PATH works for every program, as PATH does on
    Windows for all but Python's own modules, which need `os.add_dll_directory`. Given a project that
    loads them before each of its sessions, it is a warning.
    """
    if faults := library.of("pip-cuda-libs-not-on-loader-path", job, framework):
        text = f"{framework} does not find {library.names(faults)} in pip's folders"
        fixes = library.reach(job, framework, faults)
        if library.can_preload(framework):
            fixes.append(Fix("Call onnxruntime.preload_dlls() before the first session"))
        found = library.report(job, framework, faults, text, *fixes)
        if library.loaded_by_project(job, framework):
            result = Evidence("result", "the project loads them before each session; other programs may not")
            found = replace(found, status="warn", evidence=(*found.evidence[:-1], result))
        yield found


@framework_check("cuda-libs-not-on-loader-path", topic="libraries", follows=_ABSENT)
def toolkit_not_reached(job: Job, framework: Framework) -> Iterator[Finding]:
    """CUDA's libraries are in a toolkit or a conda environment, where the loader does not look.

    Neither CUDA_HOME nor PATH tells the loader anything. The folder must be on LD_LIBRARY_PATH, or in
    /etc/ld.so.conf.d followed by `ldconfig`. On Windows it must be on PATH; but Python does not search that
    for its modules' DLLs, and CuPy looks in the toolkit that CUDA_PATH names.
    """
    if faults := library.of("cuda-libs-not-on-loader-path", job, framework):
        text = f"{framework} does not find {library.names(faults)}, installed off the loader's path"
        yield library.report(job, framework, faults, text, *library.reach(job, framework, faults))


def _not_installed(framework: Framework, faults: list[Fault]) -> str:
    verb = "are" if len({each.library for each in faults}) > 1 else "is"
    return f"{framework} needs {library.names(faults)}, which {verb} not installed"


@framework_check("cudnn-major-missing", topic="libraries", follows=_ABSENT)
def cudnn_missing(job: Job, framework: Framework) -> Iterator[Finding]:
    """The major version of cuDNN that a framework needs is not installed, or not all of it.

    cuDNN 8 and 9 have different names and cannot stand in for each other. Each is a small front library
    that opens its parts by name as it runs, so the parts are looked for too. From 1.28, ONNX Runtime
    opens a session without cuDNN, and only models with convolutions need it: that is a warning.
    """
    if faults := library.of("cudnn-major-missing", job, framework):
        text = _not_installed(framework, faults)
        yield library.report(job, framework, faults, text, *library.install_wheels(job, framework, faults))


@framework_check("cudnn-older-than-build", topic="libraries", follows=_OVERWRITTEN)
def cudnn_older(job: Job, framework: Framework) -> Iterator[Finding]:
    """A framework gets an older cuDNN than it was built with, and refuses it.

    This is usually a system copy on LD_LIBRARY_PATH, which outranks the wheel's own folder for the
    parts that cuDNN opens as it runs. The GPU still counts as available, and an operation raises later.
    The version is read from the library that would answer, and compared with the framework's pin.
    """
    if faults := library.of("cudnn-older-than-build", job, framework):
        got = format_version(faults[0].picked.version) if faults[0].picked else ""
        built = f"cuDNN {format_version(framework.cudnn)}" if framework.cudnn else "a newer cuDNN"
        text = f"{framework} was built with {built}, and gets {got or 'an older one'}"
        yield library.report(job, framework, faults, text, *library.restore(job, framework, faults))


@framework_check("cudnn-mixed-copies", topic="libraries", follows=("cudnn-older-than-build", *_OVERWRITTEN))
def cudnn_mixed(job: Job, framework: Framework) -> Iterator[Finding]:
    """A framework gets the parts of cuDNN from more than one copy.

    Each part is searched for separately. Parts of different releases end in an undefined symbol or in
    CUDNN_STATUS_SUBLIBRARY_VERSION_MISMATCH. Where all the parts are of one release and only the front
    library is of another, it mostly works, and that is a warning. Leave one copy on the search path.
    Some wheels lack the part `engines_tensor_ir`, and so take it from any cuDNN on the system.
    """
    if faults := library.of("cudnn-mixed-copies", job, framework):
        text = f"{framework} gets cuDNN's parts from different copies"
        fixes = library.restore(job, framework, faults)
        if (
            "tensor_ir" in faults[0].library
            and framework.cuda
            and not builds.library_bounds(job.target.archs)
        ):
            whole = f"{cuda.wheel('cudnn', framework.cuda[0])}>={_FIRST_WHEEL_WITH_EVERY_PART},<10"
            commands = wheels.reinstall(job.python, whole)
            fixes = [Fix(f"Install {whole}, which lacks no part", "unsafe", commands=commands)]
        yield library.report(job, framework, faults, text, *fixes)


@framework_check("nvjitlink-mismatch", topic="libraries")
def nvjitlink_mismatch(job: Job, framework: Framework) -> Iterator[Finding]:
    """The nvJitLink that the loader picks is older than the cuSPARSE or the compiler that uses it.

    Its functions carry the CUDA version in their names, as `__nvJitLinkAddData_12_4` does. An older
    toolkit on LD_LIBRARY_PATH, or wheels of different releases, make `import torch` fail on an undefined
    symbol, and JAX say that cuSPARSE was not found.
    """
    if faults := library.of("nvjitlink-mismatch", job, framework):
        text = f"{framework} gets an nvJitLink that is older than {file_name(faults[0].needed_by)}"
        yield library.report(job, framework, faults, text, *library.restore(job, framework, faults))


@framework_check("library-too-old", topic="libraries", follows=_OVERWRITTEN)
def too_old(job: Job, framework: Framework) -> Iterator[Finding]:
    """A library has the right name, but not the functions or versions that a framework needs.

    One name covers many releases of the CUDA runtime, cuBLAS, NCCL and the C library. Every function
    that the framework imports from CUDA's libraries is looked up in the copy that the loader picks.
    cuBLAS and cuBLASLt must also be of one release.
    """
    if faults := library.of("library-too-old", job, framework):
        text = f"{framework} gets a copy of {library.names(faults)} that does not match it"
        yield library.report(job, framework, faults, text, *library.restore(job, framework, faults))


@framework_rule("libstdcxx-too-old", topic="libraries")
def _old_libstdcxx(job: Job, framework: Framework) -> Iterator[Finding]:
    if faults := library.of("libstdcxx-too-old", job, framework):
        if job.python.kind == "conda":
            update = update_libstdcxx(job.python.prefix)
        else:
            update = Fix("Install a newer libstdc++, or use a newer base image")
        yield library.report(job, framework, faults, f"{framework} gets a libstdc++ that is too old", update)


@check("libstdcxx-too-old", topic="libraries")
def libstdcxx_too_old(job: Job, extensions: Extensions | None) -> Iterator[Finding]:
    """A framework or an extension gets a C++ library that is too old: `GLIBCXX_3.4.N not found`.

    A conda environment or an old compiler's folder on LD_LIBRARY_PATH often hides the system's newer
    copy. The symbol versions that each binary needs are compared with those that the picked copy defines.
    """
    yield from findings(job, "libstdcxx-too-old") or old_libstdcxx(extensions, job.python)


@framework_check("stub-library-loaded", topic="libraries")
def stub_loaded(job: Job, framework: Framework) -> Iterator[Finding]:
    """A framework gets a link-time stub in the place of cuBLAS or another of CUDA's libraries.

    The toolkit's `stubs` folder is for the linker. Its libraries load, and every call in them fails.
    The stub of the driver's own library is `stub-libcuda-loaded`, and this too where it stops a package.
    """
    if faults := library.of("stub-library-loaded", job, framework):
        text = f"{framework} gets a link-time stub for {library.names(faults)}"
        yield library.report(job, framework, faults, text, *library.restore(job, framework, faults))


@framework_check("library-unusable", topic="libraries")
def unusable(job: Job, framework: Framework) -> Iterator[Finding]:
    """The file that the loader picks for one of a framework's libraries cannot be loaded.

    It is empty, cut short by a full disk, or text in the place of a link. The loader stops at it, and
    does not go on to a good copy further down the search path. A copy that this user may not read is
    skipped, and reported when there is no other.
    """
    if faults := library.of("library-unusable", job, framework):
        text = f"{framework} gets a copy of {library.names(faults)} that cannot be loaded"
        yield library.report(job, framework, faults, text, *library.restore(job, framework, faults))


@framework_check("library-missing", topic="libraries")
def missing(job: Job, framework: Framework) -> Iterator[Finding]:
    """A library that a framework needs, other than CUDA's core and cuDNN, is not installed.

    Uninstalling one of NVIDIA's wheels can take another's files with it, and slim images leave out
    system libraries such as libgomp. One that only some operations load is a warning.
    """
    if faults := library.of("library-missing", job, framework):
        text = _not_installed(framework, faults)
        fixes = library.install_wheels(job, framework, faults)
        advice = install_library(job.host, faults[0].library)
        if faults[0].library.endswith(".dll") and not fixes:
            fixes = windows_dlls.supply(job, framework, faults[0])
        found = library.report(job, framework, faults, text, *(fixes or [advice]))
        # Installing CUDA's libraries does not bring the system's.
        follows = _ABSENT if any(cuda.has_wheel(each.library) for each in faults) else ()
        yield replace(found, caused_by=found.caused_by or predicted_by(job, framework, follows))


@framework_check("nvidia-wheels-overwrite-each-other", topic="libraries")
def wheels_overwrite(job: Job, framework: Framework) -> Iterator[Finding]:
    """Wheels for two major versions of CUDA wrote the same file, and the framework gets the other's.

    nvidia-cudnn-cu12 and nvidia-cudnn-cu13, like the wheels of NCCL, install into one folder, so the
    later one wins while pip lists both. Their RECORDs say whose file is on disk. It fails if the library
    then does not suit the framework or the driver.
    """
    for overwrite in job.frameworks.overwrites:
        name = cuda.library_of(overwrite.path)
        folder = folder_of(overwrite.path)
        own = job.python.distribution(cuda.wheel(name, framework.cuda[0]) or "") if framework.cuda else None
        used = any(folder_of(each.path) == folder for each in framework.libraries)
        if own is None or not used or own.name == overwrite.winner or own.name not in overwrite.distributions:
            continue
        theirs, driver = parse_version(overwrite.winner), job.target.driver_cuda
        harmed = any(cuda.library_of(each.library) == name and not each.only_for for each in framework.faults)
        too_new = bool(theirs and driver) and theirs[0] > driver[0]
        commands = wheels.reinstall(job.python, f"{own.name}=={own.version}")
        yield finding(
            "fail" if harmed or too_new else "warn",
            f"{overwrite.winner or 'Another wheel'} overwrote {own.name}, which {framework} uses",
            evidence=[("file", overwrite.path), ("claimed", f"by {listed(overwrite.distributions)}")],
            fixes=[Fix(f"Reinstall {own}, and keep one CUDA to an environment", "unsafe", commands=commands)],
        )
