"""Sizes, times and architectures, as people write them."""

from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.core.units import parse_arch, parse_duration, parse_size


@given(
    st.integers(0, 10**6),
    st.sampled_from([("", 1), ("MiB", 2**20), (" gib", 2**30), ("G", 2**30), ("GB", 10**9)]),
)
def test_sizes(number, unit):
    assert parse_size(f"{number}{unit[0]}") == number * unit[1]


@given(st.integers(20, 139))
def test_architectures_in_every_spelling(sm):
    assert {parse_arch(text) for text in (str(sm), f"{sm // 10}.{sm % 10}", f"sm_{sm}", f"{sm}a")} == {sm}


@given(st.integers(1, 168), st.sampled_from([("", 1), ("s", 1), ("m", 60), (" min", 60), ("H", 3600)]))
def test_durations(number, unit):
    assert parse_duration(f"{number}{unit[0]}") == number * unit[1]
