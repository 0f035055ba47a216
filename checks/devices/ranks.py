"""A launcher's rank for this process, against the GPUs that it sees."""

from collections.abc import Iterator

from gpudoctor.core.findings import EnvChange, Finding, Fix, fail
from gpudoctor.core.wording import plural
from gpudoctor.facts.host import Environment
from gpudoctor.facts.target import Target


def launcher_number(environment: Environment, name: str) -> int | None:
    value = (environment.get(name) or "").strip()
    return int(value) if value.isascii() and value.isdigit() and len(value) < 10 else None


def rank_findings(environment: Environment | None, target: Target) -> Iterator[Finding]:
    """The machine's own findings of `device-index-out-of-range`.

    Only LOCAL_RANK is taken as an ordinal: MPI and Slurm often give each rank one GPU of its own.
    """
    if environment is None or target.visible is None or target.described:
        return
    rank = launcher_number(environment, "LOCAL_RANK")
    if rank is None or rank < target.visible:
        return
    evidence = [("set", f"LOCAL_RANK={rank}"), ("ordinals", f"0 to {target.visible - 1}")]
    if (value := environment.get("CUDA_VISIBLE_DEVICES")) is not None:
        evidence.append(("numbers", f"CUDA_VISIBLE_DEVICES={value}, whose GPUs CUDA renumbers from 0"))
    yield fail(
        f"LOCAL_RANK asks for GPU {rank}, but this process sees {plural(target.visible, 'GPU')}",
        evidence=evidence,
        fixes=[
            Fix(f"Launch at most {plural(target.visible, 'rank')} on this machine"),
            Fix(
                "Use GPU 0, if the rank is left from another job",
                "unsafe",
                env=(EnvChange("set", "LOCAL_RANK", "0"),),
            ),
        ],
    )
