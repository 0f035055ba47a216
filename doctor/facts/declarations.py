"""What a project's dependency files ask to have installed, and from where."""

from typing import Literal

from msgspec import Struct

from gpudoctor.facts.project import Site, Span

FileKind = Literal["requirements", "pyproject", "uv-lock", "pylock", "poetry-lock", "conda", "docker"]
LOCKS: tuple[FileKind, ...] = ("uv-lock", "pylock", "poetry-lock")
BRANCH = "a branch of a script"
"""The optional group of what a Dockerfile installs under a condition."""


class Indexes(Struct, frozen=True, kw_only=True):
    """Where an installer looks, as pip's options say it. An empty `index_url` is PyPI."""

    index_url: str = ""
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    torch_backend: str = ""
    """uv's `--torch-backend`, as `cu126` or `auto`."""


class Declared(Struct, frozen=True, kw_only=True):
    """One requirement or constraint. `at` may be in an included file, and its `raw` is always UTF-8."""

    name: str
    """In lower case, with hyphens."""
    at: Span
    extras: tuple[str, ...] = ()
    specifier: str = ""
    """As PEP 440 spells it, whatever the file's own syntax."""
    marker: str = ""
    url: str = ""
    is_constraint: bool = False
    optional_group: str = ""
    """Its extra, dependency group or branch of a script; empty for a main dependency."""
    is_conda: bool = False
    conda_build: str = ""
    conda_channels: tuple[str, ...] = ()
    indexes: Indexes = Indexes()
    """Those that serve this requirement, which may have a source of its own."""
    step: int = 0
    """Which of a Dockerfile's commands installs it."""
    wheels: tuple[str, ...] = ()
    """In a lock, the file names of a GPU package's wheels."""
    is_locked: bool = False
    """True where a tool wrote it, or it has hashes."""
    specifier_at: Span | None = None
    """Where another specifier can be written; None if it cannot."""
    encoding: str = "utf-8"
    is_bare_word: bool = False
    """True in a shell command without quotes, where `<` would redirect."""


class Declarations(Site, frozen=True, kw_only=True):
    """One dependency file, with what it includes. The index options are those of the file as a whole."""

    kind: FileKind
    requirements: tuple[Declared, ...] = ()
    index_url: str = ""
    extra_index_urls: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    no_index: bool = False
    torch_backend: str = ""
    python: str = ""
    """The file's own specifier for Python."""
    unread: tuple[str, ...] = ()
    """What it installs without naming a release, such as `-e .`, worded for the user."""
