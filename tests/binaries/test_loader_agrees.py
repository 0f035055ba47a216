"""The model against the real loader: on this machine's programs, and on generated layouts."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpudoctor.binaries.loader import Process
from gpudoctor.binaries.reader import BinaryError
from support import elves
from support.tools import program

EXAMPLES = int(os.environ.get("GPUDOCTOR_TEST_LAYOUTS", "60"))
NAMES = ("liba.so", "libb.so", "libc1.so", "libd.so")
FOLDERS = (
    "one",
    "two",
    "th ree",
    "one/glibc-hwcaps/x86-64-v2",
    "two/tls",
    "two/x86_64",
    "lib64",
    "lib/x86_64-linux-gnu",
    "one/haswell",
    "one/x86_64",
    "cwd",
)
ENTRIES = (
    "{root}/one", "{root}/two/", "{root}/th ree", "{root}/absent", "", ".", "../two", "$ORIGIN",
    "${{ORIGIN}}/../one", "$ORIGIN/../th ree", "{root}/one/$PLATFORM", "{root}/$LIB", "$ORIGINAL",
)  # fmt: skip

# Opens each argument, through the library opened last if it starts with @, and lists what is mapped.
PROGRAM = r"""
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
static int show(struct dl_phdr_info *info, size_t size, void *data) { return !puts(info->dlpi_name); }
int main(int count, char **names) {
    void *(*through)(const char *) = 0;
    while (*++names) {
        char *name = *names + (**names == '@');
        void *handle = name != *names && through ? through(name) : dlopen(name, RTLD_LAZY);
        if (handle) through = dlsym(handle, "through");
        putchar(handle ? '+' : '-');
    }
    return dl_iterate_phdr(show, 0);
}
"""
LIBRARY = "void *dlopen(const char *, int); void *through(const char *name) { return dlopen(name, 1); }"

names = st.sampled_from(NAMES)
search_paths = st.lists(st.sampled_from(ENTRIES), max_size=4)
linked = st.fixed_dictionaries(
    {
        "needs": st.lists(names, unique=True, max_size=2),
        "tags": st.sampled_from(["--enable-new-dtags", "--disable-new-dtags"]),
        "path": search_paths,
        "soname": st.sampled_from(["own"] * 6 + [None, *NAMES[:2]]),
    }
)
oddities = st.sampled_from(["32-bit", "text", "empty", "folder", "dangling", "loop", "link"])
places = st.tuples(st.sampled_from(FOLDERS), names)


@pytest.fixture(scope="module")
def parts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("parts")
    elves.compile_c(folder / "main.o", PROGRAM, "-c", "-fPIC")
    elves.compile_c(folder / "library.o", LIBRARY, "-c", "-fPIC")
    elves.library_32_bit(folder / "32-bit")
    for name in NAMES:
        elves.library(folder / name, "", "-nostdlib")
    return folder


def link_flags(spec, root, parts):
    path = [f"-rpath={':'.join(spec['path']).format(root=root)}"] if spec["path"] else []
    return [spec["tags"], *path, "--no-as-needed", *(parts / name for name in spec["needs"])]


def place(path, spec, root, parts):
    path.parent.mkdir(parents=True, exist_ok=True)
    targets = {"dangling": "nowhere", "loop": path.name, "link": root / "one" / NAMES[0]}
    if isinstance(spec, dict):
        soname = path.name if spec["soname"] == "own" else spec["soname"]
        flags = [*link_flags(spec, root, parts), *([f"-soname={soname}"] if soname else [])]
        subprocess.run([program("ld"), "-shared", "-o", path, parts / "library.o", *flags], check=True)
    elif spec in targets:
        path.symlink_to(targets[spec])
    elif spec == "32-bit":
        shutil.copy(parts / spec, path)
    elif spec == "folder":
        path.mkdir()
    else:
        path.write_text("INPUT(libx.so.1)\n" * 9 if spec == "text" else "")


def predicted(main, env, cwd, opened):
    process = Process(main, env, cwd=str(cwd))
    if not process.startup.ok:
        return None
    outcomes, libraries, last = "", list(process.startup.libraries), None
    for name in opened:
        load = process.dlopen(name.lstrip("@"), last if name.startswith("@") else None)
        outcomes += "+" if load.ok else "-"
        if load.ok:
            last = load.libraries[0]
            libraries += load.libraries
    return outcomes, ours([library.path for library in libraries], cwd)


def ours(paths, cwd):
    return list(dict.fromkeys(os.path.normpath(cwd / path) for path in paths if path.endswith(NAMES)))


@settings(max_examples=EXAMPLES, deadline=None)
@given(
    everywhere=st.tuples(*[st.tuples(st.sampled_from(FOLDERS[:3]), linked)] * len(NAMES)),
    others=st.dictionaries(places, linked, max_size=6),
    odd=st.dictionaries(places, oddities, max_size=2),
    main_spec=linked,
    library_path=search_paths,
    fallback=st.sampled_from([ENTRIES[:3], ENTRIES[:3], ()]),
    separator=st.sampled_from(":;"),
    preloads=st.lists(st.one_of(names, st.just("../two/libb.so")), max_size=1),
    opened=st.lists(st.tuples(st.sampled_from(["", "@", "../one/", "@$ORIGIN/"]), names), max_size=4),
)
@pytest.mark.slow
def test_generated_layouts(
    parts, everywhere, others, odd, main_spec, library_path, fallback, separator, preloads, opened
):
    with tempfile.TemporaryDirectory() as folder:
        root = Path(folder).resolve()
        for name in FOLDERS[:3] + FOLDERS[-1:]:
            (root / name).mkdir()
        files = {(where, name): spec for name, (where, spec) in zip(NAMES, everywhere, strict=True)}
        for (where, name), spec in (files | others | odd).items():
            place(root / where / name, spec, root, parts)
        flags = [word for flag in link_flags(main_spec, root, parts) for word in ("-Xlinker", flag)]
        subprocess.run(
            [program("gcc"), "-o", root / "two/main", parts / "main.o", *flags, "-ldl"], check=True
        )
        main, cwd = root / "main", root / "cwd"
        main.symlink_to("two/main")
        env = {
            "LD_LIBRARY_PATH": separator.join([*library_path, *fallback]).format(root=root),
            "LD_PRELOAD": " ".join(preloads),
        }
        opened = ["".join(pair) for pair in opened]

        done = subprocess.run([main, *opened], env=env, cwd=cwd, capture_output=True, text=True)
        outcomes, *paths = done.stdout.split("\n")
        real = (outcomes, ours(paths, cwd)) if done.returncode == 0 else None
        assert predicted(main, env, cwd, opened) == real, done.stderr


@pytest.mark.slow
def test_every_program_in_usr_bin():
    compared = 0
    for file in sorted({path.resolve() for path in Path("/usr/bin").iterdir()}):
        try:
            process = Process(file, {})
        except BinaryError:
            continue
        if process.elf.interpreter and os.path.exists(process.interpreter):
            paths, missing = elves.traced(process.interpreter, file)
            libraries = process.startup.libraries
            found = dict.fromkeys(each.path for each in libraries if each.path)
            assert [path for path in found if path != process.interpreter] == [
                path for path in paths if path != process.interpreter
            ], file
            assert {each.name for each in libraries if not each.path} == missing, file
            compared += 1
    assert compared > 50
