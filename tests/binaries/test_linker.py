"""The model of the linker's search, held to the real linker."""

import os
import re
import subprocess

import pytest

from gpudoctor.binaries import linker
from gpudoctor.system.children import Deadline
from support.tools import program


def gcc(*args, source="int main() { return 0; }"):
    argv = [program("gcc"), "-x", "c", "-", *map(str, args)]
    return subprocess.run(
        argv, input=source, text=True, capture_output=True, env={**os.environ, "LC_ALL": "C"}
    )


def test_the_folders_are_those_that_the_linker_tries(tmp_path, monkeypatch):
    monkeypatch.setenv("LIBRARY_PATH", str(tmp_path))
    said = gcc("-o", tmp_path / "a", "-Wl,--verbose", "-lnothing").stdout
    tried = linker.existing(re.findall(r"attempt to open (\S+)/libnothing\.so", said))
    assert linker.default_folders(program("gcc"), Deadline.after(60)) == tried
    assert os.path.realpath(tmp_path) in tried


def _for_another_processor(file):
    content = bytearray(file.read_bytes())
    content[18] ^= 0x89
    file.write_bytes(content)


@pytest.mark.parametrize(
    ("change", "links"),
    [
        (lambda file: None, True),
        (lambda file: file.rename(f"{file}.1"), False),
        (lambda file: (file.unlink(), file.symlink_to("gone")), False),
        (_for_another_processor, False),
        (lambda file: (file.rename(f"{file}.1"), file.write_text(f"INPUT({file}.1)")), True),
    ],
    ids=["plain", "versioned", "dangling", "foreign", "script"],
)
def test_a_file_is_taken_when_the_linker_takes_it(tmp_path, change, links):
    gcc("-shared", "-o", tmp_path / "libx.so", source="int f;")
    change(tmp_path / "libx.so")
    assert (gcc("-o", tmp_path / "a", f"-L{tmp_path}", "-lx").returncode == 0) == links
    assert bool(linker.find_library("x", [str(tmp_path)])) == links
