"""Which tests to run on a card, at sizes that fit it."""

from dataclasses import dataclass

from gpudoctor.bench.device import Card
from gpudoctor.bench.shapes import Shape
from gpudoctor.core.errors import InputError
from gpudoctor.core.units import MIB, format_size
from gpudoctor.facts.bench import Kind

PREFILL_SHAPES = (Shape(4096, 4096, 4096), Shape(8192, 8192, 8192), Shape(4096, 14336, 4096))
DECODE_SHAPES = (Shape(1, 14336, 4096), Shape(1, 28672, 8192))
COPIES: dict[Kind, int] = {"device-copy": 256 * MIB, "host-to-device": 64 * MIB, "device-to-host": 64 * MIB}

LEAST_BUDGET = 4 * MIB

_SHARE_OF_FREE = 0.75  # Other processes on the card may need more memory.
_ROUNDING = 16 * MIB  # The driver rounds each of a test's allocations up to 2 MiB.
_EVICTION_FACTOR = 2
# The reference must not hold a small card for long: a display's watchdog would end it.
_REFERENCE_SECONDS, _REFERENCE_OPERATIONS_PER_CLOCK, _USUAL_CLOCK_HZ = 0.15, 64, 1e9


@dataclass(frozen=True)
class LayerTest:
    shape: Shape
    full_size: bool
    eviction_bytes: int

    @property
    def kind(self) -> Kind:
        return "decode" if self.shape.m == 1 else "prefill"

    @property
    def size(self) -> str:
        return str(self.shape)


@dataclass(frozen=True)
class CopyTest:
    kind: Kind
    byte_count: int
    full_size: bool

    @property
    def size(self) -> str:
        return format_size(self.byte_count)


Test = LayerTest | CopyTest


def budget_of(free: int) -> int:
    """The bytes that one test may hold, on a card with that many free."""
    return max(0, int(free * _SHARE_OF_FREE) - _ROUNDING)


def _eviction_bytes(card: Card, budget: int) -> int:
    return max(MIB, min(_EVICTION_FACTOR * card.l2_bytes, budget // 2) // MIB * MIB)


def standard_tests(card: Card, budget: int, *, host_copies: bool = True) -> list[Test]:
    """The standard tests, each halved until it fits. `budget` is at least LEAST_BUDGET."""
    eviction = _eviction_bytes(card, budget)
    clocks = _REFERENCE_SECONDS * card.sm_count * (card.clock_hz or _USUAL_CLOCK_HZ)
    max_operations = clocks * _REFERENCE_OPERATIONS_PER_CLOCK
    tests: list[Test] = []
    for standard in (*PREFILL_SHAPES, *DECODE_SHAPES):
        shape = standard
        while shape.footprint + eviction > budget or shape.operations > max_operations:
            shape = shape.halved()
        if all(test.size != str(shape) for test in tests):
            tests.append(LayerTest(shape, shape == standard, eviction))
    for kind, full in COPIES.items():
        size = full
        while 2 * size > budget:
            size //= 2
        if host_copies or kind == "device-copy":
            tests.append(CopyTest(kind, size, size == full))
    return tests


def chosen_tests(card: Card, budget: int, shapes: list[Shape]) -> list[Test]:
    """The user's own layers, which are refused rather than shrunk."""
    eviction = _eviction_bytes(card, budget)
    for shape in shapes:
        if shape.footprint + eviction > budget:
            raise InputError(
                f"the layer {shape} and its reference need {format_size(shape.footprint + eviction)}, "
                f"but the {card.name} has {format_size(budget)} to spare"
            )
    standard = (*PREFILL_SHAPES, *DECODE_SHAPES)
    return [LayerTest(shape, shape in standard, eviction) for shape in dict.fromkeys(shapes)]
