"""Build files that may compile relocatable device code."""

import re
from collections.abc import Iterator

from gpudoctor.facts.device_links import RelocatableFlag
from gpudoctor.project.scanners import scanner
from gpudoctor.project.source import Source
from gpudoctor.project.statements import runs_elsewhere

_FLAG = re.compile(rb"-(?<![\w]-)(?:dlink|dc|rdc|device-link|device-c|relocatable-device-code)(?![\w-])")


@scanner("make", "shell", triggers=[b"-dlink", b"-dc", b"-rdc", b"-device-"])
def relocatable_flags(source: Source) -> Iterator[RelocatableFlag]:
    is_about_nvcc = source.language == "make" or b"nvcc" in source.lowered
    if is_about_nvcc and (match := _FLAG.search(source.code)) and not runs_elsewhere(source):
        yield RelocatableFlag(source.span(*match.span()))
