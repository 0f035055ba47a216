"""Which code, kernels, sizes and peaks a card gets, and how the flags are read."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.bench import peaks, plan
from gpudoctor.bench.device import Card
from gpudoctor.bench.kernels import codes_for, prefill_kernels
from gpudoctor.bench.shapes import Shape, parse_shape
from gpudoctor.cli.bench import parse_devices, parse_tolerance
from gpudoctor.core.errors import InputError
from gpudoctor.core.units import GIB, MIB, parse_duration

H100 = Card("NVIDIA H100 80GB HBM3", 90, 132, 1.83e9, 2.619e9, 5120, 50 * MIB)


@pytest.mark.parametrize(
    ("sm", "code", "kernel"),
    [
        (52, "compute_50", "plain"),
        (61, "sm_60", "plain"),
        (70, "sm_70", "plain"),
        (72, "compute_50", "plain"),
        (75, "sm_75", "portable"),
        (87, "compute_80", "portable"),
        (89, "sm_80", "portable"),
        (90, "sm_90a", "hopper"),
        (120, "compute_80", "portable"),
        (150, "compute_80", "portable"),
    ],
)
def test_each_card_gets_the_best_code_that_it_can_run(sm, code, kernel):
    best = codes_for(sm)[0]
    assert (str(best), prefill_kernels(best)[0]) == (code, kernel)


def test_a_large_card_runs_the_standard_sizes_in_about_a_gibibyte():
    tests = plan.standard_tests(H100, plan.budget_of(79 * GIB))
    assert [test.full_size for test in tests] == [True] * 8
    assert max(test.shape.footprint + test.eviction_bytes for test in tests[:5]) < GIB
    assert tests[3].eviction_bytes >= 2 * H100.l2_bytes


@given(st.integers(plan.LEAST_BUDGET, 2 * GIB), st.integers(1, 200), st.integers(0, 256 * MIB))
def test_every_kind_of_test_fits_any_budget(budget, sm_count, l2_bytes):
    tests = plan.standard_tests(Card("any", 80, sm_count, 1e9, 0, 0, l2_bytes), budget)
    assert len({test.kind for test in tests}) == 5
    assert len({(test.kind, test.size) for test in tests}) == len(tests)
    for test in tests:
        if isinstance(test, plan.LayerTest):
            assert parse_shape(test.size) == test.shape
            assert test.shape.footprint + test.eviction_bytes <= budget
        else:
            assert MIB <= test.byte_count <= budget / 2


@pytest.mark.parametrize(
    ("name", "sm", "sm_count", "ghz", "data_sheet"),
    [
        ("NVIDIA H100 80GB HBM3", 90, 132, 1.83, 989),
        ("NVIDIA A100-SXM4-40GB", 80, 108, 1.41, 312),
        ("NVIDIA A10", 86, 72, 1.695, 125),
        ("NVIDIA L4", 89, 58, 2.04, 121),
        ("NVIDIA GeForce RTX 3090", 86, 82, 1.695, 71),
        ("Tesla T4", 75, 40, 1.59, 65),
        ("NVIDIA H20", 90, 78, 1.98, None),
        ("NVIDIA GeForce GTX 1660", 75, 22, 1.785, None),
        ("NVIDIA T400", 75, 6, 1.425, None),
        ("A card not yet made", 150, 300, 3.0, None),
    ],
)
def test_the_tensor_peak_is_the_data_sheets_or_unknown(name, sm, sm_count, ghz, data_sheet):
    peak = peaks.tensor_operations_per_second(Card(name, sm, sm_count, ghz * 1e9, 0, 0, 0))
    assert peak == (data_sheet and pytest.approx(data_sheet * 1e12, rel=0.01))


def test_the_memory_peak():
    assert peaks.memory_bytes_per_second(H100) == pytest.approx(3.35e12, rel=0.01)
    assert peaks.memory_bytes_per_second(Card("NVIDIA H100 MIG 1g.10gb", 90, 16, 1e9, 2e9, 5120, 0)) is None


def test_flags_as_people_write_them():
    assert parse_shape("3,16,8") == parse_shape(" 3 X 16 x 8") == parse_shape("3×16×8") == Shape(3, 16, 8)
    assert [parse_duration(text) for text in ("90", "90s", "1.5m", "2 H")] == [90, 90, 90, 7200]
    assert [parse_tolerance(text) for text in ("10", "2.5%", "0")] == [0.1, 0.025, 0]
    assert parse_devices("2, 0") == (2, 0)


@pytest.mark.parametrize("parse", [parse_shape, parse_duration, parse_tolerance, parse_devices])
@given(text=st.text() | st.text("0123456789,.x%smh- e"))
def test_any_text_is_read_or_refused(parse, text):
    with contextlib.suppress(InputError):
        value = parse(text)
        assert all(0 <= number < 1e9 for number in (value if isinstance(value, tuple) else [value]))
