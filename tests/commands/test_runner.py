"""What a runner uses: init, the pytest option, the action, the hook and completion."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from gpudoctor.cli import COMMANDS, cli
from gpudoctor.core.version import __version__
from support.cli import environment, gpudoctor
from support.driver import fake_driver
from support.snapshots import REAL
from support.tools import ROOT, program, tool

BIN = Path(sys.executable).parent


@pytest.mark.slow
def test_init_holds_other_machines_to_this_one(tmp_path):
    assert gpudoctor("init", cwd=tmp_path, env=fake_driver(GPUS=2)).code == 0
    written = (tmp_path / "gpudoctor.toml").read_text()
    assert gpudoctor("check", cwd=tmp_path, env=fake_driver(GPUS=2)).code == 0
    smaller = gpudoctor("check", "--format", "json", cwd=tmp_path, env=fake_driver(MEMORY_MIB=16384))
    assert smaller.ids("fail") == ["too-few-gpus", "too-little-free-memory"]

    again = gpudoctor("init", cwd=tmp_path, env=fake_driver())
    assert (again.code, "--force" in again.err, (tmp_path / "gpudoctor.toml").read_text()) == (
        2,
        True,
        written,
    )
    assert gpudoctor("init", "--force", "--from", REAL, cwd=tmp_path).code == 0
    assert 'require = ["torch", "jax", "cupy"]' in (tmp_path / "gpudoctor.toml").read_text()


def test_init_refuses_a_broken_machine_and_hides_no_settings(tmp_path):
    assert gpudoctor("init", cwd=tmp_path, env=fake_driver(cuInit=3)).code == 1
    (tmp_path / "pyproject.toml").write_text("[tool.gpudoctor]\nmin-gpus = 1\n")
    assert gpudoctor("init", cwd=tmp_path, env=fake_driver()).code == 2
    assert os.listdir(tmp_path) == ["pyproject.toml"]


@pytest.mark.parametrize(
    ("flags", "works", "code"),
    [
        ((), False, 0),
        (("--gpudoctor",), True, 0),
        (("--gpudoctor",), False, 1),
        (("--gpudoctor-require=jax",), True, 1),
    ],
)
def test_the_pytest_option(tmp_path, flags, works, code):
    (tmp_path / "test_gpu.py").write_text("import pytest\ndef test_gpu(): pytest.skip('no GPU')\n")
    env = environment(fake_driver() if works else fake_driver(cuInit=3))
    done = subprocess.run(
        [sys.executable, "-m", "pytest", *flags], cwd=tmp_path, env=env, capture_output=True, text=True
    )
    assert done.returncode == code
    assert ("the GPU is not usable" in done.stdout + done.stderr) == bool(code)


def test_the_action_passes_actionlint(tmp_path):
    action = yaml.safe_load((ROOT / "action.yml").read_text())
    (tmp_path / "action.yml").write_bytes((ROOT / "action.yml").read_bytes())
    # actionlint reads an action's metadata where a workflow uses it, and steps only in a workflow.
    inputs = {name: {"type": "string", "default": each["default"]} for name, each in action["inputs"].items()}
    steps = [{"uses": "./", "with": dict.fromkeys(inputs, "x")}, *action["runs"]["steps"]]
    workflow = {
        "on": {"workflow_call": {"inputs": inputs}},
        "jobs": {"gpu": {"runs-on": "self-hosted", "steps": steps}},
    }
    (tmp_path / ".github/workflows").mkdir(parents=True)
    (tmp_path / ".github/workflows/gpu.yml").write_text(yaml.safe_dump(workflow))
    subprocess.run([program("git"), "init", "-q"], cwd=tmp_path, check=True)
    command = [tool("actionlint") / "bin/actionlint", "-shellcheck", tool("shells") / "bin/shellcheck"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.parametrize(
    ("args", "code"),
    [
        ("", 0),
        ("--min-gpus 2 --exclude '$(touch pwned) *'", 1),
        ("--timeout 1m \\\n  --min-gpus 2 \\ --for run\n", 1),
    ],
)
def test_the_actions_script_gates_and_reports(tmp_path, args, code):
    script = yaml.safe_load((ROOT / "action.yml").read_text())["runs"]["steps"][-1]["run"]
    (tmp_path / "gpudoctor").symlink_to(BIN.parent)
    variables = {"RUNNER_TEMP": tmp_path, "GITHUB_STEP_SUMMARY": tmp_path / "summary", "ARGS": args}
    env = environment({**fake_driver(), **variables, "PROJECT": "", "JUNIT": "a b.xml", "SARIF": ""})
    done = subprocess.run(
        [program("bash"), "-eo", "pipefail", "-c", script], env=env, cwd=tmp_path, capture_output=True
    )
    assert (done.returncode, b"::error title=too-few-gpus::" in done.stdout) == (code, bool(code))
    assert (tmp_path / "summary").read_text().startswith("### gpudoctor")
    assert (tmp_path / "a b.xml").exists()
    assert not (tmp_path / "pwned").exists()


def test_the_hook_needs_no_gpu(tmp_path):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    words = shlex.split(hook["entry"])[1:]
    (tmp_path / "Makefile").write_text("all:\n\tnvcc -gencode arch=compute_35,code=sm_35 a.cu\n")
    assert gpudoctor(*words, "--cuda", "11.8", cwd=tmp_path).code == 0
    (tmp_path / "gpudoctor.toml").write_text('cuda = "13.0"\n')
    assert gpudoctor(*words, cwd=tmp_path).code == 1


def test_completion_in_real_shells(tmp_path):
    env = environment({"PATH": f"{BIN}:{os.defpath}", "HOME": tmp_path})
    bash = """eval "$(gpudoctor completion bash)"; COMP_WORDS=(gpudoctor sna); COMP_CWORD=1
        _gpudoctor_completion gpudoctor; echo "${COMPREPLY[@]}" """
    assert subprocess.check_output([program("bash"), "-c", bash], env=env, text=True).split() == ["snapshot"]
    fish = "gpudoctor completion fish | source; complete -C 'gpudoctor check --ignore no-g'"
    assert subprocess.check_output(
        [tool("shells") / "bin/fish", "-Nc", fish], env=env, text=True
    ).split() == ["no-gpu"]


def test_version():
    assert __version__ in gpudoctor("--version").out


@pytest.mark.parametrize("name", COMMANDS)
def test_every_commands_help_has_an_example(name):
    assert f"gpudoctor {name}" in cli.get_command(None, name).help.partition("Example")[2]
