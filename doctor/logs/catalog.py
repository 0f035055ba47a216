"""Loads the signatures and their causes from the `signatures/*.toml` beside the checks and each plugin."""

import tomllib
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gpudoctor.core.findings import Status
from gpudoctor.core.wording import suggestion
from gpudoctor.engine import registry
from gpudoctor.logs.codes import Code, Library, all_codes, by_name, parse_code
from gpudoctor.logs.excerpts import LANDMARKS
from gpudoctor.logs.phrases import Index, Phrase
from gpudoctor.logs.refine import REFINERS

Kind = Literal["error", "symptom", "generic", "warning", "guess", "harmless", "hint"]
"""Strongest evidence first. docs/explain.md says what each means."""


class Cause(Struct, frozen=True, forbid_unknown_fields=True):
    """A cause's description, which needs no machine. `status` is the most severe one that it reports.

    One that has a check takes its title from the check's docstring. The last four fields depend on a log's
    marks, which log_marks.toml defines: each key or entry is one or more marks, all of which it must have.
    """

    title: str = ""
    why: str = ""
    fix: str = ""
    status: Status = "fail"
    ruled_out_by: Literal["pass", "pass-and-rival", "nothing"] = "nothing"
    tell: str = ""
    fix_for: dict[str, str] = {}
    instead: dict[str, str] = {}
    likelier_with: tuple[str, ...] = ()
    never_with: tuple[str, ...] = ()


def _titled(id: str, cause: Cause) -> Cause:
    check = registry.load().checks.get(id)
    return replace(cause, title=cause.title or (check.title.rstrip(".") if check else id))


class Signature(Struct, frozen=True, eq=False, forbid_unknown_fields=True):
    """Messages, and their possible causes with the likeliest first."""

    causes: tuple[str, ...]
    says: tuple[str, ...] = ()
    codes: tuple[str, ...] = ()
    beside: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    kind: Kind = "error"
    note: str = ""
    refine: str | None = None
    numbers: Library | None = None
    sure: bool = False


class _File(Struct, forbid_unknown_fields=True):
    terms: dict[str, list[str]] = {}
    cause: dict[str, Cause] = {}
    signature: list[Signature] = []


@dataclass(frozen=True, eq=False)
class Rule:
    """One phrase of a signature, ready to match. Of two on one line, the lower `order` wins."""

    phrase: Phrase
    unless: tuple[Phrase, ...]
    signature: Signature
    order: int
    code: Code | None = None
    beside: tuple[Phrase, ...] = ()

    def allows(self, line: bytes) -> bool:
        """Whether a match counts, given the folded line that it is on."""
        accompanied = not self.beside or any(phrase.is_in(line) for phrase in self.beside)
        return accompanied and not any(phrase.is_in(line) for phrase in self.unless)


@dataclass
class Catalog:
    causes: dict[str, Cause] = field(default_factory=dict)
    rules: list[Rule] = field(default_factory=list)
    by_code: dict[Code, Signature] = field(default_factory=dict)
    terms: dict[str, list[str]] = field(default_factory=dict)
    broken: dict[str, str] = field(default_factory=dict)

    def add_folder(self, folder: Path) -> None:
        """Adds the folder's files, which share their terms and causes. A bad one is recorded in `broken`."""
        files = {}
        for path in sorted(folder.glob("*.toml")):
            try:
                files[path] = msgspec.convert(tomllib.loads(path.read_text(encoding="utf-8-sig")), _File)
            except (OSError, ValueError, msgspec.ValidationError) as error:
                self.broken[str(path)] = str(error)
        for file in files.values():
            self.terms = file.terms | self.terms
            self.causes |= {id: _titled(id, new) for id, new in file.cause.items() if id not in self.causes}
        for path, file in files.items():
            try:
                for signature in file.signature:
                    self._add(signature)
            except ValueError as error:
                self.broken[str(path)] = str(error)

    def _add(self, signature: Signature) -> None:
        self._validate(signature)
        unless = tuple(Phrase(text, self.terms) for text in signature.unless)
        beside = tuple(Phrase(text, self.terms) for text in signature.beside)
        for text in signature.says:
            phrase = Phrase(text, self.terms)
            self.rules.append(Rule(phrase, unless, signature, len(self.rules), beside=beside))
        for name in signature.codes:
            if not (code := parse_code(name)):
                raise ValueError(f"{name!r} is not a known error code")
            aliases = (each for each in all_codes().values() if code.names and each.names == code.names)
            for each in (code, *aliases):
                self.by_code.setdefault(each, signature)

    def _validate(self, signature: Signature) -> None:
        if not signature.causes:
            raise ValueError("a signature has no causes")
        if signature.refine and signature.refine not in REFINERS:
            raise ValueError(f"there is no refinement called {signature.refine!r}")
        if signature.numbers and not all("#" in text for text in signature.says):
            raise ValueError("a signature with `numbers` needs a # in each phrase")
        checks = registry.load().checks
        for id in signature.causes:
            if id not in self.causes and id not in checks:
                raise ValueError(f"no cause or check is called {id!r}{suggestion(id, self.causes)}")
            self.cause(id)

    def cause(self, id: str) -> Cause:
        """A check is a cause too, though no file describes it."""
        if id not in self.causes:
            self.causes[id] = _titled(id, Cause(fix=f"See `gpudoctor explain {id}`"))
        return self.causes[id]

    def add_code_names(self) -> None:
        """Lets every code be found by its names, wherever they are not source text."""
        unless = (Phrase("{@source-text}", self.terms),)
        for name, code in by_name().items():
            phrase = Phrase(f"{name}$")
            self.rules.append(Rule(phrase, unless, self.signature_of(code), len(self.rules), code))

    @cached_property
    def index(self) -> Index:
        return Index((*LANDMARKS, *(rule.phrase for rule in self.rules if rule.signature.kind != "guess")))

    def signature_of(self, code: Code) -> Signature:
        return self.by_code.get(code) or _OTHER_CODE


_OTHER_CODE = Signature(("gpu-error-code",), kind="symptom")


def build(folders: Iterable[Path]) -> Catalog:
    catalog = Catalog()
    for folder in folders:
        catalog.add_folder(folder)
    catalog.add_code_names()
    return catalog


@cache
def load() -> Catalog:
    packages = (Path(module.__file__).parent for module in registry.load().modules if module.__file__)
    return build(package / "signatures" for package in dict.fromkeys(packages))
