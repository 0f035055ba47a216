"""The options of `pip install` and `uv pip install`, on a command line or in a requirements file."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from gpudoctor.facts.declarations import Indexes

_LONG = {
    "-r": "--requirement", "--requirements": "--requirement", "-c": "--constraint",
    "--constraints": "--constraint", "-e": "--editable", "-i": "--index-url", "--pypi-url": "--index-url",
    "--default-index": "--index-url", "--index": "--extra-index-url", "--extra-index": "--extra-index-url",
    "-f": "--find-links",
}  # fmt: skip
_TAKE_A_VALUE = {
    *_LONG.values(), "--torch-backend", "--hash", "--trusted-host", "--no-binary", "--only-binary",
    "--use-feature", "--use-deprecated", "--config-settings", "--config-setting", "-C", "--global-option",
    "--install-option", "--target", "-t", "--prefix", "--root", "--src", "--platform", "--python-version",
    "--python-platform", "--implementation", "--abi", "--python", "-p", "--upgrade-strategy", "--timeout",
    "--default-timeout", "--retries", "--resume-retries", "--proxy", "--cache-dir", "--cert", "--log",
    "--progress-bar", "--root-user-action", "--exists-action", "--index-strategy", "--prerelease",
    "--resolution", "--link-mode", "--exclude-newer", "--extra", "--group", "--override", "--overrides",
    "--build-constraint", "--reinstall-package", "--upgrade-package", "-P", "--report",
}  # fmt: skip


class Argument(NamedTuple):
    """`option` is in its long spelling, and empty for a plain word. `position` counts words."""

    option: str
    value: str
    position: int


def arguments(words: Iterable[str]) -> Iterator[Argument]:
    numbered = enumerate(words)
    for position, word in numbered:
        if not word.startswith("-"):
            yield Argument("", word, position)
            continue
        if word.startswith("--"):
            name, _, value = word.partition("=")
        else:
            flags = word[1:].lstrip("Uqv")
            name, value = f"-{flags[:1]}", flags[1:]
        name = _LONG.get(name, name)
        if name in _TAKE_A_VALUE and not value:
            value = next(numbered, (0, ""))[1]
        yield Argument(name, value, position)


def with_option(indexes: Indexes, option: str, value: str) -> Indexes:
    match option:
        case "--index-url":
            return replace(indexes, index_url=value)
        case "--extra-index-url":
            return replace(indexes, extra_index_urls=tuple(dict.fromkeys((*indexes.extra_index_urls, value))))
        case "--find-links":
            return replace(indexes, find_links=tuple(dict.fromkeys((*indexes.find_links, value))))
        case "--no-index":
            return replace(indexes, no_index=True)
        case "--torch-backend":
            return replace(indexes, torch_backend=value)
    return indexes
