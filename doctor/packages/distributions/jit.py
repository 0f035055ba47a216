"""What a package needs to compile as it runs: compilers, headers, assemblers and caches."""

import glob
import os
import re
from collections.abc import Iterator
from functools import lru_cache

from msgspec.structs import replace

from gpudoctor.binaries import ldcache, linker
from gpudoctor.core.path_lists import own_entries
from gpudoctor.core.paths import resolved
from gpudoctor.core.units import Version, format_version, parse_version
from gpudoctor.data.package_records import Jit, Place
from gpudoctor.data.toolkits import added_flags
from gpudoctor.facts.packages import Assembler, Problem
from gpudoctor.facts.toolchain import DEFAULT_ROOT
from gpudoctor.packages import caches
from gpudoctor.packages.distributions import cache_contents
from gpudoctor.packages.distributions.candidate import Candidate
from gpudoctor.system import programs
from gpudoctor.system.children import Deadline, run_command
from gpudoctor.toolchain import mixed_wheels

_CACHED = 16
_NOEXEC = "its file system is mounted noexec, so that what is compiled there does not load"


def _release(program: str, deadline: Deadline) -> Version:
    outcome = run_command([program, "--version"], deadline)
    return parse_version(outcome.output.partition("release")[2])[:2]


@lru_cache(maxsize=_CACHED)
def _preprocess(compiler: str, header: str, folder: str, language: str, deadline: Deadline) -> str:
    """The compiler's complaint about a file that only includes the header."""
    argv = [compiler, "-M", "-x", language, f"-I{folder}", "-include", header, os.devnull]
    outcome = run_command(argv, deadline, env=linker.PLAIN_MESSAGES)
    errors = re.findall(r"error: (.*)", outcome.output)
    return "" if not outcome.status else errors[0] if errors else outcome.last_line or f"it {outcome.problem}"


