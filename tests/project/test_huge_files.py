"""Files just under the size limit, with little memory."""

import json
import subprocess
import sys

import pytest

from support.cli import gpudoctor

ITEMS = 3_900_000
FILES = {
    "a.py": ("import torch\ntorch.cuda.set_device(3)\nx = [", "1,", "]\n"),
    "a.cpp": ("void f() { cudaSetDevice(3); }\nint x[] = {", "1,", "};\n"),
    "a.sh": ("nvcc -arch=sm_35 a.cu\nx=(", "1 ", ")\n"),
    "environment.yaml": ("dependencies:\n  - pytorch\nx: [", "1,", "]\n"),
    "a.json": (
        '{"CUDAExecutionProvider": {"gpu_mem_limit": 1, "arena_extend_strategy": "x"}, "x": [',
        "1,",
        "1]}\n",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", FILES)
def test_a_file_too_long_to_parse_is_skipped_with_a_note(tmp_path, name):
    opening, item, end = FILES[name]
    (tmp_path / name).write_text(opening + item * ITEMS + end)
    flags = ("--for", "project", "--cuda", "13.0", "--gpus", "1", "--format", "json")
    command = ("sh", "-c", 'ulimit -v 2000000 && exec "$@"', "sh", sys.executable, "-m", "gpudoctor", "check")
    done = subprocess.run([*command, tmp_path, *flags], capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    notes = [each for each in json.loads(done.stdout)["findings"] if each["id"] == "project-file-skipped"]
    assert [each["summary"] for each in notes] == [
        "Not scanned: it has more than 500,000 words and signs to parse"
    ]


@pytest.mark.parametrize(
    "nest", ["- " * 300 + "a", "".join(f"{' ' * depth}a:\n" for depth in range(300))], ids=["lists", "maps"]
)
def test_deeply_nested_yaml_is_skipped_with_a_note(tmp_path, nest):
    (tmp_path / "environment.yaml").write_text(f"dependencies:\n  - pytorch\nx:\n{nest}\n")
    result = gpudoctor("check", tmp_path, "--for", "project", "--format", "json")
    assert result.finding("project-file-skipped")["summary"] == "Not scanned: it is nested too deeply"
