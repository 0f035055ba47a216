"""Which files are read, and that no content can break or stall a scanner."""

import os
import typing

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.core.errors import InputError
from gpudoctor.facts.guards import GuardContext, Truth
from gpudoctor.project import conditions, walk
from gpudoctor.project.comments import without_comments
from gpudoctor.project.languages import Language
from gpudoctor.project.scanners.scan import scan, sites_in
from gpudoctor.project.source import Source
from support.edits import write
from support.projects import findings, places

LANGUAGES = st.sampled_from(typing.get_args(Language))
PIECES = [
    "\n",
    "\r\n",
    "\\\n",
    " ",
    "\t",
    "#",
    "//",
    "/*",
    "*/",
    '"',
    "'",
    '"""',
    "(",
    ")",
    "[",
    "]",
    "{",
    "}",
    ",",
    ";",
    "=",
    "+=",
    ":",
    "$",
    "$(",
    "${",
    "-",
    "0",
    "1",
    "35",
    "8.6",
    "0,1",
    "é",
    "\ufeff",
    "if ",
    "else",
    "endif",
    "#if ",
    "#else",
    "#endif",
    "ifeq (",
    "if(",
    "endif()",
    "then",
    "fi",
    "&&",
    "not ",
    "set(",
    "foreach(",
    "for a in ",
    "-gencode ",
    "arch=compute_35,code=sm_35",
    "-arch=",
    "sm_",
    "SMS",
    "CUDA_VERSION < 12",
    "TORCH_CUDA_ARCH_LIST",
    "CMAKE_CUDA_ARCHITECTURES ",
    "gpus",
    "--gpu ",
    "cuda:1",
    "device_count()",
    "CUDA_VISIBLE_DEVICES",
    "batch_size",
    "accum_batch_size",
    "iter_size",
    "/usr/local/cuda-9.0",
    "-lcuda",
    "nvidia-ml",
    "libraries=",
    "Extension(",
    "cudaThreadExit",
    "cuCtxCreate",
    "#include <thrust/",
    "FROM ",
    "ARG ",
    "nvidia/cuda:9.0",
    "-std=c++11",
    "import caffe",
]
CONTENT = st.lists(st.sampled_from(PIECES), max_size=30).map(lambda pieces: "".join(pieces).encode())


def test_ignored_files_environments_and_generated_folders_are_left_out(tmp_path):
    names = ["a.py", "sub/keep.sh", "sub/drop.sh", "build/b.py", "venv/c.py", "vendor/d.py", "out/Makefile"]
    files = {".gitignore": "build/\r\n*.sh\n[bad\nMakefile.config\n", "sub/.gitignore": "\ufeff!keep.sh\n"}
    files |= {
        "venv/pyvenv.cfg": "",
        "out/CMakeCache.txt": "",
        "Makefile.config": "",
        "run": "#!/usr/bin/env bash\n",
    }
    write(tmp_path, dict.fromkeys(names, "") | files)
    assert scan(tmp_path, ["vendor"]).sources == {"a.py", "sub/keep.sh", "Makefile.config", "run"}


def test_binaries_are_listed_even_where_git_ignores_them(tmp_path):
    write(
        tmp_path,
        {".gitignore": "build\n", "build/x/app": b"\x7fELF", "a.so.1": "", "b.DLL": "", "LICENSE": ""},
    )
    assert sorted(scan(tmp_path).binaries) == ["a.so.1", "b.DLL", "build/x/app"]


def test_what_cannot_be_scanned_gets_a_note(tmp_path):
    root = write(
        tmp_path / "p",
        {"binary.py": b"a\0b", "broken.py": "def (gpus = '0,1':\n", "huge.json": "", "a.sh": ""},
    )
    os.truncate(root / "huge.json", walk.MAX_FILE_SIZE + 1)
    os.mkfifo(root / "pipe.sh")
    (root / "outside.sh").symlink_to(write(tmp_path, {"b.sh": ""}) / "b.sh")
    (root / "inside.sh").symlink_to("a.sh")
    (root / "loop").symlink_to(".")
    write(root, {"nested.mk": "ifdef A\n" * 300 + "F = -arch=sm_35\n", "d/" * 101 + "deep.sh": ""})
    noted = {path for _, path, _ in places(findings(root, ["project-file-skipped"]))}
    assert noted == {
        "binary.py",
        "broken.py",
        "huge.json",
        "pipe.sh",
        "outside.sh",
        "nested.mk",
        "d/" * 100 + "d",
    }


def test_path_may_be_one_file_but_not_a_pipe(tmp_path):
    root = write(tmp_path, {"a b/训练.sh": "gpus=0,1\n", "a b/other.sh": "gpus=0,1\n"})
    found = findings(root / "a b/训练.sh", ["device-index-out-of-range"], gpus=1)
    assert places(found) == [("device-index-out-of-range", "训练.sh", 1)]
    os.mkfifo(root / "pipe")
    with pytest.raises(InputError, match="neither a folder nor a regular file"):
        scan(root / "pipe")


def test_a_comment_silences_only_its_ids_on_its_line(tmp_path):
    lines = ["gpus=0,1 # gpudoctor: ignore[other]", "# gpudoctor: ignore", "gpus=0,1", "gpus=0,1"]
    found = findings(write(tmp_path, {"a.sh": "\n".join(lines)}), ["device-index-out-of-range"], gpus=1)
    assert [each.location.line for each in found] == [1, 4]


@given(LANGUAGES, CONTENT | st.binary(max_size=60))
def test_blanking_keeps_every_offset_and_line(language, content):
    code = without_comments(content, language)
    assert len(code) == len(content)
    assert all(
        new == old or (old != ord("\n") and new in b" \r") for old, new in zip(content, code, strict=True)
    )


@given(LANGUAGES, CONTENT)
def test_every_site_points_at_its_own_bytes(language, content):
    for site in sites_in(Source("setup.py", language, content))[0]:
        assert site.at.raw == content[site.at.start : site.at.end]
        assert site.at.line == content.count(b"\n", 0, site.at.start) + 1


@given(CONTENT, st.sampled_from(["version", "gpus", "exists"]))
def test_a_condition_and_its_negation_never_both_hold(text, concern):
    now, text = GuardContext(concern, {"cuda": (13, 0)}), text.decode().replace("(", "").replace(")", "")
    truth, negated = (now.truth(conditions.parse(each, {})) for each in (f"({text})", f"!({text})"))
    assert negated == (None if truth is None else Truth(-truth))
