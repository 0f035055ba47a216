"""The doctor outlives the patient, and leaves no child behind."""

import os
import signal
import subprocess
import sys
import threading
import time
import uuid
from contextlib import suppress
from pathlib import Path

import pytest

from gpudoctor.system.children import Deadline
from gpudoctor.system.forks import forked
from support.cli import environment, gpudoctor
from support.driver import check_machine, fake_driver, fake_driver_folder


@pytest.fixture
def mark():
    """A variable by which a test knows its own processes."""
    return {"SURVIVAL_MARK": uuid.uuid4().hex}


def marked(mark):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if mark["SURVIVAL_MARK"].encode() in (process / "environ").read_bytes():
                found.append(int(process.name))
    return found


def default_interrupt():
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def eventually(condition):
    for _ in range(3000):
        if condition():
            return True
        time.sleep(0.01)
    return False


@pytest.mark.parametrize(
    ("function", "how", "id", "library"),
    [
        ("cuInit", "hang", "driver-timeout", "libcuda.so.1"),
        ("cuCtxSynchronize", "fork", "driver-timeout", "libcuda.so.1"),
        ("nvmlInitWithFlags", "hang", "driver-timeout", "libnvidia-ml.so.1"),
        ("cuInit", "segfault", "driver-crashed", "libcuda.so.1"),
        ("cuLaunchKernel", "exit", "driver-crashed", "libcuda.so.1"),
        ("nvmlInitWithFlags", "segfault", "driver-crashed", "libnvidia-ml.so.1"),
    ],
)
@pytest.mark.slow
def test_a_hang_or_a_crash_is_a_finding(mark, function, how, id, library):
    timeout = "5" if id == "driver-timeout" else "60"
    result = check_machine({**fake_driver(**{function: how}), **mark}, "--timeout", timeout)
    assert (result.code, result.ids()) == (1, [id])
    assert str(fake_driver_folder() / library) in result.finding(id)["summary"]
    assert eventually(lambda: not marked(mark))


def test_rubbish_on_stdout_changes_nothing():
    result = check_machine(fake_driver(cuInit="babble", nvmlInitWithFlags="babble"))
    assert (result.code, result.ids(), result.err) == (0, [], "")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_children_die_with_us(mark, number):
    command = [sys.executable, "-m", "gpudoctor", "check", "--select", "driver", "--timeout", "100"]
    env = environment({**fake_driver(cuInit="hang"), **mark})

    def hangs_in_the_driver():
        with suppress(OSError):
            return any("libcuda" in Path(f"/proc/{pid}/maps").read_text() for pid in marked(mark))

    with subprocess.Popen(command, env=env, stderr=subprocess.PIPE, preexec_fn=default_interrupt) as doctor:
        assert eventually(hangs_in_the_driver)
        os.kill(doctor.pid, number)
        assert b"Traceback" not in doctor.stderr.read()
    assert eventually(lambda: not marked(mark))


@pytest.mark.parametrize("fault", [{"nvmlInitWithFlags": "segfault"}, {"nvmlInitWithFlags": 999}])
def test_fixing_nvml_never_takes_away_the_only_libcuda(fault):
    (finding,) = check_machine(fake_driver(**fault)).json["findings"]
    assert "remove" not in [change["action"] for fix in finding["fixes"] for change in fix["env"]]


def test_nvml_that_answers_with_rubbish_is_a_finding():
    result = check_machine(fake_driver(DRIVER=os.fsdecode(b"\xff")))
    assert (result.code, result.ids()) == (3, ["nvml-missing"])  # health is selected, and needs NVML.


def python_that_first(tmp_path, line):
    """`check` has to start an interpreter that is a script."""
    script = tmp_path / "bin/python"
    script.parent.mkdir()
    script.write_text(f'#!/bin/sh\n{line}\nexec "{sys.executable}" "$@"\n')
    script.chmod(0o755)
    return script


two_cores = pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="on one core nothing is forked")


@two_cores
@pytest.mark.slow
def test_the_report_is_the_same_if_the_process_that_reads_packages_is_killed(tmp_path):
    doomed = tmp_path / "doomed"
    python = python_that_first(tmp_path, f'rm "{doomed}" 2>/dev/null && kill -9 $PPID')
    words = ("check", "--format", "json", "--python", python, "--ignore", "memory")
    whole = gpudoctor(*words, env=fake_driver())
    doomed.touch()
    assert gpudoctor(*words, env=fake_driver()) == whole
    assert not doomed.exists()


