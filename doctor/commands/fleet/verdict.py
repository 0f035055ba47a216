"""Judges a cluster from its nodes' answers."""

from collections.abc import Sequence

from msgspec.structs import replace

from gpudoctor.commands.fleet.cluster import Node
from gpudoctor.commands.fleet.compare import Comparison, Machine, compare, machine_of
from gpudoctor.core.errors import InputError
from gpudoctor.core.findings import Finding, Fix, fail, note, warn
from gpudoctor.core.settings import Settings
from gpudoctor.core.wording import plural
from gpudoctor.engine import examination
from gpudoctor.engine.snapshot import decode_snapshot
from gpudoctor.facts.driver import CudaProof


def _unreachable(node: Node, problem: str) -> Finding:
    lacks_us = "No module named gpudoctor" in problem
    advice = (
        "Install gpudoctor in the Python that runs Ray there"
        if lacks_us
        else "Look at the node's raylet and dmesg"
    )
    found = (warn if node.left_on_purpose else fail)(
        f"{node.name} gave no snapshot", evidence=[("problem", problem)], fixes=[Fix(advice)]
    )
    return replace(found, id="node-unreachable")


def _miscounted(node: Node, usable: int) -> Finding:
    found = (fail if node.ray_gpus > usable else warn)(
        f"Ray offers {plural(node.ray_gpus, 'GPU')} on {node.name}, and CUDA shows {usable}",
        fixes=[Fix(f"Restart Ray on that node, with --num-gpus={usable} if it still miscounts")],
    )
    return replace(found, id="ray-gpu-count-differs")


def judge_nodes(nodes: Sequence[Node], settings: Settings) -> Comparison:
    findings: list[Finding] = []
    machines: list[Machine] = []
    cpu_heads: list[Machine] = []
    for node in nodes:
        try:
            if node.problem:
                raise InputError(node.problem)
            readings = decode_snapshot(node.snapshot, "its snapshot").readings
        except InputError as error:
            findings.append(_unreachable(node, str(error)))
            continue
        machine = machine_of(node.name, readings, settings)
        usable = len((examination.value_of(CudaProof, readings) or CudaProof()).devices)
        if usable and usable != node.ray_gpus:
            findings.append(_miscounted(node, usable))
        has_none = not node.ray_gpus and [each.id for each in machine.findings[:1]] == ["no-gpu"]
        (cpu_heads if node.is_head and has_none else machines).append(machine)

    # A head without a GPU is how clusters are built, unless no other node has one either.
    if any(each.traits["GPUs"][1] != "none" for each in machines):
        findings += [
            replace(note(f"The head, {each.name}, has no GPU and is left out"), id="no-gpu")
            for each in cpu_heads
        ]
    else:
        machines += cpu_heads
    return compare(machines, settings.fail_on, others=findings)
