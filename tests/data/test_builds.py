"""The shipped table of builds, and the judgement of a row."""

import datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudoctor.core.archs import Code
from gpudoctor.core.specifiers import admits, can_meet
from gpudoctor.data import builds
from gpudoctor.data.builds import Machine


def test_every_row_is_whole_and_says_where_it_is_from():
    assert datetime.date.fromisoformat(builds.date()).year >= 2026
    rows = [
        row for name in builds.names() for cpu in ("x86_64", "aarch64") for row in builds.releases(name, cpu)
    ]
    assert len({(row.name, row.version, row.cpu) for row in rows}) == len(rows) > 500
    for row in rows:
        assert all(map(Code.parse, row.code)) and row.glibc, row
        assert (row.source == "build-scripts") == bool(row.index) == (not row.sizes), row


@pytest.mark.parametrize(
    ("release", "machine", "id"),
    [
        ("torch 2.7.1", Machine(archs=(61,), driver_cuda=(12, 2)), None),
        ("torch 2.8.0", Machine(archs=(61,)), "gpu-arch-not-in-build"),
        ("torch 2.8+cu126", Machine(archs=(61,)), None),
        ("torch 2.11.0", Machine(archs=(90,), driver_cuda=(12, 9)), "driver-too-old"),
        ("torch 2.10.0", Machine(archs=(90,), cpu="aarch64"), "cpu-only-build"),
        ("torch 2.11.0", Machine(archs=(110,), cpu="aarch64"), None),
        ("torch 2.14.0", Machine(archs=(87,), cpu="aarch64"), "gpu-arch-not-in-build"),
        ("torch 2.15.0", Machine(archs=(87,), cpu="aarch64"), None),
        ("onnxruntime-gpu 1.26.0", Machine(archs=(100,), driver_cuda=(12, 4)), "ptx-newer-than-driver"),
        ("onnxruntime-gpu 1.16.0", Machine(archs=(80,), glibc=(2, 41)), "executable-stack-refused"),
        ("vllm 0.10.0", Machine(archs=(61,)), "gpu-lacks-feature"),
    ],
)
def test_a_released_build_has_the_fault_that_check_would_find(release, machine, id):
    fault = builds.fault(builds.find(*release.split(), machine.cpu), machine)
    assert (fault and fault.id) == id


def test_a_version_or_an_index_that_the_table_lacks_is_not_found():
    assert builds.find("torch", "99.0", "x86_64") is None
    assert builds.find("torch", "2.8.0+cu116", "x86_64") is None


VERSIONS = [f"{major}.{minor}" for major in range(1, 4) for minor in range(3)]
CLAUSES = st.builds(
    str.__add__, st.sampled_from(["<", "<=", "==", "!=", ">=", ">", "~="]), st.sampled_from(VERSIONS)
)


@given(st.lists(CLAUSES, max_size=4))
def test_specifiers_can_be_met_just_when_some_version_meets_them(clauses):
    every = ["0.5", *VERSIONS, *(f"{each}.5" for each in VERSIONS)]
    assert can_meet(*clauses) == any(all(admits(clause, each) for clause in clauses) for each in every)


def test_an_open_range_does_not_reach_past_the_torch_that_later_releases_moved_to():
    def goes(release, torch):
        return builds.goes_with(
            builds.find(*release.split(), "x86_64"), builds.find("torch", torch, "x86_64")
        )

    assert goes("vllm 0.2.5", "2.1.1") and not goes("vllm 0.2.5", "2.8.0")
    assert goes("torchaudio 2.11.1", "2.14.0")
    assert goes("xformers 0.0.35", "2.10.0") and not goes("xformers 0.0.35", "2.11.0")
