"""Small programs for the checks that follow source, written as text.

A line `--- PATH` begins a file. A comment that ends in `<<` marks a line that must be reported.
"""

import ast
import textwrap

import pytest

from gpudoctor.project.programs.follow import follow
from gpudoctor.project.scanners.scan import scan
from gpudoctor.testing import run_check
from support.fixing import assert_edits_are_sound


def cases(**programs):
    return pytest.mark.parametrize("program", programs.values(), ids=programs)


def write(root, program, first="main.py", newline="\n"):
    """Writes the files, and returns the (path, line) of each mark."""
    files, name = {}, first
    for line in textwrap.dedent(program).strip("\n").splitlines():
        if line.startswith("--- "):
            name = line[4:]
        else:
            files.setdefault(name, []).append(line)
    for name, lines in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes("".join(line + newline for line in lines).encode())
    return {
        (name, number)
        for name, lines in files.items()
        for number, line in enumerate(lines, 1)
        if line.endswith("<<")
    }


def findings(root, check, *facts):
    project = scan(root)
    flow = follow(project)
    assert not project.skipped and not flow.unfinished
    return run_check(check, flow, *facts)


def assert_reports_marks(root, check, program, *facts, **how):
    marks = write(root, program, **how)
    found = findings(root, check, *facts)
    assert sorted((each.location.path, each.location.line) for each in found) == sorted(marks)
    return found


def assert_patch_cures(root, check, found, *facts):
    """Applies the patches, which must leave sound Python and nothing to report."""
    patched = assert_edits_are_sound(root, found)
    assert patched
    for path, content in patched.items():
        (root / path).write_bytes(content)
        if path.endswith(".py") and b'print "' not in content:
            compile(ast.parse(content), path, "exec")
    assert findings(root, check, *facts) == []
    return {path: content.decode() for path, content in patched.items()}
