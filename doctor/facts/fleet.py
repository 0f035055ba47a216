"""How machines compare with each other. `diff` and `fleet` give this fact; no probe reads it."""

from typing import ClassVar

from msgspec import Struct

from gpudoctor.core.fact import Fact


class SilentNode(Struct, frozen=True):
    name: str
    problem: str
    lacks_gpudoctor: bool = False
    left_on_purpose: bool = False


class Fleet(Fact, frozen=True, kw_only=True):
    key: ClassVar[str] = "fleet"
    silent: tuple[SilentNode, ...] = ()
    gpu_counts: dict[str, tuple[int, int]] = {}
    """For each node, the GPUs that Ray offers and those that CUDA shows."""
    slow: dict[str, list[str]] = {}
    """For each machine, its tests that are slower than the usual."""
    usual: tuple[str, ...] = ()
    differing: tuple[str, ...] = ()
