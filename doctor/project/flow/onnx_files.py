"""Reads ONNX Runtime facts from non-source files: a config's model, and pinned versions."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.core.specifiers import clauses, release_of
from gpudoctor.facts.flow import ConfiguredOptions, Pin, ProviderOptions
from gpudoctor.facts.project import Project
from gpudoctor.project.flow.files import Files
from gpudoctor.project.flow.provider_options import model_file
from gpudoctor.project.walk import MAX_FILE_SIZE

_REQUIREMENTS = (
    "requirements*.txt", "requirements/*.txt", "constraints*.txt", "*/requirements*.txt", "setup.cfg",
    "Pipfile",
)  # fmt: skip
_DECLARES = re.compile(
    r"(?:^|/)(?:pyproject\.toml|setup\.py|(?:environment|conda)[^/]*\.ya?ml|[^/]*[dD]ockerfile[^/]*)$"
)
_REQUIREMENT = re.compile(
    rb"^[^#\n]*?\b(onnxruntime[-_]gpu(?:\[[\w, ]*\])?[ \t]*(?:=[ \t]*[\"'])?"
    rb"((?:[ \t,]*(?:[=<>!~]=?|===)?[ \t]*\d[\w.*]*)+))",
    re.MULTILINE,
)
_OWN_FOLDER = re.compile(r"(?:(?:requirements|docker|envs?)/)?[^/]*\Z")


def configured_options(project: Project) -> Iterator[ProviderOptions]:
    for site in project.all(ConfiguredOptions):
        model = model_file(Path(project.root), site.model, site.at.path) if site.model else None
        yield replace(site.options, model=model)


def pins(files: Files) -> Iterator[Pin]:
    listed = [path for pattern in _REQUIREMENTS for path in sorted(files.root.glob(pattern))]
    readable = [path for path in listed if path.is_file() and path.stat().st_size <= MAX_FILE_SIZE]
    paths = [path.relative_to(files.root).as_posix() for path in readable]
    for path in dict.fromkeys([*paths, *filter(_DECLARES.search, files.paths)]):
        source, covers = files.source(path), _OWN_FOLDER.sub("", path)
        if b"onnxruntime" not in source.content:
            continue
        for match in _REQUIREMENT.finditer(source.content):
            # conda writes `=1.17`, and Poetry a bare `1.17`.
            specifier = re.sub(r"(^|,)\s*=?\s*(?=\d)", r"\1==", match[2].decode().strip(", \t"))
            for relation, version in clauses(specifier):
                major, *rest = release_of(version)
                if rest and relation in ("==", "===", "<", "<=", *(["~="] if rest[1:] else [])):
                    is_below = relation == "<" and not any(rest[1:])
                    yield Pin(source.span(*match.span(1)), (major, rest[0] - is_below), covers)
