"""Fills in what older snapshots left unsaid, or said only in a sentence.

Snapshots grow by adding fields, and so keep schema 1: an older release can still read a newer one's.
"""

from collections.abc import Iterator
from typing import Any

from gpudoctor.facts import extensions, frameworks, job, python, threads, toolchain
from gpudoctor.facts.bench import unsaid_dtype
from gpudoctor.facts.host import FIRST_VARIABLES

OMITTED_IF_DEFAULT: dict[type, str] = {
    extensions.BrokenExtension: "versions",
    frameworks.Companion: "fatal",
    frameworks.Fault: "closed",
    frameworks.Framework: "unknown_options",
    frameworks.Picked: "version",
    job.Trial: "timed_out",
    python.Distribution: "installer",
    threads.ThreadCount: "error",
    toolchain.Compiler: "cxx",
    toolchain.Cudnn: "missing",
    toolchain.Library: "problem",
    toolchain.Toolkit: "stray_link",
}
"""The first release left these structs' fields, up to the one named, out where they had their default."""

_WAYS = {"ld.so.cache": "cache"}


def _objects(value: object, *path: str) -> Iterator[dict[str, Any]]:
    """The JSON objects at `path`, through any lists. Whatever is damaged is left for the reader to name."""
    if isinstance(value, list):
        for item in value:
            yield from _objects(item, *path)
    elif isinstance(value, dict):
        yield from _objects(value.get(path[0]), *path[1:]) if path else [value]


def fill_in(facts: dict[str, Any]) -> None:
    for host in _objects(facts, "host", "value"):
        host.setdefault("os", "linux")
    for environment in _objects(facts, "environment", "value"):
        environment.setdefault("looked_for", FIRST_VARIABLES)
        environment.setdefault("separator", ":")
    for library in ("cuda", "unversioned_cuda", "nvml"):
        for role in ("picked", "others"):
            for copy in _objects(facts, "driver-libraries", "value", library, role):
                word = str(copy.get("via") or "").partition(" ")[0].rstrip(",")
                copy.setdefault("way", _WAYS.get(word, word) or None)
    for result in _objects(facts, "bench", "value", "gpus", "results"):
        result.setdefault("dtype", unsaid_dtype(result.get("kernel")))
    for trial in _objects(facts, "framework-trials", "value", "trials"):
        trial.setdefault("log", "")
        trial.setdefault("misfit", None)
    for each in _objects(facts, "frameworks", "value", "installed"):
        each.setdefault("has_binaries", True)
        if problem := each.get("problem"):
            code = "other-python" if "built for Python" in str(problem) else "files-lost"
            each.setdefault("problem_code", "unreadable" if each.get("closed") else code)
