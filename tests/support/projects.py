"""Judges and fixes small projects without probing this machine."""

from gpudoctor.core.settings import Settings
from gpudoctor.engine import examination
from support.edits import write
from support.fixing import assert_edits_are_sound

ARCH_IDS = ("arch-too-old-for-toolkit", "arch-too-new-for-toolkit", "gpu-arch-not-in-build")


def findings(root, select, **flags):
    report, _ = examination.examine(Settings(path=root, purpose="project", select=tuple(select), **flags))
    assert not [each for each in report.checks if each.status == "error"]
    return list(report.findings)


def places(found):
    return [(each.id, each.location.path, each.location.line) for each in found]


def fixed(root, files, select, **flags):
    """The files after every fix. A second round must have nothing left to edit."""
    write(root, files)
    changed = assert_edits_are_sound(root, findings(root, select, **flags))
    write(root, changed)
    assert not assert_edits_are_sound(root, findings(root, select, **flags))
    return {name: (root / name).read_bytes() for name in files}


def as_saved(text):
    """A file's bytes as different editors save them, each with a function that undoes the difference."""
    clean = text.encode()
    yield clean, lambda content: content
    yield clean.replace(b"\n", b"\r\n"), lambda content: content.replace(b"\r\n", b"\n")
    yield b"\xef\xbb\xbf" + clean, lambda content: content.removeprefix(b"\xef\xbb\xbf")


def assert_becomes(tmp_path, name, before, after, select, **flags):
    """With `after` as None, the file must raise nothing at all."""
    for index, (content, clean) in enumerate(as_saved(before)):
        root = tmp_path / str(index)
        if after is None:
            assert places(findings(write(root, {name: content}), select, **flags)) == [], content
        else:
            assert clean(fixed(root, {name: content}, select, **flags)[name]).decode() == after, content