class Tools:
    program_ending = ""
    program_folders: tuple[str, ...] = ("bin",)

    def __init__(self, candidate: Candidate, jit: Jit, deadline: Deadline) -> None:
        self._candidate, self._jit, self._deadline = candidate, jit, deadline
        self._python, self._torch = candidate.site.python, candidate.site.torch
        self.assemblers: list[Assembler] = []

    def problems(self) -> list[Problem]:
        """Also fills in `assemblers`."""
        jit = self._jit
        found = [*self._compiler(), *self._ptxas(), *self._nvcc(), *self._nvvm(), *self._libdevice()]
        found += (*self._nvjitlink(), *self._arch_list(), *self._plain_nvcc())
        found += [problem for each in jit.caches for problem in self._cache(each)]
        found += self._programs()
        name = self._candidate.listing.name
        return [replace(each, feature=name) if jit.optional else each for each in found]

    def _which(self, name: str) -> str | None:
        """The job runs with its environment's own programs on PATH, whether or not we do."""
        own = os.pathsep.join(f"{self._python.prefix}/{each}" for each in self.program_folders)
        return programs.which(name) or programs.which(name, path=own)

    def _default_root(self) -> str:
        return DEFAULT_ROOT

    def _programs(self) -> Iterator[Problem]:
        """Programs such as ninja. A record covers all releases, so this one must also require them."""
        candidate = self._candidate
        for name in self._jit.programs:
            is_run = not candidate.has_record or f"Requires-Dist: {name}" in candidate.listing.header
            if is_run and not self._which(name):
                yield Problem(kind="no-program", subject=name)

    def _compiler(self) -> Iterator[Problem]:
        jit = self._jit
        if not jit.compilers:
            return
        named = os.environ.get(jit.compiler_variable)
        compiler = next(filter(None, map(self._which, jit.compilers if named is None else [named])), None)
        variable = "" if named is None else jit.compiler_variable
        if compiler is None:
            yield Problem(
                kind="no-compiler", subject=variable, wanted=" or ".join(jit.compilers), found=named or ""
            )
            return
        stdlib = self._python.stdlib
        folder = f"{os.path.dirname(os.path.dirname(stdlib))}/include/{os.path.basename(stdlib)}"
        # A project's own environment is read, never run.
        if not self._python.may_start and compiler.startswith(f"{self._python.prefix}/"):
            return
        # The compiler may have Python's headers on a path of its own. They take long to read.
        in_doubt = jit.python_headers and not os.path.isfile(f"{folder}/Python.h")
        language = "c++" if jit.compiler_variable == "CXX" else "c"
        error = _preprocess(
            compiler, "Python.h" if in_doubt else "stdlib.h", folder, language, self._deadline
        )
        if re.search(r"\b(Python|pyconfig)\.h", error):
            yield Problem(kind="no-python-headers", subject=folder, found=error)
        elif error:
            yield Problem(kind="broken-compiler", subject=variable, wanted=compiler, found=error)
        elif jit.links_driver:
            yield from self._driver(compiler)

    def _driver(self, compiler: str) -> Iterator[Problem]:
        """It links with the folders where the loader's cache, or else LD_LIBRARY_PATH, has the driver."""
        name, variable = self._jit.links_driver, self._jit.driver_variable
        cached = [os.path.dirname(each.path) for each in ldcache.read_cache().get("libcuda.so.1", ())]
        found = cached or [
            each for each in own_entries("LD_LIBRARY_PATH") if os.path.exists(f"{each}/libcuda.so.1")
        ]
        chosen, program = os.environ.get(variable), self._jit.finds_driver_with
        # Systems without that program patch the package.
        is_lost = program and not chosen and not os.path.exists(program)
        if is_lost and any(f'"{program}"' in each for each in self._candidate.sources()):
            yield Problem(kind="no-ldconfig", subject=program, wanted=variable, found=next(iter(found), ""))
        folders = [chosen] if chosen else found
        if not found or linker.find_library(f":{name}", folders):
            return
        if not linker.find_library(f":{name}", linker.default_folders(compiler, self._deadline)):
            yield Problem(
                kind="no-libcuda", subject=variable if chosen else "", wanted=name, found=folders[0]
            )

    def _ptxas(self) -> Iterator[Problem]:
        listing = self._candidate.listing
        for each in self._jit.ptxas:
            named = programs.which(os.environ.get(each.variable, ""))
            own = f"{listing.distribution.location}/{each.file}{self.program_ending}"
            if named and (version := _release(named, self._deadline)):
                self.assemblers.append(Assembler(named, version, each.first_sm, each.variable))
                if self._jit.newest_ptxas and version[0] > self._jit.newest_ptxas:
                    found, wanted = format_version(version), str(self._jit.newest_ptxas)
                    yield Problem(kind="ptxas-too-new", subject=each.variable, wanted=wanted, found=found)
            elif f"{each.file}{self.program_ending}," in listing.rows():
                file = self._candidate.site.binary(own)
                if why := file.problem or ("" if os.access(own, os.X_OK) else "it is not executable"):
                    yield Problem(kind="no-ptxas", subject=own, found=why, certain=not each.first_sm)
                elif self._python.may_start and (version := _release(own, self._deadline)):
                    self.assemblers.append(Assembler(own, version, each.first_sm))

    def _find_nvcc(self) -> tuple[str, str]:
        """Where torch's `cpp_extension` looks, and the variable that says so."""
        variable = next((name for name in ("CUDA_HOME", "CUDA_PATH") if os.environ.get(name)), "")
        nvcc = (
            f"{os.environ[variable]}/bin/nvcc"
            if variable
            else self._which("nvcc") or self._nvcc_of_wheel() or f"{self._default_root()}/bin/nvcc"
        )
        return nvcc, variable

    def _nvcc_of_wheel(self) -> str:
        wheel = self._candidate.site.listings.get("nvidia-cuda-nvcc") if self._jit.nvcc_from_wheel else None
        if not wheel or not wheel.distribution.release:
            return ""
        return f"{wheel.distribution.location}/nvidia/cu{wheel.distribution.release[0]}/bin/nvcc"

    def _mixed_wheels(self, nvcc: str) -> Iterator[Problem]:
        root = os.path.dirname(os.path.dirname(resolved(nvcc)))
        if (mixed := mixed_wheels.of_toolkit(root)) and (mixed.stops_all or self._jit.cccl):
            kind = "mixed-wheels" if mixed.stops_all else "mixed-headers"
            yield Problem(kind=kind, subject=root, found=" ".join(mixed.releases))

    def host_compiler(self) -> Iterator[Problem]:
        """nvcc hands C++ to gcc, or to what a variable names. A gcc beside its g++ is not asked."""
        flags = added_flags(os.environ.get)
        variable = next((name for name in ("CC", "NVCC_CCBIN") if os.environ.get(name)), "")
        compiler = programs.which(os.environ.get(variable, "gcc")) or ""
        before, gcc, after = resolved(compiler).rpartition("gcc") if compiler else ("", "", "")
        if not gcc or "/" in after or os.path.exists(f"{before}g++{after}") or "bin" in flags:
            return
        may_run = self._python.may_start or not compiler.startswith(f"{self._python.prefix}/")
        if may_run and programs.which(self._find_nvcc()[0]):
            error = _preprocess(compiler, "stdlib.h", os.path.dirname(compiler), "c++", self._deadline)
            if "cc1plus" in error:
                yield Problem(kind="no-cxx", subject=variable, wanted=compiler, found=error)

    def _nvcc(self) -> Iterator[Problem]:
        if not self._jit.nvcc:
            return
        nvcc, variable = self._find_nvcc()
        if not programs.which(nvcc):
            yield Problem(kind="no-nvcc", subject=variable, found=nvcc)
            return
        yield from self.host_compiler()
        yield from self._mixed_wheels(nvcc)
        if not self._candidate.has_record and not self._which("nvcc") and self._runs_plain_nvcc():
            yield Problem(kind="nvcc-off-path", subject=os.path.dirname(nvcc))
        wanted = self._torch.cuda if self._torch and self._jit.nvcc_matches_torch else ()
        is_excused = os.environ.get(self._jit.any_nvcc_variable) == "1" or not self._python.may_start
        if (
            wanted
            and not is_excused
            and (version := _release(nvcc, self._deadline))
            and version[0] != wanted[0]
        ):
            yield Problem(
                kind="other-nvcc",
                feature=self._candidate.listing.name,
                subject=nvcc,
                wanted=format_version(wanted),
                found=format_version(version),
            )

    def _arch_list(self) -> Iterator[Problem]:
        """The checks hold it against the GPUs."""
        if value := os.environ.get(self._jit.arch_variable):
            yield Problem(kind="arch-list", subject=self._jit.arch_variable, found=value)

    def _plain_nvcc(self) -> Iterator[Problem]:
        """Many of its users compile nothing, so that a machine without a toolkit is no fault."""
        if (
            self._jit.plain_nvcc
            and not self._which("nvcc")
            and (nvcc := programs.which(self._find_nvcc()[0]))
        ):
            name = self._candidate.listing.name
            yield Problem(kind="nvcc-off-path", subject=os.path.dirname(nvcc), feature=name)

    def _runs_plain_nvcc(self) -> bool:
        """Many packages see whether there is a toolkit by running it. Some look in CUDA_HOME too."""
        source = self._candidate.builder_source
        return bool(re.search(r"""\[["']nvcc["']""", source)) and not re.search("CUDA_HOME|find_cuda", source)

    def _nvvm(self) -> Iterator[Problem]:
        if not self._jit.nvvm or any(name.startswith("libnvvm.so") for name in self._candidate.site.holders):
            return
        named = (os.environ.get(name) for name in ("CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"))
        roots = [*filter(None, named), self._python.prefix, DEFAULT_ROOT]
        folders = [f"{root}/{part}" for root in roots for part in ("nvvm/lib64", "lib")]
        on_path = any(name.startswith("libnvvm.so") for name in ldcache.read_cache())
        if not on_path and not any(
            glob.glob("libnvvm.so*", root_dir=each) for each in (*folders, *own_entries("LD_LIBRARY_PATH"))
        ):
            yield Problem(kind="no-nvvm", subject="libnvvm.so", found=", ".join(dict.fromkeys(roots)))

    def _nvjitlink(self) -> Iterator[Problem]:
        """nvJitLink cannot read what a later NVVM writes, and nothing holds their wheels to one release."""
        writer, reader = map(self._candidate.site.listings.get, ("nvidia-nvvm", "nvidia-nvjitlink"))
        if self._jit.links_nvvm and writer and reader:
            new, old = (each.distribution.release[:2] for each in (writer, reader))
            if new > old:
                yield Problem(
                    kind="nvvm-too-new",
                    subject=writer.name,
                    wanted=format_version(old),
                    found=format_version(new),
                )

    def _libdevice(self) -> Iterator[Problem]:
        """Outside conda it takes the toolkit that a variable names, whether or not there is one."""
        variable = next((name for name in ("CUDA_HOME", "CUDA_PATH") if name in os.environ), "")
        if self._jit.trusts_cuda_home and variable and self._python.kind != "conda":
            folder = os.path.join(os.environ[variable], "nvvm", "libdevice")
            if not glob.glob("libdevice*.bc", root_dir=folder):
                yield Problem(kind="no-libdevice", subject=variable, found=folder)

    def _cache(self, cache: Place) -> Iterator[Problem]:
        folder, variable = caches.path_of(cache), next(iter(cache.variables), "")
        if not folder:
            return
        if why := caches.why_unwritable(folder):
            yield Problem(kind="cache", subject=folder, wanted=variable, found=why)
        elif caches.forbids_code(folder):
            # torch 2.11 loads no library from Inductor's cache to run kernels on the GPU.
            is_loaded = variable != "TORCHINDUCTOR_CACHE_DIR"
            yield Problem(kind="cache", subject=folder, wanted=variable, found=_NOEXEC, certain=is_loaded)
        elif variable == "TORCH_EXTENSIONS_DIR":
            yield from cache_contents.stale_locks(self._candidate, folder)
        elif variable == "TRITON_CACHE_DIR":
            yield from cache_contents.cut_entries(folder)
