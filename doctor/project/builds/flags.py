"""Reads compiler flags, and keeps those that are known to start no program and to write no file."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gpudoctor.core.archs import Code
from gpudoctor.project.builds.units import UNKNOWN

# nvcc's long names, for the flags that are looked at by name.
_SHORT = {
    "--include-path": "-I", "--system-include": "-isystem", "--define-macro": "-D", "--undefine-macro": "-U",
    "--pre-include": "-include", "--compiler-options": "-Xcompiler", "--compiler-bindir": "-ccbin",
    "--gpu-architecture": "-arch", "--gpu-code": "-code", "--generate-code": "-gencode", "--std": "-std",
    "--x": "-x", "--output-file": "-o", "--relocatable-device-code": "-rdc", "--device-c": "-dc",
    "--device-link": "-dlink", "--compile": "-c", "--ptxas-options": "-Xptxas",
    "--linker-options": "-Xlinker",
    "--library": "-l", "--library-path": "-L", "--optimize": "-O", "--machine": "-m", "--ptx": "-ptx",
    "--cubin": "-cubin", "--fatbin": "-fatbin", "--lib": "-lib", "--no-device-link": "-nodlink",
    "--maxrregcount": "-maxrregcount", "--threads": "-t", "--options-file": "-optf", "--Werror": "-Werror",
}  # fmt: skip
_JOINED = re.compile(r"(-isystem|-iquote|-idirafter|-[IDULB]|-l(?!ib$|ineinfo$|to))=?(.+)", re.DOTALL)
_VALUED = {
    "-I", "-D", "-U", "-L", "-l", "-o", "-x", "-B", "-isystem", "-iquote", "-idirafter",
    "-include", "-imacros",
    "-MF", "-MT", "-MQ", "-Xlinker", "-Xassembler", "-Xpreprocessor", "-Xclang", "-isysroot", "--sysroot",
    "-wrapper", "-specs", "--param", "-mllvm", "-framework", "-target", "-arch", "-z",
}  # fmt: skip
_NVCC_VALUED = _VALUED | {
    "-std", "-code", "-gencode", "-ccbin", "-Xcompiler", "-Xptxas", "-Xcudafe", "-Xnvlink", "-Xfatbin",
    "-Xarchive", "-rdc", "-maxrregcount", "-t", "-O", "-m", "-optf", "-Werror", "-odir", "--output-directory",
    "-cudart", "--cudart", "-default-stream", "--default-stream", "-diag-suppress", "--diag-suppress",
    "-keep-dir", "--keep-dir", "-ftz", "--ftz", "-fmad", "--fmad", "-prec-div", "--prec-div", "-prec-sqrt",
    "--prec-sqrt", "-run-args", "--run-args", "-split-compile", "--split-compile", "--dependency-output",
}  # fmt: skip
_HOST_KEPT = re.compile(
    r"-std=[a-z0-9+:]+|-O(?:[0-9sgz]|fast)?|-w|-ansi|-pedantic(?:-errors)?|-pthread|-nostdinc(?:\+\+)?"
    r"|-W(?:[a-z][a-z0-9+-]+(?:=[a-z0-9+-]+)?)?|-m(?!llvm)[a-z0-9][a-z0-9.-]*(?:=[a-z0-9.+-]+)?"
    r"|-f(?:no-)?(?:PI[CE]|pi[ce]|openmp(?:-simd)?|permissive|exceptions|rtti|fast-math|(?:un)?signed-char|common"
    r"|ms-extensions|strict-aliasing|wrapv|builtin|gnu89-inline|char8_t|concepts|coroutines|short-enums"
    r"|short-wchar|operator-names|ext-numeric-literals|lax-vector-conversions|finite-math-only"
    r"|(?:template|constexpr)-depth[=-][0-9]+|visibility=[a-z]+|visibility-inlines-hidden)"
)
_NVCC_KEPT = re.compile(
    r"--?(?:(?:expt-)?(?:relaxed-constexpr|extended-lambda)|use[_-]fast[_-]math|restrict|disable-warnings"
    r"|forward-unknown-(?:to-host-compiler|to-host-linker|opts)|allow-unsupported-compiler|no-host-device-\w+-\w+"
    r"|(?:ftz|fmad|prec-div|prec-sqrt|rdc|static-global-template-stub|device-entity-has-hidden-visibility)"
    r"=(?:true|false)|default-stream=[a-z-]+|maxrregcount=[0-9]+|diag-suppress=[\w,]+|Werror=[a-z,-]+"
    r"|Xcudafe=--diag_suppress=[\w,]+|std=[a-z0-9+]+|[Om]=[0-9]+)",
    re.ASCII,
)
# These decide what is written, linked or printed, and not whether a source compiles.
_WITHOUT_EFFECT = re.compile(
    r"(?s)-(?:[cSsvGt]|t=.*|g(?:db|dwarf.*|[0-9])?|[olL]=.*|M[DP]|MMD|M[FTQ].*|Wl,.*|Wa,.*|pipe|pg|rdynamic|pie|no-pie"
    r"|z=.*|dlink|lib|ccbin=.*|X(?:linker|ptxas|nvlink|fatbin|archive)=.*|-?(?:shared|static(?:-lib.*)?|lineinfo"
    r"|generate-line-info|debug|device-debug|verbose|keep.*|save-temps|res(?:ource)?-usage|cudart=.*|link|dlto"
    r"|src-in-ptx|source-in-ptx|odir=.*|output-directory=.*|split-compile=.*|compress-mode=.*|no-compress|coverage"
    r"|extra-device-vectorization|Wno-deprecated-gpu-targets|Xcudafe=--display_error_number|param=.*)"
    r"|f(?:no-)?(?:diagnostics-.*|color-diagnostics|lto.*|unroll.*|omit-frame-pointer|stack-.*|(?:function|data)-sections"
    r"|tree-.*|inline.*|message-length=.*|math-errno|trapping-math|strict-overflow|plt|sanitize.*|fp-contract=.*"
    r"|profile-arcs|test-coverage|fat-lto-objects|use-ld=.*|(?:file|debug|macro)-prefix-map=.*|max-errors=.*))"
)
_ARCH = re.compile(r"(?:sm|compute|lto)_([0-9]{2,3}[af]?)")
_MACRO = re.compile(r"[A-Za-z_]\w*(?:\([\w, .]*\))?(?:=.*)?", re.ASCII | re.DOTALL)
_LANGUAGES = {"c": ".c", "c++": ".cpp", "cu": ".cu"}
ARCH_FLAGS = ("-arch", "-code", "-gencode")


class Option(NamedTuple):
    """A flag under its short name, with its value. A file to compile or link has no name."""

    name: str
    value: str
    words: tuple[str, ...]


def options(words: Sequence[str], is_nvcc: bool) -> Iterator[Option]:
    valued, rest = _NVCC_VALUED if is_nvcc else _VALUED, iter(words)
    for word in rest:
        name, equals, value = word.partition("=")
        name = _SHORT.get(name, name)
        if not word.startswith("-"):
            yield Option("", word, (word,))
        elif name in valued and not equals:
            value = next(rest, "")
            yield Option(name, value, (word, value))
        elif name not in valued and (match := _JOINED.fullmatch(word)):
            yield Option(match[1], match[2], (word,))
        else:
            yield Option(name, value, (word,))


def codes_in(found: Sequence[Option]) -> list[Code]:
    """The code that architecture flags name, in their order."""
    names = (match[0] for each in found if each.name in ARCH_FLAGS for match in _ARCH.finditer(each.value))
    return list(dict.fromkeys(code for name in names if (code := Code.parse(name.replace("lto", "compute")))))


@dataclass
class Allowed:
    """The flags that may be used. `plain` and `for_host` hold no character that a shell treats specially."""

    plain: list[str] = field(default_factory=list)
    for_host: list[str] = field(default_factory=list)
    """What nvcc is to pass on."""
    folders: list[tuple[str, str]] = field(default_factory=list)
    macros: list[tuple[str, str]] = field(default_factory=list)
    headers: list[str] = field(default_factory=list)
    archs: list[Option] = field(default_factory=list)
    suffix: str = ""
    """The one that stands for the language of `-x`."""
    output: str = "-c"
    doubt: str = ""

    def _leave_out(self, option: Option) -> None:
        text = " ".join(option.words)
        if UNKNOWN in text:
            self.doubt = self.doubt or "a flag comes from a command or a package that was not asked"
        else:
            self.doubt = self.doubt or f"{text[:60]} was left out"

    def _macro(self, option: Option, is_nvcc: bool) -> None:
        is_list = is_nvcc and not re.search(r"""["'(\\]""", option.value)
        for macro in option.value.split(",") if is_list else [option.value]:
            macro = macro.replace("\\,", ",") if is_nvcc else macro
            if UNKNOWN in macro or not _MACRO.fullmatch(macro):
                self._leave_out(option)
            if _MACRO.fullmatch(macro):
                self.macros.append((option.name, macro.replace(UNKNOWN, "0")))

    def _preprocessor(self, option: Option, is_nvcc: bool) -> bool:
        if option.name in ("-D", "-U"):
            self._macro(option, is_nvcc)
        elif UNKNOWN in option.value:
            return False
        elif option.name in ("-I", "-isystem", "-iquote", "-idirafter"):
            self.folders.append((option.name, option.value))
        elif option.name == "-include":
            self.headers.append(option.value)
        elif option.name == "-x" and option.value in _LANGUAGES:
            self.suffix = _LANGUAGES[option.value]
        else:
            return False
        return True

    def _nvcc(self, option: Option, text: str) -> bool:
        if option.name in ARCH_FLAGS:
            self.archs.append(option)
        elif option.name == "-Xcompiler":
            self._add(re.findall(r"""-Wl,[^\s"']*|[^\s,"']+""", option.value), False, self.for_host)
        elif option.name in ("-ptx", "-cubin", "-fatbin"):
            self.output = option.name
        elif option.name == "-dc":
            self.plain.append("-rdc=true")
        elif _NVCC_KEPT.fullmatch(text):
            self.plain.append(text)
        else:
            return False
        return True

    def _add(self, words: Sequence[str], is_nvcc: bool, kept: list[str]) -> None:
        for option in options(words, is_nvcc):
            text = "=".join(filter(None, option[:2]))
            if self._preprocessor(option, is_nvcc) or (is_nvcc and self._nvcc(option, text)):
                continue
            if _WITHOUT_EFFECT.fullmatch(text):
                continue
            if _HOST_KEPT.fullmatch(text):
                kept.append(text)
            else:
                self._leave_out(option)


def allowed(words: Sequence[str], is_nvcc: bool) -> Allowed:
    found = Allowed()
    found._add(words, is_nvcc, found.plain)
    return found
