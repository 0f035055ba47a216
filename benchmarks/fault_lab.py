"""The fault lab: does the default check agree with reality on a real GPU?

Each set-up in fault_lab.toml is made in a mount namespace of its own, so the machine stays as it is.
A real workload gives the truth. The check must give the same verdict and the right first finding, and
where the cause is in the environment, the workload must run after sourcing the generated env.sh.

With --explain FILE, only the broken set-ups run. In each, the workload's own output is piped to
`gpudoctor explain`, which must give the set-up's cause first, and as confirmed. FILE gets every log and
answer, as JSON.

It needs root, a full toolkit with its compat folder, a system cuDNN older than torch's, and a `python3`
on PATH with torch for CUDA 13, JAX, CuPy, numba, numpy 2.5, onnx and the CPU onnxruntime, and nothing
broken. NVIDIA's cudnn-devel images have the first three.

    pip install --no-deps --target /tmp/ort onnxruntime-gpu
    pip download --no-deps -d /tmp/wheels bitsandbytes==0.45.5 ctranslate2 numba-cuda==0.30.4 numpy==1.26.4 \\
        jax==0.10.0 nvidia-cuda-nvcc==13.0.88 nvidia-cuda-runtime==13.0.96 nvidia-nvvm==13.2.78 \\
        nvidia-cuda-crt==13.2.78
    python benchmarks/fault_lab.py --onnxruntime-gpu /tmp/ort --wheels /tmp/wheels
"""

import argparse
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import tomllib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).resolve().parent

# WORK is an empty folder, and FIRST one that stands first on LD_LIBRARY_PATH. `add` installs wheels from
# WHEELS, and `extension` builds a package of one kernel, with these flags for nvcc.
SCRIPT = """
set -e
mount -t tmpfs none $WORK; FIRST=$WORK/first; mkdir $FIRST; export LD_LIBRARY_PATH=$FIRST:$LD_LIBRARY_PATH
hold() {{
    read -r _ < <(exec python3 {workloads} hold $1)
    trap "kill $!; wait $!" EXIT
}}
add() {{
    python3 -m pip install -q --no-deps --no-compile --no-index -f $WHEELS -t $WORK/site "$@"
    export PYTHONPATH=$WORK/site
}}
extension() {{
    mkdir -p $WORK/site/ext; export PYTHONPATH=$WORK/site
    nvcc -shared -Xcompiler -fPIC {kernel} -o $WORK/site/ext/libext.so "$@"
    printf 'import ctypes\\nlib = ctypes.CDLL(__path__[0] + "/libext.so")\\n' >$WORK/site/ext/__init__.py
}}
export TRITON_CACHE_DIR=$WORK/triton TORCHINDUCTOR_CACHE_DIR=$WORK/inductor
{shell}
set +e
step() {{ log=$LOGS/$1; shift; timeout 120 "$@" >$log.out 2>$log.err; echo $? >$log.status; }}
{steps}
"""
CHECK_STEPS = """
step workload python3 {workloads} {workload}
step doctor {gpudoctor} {doctor} --format json
{peers}
if {cured}; then
    step fix {gpudoctor} fix --out $WORK/fix
    . $WORK/fix/env.sh
    step cured python3 {workloads} {workload}
    step recheck {gpudoctor} check
fi
"""
# The inner shell reports a crash, as the user's would.
EXPLAIN_STEPS = """
step workload bash -c 'exec 2>&1; python3 "$@"; exit $?' bash {workloads} {workload}
step explain {gpudoctor} explain - --format json --timeout 60 <$LOGS/workload.out
"""


def output_of(command):
    return subprocess.check_output(command, shell=True, text=True).strip()


def machine_variables(onnxruntime_gpu, wheels):
    uuids = output_of("nvidia-smi --query-gpu=uuid --format=csv,noheader").split()

    def folder_of(library):
        return os.path.dirname(os.path.realpath(output_of(f"ldconfig -p | grep -m1 {library}").split()[-1]))

    return {
        "UUID": uuids[0],
        "GPUS": str(len(uuids)),
        "TOOLKIT": os.path.realpath("/usr/local/cuda"),
        "DRIVER": folder_of("libcuda.so.1"),
        "SYSTEM_CUDNN": folder_of("libcudnn.so.9"),
        "SITE": output_of("python3 -c 'import site; print(site.getsitepackages()[0])'"),
        "ORT": str(onnxruntime_gpu),
        "WHEELS": str(wheels),
    }


def run(name, setup, variables, steps, gpudoctor, peers, logs):
    """Makes one set-up and runs the steps in it. Returns each step's exit status, and what it printed."""
    logs = logs / name
    shutil.rmtree(logs, ignore_errors=True)
    logs.mkdir(parents=True)
    words = {
        "workloads": shlex.quote(str(HERE / "fault_lab_workloads.py")),
        "kernel": shlex.quote(str(HERE / "fault_lab_kernel.cu")),
        "workload": setup.get("workload", "torch"),
        "gpudoctor": shlex.quote(str(gpudoctor)),
        "doctor": setup.get("doctor", "check"),
        "cured": "true" if setup.get("cured") else "false",
        # Some of them phone home.
        "peers": "\n".join(f"step peer-{peer} unshare -n {command}" for peer, command in peers.items()),
    }
    script = SCRIPT.format(shell=setup["shell"], steps=steps.format(**words), **words)
    with tempfile.TemporaryDirectory() as work:
        env = {**os.environ, **variables, "WORK": work, "LOGS": str(logs)}
        subprocess.run(["unshare", "-m", "bash", "-c", script], env=env, cwd=logs, check=False)
    statuses = {file.stem: int(file.read_text()) for file in logs.glob("*.status")}
    printed = {
        file.name: file.read_text(errors="replace") for step in statuses for file in logs.glob(f"{step}.*")
    }
    return statuses, printed


