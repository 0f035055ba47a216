"""The `pip install` and `uv pip install` commands of a Dockerfile."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from gpudoctor.facts.declarations import BRANCH, Indexes
from gpudoctor.project.dependencies.collector import Collector, Malformed
from gpudoctor.project.dependencies.options import arguments, with_option
from gpudoctor.project.dependencies.requirements import apply_option

_CONTINUED = re.compile(rb"\\[ \t\r]*\n(?:[ \t\r]*\n)*")
_TOKEN = re.compile(
    rb"""(?P<redirect>\d?[<>]+&?[ \t]*[^\s;&|]*)|(?P<end>&&|\|\||[;&|()])"""
    rb"""|(?:"(?:[^"\\]++|\\.)*+"|'[^']*+'|\$\([^)]*+\)|\\.|[^\s;&|()<>"'\\])++"""
)
_VARIABLE = re.compile(r"\$\{(\w+)(?::?-([^}]*))?\}|\$(\w+)")
_PIP = re.compile(r"(?:.*/)?pip[\d.]*|\$\{?PIP\w*\}?")
_SETTINGS = {
    "PIP_INDEX_URL": "--index-url", "UV_INDEX_URL": "--index-url", "UV_DEFAULT_INDEX": "--index-url",
    "PIP_EXTRA_INDEX_URL": "--extra-index-url", "UV_EXTRA_INDEX_URL": "--extra-index-url",
    "UV_INDEX": "--extra-index-url", "PIP_FIND_LINKS": "--find-links", "UV_FIND_LINKS": "--find-links",
    "UV_TORCH_BACKEND": "--torch-backend",
}  # fmt: skip
_NOT_RUN = {"CMD", "ENTRYPOINT", "LABEL", "COPY", "ADD", "HEALTHCHECK", "ONBUILD"}
_REPLACES = re.compile(r"-[qv]*[UI][qv]*|--(?:upgrade|(?:force-)?reinstall|ignore-installed)")
_MAX_WORD = 2000


class _Word(NamedTuple):
    text: str
    start: int
    end: int
    is_quoted: bool


def _word(token: re.Match[bytes]) -> _Word:
    raw = token[0]
    is_quoted = len(raw) > 1 and raw[:1] in b"\"'" and raw[:1] == raw[-1:]
    text = re.sub(r"""(["'])(.*?)\1|\\(.)""", r"\2\3", raw[:_MAX_WORD].decode(errors="replace"))
    return _Word(text, token.start() + is_quoted, token.end() - is_quoted, is_quoted)


def _commands(code: bytes, start: int, end: int) -> Iterator[tuple[list[_Word], bytes]]:
    """The simple commands of one instruction, each with the operator after it."""
    if re.compile(rb'(?i)\s*RUN\s+\[\s*"').match(code, start, end):
        yield list(map(_word, re.compile(rb'"[^"]*"').finditer(code, start, end))), b""
        return
    words: list[_Word] = []
    for token in _TOKEN.finditer(code, start, end):
        if token["end"]:
            yield words, token[0]
            words = []
        elif not token["redirect"]:
            words.append(_word(token))
    yield words, b""


