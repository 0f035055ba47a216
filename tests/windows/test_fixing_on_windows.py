"""`fix`, `env` for cmd, and what is printed, on Windows' own Python and cmd."""

import json
import stat

import pytest

from gpudoctor.core.findings import EnvChange, Finding, Fix
from gpudoctor.fixes.scripts import env_script
from support.fixing import fix, git_apply, tree
from support.powershell import hostile_texts
from support.wine import steered, write

pytestmark = pytest.mark.slow

OLD = "﻿// caf\xe9\r\nvoid f() { cudaThreadSynchronize(); }\r\n".encode()
NAMES = ("a.cu", "src dir/目 $x %OS%.cu", "z.cu")
FLAGS = ("--for", "project", "--cuda", "13.0", "--format", "json")
HOLD = "import sys; {}; print('held', flush=True); sys.stdin.read()"


@pytest.fixture
def project(tmp_path):
    root = tmp_path / "my %OS% project"
    for name in NAMES:
        write(root / name, OLD)
    (root / "a.cu").chmod(stat.S_IREAD)
    return root


def contents(root):
    return {name: (content, bool(mode & stat.S_IWRITE)) for name, (content, mode) in tree(root, True).items()}


def holding(windows, code, *args):
    process = windows.start(windows.own.python, "-c", HOLD.format(code), *args)
    assert process.stdout.readline().strip() == b"held"
    return process


def test_apply_keeps_form_and_its_journal_is_undone_anywhere(windows, project, tmp_path):
    before = contents(project)
    done = windows.gpudoctor("fix", project, *FLAGS, "--apply", "--out", tmp_path / "out")
    assert (done.code, done.json["files"]) == (0, list(NAMES))
    after = contents(project)
    new = OLD.replace(b"Thread", b"Device")
    assert [after[name] for name in NAMES] == [(new, False), (new, True), (new, True)]
    assert {each.name for each in (tmp_path / "out").glob("*.ps1")} == {"env.ps1", "fix.ps1"}

    assert fix(project, "--undo").code == 0
    assert contents(project) == before
    assert fix(project, *FLAGS, "--apply").code == 0
    assert windows.gpudoctor("fix", project, "--undo").code == 0
    assert contents(project) == before
    git_apply(project, (tmp_path / "out/fix.patch").read_bytes())
    assert [(project / name).read_bytes() for name in NAMES] == [new] * 3


def test_a_file_that_is_held_open_stops_every_edit(windows, project):
    before = contents(project)
    with holding(windows, "file = open(sys.argv[1])", project / "z.cu"):
        done = windows.gpudoctor("fix", project, *FLAGS, "--apply")
    assert (done.code, contents(project)) == (2, before)
    assert "z.cu: another program has it open" in done.err and "No file was changed" in done.err


@pytest.mark.parametrize("ending", ["raise KeyboardInterrupt", "os._exit(9)"])
def test_a_run_that_ends_between_two_files_is_rolled_back(windows, project, ending):
    before = contents(project)
    code = "import os, sys; from gpudoctor.cli import main\ndef hook(event, args):\n"
    code += f" if event == 'os.rename' and str(args[0]).endswith('-2.new'): {ending}\n"
    windows.run(
        windows.own.python, "-c", code + "sys.addaudithook(hook); main()", "fix", project, *FLAGS, "--apply"
    )
    if "exit" in ending:
        assert (project / "a.cu").read_bytes() != OLD == (project / "z.cu").read_bytes()
        assert windows.gpudoctor("fix", project, "--undo").code == 0
    assert contents(project) == before


def test_a_second_run_waits_for_the_lock_until_its_holder_dies(windows, project):
    take = "import pathlib; from gpudoctor.fixes import applier; "
    take += "lock = applier.locked(pathlib.Path(sys.argv[1])); lock.__enter__()"
    ask = "import pathlib, sys; from gpudoctor.fixes import applier; "
    ask += "print(bool(applier.try_lock(pathlib.Path(sys.argv[1].upper()))))"
    with holding(windows, take, project):
        assert windows.python(ask, project) == "False\n"
    assert windows.python(ask, project) == "True\n"


@pytest.mark.parametrize("page", ["cp1252", "cp437", "cp936"])
def test_output_is_in_the_code_page_of_a_pipe(windows, project, page):
    code = "import sys; from gpudoctor.cli import main\nwords = sys.argv[:]\n"
    code += "for more in ([], ['--format', 'json']):\n sys.argv = words + more\n"
    code += " try: main()\n except SystemExit: pass"
    done = windows.run(
        windows.own.python,
        "-c",
        code,
        "check",
        project,
        *FLAGS[:4],
        env={"PYTHONIOENCODING": page},
        encoding=page,
    )
    text, brace, rest = done.out.partition("{\n")
    assert NAMES[1] in {each["location"]["path"] for each in json.loads(brace + rest)["findings"]}
    assert NAMES[1].encode(page, "backslashreplace").decode(page) in text
    assert "\nx cuda-api-removed" in f"\n{text}" and "PS> gpudoctor fix '" in text and "\ufffd" not in text


def run_in_cmd(windows, folder, changes, **variables):
    finding = Finding("id", "fail", "", (), (Fix("% & mkdir pwned & /? %~", "safe", env=tuple(changes)),))
    write(folder / "env.cmd", env_script([finding], "cmd", "win32"))
    write(folder / "show.py", "import json, os; print(json.dumps(dict(os.environ)))")
    write(folder / "run.cmd", "@call env.cmd\r\n@call env.cmd\r\n@%1 show.py\r\n")
    done = windows.run("cmd", "/c", "run.cmd", windows.own.python, cwd=folder, env=variables)
    assert not (folder / "pwned").exists()
    assert done.out, done
    return json.loads(done.out.splitlines()[-1])


def test_cmd_keeps_text_as_text(windows, tmp_path):
    texts = [each for each in hostile_texts(200) if each.isascii()]
    after = run_in_cmd(windows, tmp_path, [EnvChange("set", f"V{at}", text) for at, text in enumerate(texts)])
    assert [after.get(f"V{at}") for at in range(len(texts))] == texts


def test_cmd_edits_lists(windows, tmp_path):
    entry = "C:\\Program Files (x86)\\R&D ^1"
    changes = [EnvChange("remove", "LIST", entry), EnvChange("prepend", "LIST", "D:\\b")]
    changes += [EnvChange("prepend", "FRESH", entry), EnvChange("remove", "LAST", "C:\\x")]
    before = {"LIST": f"{entry};{entry.upper()};C:\\a&b;D:\\b;D:\\bb", "LAST": "C:\\x", "GONE": "1"}
    after = run_in_cmd(windows, tmp_path, [*changes, EnvChange("unset", "GONE")], **before)
    assert (after["LIST"], after["FRESH"]) == ("D:\\b;C:\\a&b;D:\\bb", entry)
    assert not {"GONE", "LAST"} & set(after)


def test_env_is_for_powershell_and_a_snapshot_hides_the_user(windows_gpu):
    who = {"PATH": ["D:\\Users\\Jos\xe9 O'Neil\\bin"], "CUDA_CACHE_PATH": "c:/users/JOS\xc9 O'NEIL/cache"}
    variables = steered() | who | {"CUDA_LAUNCH_BLOCKING": "1"}
    assert "\nRemove-Item Env:CUDA_LAUNCH_BLOCKING" in windows_gpu.gpudoctor("env", env=variables).out
    stored = windows_gpu.gpudoctor("snapshot", "-o", "-", env=variables)
    assert "neil" not in stored.out.lower() and "c:/users/USER/cache" in stored.out
