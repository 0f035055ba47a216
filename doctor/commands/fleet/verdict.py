"""Judges a cluster from its nodes' answers."""

import re
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from gpudoctor.commands.fleet.cluster import Node, collect_nodes
from gpudoctor.commands.fleet.compare import Comparison, Machine, compare, machine_of
from gpudoctor.core.errors import InputError
from gpudoctor.core.fact import value_of
from gpudoctor.core.files import write_whole
from gpudoctor.core.settings import Settings
from gpudoctor.engine.snapshot import decode_snapshot
from gpudoctor.facts.driver import CudaProof
from gpudoctor.facts.fleet import Fleet, SilentNode


def judge_nodes(nodes: Sequence[Node], settings: Settings) -> Comparison:
    silent, counts = [], {}
    machines: list[Machine] = []
    cpu_heads: list[Machine] = []
    for node in nodes:
        try:
            if node.problem:
                raise InputError(node.problem)
            readings = decode_snapshot(node.snapshot, "its snapshot").readings
        except InputError as error:
            lacks_us = "No module named gpudoctor" in str(error)
            silent.append(SilentNode(node.name, str(error), lacks_us, node.left_on_purpose))
            continue
        machine = machine_of(node.name, readings, settings)
        usable = len((value_of(CudaProof, readings) or CudaProof()).devices)
        counts[node.name] = (node.ray_gpus, usable)
        has_none = not node.ray_gpus and [each.id for each in machine.findings[:1]] == ["no-gpu"]
        (cpu_heads if node.is_head and has_none else machines).append(machine)

    # A head without a GPU is how clusters are built, unless no other node has one either.
    if all(each.traits["GPUs"][1] == "none" for each in machines):
        machines, cpu_heads = machines + cpu_heads, []
    notes = [
        replace(
            each.findings[0],
            status="note",
            summary=f"The head, {each.name}, has no GPU and is left out",
            evidence=(),
            fixes=(),
        )
        for each in cpu_heads
    ]
    return compare(machines, settings, fleet=Fleet(silent=tuple(silent), gpu_counts=counts), others=notes)


def check_cluster(address: str, python: Path | None, save: Path | None, settings: Settings) -> Comparison:
    """`python` is passed on only where a flag names it: a settings file describes this machine."""
    switches = {"--deep": settings.deep, "--bench": settings.bench}
    arguments = [*filter(switches.get, switches), *(["--python", str(python)] if python else [])]
    nodes = collect_nodes(address, arguments, settings.timeout)
    for node in nodes:
        if save and node.snapshot:
            name = re.sub(r"[^\w.-]", "_", node.name)
            write_whole(save / f"{name}.json", node.snapshot)
    return judge_nodes(nodes, settings)