class _Dockerfile:
    def __init__(self, found: Collector) -> None:
        self.found = found
        self.variables: dict[str, str] = {}
        self.branches = 0
        self.chosen = Indexes()
        self.stages: set[str] = set()
        self.installed: set[str] = set()

    def expanded(self, text: str) -> str:
        """A variable without a known value stays as it is written."""
        return _VARIABLE.sub(lambda use: self.variables.get(use[1] or use[3], use[2] or use[0]), text)[
            :_MAX_WORD
        ]

    def assign(self, texts: list[str]) -> None:
        for name, is_set, value in (each.partition("=") for each in texts):
            if is_set and name.isidentifier():
                # What a branch sets may or may not hold.
                self.variables[name] = f"${name}" if self.branches else self.expanded(value)

    def instruction(self, code: bytes, start: int, end: int) -> None:
        before = b""
        for words, after in _commands(code, start, end):
            texts = [each.text for each in words]
            head = texts[0].upper() if texts else ""
            if head in _NOT_RUN:
                return
            self.branches += sum(each in ("if", "case") for each in texts[:2])
            self.branches = max(self.branches - (head in ("FI", "ESAC")), 0)
            if head == "FROM":
                self.begin_stage(texts)
            elif head == "ENV" and len(texts) > 2 and "=" not in texts[1]:
                self.assign([f"{texts[1]}={' '.join(texts[2:])}"])
            elif not self.pip(words, is_branch=bool(self.branches) or b"||" in (before, after)):
                self.assign(texts)
            before = b"||" if {"[", "[[", "test"} & {*texts[:2]} else after

    def pip(self, words: list[_Word], *, is_branch: bool) -> bool:
        texts = [self.expanded(each.text) for each in words]
        program = next((index for index, each in enumerate(texts) if _PIP.fullmatch(each)), None)
        if program is None or "echo" in texts[:program]:
            return False
        plain = [each for each in arguments(texts[program + 1 :]) if not each.option]
        match [each.value for each in plain]:
            case ["config", "set", key, value]:
                self.variables["PIP_" + key.rpartition(".")[2].upper().replace("-", "_")] = value
            case ["install", *_]:
                settings = self.variables | dict(each.partition("=")[::2] for each in texts[:program])
                self.install(words[program + plain[0].position + 2 :], settings, is_branch)
        return True

    def install(self, words: list[_Word], settings: dict[str, str], is_branch: bool) -> None:
        found, source = self.found, self.found.source
        group = BRANCH if is_branch else ""
        found.indexes = Indexes()
        for name, option in _SETTINGS.items():
            for value in settings.get(name, "").split():
                found.indexes = with_option(found.indexes, option, value)
        split = [
            (text, word)
            for word in words
            for text in ([self.expanded(word.text)] if word.is_quoted else self.expanded(word.text).split())
        ]
        for option, value, position in arguments(text for text, _ in split):
            word = split[position][1]
            if not option and value.startswith("$"):  # It may hold an index option.
                found.indexes = with_option(found.indexes, "--extra-index-url", value)
            if not option:
                with suppress(Malformed):  # The value of an option that we do not know.
                    fields = {"optional_group": group, "is_bare_word": not word.is_quoted}
                    found.requirement(source, word.start, word.end, value, **fields)
            elif option not in ("--requirement", "--constraint"):
                apply_option(found, source, word.start, option, value)
            else:
                self.include(word.start, option, value, group)
        if found.indexes != Indexes():
            self.chosen = found.indexes
        elif not any(_REPLACES.fullmatch(text) for text, _ in split):
            # pip keeps what an earlier command installed.
            kept = (
                each for each in found.waiting if "==" in each.specifier or each.name not in self.installed
            )
            found.waiting = list(kept)
        self.installed |= {each.name for each in found.waiting if not each.is_constraint}
        found.end_step()

    def include(self, offset: int, option: str, name: str, group: str) -> None:
        found, source = self.found, self.found.source
        try:
            if path := self.copied(name):
                apply_option(found, source, offset, option, path, optional_group=group)
            else:
                found.unread(source, offset, name, "was not found in the project")
        except Malformed as error:
            found.unread(source, offset, name, f"was not read to its end: {error}")

    def begin_stage(self, texts: list[str]) -> None:
        """One that starts from an earlier stage keeps its settings and packages."""
        if self.stages.isdisjoint(texts):
            self.variables = {name: value for name, value in self.variables.items() if name not in _SETTINGS}
            self.installed = set()
        self.stages.update(texts[-1:] if len(texts) > 2 else ())

    def copied(self, name: str) -> str | None:
        """The project's file that a path in the image most likely is, relative to the Dockerfile."""
        folder, parts = (self.found.root / self.found.source.path).parent, name.strip("/").split("/")
        tails = ("/".join(parts[first:]) for first in range(len(parts)))
        paths = (base / tail for tail in tails for base in (folder, self.found.root))
        return next((os.path.relpath(path, folder) for path in paths if os.path.isfile(path)), None)


def read(found: Collector) -> None:
    code = _CONTINUED.sub(lambda match: b" " * len(match[0]), found.source.code)
    dockerfile = _Dockerfile(found)
    for line in re.finditer(rb"[^\n]+", code):
        dockerfile.instruction(code, *line.span())
    found.indexes = dockerfile.chosen