@two_cores
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_the_process_that_reads_packages_takes_its_children_along(tmp_path, mark, number):
    python = python_that_first(tmp_path, f'touch "{tmp_path}/started"; exec sleep 100')
    with subprocess.Popen(
        [sys.executable, "-m", "gpudoctor", "check", "--python", python],
        env=environment(mark),
        stderr=subprocess.PIPE,
        preexec_fn=default_interrupt,
    ) as doctor:
        assert eventually((tmp_path / "started").exists)
        os.kill(doctor.pid, number)
        assert b"Traceback" not in doctor.stderr.read()
    assert doctor.returncode == 128 + number
    assert eventually(lambda: not marked(mark))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    ("where", "how"),
    [
        ("registry._import", "send()"),
        ("judge.findings_of", "send()"),
        ("registry._import", "weakref.finalize(set(), send); time.sleep(100)"),
    ],
    ids=["as-checks-load", "in-a-check", "in-a-callback"],
)
def test_a_signal_ends_the_command_wherever_it_lands(where, how, number):
    script = f"""
import signal, time, weakref
from gpudoctor.cli import main
from gpudoctor.engine import judge, registry
send = lambda: signal.raise_signal({int(number)})
def signalled(*_):
    {how}
{where} = signalled
main()
"""
    done = subprocess.run(
        [sys.executable, "-c", script, "check"],
        env=environment(fake_driver()),
        capture_output=True,
        preexec_fn=default_interrupt,
        timeout=60,
    )
    assert (done.returncode, done.stdout, done.stderr) == (128 + number, b"", b"")


@two_cores
def test_a_fork_that_is_stopped_as_it_starts_a_child_takes_that_along(mark):
    script = """
import os, signal, subprocess
from gpudoctor.system import children, forks
start = subprocess.Popen
subprocess.Popen = lambda *args, **more: (start(*args, **more), os.kill(os.getpid(), signal.SIGTERM))[0]
deadline = children.Deadline.after(60)
with forks.forked(lambda: [("key", children.run_command(["sleep", "100"], deadline))], deadline) as answers:
    assert answers.get("key") is None
"""
    subprocess.run([sys.executable, "-c", script], env=environment(mark), check=True)
    assert eventually(lambda: not marked(mark))


@pytest.mark.slow
def test_a_packages_file_that_never_opens_costs_only_the_deadline(empty, mark):
    info = empty.site / "stuck-1.dist-info"
    info.mkdir()
    os.mkfifo(info / "RECORD")
    words = ("check", "--format", "json", "--python", empty.python, "--timeout", "3")
    result = gpudoctor(*words, env={**fake_driver(), **mark}, cold=True)
    assert result.code == 3
    assert "the packages probe did not finish within 3 s" in result.out
    assert eventually(lambda: not marked(mark))


def test_a_process_with_threads_is_not_forked():
    done = threading.Event()
    threading.Thread(target=done.wait).start()
    with forked(lambda: [("answer", 42)], Deadline.after(10)) as answers:
        done.set()
        assert answers is None


@pytest.mark.slow
def test_the_report_is_the_same_from_one_two_or_three_processes(venv):
    venv.add_extension("acme", "import absent")
    venv.write("acme/libops.so", "damaged")
    program = """
import os, sys
from gpudoctor.cli import main
cores, real = set(range(int(sys.argv.pop(1)))), os.sched_getaffinity
os.sched_getaffinity = lambda pid: real(pid) if "probes" in sys._getframe(1).f_globals["__name__"] else cores
log = open(sys.argv.pop(1), "wb").name
os.register_at_fork(before=lambda: open(log, "ab", buffering=0).write(b"."))
main()
"""
    reports, log = [], venv.root / "forks"
    for cores in (1, 2, 3):
        words = (str(cores), log, "check", "--format", "json", "--python", venv.python, "--ignore", "memory")
        command = [sys.executable, "-c", program, *words]
        reports.append(subprocess.run(command, env=environment(fake_driver()), capture_output=True).stdout)
        assert len(log.read_text()) == cores - 1
    assert b"acme" in reports[0] and reports == reports[:1] * 3
