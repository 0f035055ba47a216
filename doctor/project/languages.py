"""Detects a file's language from its name, or from its first line."""

import re
from typing import Literal

Language = Literal[
    "python",
    "cpp",
    "shell",
    "make",
    "cmake",
    "yaml",
    "json",
    "toml",
    "prototxt",
    "docker",
    "requirements",
    "lock",
]

_SUFFIXES: dict[Language, str] = {
    "python": "py pyw",
    "cpp": "c cc cpp cxx c++ cu cuh h hh hpp hxx inl ipp tpp",
    "shell": "sh bash zsh sbatch slurm pbs env",
    "make": "mk mak make makefile",
    "cmake": "cmake",
    "yaml": "yaml yml",
    "json": "json",
    "toml": "toml",
    "prototxt": "prototxt",
    "docker": "dockerfile",
}
_BY_SUFFIX = {suffix: language for language, suffixes in _SUFFIXES.items() for suffix in suffixes.split()}
_BY_STEM: dict[str, Language] = {
    "makefile": "make",
    "gnumakefile": "make",
    "dockerfile": "docker",
    "containerfile": "docker",
}
_TEMPLATE_SUFFIXES = (".in", ".example", ".template")
# Makefile.orig is a backup and Dockerfile.md a page, where Makefile.config is a makefile.
_NOT_SOURCE = {
    "md", "rst", "txt", "html", "bak", "orig", "rej", "old", "swp", "patch", "diff", "dockerignore",
}  # fmt: skip
_LOCK = re.compile(r"(?:uv|poetry)\.lock|pylock\.(?:[^.]+\.)?toml")
_REQUIREMENTS = re.compile(r"(?:requirements?|constraints?|(?<![a-z])reqs)(?![a-z])[^/]*(?:/[^/]+){0,2}\Z")
_SHEBANG = re.compile(rb"#![^\n]*?\b(?:(python)[\d.]*|(?:ba|z|da|k)?sh)\b")


def language_of(name: str) -> Language | None:
    name = name.lower()
    if name.endswith((".lock", ".toml")) and _LOCK.fullmatch(name):
        return "lock"
    if name.endswith(_TEMPLATE_SUFFIXES):
        name = name.rpartition(".")[0]
    if name == "cmakelists.txt":
        return "cmake"
    _, dot, suffix = name.rpartition(".")
    if dot and suffix in _BY_SUFFIX:
        return _BY_SUFFIX[suffix]
    if suffix in _NOT_SOURCE or name.endswith("~"):
        return None
    return _BY_STEM.get(re.split(r"[._-]", name, maxsplit=1)[0])


def is_requirements(path: str) -> bool:
    """As requirements-gpu.txt or requirements/cuda.in."""
    path = path.lower()
    is_list = path.endswith((".txt", ".in", ".pip", ".lock")) and not path.endswith("cmakelists.txt")
    return is_list and _REQUIREMENTS.search(path) is not None


def language_of_script(head: bytes) -> Language | None:
    match = _SHEBANG.match(head)
    return None if not match else "python" if match[1] else "shell"
