"""Small projects and edits made by hand, for testing the applier apart from any scanner."""

import os
from pathlib import Path

from gpudoctor.core.findings import Edit, Fix
from gpudoctor.fixes.changes import changes_of, digest


def write(root, files):
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(os.path.realpath(root))


def edit(root, name, old=b"old", new=b"newer"):
    content = Path(root, name).read_bytes()
    start = content.index(old)
    return Edit(name, digest(content), start, start + len(old), new)


def changes(root, *names, old=b"old", new=b"newer"):
    return changes_of(root, [Fix("", "safe", edits=tuple(edit(root, name, old, new) for name in names))])
