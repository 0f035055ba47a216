"""Reports compiled extensions that need a newer libstdc++ than the loader gives them."""

import os
from collections.abc import Iterator

from gpudoctor.checks.remedies.system_packages import update_libstdcxx
from gpudoctor.core.findings import Finding, Fix, warn
from gpudoctor.core.wording import listed
from gpudoctor.facts.extensions import Extensions
from gpudoctor.facts.python import PythonEnvironment


def old_libstdcxx(extensions: Extensions | None, python: PythonEnvironment | None) -> Iterator[Finding]:
    """A warning, since the job may not use the extension."""
    for each in (extensions or Extensions()).broken:
        if each.versions:
            fixes = [Fix("Rebuild the extension with a compiler no newer than that libstdc++")]
            if python and python.kind == "conda" and each.libstdcxx.startswith(f"{python.prefix}/"):
                fixes.insert(0, update_libstdcxx(python.prefix))
            yield warn(
                f"{os.path.basename(each.path).partition('.')[0]} needs a newer libstdc++ than it gets",
                evidence=[("file", each.path), ("picked", each.libstdcxx), ("lacks", listed(each.versions))],
                fixes=fixes,
            )