def findings_in(report):
    return json.loads(report or '{"findings": []}')["findings"]


def report_explanations(setups, results, file):
    """Prints a table, saves the logs and the answers, and returns whether every cause is first."""
    rows = {}
    print("| Set-up | Cause | First from `explain` | Verdict | |\n|---|---|---|---|---|")
    for name, setup in setups.items():
        statuses, printed = results[name]
        first = next(iter(findings_in(printed.get("explain.out"))), {})
        answer = first.get("id", "nothing"), first.get("verdict", "")
        rows[name] = {
            "cause": setup["finding"],
            "right": bool(statuses.get("workload")) and answer == (setup["finding"], "confirmed"),
            "statuses": statuses,
            "log": printed.get("workload.out"),
            "explain": json.loads(printed.get("explain.out") or "null"),
            "explain_errors": printed.get("explain.err"),
        }
        cells = (name, setup["finding"], *answer, "right" if rows[name]["right"] else "**miss**")
        print(f"| {' | '.join(cells)} |")
    file.write_text(json.dumps(rows, indent=1))
    right = sum(each["right"] for each in rows.values())
    print(f"The confirmed cause is first in {right} of {len(rows)} broken set-ups.")
    return right == len(rows)


def mistakes(setup, statuses, findings):
    if "doctor" not in statuses:
        yield "the set-up could not be made"
        return
    works, ids = statuses["workload"] == 0, [each["id"] for each in findings]
    if works == ("finding" in setup):
        yield f"the workload {'runs' if works else 'fails'}, which the lab does not expect"
    if statuses["doctor"] != (0 if works else 1):
        yield f"exit {statuses['doctor']}"
    if "finding" in setup and ids[:1] != [setup["finding"]]:
        yield f"first finding {ids[:1]}"
    if "warning" in setup and setup["warning"] not in ids:
        yield f"no {setup['warning']}"
    if setup.get("cured") and (statuses["cured"] or statuses["recheck"]):
        yield f"after env.sh the workload exits {statuses['cured']} and the check {statuses['recheck']}"


def print_table(setups, results, peers):
    columns = ["doctor", *(f"peer-{peer}" for peer in peers)]
    print("| Set-up | Workload | First finding | env.sh |", " | ".join(["gpudoctor", *peers]), "|")
    print("|---" * (4 + len(columns)) + "|")
    agreed = {works: dict.fromkeys(columns, 0) for works in (False, True)}
    for name, (statuses, findings) in results.items():
        works = statuses.get("workload") == 0
        right = {column: (statuses.get(column) == 0) == works for column in columns}
        for column in columns:
            agreed[works][column] += right[column]
        verdicts = ["right" if right[column] else "**alarm**" if works else "**miss**" for column in columns]
        named = findings[0]["id"] if findings and not works else setups[name].get("warning", "")
        cured = {None: "", 0: "cures"}.get(statuses.get("cured"), "**fails**")
        print(f"| {name} | {'runs' if works else 'fails'} | {named} | {cured} |", " | ".join(verdicts), "|")
    for works, title in ((False, "Broken, and caught"), (True, "Working, and passed")):
        total = sum((statuses.get("workload") == 0) == works for statuses, _ in results.values())
        print(f"| **{title}** | | | |", " | ".join(f"{n} of {total}" for n in agreed[works].values()), "|")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="the set-ups to run; all by default")
    parser.add_argument("--onnxruntime-gpu", type=Path, help="where it is installed; its set-ups need it")
    parser.add_argument("--wheels", type=Path, help="where those of the docstring were downloaded")
    installed = Path(sys.executable).with_name("gpudoctor")
    parser.add_argument("--gpudoctor", type=Path, default=installed, help="another's, such as the archive's")
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=COMMAND", help="another doctor")
    parser.add_argument("--explain", type=Path, metavar="FILE", help="judge `explain`, and save its answers")
    parser.add_argument("--jobs", type=int, default=8)
    parser.add_argument("--logs", type=Path, default=Path(tempfile.gettempdir()) / "fault-lab")
    args = parser.parse_args()

    setups = tomllib.loads((HERE / "fault_lab.toml").read_text())
    setups = {
        name: setup
        for name, setup in setups.items()
        if name in (args.names or setups)
        and (args.onnxruntime_gpu or "$ORT" not in setup["shell"])
        and (args.wheels or "add " not in setup["shell"])
        and (not args.explain or "finding" in setup)
    }
    peers = dict(peer.split("=", 1) for peer in args.peer)
    variables = machine_variables(args.onnxruntime_gpu, args.wheels)

    def run_one(name):
        steps = EXPLAIN_STEPS if args.explain else CHECK_STEPS
        return name, run(
            name, setups[name], variables, steps, args.gpudoctor.absolute(), peers, args.logs.resolve()
        )

    with ThreadPoolExecutor(args.jobs) as pool:
        results = dict(pool.map(run_one, [name for name in setups if not setups[name].get("alone")]))
    results |= dict(map(run_one, [name for name in setups if setups[name].get("alone")]))

    if args.explain:
        sys.exit(not report_explanations(setups, results, args.explain))
    results = {name: (results[name][0], findings_in(results[name][1].get("doctor.out"))) for name in setups}
    print_table(setups, results, peers)
    wrong = [f"{name}: {each}" for name in setups for each in mistakes(setups[name], *results[name])]
    print("\n".join(wrong) or f"All {len(setups)} set-ups are judged rightly.")
    sys.exit(bool(wrong))


if __name__ == "__main__":
    main()
