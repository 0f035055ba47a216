import re
import subprocess
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.binaries import fatbin
from gpudoctor.binaries.elf import read_elf
from gpudoctor.binaries.reader import BinaryError
from gpudoctor.core.archs import Code
from support import elves
from support.tools import program, tool

KERNEL = ".version 8.0\n.target sm_75\n.address_size 64\n.visible .entry k() { ret; }\n"
CASES = {
    "cuda-12.4": ("8.4", (12, 4), ["sm_52", "sm_80", "sm_90", "sm_90a", "compute_80", "compute_90a"]),
    "cuda-13": ("9.0", (13, 0), ["sm_75", "sm_90a", "sm_100f", "sm_120", "compute_100f", "compute_120"]),
}


def build(folder, toolkit, isa, codes, compress):
    """What nvcc does for each source file, less its slow C++ front end."""
    objects = []
    for index, group in enumerate((codes[:2], codes[2:])):
        images = []
        for name in group:
            sm = name.partition("_")[2]
            ptx = folder / f"{name}.ptx"
            ptx.write_text(KERNEL.replace("8.0", isa).replace("sm_75", f"sm_{sm}"))
            if name.startswith("sm"):
                subprocess.run(
                    [toolkit / "bin/ptxas", f"-arch={name}", ptx, "-o", f"{ptx}.cubin"], check=True
                )
            images.append(
                f"kind=elf,sm={sm},file={ptx}.cubin"
                if name.startswith("sm")
                else f"kind=ptx,sm={sm},file={ptx}"
            )
        packed = folder / f"{index}.fatbin"
        flag = "--compress-all" if compress else "--compress=false"
        subprocess.run(
            [
                toolkit / "bin/fatbinary",
                "-64",
                flag,
                f"--create={packed}",
                *(f"--image3={each}" for each in images),
            ],
            check=True,
        )
        objects.append(f'.section .nv_fatbin,"a"\n.balign 64\n.incbin "{packed}"\n')
    (folder / "all.s").write_text("".join(objects))
    subprocess.run(
        [program("gcc"), "-shared", "-Wl,-z,noexecstack", folder / "all.s", "-o", folder / "lib.so"],
        check=True,
    )
    return folder / "lib.so"


def dumped(toolkit, path):
    text = subprocess.run(
        [toolkit / "bin/cuobjdump", path], capture_output=True, text=True, check=True
    ).stdout
    found = re.findall(r"Fatbin (elf|ptx) code:\n=+\narch = sm_(\w+)", text)
    return {Code.parse(f"{'sm' if kind == 'elf' else 'compute'}_{sm}") for kind, sm in found}


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_agrees_with_cuobjdump(tmp_path, name, compress):
    isa, cuda, codes = CASES[name]
    library = build(tmp_path, tool(name), isa, codes, compress)
    assert fatbin.codes(library) == set(map(Code.parse, codes))
    assert {(code.kind, code.sm) for code in fatbin.codes(library)} == {
        (code.kind, code.sm) for code in dumped(tool(name), library)
    }
    assert {image.cuda for image in fatbin.images(library) if image.code.kind == "ptx"} == {cuda}
    assert fatbin.codes(library, limit=1) == set(map(Code.parse, codes[:2]))


@pytest.mark.parametrize("name", CASES)
def test_what_nvcc_itself_writes(tmp_path, name):
    (tmp_path / "k.cu").write_text("__global__ void k() {}")
    flags = ["-gencode=arch=compute_80,code=[sm_86,compute_80]", "-gencode=arch=compute_90a,code=sm_90a"]
    subprocess.run(
        [tool(name) / "bin/nvcc", "-ccbin", program("g++"), "-c", "k.cu", *flags], cwd=tmp_path, check=True
    )
    assert fatbin.codes(tmp_path / "k.o") == dumped(tool(name), tmp_path / "k.o")
    assert len(fatbin.codes(tmp_path / "k.o")) == 3


def test_a_library_without_gpu_code(tmp_path):
    assert fatbin.codes(elves.library(tmp_path / "libplain.so")) == set()


@pytest.fixture(scope="module")
def sample(tmp_path_factory):
    return build(tmp_path_factory.mktemp("fatbin"), tool("cuda-12.4"), "8.4", CASES["cuda-12.4"][2], True)


@given(changes=st.lists(st.tuples(st.integers(0, 120), st.binary(min_size=1, max_size=8)), max_size=4))
def test_damage_ends_in_an_answer_or_a_reason(sample, changes):
    content, start = bytearray(sample.read_bytes()), read_elf(sample).sections()[".nv_fatbin"].offset
    for at, new in changes:
        content[start + at : start + at + len(new)] = new
    sample.with_name("damaged").write_bytes(content)
    with suppress(BinaryError):
        assert len(fatbin.codes(sample.with_name("damaged"))) <= 6
