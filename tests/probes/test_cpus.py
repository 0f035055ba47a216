"""The thread checks under real limits, set on child processes."""

import os
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.facts.python import PythonEnvironment
from gpudoctor.probes import thread_pools
from gpudoctor.probes.linux import cpus
from support import elves
from support.cli import Result, environment
from support.tools import program, tool

UNSET = dict.fromkeys(name for name in os.environ if name.endswith("_THREADS"))
START_A_THREAD = [sys.executable, "-c", "import threading; threading.Thread().start()"]

# Answers clone3 with EPERM, as the default profile of Docker before 20.10.10 did, and runs its arguments.
OLD_DOCKER = """
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <unistd.h>
int main(int count, char **words) {
    struct sock_filter rules[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, 435, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM), BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW)};
    struct sock_fprog filter = {4, rules};
    if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter))
        return 0;
    return execv(words[1], words + 1);
}
"""


def run(prefix, *command, **env):
    done = subprocess.run([*prefix, *command], env=environment(UNSET | env), capture_output=True, text=True)
    return Result(done.returncode, done.stdout, done.stderr)


def check(prefix, *args, **env):
    command = [sys.executable, "-m", "gpudoctor", "check", "--select", "threads", "--format", "json"]
    return run(prefix, *command, *args, **env)


def test_a_seccomp_filter_that_refuses_clone3(tmp_path):
    sandbox = [elves.executable(tmp_path / "sandbox", source=OLD_DOCKER)]
    if run(sandbox, *START_A_THREAD).code == 0:
        pytest.skip("needs seccomp, and a glibc that starts threads with clone3")
    result = check(sandbox)
    assert (result.code, result.ids("fail")) == (1, ["seccomp-blocks-threads"])


def test_a_process_limit_that_leaves_no_thread():
    # Root is exempt, so it takes an unused id, and keeps only the right to read its own files.
    rights = ["--inh-caps", "+dac_override", "--ambient-caps", "+dac_override"]
    user = [] if os.getuid() else [program("setpriv"), "--reuid", "54321", *rights]
    if run(user, sys.executable, "-c", "pass").code:
        pytest.skip("needs to change its user")
    limited = [*user, program("prlimit"), "--nproc=1"]
    assert "can't start new thread" in run(limited, *START_A_THREAD).err
    result = check(limited)
    assert (result.code, result.ids("fail")) == (1, ["thread-limit-exceeded"])


def test_a_stack_too_large_to_map():
    limited = [program("prlimit"), f"--stack={8 << 30}", f"--as={6 << 30}"]
    assert run(limited, *START_A_THREAD).code
    assert check(limited).ids("fail") == ["thread-limit-exceeded"]


def test_predicted_pools_are_the_ones_read_back():
    python = ("--python", tool("onnxruntime-gpu"))
    one_cpu = [program("taskset"), "-c", str(min(os.sched_getaffinity(0)))]
    for prefix, env in ((one_cpu, {}), ([], {"OPENBLAS_NUM_THREADS": 500, "ORT_INTRA_OP_NUM_THREADS": 3})):
        predicted, measured = (
            check(prefix, *python, *deep, **env) for deep in ([], ["--deep", "--timeout", "90"])
        )
        assert (
            measured.json["topics"][0]["summary"] == predicted.json["topics"][0]["summary"] + " (read back)"
        )
        if prefix and "onnxruntime 1" not in predicted.out:
            assert "ort-affinity-outside-cpuset" in predicted.ids("warn")


@pytest.mark.parametrize(
    "files",
    [
        {
            "job/cpu.max": "max 100000", "cpu.max": "250000 100000", "job/cpuset.cpus.effective": "0-3,8",
            "job/pids.max": "max", "pids.max": "900",
        },
        {
            "job/cpu.cfs_quota_us": "125000", "job/cpu.cfs_period_us": "50000", "cpu.cfs_quota_us": "-1",
            "cpu.cfs_period_us": "100000", "job/cpuset.effective_cpus": "2-6", "job/pids.max": "900",
        },
    ],
    ids=["v2", "v1"],
)  # fmt: skip
def test_cgroup_files(tmp_path, monkeypatch, files):
    (tmp_path / "job").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cpus, "cgroup_folders", lambda _: [tmp_path / "job", tmp_path])
    fact = cpus.cpus.function()
    assert (fact.quota, fact.cpuset, fact.task_limits[0].limit) == (2.5, 5, 900)


@given(st.sets(st.integers(0, 300)), st.text(max_size=20))
def test_cpu_lists(numbers, rubbish):
    assert cpus.cpu_list(",".join(f"{n}-{n + 1}" for n in numbers)) == numbers | {n + 1 for n in numbers}
    assert all(number >= 0 for number in cpus.cpu_list(rubbish))


def test_only_runtimes_that_clash_are_listed(tmp_path):
    for name in ("site/torch/lib/libgomp.so.1", "site/scikit_learn.libs/libgomp-a34b.so.1", "lib/libomp.so"):
        elves.library(tmp_path / name)
    (tmp_path / "lib/libiomp5.so").symlink_to("libomp.so")
    elves.library(tmp_path / "site/other.libs/libiomp5-1f2e.so")
    python = PythonEnvironment(
        executable="python", prefix=str(tmp_path), kind="conda", path=(f"{tmp_path}/site",),
        modules={"torch": (f"{tmp_path}/site/torch",)},
    )  # fmt: skip
    found = thread_pools.threaded_libraries.function(python).openmp
    assert {each.soname for each in found} == {"libomp.so", "libiomp5-1f2e.so"}
