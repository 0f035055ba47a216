"""Versions and specifiers."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from gpudoctor.core.specifiers import admits, lowest, release_of

versions = st.lists(st.integers(0, 3), min_size=2, max_size=4).map(lambda parts: ".".join(map(str, parts)))
clauses = st.tuples(st.sampled_from(["==", ">=", "<=", "<", ">", "~="]), versions).map("".join)


@given(st.lists(clauses | versions.map("=={}.*".format), max_size=3).map(",".join), versions)
def test_specifiers_are_read_as_packaging_reads_them(specifier, version):
    assert admits(specifier, version) == SpecifierSet(specifier).contains(version)


@pytest.mark.parametrize(
    ("specifier", "version", "admitted"),
    [
        ("!=2.5.0", "2.5.0", False),
        ("!=2.5.0", "2.5.0+cu124", False),
        ("==2.6.0", "2.6.0a0+git1234", True),
        ("==2.5.1+cu124", "2.5.1", True),
        ("~=2.5.0", "2.6.0", False),
        ("<2", "not a version", True),
    ],
)
def test_local_tags_and_source_builds(specifier, version, admitted):
    assert admits(specifier, version) == admitted


@given(st.text(" <>=!~,.*+0123456789abcdev", max_size=20), st.text(max_size=12))
def test_any_text_is_read(specifier, version):
    assert admits(specifier, version) in (True, False)
    assert all(number >= 0 for number in (*lowest(specifier), *release_of(version)))
